//! Keeping one processor running: after an error it is started again, and nothing else notices.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use crate::config::processor::{HandlerConfig, ProcessorConfig};
use crate::handler::kcl::Kcl;
use crate::handler::kcl::reaper::Reaper;
use crate::handler::webhook::Webhook;
use crate::processor::{Bound, Rules};
use crate::reader::Phase;
use crate::{Consumer, Error, ErrorKind, ProcessorStatus, Result, Trouble};

/// Three pipes, and one that tells of its exit.
const DESCRIPTORS_PER_CHILD: usize = 4;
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
    /// How many file descriptors the processor may use.
    pub descriptors: usize,
}

impl Supervisor {
    /// Opens the cursor, and gives the future that runs until the consumer stops. Only an error
    /// that no later try could mend is returned.
    pub async fn open(self) -> Result<impl Future<Output = ()>> {
        match self.try_open().await {
            Err(error) if error.kind() == ErrorKind::InvalidInput => Err(error),
            opened => Ok(self.keep_running(opened)),
        }
    }

    async fn try_open(&self) -> Opened {
        let (Self { processor, consumer, .. }, descriptors) = (self, self.descriptors);
        let mut builder = consumer.processor(processor.name.as_str()).cursor(|cursor| {
            let cursor = cursor.aggregates(processor.aggregates).on_gap(processor.on_gap);
            cursor.when_full(processor.when_full).unsynced(processor.unsynced)
        });
        let bound = match processor.handler {
            HandlerConfig::Kcl(_) => Bound::States((descriptors / DESCRIPTORS_PER_CHILD).max(1)),
            HandlerConfig::Webhook(_) => Bound::Calls(descriptors.max(1)),
        };
        builder.rules = Rules { bound: Some(bound), ..processor.rules };
        if let Some(endpoint) = processor.forward.clone() {
            let forwarding = Arc::new((endpoint, Semaphore::new(FORWARDS_AT_ONCE)));
            builder = builder.forward_dead_letters(move |letter| {
                let forwarding = forwarding.clone();
                async move {
                    let _turn = forwarding.1.acquire().await;
                    forwarding.0.forward(letter).await
                }
            });
        }
        let opened = builder.open().await?;
        Ok(match processor.handler.clone() {
            HandlerConfig::Kcl(program) => {
                opened.run_handler(Kcl::new(program, self.reaper.clone())).boxed()
            }
            HandlerConfig::Webhook(endpoint) => {
                opened.run_handler(Webhook::new(endpoint, &consumer.stream().arn)).boxed()
            }
        })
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
            if tokio::time::timeout(delay, self.consumer.stopped()).await.is_ok() {
                return;
            }
            opened = self.try_open().await;
            drop(shown);
        }
    }
}
