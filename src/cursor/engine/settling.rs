//! What becomes of a batch that was out.

use fanlog_storage::{LogPosition, ShardId};

use super::Engine;

#[derive(Debug)]
pub(in crate::cursor) enum Settlement {
    Ack,
    /// Up to this position, which is so many records in; the rest comes again.
    AckUpTo(LogPosition, usize),
    Release,
    /// As `Release`, of all or of what `AckUpTo` would take. Acknowledgements are promised to come
    /// in the order of delivery, so the shard's children need not wait for them.
    #[cfg_attr(not(feature = "server"), allow(dead_code))]
    PassOn(Option<(LogPosition, usize)>),
    Return,
}

impl Engine {
    /// Gives back the memory of a batch or a lease, whether or not it is void.
    pub fn take_back(&mut self, size: usize) {
        self.batches_out -= 1;
        self.out_size -= size;
    }

    /// Settles the batch that the lane has out.
    pub fn settle(&mut self, id: &ShardId, settlement: Settlement) {
        self.with_lane(id, |engine, lane| {
            let Some(out) = lane.out.take() else { return };
            let acked = !matches!(settlement, Settlement::Return);
            lane.is_passed_on = matches!(settlement, Settlement::PassOn(_));
            let (back_to, kept) = match settlement {
                Settlement::Release => return engine.watch.note_handled(id, lane.delivered.index),
                Settlement::Ack | Settlement::PassOn(None) => (None, out.records),
                Settlement::AckUpTo(position, count)
                | Settlement::PassOn(Some((position, count))) => (Some(position), count),
                Settlement::Return => (Some(out.from), 0),
            };
            if let Some(position) = back_to {
                engine.meters.returned.increment((out.records - kept) as u64);
                lane.delivered = position;
                lane.forget_ahead();
            }
            if lane.is_passed_on {
                engine.watch.note_handled(id, lane.delivered.index);
            } else if acked {
                lane.acked_serial = lane.last_serial;
                engine.commit(id, lane.delivered.clone());
            } else {
                lane.last_serial -= 1;
                engine.watch.note_failure(id);
            }
        });
        self.enqueue(id);
    }

    /// Acknowledges a batch that was released, and that ended at `end`.
    pub fn ack_released(&mut self, id: &ShardId, serial: u64, end: LogPosition) {
        let Some(lane) = self.lanes.get_mut(id).filter(|lane| serial > lane.acked_serial) else {
            return;
        };
        lane.acked_serial = serial;
        // What was passed over after the last batch goes with it.
        let position = match &lane.out {
            None if lane.is_settled() => lane.delivered.clone(),
            Some(out) if serial + 1 == lane.last_serial => out.from.clone(),
            _ => end,
        };
        self.commit(id, position);
        self.enqueue(id);
    }
}
