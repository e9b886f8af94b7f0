//! The rows of KCL's table, as the leases of one stream.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_dynamodb::types::AttributeValue;
use fanlog_storage::{SequenceNumber, ShardId, Timestamp};

use crate::aws::Arn;
use crate::cursor::control::LeasesId;
use crate::fleet::client::Item;
use crate::text::printable;
use crate::{Error, Result};

pub(super) const KEY: &str = "leaseKey";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Checkpoint {
    TrimHorizon,
    Latest,
    /// The time is in the application's configuration, and not in the table.
    AtTimestamp,
    ShardEnd,
    /// The sub-sequence number is 0 for a plain record too.
    After(SequenceNumber, u32),
}

#[derive(Clone, Debug)]
pub(crate) struct Lease {
    pub key: String,
    pub checkpoint: Checkpoint,
    /// A checkpoint that was prepared and not committed.
    pub pending: Option<Checkpoint>,
    pub owner: Option<String>,
    pub counter: Option<u64>,
}

pub(crate) type Leases = BTreeMap<ShardId, Lease>;

/// What tells a stream's leases from others in the same table.
#[derive(Clone, Debug)]
pub(crate) struct WhichStream {
    pub arn: String,
    pub created: Timestamp,
}

impl From<&crate::kinesis::Description> for WhichStream {
    fn from(description: &crate::kinesis::Description) -> Self {
        Self { arn: description.arn.clone(), created: description.created }
    }
}

/// These are stored, so what goes into them must not change.
pub(crate) fn id_of(leases: &Leases) -> LeasesId {
    let (mut checkpoints, mut counters) = (crc32fast::Hasher::new(), crc32fast::Hasher::new());
    for (shard, lease) in leases {
        checkpoints.update(format!("{shard} {}\n", lease.checkpoint).as_bytes());
        counters.update(format!("{shard} {}\n", lease.counter.unwrap_or(0)).as_bytes());
    }
    LeasesId { checkpoints: checkpoints.finalize(), counters: counters.finalize() }
}

impl std::fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::TrimHorizon => f.write_str("TRIM_HORIZON"),
            Self::Latest => f.write_str("LATEST"),
            Self::AtTimestamp => f.write_str("AT_TIMESTAMP"),
            Self::ShardEnd => f.write_str("SHARD_END"),
            Self::After(number, 0) => write!(f, "{number}"),
            Self::After(number, sub) => write!(f, "{number}, sub-sequence {sub}"),
        }
    }
}

/// A string or a number.
fn text<'a>(row: &'a Item, name: &str) -> Option<&'a str> {
    match row.get(name)? {
        AttributeValue::S(text) | AttributeValue::N(text) => Some(text),
        _ => None,
    }
}

fn checkpoint(row: &Item, name: &str) -> Result<Option<Checkpoint>, String> {
    let Some(value) = text(row, name).filter(|value| !value.is_empty()) else { return Ok(None) };
    Ok(Some(match value {
        "TRIM_HORIZON" => Checkpoint::TrimHorizon,
        "LATEST" => Checkpoint::Latest,
        "AT_TIMESTAMP" => Checkpoint::AtTimestamp,
        "SHARD_END" => Checkpoint::ShardEnd,
        number => {
            let sub = text(row, &format!("{name}SubSequenceNumber")).unwrap_or("0");
            Checkpoint::After(
                number.parse().map_err(|_| format!("its {name} is {number:?}"))?,
                sub.parse().map_err(|_| format!("its {name}SubSequenceNumber is {sub:?}"))?,
            )
        }
    }))
}

fn lease(row: &Item) -> Result<Lease, String> {
    Ok(Lease {
        key: text(row, KEY).unwrap_or_default().into(),
        checkpoint: checkpoint(row, "checkpoint")?.ok_or("it has no checkpoint")?,
        pending: checkpoint(row, "pendingCheckpoint")?,
        owner: text(row, "leaseOwner").map(printable),
        counter: text(row, "leaseCounter").and_then(|it| it.parse().ok()),
    })
}

/// Picks out the leases of `stream`, or gives `None` if the table has no leases at all. One that
/// cannot be read is an error, and never passed over.
pub(super) fn pick(table: &str, rows: &[Item], stream: &WhichStream) -> Result<Option<Leases>> {
    let refuse = |why: String| Error::invalid(printable(&format!("table {table} {why}")));
    let account = Arn::of(&stream.arn).account;
    let stream_name = stream.arn.rsplit('/').next().unwrap_or_default();
    // By the creation time in a multi-stream key.
    let mut found = BTreeMap::<Option<&str>, Leases>::new();
    let mut others = BTreeSet::new();
    for row in rows.iter().filter(|row| text(row, "entityType").is_none_or(|it| it == "LEASE")) {
        let Some(key) = text(row, KEY) else { continue };
        let (created, shard) = match key.split(':').collect::<Vec<_>>()[..] {
            [shard] if shard.starts_with("shardId-") || row.contains_key("checkpoint") => {
                (None, shard)
            }
            [owner, name, created, shard] if owner == account && name == stream_name => {
                (Some(created), shard)
            }
            [owner, name, _, _] => {
                others.insert(format!("{owner}:{name}"));
                continue;
            }
            _ => continue,
        };
        let unread = |why| refuse(format!("has a lease {key} that cannot be read: {why}"));
        let shard = shard.parse().map_err(|_| unread("it names no shard".into()))?;
        found.entry(created).or_default().insert(shard, lease(row).map_err(unread)?);
    }

    // Applications put any number for the creation time, so it decides only between several.
    let created = (stream.created.as_millis() / 1000).to_string();
    if let Some(leases) = found.remove(&Some(&*created)) {
        return Ok(Some(leases));
    }
    match (found.pop_first(), found.is_empty()) {
        (Some((_, leases)), true) => Ok(Some(leases)),
        (Some(_), false) => Err(refuse(format!(
            "has several sets of leases for {stream_name}, and none has its creation time, {created}, in its keys"
        ))),
        (None, _) if others.is_empty() => Ok(None),
        (None, _) => Err(refuse(format!(
            "holds no leases for {account}:{stream_name}, only for {}",
            Vec::from_iter(others).join(", ")
        ))),
    }
}
