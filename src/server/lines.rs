//! A record as one line of JSON.

use std::io::{self, Write};

use fanlog_storage::Timestamp;
use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

use crate::{Record, text};

pub(crate) const CONTENT_TYPE: &str = "application/x-ndjson";
/// Every record's line starts like this, and no other line does.
#[cfg(feature = "cli")]
pub(crate) const RECORD_START: &[u8] = br#"{"shard_id":"#;

/// More than a record's line takes, unless it has many escapes or a long key.
pub(super) fn usual_len(record: &Record<'_>) -> usize {
    record.data().len() / 3 * 4 + 256
}

/// Writes the lines of one page. Only what users wrote goes through the JSON serialiser, which
/// would otherwise take more time over the field names than over a small record's data.
#[derive(Debug, Default)]
pub(super) struct RecordWriter {
    /// The last record's arrival time to the second, which the next mostly shares, and its text.
    second: Option<(u64, String)>,
}

impl RecordWriter {
    /// The data is written as base64 if it is not UTF-8, or with `base64`.
    pub fn write(&mut self, out: &mut Vec<u8>, record: &Record<'_>, base64: bool) {
        let bytes = record.data();
        // Shard ids and sequence numbers have no character that JSON escapes.
        out.extend_from_slice(br#"{"shard_id":""#);
        out.extend_from_slice(record.shard_id().as_bytes());
        out.extend_from_slice(br#"","sequence_number":""#);
        out.extend_from_slice(record.digits());
        out.extend_from_slice(br#"","sub_sequence_number":"#);
        write_value(out, &record.sub_sequence_number());
        out.extend_from_slice(br#","partition_key":"#);
        write_value(out, &record.partition_key());
        if let Some(hash_key) = record.explicit_hash_key() {
            out.extend_from_slice(br#","explicit_hash_key":"#);
            write_value(out, &hash_key);
        }
        out.extend_from_slice(br#","arrival_time":""#);
        self.write_time(out, record.arrival());
        if !base64 && let Ok(text) = str::from_utf8(bytes) {
            out.extend_from_slice(br#"","data":"#);
            write_value(out, &text);
        } else {
            out.extend_from_slice(br#"","data_base64":""#);
            base64_simd::STANDARD.encode_append(bytes, out);
            out.push(b'"');
        }
        out.extend_from_slice(b"}\n");
    }

    fn write_time(&mut self, out: &mut Vec<u8>, time: Timestamp) {
        let second = time.as_millis() / 1000;
        self.second.take_if(|(last, _)| *last != second);
        let (_, text) = self.second.get_or_insert_with(|| (second, text::time(time).to_string()));
        out.extend_from_slice(&text.as_bytes()[..text.len() - ".000Z".len()]);
        out.extend_from_slice(&text::fraction(time));
        out.push(b'Z');
    }
}

/// Adds `value` as a line that holds no control character.
pub(crate) fn write_json(out: &mut Vec<u8>, value: &impl Serialize) {
    write_value(out, value);
    out.push(b'\n');
}

pub(super) fn write_value(out: &mut Vec<u8>, value: &impl Serialize) {
    // Writing to memory cannot fail, and these types have only strings as keys.
    let _ = value.serialize(&mut Serializer::with_formatter(out, TerminalSafe));
}

/// Also escapes what JSON allows and terminals obey.
struct TerminalSafe;

impl Formatter for TerminalSafe {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        if text.is_ascii() && memchr::memchr(0x7f, text.as_bytes()).is_none() {
            return out.write_all(text.as_bytes());
        }
        let mut start = 0;
        for (at, character) in text.char_indices().filter(|(_, it)| text::needs_escape(*it)) {
            write!(out, "{}\\u{:04x}", &text[start..at], u32::from(character))?;
            start = at + character.len_utf8();
        }
        out.write_all(&text.as_bytes()[start..])
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;

    use super::*;
    use crate::record::json::RecordJson;
    use crate::record::{Envelope, Slice};

    #[test]
    fn json_spells_out_what_a_terminal_would_obey() {
        let mut line = Vec::new();
        write_json(&mut line, &"é\u{7f}\u{9b}\u{202e}\u{2029}ü");
        assert_eq!(line, "\"é\\u007f\\u009b\\u202e\\u2029ü\"\n".as_bytes());
    }

    proptest! {
        #[test]
        fn a_line_is_the_json_that_a_dead_letter_has_of_its_record(
            records in prop::collection::vec(
                (
                    any::<(u32, Option<String>, Option<String>)>(),
                    1_700_000_000_000..1_700_000_003_000_u64,
                    prop_oneof![any::<Vec<u8>>(), "(?s).*".prop_map(String::into_bytes)],
                ),
                1..8,
            ),
        ) {
            let (arn, consumer_name, created) = Default::default();
            let stream = Arc::new(fanlog_storage::Stream { arn, created, consumer_name, start: None });
            let (mut writer, mut lines, mut expected) = (RecordWriter::default(), vec![], vec![]);
            for ((sub_sequence, key, hash_key), arrival, data) in records {
                let (key, hash_key, arrival) = (key.as_deref(), hash_key.as_deref(), arrival.into());
                let envelope = Envelope { sequence: "049", sub_sequence, key, hash_key, arrival, is_log_event: false };
                let mut slice = Slice::new(stream.clone(), "s-1".parse().unwrap());
                slice.push(envelope, data);
                let record = slice.record(0);
                writer.write(&mut lines, &record, false);
                write_json(&mut expected, &RecordJson::copy_of(&record));
            }
            assert_eq!(String::from_utf8(lines), String::from_utf8(expected));
        }
    }
}
