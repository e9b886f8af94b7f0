//! One status for a whole fleet, from those of its workers.

use std::collections::BTreeMap;

use super::problems::in_turns;
use crate::{
    ClientStatus, CursorStatus, LogStatus, Problem, ProcessorStatus, ReadStatus, ShardState,
    ShardStatus, Status,
};

/// How many of a worker's problems are kept.
const MAX_PROBLEMS: usize = 100;

impl Status {
    /// Adds the other workers' figures to this one's. Each problem stays with its worker. `why_not`
    /// says why a worker is not among the `others`.
    pub(crate) fn combine(mut self, others: Vec<Self>, why_not: impl Fn(&str) -> String) -> Self {
        let Some(mut fleet) = self.fleet.clone().filter(|fleet| fleet.has_lease) else {
            return self;
        };
        let mut problems = BTreeMap::from_iter(self.sign());
        for mut other in others {
            let Some(signed) = other.sign() else { continue };
            problems.extend([signed]);
            self.log.add(other.log);
            merge(&mut self.shards, other.shards, |it| it.shard_id.clone(), ShardStatus::add);
            CursorStatus::combine(&mut self.cursors, other.cursors);
            merge(
                &mut self.processors,
                other.processors,
                |it| it.name.clone(),
                ProcessorStatus::add,
            );
            merge(
                &mut self.clients,
                other.clients,
                |it| (it.name.clone(), it.token.clone()),
                ClientStatus::add,
            );
            let reader =
                |it: &ReadStatus| (it.token.clone(), it.address.clone(), it.through.clone());
            merge(&mut self.reads, other.reads, reader, ReadStatus::add);
            self.gaps.extend(other.gaps);
        }
        for worker in &mut fleet.workers {
            match problems.remove(&worker.name) {
                Some(mut all) => {
                    worker.more_problems = all.len().saturating_sub(MAX_PROBLEMS);
                    all.truncate(MAX_PROBLEMS);
                    worker.problems = all;
                }
                None => {
                    let why =
                        format!("its figures and gaps are left out: {}", why_not(&worker.name));
                    worker.problems.insert(0, Problem::new(why));
                    fleet.left_out.push(worker.name.clone());
                }
            }
        }
        fleet.combined = true;
        Self { fleet: Some(fleet), ..self }
    }

    /// Puts its worker's name on its gaps, and gives that name with its problems.
    fn sign(&mut self) -> Option<(String, Vec<Problem>)> {
        let worker = self.fleet.as_ref()?.worker.clone()?;
        self.gaps.iter_mut().for_each(|gap| gap.worker = Some(worker.clone()));
        Some((worker, in_turns(self.problems(true))))
    }
}

fn merge<T, K: Ord>(ours: &mut Vec<T>, theirs: Vec<T>, key: impl Fn(&T) -> K, add: fn(&mut T, T)) {
    let mut all = BTreeMap::from_iter(ours.drain(..).map(|it| (key(&it), it)));
    for item in theirs {
        match all.get_mut(&key(&item)) {
            Some(ours) => add(ours, item),
            None => drop(all.insert(key(&item), item)),
        }
    }
    ours.extend(all.into_values());
}

fn least(one: Option<u64>, other: Option<u64>) -> Option<u64> {
    one.into_iter().chain(other).min()
}

impl LogStatus {
    fn add(&mut self, other: Self) {
        self.records += other.records;
        self.unsynced_records += other.unsynced_records;
        self.unsynced_ms = self.unsynced_ms.max(other.unsynced_ms);
        self.syncs += other.syncs;
        self.appended_records += other.appended_records;
        self.bytes += other.bytes;
        self.max_bytes =
            self.max_bytes.zip(other.max_bytes).map(|(ours, theirs)| ours.saturating_add(theirs));
        self.pinned_by = self.pinned_by.take().or(other.pinned_by);
        self.paused = self.paused.take().or(other.paused);
        self.paused_by.extend(other.paused_by);
        self.lag_ms = self.lag_ms.max(other.lag_ms);
        self.expires_in_ms = least(self.expires_in_ms, other.expires_in_ms);
    }
}

impl ShardStatus {
    /// The state is that on the worker which holds it.
    fn add(&mut self, mut other: Self) {
        let rank = |shard: &Self| (shard.state != ShardState::Elsewhere, shard.state.is_due());
        if rank(&other) > rank(self) {
            std::mem::swap(self, &mut other);
        }
        self.records += other.records;
        self.appended_records += other.appended_records;
        self.appended_bytes += other.appended_bytes;
    }
}

impl CursorStatus {
    /// Adds another worker's cursors to these.
    pub(crate) fn combine(ours: &mut Vec<Self>, theirs: Vec<Self>) {
        merge(ours, theirs, |it| it.name.clone(), Self::add);
    }

    fn add(&mut self, other: Self) {
        self.in_use |= other.in_use;
        self.unused &= other.unused;
        self.lag_records += other.lag_records;
        self.missing_records += other.missing_records;
        self.filtered_records += other.filtered_records;
        self.lag_ms = self.lag_ms.zip(other.lag_ms).map(|(ours, theirs)| ours.max(theirs));
        let expires_in_ms = least(self.expires_in_ms, other.expires_in_ms);
        if expires_in_ms != self.expires_in_ms {
            (self.expires_in_ms, self.at_risk_shard_id) = (expires_in_ms, other.at_risk_shard_id);
        }
        self.trouble = self.trouble.take().or(other.trouble);
    }
}

impl ProcessorStatus {
    fn add(&mut self, mut other: Self) {
        self.handled_records += other.handled_records;
        self.failures += other.failures;
        self.dead_letters += other.dead_letters;
        self.skipped_records += other.skipped_records;
        self.calls += other.calls;
        self.call_time_us += other.call_time_us;
        self.stalls.extend(other.stalls);
        self.trouble = self.trouble.take().or(other.trouble);
        other.warnings.retain(|warning| !self.warnings.contains(warning));
        self.warnings.extend(other.warnings);
        self.replay = self.replay.take().or(other.replay);
    }
}

impl ClientStatus {
    fn add(&mut self, other: Self) {
        self.shards += other.shards;
        self.records += other.records;
        self.lag_ms = self.lag_ms.max(other.lag_ms);
        self.trouble = self.trouble.take().or(other.trouble);
    }
}

impl ReadStatus {
    fn add(&mut self, other: Self) {
        self.records += other.records;
        self.bytes += other.bytes;
    }
}
