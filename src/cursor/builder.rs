//! A cursor's options, and opening it.

use std::any::Any;
use std::sync::Arc;

use fanlog_storage::{CursorName, Visibility, WhenFull};
use parking_lot::Mutex;

use super::engine::Engine;
use super::{Core, Cursor, Registry, SeekTo};
use crate::error::blocking;
use crate::position::{self, Position};
use crate::record::Aggregates;
use crate::{Error, Result};

/// What a cursor does when it reaches a [`Gap`](crate::Gap).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum OnGap {
    /// Gives an error for that shard until the gap is accepted.
    #[default]
    Stop,
    /// Logs a warning and goes on.
    Continue,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Options {
    pub visibility: Visibility,
    pub aggregates: Aggregates,
    pub on_gap: OnGap,
    pub max_records: usize,
    pub max_bytes: usize,
    /// Whether it gives leases in place of batches.
    pub leasing: bool,
}

/// Opens a [`Cursor`]; see [`Consumer::cursor`](crate::Consumer::cursor).
#[derive(Debug)]
#[must_use]
pub struct CursorBuilder {
    registry: Arc<Registry>,
    owner: Arc<dyn Any + Send + Sync>,
    name: String,
    options: Options,
    when_full: Option<WhenFull>,
    start: Option<SeekTo>,
    positions: Option<Vec<Position>>,
}

impl CursorBuilder {
    pub(crate) fn new(
        registry: Arc<Registry>,
        owner: Arc<dyn Any + Send + Sync>,
        name: String,
    ) -> Self {
        let options = Options {
            visibility: Visibility::Admitted,
            aggregates: Aggregates::default(),
            on_gap: OnGap::default(),
            max_records: 10_000,
            max_bytes: 4 << 20,
            leasing: false,
        };
        Self { registry, owner, name, options, when_full: None, start: None, positions: None }
    }

    pub(crate) fn leasing(mut self) -> Self {
        self.options.leasing = true;
        self
    }

    /// Whether to deliver records as soon as the log has taken them, which is the default. If the
    /// process dies before their sync, they are fetched from Kinesis and delivered again.
    ///
    /// With `false` the cursor sees a record only once it is synced. While such a cursor is open
    /// the log syncs as often as records come, which can use up a cloud disk's operations.
    pub fn unsynced(mut self, unsynced: bool) -> Self {
        self.options.visibility = if unsynced { Visibility::Admitted } else { Visibility::Synced };
        self
    }

    /// What to do with aggregated records. The default is to expand them.
    pub fn aggregates(mut self, aggregates: Aggregates) -> Self {
        self.options.aggregates = aggregates;
        self
    }

    /// What to do at a gap. The default is to stop.
    pub fn on_gap(mut self, on_gap: OnGap) -> Self {
        self.options.on_gap = on_gap;
        self
    }

    /// What happens when this cursor holds back a full log. It is stored with the cursor, and so
    /// also holds while the cursor is closed. A new cursor's is [`WhenFull::Refetch`].
    pub fn when_full(mut self, when_full: WhenFull) -> Self {
        self.when_full = Some(when_full);
        self
    }

    /// The most records in a batch; 10,000 by default. A batch never waits to be filled.
    pub fn max_batch_records(mut self, records: usize) -> Self {
        self.options.max_records = records;
        self
    }

    /// The most bytes of data in a batch, unless it is one record; 4 MiB by default.
    pub fn max_batch_bytes(mut self, bytes: usize) -> Self {
        self.options.max_bytes = bytes;
        self
    }

    /// Where the cursor starts if it is new. One that exists stays where it is.
    pub fn start_from(mut self, start: SeekTo) -> Self {
        self.start = Some(start);
        self
    }

    /// Starts after these positions, in place of the cursor's own.
    ///
    /// Store [`Batch::position`](super::Batch::position) by shard in the transaction that applies
    /// the batch, and pass all that you stored here: each record then takes effect exactly once.
    /// A shard without a position starts no later than its oldest record in the log, unless one
    /// of its descendants has a position. A position that is ahead of the log waits for it.
    pub fn start_after(mut self, positions: impl IntoIterator<Item = Position>) -> Self {
        self.positions = Some(positions.into_iter().collect());
        self
    }

    /// Opens the cursor. A new one starts by default at the log's oldest record, and is durable on
    /// return.
    /// In a fleet it starts at the oldest record that Kinesis holds from the fleet's start on.
    ///
    /// # Errors
    ///
    /// The name is not 1 to 64 letters, digits, `_`, `.` or `-` starting with a letter or digit;
    /// the cursor has another holder; a position is from another stream, or from before the time
    /// at which this log starts; or the log has failed.
    pub async fn open(self) -> Result<Cursor> {
        let Self { registry, owner, name, options, when_full, start, positions } = self;
        let name: CursorName = name.parse()?;
        if options.max_records == 0 {
            return Err(Error::invalid("max_batch_records is 0; a batch has at least 1 record"));
        }
        let keeper = registry.keeper()?;
        if let Some(start) = start.or_else(|| registry.starts.lock().get(&name).cloned()) {
            registry.declare(&name, start, when_full).await?;
        }
        let is_new_here = positions.is_none() && !registry.has(&name);
        let (log, cursor) = (registry.log.clone(), name.clone());
        let imported = match positions {
            Some(_) if keeper.is_some() => {
                let why = "start_after cannot be used with a lease table, because shards come to a \
                           worker while its cursor is open; use Consumer::seek";
                return Err(Error::invalid(why));
            }
            Some(positions) => {
                Some(blocking(move || position::start_after(&log, &cursor, &positions)).await?)
            }
            None => None,
        };
        let core = registry.hold(&name, || {
            registry.log.create_cursor(&name, when_full)?;
            let mut engine = Engine::new(name.clone(), options, registry.clone());
            if let Some(imported) = imported {
                engine.place(imported)?;
            }
            let stream = registry.log.state(|state| Arc::new(state.stream.clone()));
            let (name, registry) = (name.clone(), registry.clone());
            Ok(Core { name, stream, registry, engine: Mutex::new(engine) })
        })?;
        let cursor = Cursor { core, _owner: owner };
        cursor.flush().await?;
        let is_new = match keeper {
            Some(keeper) => keeper.enrol(&name).await?,
            None => is_new_here,
        };
        // A first record that is damaged is for `recv` to report.
        if is_new && let Ok(oldest) = registry.describe_oldest().await {
            tracing::info!(cursor = %name, "a new cursor starts at {oldest}");
        }
        tracing::debug!(cursor = %name, "opened a cursor");
        Ok(cursor)
    }
}
