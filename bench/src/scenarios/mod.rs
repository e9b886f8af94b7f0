//! The scenarios. Each names its load, its peers and its targets, and `turns` does the rest.
//!
//! A full run is sized to take about an hour on two cores, and so that at least ten samples of
//! each turn lie above any percentile that is reported.

mod cost;
mod endpoint;
mod fleet;
mod latency;
mod live;
mod readers;
mod scale;
mod stage;
mod storage;
mod streams;
mod turns;

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
pub use turns::Bench;

use crate::outcome::Outcome;
use crate::report::Table;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scenario {
    /// Eight applications on fanlog, beside eight on KCL and eight on kcl-rs
    Readers,
    /// CPU and disk writes at the tip of 100 shards, each with a record every 25 ms
    Tip,
    /// The same on 100 shards, each with a record every 100 ms
    Sparse,
    /// The same on 100 shards, each with 20 records every 100 ms
    Busy,
    /// CPU per GB to read a backlog of 1 KiB records, and to hand it to a webhook or `consume`
    Backlog,
    /// The same with records of 100 bytes
    Small,
    /// The same with KPL aggregates
    Aggregates,
    /// CPU per GB to hand JSON records to a Lambda function, and to filter them
    Lambda,
    /// From put to cursor, at a steady rate
    Latency,
    /// The same with 2 ms added to each sync, as on a network disk
    SlowDisk,
    /// p99.9 across renewals, with a round trip of 20 ms
    Renewal,
    /// The CPU of 16 cursors at the tip
    Cursors,
    /// A live cursor's latency beside a replay from disk
    Cold,
    /// Appending to the log, a plain file, sled and Redis
    Append,
    /// Replaying a cached log
    Replay,
    /// Reading again from Kinesis what the log has deleted
    Refetch,
    /// Serving a shard's backlog through the Kinesis endpoint
    Serving,
    /// One subscriber of the Kinesis endpoint at the tip, and 50
    Subscribers,
    /// What a fleet's forwarding adds to a subscriber's and a pull client's latency
    Forwarding,
    /// CPU per GB to forward a backlog to them
    ForwardedBacklog,
    /// How long they wait when a worker leaves
    Handover,
    /// 10, 100 and 1,000 shards at the same load each
    Shards,
    /// 100 shards in one stream, in 20 and in 50
    Streams,
    /// The memory of 10 and of 50 streams that are all but idle
    IdleStreams,
    /// CPU with 100 shards and no records
    Idle,
    /// From a process's start to its first record
    Start,
    /// Peak memory at the least limit, beside a webhook that never answers
    Memory,
    /// A processor's rate with one lane and with eight
    Lanes,
    /// A webhook's latency while another processor is reloaded
    Reload,
    /// Opening a 1 GiB and a 10 GiB log
    Open,
}

impl Scenario {
    pub fn run(self, bench: &Bench) -> Outcome<Table> {
        match self {
            Self::Readers => readers::readers(bench),
            Self::Tip => live::tip(bench),
            Self::Sparse => live::sparse(bench),
            Self::Busy => live::busy(bench),
            Self::Backlog => cost::backlog(bench),
            Self::Small => cost::small(bench),
            Self::Aggregates => cost::aggregates(bench),
            Self::Lambda => cost::lambda(bench),
            Self::Latency => latency::latency(bench),
            Self::SlowDisk => latency::slow_disk(bench),
            Self::Renewal => latency::renewal(bench),
            Self::Cursors => scale::cursors(bench),
            Self::Cold => latency::cold(bench),
            Self::Append => storage::append(bench),
            Self::Replay => storage::replay(bench),
            Self::Refetch => scale::refetch(bench),
            Self::Serving => endpoint::serving(bench),
            Self::Subscribers => endpoint::subscribers(bench),
            Self::Forwarding => fleet::forwarding(bench),
            Self::ForwardedBacklog => fleet::forwarded_backlog(bench),
            Self::Handover => fleet::handover(bench),
            Self::Shards => scale::shards(bench),
            Self::Streams => streams::streams(bench),
            Self::IdleStreams => streams::idle_streams(bench),
            Self::Idle => cost::idle(bench),
            Self::Start => latency::start(bench),
            Self::Memory => cost::memory(bench),
            Self::Lanes => scale::lanes(bench),
            Self::Reload => latency::reload(bench),
            Self::Open => storage::open(bench),
        }
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
