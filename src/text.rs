//! Turning times, figures and other people's text into something that can be shown.

use std::time::{Duration, SystemTime};

/// RFC 3339 in UTC, to the millisecond.
pub(crate) fn time(time: impl Into<SystemTime>) -> impl std::fmt::Display {
    humantime::format_rfc3339_millis(time.into())
}

/// The point and the three digits that follow a time's whole seconds.
#[cfg(feature = "server")]
pub(crate) fn fraction(time: fanlog_storage::Timestamp) -> [u8; 4] {
    let digit = |unit: u64| b'0' + (time.as_millis() / unit % 10) as u8;
    [b'.', digit(100), digit(10), digit(1)]
}

/// A count with its thousands set apart.
#[cfg(any(feature = "fleet", feature = "server"))]
pub(crate) fn count(count: u64) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", self::count(count / 1000), count % 1000),
    }
}

/// A duration as a setting would give it, such as `1d 12h`.
pub(crate) fn duration(duration: Duration) -> String {
    let (seconds, nanos) = (duration.as_secs(), u64::from(duration.subsec_nanos()));
    let parts = [
        (seconds / 86_400, "d"),
        (seconds / 3600 % 24, "h"),
        (seconds / 60 % 60, "m"),
        (seconds % 60, "s"),
        (nanos / 1_000_000, "ms"),
        (nanos / 1000 % 1000, "us"),
        (nanos % 1000, "ns"),
    ];
    let parts = parts.iter().filter(|(count, _)| *count > 0);
    let words = Vec::from_iter(parts.map(|(count, unit)| format!("{count}{unit}")));
    if words.is_empty() { "0s".into() } else { words.join(" ") }
}

/// A duration in its two largest units.
#[cfg(any(feature = "fleet", feature = "server"))]
pub(crate) fn span(time: Duration) -> String {
    let whole = match time.as_secs() {
        0 => Duration::from_millis(time.subsec_millis().into()),
        seconds => Duration::from_secs(seconds),
    };
    duration(whole).split(' ').take(2).collect::<Vec<_>>().join(" ")
}

#[cfg(any(feature = "fleet", feature = "server"))]
pub(crate) fn millis(ms: u64) -> String {
    span(Duration::from_millis(ms))
}

/// Whether a terminal, an editor or a log viewer acts on it: a control character, a line or paragraph
/// separator, or a mark that changes the direction of the text around it.
pub(crate) fn needs_escape(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A bounded copy of `text` that cannot move a terminal's cursor or start a line in a log.
pub(crate) fn printable(text: &str) -> String {
    const LONGEST: usize = 1000;
    escaped(text.char_indices().nth(LONGEST).map_or(text, |(end, _)| &text[..end]))
}

/// As [`printable`], of all of `text`.
pub(crate) fn escaped(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match needs_escape(character) {
            true => escaped.extend(character.escape_default()),
            false => escaped.push(character),
        }
    }
    escaped
}

/// What is wrong with JSON that holds a record, with none of the values that serde would quote.
pub(crate) fn json_fault(error: &serde_json::Error) -> String {
    let message = error.to_string();
    match error.is_data() && !message.starts_with("missing field") {
        true => format!(
            "a value is not as expected, at line {} column {}",
            error.line(),
            error.column()
        ),
        false => message,
    }
}

/// The one of `known` that `typed` is most likely a slip for, if any is close. Case, and the
/// choice between `-` and `_`, count for nothing.
pub(crate) fn nearest<S: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = S>) -> Option<S> {
    const LONGEST: usize = 128;
    let plain = |text: &str| text.trim().to_lowercase().replace('-', "_");
    let typed = Some(plain(typed)).filter(|typed| typed.len() <= LONGEST)?;
    let close = known.into_iter().filter_map(|name| {
        let known = plain(name.as_ref());
        let slips = strsim::osa_distance(&typed, &known);
        let (short, long) =
            if typed.len() < known.len() { (&typed, &known) } else { (&known, &typed) };
        let is_part = short.len() >= 3 && (long.starts_with(short) || long.ends_with(short));
        (slips <= long.len() / 3 || is_part).then_some((slips, name))
    });
    close.min_by_key(|(slips, _)| *slips).map(|(_, name)| name)
}

/// The end of a message about a name that is unknown: `; did you mean billing?`, or nothing.
pub(crate) fn suggestion<S: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = S>) -> String {
    let ask = |name: S| format!("; did you mean {}?", printable(name.as_ref()));
    nearest(typed, known).map(ask).unwrap_or_default()
}

/// Serialises a time as [`time`] shows it.
pub(crate) mod rfc3339 {
    use std::time::SystemTime;

    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    pub fn serialize<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&super::time(*time))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SystemTime, D::Error> {
        let time: jiff::Timestamp =
            String::deserialize(deserializer)?.parse().map_err(de::Error::custom)?;
        Ok(fanlog_storage::Timestamp::from(u64::try_from(time.as_millisecond()).unwrap_or(0))
            .into())
    }

    pub mod optional {
        use super::*;

        #[derive(Serialize, Deserialize)]
        struct Time(#[serde(with = "super")] SystemTime);

        pub fn serialize<S: Serializer>(
            time: &Option<SystemTime>,
            to: S,
        ) -> Result<S::Ok, S::Error> {
            time.map(Time).serialize(to)
        }

        pub fn deserialize<'de, D: Deserializer<'de>>(
            from: D,
        ) -> Result<Option<SystemTime>, D::Error> {
            Ok(Option::deserialize(from)?.map(|Time(time)| time))
        }
    }
}

#[cfg(any(feature = "fleet", feature = "server"))]
pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_shown_in_days_at_most_and_can_be_typed_back() {
        for shown in ["0s", "1d", "365d", "2d 3h 4m 5s", "1s 500ms", "7us 1ns"] {
            assert_eq!(duration(humantime::parse_duration(shown).unwrap()), shown);
        }
    }

    #[test]
    fn a_slip_gets_the_nearest_name_and_a_stranger_gets_none() {
        let known = ["max_age", "max_disk", "max_memory", "mode", "billing", "a"];
        for (typed, meant) in [
            ("max_dsik", Some("max_disk")),
            ("MAX-DISK", Some("max_disk")),
            ("max_mem", Some("max_memory")),
            ("memory", Some("max_memory")),
            ("biling", Some("billing")),
            ("mdoe", Some("mode")),
            ("fraud", None),
            ("b", None),
            ("", None),
        ] {
            assert_eq!(nearest(typed, known), meant, "{typed}");
        }
        assert_eq!(suggestion("biling", known), "; did you mean billing?");
    }

    #[test]
    fn direction_marks_and_line_separators_are_spelled_out_and_other_scripts_are_not() {
        assert_eq!(
            printable("a\u{202e}b\u{2028}\u{2066}\u{200f}"),
            r"a\u{202e}b\u{2028}\u{2066}\u{200f}"
        );
        assert_eq!(printable("é שלום 👩\u{200d}💻"), "é שלום 👩\u{200d}💻");
    }
}
