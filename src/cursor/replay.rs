//! A second cursor under a name, for a range of time. Its positions are in memory, so the first
//! never notices.

use std::ops::Range;
use std::sync::Arc;

use fanlog_storage::{CursorName, ShardId, Timestamp};
use tokio::sync::watch;

use super::assignment::Everything;
use super::context::{Context, Options};
use super::control::InForce;
use super::replay_positions::ReplayPositions;
use super::scheduler::Scheduler;
use super::{Registry, target};
use crate::budget::MemoryBudget;
use crate::error::blocking;
use crate::lineage::with_ancestors;
use crate::position::{DISORDER, SeekTo, ShardPosition};
use crate::reader::Group;
use crate::{Error, Result, Trouble, text};

/// How a cursor reads.
#[derive(Clone)]
pub(crate) struct Template {
    pub(super) name: CursorName,
    pub(super) options: Options,
    pub(super) readers: Arc<Group>,
    pub(super) control: watch::Receiver<InForce>,
}

impl Template {
    pub fn readers(&self) -> &Arc<Group> {
        &self.readers
    }

    pub fn control(&self) -> watch::Receiver<InForce> {
        self.control.clone()
    }

    pub fn memory(&self) -> &Arc<MemoryBudget> {
        &self.readers.memory
    }
}

pub(super) async fn open(
    registry: &Registry,
    like: &Template,
    range: Range<Timestamp>,
) -> Result<Arc<Scheduler>> {
    let (since, until) = (text::time(range.start), text::time(range.end));
    if range.is_empty() {
        return Err(Error::invalid(format_args!("the range from {since} to {until} is empty")));
    }
    if range.end > Timestamp::now() + target::CLOCK_TOLERANCE {
        return Err(Error::invalid(format_args!(
            "{until} is in the future; end the range at `now` or earlier"
        )));
    }
    let start = registry.resolve(&SeekTo::Time(range.start.into())).await?.others;
    let start = start.unwrap_or(ShardPosition::at_time(range.start));
    let log = registry.log().clone();
    let shards = blocking(move || {
        let ids = log.outline().shards.into_keys();
        ids.map(|id| start.locate(&log, &id).map(|it| (id, it.position))).collect::<Result<_>>()
    });
    let positions = ReplayPositions::new(range.start, shards.await?);

    let readers = like.readers.alike(Some(range.end));
    let assignment = Arc::new(Everything);
    let (_, control) = watch::channel(Default::default());
    let context = Context::new(
        like.name.clone(),
        like.options,
        readers,
        assignment,
        control,
        Some(positions),
    );
    Ok(Scheduler::new(context))
}

/// How far a replay has come.
pub(crate) struct Progress(pub(super) Arc<Scheduler>);

impl Progress {
    /// For each shard that is not finished, the time up to which it is done; and how many are. A
    /// child has nothing from before its parents' records, so it is done as far as they are.
    pub fn shards(&self) -> (Vec<Timestamp>, usize) {
        let ((unfinished, finished), context) = (self.0.census(), &self.0.context);
        let state = context.log().outline();
        let done_until = |id: &ShardId| {
            let parents = state.shards.get(id).into_iter().flat_map(|shard| &shard.parents);
            let ancestors = with_ancestors(&state, parents).into_iter();
            let inherited = ancestors.map(|id| context.acked(id).time - DISORDER).max();
            context.acked(id).time.max(inherited.unwrap_or_default())
        };
        (unfinished.iter().map(done_until).collect(), finished)
    }

    /// Why it cannot get its next records from Kinesis.
    pub fn trouble(&self) -> Option<Trouble> {
        self.0.trouble()
    }
}
