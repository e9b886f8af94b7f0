//! The engine's side of [leases](crate::cursor::Lease).

use fanlog_storage::{LogPosition, ShardId};

use super::{Delivery, Engine};
use crate::cursor::lane::Lane;
use crate::record::cut::Content;

impl Engine {
    /// Gives out `content` and holds the lane. Empty content stands for the shard's end.
    pub(super) fn lease(&mut self, id: &ShardId, lane: &mut Lane, content: Content) -> Delivery {
        (lane.is_held, lane.owes_end) = (true, !content.slots.is_empty());
        self.hand_out(id, lane, content)
    }

    pub fn lease_memory(&self) -> (usize, usize) {
        (self.out_size, self.out_limit())
    }

    pub fn unhold(&mut self, id: &ShardId) {
        if let Some(lane) = self.lanes.get_mut(id) {
            lane.is_held = false;
        }
        self.enqueue(id);
    }

    /// Moves a lane back to `acked`, and gives the serial of its last lease.
    pub fn rewind(&mut self, id: &ShardId, acked: LogPosition) -> u64 {
        let serial = self.with_lane(id, |_, lane| {
            lane.forget_ahead();
            (lane.delivered, lane.acked_serial) = (acked, lane.last_serial);
            (lane.load_is_stale, lane.owes_end) = (lane.is_loading, true);
            lane.last_serial
        });
        self.watch.note_handled(id, 0);
        self.unhold(id);
        serial.unwrap_or(0)
    }
}
