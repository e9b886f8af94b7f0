//! The continuation number that fanlog's Kinesis endpoint gives for the place just before a
//! record: a 1, and then the record's number with zeros before it.
//!
//! Ingest can read from such an endpoint, and must not compare this stand-in with real numbers,
//! all of which it exceeds. The stand-ins for a time and for the trim horizon are lower than any
//! real number, so they pass no record and ingest need not know them.

use fanlog_storage::SequenceNumber;

const DIGITS: usize = SequenceNumber::MAX_DIGITS;

#[cfg(feature = "server")]
pub(crate) fn before(record: &SequenceNumber) -> SequenceNumber {
    match record.as_str() {
        digits if digits.len() >= DIGITS => record.clone(),
        digits => SequenceNumber::from_checked(&format!("1{digits:0>0$}", DIGITS - 1)),
    }
}

/// The record that `number` comes just before, if it is such a stand-in.
pub(crate) fn record_after(number: &SequenceNumber) -> Option<SequenceNumber> {
    let digits = Some(number.as_str()).filter(|it| it.len() == DIGITS)?;
    digits.strip_prefix("10")?.trim_start_matches('0').parse().ok()
}
