//! Numbers in patterns and in records. An id can have more digits than a double holds, so two
//! integers are compared exactly. Any other pair is compared as doubles.

use std::cmp::Ordering;

/// From here on, one double stands for several integers.
const INEXACT: f64 = (1u64 << 53) as f64;

#[derive(Clone, Copy, Debug)]
pub(super) enum Number {
    Integer(i128),
    Double(f64),
}

impl Number {
    pub fn of_pattern(number: &serde_json::Number) -> Self {
        let double = || Self::Double(number.as_f64().unwrap_or(f64::NAN));
        number.as_i128().map_or_else(double, Self::Integer)
    }

    pub fn of_record(text: &str) -> Option<Self> {
        let whole = match text.split_once('.') {
            Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => whole,
            _ => text,
        };
        whole.parse().map(Self::Integer).or_else(|_| text.parse().map(Self::Double)).ok()
    }

    /// Whether it would equal several integers.
    pub fn is_inexact(self) -> bool {
        matches!(self, Self::Double(double) if double.abs() >= INEXACT)
    }

    fn as_double(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Double(double) => double,
        }
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(one), Self::Integer(other)) => one.partial_cmp(other),
            _ => self.as_double().partial_cmp(&other.as_double()),
        }
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}
