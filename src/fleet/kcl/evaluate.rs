//! Where each shard resumes, by its lease and its place in the lineage.

use std::collections::BTreeSet;
use std::sync::Arc;

use fanlog_storage::{ShardId, Timestamp};

use super::leases::{Checkpoint, Lease, Leases};
use super::{MEMORY, record};
use crate::budget::Pool;
use crate::kinesis::{Api, Description, Listed};
use crate::lineage::Lineage;
use crate::position::place::{At, ShardPosition};
use crate::{Error, Result};

/// What becomes of one shard.
pub(super) enum Verdict {
    At(ShardPosition),
    /// From its start, once its parents are done. It gets no position, which could finish them.
    /// This is when its first record came, which can be before any checkpoint.
    AfterParents(Timestamp),
    /// Records after its checkpoint may be gone. The rest start here, unless the shard is gone too.
    Expired(Option<ShardPosition>),
}

/// What is known of the stream and its leases.
pub(super) struct Judge<'a> {
    api: Arc<Api>,
    memory: Pool,
    description: Description,
    leases: &'a Leases,
    /// The shards that Kinesis holds.
    listed: BTreeSet<&'a ShardId>,
    /// The descendants of the shards that KCL has yet to finish.
    unstarted: BTreeSet<&'a ShardId>,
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
        let lineage: Lineage<'_> = listing.iter().map(|it| (&it.id, &it.parents[..])).collect();
        let passed = lineage.ancestors(leases.keys());
        let listed: BTreeSet<_> = listing.iter().map(|it| &it.id).collect();
        let is_ended = |lease: &Lease| lease.checkpoint == Checkpoint::ShardEnd;
        let unfinished =
            listed.iter().filter(|&&id| !leases.get(id).map_or(passed.contains(id), is_ended));
        let unstarted =
            lineage.with_descendants(unfinished.flat_map(|id| lineage.children(id)).copied());
        let memory = Pool::new(MEMORY);
        Self { api, memory, description, leases, listed, unstarted, passed, at_timestamp }
    }

    pub fn horizon(&self) -> Timestamp {
        self.description.now - self.description.retention
    }

    async fn start_of(&self, shard: &ShardId) -> Result<ShardPosition> {
        let oldest = record::oldest(&self.api, &self.memory, shard).await?;
        Ok(oldest.unwrap_or(ShardPosition { at: At::Start, time: self.description.now }))
    }

    pub async fn verdict(&self, shard: &ShardId) -> Result<Verdict> {
        let Description { created, now, .. } = self.description;
        if self.unstarted.contains(shard) {
            return Ok(Verdict::AfterParents(self.start_of(shard).await?.time));
        }
        let expired = async || Ok(Verdict::Expired(Some(self.start_of(shard).await?)));
        Ok(Verdict::At(match self.leases.get(shard).map(|lease| &lease.checkpoint) {
            Some(Checkpoint::ShardEnd) => ShardPosition { at: At::End, time: now },
            None if self.passed.contains(shard) => ShardPosition { at: At::End, time: now },
            _ if !self.listed.contains(shard) => return Ok(Verdict::Expired(None)),
            None | Some(Checkpoint::TrimHorizon) => self.start_of(shard).await?,
            Some(Checkpoint::Latest) => ShardPosition { at: At::Time, time: now },
            Some(Checkpoint::AtTimestamp) => match self.at_timestamp {
                Some(time) if time.max(created) < self.horizon() => return expired().await,
                Some(time) => ShardPosition { at: At::Time, time: time.max(created) },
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
