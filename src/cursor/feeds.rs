//! The shards that an open cursor knows, and the line in which they wait for their turns.
//!
//! A shard has a [`Feed`] only while it needs one. Otherwise it rests, and takes a few dozen bytes:
//! its next turn makes a new feed from its acknowledged position.

use std::collections::VecDeque;

use fanlog_storage::ShardId;
use foldhash::HashMap;

use super::feed::Feed;
use crate::lineage::ParentsFirst;

/// A list of shards keeps room for this many. A longer one is seldom needed twice.
pub(super) const USUAL_LIST: usize = 64;

#[derive(Default)]
pub(super) struct Feeds {
    shards: HashMap<ShardId, Slot>,
    /// Those that may have something to deliver, in turn.
    ready: VecDeque<ShardId>,
    order: ParentsFirst,
    /// How many have a feed.
    awake: usize,
}

#[derive(Default)]
struct Slot {
    feed: Option<Box<Feed>>,
    is_queued: bool,
    /// It was finished when it came to rest.
    rests_finished: bool,
}

impl Slot {
    fn is_finished(&self) -> bool {
        self.feed.as_ref().map_or(self.rests_finished, |feed| feed.is_finished())
    }
}

impl Feeds {
    pub fn is_empty(&self) -> bool {
        self.shards.is_empty()
    }

    pub fn knows(&self, id: &ShardId) -> bool {
        self.shards.contains_key(id)
    }

    pub fn add(&mut self, id: ShardId) {
        self.shards.entry(id).or_default();
    }

    pub fn get(&self, id: &ShardId) -> Option<&Feed> {
        self.shards.get(id)?.feed.as_deref()
    }

    pub fn get_mut(&mut self, id: &ShardId) -> Option<&mut Feed> {
        self.shards.get_mut(id)?.feed.as_deref_mut()
    }

    /// Those that are not resting.
    pub fn iter(&self) -> impl Iterator<Item = (&ShardId, &Feed)> {
        self.shards.iter().filter_map(|(id, slot)| Some((id, slot.feed.as_deref()?)))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Feed> {
        self.shards.values_mut().filter_map(|slot| slot.feed.as_deref_mut())
    }

    pub fn len(&self) -> usize {
        self.shards.len()
    }

    pub fn awake(&self) -> usize {
        self.awake
    }

    /// One that the log has forgotten is, too.
    pub fn is_finished(&self, id: &ShardId) -> bool {
        self.shards.get(id).is_none_or(Slot::is_finished)
    }

    pub fn unfinished(&self) -> impl Iterator<Item = &ShardId> {
        self.shards.iter().filter(|(_, slot)| !slot.is_finished()).map(|(id, _)| id)
    }

    pub fn enqueue(&mut self, id: &ShardId) {
        if let Some(slot) = self.shards.get_mut(id)
            && !std::mem::replace(&mut slot.is_queued, true)
        {
            self.ready.push_back(id.clone());
        }
    }

    pub fn has_queued(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn next_in_line(&mut self) -> Option<ShardId> {
        let Some(id) = self.ready.pop_front() else {
            self.ready.shrink_to(USUAL_LIST);
            return None;
        };
        self.shards.get_mut(&id).into_iter().for_each(|slot| slot.is_queued = false);
        Some(id)
    }

    /// If not, the shard gets a turn when the parent that it waits for has finished.
    pub fn has_finished_parents(&mut self, id: &ShardId, parents: &[ShardId]) -> bool {
        let is_finished = |id: &ShardId| self.shards.get(id).is_none_or(Slot::is_finished);
        self.order.may_start(id, parents, is_finished)
    }

    /// Gives a turn to each child that waits for the shard.
    pub fn release_children(&mut self, id: &ShardId) {
        self.order.finish(id).iter().for_each(|child| self.enqueue(child));
    }

    /// For a shard that is resting.
    pub fn wake(&mut self, id: &ShardId, feed: Feed) {
        self.shards.entry(id.clone()).or_default().feed = Some(feed.into());
        self.awake += 1;
    }

    pub fn rest(&mut self, id: &ShardId) {
        let is_finished = self.is_finished(id);
        self.reset(id);
        self.shards.get_mut(id).into_iter().for_each(|slot| slot.rests_finished = is_finished);
    }

    /// Has the shard start anew at its next turn, and gives the feed that it had.
    pub fn reset(&mut self, id: &ShardId) -> Option<Box<Feed>> {
        let slot = self.shards.get_mut(id)?;
        slot.rests_finished = false;
        slot.feed.take().inspect(|_| self.awake -= 1)
    }

    pub fn remove(&mut self, id: &ShardId) {
        self.reset(id);
        self.shards.remove(id);
    }

    /// Shards that cannot deliver now keep at most `allowed` bytes of what they have read ahead,
    /// while others are loading. Otherwise a slow one could keep all from reading.
    pub fn evict(&mut self, mut allowed: usize) {
        if !self.iter().any(|(_, feed)| feed.reader.is_loading()) {
            return;
        }
        let unqueued = self.shards.values_mut().filter(|slot| !slot.is_queued);
        let readers = unqueued.filter_map(|slot| Some(&mut slot.feed.as_mut()?.reader));
        for reader in readers.filter(|reader| !reader.is_loading()) {
            match allowed.checked_sub(reader.buffered()) {
                Some(left) => allowed = left,
                None => reader.forget(),
            }
        }
    }
}
