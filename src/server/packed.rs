//! A batch whose records' data is sent as it is, so that a client parses only what it uses.
//!
//! It is three lines of JSON and then the data: the batch's own fields; the length of each record's
//! data; and for each record `[sequence_number, sub_sequence_number, partition_key, arrival_ms]`.

use super::lines::{write_json, write_value};
use super::wire::BatchFields;
use crate::Record;

pub(super) const CONTENT_TYPE: &str = "application/x-fanlog-batch";

/// Appends all but the first line.
pub(super) fn write_records<'a>(
    out: &mut Vec<u8>,
    records: impl Iterator<Item = Record<'a>> + Clone,
) {
    let lengths = Vec::from_iter(records.clone().map(|record| record.data().len()));
    out.reserve(lengths.iter().map(|len| len + 128).sum());
    write_json(out, &lengths);
    out.push(b'[');
    for (index, record) in records.clone().enumerate() {
        // A sequence number has no character that JSON escapes.
        out.extend_from_slice(if index == 0 { br#"[""# } else { br#",[""# });
        out.extend_from_slice(record.digits());
        out.extend_from_slice(br#"","#);
        write_value(out, &record.sub_sequence_number());
        out.push(b',');
        write_value(out, &record.partition_key());
        out.push(b',');
        write_value(out, &record.arrival().as_millis());
        out.push(b']');
    }
    out.extend_from_slice(b"]\n");
    records.for_each(|record| out.extend_from_slice(record.data()));
}

/// `records` is from [`write_records`].
pub(super) fn batch(fields: &BatchFields<'_>, records: &[u8]) -> Vec<u8> {
    let mut line = Vec::new();
    write_json(&mut line, fields);
    [&line, records].concat()
}
