//! All of a consumer's cursors, open or not: creating, moving and deleting them.
//!
//! 1. A seek's target is checked, or refused. It is never clamped.
//! 2. A seek leaves no child ahead of a parent that is to be read, so each key stays in order.
//! 3. All of a seek takes effect at once.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use fanlog_storage::{CursorName, Log, Timestamp, WhenFull};

use super::control::{Change, ControlFile};
use super::log_store::LogStore;
use super::store::{CheckpointStore, Intent, Seek, exists_already, name_is_taken};
use super::table::CursorTable;
use super::target;
use crate::error::blocking;
use crate::position::{Move, SeekPlan, SeekTo};
use crate::reader::{Phase, Source};
use crate::{Error, ErrorKind, Result, text};

#[derive(Debug)]
pub(crate) struct Registry {
    pub source: Arc<Source>,
    pub table: Arc<CursorTable>,
    store: OnceLock<Result<Arc<dyn CheckpointStore>>>,
}

impl Registry {
    pub fn new(source: Arc<Source>) -> Arc<Self> {
        let table = CursorTable::new(source.log.clone()).into();
        Arc::new(Self { source, table, store: OnceLock::new() })
    }

    /// Keeps checkpoints there, or says why they are out of reach. This or the next comes before any
    /// use of a cursor.
    pub fn set_store(&self, store: Result<Arc<dyn CheckpointStore>>) {
        self.store.get_or_init(|| store);
    }

    /// Keeps checkpoints in the log, and controls beside it.
    pub async fn store_in(&self, data_dir: &Path) -> Result<()> {
        let store =
            LogStore::open(self.log().clone(), self.table.clone(), ControlFile::of(data_dir));
        self.set_store(Ok(Arc::new(store.await?)));
        Ok(())
    }

    pub fn store(&self) -> Result<Arc<dyn CheckpointStore>> {
        let unset = || Err(Error::new(ErrorKind::Internal, "the cursors have no store"));
        self.store.get().cloned().unwrap_or_else(unset)
    }

    pub fn log(&self) -> &Arc<Log> {
        &self.source.log
    }

    pub fn phase(&self) -> Phase {
        self.source.phase()
    }

    /// Tells every cursor. A shutdown is final.
    pub fn set_phase(&self, next: Phase) {
        let mut phase = self.source.phase.lock();
        if !matches!(*phase, Phase::ShutDown) {
            *phase = next;
        }
        drop(phase);
        self.table.wake_all();
    }

    /// Whether the log has such a cursor.
    pub fn has(&self, name: &CursorName) -> bool {
        self.when_full(name).is_some()
    }

    pub fn when_full(&self, name: &CursorName) -> Option<WhenFull> {
        self.log().state(|state| Some(state.cursors.get(name)?.when_full))
    }

    pub fn no_such_cursor(&self, name: &CursorName) -> Error {
        let names: Vec<_> = self.log().state(|state| state.cursors.keys().cloned().collect());
        let hint = text::suggestion(name.as_str(), names.iter().map(CursorName::as_str));
        Error::new(ErrorKind::NotFound, format_args!("there is no cursor {name}{hint}"))
    }

    pub async fn control(&self, name: &CursorName, change: Change) -> Result<()> {
        if !self.store()?.control(name, change).await? {
            return Err(self.no_such_cursor(name));
        }
        match change {
            Change::Pause(true) => tracing::info!(cursor = %name, "paused a cursor"),
            Change::Pause(false) => tracing::info!(cursor = %name, "resumed a cursor"),
            Change::Limit(Some(per_second)) => {
                tracing::info!(cursor = %name, per_second, "limited a cursor's rate")
            }
            Change::Limit(None) => tracing::info!(cursor = %name, "lifted a cursor's limit"),
            Change::Disown => tracing::info!(cursor = %name, "a cursor no longer has an owner"),
            Change::Own(_) | Change::Kcl(_) => {}
        }
        Ok(())
    }

    /// Stores whose a cursor is, unless that is known. A processor must run on a full disk too, so a
    /// failure is only logged.
    pub async fn note_owner(&self, name: &CursorName, change: Change) {
        let known = self.table.control(name);
        if known.with(change) != known
            && let Err(error) = self.control(name, change).await
        {
            tracing::warn!(cursor = %name, "cannot store whose cursor this is: {error}");
        }
    }

    /// Fails unless the one exists and the other does not.
    pub async fn check_rename(&self, name: &CursorName, new_name: &CursorName) -> Result<()> {
        let store = self.store()?;
        let is_at = |gap: &fanlog_storage::Gap| gap.cursor.as_ref() == Some(name) && !gap.accepted;
        match (store.has(name).await?, store.has(new_name).await?) {
            (false, _) => Err(self.no_such_cursor(name)),
            (_, true) => Err(name_is_taken(new_name)),
            _ if self.source.log.state(|state| state.gaps.values().any(is_at)) => {
                Err(Error::invalid(format_args!(
                    "cursor {name} is at a gap of its own; see `fanlog gaps list`, and accept it first"
                )))
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn resolve(&self, to: &SeekTo) -> Result<Move> {
        let store = self.store()?;
        target::resolve(&self.source, to, Arc::new(move || store.local_since())).await
    }

    /// Fails unless all records from `time` on can be read. Gives the time to read from.
    pub async fn reachable(&self, time: Timestamp) -> Result<Timestamp> {
        let store = self.store()?;
        target::reachable(&self.source, time, Arc::new(move || store.local_since())).await
    }

    pub async fn seek(&self, name: &CursorName, to: SeekTo, intent: Intent) -> Result<SeekPlan> {
        let store = self.store()?;
        let exists = store.has(name).await?;
        match intent {
            Intent::Move if !exists => return Err(self.no_such_cursor(name)),
            Intent::Create if exists => return Err(exists_already(name)),
            _ => {}
        }
        let target = self.resolve(&to).await?;
        let destination = match &to {
            _ if intent == Intent::Plan => String::new(),
            SeekTo::Oldest => self.describe_oldest().await.unwrap_or("the oldest record".into()),
            SeekTo::TrimHorizon => "the oldest record that the log or Kinesis holds".into(),
            SeekTo::Record { shard_id, sequence_number } => {
                format!("record {sequence_number} of {shard_id}")
            }
            SeekTo::Positions(_) => "imported positions".into(),
            _ => target.others.iter().map(|place| text::time(place.time).to_string()).collect(),
        };
        let plan = store.seek(Seek { cursor: name.clone(), to, target, intent }).await?;
        let SeekPlan { replayed, skipped, .. } = plan;
        match intent {
            Intent::Plan => {}
            Intent::Move => {
                self.table.note_moved(name);
                tracing::info!(cursor = %name, replayed, skipped, "moved a cursor to {destination}")
            }
            Intent::Create => {
                tracing::info!(cursor = %name, "a new cursor starts at {destination}")
            }
        }
        Ok(SeekPlan { exists, ..plan })
    }

    /// Creates a cursor at `from` unless it exists, and does not open it.
    pub async fn declare(
        &self,
        name: &CursorName,
        from: SeekTo,
        when_full: Option<WhenFull>,
    ) -> Result<()> {
        let store = self.store()?;
        if !store.has(name).await?
            && let Err(error) = self.seek(name, from, Intent::Create).await
            // Someone else may have been first.
            && !store.has(name).await?
        {
            return Err(error.context(format_args!("cannot create cursor {name}")));
        }
        Ok(self.log().create_cursor(name, when_full)?)
    }

    /// Where a cursor starts by default, in words and with its time.
    pub(super) async fn describe_oldest(&self) -> Result<String> {
        let (store, stream) = (self.store()?, &self.source.stream);
        Ok(match blocking(move || store.local_since()).await? {
            Some(time) => format!("the log's oldest record, from {}", text::time(time)),
            None => {
                let horizon = Timestamp::now() - self.log().state(|state| state.retention);
                let time = stream.start.unwrap_or_default().max(stream.created).max(horizon);
                format!("the first record that Kinesis has from {} on", text::time(time))
            }
        })
    }
}
