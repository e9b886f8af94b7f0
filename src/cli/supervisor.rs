//! Keeping one processor running: after an error it is started again, and nothing else notices.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio_util::task::AbortOnDropHandle;

use super::processors::Checked;
use crate::consumer::Attached;
use crate::cursor::Phase;
use crate::processor::kcl::reaper::Reaper;
use crate::{Consumer, Error, ErrorKind, ProcessorStatus, Result, Trouble};

const FIRST_DELAY: Duration = Duration::from_secs(1);
const MAX_DELAY: Duration = Duration::from_secs(30);
/// After running for this long, a processor's next error counts as its first.
const CALM: Duration = Duration::from_secs(60);

type Opened = Result<BoxFuture<'static, Result<()>>>;

pub(super) struct Supervisor {
    pub processor: Checked,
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
        self.processor.open(&self.consumer, &self.reaper, self.descriptors).await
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
            let shown = self.consumer.attachments().attach(name, Arc::new(Down(status)));
            if tokio::time::timeout(delay, self.consumer.stopped()).await.is_ok() {
                return;
            }
            opened = self.try_open().await;
            drop(shown);
        }
    }
}

/// Stands in status for a processor that is waiting to be started again.
#[derive(Debug)]
struct Down(ProcessorStatus);

impl Attached for Down {
    fn status(&self) -> ProcessorStatus {
        self.0.clone()
    }

    fn grace(&self) -> Duration {
        Duration::ZERO
    }
}
