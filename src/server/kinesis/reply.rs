//! Replies as JSON or CBOR, and a subscription's frames. Records are written straight from their
//! buffers.

use serde_json::Value;

use super::request::Encoding;
use crate::{Record, text};

/// CBOR's major types, and the bytes that open and close a list or a map of no stated length.
const NUMBER: u8 = 0;
const BYTES: u8 = 2;
const TEXT: u8 = 3;
const LIST: u8 = 0x9f;
const MAP: u8 = 0xbf;
const END: u8 = 0xff;

/// A time. No other number in a reply has a fraction, which is how CBOR tells it.
pub(super) fn time(time: fanlog_storage::Timestamp) -> Value {
    (time.as_millis() as f64 / 1000.0).into()
}

pub(super) fn encode(value: &Value, encoding: Encoding) -> Vec<u8> {
    let mut out = Vec::new();
    match encoding {
        Encoding::Json => out = value.to_string().into(),
        Encoding::Cbor => cbor(value, &mut out),
    }
    out
}

fn head(major: u8, number: u64, out: &mut Vec<u8>) {
    let (extra, len) = match number {
        ..24 => (number as u8, 0),
        24..0x100 => (24, 1),
        0x100..0x1_0000 => (25, 2),
        0x1_0000..0x1_0000_0000 => (26, 4),
        _ => (27, 8),
    };
    out.push(major << 5 | extra);
    out.extend_from_slice(&number.to_be_bytes()[8 - len..]);
}

fn string(major: u8, bytes: &[u8], out: &mut Vec<u8>) {
    head(major, bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

/// The Java SDK reads milliseconds here.
fn millis(millis: u64, out: &mut Vec<u8>) {
    out.push(0xc1);
    head(NUMBER, millis, out);
}

fn cbor(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.push(0xf6),
        Value::Bool(is) => out.push(0xf4 + u8::from(*is)),
        Value::Number(number) => match number.as_u64() {
            Some(number) => head(NUMBER, number, out),
            None => millis((number.as_f64().unwrap_or(0.0) * 1000.0).round() as u64, out),
        },
        Value::String(text) => string(TEXT, text.as_bytes(), out),
        Value::Array(items) => {
            out.push(LIST);
            items.iter().for_each(|item| cbor(item, out));
            out.push(END);
        }
        Value::Object(fields) => {
            out.push(MAP);
            for (name, value) in fields {
                string(TEXT, name.as_bytes(), out);
                cbor(value, out);
            }
            out.push(END);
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
        out.extend_from_slice(match encoding {
            Encoding::Json => br#"{"Records":["#,
            Encoding::Cbor => b"\xbf\x67Records\x9f",
        });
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
        let out = &mut self.out;
        out.push(MAP);
        let key = record.partition_key().map(|key| ("PartitionKey", TEXT, key.as_bytes()));
        let fields = [("SequenceNumber", TEXT, record.digits()), ("Data", BYTES, record.data())];
        for (name, major, bytes) in fields.into_iter().chain(key) {
            string(TEXT, name.as_bytes(), out);
            string(major, bytes, out);
        }
        string(TEXT, b"ApproximateArrivalTimestamp", out);
        millis(record.arrival().as_millis(), out);
        out.push(END);
    }

    /// `rest` is an object with its other fields, of which there is at least one.
    pub fn finish(mut self, rest: &Value) -> Vec<u8> {
        self.out.extend_from_slice(match self.encoding {
            Encoding::Json => b"],",
            Encoding::Cbor => &[END],
        });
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
