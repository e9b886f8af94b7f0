//! Which records cursors may see before they are synced.
//!
//! A cursor that has seen a record will acknowledge it, and its flush then waits for that record's
//! sync. So the log admits only as many unsynced records as it is sure to have room for, even if it
//! pauses next. The others are withheld until they are synced, or until there is such room.

use std::collections::HashMap;

use crate::ShardId;

#[derive(Debug, Default)]
pub(crate) struct Admission {
    /// How many bytes of records the writer is sure to have room for.
    room: u64,
    unsynced_bytes: u64,
    pub unsynced_records: u64,
    /// Each shard's first entry that is withheld. Records are written in order, so while there is
    /// any, all later records of every shard are withheld too.
    withheld: HashMap<ShardId, u64>,
}

impl Admission {
    /// Notes a shard's new records, and says whether they are admitted. A gap or a skip needs no
    /// room, so it is withheld only behind its own shard's records.
    pub fn add(&mut self, shard: &ShardId, index: u64, records: usize, bytes: u64) -> bool {
        self.unsynced_bytes += bytes;
        self.unsynced_records += records as u64;
        let is_admitted = self.withheld.is_empty() && self.unsynced_bytes <= self.room;
        if !is_admitted {
            self.withheld.entry(shard.clone()).or_insert(index);
        }
        is_admitted
    }

    pub fn note_synced(&mut self, records: usize, bytes: u64) {
        self.unsynced_bytes -= bytes;
        self.unsynced_records -= records as u64;
    }

    /// Sets the room, and gives the shards whose entries are withheld no longer.
    pub fn set_room(&mut self, room: u64) -> Vec<ShardId> {
        self.room = room;
        if self.unsynced_bytes > room {
            return Vec::new();
        }
        self.withheld.drain().map(|(shard, _)| shard).collect()
    }

    /// Drops a forgotten shard, so that a later one of its name starts afresh.
    pub fn forget(&mut self, shard: &ShardId) {
        self.withheld.remove(shard);
    }

    /// The index from which the shard's entries are seen only once they are synced.
    pub fn withheld_from(&self, shard: &ShardId) -> Option<u64> {
        self.withheld.get(shard).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_that_follows_an_entry_without_room_is_withheld_until_the_rest_fits() {
        let [one, other]: [ShardId; 2] = ["one", "other"].map(|id| id.parse().unwrap());
        let mut admission = Admission::default();
        admission.set_room(100);
        assert!(admission.add(&one, 0, 1, 60));
        assert!(!admission.add(&one, 1, 1, 60));
        admission.note_synced(1, 60);
        assert!(!admission.add(&other, 7, 1, 1));
        admission.note_synced(1, 1);
        assert_eq!([&one, &other].map(|id| admission.withheld_from(id)), [Some(1), Some(7)]);

        assert_eq!(admission.set_room(59), []);
        assert_eq!(admission.set_room(100).len(), 2);
        assert_eq!(admission.withheld_from(&one), None);
        assert!(admission.add(&other, 8, 1, 40));
    }
}
