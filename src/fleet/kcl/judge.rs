//! Where each shard resumes, by its lease and its place in the lineage.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fanlog_storage::{ShardId, Timestamp};

use super::leases::{Checkpoint, Lease, Leases};
use super::{MEMORY, record};
use crate::kinesis::{Api, Description, Listed};
use crate::memory::Pool;
use crate::position::place::{At, Place};
use crate::{Error, Result};

/// What becomes of one shard.
pub(super) enum Verdict {
    At(Place),
    /// From its start, once its parents are done. It gets no position, which could finish them.
    /// This is when its first record came, which can be before any checkpoint.
    AfterParents(Timestamp),
    /// Records after its checkpoint may be gone. The rest start here, unless the shard is gone too.
    Expired(Option<Place>),
}

/// What is known of the stream and its leases.
pub(super) struct Judge<'a> {
    api: Arc<Api>,
    memory: Pool,
    description: Description,
    leases: &'a Leases,
    /// Of each shard that Kinesis holds.
    parents: BTreeMap<&'a ShardId, &'a [ShardId]>,
    /// The ancestors of the shards that have leases. KCL deletes the leases of those that it has
    /// finished, and makes none for those before its initial position.
    passed: BTreeSet<&'a ShardId>,
    at_timestamp: Option<Timestamp>,
}

impl<'a> Judge<'a> {
    pub fn new(
        api: Arc<Api>,
        description: Description,
        leases: &'a Leases,
        listing: &'a [Listed],
        at_timestamp: Option<Timestamp>,
    ) -> Self {
        let parents = listing.iter().map(|shard| (&shard.id, &shard.parents[..])).collect();
        let (memory, passed) = (Pool::new(MEMORY), BTreeSet::new());
        let judge = Self { api, memory, description, leases, parents, passed, at_timestamp };
        Self { passed: judge.ancestors(leases.keys()), ..judge }
    }

    pub fn horizon(&self) -> Timestamp {
        self.description.now - self.description.retention
    }

    fn ancestors<'b>(&self, of: impl IntoIterator<Item = &'b ShardId>) -> BTreeSet<&'a ShardId> {
        let parents = |id: &ShardId| self.parents.get(id).copied().unwrap_or_default();
        let (mut all, mut next) =
            (BTreeSet::new(), Vec::from_iter(of.into_iter().flat_map(parents)));
        while let Some(id) = next.pop() {
            if all.insert(id) {
                next.extend(parents(id));
            }
        }
        all
    }

    /// Whether Kinesis holds it, and KCL has yet to finish it.
    fn is_unfinished(&self, shard: &ShardId) -> bool {
        let is_ended = |lease: &Lease| lease.checkpoint == Checkpoint::ShardEnd;
        self.parents.contains_key(shard)
            && !self.leases.get(shard).map_or(self.passed.contains(shard), is_ended)
    }

    async fn start_of(&self, shard: &ShardId) -> Result<Place> {
        let oldest = record::oldest(&self.api, &self.memory, shard).await?;
        Ok(oldest.unwrap_or(Place { at: At::Start, time: self.description.now }))
    }

    pub async fn verdict(&self, shard: &ShardId) -> Result<Verdict> {
        let Description { created, now, .. } = self.description;
        if self.ancestors([shard]).into_iter().any(|ancestor| self.is_unfinished(ancestor)) {
            return Ok(Verdict::AfterParents(self.start_of(shard).await?.time));
        }
        let expired = async || Ok(Verdict::Expired(Some(self.start_of(shard).await?)));
        Ok(Verdict::At(match self.leases.get(shard).map(|lease| &lease.checkpoint) {
            Some(Checkpoint::ShardEnd) => Place { at: At::End, time: now },
            None if self.passed.contains(shard) => Place { at: At::End, time: now },
            _ if !self.parents.contains_key(shard) => return Ok(Verdict::Expired(None)),
            None | Some(Checkpoint::TrimHorizon) => self.start_of(shard).await?,
            Some(Checkpoint::Latest) => Place { at: At::Time, time: now },
            Some(Checkpoint::AtTimestamp) => match self.at_timestamp {
                Some(time) if time.max(created) < self.horizon() => return expired().await,
                Some(time) => Place { at: At::Time, time: time.max(created) },
                None => {
                    return Err(Error::invalid(format_args!(
                        "the lease of {shard} says AT_TIMESTAMP, whose time KCL does not store; \
                         give the application's initial time with --at-timestamp"
                    )));
                }
            },
            Some(Checkpoint::After(number, sub)) => {
                match record::after(&self.api, &self.memory, shard, (number, *sub)).await? {
                    Some(place) => place,
                    None => return expired().await,
                }
            }
        }))
    }
}
