//! Keeping one processor running: after an error it is started again, and nothing else notices.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::aws::signed::Signed;
use crate::aws::{Arn, AwsSettings};
use crate::config::processor::{HandlerConfig, ProcessorConfig};
use crate::handler::child::reaper::Reaper;
use crate::handler::destination::Sender;
use crate::handler::function::Function;
use crate::handler::kcl::Kcl;
use crate::handler::lambda::Lambda;
use crate::handler::webhook::Webhook;
use crate::processor::{Bound, ProcessorBuilder, Rules};
use crate::reader::Phase;
use crate::{Consumer, CursorBuilder, Error, ErrorKind, ProcessorStatus, Result, Trouble};

/// Three pipes, and one that tells of its exit.
const DESCRIPTORS_PER_CHILD: usize = 4;
/// Two pipes, one that tells of its exit, its port, two connections, and two to check those.
const DESCRIPTORS_PER_FUNCTION: usize = 8;
/// How many connections a processor's dead letters are forwarded on.
const FORWARDS_AT_ONCE: usize = 4;
const FIRST_DELAY: Duration = Duration::from_secs(1);
const MAX_DELAY: Duration = Duration::from_secs(30);
/// After running for this long, a processor's next error counts as its first.
const CALM: Duration = Duration::from_secs(60);

type Opened = Result<BoxFuture<'static, Result<()>>>;

pub(crate) struct Supervisor {
    pub processor: ProcessorConfig,
    pub consumer: Consumer,
    pub reaper: Arc<Reaper>,
    /// For a function and a destination, which are called with Kinesis's credentials.
    pub aws: AwsSettings,
    /// How many file descriptors the processor may use.
    pub descriptors: usize,
    pub stop: CancellationToken,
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

    async fn try_open(&self) -> Opened {
        let (Self { processor, consumer, .. }, descriptors) = (self, self.descriptors);
        let mut builder = consumer.processor(processor.name.as_str()).cursor(|cursor| {
            let cursor = cursor.aggregates(processor.aggregates).on_gap(processor.on_gap);
            let cursor = processor.filters.iter().cloned().fold(cursor, CursorBuilder::filter);
            cursor.when_full(processor.when_full).unsynced(processor.unsynced)
        });
        let bound = match processor.handler {
            HandlerConfig::Kcl(..) => {
                Some(Bound::States((descriptors / DESCRIPTORS_PER_CHILD).max(1)))
            }
            HandlerConfig::Lambda(..) => None,
            _ => Some(Bound::Calls(descriptors.max(1))),
        };
        (builder.rules, builder.stop) = (Rules { bound, ..processor.rules }, self.stop.clone());
        builder.handler = processor.handler.id();
        let opened = self.forwarding(builder).await?.open().await?;
        let (reaper, stream) = (self.reaper.clone(), &consumer.stream().arn);
        Ok(match processor.handler.clone() {
            HandlerConfig::Kcl(program, timing) => {
                opened.run_handler(Kcl::new(program, timing, reaper)).boxed()
            }
            HandlerConfig::Lambda(program, mut limits) => {
                limits.concurrency =
                    limits.concurrency.min(descriptors / DESCRIPTORS_PER_FUNCTION).max(1);
                opened
                    .run_handler(Lambda::new(program, limits, reaper, stream, self.function_arn()))
                    .boxed()
            }
            HandlerConfig::Function(name) => {
                let (aws, timeout) = (self.signed().await?, processor.rules.timeout);
                opened.run_handler(Function::new(name, aws, stream, timeout)).boxed()
            }
            HandlerConfig::Webhook(endpoint) => {
                opened.run_handler(Webhook::new(endpoint, stream)).boxed()
            }
        })
    }

    async fn signed(&self) -> Result<Signed> {
        Signed::new(self.aws.clone(), Arn::of(&self.consumer.stream().arn).region).await
    }

    /// A handler that is not deployed passes for a function with the processor's name.
    fn function_arn(&self) -> String {
        let stream = self.consumer.stream();
        let stream = Arn::of(&stream.arn);
        match &self.processor.handler {
            HandlerConfig::Function(name) => name.arn(stream),
            _ => stream.function(self.processor.name.as_str()),
        }
    }

    /// Has dead letters sent to the processor's URL and destination.
    async fn forwarding(&self, builder: ProcessorBuilder) -> Result<ProcessorBuilder> {
        let ProcessorConfig { forward, destination, rules, .. } = &self.processor;
        let sender = match destination.clone() {
            None if forward.is_none() => return Ok(builder),
            None => None,
            Some(destination) => Some(Sender {
                destination,
                aws: self.signed().await?,
                stream: self.consumer.registry().source.stream.clone(),
                function_arn: self.function_arn(),
                max_attempts: rules.max_attempts,
                max_record_age: rules.max_record_age,
                bucket_region: Default::default(),
            }),
        };
        let ways = Arc::new((forward.clone(), sender, Semaphore::new(FORWARDS_AT_ONCE)));
        Ok(builder.forward_dead_letters(move |letter| {
            let ways = ways.clone();
            async move {
                let (endpoint, sender, turns) = &*ways;
                let _turn = turns.acquire().await;
                if let Some(endpoint) = endpoint {
                    endpoint.forward(&letter).await?;
                }
                match sender {
                    Some(sender) => sender.send(&letter).await,
                    None => Ok(()),
                }
            }
        }))
    }

    async fn keep_running(self, mut opened: Opened) {
        let (name, mut trouble) = (self.processor.name.as_str(), None);
        let labels =
            [("stream", self.consumer.stream().name().to_owned()), ("cursor", name.into())];
        let restarts = metrics::counter!("fanlog_processor_restarts_total", &labels);
        loop {
            let started = Instant::now();
            // In a task of its own, a panic is an error like any other.
            let ended =
                async { AbortOnDropHandle::new(tokio::spawn(opened?)).await.map_err(Error::task)? };
            let Err(error) = ended.await else { return };
            if !matches!(self.consumer.registry().phase(), Phase::Running) {
                return;
            }
            trouble.take_if(|_| started.elapsed() > CALM);
            Trouble::note(&mut trouble, format!("{error}; it will be started again"));
            let attempts = trouble.as_ref().map_or(1, |it| it.attempts);
            let delay = FIRST_DELAY.saturating_mul(1 << (attempts - 1).min(8)).min(MAX_DELAY);
            tracing::error!(processor = name, "{error}; starting it again in {delay:?}");
            restarts.increment(1);

            let status = ProcessorStatus { trouble: trouble.clone(), ..ProcessorStatus::new(name) };
            let shown = self.consumer.processors().list_down(status);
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
