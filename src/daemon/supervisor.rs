//! Keeping one processor running: after an error it is started again, and nothing else notices.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::backoff::Backoff;
use crate::config::processor::ProcessorConfig;
use crate::handler::destination::Sender;
use crate::handler::kind::{HandlerContext, Running};
use crate::processor::forward::Forward;
use crate::processor::{DeadLetter, Failure, ProcessorOptions};
use crate::reader::Phase;
use crate::{Consumer, CursorBuilder, Error, ErrorKind, ProcessorStatus, Result, Trouble};

/// How many connections a processor's dead letters are forwarded on.
const FORWARDS_AT_ONCE: usize = 4;
const RESTART: Backoff =
    Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(30) };
/// After running for this long, a processor's next error counts as its first.
const CALM: Duration = Duration::from_secs(60);

pub(crate) struct Supervisor {
    pub processor: ProcessorConfig,
    pub consumer: Consumer,
    pub context: HandlerContext,
    pub stop: CancellationToken,
    pub made_way: CancellationToken,
}

impl Supervisor {
    /// Opens the cursor, and gives the future that runs until it or the consumer stops. Only an error
    /// that no later try could mend is returned.
    pub async fn open(self) -> Result<impl Future<Output = ()>> {
        match self.try_open().await {
            Err(error) if error.kind() == ErrorKind::InvalidInput => Err(error),
            opened => Ok(self.keep_running(opened)),
        }
    }

    /// As [`open`](Self::open), where any error only shows in status.
    pub async fn run(self) {
        if !self.stop.is_cancelled() {
            let opened = self.try_open().await;
            self.keep_running(opened).await;
        }
    }

    async fn try_open(&self) -> Result<Running> {
        let Self { processor, consumer, context, .. } = self;
        let mut builder = consumer.processor(processor.name.as_str()).cursor(|cursor| {
            let cursor = cursor.aggregates(processor.aggregates).on_gap(processor.on_gap);
            let cursor = processor.filters.iter().cloned().fold(cursor, CursorBuilder::filter);
            cursor.when_full(processor.when_full).unsynced(processor.unsynced)
        });
        let fd_limit = processor.handler.fd_limit(context.descriptors);
        builder.options = ProcessorOptions { fd_limit, ..processor.options };
        builder.stop = self.stop.clone();
        builder.handler = processor.handler_id();
        builder.forwards = self.forwards().await?;
        let mut opened = builder.open().await?;
        opened.made_way = Some(self.made_way.clone());
        processor.handler.start(opened, context).await
    }

    /// The ways to the processor's URL and destination for dead letters.
    async fn forwards(&self) -> Result<Vec<Forward>> {
        let ProcessorConfig { forward, destination, options, .. } = &self.processor;
        let mut forwards = Vec::new();
        if let Some(endpoint) = forward.clone() {
            forwards.push(in_turns(endpoint.url().to_string(), move |letter| {
                let endpoint = endpoint.clone();
                async move { endpoint.forward(&letter).await }
            }));
        }
        if let Some(destination) = destination {
            let sender = Arc::new(Sender {
                destination: destination.clone(),
                aws: self.context.signed().await?,
                stream: self.consumer.registry().source.stream.clone(),
                function_arn: self.context.function_arn.clone(),
                max_attempts: options.max_attempts,
                max_record_age: options.max_record_age,
                bucket_region: Default::default(),
            });
            forwards.push(in_turns(destination.to_string(), move |letter| {
                let sender = sender.clone();
                async move { sender.send(&letter).await }
            }));
        }
        Ok(forwards)
    }

    async fn keep_running(self, mut opened: Result<Running>) {
        let (name, mut trouble) = (self.processor.name.as_str(), None);
        let labels = [("stream", self.consumer.name().to_owned()), ("cursor", name.into())];
        let restarts = metrics::counter!("fanlog_processor_restarts_total", &labels);
        loop {
            let started = Instant::now();
            // In a task of its own, a panic is an error like any other.
            let ended = async {
                AbortOnDropHandle::new(tokio::spawn(opened?.in_current_span()))
                    .await
                    .map_err(Error::task)?
            };
            let Err(error) = ended.await else { return };
            if !matches!(self.consumer.registry().phase(), Phase::Running) {
                return;
            }
            trouble.take_if(|_| started.elapsed() > CALM);
            Trouble::note(&mut trouble, format!("{error}; it will be started again"));
            let attempts = trouble.as_ref().map_or(1, |it| it.attempts);
            let delay = RESTART.after(attempts);
            tracing::error!(processor = name, "{error}; starting it again in {delay:?}");
            restarts.increment(1);

            let status = ProcessorStatus { trouble: trouble.clone(), ..ProcessorStatus::new(name) };
            let shown = self.consumer.processors().list_down(&self.processor.name, status);
            if tokio::time::timeout(delay, self.stop.run_until_cancelled(self.consumer.stopped()))
                .await
                .is_ok()
            {
                return;
            }
            opened = self.try_open().await;
            drop(shown);
        }
    }
}

/// A way for dead letters that only a few take at once.
fn in_turns<Done>(
    name: String,
    send: impl Fn(DeadLetter) -> Done + Send + Sync + 'static,
) -> Forward
where
    Done: Future<Output = Result<(), Failure>> + Send + 'static,
{
    let turns = Arc::new(Semaphore::new(FORWARDS_AT_ONCE));
    Forward::new(name, move |letter| {
        let (turns, sending) = (turns.clone(), send(letter));
        async move {
            let _turn = turns.acquire().await;
            sending.await
        }
    })
}
