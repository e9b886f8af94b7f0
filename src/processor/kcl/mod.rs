//! Handlers written for KCL's MultiLang daemon, run without it: one child process a shard, spoken
//! to in lines of JSON.
//!
//! 1. One action is outstanding at a time, and the child's checkpoints nest before its status.
//! 2. A status releases the records. Only a checkpoint acknowledges them.
//! 3. After any failure the child is killed, and another starts from the last checkpoint.

mod checkpoints;
mod child;
mod messages;
mod output;
pub(crate) mod reaper;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use checkpoints::Checkpoints;
use child::Child;
use fanlog_storage::ShardId;
use messages::{FromChild, ToChild};
use reaper::Reaper;

use super::{Adapter, Call, Failure, Worker};
use crate::cursor::Reins;

/// What to run for each shard.
#[derive(Clone)]
pub(crate) struct Program {
    pub path: PathBuf,
    pub args: Vec<String>,
    pub dir: PathBuf,
    /// The variables of ours that it does not get, and those that it gets besides.
    pub hidden: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// How long it may take over each message, and to exit once its input is closed.
    pub timeout: Option<Duration>,
    pub exit_grace: Duration,
    /// How long after a call one with no records follows, if at all.
    pub empty_calls: Option<Duration>,
}

impl std::fmt::Debug for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Program").field(&self.path).finish()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Kcl {
    program: Arc<Program>,
    reaper: Arc<Reaper>,
    /// Set once a child has understood a shard's end.
    dialect: Arc<OnceLock<Dialect>>,
}

/// A child does not say which version of the protocol it speaks, and dies at a word of the other.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Dialect {
    Kcl1,
    Kcl2,
}

impl Kcl {
    pub fn new(program: Program, reaper: Arc<Reaper>) -> Self {
        Self { program: program.into(), reaper, dialect: Arc::default() }
    }
}

impl Adapter for Kcl {
    type Worker = KclWorker;

    fn worker(&self, shard: &ShardId, reins: Option<Reins>) -> KclWorker {
        let (kcl, shard) = (self.clone(), shard.clone());
        KclWorker { kcl, shard, reins, conversation: None, doubts: 0 }
    }
}

pub(crate) struct KclWorker {
    kcl: Kcl,
    shard: ShardId,
    reins: Option<Reins>,
    conversation: Option<Conversation>,
    /// Each two of these turn the guess at the dialect. Dying at a word counts twice.
    doubts: u32,
}

struct Conversation {
    child: Child,
    checkpoints: Checkpoints,
}

impl Conversation {
    /// Sends an action, and serves the child's checkpoints until its status.
    async fn ask(&mut self, action: ToChild<'_>, call: Option<&Call>) -> Result<(), Failure> {
        let (name, is_end) = (action.name(), self.checkpoints.has_ended);
        self.child.send(&action).await?;
        drop(action);
        loop {
            let message = self.child.receive().await?;
            match self.serve(message, call).await? {
                Some((answered, _)) if answered != name => {
                    return Err(format!("the child answered {answered:?} to {name}").into());
                }
                // A shard whose end is checkpointed has nothing left to try again.
                Some((_, Some(exception))) if !(is_end && self.checkpoints.cover_all()) => {
                    return Err(
                        format!("the handler raised an exception in {name}: {exception}").into()
                    );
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
        call: Option<&Call>,
    ) -> Result<Option<(String, Option<String>)>, Failure> {
        match message {
            FromChild::Status { response_for, raised } => Ok(Some((response_for, raised))),
            FromChild::Checkpoint { sequence_number, checkpoint, sub_sequence_number } => {
                let sequence_number = sequence_number.or(checkpoint);
                let number = sequence_number.as_deref();
                let error = self.checkpoints.store(number, sub_sequence_number, call).await.err();
                let reply = ToChild::Checkpoint { sequence_number, sub_sequence_number, error };
                self.child.send(&reply).await.map(|()| None)
            }
        }
    }

    /// Deals with what the child has said between actions, so that none of it counts for the next.
    async fn catch_up(&mut self) -> Result<(), Failure> {
        while let Some(message) = self.child.try_receive() {
            if self.serve(message?, None).await?.is_some() {
                return Err("the child sent a status that nothing asked for".into());
            }
        }
        Ok(())
    }
}

impl KclWorker {
    async fn conversation(&mut self) -> Result<&mut Conversation, Failure> {
        let is_new = self.conversation.is_none();
        let conversation = match &mut self.conversation {
            Some(conversation) => conversation,
            none => none.insert(Conversation {
                child: Child::start(&self.kcl)?,
                checkpoints: Checkpoints::new(self.reins.clone()),
            }),
        };
        if is_new {
            let (sequence_number, sub_sequence_number) = conversation.checkpoints.start();
            let shard_id = self.shard.as_str();
            conversation
                .ask(ToChild::Initialize { shard_id, sequence_number, sub_sequence_number }, None)
                .await?;
        }
        conversation.catch_up().await?;
        Ok(conversation)
    }

    fn dialect(&self) -> Dialect {
        let guess = if self.doubts % 4 < 2 { Dialect::Kcl2 } else { Dialect::Kcl1 };
        self.kcl.dialect.get().copied().unwrap_or(guess)
    }

    async fn dismiss(&mut self) {
        if let Some(conversation) = self.conversation.take() {
            conversation.child.dismiss(self.kcl.program.exit_grace).await;
        }
    }
}

impl Worker for KclWorker {
    const CHECKPOINTS: bool = true;

    async fn start(&mut self) -> Result<(), Failure> {
        if self.conversation.is_none() {
            self.conversation().await?;
        }
        Ok(())
    }

    async fn handle(&mut self, call: Call) -> Result<(), Failure> {
        let behind = self.reins.as_ref().zip(call.records().next_back());
        let behind = behind.map(|(reins, last)| reins.behind(&last)).unwrap_or_default();
        let conversation = self.conversation().await?;
        conversation.checkpoints.deliver(&call);
        conversation.ask(ToChild::process(&call, behind), Some(&call)).await
    }

    async fn end(&mut self) -> Result<(), Failure> {
        let dialect = self.dialect();
        let action = match dialect {
            Dialect::Kcl1 => ToChild::Shutdown { reason: "TERMINATE" },
            Dialect::Kcl2 => ToChild::ShardEnded,
        };
        let conversation = self.conversation().await?;
        conversation.checkpoints.has_ended = true;
        let before = conversation.child.said;
        let asked = conversation.ask(action, None).await;
        let (said, is_covered) =
            (conversation.child.said - before, conversation.checkpoints.cover_all());
        // More than a status means a checkpoint, which shows that it knew the word.
        match said {
            0 => self.doubts = self.doubts.wrapping_add(2),
            1 => self.doubts = self.doubts.wrapping_add(1),
            _ => _ = self.kcl.dialect.set(dialect),
        }
        asked?;
        if !is_covered {
            return Err(Failure::new("the child did not checkpoint at the shard's end"));
        }
        self.dismiss().await;
        Ok(())
    }

    async fn stop(&mut self) -> Result<(), Failure> {
        let farewell = match self.dialect() {
            Dialect::Kcl1 => ToChild::Shutdown { reason: "ZOMBIE" },
            Dialect::Kcl2 => ToChild::LeaseLost,
        };
        let Some(conversation) = &mut self.conversation else { return Ok(()) };
        conversation.ask(ToChild::ShutdownRequested, None).await?;
        let covered = conversation.checkpoints.cover_all();
        // Some handlers exit at the shutdown, and all that matters is said by then.
        let _ = conversation.ask(farewell, None).await;
        self.dismiss().await;
        if covered {
            Ok(())
        } else {
            Err(Failure::new("the child did not checkpoint its last records"))
        }
    }

    async fn died(&mut self) -> Failure {
        match &mut self.conversation {
            Some(conversation) => conversation.child.exited().await,
            None => std::future::pending().await,
        }
    }

    fn wants_empty_calls(&self) -> Option<Duration> {
        self.kcl.program.empty_calls.filter(|_| self.conversation.is_some())
    }

    async fn reset(&mut self) {
        if let Some(conversation) = self.conversation.take() {
            conversation.child.kill().await;
        }
    }
}
