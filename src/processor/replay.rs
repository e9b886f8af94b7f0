//! Giving a range of records to a running processor again, on lanes of their own.

use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use fanlog_storage::{CursorName, Timestamp};
use tokio_util::task::AbortOnDropHandle;

use super::Processors;
use super::rate::Rate;
use super::replay_progress::ReplayProgress;
use super::state::{ProcessorState, Throughput};
use crate::cursor::Cursor;
use crate::{Error, ErrorKind, ReplayStatus, Result, Stall};

/// A replay that is under way; see [`Consumer::replay`](crate::Consumer::replay). Dropping it ends
/// the replay, and cuts its calls short.
///
/// It keeps each key in order, and has the processor's rules for failures. A shard ends before its
/// first record that arrived at the range's end or later.
#[must_use = "a replay that is dropped ends"]
pub struct Replay {
    processor: Arc<ProcessorState>,
    replaying: Arc<ReplayProgress>,
    task: AbortOnDropHandle<Result<()>>,
}

impl Replay {
    pub(crate) async fn start(
        processors: &Processors,
        name: &CursorName,
        range: Range<Timestamp>,
        per_second: Option<NonZeroU32>,
    ) -> Result<Self> {
        let running = processors.recipient(name)?;
        let processor = running.state.clone();
        let (cursor, progress) =
            Cursor::replay(&processors.registry, &processor.template, range.clone()).await?;
        let per_second = per_second.or(processor.live.rate.nominal()).map(NonZeroU32::get);
        let throughput = Arc::new(Throughput {
            rate: Rate::new(per_second, Arc::default(), cursor.control()),
            handled: AtomicU64::new(0),
        });
        let replaying = Arc::new(ReplayProgress {
            range: range.clone(),
            progress,
            throughput: throughput.clone(),
        });
        {
            let mut current = running.replay.lock();
            if current.strong_count() > 0 {
                let message = format_args!(
                    "processor {name} has a replay already; wait for it, or stop its command"
                );
                return Err(Error::new(ErrorKind::InUse, message));
            }
            *current = Arc::downgrade(&replaying);
        }
        let (since, until) = (crate::text::time(range.start), crate::text::time(range.end));
        tracing::info!(processor = %name, %since, %until, "began a replay");
        let task = AbortOnDropHandle::new(tokio::spawn(running.service.clone().replay(
            processor.clone(),
            cursor,
            throughput,
        )));
        Ok(Self { processor, replaying, task })
    }

    /// How far it has come.
    pub fn status(&self) -> ReplayStatus {
        self.replaying.status()
    }

    /// Each of its lanes that is not moving. [`DeadLetters`](super::DeadLetters) can unstick them.
    pub fn stalls(&self) -> Vec<Stall> {
        self.processor.stalls.all().into_iter().filter(|stall| stall.replay).collect()
    }

    /// Waits until the handler has had the whole range. It is cancel-safe, and is not to be called
    /// again once it has returned.
    ///
    /// # Errors
    ///
    /// The processor has stopped, or the range has a gap, damage or records that have expired.
    pub async fn finished(&mut self) -> Result<()> {
        (&mut self.task).await.map_err(Error::task)?
    }
}

impl std::fmt::Debug for Replay {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Replay").field(&self.status()).finish()
    }
}
