//! Starting lanes, and starting them again when they are moved from outside.

use std::collections::BTreeMap;
use std::sync::Arc;

use fanlog_storage::ShardId;

use super::Engine;
use crate::Result;
use crate::cursor::lane::Lane;
use crate::position::place::Located;

impl Engine {
    /// A lane at the acknowledged position, if the log knows the shard.
    pub(super) fn new_lane(&self, id: &ShardId) -> Option<Lane> {
        self.registry.log.state(|state| {
            let position = state.cursors.get(&self.name).and_then(|it| it.positions.get(id));
            let position = position.cloned().unwrap_or_default();
            let gap = state.own_gap(&self.name, id).map(|gap| gap.id);
            Some(Lane::new(state.shards.get(id)?, position, gap))
        })
    }

    /// Replaces the cursor's positions in these shards. One that the log does not know yet gets its
    /// position when it appears.
    pub fn place(&mut self, places: BTreeMap<ShardId, Located>) -> Result<()> {
        let (known, unknown): (BTreeMap<_, _>, _) = self
            .registry
            .log
            .state(|state| places.into_iter().partition(|(id, _)| state.shards.contains_key(id)));
        self.imported.retain(|id, _| !known.contains_key(id));
        self.imported.extend(unknown);
        let shards: Vec<_> = known.keys().cloned().collect();
        self.own_gaps().place(known)?;
        shards.iter().for_each(|id| self.restart(id));
        Ok(())
    }

    pub(super) fn apply_imported(&mut self, id: &ShardId) -> Result<()> {
        match self.imported.remove_entry(id) {
            Some(place) => self.own_gaps().place([place].into()),
            None => Ok(()),
        }
    }

    /// Makes void what a lane has out, and takes it back to the acknowledged position.
    pub fn restart(&mut self, id: &ShardId) {
        let Some(old) = self.lanes.remove(id) else { return };
        old.tenure.make_void();
        self.watch.note_handled(id, 0);
        self.ahead_size -= old.ahead_size();
        if let Some(lane) = self.new_lane(id) {
            let Lane { is_loading, is_queued, .. } = old;
            let lane = Lane { is_loading, load_is_stale: is_loading, is_queued, ..lane };
            self.lanes.insert(id.clone(), lane);
            self.enqueue(id);
        }
    }

    /// The lane's gate has opened. A drain that was called off has left it without a holder.
    pub fn look_again(&mut self, id: &ShardId) {
        match self.lanes.get(id) {
            Some(lane) if lane.tenure.is_ending() => self.restart(id),
            _ => self.enqueue(id),
        }
    }

    /// Asks for what a lane has out, and says whether nothing is.
    pub fn drain(&mut self, id: &ShardId) -> bool {
        self.lanes.get(id).is_none_or(|lane| {
            lane.tenure.begin_to_end();
            Arc::strong_count(&lane.tenure) == 1
        })
    }
}
