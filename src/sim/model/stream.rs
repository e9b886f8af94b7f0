//! One stream: placing records, resharding, and forgetting what is too old.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};

use super::consumers::{Consumers, no_consumer};
use super::record::{Draft, Stored};
use super::sequence::Numbering;
use super::shard::{Common, Shard};
use super::topology::{Listed, Topology};
use crate::sim::clock::{self, Millis};
use crate::sim::error::{Result, SimError, no_stream};
use crate::sim::options::{ACCOUNT, Options, REGION};

pub(in crate::sim) struct Stream {
    pub name: String,
    pub arn: String,
    pub created: Millis,
    /// Tells this stream from others that had its name.
    pub incarnation: u32,
    pub options: Arc<Options>,
    pub numbering: Arc<Numbering>,
    pub topology: RwLock<Topology>,
    pub consumers: Consumers,
    pub settings: RwLock<Settings>,
    frozen_listing: Mutex<Option<Arc<[Listed]>>>,
    memory: Arc<AtomicU64>,
    trimming: Mutex<()>,
}

#[derive(Clone)]
pub(in crate::sim) struct Settings {
    pub retention: Millis,
    pub max_record_kib: usize,
    pub on_demand: bool,
    pub hide_children: bool,
    pub reports_auto: bool,
    pub kms_key: Option<String>,
}

impl Stream {
    pub fn new(
        name: &str,
        shards: usize,
        incarnation: u32,
        created: Millis,
        options: &Arc<Options>,
    ) -> Result<Self> {
        let common = Common {
            options: Arc::clone(options),
            numbering: Arc::new(Numbering::new(options.sequence_digits, incarnation)),
            memory: Arc::default(),
        };
        Ok(Self {
            name: name.to_owned(),
            arn: format!("arn:aws:kinesis:{REGION}:{ACCOUNT}:stream/{name}"),
            created,
            incarnation,
            topology: RwLock::new(Topology::new(shards, common.clone())?),
            consumers: Consumers::default(),
            settings: RwLock::new(Settings {
                retention: 24 * 3_600_000,
                max_record_kib: options.max_record_kib,
                on_demand: false,
                hide_children: false,
                reports_auto: false,
                kms_key: None,
            }),
            frozen_listing: Mutex::default(),
            trimming: Mutex::default(),
            options: common.options,
            numbering: common.numbering,
            memory: common.memory,
        })
    }

    pub fn shard(&self, id: &str) -> Result<Arc<Shard>> {
        self.find(&self.topology.read(), id)
    }

    pub fn put(&self, hash: u128, draft: Draft) -> Result<Stored> {
        // The topology stays locked so that the shard cannot close under the record.
        let topology = self.topology.read();
        let stored = topology.covering(hash).ok_or_else(|| no_stream(&self.name))?.append(draft);
        drop(topology);
        self.apply_memory_cap();
        stored
    }

    pub fn put_to(&self, shard_id: &str, draft: Draft) -> Result<Stored> {
        let stored = self.shard(shard_id)?.append(draft);
        self.apply_memory_cap();
        stored
    }

    pub fn split(&self, shard_id: &str, at: Option<u128>) -> Result<[String; 2]> {
        let mut topology = self.topology.write();
        let parent = self.find(&topology, shard_id)?;
        Ok(topology.split(&parent, at)?.map(|child| child.id()))
    }

    pub fn merge(&self, shard_id: &str, adjacent_id: &str) -> Result<String> {
        let mut topology = self.topology.write();
        let parent = self.find(&topology, shard_id)?;
        let adjacent = self.find(&topology, adjacent_id)?;
        Ok(topology.merge(&parent, &adjacent)?.id())
    }

    pub fn rescale(&self, count: usize) -> Result<()> {
        let mut topology = self.topology.write();
        topology.covering(0).ok_or_else(|| no_stream(&self.name))?;
        topology.rescale(count)
    }

    /// In order of id.
    pub fn listing(&self) -> Arc<[Listed]> {
        let frozen = self.frozen_listing.lock().clone();
        frozen.unwrap_or_else(|| self.topology.read().listing())
    }

    pub fn freeze_listing(&self, on: bool) {
        let listing = on.then(|| self.listing());
        *self.frozen_listing.lock() = listing;
    }

    pub fn deregister(&self, name: &str) -> bool {
        let Some(consumer) = self.consumers.remove(name) else { return false };
        for shard in self.topology.read().all() {
            shard.subscribers.evict(Some(&consumer.arn), &no_consumer(&consumer.arn));
        }
        true
    }

    pub fn delete(&self) {
        let shards = self.topology.write().remove_all();
        self.consumers.clear();
        shards.iter().for_each(|shard| self.discard(shard));
    }

    pub fn age(&self, by: Millis) {
        self.topology.read().all().for_each(|shard| shard.age(by));
        self.apply_retention();
    }

    pub fn set_retention(&self, retention: Millis) {
        self.settings.write().retention = retention;
        self.apply_retention();
    }

    pub fn apply_retention(&self) {
        let horizon = clock::now().saturating_sub(self.settings.read().retention);
        let mut expired = Vec::new();
        for shard in self.topology.read().all() {
            shard.trim(|record| record.arrival < horizon);
            if shard.closure().is_some_and(|closure| closure.at < horizon) {
                expired.push(Arc::clone(shard));
            }
        }
        for shard in expired {
            self.topology.write().remove_closed(&shard);
            self.discard(&shard);
        }
    }

    pub fn expire(&self, shard_id: &str) -> Result<()> {
        let shard = self.shard(shard_id)?;
        if shard.closure().is_none() {
            return Err(SimError::invalid(format!("{shard_id} is open; split or merge it first")));
        }
        self.topology.write().remove_closed(&shard);
        self.discard(&shard);
        Ok(())
    }

    fn apply_memory_cap(&self) {
        let cap = self.options.max_stream_bytes;
        let used = || self.memory.load(Ordering::Relaxed);
        if used() <= cap {
            return;
        }
        let _trimming = self.trimming.lock();
        let shards: Vec<_> = self.topology.read().all().cloned().collect();
        let front = |index: usize| Some(Reverse((shards[index].oldest()?, index)));
        let mut fronts: BinaryHeap<_> = (0..shards.len()).filter_map(front).collect();
        // Some slack, so that a full stream does not visit every shard on every put.
        while used() > cap - cap / 256
            && let Some(Reverse(((_, serial), index))) = fronts.pop()
        {
            shards[index].trim(|record| record.serial == serial);
            fronts.extend(front(index));
        }
    }

    fn discard(&self, shard: &Shard) {
        // Readers go first, or one could take the emptied shard for a finished one.
        shard.subscribers.evict(None, &self.no_shard(&shard.outline.id()));
        shard.trim(|_| true);
    }

    fn find(&self, topology: &Topology, id: &str) -> Result<Arc<Shard>> {
        topology.get(id).cloned().ok_or_else(|| self.no_shard(id))
    }

    fn no_shard(&self, id: &str) -> SimError {
        SimError::not_found(format!(
            "Shard {id} in stream {} under account {ACCOUNT} does not exist",
            self.name
        ))
    }
}
