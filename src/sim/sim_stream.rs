//! Direct control of one stream, without going through the API.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use super::model::{Draft, MAX_RECORD, Stream, hash_key};
use super::{Interruption, SimError, Stored, clock};

/// A stream inside a [`Simulator`](super::Simulator).
///
/// Its methods take effect at once, are not subject to faults or rate limits, and do not appear
/// among the simulator's calls. They accept records of up to 10 MiB, whatever the stream's limit.
/// They fail when a shard is unknown, or is closed and would have to change, and once the stream
/// has been deleted.
#[derive(Clone)]
pub struct SimStream {
    stream: Arc<Stream>,
}

impl SimStream {
    pub(super) fn new(stream: Arc<Stream>) -> Self {
        Self { stream }
    }

    /// The stream's name.
    pub fn name(&self) -> &str {
        &self.stream.name
    }

    /// The stream's ARN.
    pub fn arn(&self) -> &str {
        &self.stream.arn
    }

    /// Stores a record in the open shard that the MD5 of `key` selects.
    pub fn put(&self, key: &str, data: impl Into<Bytes>) -> Result<Stored, SimError> {
        self.stream.put(hash_key(key), Draft::new(Some(key), &data.into(), MAX_RECORD)?)
    }

    /// Stores a record in the given shard, whatever its key. The record may have no key.
    pub fn put_to(
        &self,
        shard_id: &str,
        key: Option<&str>,
        data: impl Into<Bytes>,
    ) -> Result<Stored, SimError> {
        self.stream.put_to(shard_id, Draft::new(key, &data.into(), MAX_RECORD)?)
    }

    /// Like [`put_to`](Self::put_to) with a chosen arrival time, which may go backwards.
    pub fn put_at(
        &self,
        shard_id: &str,
        arrival_time: SystemTime,
        key: Option<&str>,
        data: impl Into<Bytes>,
    ) -> Result<Stored, SimError> {
        let mut draft = Draft::new(key, &data.into(), MAX_RECORD)?;
        draft.arrival = Some(clock::from_system(arrival_time));
        self.stream.put_to(shard_id, draft)
    }

    /// Takes the shard's next sequence number, for [`put_numbered`](Self::put_numbered).
    pub fn reserve_sequence_number(&self, shard_id: &str) -> Result<String, SimError> {
        let shard = self.stream.shard(shard_id)?;
        Ok(shard.sequence_number(self.stream.numbering.next()))
    }

    /// Stores a record under a number that the shard issued earlier, so that numbers can be out
    /// of order or repeated.
    pub fn put_numbered(
        &self,
        shard_id: &str,
        sequence_number: &str,
        key: Option<&str>,
        data: impl Into<Bytes>,
    ) -> Result<Stored, SimError> {
        let mut draft = Draft::new(key, &data.into(), MAX_RECORD)?;
        draft.serial = Some(self.stream.shard(shard_id)?.serial(sequence_number)?);
        self.stream.put_to(shard_id, draft)
    }

    /// Every shard that has not expired, in order of id.
    pub fn shards(&self) -> Vec<String> {
        self.stream.topology.read().all().map(|shard| shard.outline.id()).collect()
    }

    /// The open shards, in order of hash key.
    pub fn open_shards(&self) -> Vec<String> {
        self.stream.topology.read().open().map(|shard| shard.outline.id()).collect()
    }

    /// Splits a shard down the middle, and returns its children, lower hash keys first.
    pub fn split(&self, shard_id: &str) -> Result<[String; 2], SimError> {
        self.stream.split(shard_id, None)
    }

    /// Merges two adjacent shards, and returns their child.
    pub fn merge(&self, shard_id: &str, adjacent_shard_id: &str) -> Result<String, SimError> {
        self.stream.merge(shard_id, adjacent_shard_id)
    }

    /// Splits and merges until `count` equal shards are open, which can leave empty closed shards
    /// in between. Unlike the API, this allows more than doubling or halving.
    pub fn update_shard_count(&self, count: usize) -> Result<(), SimError> {
        self.stream.rescale(count)
    }

    /// The names of the registered consumers, in order.
    pub fn consumers(&self) -> Vec<String> {
        self.stream.consumers.all().iter().map(|consumer| consumer.name.clone()).collect()
    }

    /// Removes a consumer, and returns whether it existed. Its subscriptions end with
    /// `ResourceNotFoundException`.
    pub fn deregister(&self, name: &str) -> bool {
        self.stream.deregister(name)
    }

    /// The shard of each live subscription, in order of id.
    pub fn subscriptions(&self) -> Vec<String> {
        let mut ids = Vec::new();
        for shard in self.stream.topology.read().all() {
            ids.extend(std::iter::repeat_n(shard.outline.id(), shard.subscribers.live()));
        }
        ids
    }

    /// Makes every record and every reshard so far older, then applies retention. The stream's
    /// creation time stays, because it identifies the stream.
    pub fn age(&self, by: Duration) {
        self.stream.age(clock::millis(by));
    }

    /// Sets the retention period, 24 hours at first, to any length, and applies it. The API
    /// reports it in hours, rounded up.
    pub fn set_retention(&self, retention: Duration) {
        self.stream.set_retention(clock::millis(retention));
    }

    /// Makes a closed shard vanish with its records, as if retention had passed.
    pub fn expire_shard(&self, shard_id: &str) -> Result<(), SimError> {
        self.stream.expire(shard_id)
    }

    /// Interrupts every live subscription to a shard, and returns whether there was one. The
    /// interruption comes after the events already on their way.
    pub fn interrupt(&self, shard_id: &str, interruption: Interruption) -> bool {
        self.stream.shard(shard_id).is_ok_and(|shard| shard.subscribers.interrupt(&interruption))
    }

    /// While on, the event or reply that ends a shard has an empty `ChildShards`.
    pub fn hide_children(&self, on: bool) {
        self.stream.settings.write().hide_children = on;
    }

    /// While on, the stream's summary says that it does not place records by key. Put them with
    /// [`put_to`](Self::put_to) to match.
    pub fn report_auto_distribution(&self, on: bool) {
        self.stream.settings.write().reports_auto = on;
    }

    /// Has the stream say that KMS encrypts it with this key. Nothing is encrypted.
    pub fn report_kms_key(&self, key: &str) {
        self.stream.settings.write().kms_key = Some(key.into());
    }

    /// While on, `ListShards` and `DescribeStream` show the shards as they were at this call.
    pub fn freeze_listing(&self, on: bool) {
        self.stream.freeze_listing(on);
    }
}

impl fmt::Debug for SimStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SimStream").field("arn", &self.arn()).finish_non_exhaustive()
    }
}
