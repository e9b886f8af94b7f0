//! A cursor's options, and opening it.

use std::sync::Arc;

use fanlog_storage::{CursorName, Visibility, WhenFull};

use super::context::{Context, OnGap, Options};
use super::scheduler::Scheduler;
use super::{Cursor, Holder, KeepAlive, Registry};
use crate::error::blocking;
use crate::position::{Position, SeekTo};
use crate::reader::{Group, OnHole, ReadOptions};
use crate::record::{Aggregates, Limit};
use crate::transform::{Decode, Filter, Selection};
use crate::{Error, Result};

/// Opens a [`Cursor`]; see [`Consumer::cursor`](crate::Consumer::cursor).
#[derive(Debug)]
#[must_use]
pub struct CursorBuilder {
    registry: Arc<Registry>,
    consumer: KeepAlive,
    name: String,
    options: Options,
    visibility: Visibility,
    aggregates: Aggregates,
    filters: Vec<Filter>,
    /// How its holder decodes records, and the most that one may expand to.
    decode: Option<(Decode, usize)>,
    when_full: Option<WhenFull>,
    start: Option<SeekTo>,
    positions: Option<Vec<Position>>,
    holder: Holder,
}

impl CursorBuilder {
    pub(crate) fn new(registry: Arc<Registry>, consumer: KeepAlive, name: String) -> Self {
        let limit = Limit { records: 10_000, bytes: 4 << 20 };
        Self {
            registry,
            consumer,
            name,
            options: Options { on_gap: OnGap::default(), limit, window: None },
            visibility: Visibility::Admitted,
            aggregates: Aggregates::default(),
            filters: Vec::new(),
            decode: None,
            when_full: None,
            start: None,
            positions: None,
            holder: Holder::Library,
        }
    }

    pub(crate) fn held_by(mut self, holder: Holder) -> Self {
        self.holder = holder;
        self
    }

    /// For a holder that has several of a shard's batches in flight; see [`Options::window`]. One
    /// that decodes has a part of the memory for that.
    pub(crate) fn window(mut self, records: usize, decode: Option<(Decode, usize)>) -> Self {
        (self.options.window, self.decode) = (Some(records), decode);
        self
    }

    /// Whether to deliver records as soon as the log has taken them, which is the default. If the
    /// process dies before their sync, they are fetched from Kinesis and delivered again.
    ///
    /// With `false` the cursor sees a record only once it is synced. While such a cursor is open
    /// the log syncs as often as records come, which can use up a cloud disk's operations.
    pub fn unsynced(mut self, unsynced: bool) -> Self {
        self.visibility = if unsynced { Visibility::Admitted } else { Visibility::Synced };
        self
    }

    /// What to do with aggregated records. The default is to expand them.
    pub fn aggregates(mut self, aggregates: Aggregates) -> Self {
        self.aggregates = aggregates;
        self
    }

    /// Delivers only the records that this filter, or another of up to ten, admits. The cursor moves
    /// past the rest. Filters see an aggregate's inner records, and in a processor the decoded data.
    pub fn filter(mut self, filter: Filter) -> Self {
        self.filters.push(filter);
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
        self.options.limit.records = records;
        self
    }

    /// The most bytes of data and keys in a batch, unless it is one record; 4 MiB by default.
    pub fn max_batch_bytes(mut self, bytes: usize) -> Self {
        self.options.limit.bytes = bytes;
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
    /// the cursor has another holder; a position is from another stream; or the log has failed.
    pub async fn open(self) -> Result<Cursor> {
        let Self { registry, name, options, when_full, start, positions, .. } = self;
        let name: CursorName = name.parse()?;
        if options.limit.records == 0 {
            return Err(Error::invalid("max_batch_records is 0; a batch has at least 1 record"));
        }
        let selection = Selection::new(self.filters, self.decode)?;
        let store = registry.store()?;
        if let Some(start) = start.or_else(|| registry.table.start(&name)) {
            registry.declare(&name, start, when_full).await?;
        }
        let is_new_to_log = positions.is_none() && !registry.has(&name);
        let (asked, cursor) = (store.clone(), name.clone());
        let imported = match positions {
            Some(positions) => blocking(move || asked.start_after(&cursor, &positions)).await?,
            None => Default::default(),
        };
        let control = registry.table.watch_control(&name);
        let scheduler = registry.table.hold(&name, self.holder, || {
            registry.log().create_cursor(&name, when_full)?;
            let read_options = ReadOptions {
                visibility: self.visibility,
                aggregates: self.aggregates,
                on_hole: OnHole::AsStored(name.clone()),
                until: None,
                goes_by_fleet: false,
                decodes: self.decode.is_some(),
            };
            let readers = Group::new(registry.source.clone(), read_options);
            if !selection.changes_nothing() {
                readers.selection.get_or_init(|| selection.into());
            }
            let context =
                Context::new(name.clone(), options, readers, store.assignment(), control, None);
            let scheduler = Scheduler::new(context);
            scheduler.place(imported).map(|()| scheduler)
        })?;
        let cursor = Cursor { scheduler, _consumer: self.consumer };
        cursor.flush().await?;
        let is_new = store.register(&name, is_new_to_log).await?;
        // A first record that is damaged is for `recv` to report.
        if is_new && let Ok(oldest) = registry.describe_oldest().await {
            tracing::info!(cursor = %name, "a new cursor starts at {oldest}");
        }
        tracing::debug!(cursor = %name, "opened a cursor");
        Ok(cursor)
    }
}
