//! Replies as JSON or CBOR, and a subscription's frames. Records are written straight from their
//! buffers.

use std::convert::Infallible;
use std::io::{self, Write};
use std::time::Duration;

use fanlog_storage::SequenceNumber;
use minicbor::Encoder;
use minicbor::data::IanaTag;
use minicbor::encode::write::Writer;
use serde_json::Value;

use super::request::Encoding;
use crate::record::list_writer::RecordFormat;
use crate::{Record, text};

type Cbor<'a> = Encoder<&'a mut Vec<u8>>;
type Written<E = Infallible> = Result<(), minicbor::encode::Error<E>>;

/// Appends to `out`. Writing to memory cannot fail.
fn write_cbor(out: &mut Vec<u8>, write: impl FnOnce(&mut Cbor<'_>) -> Written) {
    let _ = write(&mut Cbor::new(out));
}

/// A time. No other number in a reply has a fraction, which is how CBOR tells it.
pub(super) fn time(time: fanlog_storage::Timestamp) -> Value {
    (time.as_millis() as f64 / 1000.0).into()
}

pub(super) fn encode(value: &Value, encoding: Encoding) -> Vec<u8> {
    let mut out = Vec::new();
    match encoding {
        Encoding::Json => out = value.to_string().into(),
        Encoding::Cbor => write_cbor(&mut out, |cbor| write_value(cbor, value)),
    }
    out
}

/// The Java SDK reads milliseconds here, where CBOR's standard has seconds.
fn write_time<W: minicbor::encode::Write>(cbor: &mut Encoder<W>, millis: u64) -> Written<W::Error> {
    cbor.tag(IanaTag::Timestamp)?.u64(millis)?.ok()
}

fn write_value(cbor: &mut Cbor<'_>, value: &Value) -> Written {
    match value {
        Value::Null => cbor.null()?.ok(),
        Value::Bool(is) => cbor.bool(*is)?.ok(),
        Value::Number(number) => match number.as_u64() {
            Some(number) => cbor.u64(number)?.ok(),
            None => write_time(cbor, (number.as_f64().unwrap_or(0.0) * 1000.0).round() as u64),
        },
        Value::String(text) => cbor.str(text)?.ok(),
        Value::Array(items) => {
            cbor.begin_array()?;
            items.iter().try_for_each(|item| write_value(cbor, item))?;
            cbor.end()?.ok()
        }
        Value::Object(fields) => {
            cbor.begin_map()?;
            fields.iter().try_for_each(|(name, value)| write_value(cbor.str(name)?, value))?;
            cbor.end()?.ok()
        }
    }
}

impl RecordFormat for Encoding {
    fn before_data(&self, record: &Record<'_>, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Json => json_before_data(record, out),
            Self::Cbor => cbor_before_data(record, out).map_err(io::Error::other),
        }
    }

    fn after_data(&self) -> &'static [u8] {
        match self {
            Self::Json => br#""}"#,
            Self::Cbor => b"",
        }
    }

    fn is_json(&self) -> bool {
        *self == Self::Json
    }
}

fn json_before_data(record: &Record<'_>, mut out: &mut impl Write) -> io::Result<()> {
    out.write_all(br#"{"SequenceNumber":""#)?;
    out.write_all(record.digits())?;
    out.write_all(br#"","ApproximateArrivalTimestamp":"#)?;
    serde_json::to_writer(&mut out, &(record.arrival().as_millis() / 1000))?;
    out.write_all(&text::fraction(record.arrival()))?;
    if let Some(key) = record.partition_key() {
        out.write_all(br#","PartitionKey":"#)?;
        serde_json::to_writer(&mut out, key)?;
    }
    out.write_all(br#","Data":""#)
}

fn cbor_before_data(record: &Record<'_>, out: &mut impl Write) -> Written<io::Error> {
    let (mut cbor, key) = (Encoder::new(Writer::new(out)), record.partition_key());
    cbor.map(3 + u64::from(key.is_some()))?;
    cbor.str("SequenceNumber")?.str(record.sequence_number())?;
    if let Some(key) = key {
        cbor.str("PartitionKey")?.str(key)?;
    }
    write_time(cbor.str("ApproximateArrivalTimestamp")?, record.arrival().as_millis())?;
    cbor.str("Data")?.bytes_len(record.data().len() as u64)?.ok()
}

/// Appends what comes before the records of a GetRecords reply or of a subscription's event.
pub(super) fn start_records(out: &mut Vec<u8>, encoding: Encoding) {
    match encoding {
        Encoding::Json => out.extend_from_slice(br#"{"Records":["#),
        Encoding::Cbor => {
            write_cbor(out, |cbor| cbor.begin_map()?.str("Records")?.begin_array()?.ok())
        }
    }
}

/// What comes after them. `rest` is an object with the other fields, of which there is at least one.
pub(super) fn end_records(rest: &Value, encoding: Encoding) -> Vec<u8> {
    let mut out = Vec::new();
    match encoding {
        Encoding::Json => out.extend_from_slice(b"],"),
        Encoding::Cbor => write_cbor(&mut out, |cbor| cbor.end()?.ok()),
    }
    // In both encodings, one byte opens an object.
    out.extend_from_slice(&encode(rest, encoding)[1..]);
    out
}

/// As [`end_records`], for the event that nearly every record leaves in.
pub(super) fn end_event(continuation: &SequenceNumber, behind: Duration) -> Vec<u8> {
    let mut out = Vec::with_capacity(continuation.as_str().len() + 96);
    out.extend_from_slice(br#"],"ContinuationSequenceNumber":""#);
    out.extend_from_slice(continuation.as_str().as_bytes());
    out.extend_from_slice(br#"","MillisBehindLatest":"#);
    // Writing to memory cannot fail.
    let _ = serde_json::to_writer(&mut out, &(behind.as_millis() as u64));
    out.push(b'}');
    out
}

/// A frame of an event stream up to its payload, which is JSON for every client.
pub(super) fn start_frame(message_type: &str, name: &str) -> Vec<u8> {
    const PRELUDE: usize = 12;
    const STRING: u8 = 7;
    let (mut frame, kind) = (vec![0; PRELUDE], format!(":{message_type}-type"));
    for (header, value) in
        [(":message-type", message_type), (&kind, name), (":content-type", "application/json")]
    {
        frame.push(header.len() as u8);
        frame.extend_from_slice(header.as_bytes());
        frame.push(STRING);
        frame.extend((value.len() as u16).to_be_bytes());
        frame.extend_from_slice(value.as_bytes());
    }
    let headers = (frame.len() - PRELUDE) as u32;
    frame[4..8].copy_from_slice(&headers.to_be_bytes());
    frame
}

/// A frame ends with a checksum of all that comes before it.
pub(super) const FRAME_CHECKSUM: usize = 4;

/// Puts the whole frame's length, and the checksum of its lengths, in the start of a frame.
pub(super) fn set_frame_len(start: &mut [u8], len: usize) {
    start[..4].copy_from_slice(&(len as u32).to_be_bytes());
    let of_prelude = crc32fast::hash(&start[..8]);
    start[8..12].copy_from_slice(&of_prelude.to_be_bytes());
}

/// A whole frame that has no records.
pub(super) fn frame(message_type: &str, name: &str, payload: &Value) -> Vec<u8> {
    let mut frame = start_frame(message_type, name);
    frame.extend(payload.to_string().as_bytes());
    let len = frame.len() + FRAME_CHECKSUM;
    set_frame_len(&mut frame, len);
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame
}
