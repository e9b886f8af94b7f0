//! The table's rows. Each has a counter that rises with every write, and its content as JSON.
//! Later releases must read all of this.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_dynamodb::types::AttributeValue;
use fanlog_storage::{CursorName, HashRange, Shard, ShardId, Stream, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::client::Item;
use crate::Problem;
use crate::fleet_map::Contact;
use crate::position::ShardPosition;

pub(super) const FORMAT: u32 = 1;
pub(super) const PARTITION: &str = "partition";
pub(super) const NAME: &str = "name";
/// The partition of all rows but the shards', so that one query reads them.
pub(super) const FLEET: &str = "fleet";

/// The partition of the [dead letters](super::letters). No shard's id has a slash.
pub(super) const LETTERS: &str = "dead-letters/";

pub(super) fn key_item(partition: impl Into<String>, name: impl Into<String>) -> Item {
    let parts = [(PARTITION, partition.into()), (NAME, name.into())];
    parts.into_iter().map(|(name, value)| (name.into(), AttributeValue::S(value))).collect()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Key {
    Stream,
    /// It is there once any worker has seen the stream place records by `AUTO`.
    WasAuto,
    /// What workers prove themselves to each other with. It is there once one has had a listener.
    Secret,
    Worker(String),
    Cursor(CursorName),
    /// It is there only while the cursor is paused, limited or owned.
    Control(CursorName),
    Request(String),
    Shard(ShardId),
}

impl Key {
    pub fn item(&self) -> Item {
        match self {
            Self::Stream => key_item(FLEET, "stream"),
            Self::WasAuto => key_item(FLEET, "was-auto"),
            Self::Secret => key_item(FLEET, "secret"),
            Self::Worker(worker) => key_item(FLEET, format!("worker/{worker}")),
            Self::Cursor(cursor) => key_item(FLEET, format!("cursor/{cursor}")),
            Self::Control(cursor) => key_item(FLEET, format!("control/{cursor}")),
            Self::Request(id) => key_item(FLEET, format!("request/{id}")),
            Self::Shard(shard) => key_item(shard.as_str(), "lease"),
        }
    }

    /// `None` for a row of a sort that this release does not know.
    pub fn of(item: &Item) -> Option<Self> {
        let (partition, name) = (text(item, PARTITION)?, text(item, NAME)?);
        match (partition, name.split_once('/').unwrap_or((name, ""))) {
            (FLEET, ("stream", "")) => Some(Self::Stream),
            (FLEET, ("was-auto", "")) => Some(Self::WasAuto),
            (FLEET, ("secret", "")) => Some(Self::Secret),
            (FLEET, ("worker", worker)) => Some(Self::Worker(worker.into())),
            (FLEET, ("cursor", cursor)) => cursor.parse().ok().map(Self::Cursor),
            (FLEET, ("control", cursor)) => cursor.parse().ok().map(Self::Control),
            (FLEET, ("request", id)) => Some(Self::Request(id.into())),
            (shard, ("lease", "")) => shard.parse().ok().map(Self::Shard),
            _ => None,
        }
    }
}

pub(super) fn text<'a>(item: &'a Item, name: &str) -> Option<&'a str> {
    item.get(name)?.as_s().ok().map(String::as_str)
}

/// As DynamoDB counts it: names and values, with a number as a byte for two digits, and one more.
pub(super) fn size(item: &Item) -> usize {
    let len = |value: &AttributeValue| match value {
        AttributeValue::S(text) => text.len(),
        AttributeValue::B(bytes) => bytes.as_ref().len(),
        _ => 9,
    };
    item.iter().map(|(name, value)| name.len() + len(value)).sum()
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Row<T> {
    pub counter: u64,
    /// Only a shard has one.
    pub owner: Option<String>,
    pub data: T,
}

impl<T: Serialize + DeserializeOwned> Row<T> {
    pub fn new(counter: u64, data: T) -> Self {
        Self { counter, owner: None, data }
    }

    pub fn read(item: &Item) -> Result<Self, String> {
        let counter = item.get("counter").and_then(|it| it.as_n().ok()?.parse::<u64>().ok());
        let data = text(item, "data").ok_or("it has no data")?;
        Ok(Self {
            // This leaves room to count on.
            counter: counter.filter(|&it| it < 1 << 62).ok_or("it has no valid counter")?,
            owner: text(item, "owner").map(String::from),
            data: serde_json::from_str(data).map_err(|error| error.to_string())?,
        })
    }

    pub fn item(&self, key: &Key) -> serde_json::Result<Item> {
        let mut item = key.item();
        item.insert("counter".into(), AttributeValue::N(self.counter.to_string()));
        item.insert("data".into(), AttributeValue::S(serde_json::to_string(&self.data)?));
        item.extend(self.owner.clone().map(|owner| ("owner".into(), AttributeValue::S(owner))));
        Ok(item)
    }
}

/// What the first worker fixed for all. Its row's counter gives out epochs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct StreamData {
    pub format: u32,
    pub stream: Stream,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct WorkerData {
    pub lease_ms: u64,
    /// Rises when it has changed a shard's row in a way that others act on.
    pub version: u64,
    pub leaving: bool,
    /// The cursors that have a holder there.
    pub serves: BTreeSet<CursorName>,
    /// The shards of which a cursor needs records that its log holds, and Kinesis may not.
    pub pins: BTreeSet<ShardId>,
    /// Each cursor's worst lag in its shards.
    pub lag_ms: BTreeMap<CursorName, u64>,
    /// It takes no room while all is well.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trouble: Option<TroubleData>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contact: Option<Contact>,
    /// Whether it serves Kinesis's API, whose clients need every shard ingested.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_endpoint: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct TroubleData {
    pub failing: BTreeSet<String>,
    pub problems: Vec<Problem>,
    pub more_problems: usize,
}

/// A command for one worker. Its row's counter says how far it has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct RequestData {
    pub worker: String,
    /// The command, and then in its place the answer.
    pub body: serde_json::Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub epoch: u64,
    #[serde(flatten)]
    pub place: ShardPosition,
}

/// Where seeks have put a cursor. One write here moves it in every shard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct CursorData {
    /// The last seek's.
    pub epoch: u64,
    /// Its place in a shard that has no checkpoint from this epoch or a later one.
    pub from: Checkpoint,
    /// Places in single shards, each kept until that shard's row has caught up with it.
    pub shards: BTreeMap<ShardId, Checkpoint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ShardData {
    pub parents: Vec<ShardId>,
    #[serde(with = "decimals")]
    pub hash_range: HashRange,
    /// Once an owner has read its end: a time after its last record, from which its children were
    /// whole.
    pub ended: Option<Timestamp>,
    pub checkpoints: BTreeMap<CursorName, Checkpoint>,
    /// In a fleet with an endpoint, how far its owner had ingested it a few seconds ago. The
    /// endpoint's clients have no checkpoints here, and this stands for them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ingested: Option<ShardPosition>,
}

impl From<&Shard> for ShardData {
    fn from(shard: &Shard) -> Self {
        let (parents, hash_range) = (shard.parents.clone(), shard.hash_range);
        Self { parents, hash_range, ended: None, checkpoints: BTreeMap::new(), ingested: None }
    }
}

/// Hash keys are too long for most readers of JSON to take as numbers.
mod decimals {
    use fanlog_storage::HashRange;
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    pub fn serialize<S: Serializer>(range: &HashRange, serializer: S) -> Result<S::Ok, S::Error> {
        [range.low.to_string(), range.high.to_string()].serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<HashRange, D::Error> {
        let [low, high] = <[String; 2]>::deserialize(deserializer)?.map(|key| key.parse());
        Ok(HashRange {
            low: low.map_err(de::Error::custom)?,
            high: high.map_err(de::Error::custom)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use fanlog_storage::Mark;

    use super::*;
    use crate::position::At;

    /// `docs/fleets.md` works its costs out from these.
    #[test]
    fn a_shards_row_takes_one_write_unit_for_three_cursors_two_for_eight_and_a_workers_one() {
        let names = |count| {
            (0..count).map(|it| format!("processor-{it:02}").parse::<CursorName>().unwrap())
        };
        let units = |cursors| {
            let mark = Mark { sequence: "4".repeat(56).parse().unwrap(), done: None };
            let checkpoint = Checkpoint {
                epoch: 100,
                place: ShardPosition { at: At::Record(mark), time: Timestamp::now() },
            };
            let shard: ShardId = "shardId-000000000001".parse().unwrap();
            let data = ShardData {
                parents: vec![shard.clone(); 2],
                hash_range: HashRange { low: u128::MAX / 2, high: u128::MAX },
                ended: None,
                ingested: None,
                checkpoints: names(cursors).map(|it| (it, checkpoint.clone())).collect(),
            };
            let row = Row { counter: 1, owner: Some("h".repeat(51)), data };
            size(&row.item(&Key::Shard(shard)).unwrap()).div_ceil(1024)
        };
        assert_eq!([3, 4, 8, 9, 14].map(units), [1, 2, 2, 3, 4]);

        let (serves, lag_ms) = (names(8).collect(), names(8).map(|it| (it, 1000)).collect());
        let worker = Row::new(1, WorkerData { serves, lag_ms, ..WorkerData::default() });
        let item = worker.item(&Key::Worker("h".repeat(51))).unwrap();
        assert!(size(&item) <= 1024 && !text(&item, "data").unwrap().contains("trouble"));
    }
}
