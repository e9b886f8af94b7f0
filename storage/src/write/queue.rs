//! What waits to be written, and how the next group is chosen from it.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::flush_timer::{Caller, FlushTimer};
use crate::segment::Batch;
use crate::state::{Append, Change};
use crate::{CursorName, Edge, Error, LogPosition, Options, Progress, Result, ShardId, State};

/// Heartbeats are written this rarely, so that idle shards do not fill the log.
const PROGRESS_DELAY: Duration = Duration::from_secs(60);
/// Records gather up to this many bytes. A group takes no more, so that a backlog flows evenly.
const GROUP_LEN: u64 = 4 << 20;

#[derive(Debug)]
pub(crate) enum Item {
    Records(Append, #[expect(dead_code, reason = "held, not read")] Option<OwnedSemaphorePermit>),
    Change(Change),
}

impl Item {
    /// The most room that it needs in a segment. Changes use the room kept for them.
    pub fn cost(&self) -> u64 {
        const FRAMING: u64 = 192;
        match self {
            Self::Records(append, _) => {
                append.records.bytes().len() as u64 + FRAMING + Batch::TABLE_LEN
            }
            Self::Change(_) => 0,
        }
    }
}

#[derive(Debug)]
struct Queued {
    item: Item,
    /// How many items were pushed before it.
    number: u64,
    since: Instant,
}

#[derive(Debug)]
struct Waiter {
    caller: Caller,
    /// How many items had been pushed when it began to wait.
    pushed: u64,
    done: oneshot::Sender<Result<()>>,
}

/// When the writer has to look at the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Due {
    /// The room that the first item needs, if there is one.
    pub first: Option<u64>,
    /// When the items are to be written, if they have room.
    pub items_at: Option<Instant>,
    pub urgent: bool,
    /// When a flush, the commits or the heartbeats are to be written.
    pub at: Option<Instant>,
}

type Commits = BTreeMap<CursorName, BTreeMap<ShardId, LogPosition>>;

#[derive(Debug)]
pub(crate) struct Queue {
    sync_interval: Duration,
    /// Items that take this many bytes are due at once.
    gather_len: u64,
    /// Written in order, except that changes overtake other shards' records that have no room.
    items: VecDeque<Queued>,
    has_new_changes: bool,
    /// When the log last found room after a pause.
    resumed: Instant,
    items_len: u64,
    items_due: Option<Instant>,
    pushed: u64,
    /// Written with the next group, even if records before them have no room.
    urgent: Vec<Change>,
    commits: Commits,
    commits_due: Option<Instant>,
    progress: BTreeMap<ShardId, Progress>,
    progress_due: Option<Instant>,
    waiters: Vec<Waiter>,
    pub flushes: FlushTimer,
}

/// The makings of one group.
#[derive(Debug, Default)]
pub(crate) struct Taken {
    pub items: Vec<Item>,
    pub waiters: Vec<oneshot::Sender<Result<()>>>,
}

impl Queue {
    pub fn new(options: &Options) -> Self {
        Self {
            sync_interval: options.sync_interval,
            // Half of what can be admitted, so that more can be while these are synced.
            gather_len: GROUP_LEN.min(options.segment_size() / 8),
            items: VecDeque::new(),
            has_new_changes: false,
            resumed: Instant::now(),
            items_len: 0,
            items_due: None,
            pushed: 0,
            urgent: Vec::new(),
            commits: Commits::new(),
            commits_due: None,
            progress: BTreeMap::new(),
            progress_due: None,
            waiters: Vec::new(),
            flushes: FlushTimer::new(options.flush_interval),
        }
    }

    /// What is due already keeps its time.
    pub fn set_intervals(&mut self, limits: crate::Limits) {
        (self.sync_interval, self.flushes.interval) = (limits.sync_interval, limits.flush_interval);
    }

    /// Pushes an item that is due at once, and so makes those before it due too.
    pub fn push(&mut self, item: Item) {
        self.gather(item);
        self.hurry();
    }

    /// Makes any items due at once.
    pub fn hurry(&mut self) {
        self.items_due = self.items_due.min(Some(Instant::now()));
    }

    /// Pushes an item that can wait for others to share its sync.
    pub fn gather(&mut self, item: Item) {
        // Progress that is older than this item must not be written after it.
        match &item {
            Item::Records(append, _) => drop(self.progress.remove(&append.shard)),
            Item::Change(Change::Gap(gap)) => self.flush_progress_of(&gap.shard),
            Item::Change(Change::Skip(skip)) => drop(self.progress.remove(&skip.shard)),
            Item::Change(Change::EndShard(shard)) => self.flush_progress_of(shard),
            // These can only be for a forgotten shard of the same name.
            Item::Change(Change::AddShard(shard, _)) => {
                self.commits.values_mut().for_each(|pending| drop(pending.remove(shard)));
            }
            Item::Change(_) => {}
        }
        self.items_len += item.cost();
        self.has_new_changes |= matches!(item, Item::Change(_));
        let since = Instant::now();
        self.items.push_back(Queued { item, number: self.pushed, since });
        self.pushed += 1;
        self.items_due.get_or_insert(since + self.sync_interval);
        if self.items_len >= self.gather_len {
            self.hurry();
        }
    }

    fn flush_progress_of(&mut self, shard: &ShardId) {
        if let Some((shard, progress)) = self.progress.remove_entry(shard) {
            self.push(Item::Change(Change::Progress(shard, progress)));
        }
    }

    pub fn push_urgent(&mut self, change: Change) {
        // An acceptance that overtakes its gap would find nothing to apply to.
        if let Change::AcceptGap(id) = change {
            for Queued { item, .. } in &mut self.items {
                if let Item::Change(Change::Gap(gap)) = item {
                    gap.accepted |= gap.id == id;
                }
            }
        }
        self.urgent.push(change);
    }

    pub fn take_urgent(&mut self) -> Vec<Item> {
        self.urgent.drain(..).map(Item::Change).collect()
    }

    pub fn note_progress(&mut self, shard: &ShardId, progress: Progress) {
        self.progress.insert(shard.clone(), progress);
        self.progress_due.get_or_insert_with(|| Instant::now() + PROGRESS_DELAY);
    }

    pub fn note_commit(&mut self, cursor: &CursorName, shard: &ShardId, position: LogPosition) {
        self.commits.entry(cursor.clone()).or_default().insert(shard.clone(), position);
        self.commits_due.get_or_insert_with(|| Instant::now() + self.sync_interval);
    }

    /// Until the records that this commit passes are written, it is stored as a seek to its mark.
    pub fn note_placed(&mut self, cursor: &CursorName, shard: &ShardId) {
        if let Some(position) = self.commits.get_mut(cursor).and_then(|it| it.get_mut(shard)) {
            position.seeking |= position.mark.is_some();
        }
    }

    pub fn drop_commits(&mut self, cursor: &CursorName) {
        self.commits.remove(cursor);
    }

    pub fn wait(&mut self, caller: Caller) -> oneshot::Receiver<Result<()>> {
        let (done, receiver) = oneshot::channel();
        self.waiters.retain(|waiter| !waiter.done.is_closed());
        self.waiters.push(Waiter { caller: caller.clone(), pushed: self.pushed, done });
        self.flushes.request(caller, Instant::now());
        receiver
    }

    /// Since when the first item has waited, leaving out any pause for room.
    pub fn waiting_since(&self) -> Option<Instant> {
        self.items.front().map(|first| first.since.max(self.resumed))
    }

    pub fn note_resumed(&mut self) {
        self.resumed = Instant::now();
    }

    pub fn due(&self) -> Due {
        let timers = [self.flushes.due(), self.commits_due, self.progress_due];
        Due {
            first: self.items.front().map(|first| first.item.cost()),
            items_at: self.items_due,
            urgent: !self.urgent.is_empty() || self.has_new_changes,
            at: timers.into_iter().flatten().min(),
        }
    }

    /// Takes the next group, up to an item that would end past the `room` for it. `written` is the
    /// state below the group and `head` the state with the whole queue. `all` takes what is not yet
    /// due too.
    pub fn take(
        &mut self,
        room: impl Fn(&Item) -> u64,
        written: &State,
        head: &State,
        all: bool,
    ) -> Taken {
        let now = Instant::now();
        // Behind records that have no room, heartbeats would pile up.
        let is_stuck = self.items.front().is_some_and(|it| it.item.cost() > room(&it.item));
        if (all || self.progress_due.is_some_and(|due| due <= now)) && !is_stuck {
            for (shard, progress) in std::mem::take(&mut self.progress) {
                self.push(Item::Change(Change::Progress(shard, progress)));
            }
            self.progress_due = None;
        } else if self.progress_due.is_some_and(|due| due <= now) {
            self.progress_due = Some(now + Duration::from_secs(1));
        }

        let (mut items, mut used) = (Vec::new(), 0);
        while used < GROUP_LEN
            && let Some(Queued { item, .. }) =
                self.items.pop_front_if(|Queued { item, .. }| used + item.cost() <= room(item))
        {
            used += item.cost();
            items.push(item);
        }
        self.items_len -= used;
        self.has_new_changes = false;
        // With a whole group taken, the next follows at once.
        if used < GROUP_LEN {
            self.overtake(&mut items);
        }
        // What is left is for the next group, which follows at once: a flush may wait for it.
        self.items_due = (!self.items.is_empty()).then_some(now);
        items.append(&mut self.take_urgent());

        // A commit joins another's sync after half its time.
        let commits_due = self.commits_due.is_some_and(|due| due <= now + self.sync_interval / 2);
        if all || commits_due || !self.waiters.is_empty() {
            let commits = self.take_commits(&items, written, head);
            items.extend(commits.into_iter().map(Item::Change));
        }

        self.flushes.serve(!items.is_empty(), now);
        let taken = self.items.front().map_or(self.pushed, |first| first.number);
        // A seek is stored whole at any index, so it does not wait for records that have no room.
        let is_stored = |name: &CursorName| {
            let is_seek =
                |(id, it): (_, &LogPosition)| it.seeking && written.shards.contains_key(id);
            self.commits.get(name).is_none_or(|pending| pending.iter().all(is_seek))
        };
        let served = |waiter: &mut Waiter| match &waiter.caller {
            Caller::Everything => waiter.pushed <= taken,
            Caller::State => true,
            Caller::Cursor(name, _) => waiter.pushed <= taken || is_stored(name),
        };
        let waiters = self.waiters.extract_if(.., served).map(|waiter| waiter.done).collect();
        Taken { items, waiters }
    }

    /// Takes the changes that have none of their own shard's records before them.
    fn overtake(&mut self, group: &mut Vec<Item>) {
        if !self.items.iter().any(|queued| matches!(queued.item, Item::Change(_))) {
            return;
        }
        let mut behind_records = HashSet::new();
        for queued in std::mem::take(&mut self.items) {
            match &queued.item {
                Item::Records(append, _) => drop(behind_records.insert(append.shard.clone())),
                Item::Change(change)
                    if change.shard().is_some_and(|it| behind_records.contains(it)) => {}
                Item::Change(_) => {
                    group.push(queued.item);
                    continue;
                }
            }
            self.items.push_back(queued);
        }
    }

    /// Takes the commits that cover only what is written or in `group`. A cursor that sees records
    /// before they are synced can be further: it is moved to the end of what is written, so that it
    /// frees old segments, and its commit stays queued.
    fn take_commits(&mut self, group: &[Item], written: &State, head: &State) -> Vec<Change> {
        if self.commits.is_empty() {
            self.commits_due = None;
            return Vec::new();
        }
        let drained = self.items.is_empty();
        let moved = if drained { HashMap::new() } else { tips_after(group, written) };
        let mut changes = Vec::new();
        self.commits.retain(|name, pending| {
            let mut positions = Vec::new();
            pending.retain(|id, queued| {
                // Heartbeats may have moved its time on since it was queued.
                let newest = head.cursors.get(name).and_then(|cursor| cursor.positions.get(id));
                let position = newest.unwrap_or(queued);
                let tip = moved.get(id).or(written.shards.get(id).map(|shard| &shard.tip));
                if drained || tip.is_some_and(|tip| position.needs() <= tip.index) {
                    positions.push((id.clone(), position.clone()));
                    return false;
                }
                let stored = written.cursors.get(name).and_then(|cursor| cursor.positions.get(id));
                let position = LogPosition { seeking: queued.seeking, ..position.clone() };
                let limited = tip.map(|tip| position.limited_to(tip, stored));
                // Where only their times differ, heartbeats have made the stored one the later.
                let is_new = |new: &LogPosition| match stored {
                    Some(stored) if stored.seeking || new.seeking => stored != new,
                    _ => written.index_of(name, id) < new.index || new.seeking,
                };
                positions.extend(limited.filter(is_new).map(|limited| (id.clone(), limited)));
                head.shards.contains_key(id)
            });
            if let Some(cursor) = head.cursors.get(name).filter(|_| !positions.is_empty()) {
                changes.push(Change::Commit(name.clone(), cursor.when_full, positions));
            }
            !pending.is_empty()
        });
        self.commits_due = (!self.commits.is_empty()).then(|| Instant::now() + self.sync_interval);
        changes
    }

    /// Drops the queued records, and fails every waiter.
    pub fn abandon(&mut self, error: &Error) {
        self.items.clear();
        for waiter in self.waiters.drain(..) {
            let _ = waiter.done.send(Err(error.clone()));
        }
    }
}

/// The tips that `group` moves, as they are after it.
fn tips_after<'a>(group: &'a [Item], written: &State) -> HashMap<&'a ShardId, Edge> {
    let before = |id| written.shards.get(id).map(|shard| shard.tip.clone()).unwrap_or_default();
    let mut tips = HashMap::new();
    for item in group {
        match item {
            Item::Records(append, _) => {
                tips.entry(&append.shard).or_insert_with(|| before(&append.shard)).extend(append);
            }
            Item::Change(Change::Gap(gap)) if gap.index.is_some() => {
                tips.entry(&gap.shard).or_insert_with(|| before(&gap.shard)).index += 1;
            }
            Item::Change(Change::Skip(skip)) => {
                tips.entry(&skip.shard).or_insert_with(|| before(&skip.shard)).skip(skip);
            }
            Item::Change(Change::AddShard(id, shard)) => drop(tips.insert(id, shard.tip.clone())),
            Item::Change(_) => {}
        }
    }
    tips
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{RecordsBuilder, Timestamp};

    fn records(len: usize) -> Item {
        let mut records = RecordsBuilder::default();
        records.push("1", None, Timestamp::now(), &vec![0; len]).unwrap();
        Item::Records(Append::new("shard".parse().unwrap(), 0, records.finish()).unwrap(), None)
    }

    #[test]
    fn gathering_keeps_its_first_deadline_and_ends_when_it_is_long_or_anything_cannot_wait() {
        let endings: [fn(&mut Queue); 2] =
            [|queue| queue.push(records(1)), |queue| queue.gather(records(GROUP_LEN as usize))];
        for end in endings {
            let sync_interval = Duration::from_secs(3600);
            let mut queue = Queue::new(&Options { sync_interval, ..Options::default() });
            queue.gather(records(1));
            let due = queue.due();
            assert!(due.items_at > Some(Instant::now()));
            queue.gather(records(1));
            // The writer is woken only when this changes.
            assert_eq!(queue.due(), due);
            end(&mut queue);
            queue.gather(records(1));
            assert!(queue.due().items_at.is_some_and(|at| at <= Instant::now()));
        }
    }
}
