//! A look at a processor.

use std::fmt;
use std::time::SystemTime;

use fanlog_storage::ShardId;
use serde::{Deserialize, Serialize};

use crate::text::rfc3339;
use crate::{Record, Trouble};

/// What a processor has done since it was started, and where it is stuck.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ProcessorStatus {
    /// The processor, and its cursor.
    pub name: String,
    /// How many records its handler has succeeded on.
    pub handled_records: u64,
    /// How often its handler, or decoding, has failed.
    pub failures: u64,
    /// How many records it has made dead letters.
    pub dead_letters: u64,
    /// How many it has skipped.
    pub skipped_records: u64,
    /// How many calls have ended.
    #[serde(default)]
    pub calls: u64,
    /// How long those took together, in microseconds.
    #[serde(default)]
    pub call_time_us: u64,
    /// Each lane that is not moving.
    pub stalls: Vec<Stall>,
    /// Damage that its cursor has met, an error after which it will be started again, or a lack of
    /// file descriptors.
    pub trouble: Option<Trouble>,
    /// What its handler has to say that holds nothing up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Its replay, while it has one.
    pub replay: Option<ReplayStatus>,
}

impl ProcessorStatus {
    /// That of one that has done nothing.
    pub(crate) fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            handled_records: 0,
            failures: 0,
            dead_letters: 0,
            skipped_records: 0,
            calls: 0,
            call_time_us: 0,
            stalls: Vec::new(),
            trouble: None,
            warnings: Vec::new(),
            replay: None,
        }
    }
}

/// Why one lane of a processor is not moving.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stall {
    /// What the lane is doing about it.
    pub kind: StallKind,
    /// The shard.
    pub shard_id: String,
    /// Whether the lane is a replay's.
    #[serde(default)]
    pub replay: bool,
    /// The first of the records that fail, unless the handler failed between calls.
    pub sequence_number: Option<String>,
    /// That record's place within its aggregate.
    pub sub_sequence_number: Option<u32>,
    /// How many records fail together.
    pub records: usize,
    /// How often they have been tried.
    pub attempts: u32,
    /// The last failure.
    pub error: String,
    /// When the lane stopped moving.
    #[serde(with = "rfc3339")]
    pub since: SystemTime,
}

/// What a lane that is not moving is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum StallKind {
    /// It will call the handler again.
    Retrying,
    /// It has given up, and waits for the processor to be started again.
    Stopped,
    /// It cannot store or forward a dead letter yet.
    DeadLettering,
}

impl Stall {
    pub(crate) fn new<'a>(
        kind: StallKind,
        shard: &ShardId,
        mut records: impl ExactSizeIterator<Item = Record<'a>>,
        attempts: u32,
        error: &impl ToString,
    ) -> Self {
        let (len, first) = (records.len(), records.next());
        Self {
            kind,
            shard_id: shard.to_string(),
            replay: false,
            sequence_number: first.map(|record| record.sequence_number().into()),
            sub_sequence_number: first.map(|record| record.sub_sequence_number()),
            records: len,
            attempts,
            error: error.to_string(),
            since: SystemTime::now(),
        }
    }

    /// The shard, what its lane is doing, and at which records.
    pub(crate) fn place(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            let doing = match self.kind {
                StallKind::Retrying => "is retrying",
                StallKind::Stopped => "has stopped",
                StallKind::DeadLettering => "is waiting",
            };
            write!(
                f,
                "{}{} {doing}",
                if self.replay { "the replay of " } else { "" },
                self.shard_id
            )?;
            if let Some(number) = &self.sequence_number {
                write!(f, " at record {number}")?;
            }
            if let Some(sub @ 1..) = self.sub_sequence_number {
                write!(f, ", sub-sequence {sub}")?;
            }
            match self.records.saturating_sub(1) {
                0 => Ok(()),
                others => write!(f, " and {others} more"),
            }
        })
    }
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (attempts: {}): {}", self.place(), self.attempts, self.error)
    }
}

/// How far a [replay](crate::Consumer::replay) has come.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReplayStatus {
    /// The start of its range.
    #[serde(with = "rfc3339")]
    pub since: SystemTime,
    /// The end of its range.
    #[serde(with = "rfc3339")]
    pub until: SystemTime,
    /// Every shard is done up to this time. If it is cut short, another can start here.
    #[serde(with = "rfc3339")]
    pub done_until: SystemTime,
    /// How much of the range is done, by time and over all shards.
    pub percent: u8,
    /// How many records the handler has succeeded on.
    pub handled_records: u64,
    /// Why it cannot get its next records from Kinesis at present.
    #[serde(default)]
    pub trouble: Option<Trouble>,
}
