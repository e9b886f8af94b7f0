//! One connection's view of one stream.

use std::sync::Arc;

use fanlog_storage::CursorName;
use parking_lot::Mutex;

use super::holders::Holders;
use super::open::{InUse, OpenCursor, Sharing};
use super::ownership;
use super::problem::Reply;
use super::wire::Options;
use crate::{Consumer, Error, ErrorKind};

/// Dropping it frees the cursors that the connection holds.
#[derive(Debug)]
pub(super) struct Session {
    pub consumer: Consumer,
    pub holders: Arc<Holders>,
    connection: Sharing,
    held: Mutex<Vec<Arc<OpenCursor>>>,
}

impl Session {
    pub fn new(holders: Arc<Holders>) -> Self {
        Self {
            consumer: holders.consumer.clone(),
            connection: Sharing::Held(holders.next_serial()),
            holders,
            held: Mutex::default(),
        }
    }

    /// The caller holds [`Holders::changing`].
    async fn open(&self, name: CursorName, sharing: Sharing, options: Options) -> Reply<InUse> {
        ownership::check_stored(&self.consumer, &name).await?;
        self.holders.open(name, sharing, options).await
    }

    /// Opens a cursor for this connection alone.
    pub async fn hold(&self, name: CursorName, options: Options) -> Reply<()> {
        ownership::check_known(&self.consumer, &name)?;
        let _changing = self.holders.close_if_idle(&name).await;
        let cursor = self.open(name, self.connection, options).await?;
        self.held.lock().push(cursor.keep_open());
        Ok(())
    }

    /// The cursor to fetch from: this connection's own, or else one that all clients share.
    pub async fn cursor(&self, name: CursorName, options: Option<Options>) -> Reply<InUse> {
        ownership::check_known(&self.consumer, &name)?;
        let cursor = match self.holders.find(&name) {
            Some(cursor) => cursor,
            None => {
                let _changing = self.holders.changing.lock().await;
                match self.holders.find(&name) {
                    Some(cursor) => cursor,
                    None => self.open(name, Sharing::Shared, options.unwrap_or_default()).await?,
                }
            }
        };
        if ![Sharing::Shared, self.connection].contains(&cursor.sharing) {
            let remedy = "stop its holder, or use another name";
            let message = format!("cursor {} is in use; {remedy}", cursor.name);
            return Err(Error::new(ErrorKind::InUse, message).into());
        }
        cursor.check(options)?;
        Ok(cursor)
    }

    pub fn held_cursors(&self) -> Vec<CursorName> {
        self.held.lock().iter().map(|cursor| cursor.name.clone()).collect()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !self.held.get_mut().is_empty() {
            self.holders.give_back_all(self.connection);
        }
    }
}
