//! A shard's id, its keys and its parents, and how it was closed.

use serde_json::{Value, json};

use crate::sim::clock::Millis;

pub(in crate::sim) fn shard_id(index: u32) -> String {
    format!("shardId-{index:012}")
}

/// What never changes about a shard.
#[derive(Clone)]
pub(in crate::sim) struct Outline {
    pub index: u32,
    /// The parent, then the adjacent parent.
    pub parents: Vec<u32>,
    pub first_serial: u64,
    pub(super) low: u128,
    pub(super) high: u128,
}

impl Outline {
    pub fn id(&self) -> String {
        shard_id(self.index)
    }

    pub fn hash_range_json(&self) -> Value {
        json!({ "StartingHashKey": self.low.to_string(), "EndingHashKey": self.high.to_string() })
    }

    pub fn to_child_json(&self) -> Value {
        let parents: Vec<_> = self.parents.iter().copied().map(shard_id).collect();
        json!({
            "ShardId": self.id(),
            "ParentShards": parents,
            "HashKeyRange": self.hash_range_json(),
        })
    }
}

#[derive(Clone, Copy)]
pub(in crate::sim) struct Closure {
    pub serial: u64,
    pub at: Millis,
}
