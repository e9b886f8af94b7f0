//! Request members. Kinesis gives a name one meaning throughout, so one type serves all operations.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::sim::clock;
use crate::sim::error::{Result, SimError};
use crate::sim::model::{Start, Stream};
use crate::sim::service::Service;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Input {
    pub dry_run: Option<bool>,

    pub stream_name: Option<String>,
    #[serde(rename = "StreamARN")]
    pub stream_arn: Option<String>,
    pub stream_creation_timestamp: Option<f64>,
    pub stream_mode_details: Option<StreamModeDetails>,
    pub shard_count: Option<usize>,
    #[serde(rename = "MaxRecordSizeInKiB")]
    pub max_record_kib: Option<usize>,
    pub retention_period_hours: Option<u64>,
    pub enforce_consumer_deletion: Option<bool>,

    pub shard_to_split: Option<String>,
    pub new_starting_hash_key: Option<String>,
    pub shard_to_merge: Option<String>,
    pub adjacent_shard_to_merge: Option<String>,
    pub target_shard_count: Option<usize>,
    pub scaling_type: Option<String>,

    pub limit: Option<i64>,
    pub max_results: Option<i64>,
    pub next_token: Option<String>,
    pub exclusive_start_stream_name: Option<String>,
    pub exclusive_start_shard_id: Option<String>,
    pub shard_filter: Option<ShardFilter>,

    pub consumer_name: Option<String>,
    #[serde(rename = "ConsumerARN")]
    pub consumer_arn: Option<String>,

    pub shard_id: Option<String>,
    pub shard_iterator: Option<String>,
    starting_position: Option<StartingPosition>,
    shard_iterator_type: Option<String>,
    starting_sequence_number: Option<String>,
    timestamp: Option<f64>,

    pub data: Option<String>,
    pub partition_key: Option<String>,
    pub explicit_hash_key: Option<String>,
    pub records: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct StreamModeDetails {
    pub stream_mode: String,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct ShardFilter {
    pub r#type: String,
    pub shard_id: Option<String>,
    pub timestamp: Option<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct StartingPosition {
    r#type: Option<String>,
    sequence_number: Option<String>,
    timestamp: Option<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Entry {
    pub data: Option<String>,
    pub partition_key: Option<String>,
    pub explicit_hash_key: Option<String>,
}

/// A starting position as it was sent, by a subscriber or for an iterator.
#[derive(Clone, Copy)]
pub(super) struct AskedPosition<'a> {
    pub kind: Option<&'a str>,
    pub number: Option<&'a str>,
    timestamp: Option<f64>,
}

impl<'a> AskedPosition<'a> {
    pub fn check(self) -> Result<Start<'a>> {
        let kind = required(self.kind, "the starting position's type")?;
        match (kind, self.number, self.timestamp) {
            ("TRIM_HORIZON", None, _) => Ok(Start::TrimHorizon),
            ("LATEST", None, _) => Ok(Start::Latest),
            ("AT_SEQUENCE_NUMBER", Some(number), _) => Ok(Start::At(number)),
            ("AFTER_SEQUENCE_NUMBER", Some(number), _) => Ok(Start::After(number)),
            ("AT_TIMESTAMP", None, Some(time)) => Ok(Start::Timestamp(clock::from_seconds(time))),
            _ => Err(SimError::invalid(format!(
                "Cannot start at {kind}: give AT_SEQUENCE_NUMBER or AFTER_SEQUENCE_NUMBER with a \
                 sequence number, AT_TIMESTAMP with a timestamp, or TRIM_HORIZON or LATEST alone."
            ))),
        }
    }
}

impl Input {
    pub fn position(&self) -> AskedPosition<'_> {
        match &self.starting_position {
            Some(position) => AskedPosition {
                kind: position.r#type.as_deref(),
                number: position.sequence_number.as_deref(),
                timestamp: position.timestamp,
            },
            None => AskedPosition {
                kind: self.shard_iterator_type.as_deref(),
                number: self.starting_sequence_number.as_deref(),
                timestamp: self.timestamp,
            },
        }
    }

    pub fn stream(&self, service: &Service) -> Result<Arc<Stream>> {
        let stream = match (&self.stream_arn, &self.stream_name) {
            (Some(arn), _) => service.stream_by_arn(arn)?,
            (None, Some(name)) => service.stream(name)?,
            (None, None) => return Err(SimError::invalid("Give StreamName or StreamARN.")),
        };
        if self.stream_name.as_ref().is_some_and(|name| *name != stream.name) {
            return Err(SimError::invalid("StreamName and StreamARN name different streams."));
        }
        let created = self.stream_creation_timestamp.map(clock::from_seconds);
        if created.is_some_and(|created| created != stream.created) {
            return Err(SimError::not_found(format!(
                "No stream {} was created at that time.",
                stream.name
            )));
        }
        Ok(stream)
    }

    /// The `Limit` or `MaxResults` asked for, held to `most`.
    pub fn count(&self, most: usize) -> Result<usize> {
        match self.limit.or(self.max_results) {
            None => Ok(most),
            Some(count @ 1..=10_000) => Ok(most.min(count as usize)),
            Some(count) => Err(SimError::validation(format!("limit {count} is not 1 to 10000"))),
        }
    }
}

pub(super) fn required<T>(member: Option<T>, name: &str) -> Result<T> {
    member.ok_or_else(|| SimError::validation(format!("{name} is required")))
}

pub(super) fn parse_hash_key(text: &str) -> Result<u128> {
    text.parse().ok().filter(|key: &u128| key.to_string() == text).ok_or_else(|| {
        SimError::invalid(format!("Hash key {text:?} is not a decimal from 0 to 2^128 - 1."))
    })
}
