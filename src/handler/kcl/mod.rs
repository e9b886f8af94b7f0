//! Handlers written for KCL's MultiLang daemon, run without it: one child process a shard, spoken
//! to in lines of JSON.
//!
//! 1. One action is outstanding at a time, and the child's checkpoints nest before its status. One
//!    that it makes between actions is neither stored nor answered until the next action.
//! 2. A status releases the records. Only a checkpoint acknowledges them.
//! 3. After any failure the child is killed, and another starts from the last checkpoint.

mod child;
mod messages;
mod output;
mod pipes;
pub(crate) mod settings;

use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use child::Child;
pub(crate) use child::Timing;
use futures_util::future::OptionFuture;
use messages::{FromChild, ToChild};
use tokio::sync::OnceCell;

use super::child::Program;
use crate::ErrorKind;
use crate::processor::{Call, Checkpointer, Failure, Handled, Handler};

#[derive(Debug)]
pub(crate) struct Kcl {
    program: Program,
    timing: Timing,
    /// Set once a child has understood a shard's end.
    dialect: OnceLock<Dialect>,
    /// Until then, each two of these turn the guess. Dying at a word counts twice.
    doubts: AtomicU32,
    /// The first child is looked at for all, since that reads all of `/proc`.
    is_stderr_redirected: OnceCell<bool>,
}

/// A child does not say which version of the protocol it speaks, and dies at a word of the other.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Dialect {
    Kcl1,
    Kcl2,
}

impl Kcl {
    pub fn new(program: Program, timing: Timing) -> Self {
        Self {
            program,
            timing,
            dialect: OnceLock::new(),
            doubts: AtomicU32::new(0),
            is_stderr_redirected: OnceCell::new(),
        }
    }

    async fn check_stderr(&self, child: &Child) {
        let look = async || {
            let is_redirected = child.is_stderr_redirected().await;
            if is_redirected {
                tracing::warn!("{}", pipes::REDIRECTED);
            }
            is_redirected
        };
        self.is_stderr_redirected.get_or_init(look).await;
    }

    fn dialect(&self, doubts: u32) -> Dialect {
        let guess = if doubts % 4 < 2 { Dialect::Kcl2 } else { Dialect::Kcl1 };
        self.dialect.get().copied().unwrap_or(guess)
    }
}

pub(crate) struct Conversation {
    child: Child,
    checkpointer: Checkpointer,
    /// The last record that the child was sent, which a checkpoint with no number stands for. One
    /// that it made between actions is read only when the next call has begun.
    sent: Option<(String, u32)>,
    /// Whether the child has been told of the shard's end.
    has_ended: bool,
}

impl Conversation {
    async fn ask(&mut self, action: ToChild<'_>) -> Result<(), Failure> {
        self.catch_up().await?;
        self.child.send(&action).await?;
        self.await_status(action.name()).await
    }

    /// Serves the child's checkpoints until it says that it is done with `action`.
    async fn await_status(&mut self, action: &str) -> Result<(), Failure> {
        loop {
            let message = self.child.receive().await?;
            match self.serve(message).await? {
                Some((answered, _)) if answered != action => {
                    return Err(format!("the child answered {answered:?} to {action}").into());
                }
                // A shard whose end is checkpointed has nothing left to try again.
                Some((_, Some(exception))) if !self.has_ended || self.checkpointer.is_behind() => {
                    return Err(format!(
                        "the handler raised an exception in {action}: {exception}"
                    )
                    .into());
                }
                Some(_) => return Ok(()),
                None => {}
            }
        }
    }

    /// Answers a checkpoint, or gives the action that a status names and any exception in it.
    async fn serve(
        &mut self,
        message: FromChild,
    ) -> Result<Option<(String, Option<String>)>, Failure> {
        match message {
            FromChild::Status { response_for, raised } => Ok(Some((response_for, raised))),
            FromChild::Checkpoint { sequence_number, checkpoint, sub_sequence_number } => {
                let sequence_number = sequence_number.or(checkpoint);
                let error =
                    self.checkpoint(sequence_number.as_deref(), sub_sequence_number).await.err();
                let reply = ToChild::Checkpoint { sequence_number, sub_sequence_number, error };
                self.child.send(&reply).await.map(|()| None)
            }
        }
    }

    /// The error is the name of the Java exception that handlers look for.
    async fn checkpoint(
        &mut self,
        number: Option<&str>,
        sub: Option<i64>,
    ) -> Result<(), &'static str> {
        const OUT_OF_RANGE: &str = "IllegalArgumentException";
        let (number, sub) =
            match (number.filter(|&it| !(self.has_ended && it == "SHARD_END")), &self.sent) {
                (Some(number), _) => {
                    (number, u32::try_from(sub.unwrap_or(0)).or(Err(OUT_OF_RANGE))?)
                }
                (None, Some((number, sub))) => (number.as_str(), *sub),
                (None, None) => return Ok(()),
            };
        let stored = self.checkpointer.checkpoint_at(number, sub).await;
        stored.inspect_err(|error| tracing::warn!("refused a checkpoint: {error}")).map_err(
            |error| {
                if error.kind() == ErrorKind::InvalidInput {
                    OUT_OF_RANGE
                } else {
                    "ShutdownException"
                }
            },
        )
    }

    /// Deals with what the child has said between actions, so that none of it counts for the next.
    async fn catch_up(&mut self) -> Result<(), Failure> {
        while let Some(message) = self.child.try_receive() {
            if self.serve(message?).await?.is_some() {
                return Err("the child sent a status that nothing asked for".into());
            }
        }
        Ok(())
    }
}

impl Handler for Kcl {
    type State = Conversation;

    async fn start(&self, checkpointer: Checkpointer) -> Result<Conversation, Failure> {
        let (sequence_number, sub_sequence_number) =
            checkpointer.last().unwrap_or(("TRIM_HORIZON".into(), 0));
        let shard_id = &checkpointer.shard_id().to_owned();
        let mut it = Conversation {
            child: Child::start(&self.program, self.timing)?,
            checkpointer,
            sent: None,
            has_ended: false,
        };
        match it.ask(ToChild::Initialize { shard_id, sequence_number, sub_sequence_number }).await {
            Ok(()) => {
                self.check_stderr(&it.child).await;
                Ok(it)
            }
            Err(failure) => {
                it.child.kill().await;
                Err(failure)
            }
        }
    }

    async fn handle(&self, it: &mut Conversation, call: Call) -> Result<Handled, Failure> {
        it.catch_up().await?;
        let last = call.records().next_back();
        it.sent = last.map(|last| (last.sequence_number().into(), last.sub_sequence_number()));
        let behind = last.map(|last| it.checkpointer.lag(&last));
        it.child.write(messages::process_records(call, behind.unwrap_or_default())).await?;
        it.await_status("processRecords").await.map(|()| Handled::Pending)
    }

    async fn end(&self, it: &mut Conversation) -> Result<(), Failure> {
        let (doubts, before) = (self.doubts.load(Relaxed), it.child.said);
        let dialect = self.dialect(doubts);
        it.has_ended = true;
        let asked = it.ask(match dialect {
            Dialect::Kcl1 => ToChild::Shutdown { reason: "TERMINATE" },
            Dialect::Kcl2 => ToChild::ShardEnded,
        });
        let asked = asked.await;
        // More than a status means a checkpoint, which shows that it knew the word.
        match it.child.said - before {
            0 => self.doubts.store(doubts.wrapping_add(2), Relaxed),
            1 if it.checkpointer.is_behind() => self.doubts.store(doubts.wrapping_add(1), Relaxed),
            1 => {}
            _ => _ = self.dialect.set(dialect),
        }
        asked?;
        if !it.checkpointer.is_behind() {
            it.child.dismiss(self.timing.exit_grace).await;
        }
        Ok(())
    }

    async fn stop(&self, it: &mut Conversation) -> Result<(), Failure> {
        it.ask(ToChild::ShutdownRequested).await?;
        let farewell = match self.dialect(self.doubts.load(Relaxed)) {
            Dialect::Kcl1 => ToChild::Shutdown { reason: "ZOMBIE" },
            Dialect::Kcl2 => ToChild::LeaseLost,
        };
        // Some handlers exit at the shutdown, and all that matters is said by then.
        let _ = it.ask(farewell).await;
        it.child.dismiss(self.timing.exit_grace).await;
        Ok(())
    }

    async fn idle(&self, it: &mut Conversation) -> Result<(), Failure> {
        let empty_call = OptionFuture::from(self.timing.empty_calls.map(tokio::time::sleep));
        tokio::select! {
            biased;
            failure = it.child.exited() => Err(failure),
            Some(()) = empty_call => Ok(()),
        }
    }

    async fn tick(&self, it: &mut Conversation) -> Result<(), Failure> {
        it.ask(ToChild::ProcessRecords { records: [], millis_behind_latest: 0 }).await
    }

    async fn discard(&self, it: Conversation) {
        it.child.kill().await;
    }

    fn warnings(&self) -> Vec<String> {
        let is_redirected = self.is_stderr_redirected.get() == Some(&true);
        is_redirected.then(|| pipes::REDIRECTED.into()).into_iter().collect()
    }

    fn keeps_own_deadlines(&self) -> bool {
        true
    }
}
