//! Where one cursor's dead letters are kept: in files or, for a fleet, in the lease table.
//!
//! A worker's directory can also have files, from before it joined or from release 0.1. They are
//! moved to the table when it starts, and until then are served from where they are.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fanlog_storage::CursorName;

use super::DeadLetter;
use super::files::{Files, full};
use crate::cursor::Answer;
use crate::{Error, ErrorKind, Result, text};

/// A place for dead letters that all the workers of a fleet share.
pub(crate) trait DeadLetterTable: Debug + Send + Sync {
    /// The cursors that have any.
    fn cursors(&self) -> Answer<'_, BTreeSet<String>>;

    fn ids<'a>(&'a self, cursor: &'a CursorName) -> Answer<'a, Vec<String>>;

    fn has<'a>(&'a self, cursor: &'a CursorName, id: &'a str) -> Answer<'a, bool>;

    fn get<'a>(&'a self, cursor: &'a CursorName, id: &'a str) -> Answer<'a, Option<DeadLetter>>;

    /// Stores a letter durably, in place of any with the same id.
    fn put<'a>(&'a self, cursor: &'a CursorName, letter: &'a DeadLetter) -> Answer<'a, ()>;

    /// Says whether there was such a letter.
    fn remove<'a>(&'a self, cursor: &'a CursorName, id: &'a str) -> Answer<'a, bool>;

    /// Each cursor's letters, as they were counted about `age` ago or later.
    fn tallies(&self, age: Duration) -> Answer<'_, HashMap<String, Tally>>;
}

/// How many letters a cursor has, and their bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    pub count: usize,
    pub bytes: u64,
}

#[derive(Clone, Debug)]
pub(in crate::processor) struct Store {
    pub cursor: CursorName,
    files: Files,
    table: Option<Arc<dyn DeadLetterTable>>,
}

impl Store {
    fn missing(&self, id: &str) -> Error {
        let (cursor, id) = (&self.cursor, text::printable(id));
        Error::new(ErrorKind::NotFound, format_args!("cursor {cursor} has no dead letter {id:?}"))
    }

    /// In order of their records' arrival.
    pub(super) async fn ids(&self) -> Result<Vec<String>> {
        // Files come first, so that one which is being moved is found in one place or the other.
        let mut ids = self.files.ids().await?;
        if let Some(table) = &self.table {
            ids.extend(table.ids(&self.cursor).await?);
        }
        ids.sort_unstable();
        ids.dedup();
        Ok(ids)
    }

    pub async fn get(&self, id: &str) -> Result<DeadLetter> {
        if let Some(letter) = self.files.get(id).await? {
            return Ok(letter);
        }
        let in_table = match &self.table {
            Some(table) => table.get(&self.cursor, id).await?,
            None => None,
        };
        in_table.ok_or_else(|| self.missing(id))
    }

    pub async fn remove(&self, id: &str) -> Result<()> {
        let existed = self.files.remove(id).await?;
        if let Some(table) = &self.table
            && table.remove(&self.cursor, id).await?
        {
            return Ok(());
        }
        if existed { Ok(()) } else { Err(self.missing(id)) }
    }

    /// Stores a letter durably, unless that takes the letters past `limit`. The first always fits.
    pub async fn add(&self, letter: &DeadLetter, limit: u64) -> Result<()> {
        if let Some(table) = &self.table {
            let has_room = async |age| {
                let used = table.tallies(age).await?.get(self.cursor.as_str()).map(|it| it.bytes);
                Result::<_>::Ok(used.is_none_or(|used| used + letter.data().len() as u64 <= limit))
            };
            // Other workers add letters too, and anyone may have deleted some.
            let fits = has_room(Duration::from_secs(30)).await?
                || has_room(Duration::ZERO).await?
                || table.has(&self.cursor, letter.id()).await?;
            if !fits {
                return Err(full(limit));
            }
            table.put(&self.cursor, letter).await?;
            return self.files.remove(letter.id()).await.map(drop);
        }
        self.files.add(letter, limit).await
    }
}

/// Where all cursors' dead letters are kept.
#[derive(Clone, Debug)]
pub(crate) struct DeadLetterStore {
    pub data_dir: PathBuf,
    pub table: Option<Arc<dyn DeadLetterTable>>,
}

impl DeadLetterStore {
    pub(in crate::processor) fn store(&self, cursor: CursorName) -> Store {
        Store { files: Files::new(&self.data_dir, &cursor), table: self.table.clone(), cursor }
    }

    /// Moves a cursor's letters to another name, one by one.
    pub async fn rename(&self, cursor: &CursorName, new_name: &CursorName) -> Result<()> {
        let (old, new) = (self.store(cursor.clone()), self.store(new_name.clone()));
        for id in old.ids().await? {
            new.add(&old.get(&id).await?.for_cursor(new_name), u64::MAX).await?;
            old.remove(&id).await?;
        }
        Ok(())
    }

    /// The cursors that have dead letters, with any that were deleted.
    pub async fn cursors(&self) -> Result<BTreeSet<String>> {
        let in_files = self.ids_in_files().await?.into_iter().filter(|(_, ids)| !ids.is_empty());
        let cursors = in_files.map(|(cursor, _)| cursor.to_string());
        if let Some(table) = &self.table {
            return Ok(cursors.chain(table.cursors().await?).collect());
        }
        Ok(cursors.collect())
    }

    async fn ids_in_files(&self) -> Result<HashMap<CursorName, Vec<String>>> {
        let data_dir = self.data_dir.clone();
        crate::error::blocking(move || Files::all_ids(&data_dir)).await
    }

    /// How many dead letters each cursor has, of those that have ever had any.
    pub async fn count(&self) -> Result<HashMap<String, usize>> {
        let in_files = self.ids_in_files().await?.into_iter();
        let mut counts: HashMap<_, _> =
            in_files.map(|(it, ids)| (it.to_string(), ids.len())).collect();
        if let Some(table) = self.table.clone() {
            // A scrape must not wait for a table that hangs. The count goes on for the next one.
            let counting = tokio::spawn(async move { table.tallies(Duration::ZERO).await });
            let counted = tokio::time::timeout(Duration::from_secs(1), counting).await;
            let late = || Error::new(ErrorKind::Unavailable, "the lease table is slow to answer");
            for (cursor, tally) in counted.ok().and_then(Result::ok).ok_or_else(late)?? {
                *counts.entry(cursor).or_default() += tally.count;
            }
        }
        Ok(counts)
    }

    /// Moves a worker's files to the lease table, and goes on until all are there.
    pub async fn move_to_table(self) {
        let Some(table) = &self.table else { return };
        while let Err(error) = self.move_all(&**table).await {
            tracing::error!("dead letters are still on this worker's disk alone: {error}");
            tokio::time::sleep(Duration::from_secs(30)).await;
        }
    }

    /// A file that cannot be read keeps no other back.
    async fn move_all(&self, table: &dyn DeadLetterTable) -> Result<()> {
        for (cursor, ids) in self.ids_in_files().await? {
            let files = Files::new(&self.data_dir, &cursor);
            for id in ids {
                match files.get(&id).await {
                    Ok(None) => {}
                    Ok(Some(letter)) => {
                        table.put(&cursor, &letter).await?;
                        files.remove(&id).await?;
                        tracing::info!(%cursor, id, "moved a dead letter to the lease table");
                    }
                    Err(error) => {
                        tracing::error!("a dead letter stays on this worker's disk: {error}")
                    }
                }
            }
        }
        Ok(())
    }
}
