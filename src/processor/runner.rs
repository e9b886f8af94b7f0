//! A processor's own task: it takes batches from the cursor, and starts each shard's lanes.

use std::fmt;
use std::sync::Arc;

use fanlog_storage::ShardId;
use foldhash::HashMap;
use futures_util::FutureExt;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::call::{Call, Failure};
use super::handler::{Function, Handler};
use super::lane::Lane;
use super::queue::ShardQueue;
use super::running::Running;
use super::session::{Session, guarded};
use super::table::{Entry, Processors};
use crate::cursor::{Claim, Cursor, Delivery};
use crate::reader::Phase;
use crate::{Error, ErrorKind, Result};

/// An open cursor, and the rules for running a handler on it; see
/// [`Consumer::processor`](crate::Consumer::processor).
pub struct Processor {
    pub(super) processors: Arc<Processors>,
    pub(super) cursor: Cursor,
    pub(super) running: Arc<Running>,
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
    /// end. The handler's failures are not errors: they show in [status](crate::Consumer::status).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future stops the calls in progress, whose records then come again.
    pub async fn run<F, Done>(self, handler: F) -> Result<()>
    where
        F: Fn(Call) -> Done + Send + Sync + 'static,
        Done: Future<Output = Result<(), Failure>> + Send,
    {
        self.run_handler(Function(handler)).await
    }

    /// As [`run`](Self::run), for a handler with state for each shard.
    ///
    /// # Errors
    ///
    /// Also if it leaves records pending while a shard has several lanes.
    pub async fn run_handler(self, handler: impl Handler) -> Result<()> {
        let Self { processors, mut cursor, running } = self;
        let (handler, rules) = (Arc::new(handler), running.rules);
        let (redriving, long_calls) = (handler.clone(), running.long_calls.clone());
        let redrive = move |call: Call| {
            let shard = call.items[0].record().shard().clone();
            let mut session =
                Session::new(redriving.clone(), shard, None, &rules, long_calls.clone());
            async move {
                let attempt = async {
                    session.start().await?;
                    // An envelope's log events can take several calls.
                    let mut left = &call.items[..];
                    while !left.is_empty() {
                        let items = left[..left.len().min(rules.max_batch_records)].into();
                        let mut part = Call { items, attempt: call.attempt };
                        session.fit(&mut part);
                        left = &left[part.len()..];
                        session.handle(&part.items.clone(), part).await?;
                    }
                    session.stop().await
                };
                let result = guarded(rules.timeout + rules.shutdown_grace, attempt).await;
                session.discard().await;
                result
            }
            .boxed()
        };
        running.redrive.get_or_init(|| tokio::sync::Mutex::new(Box::new(redrive)));
        let _listed = processors.list(cursor.name(), Entry::Running(running.clone()));

        let mut shards =
            Shards { running, handler, queues: HashMap::default(), lanes: JoinSet::new() };
        let result = shards.feed(&mut cursor).await;
        shards.running.stopping.cancel();
        let stopped = async { while shards.lanes.join_next().await.is_some() {} };
        if tokio::time::timeout(rules.shutdown_grace, stopped).await.is_err() {
            tracing::warn!(
                processor = cursor.name(),
                "calls were cut short; their records will come again"
            );
        }
        shards.lanes.shutdown().await;
        let is_offline = matches!(processors.registry.phase(), Phase::Offline);
        result?.filter(|_| is_offline).map_or(Ok(()), Err)
    }
}

struct Shards<H> {
    running: Arc<Running>,
    handler: Arc<H>,
    queues: HashMap<ShardId, Arc<ShardQueue>>,
    lanes: JoinSet<Result<()>>,
}

impl<H: Handler> Shards<H> {
    /// Goes on until the cursor has no more. Gives a gap or damage that still stops a shard.
    async fn feed(&mut self, cursor: &mut Cursor) -> Result<Option<Error>> {
        // A gap is kept by its shard.
        let mut obstacles = HashMap::<Option<String>, Error>::default();
        loop {
            let delivery = tokio::select! {
                delivery = cursor.next_delivery() => delivery,
                Some(ended) = self.lanes.join_next() => {
                    ended.map_err(Error::task)??;
                    self.queues.retain(|_, queue| !queue.is_over());
                    continue;
                }
            };
            match delivery {
                Ok(Some(Delivery::Batch(batch))) => {
                    obstacles.retain(|shard, _| shard.as_deref() != Some(batch.shard_id()));
                    if let Some(queue) = self.queue(&batch.claim) {
                        queue.push(batch.hand_out());
                    }
                }
                Ok(Some(Delivery::End(claim, number))) => {
                    obstacles.retain(|shard, _| shard.as_deref() != Some(claim.shard.as_str()));
                    self.queue(&claim).inspect(|queue| queue.push_end(number));
                }
                Ok(Some(Delivery::Starved)) => {
                    let stalled = self.running.stalls.shards();
                    stalled.iter().filter_map(|it| self.queues.get(it)).for_each(|it| it.starved());
                }
                Ok(None) => return Ok(obstacles.into_values().next()),
                // These stop one shard, until someone deals with them.
                Err(error) if matches!(error.kind(), ErrorKind::Gap | ErrorKind::Damaged) => {
                    self.running.note_cursor_error(&error);
                    obstacles.insert(error.gap().map(|gap| gap.shard_id.clone()), error);
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// The shard's queue, unless it is going. Each generation of a shard starts lanes of its own.
    fn queue(&mut self, claim: &Claim) -> Option<&ShardQueue> {
        let (Self { running, handler, queues, lanes }, shard) = (self, &claim.shard);
        if claim.is_draining() {
            return None;
        }
        if queues.get(shard).is_none_or(|it| !Arc::ptr_eq(&it.claim.generation, &claim.generation))
        {
            let queue = Arc::new(ShardQueue::new(
                claim.clone(),
                running.rules,
                running.stopping.child_token(),
            ));
            for number in 0..running.rules.parallelism {
                let lane = Lane::new(running.clone(), queue.clone(), number, handler.clone());
                let span = tracing::info_span!("processor", name = %running.name, %shard);
                lanes.spawn(lane.run().instrument(span));
            }
            queues.insert(shard.clone(), queue);
        }
        queues.get(shard).map(|queue| &**queue)
    }
}

impl fmt::Debug for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Processor").field(&self.cursor.name()).finish()
    }
}
