//! Users of cursors with good habits and bad, and what each is owed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant, SystemTime};

use fanlog::{Consumer, Cursor, OnGap, Receipt, WhenFull};
use futures_util::FutureExt;

use crate::library::rig::texts;

/// All that was put and that Kinesis is sure to hold. A record's text is its number.
#[derive(Default)]
pub struct Ledger {
    /// Each record's shard and arrival, by number.
    pub held: BTreeMap<usize, (String, SystemTime)>,
    /// Each shard's children.
    pub children: HashMap<String, Vec<String>>,
}

impl Ledger {
    /// Whether the shard is closed, and whatever it has after that record may have expired.
    fn may_end_at(&self, shard: &str, number: usize) -> bool {
        self.children.contains_key(shard)
            && self.held.range(number + 1..).all(|(_, (of, _))| of != shard)
    }

    fn descends(&self, shard: &str, from: &str) -> bool {
        shard == from
            || self.children.get(from).iter().flat_map(|it| *it).any(|it| self.descends(shard, it))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Habit {
    Quick,
    /// It takes a few records at a time, and pauses.
    Slow,
    /// It acknowledges only when many more records have come, or at a shard's end.
    RarelyCheckpoints,
    /// It gives back every batch of this shard.
    StuckOn(String),
    /// It takes one batch, and is closed.
    Idle,
}

pub struct User {
    pub name: String,
    pub habit: Habit,
    pub when_full: WhenFull,
    /// Its cursors stay open, and it takes nothing from them.
    pub is_down: bool,
    /// One for each worker.
    cursors: Vec<Cursor>,
    seen: HashSet<usize>,
    /// The last receipt of each shard, with the number of its last record and a count of batches.
    receipts: HashMap<String, (Receipt, usize, u32)>,
    rests_until: Instant,
}

impl User {
    pub fn new(number: usize, habit: Habit, when_full: WhenFull) -> Self {
        let (cursors, seen, receipts) = Default::default();
        let (name, rests_until) = (format!("user-{number}"), Instant::now());
        Self { name, habit, when_full, is_down: false, cursors, seen, receipts, rests_until }
    }

    pub async fn open_on(&mut self, worker: &Consumer) {
        let records = if self.habit == Habit::Slow { 8 } else { 10_000 };
        let builder = worker.cursor(&self.name).when_full(self.when_full);
        let builder = builder.on_gap(OnGap::Continue).max_batch_records(records);
        self.cursors.push(builder.open().await.unwrap());
    }

    /// Closes the cursor of the worker that has been there longest.
    pub fn close_first(&mut self) {
        self.checkpoint(|_, _, _| true);
        self.cursors.drain(..self.cursors.len().min(1));
    }

    /// Its cursor has been moved to `time`.
    pub fn forget_since(&mut self, time: SystemTime, ledger: &Ledger) {
        self.seen.retain(|number| ledger.held.get(number).is_some_and(|it| it.1 < time));
        self.receipts.clear();
    }

    /// The first record that it is owed and has not had.
    pub fn lacks<'a>(&self, ledger: &'a Ledger) -> Option<(&'a usize, &'a String)> {
        let is_healthy = |shard: &str| match &self.habit {
            Habit::Idle => false,
            Habit::StuckOn(stuck) => !ledger.descends(shard, stuck),
            _ => true,
        };
        let mut held = ledger.held.iter().map(|(number, (shard, _))| (number, shard));
        held.find(|(number, shard)| !self.seen.contains(number) && is_healthy(shard))
    }

    /// Takes a batch from each cursor that has one. Says whether any record was new to it.
    pub fn read(&mut self, ledger: &Ledger) -> bool {
        if self.is_down || Instant::now() < self.rests_until {
            return false;
        }
        let before = self.seen.len();
        for cursor in &mut self.cursors {
            let Some(batch) = tokio::task::unconstrained(cursor.recv()).now_or_never() else {
                continue;
            };
            let batch = batch.unwrap().unwrap();
            let shard = batch.shard_id().to_owned();
            if self.habit == Habit::StuckOn(shard.clone()) {
                continue;
            }
            let numbers: Vec<usize> = texts(&batch).iter().map(|it| it.parse().unwrap()).collect();
            self.seen.extend(&numbers);
            if self.habit == Habit::RarelyCheckpoints {
                let count = self.receipts.get(&shard).map_or(1, |it| it.2 + 1);
                self.receipts.insert(shard, (batch.release(), numbers[numbers.len() - 1], count));
            } else {
                batch.ack();
            }
        }
        self.checkpoint(|shard, last, batches| batches >= 500 || ledger.may_end_at(shard, last));
        let has_news = self.seen.len() > before;
        match self.habit {
            Habit::Slow if has_news => {
                self.rests_until = Instant::now() + Duration::from_millis(10)
            }
            Habit::Idle if has_news => self.cursors.clear(),
            _ => {}
        }
        has_news
    }

    fn checkpoint(&mut self, is_due: impl Fn(&str, usize, u32) -> bool) {
        let due =
            self.receipts.extract_if(|shard, (_, last, batches)| is_due(shard, *last, *batches));
        due.for_each(|(_, (receipt, ..))| receipt.ack());
    }
}
