//! Replies as JSON or CBOR, and a subscription's frames. Records are written straight from their
//! buffers.

use std::convert::Infallible;

use minicbor::data::IanaTag;
use serde_json::Value;

use super::request::Encoding;
use crate::{Record, text};

type Cbor<'a> = minicbor::Encoder<&'a mut Vec<u8>>;
type Written = Result<(), minicbor::encode::Error<Infallible>>;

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
fn write_time(cbor: &mut Cbor<'_>, millis: u64) -> Written {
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

/// A GetRecords reply or a subscription's event, while its records are being added.
pub(super) struct Page {
    encoding: Encoding,
    out: Vec<u8>,
    pub records: usize,
}

impl Page {
    /// It is written after what `out` holds.
    pub fn new(encoding: Encoding, mut out: Vec<u8>) -> Self {
        match encoding {
            Encoding::Json => out.extend_from_slice(br#"{"Records":["#),
            Encoding::Cbor => {
                write_cbor(&mut out, |cbor| cbor.begin_map()?.str("Records")?.begin_array()?.ok())
            }
        }
        Self { encoding, out, records: 0 }
    }

    pub fn len(&self) -> usize {
        self.out.len()
    }

    pub fn extend<'a>(&mut self, records: impl Iterator<Item = Record<'a>> + Clone) {
        self.out.reserve(records.clone().map(|it| it.size() / 3 * 4 + 200).sum::<usize>() + 400);
        for record in records {
            match self.encoding {
                Encoding::Json => self.push_json(&record),
                Encoding::Cbor => self.push_cbor(&record),
            }
            self.records += 1;
        }
    }

    fn push_json(&mut self, record: &Record<'_>) {
        let out = &mut self.out;
        out.extend((self.records > 0).then_some(b','));
        out.extend_from_slice(br#"{"SequenceNumber":""#);
        out.extend_from_slice(record.digits());
        out.extend_from_slice(br#"","ApproximateArrivalTimestamp":"#);
        // Writing to memory cannot fail.
        let _ = serde_json::to_writer(&mut *out, &(record.arrival().as_millis() / 1000));
        out.extend_from_slice(&text::fraction(record.arrival()));
        if let Some(key) = record.partition_key() {
            out.extend_from_slice(br#","PartitionKey":"#);
            let _ = serde_json::to_writer(&mut *out, key);
        }
        out.extend_from_slice(br#","Data":""#);
        base64_simd::STANDARD.encode_append(record.data(), out);
        out.extend_from_slice(br#""}"#);
    }

    fn push_cbor(&mut self, record: &Record<'_>) {
        write_cbor(&mut self.out, |cbor| {
            cbor.begin_map()?.str("SequenceNumber")?.str(record.sequence_number())?;
            cbor.str("Data")?.bytes(record.data())?;
            if let Some(key) = record.partition_key() {
                cbor.str("PartitionKey")?.str(key)?;
            }
            write_time(cbor.str("ApproximateArrivalTimestamp")?, record.arrival().as_millis())?;
            cbor.end()?.ok()
        });
    }

    /// `rest` is an object with its other fields, of which there is at least one.
    pub fn finish(mut self, rest: &Value) -> Vec<u8> {
        match self.encoding {
            Encoding::Json => self.out.extend_from_slice(b"],"),
            Encoding::Cbor => write_cbor(&mut self.out, |cbor| cbor.end()?.ok()),
        }
        // In both encodings, one byte opens an object.
        self.out.extend_from_slice(&encode(rest, self.encoding)[1..]);
        self.out
    }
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

/// Gives a frame its length and its checksums, once it has its payload.
pub(super) fn finish_frame(mut frame: Vec<u8>) -> Vec<u8> {
    let len = frame.len() as u32 + 4;
    frame[..4].copy_from_slice(&len.to_be_bytes());
    let of_prelude = crc32fast::hash(&frame[..8]);
    frame[8..12].copy_from_slice(&of_prelude.to_be_bytes());
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame
}
