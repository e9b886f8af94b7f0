//! Replays and redrives for a cursor whose clients pull their records.
//!
//! Both run as they do for any processor, with the same lanes, limits and stalls. The handler is
//! [`ToClients`], which puts each call where the next fetch finds it, and waits for the client's answer.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::call::{Call, Failure, Handled, Item};
use super::dead_letters::Store;
use super::options::ProcessorOptions;
use super::running::RunningProcessor;
use super::state::ProcessorState;
use super::{Checkpointer, Handler};
use crate::cursor::{Cursor, Template};
use crate::record::Slice;

/// Each lane and the redrive have at most one entry, whose memory is charged to them.
type Waiting = watch::Sender<VecDeque<Resent>>;

/// It belongs to the open cursor. Dropping it ends the cursor's replay and its redrives.
pub(crate) struct Resending {
    template: Template,
    store: Store,
    waiting: Waiting,
    stopping: CancellationToken,
    /// It is made when it is first needed, since a cursor gets its filters from its first fetch.
    processor: OnceLock<Arc<RunningProcessor>>,
}

impl Resending {
    pub(super) fn new(cursor: &Cursor, store: Store) -> Self {
        let (waiting, stopping, processor) = Default::default();
        Self { template: cursor.template(), store, waiting, stopping, processor }
    }

    /// `None` until a client has fetched, and so has said which records it wants.
    pub(super) fn processor(&self) -> Option<Arc<RunningProcessor>> {
        let new = || {
            let options = ProcessorOptions {
                max_batch_records: 10_000,
                // A client has its own deadline for each batch, and can extend it.
                timeout: Duration::from_secs(86_400),
                ..ProcessorOptions::default()
            };
            let (template, store) = (self.template.clone(), self.store.clone());
            let (failures, pace, forwards) = Default::default();
            let stopping = self.stopping.clone();
            let handler = ToClients { waiting: self.waiting.clone(), stopping: stopping.clone() };
            let state =
                ProcessorState::new(template, store, failures, options, pace, forwards, stopping);
            Arc::new(RunningProcessor::new(state.into(), Arc::new(handler)))
        };
        self.template.readers().selection.get().map(|_| self.processor.get_or_init(new).clone())
    }

    /// `None` unless there has been a replay or a redrive.
    pub(super) fn used(&self) -> Option<Arc<RunningProcessor>> {
        self.processor.get().cloned()
    }

    /// Waits until there are records to resend.
    pub async fn until_any(&self) {
        let _ = self.waiting.subscribe().wait_for(|waiting| !waiting.is_empty()).await;
    }

    /// The next records to resend. It is cancel-safe.
    pub async fn next(&self) -> Resent {
        loop {
            self.until_any().await;
            let mut first = None;
            self.waiting.send_modify(|waiting| first = waiting.pop_front());
            if let Some(resent) = first.filter(|resent| !resent.is_void()) {
                return resent;
            }
        }
    }
}

impl Drop for Resending {
    fn drop(&mut self) {
        self.stopping.cancel();
    }
}

impl fmt::Debug for Resending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Resending").field(&self.store.cursor).finish()
    }
}

/// Records of a replay or a redrive, on their way to a client. If it is dropped, they come again.
#[derive(Debug)]
pub(crate) struct Resent {
    pub slice: Arc<Slice>,
    /// How many of the slice's records the client gets.
    pub len: usize,
    pub attempt: u32,
    is_redrive: bool,
    /// Why the client has given a redriven record up once more.
    given_up: Option<String>,
    answer: oneshot::Sender<Answer>,
}

/// How many records are done, or the failure, which counts from the first that was sent.
type Answer = Result<usize, Failure>;

impl Resent {
    /// Whether its replay or redrive has ended.
    pub fn is_void(&self) -> bool {
        self.answer.is_closed()
    }

    /// Says whether the record is a dead letter already. If so, its redrive fails, and the letter
    /// stays although the client goes on to acknowledge the batch.
    pub fn give_up(&mut self, reason: &str) -> bool {
        self.given_up = self.is_redrive.then(|| reason.into());
        self.is_redrive
    }

    /// The first `done` records are done. If that is not all, the others come again, and `failure`
    /// says why, if they have failed.
    pub fn end(self, done: usize, failure: Option<&str>) {
        let answer = match (self.given_up, failure.filter(|_| done < self.len)) {
            (Some(reason), _) => Err(Failure::new(reason)),
            (None, Some(why)) => Err(Failure::among(done..self.len, why)),
            (None, None) => Ok(done),
        };
        let _ = self.answer.send(answer);
    }
}

struct ToClients {
    waiting: Waiting,
    stopping: CancellationToken,
}

impl ToClients {
    /// Offers the first of `items`, and as many more as share its slice.
    async fn offer(&self, items: &[Item], attempt: u32, is_redrive: bool) -> Answer {
        let mut slice = items[0].slice.sharing();
        for item in items.iter().take_while(|item| Arc::ptr_eq(&item.slice, &items[0].slice)) {
            slice.push_shared(&item.record());
        }
        let (len, (answer, answered)) = (slice.len(), oneshot::channel());
        let resent =
            Resent { slice: slice.into(), len, attempt, is_redrive, given_up: None, answer };
        self.waiting.send_modify(|waiting| {
            waiting.retain(|other| !other.is_void());
            waiting.push_back(resent);
        });
        let answered = self.stopping.run_until_cancelled(answered).await;
        answered.ok_or_else(|| Failure::new("its clients have left").unsent())?.unwrap_or(Ok(0))
    }
}

impl Handler for ToClients {
    /// Whether it is for a redrive.
    type State = bool;

    async fn start(&self, checkpointer: Checkpointer) -> Result<bool, Failure> {
        Ok(checkpointer.is_redrive())
    }

    /// A client may take fewer records at a time than the call has.
    async fn handle(&self, is_redrive: &mut bool, call: Call) -> Result<Handled, Failure> {
        let mut done = 0;
        while done < call.len() {
            let left = &call.items[done..];
            done += self.offer(left, call.attempt, *is_redrive).await.map_err(|failure| {
                let blamed = failure.blamed(left.len());
                failure.blaming(done + blamed.start..done + blamed.end)
            })?;
        }
        Ok(Handled::Done)
    }
}
