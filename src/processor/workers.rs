//! Isolating, setting aside and redriving on whichever worker of a fleet has the shard.

use std::collections::BTreeMap;
use std::sync::Arc;

use fanlog_storage::{CursorName, SequenceNumber, ShardId};
use futures_util::future::join_all;

use super::call::Failure;
use super::dead_letters::is_of_shard;
use super::peers::{Command, CursorAnswer, CursorRequest, Peers, no_answer};
use super::stalls::not_stuck_at_all;
use super::table::Processors;
use crate::{Error, ErrorKind, Result, Stall};

fn wrong_answer() -> Error {
    Error::invalid("another worker's answer cannot be read; upgrade them all")
}

pub(super) struct Workers<'a> {
    pub peers: Arc<dyn Peers>,
    pub here: &'a Processors,
    pub cursor: &'a CursorName,
}

impl Workers<'_> {
    /// `None` stands for this worker. Gives `None` if the worker does not take the command.
    async fn ask(&self, worker: Option<&str>, command: Command) -> Result<Option<CursorAnswer>> {
        let request = CursorRequest(self.cursor.clone(), command);
        match worker {
            None => self.here.answer(request).await.map(Some),
            Some(worker) => self.peers.ask(worker, &request).await,
        }
    }

    /// What the workers that can carry the command out say. Fails if none can.
    async fn ask_all(&self, command: Command) -> Result<Vec<CursorAnswer>> {
        let others = self.peers.others();
        let ask = async |worker: Option<&str>| {
            self.ask(worker, command.clone())
                .await?
                .ok_or_else(|| no_answer(worker.unwrap_or_default()))
        };
        let workers = [None].into_iter().chain(others.iter().map(|it| Some(it.name.as_str())));
        let cursors = self.peers.status().cursors.into_iter();
        let failing =
            cursors.filter(|it| it.name == self.cursor.as_str()).flat_map(|it| it.failing_on);
        let (failing, mut answers, mut errors) = (Vec::from_iter(failing), Vec::new(), Vec::new());
        for (worker, result) in workers.clone().zip(join_all(workers.map(ask)).await) {
            let is_failing = worker.is_some_and(|worker| failing.iter().any(|it| it == worker));
            match result {
                Ok(answer) => answers.push(answer),
                // Another worker's success must not hide that this one stays stuck.
                Err(error) if is_failing && error.kind() != ErrorKind::NotFound => {
                    return Err(error);
                }
                Err(error) => errors.push(error),
            }
        }
        // Most workers only say that they do not run it, or are not stuck, which tells the least.
        let usual = [self.here.not_running(self.cursor), not_stuck_at_all(self.cursor)]
            .map(|it| it.to_string());
        let weight = |error: &Error| {
            let text = error.to_string();
            (
                usual.iter().position(|it| text.ends_with(it)).unwrap_or(usual.len()),
                error.kind() != ErrorKind::NotFound,
            )
        };
        match errors.into_iter().max_by_key(weight) {
            Some(error) if answers.is_empty() => Err(error),
            _ => Ok(answers),
        }
    }

    pub async fn isolate(&self) -> Result<Vec<Stall>> {
        let mut all = Vec::new();
        for answer in self.ask_all(Command::Isolate).await? {
            let CursorAnswer::Isolated(stalls) = answer else { return Err(wrong_answer()) };
            all.extend(stalls);
        }
        Ok(all)
    }

    /// Gives the letter's id. Any worker's replay can be stuck on the record, so all are asked.
    pub async fn set_aside(
        &self,
        shard: ShardId,
        number: SequenceNumber,
        sub: Option<u32>,
    ) -> Result<String> {
        match self.ask_all(Command::SetAside(shard, number, sub)).await?.swap_remove(0) {
            CursorAnswer::SetAside(id) => Ok(id),
            _ => Err(wrong_answer()),
        }
    }

    /// A letter goes to its shard's worker if that runs the processor, or else to any that does.
    pub async fn redrive(&self, ids: &[String]) -> Result<Vec<Result<(), Failure>>> {
        let (leases, mut others) = (self.peers.status().leases, self.peers.others());
        others.retain(|it| it.cursors.iter().any(|it| it == self.cursor.as_str()));
        let runs_here = self.here.recipient(self.cursor).is_ok();
        let any = others.first().map(|it| it.name.as_str()).filter(|_| !runs_here);
        let mut shares = BTreeMap::<_, Vec<_>>::new();
        for id in ids {
            let owner = leases
                .iter()
                .find(|it| is_of_shard(id, &it.shard_id))
                .and_then(|it| it.worker.as_deref());
            let owner = owner.filter(|owner| others.iter().any(|it| it.name == *owner));
            shares.entry(owner.or(any)).or_default().push(id.clone());
        }
        let mut failures = BTreeMap::new();
        for (worker, ids) in shares {
            let command = Command::Redrive(ids.clone());
            let answer = match self.ask(worker, command.clone()).await? {
                None => self.ask(None, command).await?,
                answer => answer,
            };
            let Some(CursorAnswer::Redriven(errors)) = answer else { return Err(wrong_answer()) };
            failures.extend(ids.into_iter().zip(errors));
        }
        let result = |id| failures.get(id).cloned().unwrap_or(Some("no worker redrove it".into()));
        Ok(ids.iter().map(|id| result(id).map_or(Ok(()), |why| Err(Failure::new(why)))).collect())
    }
}
