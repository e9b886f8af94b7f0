//! A record as JSON: what commands print, the API sends and a dead letter starts with.

use std::borrow::Cow;
use std::time::SystemTime;

use fanlog_storage::{SequenceNumber, ShardId};
use serde::{Deserialize, Serialize};

use crate::Record;
use crate::text::rfc3339;

/// It borrows all from a record that is being written, and has checked names when it is read.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RecordJson<'a, Shard = ShardId, Number = SequenceNumber> {
    pub shard_id: Shard,
    pub sequence_number: Number,
    pub sub_sequence_number: u32,
    pub partition_key: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explicit_hash_key: Option<Cow<'a, str>>,
    #[serde(with = "rfc3339")]
    pub arrival_time: SystemTime,
    #[serde(flatten)]
    data: Data<'a>,
}

#[derive(Clone, Serialize, Deserialize)]
enum Data<'a> {
    #[serde(rename = "data")]
    Text(Cow<'a, str>),
    #[serde(rename = "data_base64", with = "base64")]
    Binary(Cow<'a, [u8]>),
}

impl<'a> RecordJson<'a, &'a str, &'a str> {
    /// `record` with `text` as its data.
    pub fn with_text(record: &Record<'a>, text: &'a str) -> Self {
        Self::new(record, Data::Text(text.into()))
    }

    /// `record` with `bytes` as its data, which is written as base64.
    pub fn with_binary(record: &Record<'a>, bytes: &'a [u8]) -> Self {
        Self::new(record, Data::Binary(bytes.into()))
    }

    fn new(record: &Record<'a>, data: Data<'a>) -> Self {
        Self {
            shard_id: record.shard_id(),
            sequence_number: record.sequence_number(),
            sub_sequence_number: record.sub_sequence_number(),
            partition_key: record.partition_key().map(Into::into),
            explicit_hash_key: record.explicit_hash_key().map(Into::into),
            arrival_time: record.arrival_time(),
            data,
        }
    }
}

impl RecordJson<'static> {
    pub fn copy_of(record: &Record<'_>) -> Self {
        let own = |text: Cow<'_, str>| Cow::Owned(text.into_owned());
        let json = match str::from_utf8(record.data()) {
            Ok(text) => RecordJson::with_text(record, text),
            Err(_) => RecordJson::with_binary(record, record.data()),
        };
        let (shard_id, sequence_number) = record.names();
        Self {
            shard_id,
            sequence_number,
            sub_sequence_number: json.sub_sequence_number,
            partition_key: json.partition_key.map(own),
            explicit_hash_key: json.explicit_hash_key.map(own),
            arrival_time: json.arrival_time,
            data: match json.data {
                Data::Text(text) => Data::Text(own(text)),
                Data::Binary(bytes) => Data::Binary(bytes.into_owned().into()),
            },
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
    use std::borrow::Cow;

    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(data: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&base64_simd::STANDARD.encode_to_string(data))
    }

    pub fn deserialize<'de, 'a, D: Deserializer<'de>>(from: D) -> Result<Cow<'a, [u8]>, D::Error> {
        let decoded = base64_simd::STANDARD.decode_to_vec(String::deserialize(from)?);
        decoded.map(Cow::Owned).map_err(|_| de::Error::custom("not base64"))
    }
}
