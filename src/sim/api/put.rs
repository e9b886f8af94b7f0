//! `PutRecord` and `PutRecords`.

use serde_json::{Value, json};

use super::input::{Input, parse_hash_key, required};
use crate::sim::error::{Result, SimError};
use crate::sim::model::{Draft, Stream, hash_key};
use crate::sim::service::Service;
use crate::sim::{Call, Stored};

const MAX_ENTRIES: usize = 500;
const MAX_REQUEST: usize = 10 << 20;

pub(super) fn one(service: &Service, input: &Input) -> Result<Value> {
    let stream = input.stream(service)?;
    let (hash, draft) =
        prepare(&stream, &input.data, &input.partition_key, &input.explicit_hash_key)?;
    let mut reply = receipt(&stream.put(hash, draft)?);
    reply["EncryptionType"] = "NONE".into();
    Ok(reply)
}

pub(super) fn many(service: &Service, call: &Call, input: &Input) -> Result<Value> {
    let stream = input.stream(service)?;
    let entries = required(input.records.as_ref(), "Records")?;
    if !(1..=MAX_ENTRIES).contains(&entries.len()) {
        return Err(SimError::validation(format!("Records must have 1 to {MAX_ENTRIES} entries")));
    }
    let drafts = entries
        .iter()
        .map(|one| prepare(&stream, &one.data, &one.partition_key, &one.explicit_hash_key))
        .collect::<Result<Vec<_>>>()?;
    if drafts.iter().map(|(_, draft)| draft.size).sum::<usize>() > MAX_REQUEST {
        return Err(SimError::invalid("Records size exceeds the 10 MiB limit."));
    }

    let mut failed = 0;
    let mut results = Vec::with_capacity(drafts.len());
    for (hash, draft) in drafts {
        let shard_id = stream.topology.read().covering(hash).map(|shard| shard.outline.id());
        results.push(match shard_id.and_then(|id| service.faults.for_entry(call, &id)) {
            None => receipt(&stream.put(hash, draft)?),
            Some(error) => {
                failed += 1;
                json!({ "ErrorCode": error.name(), "ErrorMessage": error.message() })
            }
        });
    }
    let mut reply = json!({ "FailedRecordCount": failed, "EncryptionType": "NONE" });
    reply["Records"] = results.into();
    Ok(reply)
}

fn prepare(
    stream: &Stream,
    data: &Option<String>,
    key: &Option<String>,
    explicit_hash_key: &Option<String>,
) -> Result<(u128, Draft)> {
    let key = required(key.as_deref(), "PartitionKey")?;
    let data = base64_simd::STANDARD
        .decode_to_vec(required(data.as_deref(), "Data")?)
        .map_err(|_| SimError::new("SerializationException", "Data is not base64"))?;
    let hash = explicit_hash_key.as_deref().map_or_else(|| Ok(hash_key(key)), parse_hash_key)?;
    let limit = stream.settings.read().max_record_kib * 1024;
    Ok((hash, Draft::new(Some(key), &data, limit)?))
}

fn receipt(stored: &Stored) -> Value {
    json!({ "ShardId": stored.shard_id(), "SequenceNumber": stored.sequence_number() })
}
