//! A cursor as a processor uses it: several batches of a shard are out at once, are acknowledged
//! record by record, and can all be taken back.

use std::future::poll_fn;
use std::sync::Arc;

use fanlog_storage::{self as storage, ShardId};

use super::engine::{Delivery, Engine};
use super::{Core, Cursor, Tenure};
use crate::Result;
use crate::record::Chunk;

impl Cursor {
    /// Like `recv`, but the shard then waits for [`Reins::more`] and not for an acknowledgement.
    /// A shard that has given records ends with an empty lease, which its children wait for. An
    /// error comes once, and again only when its shard changes.
    pub(crate) async fn lease(&mut self) -> Result<Option<Lease>> {
        let delivery = poll_fn(|cx| self.poll_delivery(cx)).await?;
        Ok(delivery.map(|Delivery { shard, tenure, serial, content }| {
            let chunk = Chunk { stream: self.core.stream.clone(), shard: shard.clone(), content };
            let reins = Reins { core: self.core.clone(), shard, tenure };
            Lease { reins, serial, chunk: chunk.into() }
        }))
    }
}

/// Records that count against the cursor's memory until this is dropped.
pub(crate) struct Lease {
    pub reins: Reins,
    /// Rises with each lease of a shard.
    pub serial: u64,
    pub chunk: Arc<Chunk>,
}

impl Lease {
    pub fn len(&self) -> usize {
        self.chunk.content.slots.len()
    }

    pub fn size(&self) -> usize {
        self.chunk.content.size
    }

    /// Acknowledges the first `count` records, and all of the shard before them.
    pub fn ack(&self, count: usize) {
        let reins = &self.reins;
        let last = count.checked_sub(1).and_then(|last| self.chunk.records().nth(last));
        let end = last.map(|record| record.log_position()).unwrap_or_default();
        match count < self.len() {
            true => reins.ack_at(end),
            false => reins.update(|engine| engine.ack_released(&reins.shard, self.serial, end)),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.reins.core.update(|engine| engine.take_back(self.size()));
        self.reins.core.registry.batch_settled.notify_waiters();
    }
}

/// Steers one shard of a cursor, until its tenure is void.
#[derive(Clone)]
pub(crate) struct Reins {
    pub(super) core: Arc<Core>,
    pub shard: ShardId,
    pub tenure: Arc<Tenure>,
}

impl Reins {
    fn update(&self, change: impl FnOnce(&mut Engine)) {
        self.core.update_during(&self.tenure, change);
    }

    /// Whether records may be handed to a handler at this instant. If not, the tenure is void or
    /// about to be.
    pub fn may_deliver(&self) -> bool {
        !self.tenure.is_void() && self.core.registry.gate.as_ref().is_none_or(|it| it.is_leased())
    }

    /// Lets the shard's next lease out.
    pub fn more(&self) {
        self.update(|engine| engine.unhold(&self.shard));
    }

    /// The memory that the cursor's leases take now, and the most that they may take together.
    pub fn memory(&self) -> (usize, usize) {
        self.core.engine.lock().lease_memory()
    }

    /// Goes back to the acknowledged position. Leases up to the serial that this gives are void.
    pub fn rewind(&self) -> u64 {
        let (position, mut serial) = (self.acked(), 0);
        self.update(|engine| serial = engine.rewind(&self.shard, position));
        serial
    }

    pub fn acked(&self) -> storage::LogPosition {
        let Core { name, registry, .. } = &*self.core;
        let position =
            |state: &storage::State| state.cursors.get(name)?.positions.get(&self.shard).cloned();
        registry.log.state(position).unwrap_or_default()
    }

    /// The caller sees to it that this is not behind the acknowledged position.
    pub fn ack_at(&self, position: storage::LogPosition) {
        self.update(|engine| engine.commit(&self.shard, position));
    }

    /// Tells a full log that what lies below `index` is handled, though not acknowledged.
    pub fn note_handled(&self, index: u64) {
        self.update(|engine| engine.watch.note_handled(&self.shard, index));
    }

    /// Tells a full log that the handler has failed here.
    pub fn note_failure(&self) {
        self.update(|engine| engine.watch.note_failure(&self.shard));
    }
}
