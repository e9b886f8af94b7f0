//! Checkpoints that a handler makes by itself, judged as KCL judges them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use fanlog_storage::{LogPosition, ShardId};
use parking_lot::Mutex;

use super::call::{Handled, Item};
use crate::cursor::Claim;
use crate::record::{Record, RecordId};
use crate::{Error, ErrorKind, Result};

/// Says how far a [`Handler`](super::Handler) is done with its shard. It works during calls and
/// between them, until the state that it was started with is discarded.
#[derive(Clone)]
pub struct Checkpointer {
    shard: ShardId,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// `None` while a dead letter is redriven, whose checkpoint moves no cursor.
    claim: Option<Claim>,
    /// Why no checkpoint is taken, if so.
    refusal: Option<&'static str>,
    checkpointed: Option<RecordId>,
    /// The last record that was delivered, and the position after it.
    delivered: Option<(RecordId, LogPosition)>,
    /// The last record of the calls that have ended as pending, until a checkpoint covers it.
    pending: Option<(RecordId, LogPosition)>,
    /// The records of the call in progress.
    call: Option<Arc<[Item]>>,
}

impl Checkpointer {
    pub(super) fn new(shard: ShardId, claim: Option<Claim>, refusal: Option<&'static str>) -> Self {
        let mark = claim.as_ref().and_then(|claim| claim.acked().mark);
        let checkpointed =
            mark.and_then(|mark| Some((mark.sequence, mark.done.unwrap_or(1).checked_sub(1)?)));
        Self {
            shard,
            state: Arc::new(State { claim, refusal, checkpointed, ..State::default() }.into()),
        }
    }

    pub(super) fn is_redrive(&self) -> bool {
        self.state.lock().claim.is_none()
    }

    /// The shard.
    pub fn shard_id(&self) -> &str {
        self.shard.as_str()
    }

    /// The sequence number and sub-sequence number of the last checkpoint, if there is one.
    pub fn last(&self) -> Option<(String, u32)> {
        self.state.lock().checkpointed.as_ref().map(|(number, sub)| (number.to_string(), *sub))
    }

    /// Whether any record has been delivered since the last checkpoint.
    pub fn is_behind(&self) -> bool {
        let state = self.state.lock();
        state.delivered.as_ref().is_some_and(|(id, _)| Some(id) != state.checkpointed.as_ref())
    }

    /// About how far a record of this shard is behind its newest in Kinesis.
    pub fn lag(&self, record: &Record<'_>) -> Duration {
        self.state.lock().claim.as_ref().map(|claim| claim.lag(record)).unwrap_or_default()
    }

    /// The time before which all of the shard's records have been through a call. It is `None`
    /// while some are on their way to one.
    pub(crate) fn delivered_until(&self) -> Option<fanlog_storage::Timestamp> {
        let claim = self.state.lock().claim.clone()?;
        claim.delivered_until()
    }

    /// Acknowledges all that has been delivered, the call in progress included. That is on disk
    /// when this returns, and in a fleet's lease table within 5 s more.
    ///
    /// # Errors
    ///
    /// The state was discarded, or the log has failed.
    pub async fn checkpoint(&self) -> Result<()> {
        self.store(None).await
    }

    /// As [`checkpoint`](Self::checkpoint), up to and including one record.
    ///
    /// # Errors
    ///
    /// Also [`ErrorKind::InvalidInput`], if it is before the last checkpoint or was not delivered.
    pub async fn checkpoint_at(
        &self,
        sequence_number: &str,
        sub_sequence_number: u32,
    ) -> Result<()> {
        self.store(Some((sequence_number.parse()?, sub_sequence_number))).await
    }

    async fn store(&self, id: Option<RecordId>) -> Result<()> {
        let Some((id, at_hand)) = self.state.lock().evaluate(id)? else { return Ok(()) };
        let claim = self.state.lock().claim.clone();
        let position = match (at_hand, &claim) {
            (None, Some(claim)) => Some(claim.locate(id.clone()).await?),
            (position, _) => position,
        };
        {
            // Another checkpoint, or a failure, may have come meanwhile.
            let state = &mut *self.state.lock();
            if let Some((_, at_hand)) = state.evaluate(Some(id.clone()))? {
                claim.iter().zip(position).for_each(|(claim, position)| claim.commit(position));
                if state.delivered.as_ref().is_some_and(|it| it.0 == id) {
                    claim.iter().for_each(Claim::ack_released);
                }
                state.pending.take_if(|_| at_hand.is_some());
                state.checkpointed = Some(id);
            }
        }
        match claim {
            Some(claim) => claim.flush().await,
            None => Ok(()),
        }
    }

    pub(super) fn begin(&self, items: &Arc<[Item]>) {
        let last = items.last().map(Item::record);
        let state = &mut *self.state.lock();
        // A record that was half done comes again whole if it is no longer split.
        state
            .checkpointed
            .take_if(|it| items.first().is_some_and(|first| first.record().id() <= *it));
        state.delivered = last.map(|record| (record.id(), record.log_position()));
        state.call = Some(items.clone());
    }

    /// The handler has dealt with the call's first `count` records in this way.
    pub(super) fn end(&self, count: usize, handled: Handled) {
        let state = &mut *self.state.lock();
        let (call, last) = (state.call.take(), count.checked_sub(1));
        let Some(id) = call.zip(last).map(|(call, last)| call[last].record().id()) else { return };
        match handled {
            Handled::Done => (state.checkpointed, state.pending) = (Some(id), None),
            Handled::Pending => {
                state.pending = state.delivered.clone().filter(|_| Some(id) != state.checkpointed);
            }
        }
    }

    /// The call in progress has failed, and has left the handler's state as it was.
    pub(super) fn undo(&self) {
        let state = &mut *self.state.lock();
        (state.call, state.delivered) = (None, state.pending.clone());
    }

    /// How many records of the call in progress are checkpointed.
    pub(super) fn covered(&self) -> usize {
        let State { call, checkpointed, .. } = &*self.state.lock();
        let is_last = |item: &Item| checkpointed.as_ref().is_some_and(|id| item.record().is(id));
        call.as_ref().and_then(|call| call.iter().rposition(is_last)).map_or(0, |last| last + 1)
    }

    /// Whether records of calls that have ended are still to be checkpointed.
    pub(super) fn has_pending(&self) -> bool {
        self.state.lock().pending.is_some()
    }

    pub(super) fn refuse(&self, why: &'static str) {
        let state = &mut *self.state.lock();
        (state.refusal, state.claim) = (Some(why), None);
    }
}

impl State {
    /// Gives the record to checkpoint at, unless that changes nothing, and the position after it if
    /// it is in the call in progress, or was the last of the call before.
    fn evaluate(&self, id: Option<RecordId>) -> Result<Option<(RecordId, Option<LogPosition>)>> {
        if let Some(why) = self.refusal.or(self
            .claim
            .as_ref()
            .filter(|it| it.is_void())
            .map(|_| "the shard was moved or revoked"))
        {
            return Err(Error::new(
                ErrorKind::Closed,
                format_args!("no checkpoint is taken: {why}"),
            ));
        }
        let (last, newest) = (self.checkpointed.as_ref(), self.delivered.as_ref().map(|it| &it.0));
        // A library that cannot name an inner record stands for the first, which can be behind.
        let is_stored =
            |id: &RecordId| last.is_some_and(|it| id == it || (id.0 == it.0 && id.1 == 0));
        let Some(id) = id.or(newest.cloned()).filter(|id| !is_stored(id)) else { return Ok(None) };
        if let Some((_, position)) =
            self.delivered.iter().chain(&self.pending).find(|it| it.0 == id)
        {
            return Ok(Some((id, Some(position.clone()))));
        }
        if Some(&id) < last || Some(&id) > newest {
            let (number, sub) = id;
            return Err(Error::invalid(format_args!(
                "a checkpoint at {number} (sub-sequence {sub}) is out of range"
            )));
        }
        let mut in_call = self.call.iter().flat_map(|call| call.iter()).map(Item::record);
        let position = in_call.find(|record| record.is(&id)).map(|record| record.log_position());
        Ok(Some((id, position)))
    }
}

impl fmt::Debug for Checkpointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Checkpointer").field(&self.shard).finish()
    }
}
