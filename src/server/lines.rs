//! A record as one line of JSON.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

use crate::Record;
use crate::json::RecordJson;

pub(crate) const CONTENT_TYPE: &str = "application/x-ndjson";
/// Every record's line starts like this, and no other line does.
#[cfg(feature = "cli")]
pub(crate) const RECORD_START: &[u8] = br#"{"shard_id":"#;

/// More than a record's line takes, unless it has many escapes or is decoded.
pub(super) fn usual_len(record: &Record<'_>) -> usize {
    record.data().len() / 3 * 4 + 256
}

/// Writes `record` with `bytes` as its data: as base64 if they are not UTF-8, or with `base64`.
pub(super) fn write(out: &mut Vec<u8>, record: &Record<'_>, bytes: &[u8], base64: bool) {
    let text = if base64 { None } else { str::from_utf8(bytes).ok() };
    if let Some(text) = text {
        return write_json(out, &RecordJson::with_text(record, text));
    }
    // The data is the last field. Base64 needs no escaping, so it is encoded into its place.
    const END: &[u8] = b"\"}\n";
    write_json(out, &RecordJson::with_binary(record, &[]));
    out.truncate(out.len() - END.len());
    base64_simd::STANDARD.encode_append(bytes, out);
    out.extend_from_slice(END);
}

/// Adds `value` as a line that holds no control character.
pub(crate) fn write_json(out: &mut Vec<u8>, value: &impl Serialize) {
    // Writing to memory cannot fail, and these types have only strings as keys.
    let _ = value.serialize(&mut Serializer::with_formatter(&mut *out, TerminalSafe));
    out.push(b'\n');
}

/// Also escapes DEL and the C1 controls, which JSON allows and terminals obey.
struct TerminalSafe;

impl Formatter for TerminalSafe {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        if memchr::memchr2(0x7f, 0xc2, text.as_bytes()).is_none() {
            return out.write_all(text.as_bytes());
        }
        text.chars().try_for_each(|character| match character.is_control() {
            true => write!(out, "\\u{:04x}", u32::from(character)),
            false => write!(out, "{character}"),
        })
    }
}
