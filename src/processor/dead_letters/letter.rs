//! One dead letter, and its JSON.

use std::sync::Arc;
use std::time::SystemTime;

use fanlog_storage::{CursorName, SequenceNumber, ShardId, Stream, Timestamp};
use serde::{Deserialize, Serialize};

use crate::Record;
use crate::cursor::{Chunk, Envelope};
use crate::processor::Failure;
use crate::text::rfc3339;

/// A whole record as it came, before any decoding, with the reason that it failed.
///
/// Its serde form is the record as `fanlog consume` prints it, with `id`, `cursor`, `error`,
/// `attempts` and `failed_at` added. That is also how it is stored and forwarded.
#[derive(Clone, Serialize, Deserialize)]
pub struct DeadLetter {
    shard_id: ShardId,
    sequence_number: SequenceNumber,
    sub_sequence_number: u32,
    partition_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    explicit_hash_key: Option<String>,
    #[serde(with = "rfc3339")]
    arrival_time: SystemTime,
    #[serde(flatten)]
    data: Data,
    id: String,
    cursor: CursorName,
    error: String,
    attempts: u32,
    #[serde(with = "rfc3339")]
    failed_at: SystemTime,
}

#[derive(Clone, Serialize, Deserialize)]
enum Data {
    #[serde(rename = "data")]
    Text(String),
    #[serde(rename = "data_base64", with = "base64")]
    Binary(Vec<u8>),
}

mod base64 {
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(data: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&base64_simd::STANDARD.encode_to_string(data))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        let text = String::deserialize(deserializer)?;
        base64_simd::STANDARD.decode_to_vec(text).map_err(|_| de::Error::custom("not base64"))
    }
}

impl DeadLetter {
    pub(in crate::processor) fn new(
        cursor: &CursorName,
        record: &Record<'_>,
        failure: &Failure,
        attempts: u32,
    ) -> Self {
        let (shard_id, sequence_number) = record.names();
        let sub_sequence_number = record.sub_sequence_number();
        // The same record always gets the same id, so a crash before its commit leaves one letter.
        let arrival = Timestamp::from(record.arrival_time()).as_millis();
        let shard = shard_id.as_str().trim_start_matches("shardId-");
        let shard = shard.parse::<u64>().map_or(shard.into(), |number| number.to_string());
        Self {
            id: format!("{arrival:013}-{shard:.64}-{sequence_number}-{sub_sequence_number:05}"),
            shard_id,
            sequence_number,
            sub_sequence_number,
            partition_key: record.partition_key().map(Into::into),
            explicit_hash_key: record.explicit_hash_key().map(Into::into),
            arrival_time: record.arrival_time(),
            data: String::from_utf8(record.data().into())
                .map_or_else(|it| Data::Binary(it.into_bytes()), Data::Text),
            cursor: cursor.clone(),
            error: failure.to_string(),
            attempts,
            failed_at: SystemTime::now(),
        }
    }

    pub(super) fn fail_again(&mut self, failure: &Failure) {
        (self.error, self.failed_at) = (failure.to_string(), SystemTime::now());
        self.attempts = self.attempts.saturating_add(1);
    }

    pub(super) fn to_chunk(&self, stream: Arc<Stream>) -> (ShardId, Chunk) {
        let envelope = Envelope {
            sequence: self.sequence_number(),
            sub_sequence: self.sub_sequence_number,
            key: self.partition_key(),
            hash_key: self.explicit_hash_key.as_deref(),
            arrival: self.arrival_time.into(),
        };
        let shard = self.shard_id.clone();
        (shard.clone(), Chunk::single(stream, shard, envelope, self.data().into()))
    }

    /// Its id, which is the same whenever the same record fails.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The record's shard.
    pub fn shard_id(&self) -> &str {
        self.shard_id.as_str()
    }

    /// The record's sequence number.
    pub fn sequence_number(&self) -> &str {
        self.sequence_number.as_str()
    }

    /// The record's place within its aggregate.
    pub fn sub_sequence_number(&self) -> u32 {
        self.sub_sequence_number
    }

    /// The record's partition key.
    pub fn partition_key(&self) -> Option<&str> {
        self.partition_key.as_deref()
    }

    /// The record's payload.
    pub fn data(&self) -> &[u8] {
        match &self.data {
            Data::Text(text) => text.as_bytes(),
            Data::Binary(bytes) => bytes,
        }
    }

    /// The last failure.
    pub fn error(&self) -> &str {
        &self.error
    }

    /// How often it has been tried, redrives included.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// When it last failed.
    pub fn failed_at(&self) -> SystemTime {
        self.failed_at
    }
}

impl std::fmt::Debug for DeadLetter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DeadLetter")
            .field("id", &self.id)
            .field("error", &self.error)
            .finish_non_exhaustive()
    }
}
