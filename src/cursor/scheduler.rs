//! Choosing which of a cursor's shards delivers next. They take turns.
//!
//! A cursor has no task. Its work is done when it is polled, so `recv` can be cancelled freely.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{self, Poll, Wake, Waker, ready};

use fanlog_storage::ShardId;
use foldhash::{HashMap, HashSet};
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::assignment::Generation;
use super::context::Context;
use super::control::{InForce, Pace, Throttle};
use super::feed::{self, Feed, Output};
use super::feeds::{Feeds, USUAL_LIST};
use super::shard::ShardCursor;
use crate::budget::{MemoryGuard, Use};
use crate::position::Located;
use crate::reader::Phase;
use crate::{Error, ErrorKind, Result, Trouble};

pub(super) enum Next {
    /// A token that counts as a claim on the shard, and the memory that is set aside.
    Output(ShardId, Arc<Generation>, TaskTrackerToken, Output, MemoryGuard),
    /// Shards wait for their turn, and the batches in flight have all the memory. Only a holder
    /// with a window is told, once each time.
    Starved,
}

pub(super) struct Scheduler {
    pub context: Context,
    wakeups: Arc<Wakeups>,
    shards: Mutex<Shards>,
}

/// The shards whose loads have ended, and the task that polls the cursor.
#[derive(Default)]
struct Wakeups {
    shards: Mutex<Vec<ShardId>>,
    task: AtomicWaker,
}

struct ShardWaker(ShardId, Arc<Wakeups>);

impl Wake for ShardWaker {
    fn wake(self: Arc<Self>) {
        self.1.shards.lock().push(self.0.clone());
        self.1.task.wake();
    }
}

struct Awaited {
    generations: Vec<Arc<Generation>>,
    trouble: Trouble,
}

#[derive(Default)]
struct Shards {
    /// Its holder has gone.
    is_closed: bool,
    /// Its holder has gone, and is still finishing calls in the shards that have claims.
    is_finishing: bool,
    /// The shards in which an earlier holder is finishing calls. They start once those have ended.
    awaited: HashMap<ShardId, Awaited>,
    feeds: Feeds,
    /// Those that would have a further batch in flight if there were memory for it.
    held_back: HashSet<ShardId>,
    /// Those that the log has news of.
    changed: Vec<ShardId>,
    /// Positions from outside, for shards that the log does not know yet.
    imported: BTreeMap<ShardId, Located>,
    is_starved: bool,
    /// The last poll may have been held up by batches in flight, whose end must then wake it.
    waits_for_batches: bool,
    throttle: Throttle,
}

impl Scheduler {
    pub fn new(context: Context) -> Arc<Self> {
        Arc::new(Self { context, wakeups: Arc::default(), shards: Mutex::default() })
    }

    /// Gives `None` when nothing more will come. A batch has at most `max_records`.
    pub fn poll(
        &self,
        cx: &mut task::Context<'_>,
        max_records: usize,
    ) -> Poll<Result<Option<Next>>> {
        let Context { readers, watch, options, .. } = &self.context;
        let shards = &mut *self.shards.lock();
        self.wakeups.task.register(cx.waker());
        // This is read first: all that was appended before ingest stopped is then seen below.
        let phase = readers.source.phase();
        if matches!(phase, Phase::ShutDown) {
            return Poll::Ready(Ok(None));
        }
        shards.waits_for_batches = false;
        // A holder with a window reads ahead, and so holds back for itself.
        let in_force = if options.window.is_none() {
            *self.context.control.borrow()
        } else {
            InForce::default()
        };
        if in_force.control.paused {
            return self.while_paused(phase);
        }
        let per_second = in_force.per_second();
        if let Some(per_second) = per_second {
            ready!(shards.throttle.poll(cx, per_second));
        }
        let max_records = max_records.min(Pace::longest(per_second));
        watch.take(cx.waker(), &mut shards.changed);
        if shards.feeds.is_empty() {
            // A holder that takes one batch each time it opens must not always get the same shard.
            fastrand::shuffle(&mut shards.changed);
        }
        let mut changed = std::mem::take(&mut shards.changed);
        changed.drain(..).try_for_each(|id| self.notice(shards, id))?;
        changed.append(&mut self.wakeups.shards.lock());
        if !shards.held_back.is_empty() && self.context.may_fill_window() {
            changed.extend(shards.held_back.drain());
        }
        changed.drain(..).for_each(|id| shards.feeds.enqueue(&id));
        changed.shrink_to(USUAL_LIST);
        shards.changed = changed;

        let mut next = None;
        while next.is_none()
            && readers.memory.has_room(Use::InFlight)
            && let Some(id) = shards.feeds.next_in_line()
        {
            next = self.take_turn(shards, id, max_records)?;
        }
        if !readers.memory.has_room(Use::ReadAhead) {
            shards.feeds.evict(readers.memory.limit(Use::ReadAhead) / 2);
        }
        let is_starved = next.is_none() && shards.feeds.has_queued();
        if !std::mem::replace(&mut shards.is_starved, is_starved)
            && is_starved
            && options.window.is_some()
        {
            return Poll::Ready(Ok(Some(Next::Starved)));
        }
        if let (Some(Next::Output(.., Output::Records(slice, _), _)), Some(per_second)) =
            (&next, per_second)
        {
            shards.throttle.pace.spend(slice.len(), per_second, Instant::now());
        }
        let has_room = next.is_some() || readers.memory.has_room(Use::InFlight);
        shards.waits_for_batches = next.is_none()
            && !(has_room
                && !is_starved
                && shards.held_back.is_empty()
                && matches!(phase, Phase::Running));
        match phase {
            // A full log makes no room for a replay, which needs no new records.
            _ if self.context.replay.is_some() => {
                let has_ended = next.is_none() && shards.feeds.unfinished().next().is_none();
                if next.is_some() || has_ended { Poll::Ready(Ok(next)) } else { Poll::Pending }
            }
            _ if next.is_some() => {
                watch.note_served();
                Poll::Ready(Ok(next))
            }
            Phase::Offline if self.is_drained(shards) => Poll::Ready(Ok(None)),
            Phase::Failed(error) if self.is_drained(shards) => Poll::Ready(Err(error)),
            _ => {
                if has_room {
                    watch.note_waiting();
                }
                Poll::Pending
            }
        }
    }

    /// With no ingest, nothing could end the wait.
    fn while_paused(&self, phase: Phase) -> Poll<Result<Option<Next>>> {
        let name = &self.context.name;
        Poll::Ready(Err(match phase {
            Phase::Failed(error) => error,
            Phase::Offline => Error::new(
                ErrorKind::Unavailable,
                format_args!("cursor {name} is paused; resume it first"),
            ),
            _ => {
                // It no longer waits for records, so a full log need not make room for it.
                self.context.watch.note_served();
                return Poll::Pending;
            }
        }))
    }

    /// Whether all that the log has was delivered, and none of it is in flight.
    fn is_drained(&self, shards: &Shards) -> bool {
        let is_busy = |feed: &Feed| {
            feed.reader.is_loading()
                || matches!(feed.state, ShardCursor::Paused { .. } | ShardCursor::Ending(_))
        };
        self.context.readers.memory.used(Use::InFlight) == 0
            && !shards.feeds.has_queued()
            && !shards.feeds.iter().any(|(_, feed)| is_busy(feed))
    }

    /// Takes note of a shard that has appeared, grown, ended or gone.
    fn notice(&self, shards: &mut Shards, id: ShardId) -> Result<()> {
        if !shards.feeds.knows(&id) {
            if let Some(place) = shards.imported.remove_entry(&id) {
                self.context.own_gaps().place([place].into())?;
            }
            shards.feeds.add(id.clone());
        }
        shards.feeds.get_mut(&id).into_iter().for_each(|feed| feed.reader.note_news());
        shards.feeds.enqueue(&id);
        Ok(())
    }

    /// Takes a shard back to its acknowledged position. All that it had in flight becomes void.
    fn restart(&self, shards: &mut Shards, id: &ShardId) {
        if let Some(feed) = shards.feeds.reset(id) {
            feed.generation.end();
            self.context.watch.note_handled(id, 0);
        }
        shards.feeds.enqueue(id);
    }

    /// Gives a resting shard a feed, if it may be read.
    fn wake_shard(&self, feeds: &mut Feeds, id: &ShardId) -> Result<()> {
        let context = &self.context;
        let Some(start) = feed::Start::of(context, id) else {
            // The log waits for every cursor before it forgets a shard, and for no replay.
            if context.replay.is_some() && !feeds.is_finished(id) {
                return Err(fanlog_storage::Error::UnknownShard(id.clone()).into());
            }
            feeds.remove(id);
            feeds.release_children(id);
            return Ok(());
        };
        if feeds.is_finished(id) {
            feeds.release_children(id);
        } else if context.assignment.puts_parents_first()
            || feeds.has_finished_parents(id, &start.parents)
        {
            let waker = Waker::from(Arc::new(ShardWaker(id.clone(), self.wakeups.clone())));
            feeds.wake(id, Feed::new(context, id, start, waker));
        }
        Ok(())
    }

    /// A shard that has had records keeps its feed for the next ones, while there is room for that.
    fn rest_if_idle(&self, feeds: &mut Feeds, id: &ShardId) {
        let is_crowded = feeds.awake() > self.context.idle_feeds();
        let is_spare = |feed: &Feed| is_crowded || !feed.has_read || feed.is_finished();
        if feeds.get(id).is_some_and(|feed| is_spare(feed) && feed.is_idle()) {
            feeds.rest(id);
        }
    }

    pub fn rest_idle_shards(&self) {
        let feeds = &mut self.shards.lock().feeds;
        if feeds.awake() > self.context.idle_feeds() {
            let awake = Vec::from_iter(feeds.iter().map(|(id, _)| id.clone()));
            awake.iter().for_each(|id| self.rest_if_idle(feeds, id));
        }
    }

    fn take_turn(
        &self,
        shards: &mut Shards,
        id: ShardId,
        max_records: usize,
    ) -> Result<Option<Next>> {
        let (context, memory) = (&self.context, &self.context.readers.memory);
        if let Some(Awaited { generations, .. }) = shards.awaited.get(&id) {
            if generations.iter().all(|generation| generation.claims.is_empty()) {
                // Those calls have moved the acknowledged position.
                shards.awaited.remove(&id);
                self.restart(shards, &id);
            }
            return Ok(None);
        }
        let feeds = &mut shards.feeds;
        if feeds.get(&id).is_none() {
            self.wake_shard(feeds, &id)?;
        }
        let Some(feed) = feeds.get_mut(&id) else { return Ok(None) };

        let output = feed.advance(context, context.limit(max_records));
        // One shard may always keep what it has read, however large.
        let buffered = feed.reader.buffered();
        if feed.reader.is_at_tip()
            && buffered > 0
            && buffered < memory.used(Use::ReadAhead)
            && !memory.has_room(Use::ReadAhead)
        {
            feed.reader.forget();
        }
        let has_window = context.options.window.is_some();
        match output {
            Ok(Some(output)) => {
                let size = if let Output::Records(slice, _) = &output { slice.size() } else { 0 };
                let (generation, charge) =
                    (feed.generation.clone(), memory.charge(Use::InFlight, size));
                if has_window && !feed.is_caught_up() {
                    feeds.enqueue(&id);
                }
                let claim = generation.claims.token();
                return Ok(Some(Next::Output(id, generation, claim, output, charge)));
            }
            Ok(None) if feed.is_finished() => {
                feeds.release_children(&id);
                if context.log().state(|state| !state.shards.contains_key(&id)) {
                    feeds.remove(&id);
                }
            }
            Ok(None) if has_window && !context.may_fill_window() => {
                _ = shards.held_back.insert(id.clone())
            }
            Ok(None) => {}
            Err(error) => {
                context.watch.note_failure(&id);
                // It may stay stopped for long.
                if !memory.has_room(Use::ReadAhead) {
                    feed.reader.forget();
                }
                // It comes again at the shard's next turn. A holder with a window would only spin.
                if !has_window {
                    feeds.enqueue(&id);
                }
                return Err(error);
            }
        }
        self.rest_if_idle(feeds, &id);
        Ok(None)
    }

    /// Changes a shard unless `generation` is void, and has the holder look at the result if
    /// there can be anything to see. Whatever
    /// `change` owns is dropped before that.
    pub fn update<T>(
        &self,
        id: &ShardId,
        generation: &Generation,
        change: impl FnOnce(&mut Feed, &Context) -> T,
    ) -> Option<T> {
        let mut shards = self.shards.lock();
        let is_crowded = shards.feeds.awake() > self.context.idle_feeds();
        let feed = shards.feeds.get_mut(id).filter(|_| !generation.void.initialized());
        let result = feed.map(|feed| (change(feed, &self.context), feed.is_caught_up()));
        let needs_turn =
            is_crowded || result.as_ref().is_some_and(|(_, is_caught_up)| !is_caught_up);
        if needs_turn {
            shards.feeds.enqueue(id);
        }
        let needs_poll = needs_turn || shards.waits_for_batches;
        drop(shards);
        if needs_poll {
            self.wake();
        }
        result.map(|(result, _)| result)
    }

    fn changing<T>(&self, change: impl FnOnce(&mut Shards) -> T) -> T {
        let result = change(&mut self.shards.lock());
        self.wake();
        result
    }

    pub fn wake(&self) {
        self.wakeups.task.wake();
    }

    /// Whether the shard may have a further batch in flight.
    pub fn has_room(&self, id: &ShardId) -> bool {
        self.shards.lock().feeds.get(id).is_some_and(|it| it.state.has_room(self.context.window()))
    }

    /// How far the shard has been read, if none of that is in flight.
    pub fn released_position(&self, id: &ShardId) -> Option<fanlog_storage::LogPosition> {
        let shards = self.shards.lock();
        let feed = shards.feeds.get(id)?;
        feed.state.last_released().map(|_| feed.reader.position().clone())
    }

    pub fn is_starved(&self) -> bool {
        self.shards.lock().is_starved
    }

    /// Replaces the cursor's positions in these shards. One that the log does not know yet gets its
    /// position when it appears.
    pub fn place(&self, places: BTreeMap<ShardId, Located>) -> Result<()> {
        self.changing(|shards| {
            let (known, unknown): (BTreeMap<_, _>, _) = (self.context.log()).state(|state| {
                places.into_iter().partition(|(id, _)| state.shards.contains_key(id))
            });
            shards.imported.retain(|id, _| !known.contains_key(id));
            shards.imported.extend(unknown);
            let started = Vec::from_iter(known.keys().filter(|id| shards.feeds.knows(id)).cloned());
            self.context.own_gaps().place(known)?;
            started.iter().for_each(|id| self.restart(shards, id));
            Ok(())
        })
    }

    /// The shards that are not finished, and how many are.
    pub fn census(&self) -> (Vec<ShardId>, usize) {
        let feeds = &self.shards.lock().feeds;
        let unfinished = Vec::from_iter(feeds.unfinished().cloned());
        let finished = feeds.len() - unfinished.len();
        (unfinished, finished)
    }

    pub fn is_open(&self) -> bool {
        !self.shards.lock().is_closed
    }

    /// The holder is gone. Batches in flight can still be acknowledged.
    pub fn close(&self) {
        let shards = &mut *self.shards.lock();
        shards.feeds.iter_mut().for_each(|feed| feed.reader.forget());
        shards.is_closed = true;
        self.context.watch.close();
    }

    /// As [`Self::close`], but its batches can be acknowledged even when there is a next holder, which
    /// leaves their shards alone until then.
    pub fn close_and_finish(&self) {
        self.shards.lock().is_finishing = true;
        self.close();
    }

    /// The shards in which it is finishing calls.
    pub fn unfinished_calls(&self) -> Vec<(ShardId, Arc<Generation>)> {
        let shards = self.shards.lock();
        let claimed = shards.feeds.iter().filter(|(_, it)| !it.generation.claims.is_empty());
        let claimed = claimed.filter(|_| shards.is_finishing);
        claimed.map(|(id, feed)| (id.clone(), feed.generation.clone())).collect()
    }

    /// Delivers nothing of a shard until an earlier holder's `generation` of it has no claims.
    pub fn wait_for(&self, id: ShardId, generation: Arc<Generation>) {
        let reason = format!("{id} waits for a call that began before the reload");
        let new = || Awaited { generations: Vec::new(), trouble: Trouble::new(reason) };
        let awaited = &mut self.shards.lock().awaited;
        awaited.entry(id.clone()).or_insert_with(new).generations.push(generation.clone());
        let waker = Arc::new(ShardWaker(id, self.wakeups.clone()));
        tokio::spawn(async move {
            generation.claims.close();
            generation.claims.wait().await;
            waker.wake();
        });
    }

    /// Makes way for the name's next holder, unless it is open. Says whether it did.
    pub fn retire(&self) -> bool {
        let shards = self.shards.lock();
        self.context.is_retired.store(shards.is_closed && !shards.is_finishing, Relaxed);
        shards.is_closed
    }

    pub fn trouble(&self) -> Option<Trouble> {
        let shards = self.shards.lock();
        let troubles = shards.feeds.iter().filter_map(|(_, feed)| feed.reader.trouble.as_ref());
        let troubles = troubles.chain(shards.awaited.values().map(|awaited| &awaited.trouble));
        troubles.min_by_key(|trouble| trouble.since).filter(|_| !shards.is_closed).cloned()
    }
}

impl Scheduler {
    pub fn assigned(&self, id: &ShardId) {
        self.changing(|shards| match shards.feeds.get(id) {
            // A drain that was called off has left it without a holder.
            Some(feed) if feed.generation.draining.initialized() => self.restart(shards, id),
            _ => shards.feeds.enqueue(id),
        });
    }

    /// Asks for what the shard has in flight, and says whether nothing is.
    pub fn drain(&self, id: &ShardId) -> bool {
        self.shards.lock().feeds.get(id).is_none_or(|Feed { generation, .. }| {
            generation.drain();
            generation.claims.is_empty()
        })
    }

    pub fn revoked(&self, id: &ShardId) {
        self.changing(|shards| shards.feeds.knows(id).then(|| self.restart(shards, id)));
    }
}
