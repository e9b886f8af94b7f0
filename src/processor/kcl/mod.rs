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
use std::sync::Arc;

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
}

impl std::fmt::Debug for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Program").field(&self.path).finish()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Kcl {
    pub program: Arc<Program>,
    pub reaper: Arc<Reaper>,
}

impl Adapter for Kcl {
    type Worker = KclWorker;

    fn worker(&self, shard: &ShardId, reins: Option<Reins>) -> KclWorker {
        KclWorker { kcl: self.clone(), shard: shard.clone(), reins, conversation: None }
    }
}

pub(crate) struct KclWorker {
    kcl: Kcl,
    shard: ShardId,
    reins: Option<Reins>,
    conversation: Option<Conversation>,
}

struct Conversation {
    child: Child,
    checkpoints: Checkpoints,
}

impl Conversation {
    /// Sends an action, and serves the child's checkpoints until its status.
    async fn ask(&mut self, action: ToChild<'_>, call: Option<&Call>) -> Result<(), Failure> {
        let (name, is_end) = (action.name(), matches!(action, ToChild::ShardEnded));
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
            FromChild::Checkpoint { sequence_number, sub_sequence_number } => {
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

    async fn dismiss(&mut self) {
        if let Some(conversation) = self.conversation.take() {
            conversation.child.dismiss().await;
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
        let conversation = self.conversation().await?;
        conversation.ask(ToChild::ShardEnded, None).await?;
        if !conversation.checkpoints.cover_all() {
            return Err(Failure::new("the child did not checkpoint at the shard's end"));
        }
        self.dismiss().await;
        Ok(())
    }

    async fn stop(&mut self) -> Result<(), Failure> {
        let Some(conversation) = &mut self.conversation else { return Ok(()) };
        conversation.ask(ToChild::ShutdownRequested, None).await?;
        let covered = conversation.checkpoints.cover_all();
        // Some handlers exit at the shutdown, and all that matters is said by then.
        let _ = conversation.ask(ToChild::LeaseLost, None).await;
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

    async fn reset(&mut self) {
        if let Some(conversation) = self.conversation.take() {
            conversation.child.kill().await;
        }
    }
}
