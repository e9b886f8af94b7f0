//! A record as JSON: what commands print, the API sends and a dead letter starts with.

use std::sync::Arc;
use std::time::SystemTime;

use fanlog_storage::{SequenceNumber, ShardId};
use serde::{Deserialize, Serialize};

use crate::Record;
use crate::text::rfc3339;

/// The server writes the same JSON straight from a record's buffer; see `server::lines`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RecordJson {
    pub shard_id: ShardId,
    pub sequence_number: SequenceNumber,
    pub sub_sequence_number: u32,
    pub partition_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explicit_hash_key: Option<String>,
    #[serde(with = "rfc3339")]
    pub arrival_time: SystemTime,
    #[serde(flatten)]
    data: Data,
}

/// Clones share it, since a dead letter is cloned for each place that it goes to.
#[derive(Clone, Serialize, Deserialize)]
enum Data {
    #[serde(rename = "data")]
    Text(Arc<str>),
    #[serde(rename = "data_base64", with = "base64")]
    Binary(Arc<[u8]>),
}

impl RecordJson {
    pub fn copy_of(record: &Record<'_>) -> Self {
        let (shard_id, sequence_number) = (record.shard().clone(), record.id().0);
        let text = str::from_utf8(record.data());
        Self {
            shard_id,
            sequence_number,
            sub_sequence_number: record.sub_sequence_number(),
            partition_key: record.partition_key().map(Into::into),
            explicit_hash_key: record.explicit_hash_key().map(Into::into),
            arrival_time: record.arrival_time(),
            data: text
                .map_or_else(|_| Data::Binary(record.data().into()), |it| Data::Text(it.into())),
        }
    }

    pub fn data(&self) -> &[u8] {
        match &self.data {
            Data::Text(text) => text.as_bytes(),
            Data::Binary(bytes) => bytes,
        }
    }
}

mod base64 {
    use std::sync::Arc;

    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(data: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&base64_simd::STANDARD.encode_to_string(data))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Arc<[u8]>, D::Error> {
        let decoded = base64_simd::STANDARD.decode_to_vec(String::deserialize(from)?);
        decoded.map(Into::into).map_err(|_| de::Error::custom("not base64"))
    }
}
