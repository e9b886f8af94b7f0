//! A fleet's dead letters, kept in the lease table so that they outlive every worker's disk.
//!
//! 1. A letter is a head row, with what a redrive changes, and part rows with all the rest. The
//!    parts are the same whenever the same record fails.
//! 2. The head is written last and deleted last, so a letter is never seen with a part missing.
//!    A crash before the head is written leaves parts, which a sweep deletes.
//! 3. All are in one partition, which the workers' scans jump over.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_sdk_dynamodb::primitives::Blob;
use aws_sdk_dynamodb::types::AttributeValue;
use fanlog_storage::CursorName;
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::sync::Mutex;

use super::Table;
use super::client::Item;
use super::rows::{LETTERS, key_item, size, text};
use crate::cursor::Answer;
use crate::processor::{DeadLetter, DeadLetterTable, Tally};
use crate::{Error, ErrorKind, Result};

/// An item takes 400 KB.
const PART_LEN: usize = 350 << 10;
/// A part's attribute that changes with each write, so that a sweep spares a part that is written again.
const WRITE_ID: &str = "write";
/// A sweep leaves parts without a head alone for at least this long.
const LEAST_GRACE: Duration = Duration::from_secs(10);
/// The fields of a letter's JSON that a redrive changes.
const CHANGING: [&str; 3] = ["error", "attempts", "failed_at"];

#[derive(Debug, Serialize, Deserialize)]
struct Head {
    /// The length of its parts together.
    bytes: usize,
    #[serde(flatten)]
    changing: Map<String, Value>,
}

#[derive(Debug)]
struct Census {
    taken: Instant,
    cursors: HashMap<String, Tally>,
}

#[derive(Debug)]
pub(super) struct DynamoDeadLetters {
    table: Arc<Table>,
    census: Mutex<Option<Census>>,
    /// A cursor's letters join the budget's queue one at a time, so that a flood of them delays
    /// another cursor's by one item.
    lines: parking_lot::Mutex<HashMap<CursorName, Arc<Mutex<()>>>>,
}

fn head_name(cursor: &CursorName, id: &str) -> String {
    format!("letter/{cursor}/{id}")
}

fn part_prefix(cursor: &CursorName, id: &str) -> String {
    format!("part/{cursor}/{id}/")
}

impl DynamoDeadLetters {
    pub(super) fn new(table: Arc<Table>) -> Self {
        Self { table, census: Mutex::default(), lines: Default::default() }
    }

    async fn put_item(&self, item: Item) -> Result<()> {
        self.table.letter_budget.spend(size(&item), || self.table.put_item(item.clone())).await
    }

    fn unreadable(&self, id: &str, why: impl std::fmt::Display) -> Error {
        let (table, why) = (&self.table.name, crate::text::printable(&why.to_string()));
        Error::new(
            ErrorKind::Damaged,
            format_args!("dead letter {id} in lease table {table}: {why}"),
        )
    }

    async fn head(&self, cursor: &CursorName, id: &str) -> Result<Option<Item>> {
        // Any text can come here as an id, and a name has at most 1,024 bytes.
        let name = head_name(cursor, id);
        if id.is_empty() || name.len() > 1000 {
            return Ok(None);
        }
        Ok(self.table.query(LETTERS, &name).await?.into_iter().find(|it| name_of(it) == name))
    }

    async fn read(&self, cursor: &CursorName, id: &str) -> Result<Option<DeadLetter>> {
        let Some(head) = self.head(cursor, id).await? else { return Ok(None) };
        let head = read_head(&head).map_err(|error| self.unreadable(id, error))?;
        let parts = self.table.query(LETTERS, &part_prefix(cursor, id)).await?;
        let parts = parts.iter().filter_map(|part| part.get("data")?.as_b().ok());
        let json = parts.map(Blob::as_ref).collect::<Vec<_>>().concat();
        let json = json.get(..head.bytes);
        let json = json.ok_or_else(|| self.unreadable(id, "it is partly deleted; purge it"))?;
        let malformed = |error| self.unreadable(id, crate::text::json_fault(&error));
        let mut letter: Map<_, _> = serde_json::from_slice(json).map_err(malformed)?;
        letter.extend(head.changing);
        serde_json::from_value(letter.into()).map(Some).map_err(malformed)
    }

    async fn write(&self, cursor: &CursorName, letter: &DeadLetter) -> Result<()> {
        let id = letter.id();
        let fields = serde_json::to_value(letter).and_then(serde_json::from_value);
        let mut letter: Map<String, Value> =
            fields.map_err(|error| Error::new(ErrorKind::Internal, error))?;
        let changing = CHANGING.iter().filter_map(|key| letter.remove_entry(*key)).collect();
        let json = Value::from(letter).to_string();
        let row = |name: String, data| {
            let mut item = key_item(LETTERS, name);
            item.insert("data".into(), data);
            item
        };
        let write_parts = async || {
            for (number, part) in json.as_bytes().chunks(PART_LEN).enumerate() {
                let name = format!("{}{number:04}", part_prefix(cursor, id));
                let mut item = row(name, AttributeValue::B(Blob::new(part)));
                item.insert(WRITE_ID.into(), AttributeValue::N(fastrand::u64(..).to_string()));
                self.put_item(item).await?;
            }
            Result::<()>::Ok(())
        };
        let line = self.lines.lock().entry(cursor.clone()).or_default().clone();
        let _first_in_line = line.lock().await;
        let began = Instant::now();
        write_parts().await?;
        let head = serde_json::json!(Head { bytes: json.len(), changing });
        self.put_item(row(head_name(cursor, id), AttributeValue::S(head.to_string()))).await?;
        if began.elapsed() > LEAST_GRACE {
            // A sweep may have taken the parts for orphans meanwhile. Now they have their head.
            write_parts().await?;
        }
        if let Some(census) = &mut *self.census.lock().await {
            let tally = census.cursors.entry(cursor.to_string()).or_default();
            (tally.count, tally.bytes) = (tally.count + 1, tally.bytes + json.len() as u64);
        }
        Ok(())
    }

    async fn delete(&self, cursor: &CursorName, id: &str) -> Result<bool> {
        let Some(head) = self.head(cursor, id).await? else { return Ok(false) };
        let bytes = read_head(&head).map_or(0, |head| head.bytes);
        let parts = bytes.div_ceil(PART_LEN);
        let part = |number: usize| {
            let len = (bytes - number * PART_LEN).min(PART_LEN);
            (format!("{}{number:04}", part_prefix(cursor, id)), len)
        };
        for (name, len) in (0..parts).map(part).chain([(head_name(cursor, id), size(&head))]) {
            let delete = || self.table.delete_item(key_item(LETTERS, &name));
            self.table.letter_budget.spend(len, delete).await?;
        }
        if let Some(census) = &mut *self.census.lock().await
            && let Some(tally) = census.cursors.get_mut(cursor.as_str())
        {
            tally.count = tally.count.saturating_sub(1);
            tally.bytes = tally.bytes.saturating_sub(bytes as u64);
        }
        Ok(true)
    }

    /// Deletes the parts that have no head, and still have none after `grace`.
    pub(super) async fn sweep(&self, grace: Duration) -> Result<()> {
        let parts = self.table.query_attributes(LETTERS, "part/", Some(WRITE_ID)).await?;
        let orphans = self.without_head(parts).await?;
        if orphans.is_empty() {
            return Ok(());
        }
        tokio::time::sleep(grace.max(LEAST_GRACE)).await;
        for part in self.without_head(orphans).await? {
            let key = key_item(LETTERS, name_of(&part));
            let delete = || self.table.delete_unchanged(key.clone(), WRITE_ID, part.get(WRITE_ID));
            self.table.letter_budget.spend(PART_LEN, delete).await?;
        }
        Ok(())
    }

    async fn without_head(&self, mut parts: Vec<Item>) -> Result<Vec<Item>> {
        let heads = self.table.query(LETTERS, "letter/").await?;
        let letters: HashSet<_> =
            heads.iter().filter_map(|head| name_of(head).strip_prefix("letter/")).collect();
        parts.retain(|part| {
            let letter = name_of(part).strip_prefix("part/").and_then(|name| name.rsplit_once('/'));
            letter.is_some_and(|(letter, _number)| !letters.contains(letter))
        });
        Ok(parts)
    }

    /// Each cursor's letters, counted at most `age` ago. Counting reads every head, so the count of
    /// many may be older: by 10 ms a letter, up to five minutes.
    async fn count(&self, age: Duration) -> Result<HashMap<String, Tally>> {
        let mut census = self.census.lock().await;
        let is_fresh = |census: &&Census| {
            let count: usize = census.cursors.values().map(|it| it.count).sum();
            census.taken.elapsed() < age + Duration::from_millis(10 * count.min(30_000) as u64)
        };
        if let Some(census) = census.as_ref().filter(is_fresh) {
            return Ok(census.cursors.clone());
        }
        let mut cursors = HashMap::<String, Tally>::new();
        for head in self.table.query(LETTERS, "letter/").await? {
            let tally = cursors.entry(cursor_of(&head).into());
            let (tally, bytes) = (tally.or_default(), read_head(&head).map_or(0, |it| it.bytes));
            (tally.count, tally.bytes) = (tally.count + 1, tally.bytes + bytes as u64);
        }
        *census = Some(Census { taken: Instant::now(), cursors: cursors.clone() });
        Ok(cursors)
    }
}

impl DeadLetterTable for DynamoDeadLetters {
    fn cursors(&self) -> Answer<'_, BTreeSet<String>> {
        async {
            let heads = self.table.query(LETTERS, "letter/").await?;
            Ok(heads.iter().map(|head| cursor_of(head).into()).collect())
        }
        .boxed()
    }

    fn ids<'a>(&'a self, cursor: &'a CursorName) -> Answer<'a, Vec<String>> {
        async {
            let prefix = head_name(cursor, "");
            let heads = self.table.query(LETTERS, &prefix).await?;
            Ok(heads
                .iter()
                .filter_map(|head| Some(name_of(head).strip_prefix(&prefix)?.into()))
                .collect())
        }
        .boxed()
    }

    fn has<'a>(&'a self, cursor: &'a CursorName, id: &'a str) -> Answer<'a, bool> {
        async { Ok(self.head(cursor, id).await?.is_some()) }.boxed()
    }

    fn get<'a>(&'a self, cursor: &'a CursorName, id: &'a str) -> Answer<'a, Option<DeadLetter>> {
        self.read(cursor, id).boxed()
    }

    fn put<'a>(&'a self, cursor: &'a CursorName, letter: &'a DeadLetter) -> Answer<'a, ()> {
        self.write(cursor, letter).boxed()
    }

    fn remove<'a>(&'a self, cursor: &'a CursorName, id: &'a str) -> Answer<'a, bool> {
        self.delete(cursor, id).boxed()
    }

    fn tallies(&self, age: Duration) -> Answer<'_, HashMap<String, Tally>> {
        self.count(age).boxed()
    }
}

fn name_of(item: &Item) -> &str {
    text(item, super::rows::NAME).unwrap_or_default()
}

fn cursor_of(head: &Item) -> &str {
    name_of(head).split('/').nth(1).unwrap_or_default()
}

fn read_head(item: &Item) -> serde_json::Result<Head> {
    serde_json::from_str(text(item, "data").unwrap_or_default())
}
