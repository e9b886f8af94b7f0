//! The continuation number that fanlog's Kinesis endpoint makes up for the place just before a
//! record. Ingest can read from such an endpoint, and must not compare that number with real ones.
//!
//! It is a 1, and then the record's number with zeros before it.

use fanlog_storage::SequenceNumber;

/// The most that the API allows. Kinesis's own numbers have about 56.
const DIGITS: usize = 129;

#[cfg(feature = "server")]
pub(crate) fn before(record: &SequenceNumber) -> SequenceNumber {
    match record.as_str() {
        digits if digits.len() >= DIGITS => record.clone(),
        digits => SequenceNumber::from_checked(&format!("1{digits:0>0$}", DIGITS - 1)),
    }
}

/// The record that `number` comes just before, if it is a made-up one.
pub(crate) fn record_after(number: &SequenceNumber) -> Option<SequenceNumber> {
    let digits = Some(number.as_str()).filter(|it| it.len() == DIGITS)?;
    digits.strip_prefix("10")?.trim_start_matches('0').parse().ok()
}
