//! One dead letter, and its JSON.

use std::sync::Arc;
use std::time::SystemTime;

use fanlog_storage::{CursorName, Stream, Timestamp};
use serde::{Deserialize, Serialize};

use crate::cursor::failures::LastFailure;
use crate::processor::Failure;
use crate::record::json::RecordJson;
use crate::record::{Envelope, Slice};
use crate::text::rfc3339;
use crate::{Record, Stall};

/// A whole record as it came, before any decoding, or one log event, with the reason that it failed.
///
/// Its serde form is the record as `fanlog consume` prints it, with `id`, `cursor`, `error`,
/// `attempts` and `failed_at` added. That is also how it is stored and forwarded.
#[derive(Clone, Serialize, Deserialize)]
pub struct DeadLetter {
    #[serde(flatten)]
    record: RecordJson,
    /// Whether it is one log event, and so is decoded already.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    log_event: bool,
    id: String,
    cursor: CursorName,
    error: String,
    attempts: u32,
    #[serde(with = "rfc3339")]
    failed_at: SystemTime,
}

/// A shard, as an id names it.
fn short(shard: &str) -> String {
    let shard = shard.trim_start_matches("shardId-");
    shard.parse::<u64>().map_or(format!("{shard:.64}"), |number| number.to_string())
}

pub(in crate::processor) fn is_of_shard(id: &str, shard: &str) -> bool {
    let before_number = id.rsplitn(3, '-').nth(2);
    before_number.and_then(|it| it.split_once('-')).is_some_and(|(_, named)| named == short(shard))
}

impl DeadLetter {
    pub(super) fn for_cursor(self, cursor: &CursorName) -> Self {
        Self { cursor: cursor.clone(), ..self }
    }

    pub(in crate::processor) fn new(
        cursor: &CursorName,
        record: &Record<'_>,
        last: LastFailure,
    ) -> Self {
        let sequence_number = record.sequence_number();
        let sub_sequence_number = record.sub_sequence_number();
        // The same record always gets the same id, so a crash before its commit leaves one letter.
        let arrival = Timestamp::from(record.arrival_time()).as_millis();
        let shard = short(record.shard_id());
        Self {
            id: format!("{arrival:013}-{shard}-{sequence_number}-{sub_sequence_number:05}"),
            record: RecordJson::copy_of(record),
            log_event: record.is_log_event(),
            cursor: cursor.clone(),
            error: last.error,
            attempts: last.attempts,
            failed_at: last.time,
        }
    }

    pub(in crate::processor) fn set_aside(
        cursor: &CursorName,
        record: &Record<'_>,
        stall: &Stall,
    ) -> Self {
        let error = Failure::new(format_args!("set aside after: {}", stall.error)).to_string();
        Self::new(
            cursor,
            record,
            LastFailure { error, time: SystemTime::now(), attempts: stall.attempts },
        )
    }

    pub(in crate::processor) fn fail_again(&mut self, failure: &Failure) {
        (self.error, self.failed_at) = (failure.to_string(), SystemTime::now());
        self.attempts = self.attempts.saturating_add(1);
    }

    pub(in crate::processor) fn to_slice(&self, stream: Arc<Stream>) -> Slice {
        let envelope = Envelope {
            sequence: self.sequence_number(),
            sub_sequence: self.record.sub_sequence_number,
            key: self.partition_key(),
            hash_key: self.explicit_hash_key(),
            arrival: self.arrival_time().into(),
            is_log_event: self.log_event,
        };
        let mut slice = Slice::new(stream, self.record.shard_id.clone());
        slice.push(envelope, self.data().into());
        slice
    }

    /// A call with its record alone.
    pub(crate) fn to_call(&self, stream: Arc<Stream>) -> crate::processor::Call {
        let items = crate::processor::call::Item::all_of(self.to_slice(stream).into());
        crate::processor::Call { items: items.collect(), attempt: self.attempts }
    }

    /// Its id, which is the same whenever the same record fails.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The cursor that it is of.
    pub fn cursor(&self) -> &str {
        self.cursor.as_str()
    }

    /// The record's shard.
    pub fn shard_id(&self) -> &str {
        self.record.shard_id.as_str()
    }

    /// The record's sequence number.
    pub fn sequence_number(&self) -> &str {
        self.record.sequence_number.as_str()
    }

    /// The record's place within its aggregate.
    pub fn sub_sequence_number(&self) -> u32 {
        self.record.sub_sequence_number
    }

    /// The record's partition key.
    pub fn partition_key(&self) -> Option<&str> {
        self.record.partition_key.as_deref()
    }

    /// The record's explicit hash key.
    pub fn explicit_hash_key(&self) -> Option<&str> {
        self.record.explicit_hash_key.as_deref()
    }

    /// When Kinesis received the record.
    pub fn arrival_time(&self) -> SystemTime {
        self.record.arrival_time
    }

    /// The record's payload.
    pub fn data(&self) -> &[u8] {
        self.record.data()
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
