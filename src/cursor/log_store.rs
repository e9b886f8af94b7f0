//! Keeping checkpoints in the log itself, and controls in a file beside it.

use std::collections::BTreeMap;
use std::sync::Arc;

use fanlog_storage::{CursorName, Log, LogPosition, ShardId, State, Timestamp, WhenFull};
use futures_util::FutureExt;

use super::assignment::{Assignment, Everything};
use super::control::{Change, Control, ControlFile, Controls};
use super::store::{Answer, CheckpointStore, Intent, Seek, name_is_taken};
use super::table::CursorTable;
use super::target::whole_since;
use crate::error::blocking;
use crate::position::{self, At, Located, Position, SeekPlan, SeekTo, ShardPosition, place};
use crate::{Error, Result};

#[derive(Debug)]
pub(super) struct LogStore {
    log: Arc<Log>,
    table: Arc<CursorTable>,
    file: ControlFile,
    /// It is locked from a change of a control until the file has that change.
    writing: tokio::sync::Mutex<()>,
}

impl LogStore {
    pub async fn open(log: Arc<Log>, table: Arc<CursorTable>, file: ControlFile) -> Result<Self> {
        let mut controls = file.read().await?;
        // A crash can come between deleting a cursor and deleting its control.
        log.state(|state| controls.retain(|name, _| state.cursors.contains_key(name)));
        enforce(&table, &controls);
        Ok(Self { log, table, file, writing: Default::default() })
    }

    /// A change holds even if it cannot be stored: a full disk is a reason to pause.
    async fn set_control(
        &self,
        cursor: &CursorName,
        new: impl FnOnce(Control) -> Control,
    ) -> Result<()> {
        let _writing = self.writing.lock().await;
        let mut controls = self.table.controls();
        let new = new(controls.remove(cursor).unwrap_or_default());
        controls.extend((!new.is_unset()).then(|| (cursor.clone(), new)));
        enforce(&self.table, &controls);
        self.file.write(controls).await
    }
}

fn enforce(table: &CursorTable, controls: &Controls) {
    table
        .enforce(&controls.iter().map(|(name, &control)| (name.clone(), control.into())).collect());
}

impl CheckpointStore for LogStore {
    fn assignment(&self) -> Arc<dyn Assignment> {
        Arc::new(Everything)
    }

    fn has<'a>(&'a self, cursor: &'a CursorName) -> Answer<'a, bool> {
        async { Ok(self.log.state(|state| state.cursors.contains_key(cursor))) }.boxed()
    }

    fn register<'a>(&'a self, _: &'a CursorName, is_new_to_log: bool) -> Answer<'a, bool> {
        async move { Ok(is_new_to_log) }.boxed()
    }

    fn checkpoints<'a>(
        &'a self,
        cursor: &'a CursorName,
    ) -> Answer<'a, Option<BTreeMap<ShardId, ShardPosition>>> {
        let of = |state: &State| state.cursors.get(cursor).map(|_| place::all_of(state, cursor));
        async move { Ok(self.log.state(of)) }.boxed()
    }

    fn seek(&self, seek: Seek) -> Answer<'_, SeekPlan> {
        let (log, cursor, intent) = (self.log.clone(), seek.cursor.clone(), seek.intent);
        let planning = blocking(move || {
            let located = locate(&log, &seek)?;
            check_policy(&log, &seek.cursor, &located)?;
            Ok((SeekPlan::new(&log, &seek.cursor, &located, None)?, located))
        });
        async move {
            let (plan, located) = planning.await?;
            if intent != Intent::Plan {
                self.log.create_cursor(&cursor, None)?;
                self.table.place(&cursor, located)?;
                self.log.sync_cursor(&cursor).await?;
            }
            Ok(plan)
        }
        .boxed()
    }

    fn start_after(
        &self,
        cursor: &CursorName,
        positions: &[Position],
    ) -> Result<BTreeMap<ShardId, Located>> {
        position::start_after(&self.log, cursor, positions)
    }

    fn local_since(&self) -> Result<Option<Timestamp>> {
        whole_since(&self.log, &self.log.outline())
    }

    fn control<'a>(&'a self, cursor: &'a CursorName, change: Change) -> Answer<'a, bool> {
        async move {
            let exists = self.has(cursor).await?;
            if exists {
                self.set_control(cursor, |control| control.with(change)).await?;
            }
            Ok(exists)
        }
        .boxed()
    }

    fn controls(&self) -> Answer<'_, Controls> {
        async { Ok(self.table.controls()) }.boxed()
    }

    fn check_free<'a>(&'a self, cursor: &'a CursorName) -> Answer<'a, ()> {
        async { self.table.check_free(cursor) }.boxed()
    }

    fn rename<'a>(&'a self, cursor: &'a CursorName, new_name: &'a CursorName) -> Answer<'a, ()> {
        async move {
            // Whichever name a crash leaves has the control.
            let control = self.table.control(cursor);
            self.set_control(new_name, |_| control).await?;
            self.log.sync_cursor(cursor).await?;
            let renamed = self.table.rename(cursor, new_name);
            let unused = if matches!(renamed, Ok(true)) { cursor } else { new_name };
            self.log.sync_cursor(unused).await?;
            self.set_control(unused, |_| Control::default()).await?;
            if renamed? { Ok(()) } else { Err(name_is_taken(new_name)) }
        }
        .boxed()
    }

    fn delete<'a>(&'a self, cursor: &'a CursorName) -> Answer<'a, bool> {
        async {
            let existed = self.table.delete(cursor)?;
            if !self.table.control(cursor).is_unset() {
                // The other way round, a crash could leave the cursor without its pause.
                self.log.sync_cursor(cursor).await?;
                self.set_control(cursor, |_| Control::default()).await?;
            }
            Ok(existed)
        }
        .boxed()
    }
}

/// The move's position in each shard that it concerns. This blocks.
fn locate(log: &Log, Seek { cursor, to, target, .. }: &Seek) -> Result<BTreeMap<ShardId, Located>> {
    let state = log.state(|state| state.with_only(Some(cursor)));
    let (mut located, whole) = match to {
        SeekTo::Positions(_) => {
            (position::no_later_than_oldest(&state, cursor), whole_since(log, &state)?)
        }
        _ => (BTreeMap::new(), None),
    };
    for (id, shard) in &state.shards {
        let place = match (target.shards.get(id), &target.others, to) {
            (Some(place), ..) => place.locate(log, id)?,
            (
                None,
                Some(ShardPosition { at: At::Start, .. }),
                SeekTo::Oldest | SeekTo::TrimHorizon,
            ) => LogPosition::at(&shard.trimmed).into(),
            // All that the log has is passed, whatever the two clocks say.
            (None, Some(ShardPosition { time, .. }), SeekTo::Latest) => {
                let (index, time) = (shard.tip.index, *time);
                LogPosition { index, mark: None, time, seeking: true }.into()
            }
            (None, Some(place @ ShardPosition { at: At::Time, .. }), _) => place.locate(log, id)?,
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
