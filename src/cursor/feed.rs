//! One shard of an open cursor: its reader, its state, and what it does at gaps.
//!
//! It passes nothing that it has not delivered, except a recorded gap and what the cursor's own
//! options leave out.

use std::sync::Arc;
use std::task::{self, Poll, Waker};

use fanlog_storage::{Gap, GapReason, HashRange, LogPosition, ShardId};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::assignment::Generation;
use super::context::{Context, OnGap};
use super::shard::{AtEnd, ShardCursor};
use crate::reader::{Read, ShardReader};
use crate::record::{Limit, Slice};
use crate::{Error, ErrorKind, Result, text};

/// What a shard has for the cursor's holder, and its number.
pub(super) enum Output {
    Records(Slice, u64),
    End(u64),
}

/// How a batch's flight ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Ack,
    Nack,
    Release,
    /// As `Nack`, for a batch that its holder has not tried.
    PutBack,
}

impl Verdict {
    pub fn comes_again(self) -> bool {
        matches!(self, Self::Nack | Self::PutBack)
    }
}

/// What the log says of a shard whose feed is about to be made.
pub(super) struct Start {
    pub parents: Vec<ShardId>,
    hash_range: HashRange,
    gap: Option<u64>,
}

impl Start {
    /// `None` if the log has forgotten the shard.
    pub fn of(context: &Context, id: &ShardId) -> Option<Self> {
        context.log().state(|state| {
            let (shard, gap) = (state.shards.get(id)?, state.own_gap(&context.name, id));
            let gap = gap.filter(|_| context.replay.is_none()).map(|gap| gap.id);
            Some(Self { parents: shard.parents.clone(), hash_range: shard.hash_range, gap })
        })
    }
}

pub(super) struct Feed {
    id: ShardId,
    pub state: ShardCursor,
    pub reader: ShardReader,
    pub generation: Arc<Generation>,
    /// Gives the shard a turn when its records are loaded.
    waker: Waker,
    /// A gap of this cursor's own, to pass before anything more is delivered.
    gap: Option<u64>,
    active: Option<TaskTrackerToken>,
    /// Whether it has come upon any records.
    pub has_read: bool,
}

impl Feed {
    /// At the acknowledged position.
    pub fn new(context: &Context, id: &ShardId, start: Start, waker: Waker) -> Self {
        let (readers, at) = (context.readers.clone(), context.acked(id));
        Self {
            id: id.clone(),
            state: ShardCursor::default(),
            reader: ShardReader::new(readers, id.clone(), start.hash_range, at),
            generation: Arc::default(),
            waker,
            gap: start.gap,
            active: None,
            has_read: false,
        }
    }

    /// Whether only news from the log can give it anything to do.
    pub fn is_caught_up(&self) -> bool {
        matches!(self.state, ShardCursor::Reading(_))
            && self.gap.is_none()
            && self.reader.is_caught_up()
    }

    /// Whether a new feed would do just the same.
    pub fn is_idle(&self) -> bool {
        let is_settled = match &self.state {
            ShardCursor::Finished(_) => true,
            ShardCursor::Reading(_) => self.state.is_acked() && self.reader.is_idle(),
            ShardCursor::Paused { .. } | ShardCursor::Ending(_) => false,
        };
        is_settled && self.gap.is_none() && self.generation.claims.is_empty()
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.state, ShardCursor::Finished(_))
    }

    /// Reads on until there is something to deliver, or it has to wait.
    pub fn advance(&mut self, context: &Context, limit: Limit) -> Result<Option<Output>> {
        if self.reader.poll_load(&mut task::Context::from_waker(&self.waker))?.is_pending() {
            return Ok(None);
        }
        while self.state.has_room(context.window())
            && context.assignment.includes(&context.name, &self.id)
        {
            self.pass_own_gap(context)?;
            let from = self.reader.position().clone();
            let read =
                match self.reader.poll_next(&mut task::Context::from_waker(&self.waker), limit) {
                    Poll::Pending => break,
                    // A shard is forgotten only once every cursor has acknowledged all of it.
                    Poll::Ready(Err(error)) if self.is_forgotten(context, &error) => Read::End,
                    Poll::Ready(read) => read?,
                };
            self.has_read |= matches!(read, Read::Records(_));
            match read {
                Read::Records(slice) if slice.len() == 0 => {}
                Read::Records(slice) => return Ok(Some(self.deliver(context, from, slice))),
                Read::Gap(gap) => {
                    check_gap(context, &gap)?;
                    self.reader.pass_gap(&gap);
                }
                Read::Skipped(times) => {
                    let noted =
                        context.own_gaps().record(&self.id, &from, times, GapReason::Skipped);
                    noted.inspect_err(|_| self.reader.seek(from))?;
                }
                Read::Retrying(_) => continue,
                Read::Expired((from, to)) if context.replay.is_some() => {
                    let (id, from, to) = (&self.id, text::time(from), text::time(to));
                    let message = format_args!(
                        "records that reached {id} from {from} to {to} have left both the log and Kinesis"
                    );
                    return Err(Error::new(ErrorKind::NotFound, message));
                }
                Read::Expired(times) => {
                    let noted = context.own_gaps().note_expired(&self.id, &from, times, true);
                    self.gap = Some(noted.inspect_err(|_| self.reader.forget())?);
                    continue;
                }
                Read::CaughtUp => break,
                Read::End => match self.state.reach_end(context.options.window.is_some()) {
                    AtEnd::Announce(number) => return Ok(Some(Output::End(number))),
                    AtEnd::Wait | AtEnd::Finished => break,
                },
            }
            // What was passed over needs no acknowledgement of its own.
            if self.state.is_acked() {
                context.commit(&self.id, self.reader.position().clone());
            } else if self.state.last_released().is_some() {
                context.watch.note_handled(&self.id, self.reader.position().index);
            }
        }
        Ok(None)
    }

    fn is_forgotten(&self, context: &Context, error: &Error) -> bool {
        // A replay holds nothing back, so for it the shard's records are lost.
        error.kind() == ErrorKind::NotFound
            && context.replay.is_none()
            && context.log().state(|state| !state.shards.contains_key(&self.id))
    }

    fn deliver(&mut self, context: &Context, from: LogPosition, slice: Slice) -> Output {
        if from.mark.is_none() && self.state.is_acked() && context.assignment.is_revocable() {
            // The next reader can then tell for certain whether Kinesis still has the first record.
            context.commit(&self.id, slice.record(0).log_position_before());
        }
        self.active.get_or_insert_with(|| context.active.token());
        let number = self.state.deliver(from, slice.len(), slice.size());
        Output::Records(slice, number)
    }

    fn pass_own_gap(&mut self, context: &Context) -> Result<()> {
        let Some(id) = self.gap else { return Ok(()) };
        let gap = context.log().state(|state| state.gaps.get(&id).cloned());
        if let Some(gap) = gap.filter(|gap| !gap.accepted) {
            check_gap(context, &gap)?;
            if gap.cursor.is_some() {
                context.log().accept_gap(id)?;
            }
        }
        self.gap = None;
        Ok(())
    }

    /// Ends a batch's flight. `end` gives the position after it.
    pub fn conclude(
        &mut self,
        context: &Context,
        number: u64,
        verdict: Verdict,
        end: impl FnOnce() -> LogPosition,
    ) {
        if verdict.comes_again() {
            if let Some(from) = self.state.nack(number) {
                self.reader.seek(from);
                if verdict == Verdict::Nack {
                    context.watch.note_failure(&self.id);
                }
            }
        } else if self.state.release(number) {
            match verdict {
                Verdict::Ack => self.ack(context, number, end),
                _ if self.state.is_last(number) => {
                    context.watch.note_handled(&self.id, self.reader.position().index)
                }
                _ => context.watch.note_handled(&self.id, end().index),
            }
        }
    }

    pub fn ack(&mut self, context: &Context, number: u64, end: impl FnOnce() -> LogPosition) {
        if let Some(position) = self.state.ack(number, end, self.reader.position()) {
            context.commit(&self.id, position);
        }
    }

    /// Goes back to the acknowledged position, and waits there. Gives the last number that was used.
    pub fn rewind(&mut self, context: &Context) -> u64 {
        self.reader.seek(context.acked(&self.id));
        context.watch.note_handled(&self.id, 0);
        self.state.pause()
    }

    /// Acknowledges the end that the holder was told of.
    pub fn finish(&mut self, context: &Context) {
        if self.state.finish() {
            context.commit(&self.id, self.reader.position().clone());
            self.active = None;
        }
    }
}

/// Fails unless the cursor may pass `gap`.
fn check_gap(context: &Context, gap: &Gap) -> Result<()> {
    match context.options.on_gap {
        _ if gap.accepted => {}
        OnGap::Stop => return Err(Error::at_gap(gap.into())),
        OnGap::Continue => {
            tracing::warn!(cursor = %context.name, "going on past {}", crate::Gap::from(gap));
        }
    }
    Ok(())
}
