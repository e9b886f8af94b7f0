//! A SubscribeToShard event, or a GetRecords reply: the two have the same form.

use std::str::FromStr;
use std::time::Duration;

use fanlog_storage::{HashRange, Records, RecordsBuilder, SequenceNumber, Timestamp};

use super::Decoded;
use super::json::{Quoted, Reader};
use crate::budget::Reservation;
use crate::kinesis::Listed;
use crate::kinesis::aggregate::{self, Form};
use crate::kinesis::stand_in;

/// Some of a shard's records, and where to go on from.
#[derive(Debug, Default)]
pub(crate) struct Event {
    pub records: Records,
    pub continuation: Option<SequenceNumber>,
    pub next_iterator: Option<String>,
    /// How far the page is from the shard's tip.
    pub behind: Option<Duration>,
    pub children: Vec<Listed>,
    /// How many of the records start like an aggregate and are not one.
    pub lookalikes: u64,
    /// The memory that the records take.
    pub reservation: Reservation,
}

/// Room for strings with escapes, used again for each record.
#[derive(Default)]
struct Scratch {
    number: Vec<u8>,
    key: Vec<u8>,
    data: Vec<u8>,
}

impl Event {
    /// Whether the continuation is another fanlog's [stand-in](stand_in) for a record's place.
    pub fn has_stand_in(&self) -> bool {
        self.continuation.as_ref().and_then(stand_in::record_after).is_some()
    }

    /// The continuation, if it can be compared with the numbers of records.
    pub fn real_continuation(&self) -> Option<&SequenceNumber> {
        self.continuation.as_ref().filter(|_| !self.has_stand_in())
    }

    /// The memory to reserve for receiving and decoding `len` bytes.
    pub fn memory_for(len: usize) -> usize {
        const OVERHEAD: usize = 512;
        len.saturating_mul(2).saturating_add(OVERHEAD)
    }

    /// Takes over the reservation, and gives back what the records do not need.
    pub fn hold(&mut self, mut reservation: Reservation) {
        reservation.shrink(self.records.footprint() + Self::memory_for(0));
        self.reservation = reservation;
    }

    /// Whether it says how to go on. One that does not is at the shard's end, or malformed.
    pub fn goes_on(&self) -> bool {
        self.continuation.is_some() || self.next_iterator.is_some()
    }

    pub fn decode(json: &[u8]) -> Decoded<Self> {
        let mut page = Self::default();
        let (mut reader, mut has_records) = (Reader::new(json), false);
        reader.object(|reader, name| {
            match name {
                b"Records" if std::mem::replace(&mut has_records, true) => {
                    return Err("an event has two lists of records");
                }
                b"Records" => page.read_records(reader, json.len())?,
                b"ContinuationSequenceNumber" => page.continuation = optional(reader)?,
                b"NextShardIterator" => page.next_iterator = optional(reader)?,
                b"MillisBehindLatest" => {
                    page.behind = Some(Duration::from_millis(reader.number()? as u64));
                }
                b"ChildShards" => {
                    reader.array(|reader| child(reader).map(|child| page.children.push(child)))?;
                }
                _ => reader.skip()?,
            }
            Ok(())
        })?;
        reader.finish()?;
        Ok(page)
    }

    fn read_records(&mut self, reader: &mut Reader<'_>, json_len: usize) -> Decoded<()> {
        // Base64 shrinks by a quarter, and so does the rest unless keys are over about 130 bytes.
        // With more room than this, the records would be copied to a buffer that fits them.
        let room = json_len.min(json_len / 4 * 3 + 1024);
        let mut builder = None;
        let mut scratch = Scratch::default();
        reader.array(|reader| {
            let builder = builder.get_or_insert_with(|| RecordsBuilder::with_capacity(room));
            let form = read_record(reader, builder, &mut scratch, json_len)?;
            self.lookalikes += u64::from(form == Form::Lookalike);
            Ok(())
        })?;
        self.records = builder.map(RecordsBuilder::finish).unwrap_or_default();
        Ok(())
    }
}

fn read_record(
    reader: &mut Reader<'_>,
    builder: &mut RecordsBuilder,
    scratch: &mut Scratch,
    json_len: usize,
) -> Decoded<Form> {
    let (mut number, mut data) = (Quoted::default(), Quoted::default());
    let (mut key, mut arrival) = (None, None);
    reader.object(|reader, name| {
        match name {
            b"SequenceNumber" => number = reader.string()?,
            b"Data" => data = reader.string()?,
            b"PartitionKey" => key = Some(reader.string()?),
            b"ApproximateArrivalTimestamp" => arrival = Some(reader.number()?),
            _ => reader.skip()?,
        }
        Ok(())
    })?;

    // A float holds today's times to a quarter of a microsecond, so rounding is exact.
    let arrival = arrival.map_or_else(Timestamp::now, |it| ((it * 1000.0).round() as u64).into());
    let key = key.map(|key| key.text(&mut scratch.key)).transpose()?;
    let (number, data) = (number.bytes(&mut scratch.number)?, data.bytes(&mut scratch.data)?);
    // A record is never longer packed than as JSON, so `json_len` bytes hold them all.
    builder.make_room(data.len() / 4 * 3 + key.map_or(0, str::len) + number.len(), json_len);
    let mut form = Form::Plain;
    builder.push_with(number, key, arrival, |buffer| {
        let start = buffer.len();
        let decoded = base64_simd::STANDARD.decode_append(data, buffer);
        decoded.or(Err("a record's data is not base64"))?;
        form = aggregate::form_of(&buffer[start..]);
        Ok(form == Form::Aggregate)
    })?;
    Ok(form)
}

fn parsed<T: FromStr>(reader: &mut Reader<'_>) -> Decoded<T> {
    optional(reader)?.ok_or("an id or a number is empty")
}

/// An empty string counts as absent.
fn optional<T: FromStr>(reader: &mut Reader<'_>) -> Decoded<Option<T>> {
    let mut scratch = Vec::new();
    let text = reader.string()?.text(&mut scratch)?;
    (!text.is_empty()).then(|| text.parse().or(Err("an id or a number is malformed"))).transpose()
}

fn child(reader: &mut Reader<'_>) -> Decoded<Listed> {
    let (mut id, mut parents, mut hash_range) = (None, Vec::new(), HashRange::ALL);
    reader.object(|reader, name| match name {
        b"ShardId" => parsed(reader).map(|parsed| id = Some(parsed)),
        b"ParentShards" => reader.array(|reader| parsed(reader).map(|parent| parents.push(parent))),
        b"HashKeyRange" => reader.object(|reader, name| match name {
            b"StartingHashKey" => parsed(reader).map(|key| hash_range.low = key),
            b"EndingHashKey" => parsed(reader).map(|key| hash_range.high = key),
            _ => reader.skip(),
        }),
        _ => reader.skip(),
    })?;
    Ok(Listed { id: id.ok_or("a child shard has no id")?, parents, hash_range, ending: None })
}
