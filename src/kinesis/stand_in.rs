//! The continuation numbers that fanlog's Kinesis endpoint gives for places which no number of
//! Kinesis's comes just before.
//!
//! | The place | Its stand-in |
//! |---|---|
//! | Just before a record | A 1, and then the record's number with zeros before it |
//! | A time | That time, in milliseconds |
//! | The trim horizon | 0 |
//!
//! Ingest can read from such an endpoint, and must not compare the first kind with real numbers,
//! all of which it exceeds. The others are lower than any number that Kinesis gives, so they pass no
//! record and ingest need not know them.

use fanlog_storage::SequenceNumber;
#[cfg(feature = "server")]
use fanlog_storage::Timestamp;

const DIGITS: usize = SequenceNumber::MAX_DIGITS;
/// A number in this range stands in for that time.
#[cfg(feature = "server")]
const TIMES: std::ops::Range<u64> = 1_000_000_000_000..100_000_000_000_000;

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

/// A time from before Kinesis is the trim horizon.
#[cfg(feature = "server")]
pub(crate) fn at(time: Timestamp) -> SequenceNumber {
    let millis = Some(time.as_millis()).filter(|it| *it >= TIMES.start).unwrap_or(0);
    SequenceNumber::from_checked(&millis.to_string())
}

/// The time that `number` stands in for, if it does. The trim horizon is at the epoch.
#[cfg(feature = "server")]
pub(crate) fn time_of(number: &SequenceNumber) -> Option<Timestamp> {
    let millis = number.as_str().parse().ok().filter(|it| *it == 0 || TIMES.contains(it))?;
    Some(millis.into())
}
