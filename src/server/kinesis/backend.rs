//! What all the endpoint's clients read from.

use std::sync::Arc;
use std::time::Duration;

use fanlog_storage::{Log, Shard, ShardId, Stream, Visibility};
use serde_json::{Value, json};

use super::fault::Fault;
use super::listing::Listings;
use super::wakes::Wakes;
use crate::consumer::clients::Clients;
use crate::consumer::reads::Reads;
use crate::kinesis::{Api, Poller, Spacing};
use crate::reader::{Group, OnHole, ReadOptions, Source};
use crate::server::link::Links;
use crate::{Aggregates, Consumer};

pub(super) struct Backend {
    pub readers: Arc<Group>,
    pub api: Arc<Api>,
    /// For the pages of clients that are slow to take them, with a budget of its own.
    pub slow_readers: Arc<Group>,
    pub clients: Arc<Clients>,
    pub reads: Arc<Reads>,
    pub links: Arc<Links>,
    pub is_in_fleet: bool,
    pub listings: Listings,
    /// Spaces out the searches for shards that no listing has. Each takes three calls to Kinesis.
    pub searches: Spacing,
    pub wakes: Wakes,
    pub gaps: metrics::Counter,
}

impl Backend {
    pub fn new(consumer: &Consumer, api: Arc<Api>, links: Arc<Links>) -> Self {
        let source = consumer.registry().source.clone();
        let labels = [("stream", source.log.name().to_owned())];
        let options = ReadOptions {
            visibility: Visibility::Received,
            aggregates: Aggregates::Raw,
            on_hole: OnHole::Refetch,
            until: None,
            goes_by_fleet: false,
            decodes: false,
        };
        let mut readers = Group::new(source.clone(), options);
        readers.refetched = metrics::counter!("fanlog_client_refetched_records_total", &labels);
        Self {
            slow_readers: readers.alike(None).into(),
            readers: readers.into(),
            clients: consumer.clients().clone(),
            reads: consumer.reads().clone(),
            links,
            is_in_fleet: consumer.lease_table().is_some(),
            searches: Spacing::new(Duration::from_millis(500)),
            wakes: Wakes::new(source.log.watch(Visibility::Received)),
            listings: Listings::new(source, api.clone()),
            api,
            gaps: metrics::counter!("fanlog_client_gaps_total", &labels),
        }
    }

    pub fn source(&self) -> &Source {
        &self.readers.source
    }

    pub fn log(&self) -> &Arc<Log> {
        &self.source().log
    }

    pub fn stream(&self) -> &Stream {
        &self.source().stream
    }

    /// Looks at a shard, if the log has all of it that has been ingested. A worker's log is stale for
    /// a shard that has moved on.
    pub fn in_log<T>(&self, shard: &ShardId, look: impl FnOnce(&Shard) -> T) -> Option<T> {
        let (is_current, has_row) =
            match self.is_in_fleet.then(|| self.links.map().current.borrow()) {
                Some(map) => (map.ingested.contains_key(shard), map.shards.contains_key(shard)),
                None => (true, true),
            };
        // A log also ends a shard that the fleet has forgotten, wherever it has got to in that.
        self.log().state(|state| {
            state.shards.get(shard).filter(|it| is_current || (it.ended && has_row)).map(look)
        })
    }

    pub fn has_in_log(&self, shard: &ShardId) -> bool {
        self.in_log(shard, |_| ()).is_some()
    }

    pub fn poller(&self, shard: &ShardId) -> Poller {
        self.source().poller(&self.api, shard)
    }

    /// The fields that end a shard for a client.
    pub async fn ending(&self, shard: &ShardId) -> Result<Value, Fault> {
        Ok(json!({ "MillisBehindLatest": 0, "ChildShards": self.listings.children(shard).await? }))
    }
}
