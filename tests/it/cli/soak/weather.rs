//! What happens to the stream: traffic, reshards, faults and the expiry of shards.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use fanlog::sim::{Fault, Interruption};
use md5::Digest;
use prost::encoding::{bytes, string, uint64};
use serde_json::Value;

use super::{POISON, World};

const KEYS: u32 = 101;
const PLAIN_A_TICK: usize = 20;
const AGGREGATED_A_TICK: usize = 10;
const RECORD_BYTES: usize = 2000;
const TICKS_A_POISON: u64 = 50;
const TICKS_A_FAULT: u64 = 40;
const TICKS_AN_OUTAGE: u64 = 15;
const TICKS_A_RESHARD: u64 = 150;
/// By this tick the log has been full for two reshards, so the first shards have been forgotten.
pub const WARM_UP: u64 = 900;

#[derive(Default)]
pub struct Weather {
    counts: HashMap<String, u64>,
    reshards: u64,
    faults: u64,
    pub expired: u64,
    listed: u64,
}

impl Weather {
    pub fn records(&self) -> u64 {
        self.counts.values().sum()
    }

    pub fn poisons(&self) -> u64 {
        self.counts.get(POISON).copied().unwrap_or(0)
    }

    pub fn shards_made(&self) -> u64 {
        self.expired + self.listed
    }

    pub fn tick(&mut self, world: &World, tick: u64) {
        let any_key = || format!("key-{}", fastrand::u32(..KEYS));
        for key in std::iter::repeat_with(any_key).take(PLAIN_A_TICK) {
            world.stream.put(&key, self.next(&key, RECORD_BYTES)).unwrap();
        }
        let key = any_key();
        world.stream.put(&key, self.aggregate(&key)).unwrap();
        if tick.is_multiple_of(TICKS_A_POISON) {
            world.stream.put(POISON, self.next(POISON, 0)).unwrap();
        }
        match tick % TICKS_A_FAULT {
            0 => self.fault(world),
            TICKS_AN_OUTAGE => self.calm(world),
            _ => {}
        }
        if tick.is_multiple_of(TICKS_A_RESHARD) {
            self.reshards += 1;
            let count = if self.reshards.is_multiple_of(2) { 2 } else { 4 };
            world.stream.update_shard_count(count).unwrap();
        }
    }

    /// Ends the one fault that does not end by itself.
    pub fn calm(&self, world: &World) {
        world.kinesis.set_outage(false);
    }

    /// Lets the oldest shards expire once they have left the log and no cursor needs them. Expiry
    /// by the clock would make real gaps on a machine that is slow enough.
    pub fn expire_shards(&mut self, world: &World, status: &Value) {
        let list = |name: &str| status[name].as_array().unwrap().iter();
        let is_spent = |id: &String| {
            list("cursors").all(|cursor| cursor["missing_records"] == 0)
                && list("shards")
                    .any(|it| it["shard_id"] == *id && it["state"] == "ended" && it["records"] == 0)
        };
        for shard in world.stream.shards().into_iter().take_while(is_spent) {
            world.stream.expire_shard(&shard).unwrap();
            self.expired += 1;
        }
        self.listed = world.stream.shards().len() as u64;
    }

    fn next(&mut self, key: &str, len: usize) -> String {
        let count = self.counts.entry(key.into()).or_default();
        let head = format!("{key} {count} ");
        *count += 1;
        format!("{head:.<len$}")
    }

    /// It has one key, so that the stream places it with that key's other records.
    fn aggregate(&mut self, key: &String) -> Vec<u8> {
        let mut message = Vec::new();
        string::encode(1, key, &mut message);
        for _ in 0..AGGREGATED_A_TICK {
            let mut entry = Vec::new();
            uint64::encode(1, &0, &mut entry);
            string::encode(3, &self.next(key, RECORD_BYTES), &mut entry);
            bytes::encode(3, &entry, &mut message);
        }
        [&[0xf3, 0x89, 0x9a, 0xc2][..], &message, &md5::Md5::digest(&message)].concat()
    }

    fn fault(&mut self, world: &World) {
        let World { kinesis, stream, .. } = world;
        let shard = fastrand::choice(stream.open_shards()).unwrap();
        let interrupt = |how| _ = stream.interrupt(&shard, how);
        let inject = |fault: Fault, operation| kinesis.inject(fault.operation(operation).times(1));
        match self.faults % 13 {
            0 => interrupt(Interruption::Reset),
            1 => kinesis.go_away(),
            2 => inject(Fault::error("LimitExceededException"), "SubscribeToShard"),
            3 => interrupt(Interruption::CutFrame),
            4 => kinesis.drop_connections(),
            5 => inject(Fault::error("InternalFailure"), "ListShards"),
            6 => interrupt(Interruption::BadChecksum),
            7 => inject(Fault::hang(), "SubscribeToShard"),
            8 => interrupt(Interruption::UnknownEvent),
            9 => interrupt(Interruption::Silence),
            10 => inject(Fault::delay(Duration::from_secs(2)), "SubscribeToShard"),
            11 => interrupt(Interruption::Exception("InternalFailureException".into())),
            _ => kinesis.set_outage(true),
        }
        self.faults += 1;
    }
}

impl fmt::Display for Weather {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { reshards, faults, expired, .. }, poisons) = (self, self.poisons());
        write!(f, "{} records, {poisons} of them poison, ", self.records())?;
        write!(f, "{reshards} reshards, {expired} shards expired, {faults} faults.")
    }
}
