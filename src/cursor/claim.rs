//! A cursor's hold on one shard, for one generation. Once that is void, nothing here has any effect.

use std::sync::Arc;
use std::time::Duration;

use fanlog_storage::{LogPosition, Lookup, Mark, ShardId, Timestamp};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::assignment::Generation;
use super::context::Context;
use super::feed::Feed;
use super::scheduler::Scheduler;
use super::target::arrival;
use crate::Result;
use crate::budget::MemoryBudget;
use crate::error::blocking;
use crate::position::place::lag_at_tip;
use crate::reader::Group;
use crate::record::{Record, RecordId};

#[derive(Clone)]
pub(crate) struct Claim {
    pub(super) scheduler: Arc<Scheduler>,
    pub shard: ShardId,
    pub generation: Arc<Generation>,
    pub(super) _counted: TaskTrackerToken,
}

impl Claim {
    pub(super) fn context(&self) -> &Context {
        &self.scheduler.context
    }

    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Feed, &Context) -> T) -> Option<T> {
        self.scheduler.update(&self.shard, &self.generation, change)
    }

    pub fn is_void(&self) -> bool {
        self.generation.void.initialized()
    }

    pub fn is_draining(&self) -> bool {
        self.generation.draining.initialized()
    }

    /// Whether records may be handed to a handler at this instant. If not, the generation is void
    /// or about to be.
    pub fn may_deliver(&self) -> bool {
        !self.is_void() && self.context().assignment.is_valid()
    }

    pub fn memory(&self) -> &Arc<MemoryBudget> {
        &self.context().readers.memory
    }

    /// Whether a further batch can come before one is acknowledged.
    pub fn has_room(&self) -> bool {
        self.scheduler.has_room(&self.shard)
    }

    /// Whether the cursor's shards are waiting for memory.
    pub fn is_starved(&self) -> bool {
        self.scheduler.is_starved()
    }

    pub fn acked(&self) -> LogPosition {
        self.context().acked(&self.shard)
    }

    /// The caller sees to it that this is not behind the acknowledged position.
    pub fn commit(&self, position: LogPosition) {
        self.update(|_, context| context.commit(&self.shard, position));
    }

    /// The holder has checkpointed all that it released. Unless a batch is in flight, the cursor
    /// moves on over what has been filtered out since.
    pub fn ack_released(&self) {
        self.update(|feed, context| {
            if let Some(number) = feed.state.last_released() {
                let end = feed.reader.position().clone();
                feed.ack(context, number, || end);
            }
        });
    }

    pub async fn flush(&self) -> Result<()> {
        Ok(self.context().log().sync_checkpoint(&self.context().name, &self.shard).await?)
    }

    /// Goes back to the acknowledged position, and delivers nothing until [`Self::resume`]. Batches
    /// up to the number that this gives no longer count.
    pub fn rewind(&self) -> u64 {
        self.update(Feed::rewind).unwrap_or(u64::MAX)
    }

    pub fn resume(&self) {
        self.update(|feed, _| feed.state.resume());
    }

    /// Acknowledges the shard's end, which lets its children start.
    pub fn finish(&self) {
        self.update(Feed::finish);
    }

    /// Tells a full log that the holder has failed here.
    pub fn note_failure(&self) {
        self.update(|_, context| context.watch.note_failure(&self.shard));
    }

    /// About how far `record` is from the shard's tip in Kinesis.
    pub fn lag(&self, record: &Record<'_>) -> Duration {
        let (now, position) = (Timestamp::now(), record.log_position());
        self.context().log().state(|state| match state.shards.get(&self.shard) {
            Some(shard)
                if position.index >= shard.tip.index
                    && !position.may_precede(&state.stream)
                    && lag_at_tip(shard.progress.time).is_zero() =>
            {
                Duration::ZERO
            }
            _ => now.since(record.arrival_time().into()),
        })
    }

    /// The time before which the holder has had all of the shard, unless a batch is in flight.
    pub fn delivered_until(&self) -> Option<Timestamp> {
        let read = self.scheduler.released_position(&self.shard).filter(|_| !self.is_void())?;
        // A quiet shard's heartbeats move the log's time on, by our clock.
        let at_tip = self.context().log().state(|state| {
            let shard = state.shards.get(&self.shard)?;
            let is_at_tip = read.index >= shard.tip.index && !read.may_precede(&state.stream);
            (is_at_tip && !self.is_replay()).then(|| state.whole_until(shard))
        });
        let clock_lead =
            self.readers().source.api.as_ref().map(|api| api.clock_lead()).unwrap_or_default();
        Some(at_tip.map_or(read.time, |time| time - clock_lead))
    }

    /// The position after a record that was delivered, and is no longer at hand.
    pub async fn locate(&self, (sequence, sub_sequence): RecordId) -> Result<LogPosition> {
        let (log, shard, acked) = (self.context().log().clone(), self.shard.clone(), self.acked());
        // A library that cannot name a log event gives 0, which must not stand for the whole record.
        let is_unnamed = sub_sequence == 0 && self.context().readers.splits();
        let done = Some(if is_unnamed { 0 } else { sub_sequence.saturating_add(1) });
        blocking(move || {
            let (index, time) = match log.find(&shard, &sequence)? {
                Lookup::Found(index) => (index, arrival(&log, &shard, index)?),
                Lookup::Absent(index) | Lookup::Missing(index) => (index, None),
            };
            let (index, time) = (index.max(acked.index), time.unwrap_or(acked.time));
            let mark = Some(Mark { sequence, done });
            Ok(LogPosition { index, mark, time, seeking: false })
        })
        .await
    }

    pub fn readers(&self) -> &Arc<Group> {
        &self.context().readers
    }

    pub fn is_replay(&self) -> bool {
        self.context().replay.is_some()
    }
}
