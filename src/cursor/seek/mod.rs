//! Moving a cursor, whether or not it is in use.
//!
//! 1. A target becomes a [`Move`], in Kinesis's terms, or is refused. It is never clamped.
//! 2. A move leaves no child ahead of a parent that is to be read, so each key stays in order.
//! 3. All of a move takes effect at once.

mod plan;
mod target;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use fanlog_storage::{self as storage, CursorName, Log, ShardId, State, WhenFull};
pub use plan::{SeekPlan, ShardSeek};

use super::Registry;
use crate::error::blocking;
use crate::position::place::{At, Located, Place};
use crate::position::{self, Position};
use crate::{Error, ErrorKind, Result, text};

/// Where to move a cursor; see [`Consumer::seek`](crate::Consumer::seek).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SeekTo {
    /// The log's oldest record. In a fleet, the oldest that Kinesis holds from the fleet's start on.
    Oldest,
    /// The records that arrive from now on.
    Latest,
    /// The records that arrived at this time or later.
    Time(SystemTime),
    /// This record comes next in its shard. The shard's ancestors count as finished and its
    /// descendants start again; other shards stay as they are.
    Record {
        /// The record's shard.
        shard_id: String,
        /// The record's sequence number.
        sequence_number: String,
    },
    /// As [`CursorBuilder::start_after`](crate::CursorBuilder::start_after) takes them.
    Positions(Vec<Position>),
}

/// A target, checked and in Kinesis's terms.
#[derive(Clone, Debug, Default)]
pub(crate) struct Move {
    pub shards: BTreeMap<ShardId, Place>,
    /// Where it goes in all other shards, if it moves there. The start stands for the oldest record.
    pub others: Option<Place>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Intent {
    Plan,
    Move,
    Create,
}

pub(crate) async fn seek(
    registry: &Arc<Registry>,
    name: &CursorName,
    to: SeekTo,
    intent: Intent,
) -> Result<SeekPlan> {
    let (keeper, log) = (registry.keeper()?, registry.log.clone());
    let kept = match &keeper {
        Some(keeper) => Some(keeper.places(name).await?),
        None => None,
    };
    let exists = kept.as_ref().map_or_else(|| registry.has(name), Option::is_some);
    match intent {
        Intent::Move if !exists => return Err(registry.no_such_cursor(name)),
        Intent::Create if exists => return Err(exists_already(name)),
        _ => {}
    }

    let target = target::resolve(registry, &to).await?;
    let (cursor, moved) = (name.clone(), target.clone());
    let destination = match &to {
        _ if intent == Intent::Plan => String::new(),
        SeekTo::Oldest => registry.describe_oldest().await.unwrap_or("the oldest record".into()),
        SeekTo::Record { shard_id, sequence_number } => {
            format!("record {sequence_number} of {shard_id}")
        }
        SeekTo::Positions(_) => "imported positions".into(),
        _ => target.others.iter().map(|place| text::time(place.time).to_string()).collect(),
    };
    let (located, mut plan) = blocking(move || {
        let located = locate(&log, &cursor, &to, &moved, kept.is_some())?;
        let plan = SeekPlan::new(&log, &cursor, &located, kept.map(Option::unwrap_or_default))?;
        Ok((located, plan))
    })
    .await?;
    plan.exists = exists;
    if keeper.is_none() {
        check_policy(&registry.log, name, &located)?;
    }

    match keeper {
        _ if intent == Intent::Plan => return Ok(plan),
        Some(keeper) => keeper.seek(name, target, !exists).await?,
        None => {
            registry.log.create_cursor(name, None)?;
            registry.place(name, located)?;
            registry.log.sync_cursor(name).await?;
        }
    }
    let SeekPlan { replayed, skipped, .. } = plan;
    match exists {
        true => {
            tracing::info!(cursor = %name, replayed, skipped, "moved a cursor to {destination}")
        }
        false => tracing::info!(cursor = %name, "a new cursor starts at {destination}"),
    }
    Ok(plan)
}

pub(crate) fn exists_already(name: &CursorName) -> Error {
    Error::invalid(format_args!("cursor {name} exists; move it with `fanlog cursor seek`"))
}

impl Registry {
    /// Creates a cursor at `from` unless it exists, here or in the fleet, and does not open it.
    pub async fn declare(
        self: &Arc<Self>,
        name: &CursorName,
        from: SeekTo,
        when_full: Option<WhenFull>,
    ) -> Result<()> {
        let exists = async || match self.keeper()? {
            Some(keeper) => keeper.has(name).await,
            None => Ok(self.has(name)),
        };
        if !exists().await?
            && let Err(error) = seek(self, name, from, Intent::Create).await
            // Another worker may have been first.
            && !exists().await?
        {
            return Err(Error::new(
                error.kind(),
                format_args!("cannot create cursor {name}: {error}"),
            ));
        }
        Ok(self.log.create_cursor(name, when_full)?)
    }

    /// Where a cursor starts by default, in words and with its time.
    pub(super) async fn describe_oldest(&self) -> Result<String> {
        let (log, in_fleet) = (self.log.clone(), self.gate.is_some());
        blocking(move || {
            let state = log.outline();
            let origin = state.stream.start.unwrap_or_default().max(state.stream.created);
            let in_log = if in_fleet { None } else { target::whole_since(&log, &state)? };
            Ok(match in_log {
                Some(time) => format!("the log's oldest record, from {}", text::time(time)),
                None => {
                    let time = text::time(origin.max(storage::Timestamp::now() - state.retention));
                    format!("the first record that Kinesis has from {time} on")
                }
            })
        })
        .await
    }

    pub fn no_such_cursor(&self, name: &CursorName) -> Error {
        let names: Vec<_> = self.log.state(|state| state.cursors.keys().cloned().collect());
        let hint = text::suggestion(name.as_str(), names.iter().map(CursorName::as_str));
        Error::new(ErrorKind::NotFound, format_args!("there is no cursor {name}{hint}"))
    }
}

/// The move's position in each shard that it concerns. This blocks.
fn locate(
    log: &Log,
    cursor: &CursorName,
    to: &SeekTo,
    target: &Move,
    in_fleet: bool,
) -> Result<BTreeMap<ShardId, Located>> {
    let state = log.state(State::clone);
    let (mut located, whole) = match to {
        SeekTo::Positions(_) => {
            (position::no_later_than_oldest(&state, cursor), target::whole_since(log, &state)?)
        }
        _ => (BTreeMap::new(), None),
    };
    for (id, shard) in &state.shards {
        let place = match (target.shards.get(id), &target.others, to) {
            (Some(place), ..) => place.locate(log, id)?,
            (None, Some(place), _) if in_fleet => place.locate(log, id)?,
            (None, _, SeekTo::Oldest) => storage::LogPosition::at(&shard.trimmed).into(),
            // All that the log has is passed, whatever the two clocks say.
            (None, Some(Place { time, .. }), SeekTo::Latest) => {
                let (index, time) = (shard.tip.index, *time);
                storage::LogPosition { index, mark: None, time, seeking: true }.into()
            }
            (None, Some(place @ Place { at: At::Time, .. }), _) => place.locate(log, id)?,
            _ => continue,
        };
        // Any other target is known to be within reach.
        let is_doubtful = matches!(to, SeekTo::Positions(_))
            && (place.position.mark.is_some() || whole.is_none_or(|it| place.position.time < it));
        let lost_until = place.lost_until.filter(|_| is_doubtful);
        located.insert(id.clone(), Located { lost_until, ..place });
    }
    Ok(located)
}

/// A cursor that skips what the log has deleted would undo the move at once.
fn check_policy(log: &Log, name: &CursorName, located: &BTreeMap<ShardId, Located>) -> Result<()> {
    let policy = log.state(|state| state.cursors.get(name).map(|cursor| cursor.when_full));
    match located.iter().find(|(_, it)| it.is_missing && policy == Some(WhenFull::Skip)) {
        None => Ok(()),
        Some((shard, _)) => Err(Error::invalid(format_args!(
            "the log no longer holds that part of {shard}, and cursor {name} does not refetch \
             because its when_full is skip; move it to `oldest`, or change when_full"
        ))),
    }
}
