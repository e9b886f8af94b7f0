//! Sequence numbers, which outgrow every machine integer.

use std::cmp::Ordering;
use std::sync::Arc;

use crate::names::checked_text;

checked_text!(
    /// A record's number within its shard: up to 129 decimal digits, compared by value.
    ///
    /// Leading zeros, which some emulators send, are kept in the text and ignored in comparisons.
    SequenceNumber(Arc<str>),
    "sequence number",
    "1 to 129 decimal digits",
    SequenceNumber::is_valid
);

impl SequenceNumber {
    /// The most digits that Kinesis's API allows. Its own numbers have about 56.
    pub const MAX_DIGITS: usize = 129;

    pub(crate) fn is_valid(digits: &[u8]) -> bool {
        // Without an early exit the compiler checks many digits at once.
        (1..=Self::MAX_DIGITS).contains(&digits.len())
            && digits.iter().fold(true, |valid, byte| valid & byte.is_ascii_digit())
    }

    /// Takes digits that [`Records`](crate::Records) has already checked.
    pub fn from_checked(digits: &str) -> Self {
        Self(digits.into())
    }
}

/// Compares two strings of digits by value.
pub(crate) fn compare(a: &[u8], b: &[u8]) -> Ordering {
    fn significant(digits: &[u8]) -> &[u8] {
        &digits[digits.iter().take_while(|&&digit| digit == b'0').count()..]
    }
    let (a, b) = (significant(a), significant(b));
    a.len().cmp(&b.len()).then_with(|| a.cmp(b))
}

impl Ord for SequenceNumber {
    fn cmp(&self, other: &Self) -> Ordering {
        compare(self.0.as_bytes(), other.0.as_bytes())
    }
}

impl PartialOrd for SequenceNumber {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for SequenceNumber {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for SequenceNumber {}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn numbers_compare_by_value(a: u128, b: u128, shift in 0..128u32, zeros in 0..4usize) {
            let b = b >> shift;
            let padded: SequenceNumber = format!("{}{a}", "0".repeat(zeros)).parse().unwrap();
            assert_eq!(padded.cmp(&b.to_string().parse().unwrap()), a.cmp(&b));
            assert_eq!(padded, a.to_string().parse().unwrap());
        }
    }

    #[test]
    fn only_up_to_129_digits_are_a_number() {
        assert!("9".repeat(129).parse::<SequenceNumber>().is_ok());
        for bad in ["", "-1", "1e3", " 1", &"9".repeat(130)] {
            assert!(bad.parse::<SequenceNumber>().is_err(), "{bad}");
        }
    }
}
