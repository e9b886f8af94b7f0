//! Setting a processor up.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::dead_letters::DeadLetter;
use super::forward::Forward;
use super::options::{OnExhausted, ProcessorOptions};
use super::state::ProcessorState;
use super::{Failure, Processor, Processors};
use crate::cursor::control::{Change, HandlerId};
use crate::cursor::{CursorBuilder, Holder};
use crate::transform::Decode;
use crate::{Error, Host, Result};

/// A shard always gets one batch, whatever the others have taken, so batches are small.
const BATCH_BYTES: usize = 256 << 10;
const BATCH_RECORDS: usize = 2000;

/// Opens a [`Processor`]; see [`Consumer::processor`](crate::Consumer::processor).
#[must_use]
pub struct ProcessorBuilder {
    processors: Arc<Processors>,
    cursor: CursorBuilder,
    host: Host,
    pub(crate) options: ProcessorOptions,
    pub(crate) handler: HandlerId,
    pub(crate) forwards: Vec<Forward>,
    /// Has it finish its calls and stop, while the consumer goes on.
    pub(crate) stop: CancellationToken,
}

impl ProcessorBuilder {
    pub(crate) fn new(processors: Arc<Processors>, cursor: CursorBuilder, host: Host) -> Self {
        Self {
            processors,
            cursor,
            host,
            options: ProcessorOptions::default(),
            handler: HandlerId::default(),
            forwards: Vec::new(),
            stop: CancellationToken::new(),
        }
    }

    /// Sets the cursor's own options. Its batch sizes have no effect here.
    pub fn cursor(mut self, configure: impl FnOnce(CursorBuilder) -> CursorBuilder) -> Self {
        self.cursor = configure(self.cursor);
        self
    }

    /// The most records in a call; 100 by default, and at most 10,000.
    pub fn max_batch_records(mut self, records: usize) -> Self {
        self.options.max_batch_records = records;
        self
    }

    /// The most bytes of data and keys in a call, unless it is one record; 4 MiB by default.
    pub fn max_batch_bytes(mut self, bytes: usize) -> Self {
        self.options.max_batch_bytes = bytes;
        self
    }

    /// How long a record may wait for a call to fill; by default not at all, and at most 5 min.
    pub fn batch_window(mut self, window: Duration) -> Self {
        self.options.batch_window = window;
        self
    }

    /// How long a call may take; 60 s by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = timeout;
        self
    }

    /// The delay before the first retry; 100 ms by default. It then doubles each time, and is less
    /// up to half for jitter.
    pub fn first_backoff(mut self, delay: Duration) -> Self {
        self.options.first_backoff = delay;
        self
    }

    /// The longest delay before a retry; 30 s by default.
    pub fn max_backoff(mut self, delay: Duration) -> Self {
        self.options.max_backoff = delay;
        self
    }

    /// How often the same records are tried, the first time included. By default there is no end.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.options.max_attempts = Some(attempts);
        self
    }

    /// Records that fail are not tried again once they are this old, counted from their arrival in
    /// Kinesis. However old it is, every record is tried once.
    pub fn max_record_age(mut self, age: Duration) -> Self {
        self.options.max_record_age = Some(age);
        self
    }

    /// Splits a call that fails in two, again and again, until the bad record is alone. The splits
    /// cost no attempts.
    pub fn bisect(mut self, bisect: bool) -> Self {
        self.options.bisect = bisect;
        self
    }

    /// What happens after the last attempt. The default is to stop that shard.
    pub fn on_exhausted(mut self, on_exhausted: OnExhausted) -> Self {
        self.options.on_exhausted = on_exhausted;
        self
    }

    /// How many calls a shard makes at once; 1 by default, and at most 256. Each partition key
    /// stays in order.
    pub fn parallelism(mut self, lanes: usize) -> Self {
        self.options.parallelism = lanes;
        self
    }

    /// The most records that the handler gets a second, over all shards and with retries and
    /// redrives counted. Processors of one name on a [`Host`] share it.
    ///
    /// A call then has at most that many. By default there is no limit;
    /// [`Consumer::limit_processor`](crate::Consumer::limit_processor) changes it while the processor runs.
    pub fn max_records_per_second(mut self, records: u32) -> Self {
        self.options.max_records_per_second = Some(records);
        self
    }

    /// Decodes each record's data. One that does not decode is exhausted at once, and alone.
    pub fn decode(mut self, decode: Decode) -> Self {
        self.options.decode = Some(decode);
        self
    }

    /// The most that one record may decode to; 16 MiB by default.
    pub fn max_decoded_bytes(mut self, bytes: usize) -> Self {
        self.options.max_decoded_bytes = bytes;
        self
    }

    /// The disk that dead letters may take; 1 GiB by default. At this limit the shard waits.
    pub fn max_dead_letter_bytes(mut self, bytes: u64) -> Self {
        self.options.max_dead_letter_bytes = bytes;
        self
    }

    /// Also hands each dead letter to `forward`, again and again until that succeeds, before the
    /// cursor passes it. This is for machines whose disk is temporary.
    pub fn forward_dead_letters<Done>(
        mut self,
        forward: impl Fn(DeadLetter) -> Done + Send + Sync + 'static,
    ) -> Self
    where
        Done: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.forwards = vec![Forward::new("its destination".into(), forward)];
        self
    }

    /// How long calls in progress may go on after a shutdown begins; 10 s by default.
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.options.shutdown_grace = grace;
        self
    }

    /// Opens the cursor, which from then on is refused to the HTTP API's clients; see
    /// [`Consumer::disown_cursor`](crate::Consumer::disown_cursor).
    ///
    /// # Errors
    ///
    /// A setting is out of range or can have no effect, or the cursor cannot be
    /// [opened](CursorBuilder::open).
    pub async fn open(self) -> Result<Processor> {
        let Self { processors, cursor, host, options, handler, forwards, stop } = self;
        options
            .check(!forwards.is_empty())
            .map_err(|(name, why)| Error::invalid(format_args!("{name} {why}")))?;
        // One lane needs only its next call at hand. Several read on past a lane that is slow.
        let window = if options.parallelism == 1 { options.max_batch_records } else { usize::MAX };
        let cursor = cursor.max_batch_records(BATCH_RECORDS).max_batch_bytes(BATCH_BYTES);
        let cursor = cursor.held_by(Holder::Processor);
        let cursor = cursor.window(window.saturating_mul(2), options.decoding()).open().await?;
        let store = processors.dead_letters.store(cursor.name().parse()?);
        processors.registry.note_owner(&store.cursor, Change::Own(handler)).await;
        let failures = processors.registry.table.failures(&store.cursor);
        let (pace, stop) = (host.pace_of(&store.cursor), stop.child_token());
        let processor =
            ProcessorState::new(cursor.template(), store, failures, options, pace, forwards, stop);
        Ok(Processor { processors, cursor, processor: processor.into(), made_way: None })
    }
}

impl fmt::Debug for ProcessorBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProcessorBuilder").field("rules", &self.options).finish_non_exhaustive()
    }
}
