//! The records of one GetRecords reply or one event, on their way to a client.
//!
//! A page is encoded a piece at a time, as its connection takes it. While its client is slow, it counts
//! against the slow clients' budget. If that has no room, or the client takes nothing at all, the page
//! lets go of its records, and reads them again when the client wants more.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use fanlog_storage::{HashRange, LogPosition, ShardId};
use serde_json::Value;

use super::reply::{self, FRAME_CHECKSUM};
use super::request::Encoding;
use crate::budget::{MemoryGuard, Use};
use crate::reader::{Group, Read, ShardReader};
use crate::record::list_writer::{ListWriter, RecordFormat, rough_len};
use crate::record::{Limit, RecordId, Slice};
use crate::server::outlet::{Gone, Outlet, PIECE, Turn, keep_for_slow};
use crate::{Error, ErrorKind, Record, Result};

/// Records that have been read for a client.
pub(super) struct Page {
    slices: VecDeque<Slice>,
    charge: MemoryGuard,
    pub records: usize,
    /// Of their data and keys.
    pub bytes: usize,
}

impl Page {
    pub fn new(readers: &Group) -> Self {
        let charge = readers.memory.charge(Use::InFlight, 0);
        Self { slices: VecDeque::new(), charge, records: 0, bytes: 0 }
    }

    pub fn push(&mut self, slice: Slice) {
        self.records += slice.len();
        self.bytes += slice.records().map(|record| record.size()).sum::<usize>();
        self.charge.set(self.charge.bytes() + slice.size());
        self.slices.push_back(slice);
    }

    fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.slices.iter().flat_map(Slice::records)
    }

    /// As a GetRecords reply with these other fields.
    pub fn into_reply(self, rest: &Value, encoding: Encoding) -> Message {
        Message::new(self, &[], reply::end_records(rest, encoding), encoding)
    }

    /// As a frame of an event stream, whose payload is JSON for every client.
    /// `end` is what comes after the records.
    pub fn into_event(self, end: Vec<u8>) -> Message {
        static START: LazyLock<Vec<u8>> =
            LazyLock::new(|| reply::start_frame("event", "SubscribeToShardEvent"));
        let mut message = Message::new(self, &START, end, Encoding::Json);
        message.len += FRAME_CHECKSUM;
        message.checksum = Some(crc32fast::Hasher::new());
        reply::set_frame_len(&mut message.start, message.len);
        message
    }
}

/// A page with all that surrounds its records, as far as it is still to be sent.
pub(super) struct Message {
    encoding: Encoding,
    /// What comes before the unwritten records, and after them.
    start: Vec<u8>,
    end: Vec<u8>,
    /// Of the whole, in bytes.
    len: usize,
    sent: usize,
    /// Of what has been sent, if it is a frame.
    checksum: Option<crc32fast::Hasher>,
    list: ListWriter,
    /// It holds the records from the one with the number `first_held` on, or some of them.
    page: Page,
    first_held: usize,
    /// What it takes to read the records again. Set unless they were encoded at once.
    origin: Option<Origin>,
    rereader: Option<Box<ShardReader>>,
}

struct Origin {
    shard: ShardId,
    /// Where the records start that the page does not hold, after it has let go of them.
    position: LogPosition,
    last: RecordId,
}

impl Message {
    fn new(page: Page, before: &[u8], end: Vec<u8>, encoding: Encoding) -> Self {
        let rough = rough_len(page.records());
        let mut start = Vec::with_capacity(
            before.len() + if rough <= PIECE { rough + end.len() + 32 } else { 0 },
        );
        start.extend_from_slice(before);
        reply::start_records(&mut start, encoding);
        let mut message = Self {
            encoding,
            start,
            end,
            len: 0,
            sent: 0,
            checksum: None,
            list: ListWriter::default(),
            page,
            first_held: 0,
            origin: None,
            rereader: None,
        };
        if rough <= PIECE {
            let mut start = std::mem::take(&mut message.start);
            message.write_records(&mut start, usize::MAX);
            message.start = start;
        }
        for (index, record) in message.page.records().enumerate() {
            message.len += encoding.len_of(&record, index == 0);
        }
        message.len += message.start.len() + message.end.len();
        let last = message.page.slices.back().and_then(|slice| slice.records().next_back());
        message.origin = last.map(|last| Origin {
            shard: last.shard().clone(),
            position: last.log_position(),
            last: last.id(),
        });
        message
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Gives it as one piece, if it is short.
    pub fn whole(&mut self) -> Option<Vec<u8>> {
        self.origin.is_none().then(|| self.next_piece())
    }

    /// Sends all of it, starting with `turn` if the connection has asked already. `slow_readers` has
    /// the slow clients' budget. `review` is as for [`Outlet::turn`], for the caller's own memory.
    pub async fn send(
        mut self,
        outlet: &mut Outlet,
        mut turn: Option<Turn>,
        slow_readers: &Arc<Group>,
        mut review: impl FnMut(Duration) -> bool,
    ) -> Result<(), Gone> {
        outlet.restart_patience();
        while self.sent < self.len {
            let turn = match turn.take() {
                Some(turn) => turn,
                None => outlet.turn(|idle| self.review(slow_readers, idle) | review(idle)).await,
            };
            if self.page.slices.is_empty() && self.list.finished() < self.page.records {
                if let Err(error) = self.read_again(slow_readers).await {
                    tracing::warn!("breaking off a reply to a slow Kinesis client: {error}");
                    turn.abort(error);
                    return Err(Gone);
                }
                outlet.restart_patience();
            }
            turn.send(self.next_piece());
        }
        Ok(())
    }

    fn next_piece(&mut self) -> Vec<u8> {
        let mut piece = std::mem::take(&mut self.start);
        if !self.page.slices.is_empty() {
            piece.reserve(PIECE + 1024);
            self.write_records(&mut piece, PIECE);
        }
        let is_last = self.list.finished() == self.page.records;
        if is_last {
            piece.append(&mut self.end);
        }
        self.checksum.iter_mut().for_each(|checksum| checksum.update(&piece));
        if let Some(checksum) = self.checksum.take_if(|_| is_last) {
            piece.extend(checksum.finalize().to_be_bytes());
        }
        self.sent += piece.len();
        piece
    }

    /// Frees each slice as soon as it is written.
    fn write_records(&mut self, out: &mut Vec<u8>, most: usize) {
        while let Some(slice) = self.page.slices.front() {
            let unwritten = slice.records().skip(self.list.finished() - self.first_held);
            // Writing to memory cannot fail.
            let _ = self.list.write(&self.encoding, unwritten, out, most);
            if self.list.finished() < self.first_held + slice.len() {
                break;
            }
            self.first_held += slice.len();
            self.page.charge.set(self.page.charge.bytes() - slice.size());
            self.page.slices.pop_front();
        }
    }

    /// The client is slow, and has taken nothing for `idle`. Says whether any records are still held.
    fn review(&mut self, slow_readers: &Group, idle: Duration) -> bool {
        let bytes = self.page.charge.bytes();
        self.page.charge.set(0);
        if let Some(charge) = keep_for_slow(&slow_readers.memory, bytes, idle) {
            self.page.charge = charge;
            return true;
        }
        let unwritten = self.list.finished() - self.first_held;
        let next = self.page.slices.front().map(|slice| slice.record(unwritten));
        let next = next.map(|record| record.log_position_before());
        let next = next.or(self.rereader.take().map(|reader| reader.position().clone()));
        if let (Some(origin), Some(next)) = (&mut self.origin, next) {
            origin.position = next;
        }
        (self.page.slices, self.first_held) = (VecDeque::new(), self.list.finished());
        false
    }

    /// Gets the next of the records that it has let go of. The reply's length has been sent, so it
    /// fails unless they end as they did the first time.
    async fn read_again(&mut self, slow_readers: &Arc<Group>) -> Result<()> {
        let changed = || Error::new(ErrorKind::NotFound, "some of its records have expired");
        let origin = self.origin.as_ref().ok_or_else(changed)?;
        let reader = self.rereader.get_or_insert_with(|| {
            let (shard, position) = (origin.shard.clone(), origin.position.clone());
            ShardReader::new(slow_readers.clone(), shard, HashRange::ALL, position).into()
        });
        let records = self.page.records - self.list.finished();
        let slice = loop {
            match reader.next(Limit { records, bytes: 1 << 20 }).await? {
                Read::Records(slice) if slice.len() > 0 => break slice,
                Read::Records(_) => {}
                Read::Gap(gap) => reader.pass_gap(&gap),
                Read::Retrying(error) => return Err(error),
                _ => return Err(changed()),
            }
        };
        let has_last = slice.records().any(|record| record.is(&origin.last));
        let ends_with_last = slice.record(slice.len() - 1).is(&origin.last);
        if has_last != (slice.len() == records) || has_last != ends_with_last {
            return Err(changed());
        }
        self.page.charge = slow_readers.memory.charge(Use::InFlight, slice.size());
        self.page.slices.push_back(slice);
        Ok(())
    }
}
