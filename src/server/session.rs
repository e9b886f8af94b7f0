//! One connection's view of one stream.

use std::sync::Arc;

use fanlog_storage::CursorName;
use parking_lot::Mutex;

use super::holders::Holders;
use super::open::{InUse, OpenCursor, Sharing};
use super::ownership;
use super::problem::{ApiError, Reply};
use super::wire::Options;
use crate::transform::Selection;
use crate::{Consumer, Error, ErrorKind};

/// Where a connection comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// This machine. Such a client may be one of several that each run beside a worker, so it goes
    /// before the other workers' clients.
    Local,
    Remote,
    /// Another worker.
    Link,
}

/// Dropping it frees the cursors that the connection holds.
#[derive(Debug)]
pub(super) struct Session {
    pub consumer: Consumer,
    pub holders: Arc<Holders>,
    origin: Origin,
    connection: Sharing,
    held: Mutex<Vec<Arc<OpenCursor>>>,
}

impl Session {
    pub fn new(holders: Arc<Holders>, origin: Origin) -> Self {
        Self {
            consumer: holders.consumer.clone(),
            connection: Sharing::Held(holders.next_serial()),
            holders,
            origin,
            held: Mutex::default(),
        }
    }

    /// The caller holds [`Holders::changing`].
    async fn open(&self, name: &CursorName, sharing: Sharing, options: Options) -> Reply<InUse> {
        // Other workers ask again and again, which must not cost a read of the lease table each time.
        if self.origin == Origin::Link && self.consumer.registry().table.is_held(name) {
            return Err(in_use(name));
        }
        ownership::check_stored(&self.consumer, name).await?;
        self.holders.open(name.clone(), sharing, options).await
    }

    /// If other workers' clients are in the way of a local one, they make way, and it tries again.
    async fn claim<F>(&self, name: &CursorName, attempt: impl Fn() -> F) -> Reply<InUse>
    where
        F: Future<Output = Reply<InUse>>,
    {
        ownership::check_known(&self.consumer, name)?;
        let mut claimed = attempt().await;
        // A third worker can get in between.
        while claimed.is_err() && self.origin == Origin::Local && self.holders.recall(name).await {
            claimed = attempt().await;
        }
        claimed.inspect(|cursor| {
            if self.origin != Origin::Link {
                self.holders.note_own_client(cursor);
            }
        })
    }

    /// Opens a cursor for this connection alone.
    pub async fn hold(&self, name: &CursorName, options: Options) -> Reply<()> {
        let open = || async {
            let _changing = self.holders.close_if_idle(name).await;
            self.open(name, self.connection, options).await
        };
        let cursor = self.claim(name, open).await?;
        self.held.lock().push(cursor.keep_open());
        Ok(())
    }

    /// The cursor to fetch from: this connection's own, or else one that all clients share.
    pub async fn cursor(
        &self,
        name: &CursorName,
        options: Option<Options>,
        selection: Arc<Selection>,
    ) -> Reply<InUse> {
        // A refusal is no use of the cursor, or a client that keeps asking would keep it open.
        let admit = |cursor: &OpenCursor| {
            if ![Sharing::Shared, self.connection].contains(&cursor.sharing) {
                return Err(in_use(name));
            }
            cursor.check(options)?;
            cursor.select(&selection)
        };
        let join = || async {
            if let Some(cursor) = self.holders.find(name, admit)? {
                return Ok(cursor);
            }
            let _changing = self.holders.changing.lock().await;
            if let Some(cursor) = self.holders.find(name, admit)? {
                return Ok(cursor);
            }
            let cursor = self.open(name, Sharing::Shared, options.unwrap_or_default()).await?;
            admit(&cursor).map(|()| cursor)
        };
        self.claim(name, join).await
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

fn in_use(name: &CursorName) -> ApiError {
    let message = format!("cursor {name} is in use; stop its holder, or use another name");
    Error::new(ErrorKind::InUse, message).into()
}
