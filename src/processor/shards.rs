//! Taking batches from a cursor, and starting each shard's lanes.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use fanlog_storage::ShardId;
use foldhash::HashMap;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::handler::Handler;
use super::lane::Lane;
use super::queue::ShardQueue;
use super::state::{ProcessorState, Throughput};
use crate::cursor::{Claim, Cursor, Delivery};
use crate::reader::Phase;
use crate::wakeups::seldom;
use crate::{Error, ErrorKind, Result};

/// How long all shards wait for the calls in progress, before a successor takes those that have none.
const SHORT_CALL: Duration = Duration::from_secs(1);

/// The lanes of a stateless handler end once their shard has been quiet for one or two of these.
const QUIET: Duration = Duration::from_secs(10);

pub(super) enum Ending {
    /// The cursor has had all that there is.
    Exhausted,
    /// A gap or damage keeps a shard from that.
    Obstacle(Error),
    Stopped,
}

pub(super) struct Shards<H> {
    processor: Arc<ProcessorState>,
    handler: Arc<H>,
    throughput: Arc<Throughput>,
    stopping: CancellationToken,
    queues: HashMap<ShardId, Arc<ShardQueue>>,
    lanes: JoinSet<Result<()>>,
}

impl<H: Handler> Shards<H> {
    pub fn new(
        processor: Arc<ProcessorState>,
        handler: Arc<H>,
        throughput: Arc<Throughput>,
    ) -> Self {
        let (stopping, (queues, lanes)) = (processor.stopping.child_token(), Default::default());
        Self { processor, handler, throughput, stopping, queues, lanes }
    }

    /// Goes on until the cursor has no more or the processor is to stop, and lets the lanes finish.
    /// If a successor may start on the other shards while calls take long, `made_way` tells it to.
    pub async fn run(
        mut self,
        cursor: &mut Cursor,
        made_way: Option<CancellationToken>,
    ) -> Result<Ending> {
        let (result, processor) = (self.feed(cursor).await, &self.processor);
        let is_running = matches!(cursor.readers().source.phase(), Phase::Running);
        // Only a shutdown is in a hurry, and a handler that fails is not worth waiting for.
        let is_unhurried =
            processor.stopping.is_cancelled() && is_running && processor.stalls.shards().is_empty();
        let mut grace = processor.options.shutdown_grace;
        if is_unhurried {
            grace += processor.options.timeout;
        }
        self.stopping.cancel();
        if matches!(result, Ok(Ending::Stopped)) {
            tracing::info!(
                processor = cursor.name(),
                "stopping once the calls in progress have ended"
            );
        }
        // From here on a shard's claims end with its lanes.
        self.queues.clear();
        let made_way = made_way.filter(|_| is_running && matches!(result, Ok(Ending::Stopped)));
        let make_way = async {
            if let Some(made_way) = made_way {
                sleep(SHORT_CALL).await;
                cursor.make_way();
                made_way.cancel();
            }
            std::future::pending().await
        };
        let stopped = async {
            tokio::select! {
                () = async { while self.lanes.join_next().await.is_some() {} } => {}
                () = make_way => {}
            }
        };
        if tokio::time::timeout(grace, stopped).await.is_err() {
            tracing::warn!(
                processor = cursor.name(),
                "calls were cut short; their records will come again"
            );
        }
        self.lanes.shutdown().await;
        result
    }

    async fn feed(&mut self, cursor: &mut Cursor) -> Result<Ending> {
        // A gap is kept by its shard.
        let mut obstacles = HashMap::<Option<String>, Error>::default();
        let (is_replay, stopping) =
            (!Arc::ptr_eq(&self.throughput, &self.processor.live), self.stopping.clone());
        let mut stopping = pin!(seldom(stopping.cancelled()));
        let mut sweep = pin!(seldom(sleep(QUIET)));
        loop {
            let delivery = tokio::select! {
                biased;
                () = &mut stopping => return Ok(Ending::Stopped),
                Some(ended) = self.lanes.join_next() => {
                    ended.map_err(Error::task)??;
                    self.queues.retain(|_, queue| !queue.is_over());
                    continue;
                }
                () = &mut sweep, if self.handler.is_stateless() => {
                    sweep.set(seldom(sleep(QUIET)));
                    cursor.rest_idle_shards();
                    self.queues.retain(|_, queue| !queue.stop_if_quiet());
                    continue;
                }
                delivery = cursor.next_delivery() => delivery,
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
                    let stalled = match self.throughput.rate.is_paused() {
                        true => self.queues.keys().cloned().collect(),
                        false => self.processor.stalls.shards(),
                    };
                    stalled.iter().filter_map(|it| self.queues.get(it)).for_each(|it| it.starved());
                }
                Ok(None) if matches!(cursor.readers().source.phase(), Phase::ShutDown) => {
                    return Ok(Ending::Stopped);
                }
                Ok(None) => {
                    return Ok(obstacles
                        .into_values()
                        .next()
                        .map_or(Ending::Exhausted, Ending::Obstacle));
                }
                // These stop one shard, until someone deals with them.
                Err(error)
                    if !is_replay
                        && matches!(error.kind(), ErrorKind::Gap | ErrorKind::Damaged) =>
                {
                    self.processor.note_cursor_error(&error);
                    obstacles.insert(error.gap().map(|gap| gap.shard_id.clone()), error);
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// The shard's queue, unless it is going. Each generation of a shard starts lanes of its own.
    fn queue(&mut self, claim: &Claim) -> Option<&ShardQueue> {
        let (Self { processor, handler, throughput, stopping, queues, lanes }, shard) =
            (self, &claim.shard);
        if claim.is_draining() {
            return None;
        }
        if queues.get(shard).is_none_or(|it| !Arc::ptr_eq(&it.claim.generation, &claim.generation))
        {
            let queue =
                Arc::new(ShardQueue::new(claim.clone(), processor.options, stopping.child_token()));
            let failures = processor.take_failures(claim);
            for number in 0..processor.options.parallelism {
                let lane = Lane::new(
                    processor.clone(),
                    throughput.clone(),
                    queue.clone(),
                    number,
                    handler.clone(),
                    failures.clone(),
                );
                let span = tracing::info_span!(parent: &processor.span.clone().or_current(), "processor", id = %processor.name, %shard);
                lanes.spawn(lane.run().instrument(span));
            }
            queues.insert(shard.clone(), queue);
        }
        queues.get(shard).map(|queue| &**queue)
    }
}
