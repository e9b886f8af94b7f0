//! What was put, and what each cursor is therefore owed next.

use std::collections::{BTreeMap, HashMap};

use fanlog::sim::Stored;
use fanlog::{Batch, Consumer, Cursor, Position, Receipt, Status};
use fastrand::Rng;

struct Put {
    number: String,
    sub_sequence: u32,
    text: String,
    /// The shard and index of the record before it with the same key.
    follows: Option<(String, usize)>,
}

#[derive(Default)]
pub struct Truth {
    shards: BTreeMap<String, Vec<Put>>,
    latest_of_key: HashMap<String, (String, usize)>,
    /// As Kinesis counts them: an aggregate is one.
    pub records: u64,
}

impl Truth {
    pub fn note(&mut self, stored: &Stored, key: Option<&str>, texts: Vec<String>) {
        self.records += 1;
        let (shard, number) = (stored.shard_id(), stored.sequence_number());
        let puts = self.shards.entry(shard.into()).or_default();
        for (sub_sequence, text) in (0..).zip(texts) {
            let place = (shard.into(), puts.len());
            let follows = key.and_then(|key| self.latest_of_key.insert(key.into(), place));
            puts.push(Put { number: number.into(), sub_sequence, text, follows });
        }
    }

    fn len(&self, shard: &str) -> usize {
        self.shards.get(shard).map_or(0, Vec::len)
    }
}

#[derive(Default)]
struct Lane {
    /// Both count records. `delivered` leaves out a batch that is out.
    delivered: usize,
    acked: usize,
    out: Option<Batch>,
    /// Each with the count at its batch's end.
    receipts: Vec<(Receipt, usize)>,
    /// The position after each record seen so far.
    positions: Vec<Position>,
}

/// A cursor and its user.
pub struct Reader {
    name: String,
    /// It opens its cursor from positions that it stores itself.
    keeps_positions: bool,
    cursor: Option<Cursor>,
    lanes: BTreeMap<String, Lane>,
}

impl Reader {
    pub fn new(name: String, keeps_positions: bool) -> Self {
        Self { name, keeps_positions, cursor: None, lanes: BTreeMap::new() }
    }

    pub async fn open(&mut self, consumer: &Consumer, rng: &mut Rng) {
        let mut builder = consumer
            .cursor(&self.name)
            .unsynced(!rng.bool())
            .max_batch_records(rng.choice([1, 2, 7, 10_000]).unwrap())
            .max_batch_bytes(rng.choice([10, 1 << 20]).unwrap());
        if self.keeps_positions {
            let acked = |lane: &Lane| lane.positions[..lane.acked].last().cloned();
            builder = builder.start_after(self.lanes.values().filter_map(acked));
        }
        self.cursor = Some(builder.open().await.unwrap());
    }

    pub fn close(&mut self) {
        self.cursor = None;
        for lane in self.lanes.values_mut() {
            (lane.delivered, lane.out, lane.receipts) = (lane.acked, None, Vec::new());
        }
    }

    /// While closed, goes back in a shard that has no children.
    pub fn rewind(&mut self, shard: &str, rng: &mut Rng) {
        if let Some(lane) =
            self.lanes.get_mut(shard).filter(|it| self.keeps_positions && it.acked > 0)
        {
            lane.acked = rng.usize(1..=lane.acked);
            lane.delivered = lane.acked;
        }
    }

    pub fn lose_directory(&mut self) {
        if !self.keeps_positions {
            self.lanes.clear();
        }
    }

    pub fn has_all(&self, truth: &Truth) -> bool {
        truth.shards.iter().all(|(shard, puts)| self.acked(shard) == puts.len())
    }

    pub fn summary(&self, truth: &Truth) -> String {
        let shards = truth.shards.iter().map(|(id, puts)| (id, self.acked(id), puts.len()));
        format!("{} has acknowledged {:?}", self.name, shards.collect::<Vec<_>>())
    }

    pub fn acked_in_all(&self) -> usize {
        self.lanes.values().map(|lane| lane.acked).sum()
    }

    fn acked(&self, shard: &str) -> usize {
        self.lanes.get(shard).map_or(0, |lane| lane.acked)
    }

    /// Takes a batch if one comes within a moment, and checks that it is exactly what is owed.
    pub async fn receive(&mut self, consumer: &Consumer, truth: &Truth) -> bool {
        let moment = std::time::Duration::from_millis(1);
        let recv = tokio::time::timeout(moment, self.cursor.as_mut().unwrap().recv());
        let Ok(batch) = recv.await else { return false };
        let batch = batch.unwrap().unwrap();
        let (name, shard) = (&self.name, batch.shard_id().to_owned());
        self.check_ancestors(&shard, &consumer.status(), truth);

        let from = self.lanes.get(&shard).map_or(0, |lane| lane.delivered);
        for (index, record) in (from..).zip(batch.records()) {
            let put = truth.shards[&shard].get(index);
            let put = put.unwrap_or_else(|| panic!("{name} got {record:?} after all there is"));
            assert_eq!(
                (record.data(), record.sequence_number(), record.sub_sequence_number()),
                (put.text.as_bytes(), &*put.number, put.sub_sequence),
                "{name} at record {index} of {shard}"
            );
            if let Some((earlier, at)) = put.follows.as_ref().filter(|(it, _)| *it != shard) {
                assert!(self.acked(earlier) > *at, "{name} got a key out of order in {shard}");
            }
        }
        let lane = self.lanes.entry(shard).or_default();
        lane.positions.truncate(from);
        lane.positions.extend(batch.records().map(|record| record.position()));
        assert!(lane.out.replace(batch).is_none(), "{name} has two batches of one shard");
        true
    }

    fn check_ancestors(&self, shard: &str, status: &Status, truth: &Truth) {
        let shard = status.shards.iter().find(|it| it.shard_id == shard).unwrap();
        for parent in &shard.parents {
            assert_eq!(self.acked(parent), truth.len(parent), "{} left {parent}", self.name);
            self.check_ancestors(parent, status, truth);
        }
    }

    /// Does one thing or another with each batch and receipt that it holds.
    pub fn settle_some(&mut self, rng: &mut Rng) {
        for lane in self.lanes.values_mut() {
            if let Some(batch) = lane.out.take() {
                let (start, len) = (lane.delivered, batch.len());
                match rng.u8(..8) {
                    0 => drop(batch),
                    1 => lane.out = Some(batch),
                    2 => {
                        lane.delivered += len;
                        lane.receipts.push((batch.release(), start + len));
                    }
                    choice => {
                        let count = if choice == 3 { rng.usize(1..=len) } else { len };
                        batch.ack_first(count);
                        (lane.delivered, lane.acked) = (start + count, start + count);
                    }
                }
            }
            if !lane.receipts.is_empty() && rng.bool() {
                let (receipt, end) = lane.receipts.swap_remove(rng.usize(..lane.receipts.len()));
                receipt.ack();
                lane.acked = lane.acked.max(end);
            }
        }
    }
}
