//! Running a handler on a cursor, with retries, lanes and dead letters.
//!
//! ```
//! # #[cfg(feature = "sim")]
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let kinesis = fanlog::sim::Simulator::builder().start().await?;
//! # kinesis.create_stream("orders", 1)?.put("user-7", "2 apples")?;
//! # let (config, dir) = (kinesis.sdk_config(), tempfile::tempdir()?);
//! # let consumer = fanlog::Consumer::builder("orders", dir.path()).aws_config(&config).start().await?;
//! # static BILLED: tokio::sync::Notify = tokio::sync::Notify::const_new();
//! # async fn bill(_: &[u8]) -> std::io::Result<()> { BILLED.notify_one(); Ok(()) }
//! # let clone = consumer.clone();
//! # tokio::spawn(async move { BILLED.notified().await; clone.shutdown().await });
//! use fanlog::processor::{Call, Failure, OnExhausted};
//!
//! let billing = consumer.processor("billing").parallelism(8).max_attempts(5);
//! let billing = billing.on_exhausted(OnExhausted::DeadLetter).open().await?;
//! billing
//!     .run(|call: Call| async move {
//!         for (index, record) in call.records().enumerate() {
//!             bill(record.data()).await.map_err(|error| Failure::at(index, error))?;
//!         }
//!         Ok(())
//!     })
//!     .await?;
//! # Ok(()) }
//! # #[cfg(not(feature = "sim"))] fn main() {}
//! ```
//!
//! 1. A record is finished when the handler has succeeded on it, when it is synced as a dead
//!    letter, or when it is skipped by choice. The cursor moves only over finished records.
//! 2. A key's records are in one lane at a time, and a lane makes one call at a time.
//! 3. A failure holds up its own lane, and its shard once that has read ahead as far as it may.

mod attempt;
mod builder;
mod call;
mod dead_letters;
#[cfg(feature = "cli")]
pub(crate) mod kcl;
#[cfg(feature = "cli")]
pub(crate) mod lambda_event;
mod lane;
mod long_calls;
mod plan;
mod rate;
mod running;
mod shard;
mod slots;
mod stuck;
#[cfg(feature = "cli")]
pub(crate) mod webhook;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "cli")]
pub(crate) use builder::Rules;
pub use builder::{OnExhausted, ProcessorBuilder};
pub use call::{Call, Failure};
#[cfg(feature = "cli")]
pub(crate) use dead_letters::is_id as is_dead_letter_id;
pub use dead_letters::{DeadLetter, DeadLetters};
use fanlog_storage::{CursorName, ShardId};
use foldhash::HashMap;
use futures_util::FutureExt;
use lane::Lane;
use running::Running;
use shard::Shard;
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::cursor::{Phase, Reins};
use crate::{Consumer, Cursor, Error, ErrorKind, Result};

/// Makes the workers of one processor.
pub(crate) trait Adapter: Send + Sync + 'static {
    type Worker: Worker;

    /// `reins` is `None` when dead letters are redriven.
    fn worker(&self, shard: &ShardId, reins: Option<Reins>) -> Self::Worker;
}

/// The handler, as one lane sees it.
pub(crate) trait Worker: Send + 'static {
    /// Whether it acknowledges by itself. A success then only releases the call's records, and
    /// after a failure all that is not acknowledged comes again. It keeps its own deadlines too.
    const CHECKPOINTS: bool = false;

    /// Gets one that checkpoints ready for a call, unless it is. A failure here is no record's.
    fn start(&mut self) -> impl Future<Output = Result<(), Failure>> + Send {
        async { Ok(()) }
    }

    fn handle(&mut self, call: Call) -> impl Future<Output = Result<(), Failure>> + Send;

    /// The shard has ended. Success acknowledges all of it.
    fn end(&mut self) -> impl Future<Output = Result<(), Failure>> + Send {
        async { Ok(()) }
    }

    /// The processor is stopping. Fails if records are left unacknowledged.
    fn stop(&mut self) -> impl Future<Output = Result<(), Failure>> + Send {
        async { Ok(()) }
    }

    /// Resolves if it fails between calls. It must be cancel-safe.
    fn died(&mut self) -> impl Future<Output = Failure> + Send {
        std::future::pending()
    }

    /// After how long without records it is to get a call with none.
    fn wants_empty_calls(&self) -> Option<Duration> {
        None
    }

    /// It has failed, or a call was cut short.
    fn reset(&mut self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// An async function as an adapter, and as each of its workers.
struct Function<F>(Arc<F>);

impl<F, Done> Adapter for Function<F>
where
    F: Fn(Call) -> Done + Send + Sync + 'static,
    Done: Future<Output = Result<(), Failure>> + Send,
{
    type Worker = Self;

    fn worker(&self, _: &ShardId, _: Option<Reins>) -> Self {
        Self(self.0.clone())
    }
}

impl<F, Done> Worker for Function<F>
where
    F: Fn(Call) -> Done + Send + Sync + 'static,
    Done: Future<Output = Result<(), Failure>> + Send,
{
    async fn handle(&mut self, call: Call) -> Result<(), Failure> {
        (self.0)(call).await
    }
}

/// An open cursor, and the rules for running a handler on it; see [`Consumer::processor`].
pub struct Processor {
    consumer: Consumer,
    cursor: Cursor,
    running: Arc<Running>,
}

impl Processor {
    /// Calls `handler` until the consumer is shut down or, offline, the log's end.
    ///
    /// Shards, and the lanes of a shard, call it at the same time. An error, a panic and a timeout
    /// are all failures of that call. The timeout can cut a call short only where it awaits.
    ///
    /// # Errors
    ///
    /// Ingest or the log has failed for good or, offline, a gap or damage keeps a shard from its
    /// end. The handler's failures are not errors: they show in [`Consumer::status`].
    ///
    /// # Cancel safety
    ///
    /// Dropping the future stops the calls in progress, whose records then come again.
    pub async fn run<F, Done>(self, handler: F) -> Result<()>
    where
        F: Fn(Call) -> Done + Send + Sync + 'static,
        Done: Future<Output = Result<(), Failure>> + Send,
    {
        self.run_adapter(Function(Arc::new(handler))).await
    }

    pub(crate) async fn run_adapter(self, adapter: impl Adapter) -> Result<()> {
        let Self { consumer, mut cursor, running } = self;
        let (adapter, rules) = (Arc::new(adapter), running.rules);
        let redriving = adapter.clone();
        running.set_redrive(Box::new(move |shard, call| {
            attempt::redrive(redriving.worker(shard, None), call, rules).boxed()
        }));
        let _attachment = consumer.attachments().attach(cursor.name(), running.clone());

        let mut lanes = JoinSet::new();
        let result = feed(&consumer, &mut cursor, &running, &*adapter, &mut lanes).await;
        running.stopping.cancel();
        let stopped = async { while lanes.join_next().await.is_some() {} };
        if tokio::time::timeout(rules.shutdown_grace, stopped).await.is_err() {
            tracing::warn!(processor = %running.name, "calls were cut short; their records will come again");
        }
        lanes.shutdown().await;
        result
    }
}

impl Consumer {
    /// The processor called `name`, which someone needs in order to do `deed`.
    fn running(&self, name: &CursorName, deed: &str) -> Result<Arc<Running>> {
        self.attachments().get(name.as_str()).ok_or_else(|| {
            if !self.registry().has(name) {
                return self.registry().no_such_cursor(name);
            }
            let message = format_args!("processor {name} is not running; start it, then {deed}");
            Error::new(ErrorKind::Unavailable, message)
        })
    }
}

/// Hands each lease to its shard, and starts a shard's lanes at its first.
async fn feed(
    consumer: &Consumer,
    cursor: &mut Cursor,
    running: &Arc<Running>,
    adapter: &impl Adapter,
    lanes: &mut JoinSet<Result<()>>,
) -> Result<()> {
    let mut shards = HashMap::<ShardId, Arc<Shard>>::default();
    // What stops a shard: a gap, by its shard, or damage.
    let mut obstacles = HashMap::<Option<String>, Error>::default();
    loop {
        let lease = tokio::select! {
            lease = cursor.lease() => lease,
            Some(ended) = lanes.join_next() => {
                ended.map_err(Error::task)??;
                shards.retain(|_, shard| !shard.is_over());
                continue;
            }
        };
        match lease {
            Ok(Some(lease)) if lease.reins.tenure.is_ending() => {}
            Ok(Some(lease)) => {
                let reins = &lease.reins;
                if shards.get(&reins.shard).is_some_and(|it| it.reins.tenure.is_ending()) {
                    shards.remove(&reins.shard);
                }
                obstacles.retain(|shard, _| shard.as_deref() != Some(reins.shard.as_str()));
                let count = shards.len() + usize::from(!shards.contains_key(&reins.shard));
                let shard = shards.entry(reins.shard.clone()).or_insert_with(|| {
                    let shard = Arc::new(Shard::new(reins.clone(), running.rules, running.stopping.child_token()));
                    for number in 0..running.rules.parallelism {
                        let worker = adapter.worker(&reins.shard, Some(reins.clone()));
                        let lane = Lane::new(running.clone(), shard.clone(), number, worker);
                        let span = tracing::info_span!("processor", name = %running.name, shard = %reins.shard);
                        lanes.spawn(lane.run().instrument(span));
                    }
                    shard
                });
                shard.push(lease, count);
            }
            Ok(None) => {
                let is_offline = matches!(consumer.registry().phase(), Phase::Offline);
                return obstacles.into_values().find(|_| is_offline).map_or(Ok(()), Err);
            }
            // These stop one shard, until someone deals with them.
            Err(error) if matches!(error.kind(), ErrorKind::Gap | ErrorKind::Damaged) => {
                running.note_cursor_error(&error);
                obstacles.insert(error.gap().map(|gap| gap.shard_id.clone()), error);
            }
            Err(error) => return Err(error),
        }
    }
}

impl fmt::Debug for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Processor").field(&self.cursor.name()).finish()
    }
}
