//! Sequence numbers: a serial that rises across the stream, dressed up to the chosen length.
//!
//! The digits are `49`, padding, 13 for the serial, 5 for the stream's incarnation and 6 for the
//! shard. With the padding first, a client that keeps only leading digits sees all as equal.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::sim::error::{Result, SimError};

const SERIAL_DIGITS: usize = 13;
const TAG_DIGITS: usize = 11;

pub(in crate::sim) struct Numbering {
    form: Form,
    next: AtomicU64,
}

enum Form {
    Tagged {
        prefix: String,
        incarnation: u32,
    },
    /// Too short to say where a number is from.
    Bare {
        base: u128,
    },
}

impl Numbering {
    pub fn new(digits: usize, incarnation: u32) -> Self {
        let form = match digits.checked_sub(2 + SERIAL_DIGITS + TAG_DIGITS) {
            Some(padding) => Form::Tagged {
                prefix: "49".chars().chain("6180339887".chars().cycle().take(padding)).collect(),
                incarnation: incarnation % 100_000,
            },
            None => Form::Bare { base: 10u128.pow(digits.saturating_sub(1) as u32) },
        };
        Self { form, next: AtomicU64::new(1) }
    }

    /// The serial just above the result is never issued, which leaves room for a continuation.
    pub fn next(&self) -> u64 {
        self.next.fetch_add(fastrand::u64(2..10), Ordering::Relaxed)
    }

    pub fn format(&self, shard: u32, serial: u64) -> String {
        match &self.form {
            Form::Tagged { prefix, incarnation } => {
                format!("{prefix}{serial:013}{incarnation:05}{:06}", shard % 1_000_000)
            }
            Form::Bare { base } => (base + u128::from(serial)).to_string(),
        }
    }

    /// Fails unless `shard` of this incarnation of the stream could have issued `text`.
    pub fn parse(&self, shard: u32, text: &str) -> Result<u64> {
        let well_formed = (1..=129).contains(&text.len())
            && text.bytes().all(|byte| byte.is_ascii_digit())
            && (text == "0" || !text.starts_with('0'));
        if !well_formed {
            return Err(SimError::validation(format!("{text:?} is not a sequence number")));
        }
        let serial: Option<u64> = match &self.form {
            Form::Tagged { prefix, .. } => text
                .get(prefix.len()..prefix.len() + SERIAL_DIGITS)
                .and_then(|digits| digits.parse().ok()),
            Form::Bare { base } => {
                text.parse::<u128>().ok().and_then(|n| n.checked_sub(*base)?.try_into().ok())
            }
        };
        let issued = self.next.load(Ordering::Relaxed);
        serial.filter(|&n| n < issued && self.format(shard, n) == text).ok_or_else(|| {
            SimError::invalid(format!(
                "StartingSequenceNumber {text} used on shard {} is invalid because it did not \
                 come from this stream and shard.",
                super::shard_id(shard)
            ))
        })
    }
}
