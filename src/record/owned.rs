//! Records that do not lie in the log: decoded ones, and dead letters.

use std::sync::Arc;

use bytes::Bytes;
use fanlog_storage::{self as storage, SequenceNumber, ShardId, Stream, Timestamp};

use super::cut::{ByteRange, Content, Entry};
use super::{Chunk, Record};

/// All of a record but its shard and its data.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Envelope<'a> {
    pub sequence: &'a str,
    pub sub_sequence: u32,
    pub key: Option<&'a str>,
    pub hash_key: Option<&'a str>,
    pub arrival: Timestamp,
}

impl Chunk {
    /// A chunk of one record, which has no place in the log.
    pub fn single(
        stream: Arc<Stream>,
        shard: ShardId,
        envelope: Envelope<'_>,
        mut data: Vec<u8>,
    ) -> Self {
        let Envelope { sequence, sub_sequence, key, hash_key, arrival } = envelope;
        let data_span = ByteRange::new(0, data.len());
        let mut add = |text: &str| {
            data.reserve_exact(text.len());
            data.extend_from_slice(text.as_bytes());
            ByteRange::new(data.len() - text.len(), text.len())
        };
        let slot = Entry {
            buffer: 0,
            data: data_span,
            key: key.map(&mut add),
            hash_key: hash_key.map(&mut add),
            digits: add(sequence),
            arrival,
            sub_sequence,
            // Whether more of an aggregate follows is not known, and this is right either way.
            partial: true,
            next_index: 0,
        };
        let content =
            Content { size: data.len(), buffers: vec![Bytes::from(data)], slots: vec![slot] };
        Self { stream, shard, content }
    }
}

impl Record<'_> {
    /// The same record with other data.
    pub(crate) fn with_data(&self, data: Vec<u8>) -> Chunk {
        let envelope = Envelope {
            sequence: self.sequence_number(),
            sub_sequence: self.sub_sequence_number(),
            key: self.partition_key(),
            hash_key: self.explicit_hash_key(),
            arrival: self.slot.arrival,
        };
        let mut chunk =
            Chunk::single(self.chunk.stream.clone(), self.chunk.shard.clone(), envelope, data);
        for slot in &mut chunk.content.slots {
            (slot.partial, slot.next_index) = (self.slot.partial, self.slot.next_index);
        }
        chunk
    }

    pub(crate) fn names(&self) -> (ShardId, SequenceNumber) {
        (self.chunk.shard.clone(), SequenceNumber::from_checked(self.sequence_number()))
    }

    /// The cursor's place in the log once this record is acknowledged.
    pub(crate) fn log_position(&self) -> storage::LogPosition {
        self.chunk.content.position_after(self.slot)
    }
}
