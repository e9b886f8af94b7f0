//! Turning times and other people's text into something that can be shown.

use std::time::SystemTime;

/// RFC 3339 in UTC, to the millisecond.
pub(crate) fn time(time: impl Into<SystemTime>) -> impl std::fmt::Display {
    humantime::format_rfc3339_millis(time.into())
}

/// A bounded copy of `text` that cannot move a terminal's cursor or start a line in a log.
pub(crate) fn printable(text: &str) -> String {
    const LONGEST: usize = 1000;
    let mut printable = String::new();
    for character in text.chars().take(LONGEST) {
        match character.is_control() {
            true => printable.extend(character.escape_default()),
            false => printable.push(character),
        }
    }
    printable
}

/// Serialises a time as [`time`] shows it.
pub(crate) mod rfc3339 {
    use std::time::SystemTime;

    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&super::time(*time))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SystemTime, D::Error> {
        let time: jiff::Timestamp =
            String::deserialize(deserializer)?.parse().map_err(de::Error::custom)?;
        Ok(fanlog_storage::Timestamp::from(u64::try_from(time.as_millisecond()).unwrap_or(0))
            .into())
    }
}
