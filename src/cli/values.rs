//! Sizes, durations, times and choices as people type them, in flags, variables and files alike.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use fanlog_storage::ShardId;
use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, IntoDeserializer};

use crate::{StartFrom, text};

/// A number of bytes, such as `2GiB` or `500 MB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size = text.trim().parse::<bytesize::ByteSize>();
        size.map(|size| Self(size.as_u64()))
            .or(Err("expected a size such as 512MiB or 2 GB".into()))
    }
}

/// A length of time, such as `90s` or `1h 30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let expected = "expected a duration with its unit, such as 90s or 1h 30m";
        humantime::parse_duration(text.trim()).map(Self).or(Err(expected.into()))
    }
}

/// A point in time: RFC 3339, seconds since 1970, or a span ago.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Time(pub SystemTime);

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let time = if let Some(span) = text.strip_suffix("ago") {
            SystemTime::now().checked_sub(span.parse::<Span>()?.0)
        } else if let Ok(seconds) = text.parse::<f64>() {
            // From 1973 to 5138. A date such as 20260301, or milliseconds, falls outside.
            if !(1e8..1e11).contains(&seconds) {
                return Err(
                    "a bare number is read as seconds since 1970, and this is not one".into()
                );
            }
            Some(SystemTime::UNIX_EPOCH + Duration::from_millis((seconds * 1000.0).round() as u64))
        } else if let Ok(time) = text.parse::<jiff::Timestamp>() {
            time.try_into().ok()
        } else if text.parse::<jiff::civil::DateTime>().is_ok() {
            return Err(
                "this time has no zone; write it as 2026-03-01T02:05:00Z, with Z for UTC or \
                        an offset such as +01:00"
                    .into(),
            );
        } else {
            None
        };
        let expected = "expected a time such as 2026-03-01T02:05:00Z, 1772330700 or \"15m ago\"";
        time.map(Self).ok_or(expected.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Start(pub StartFrom);

impl FromStr for Start {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(match keyword(text).as_str() {
            "trim-horizon" => StartFrom::TrimHorizon,
            "latest" => StartFrom::Latest,
            _ => {
                let time = text.parse::<Time>();
                StartFrom::Time(
                    time.map_err(|why| format!("not trim-horizon or latest, and {why}"))?.0,
                )
            }
        }))
    }
}

/// One of an enum's variants, in either case and with `-` or `_`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Choice<T>(pub T);

impl<T: DeserializeOwned> FromStr for Choice<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let choice = T::deserialize(keyword(text).into_deserializer());
        choice.map(Self).map_err(|error: de::value::Error| {
            text::printable(&error.to_string()).replace("unknown variant", "unknown choice")
        })
    }
}

pub(super) fn keyword(text: &str) -> String {
    text.trim().to_ascii_lowercase().replace('_', "-")
}

/// A shard's id, or just its number.
pub(super) fn shard(text: &str) -> Result<ShardId, String> {
    let id =
        text.trim().parse::<u64>().map_or(text.trim().into(), |it| format!("shardId-{it:012}"));
    id.parse().map_err(|error| format!("{error}"))
}

/// Reads a value in a file by the rules for the same value in a flag.
pub(super) fn typed<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: fmt::Display>,
{
    let text = match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text,
        toml::Value::Datetime(time) => time.to_string(),
        other => other.to_string(),
    };
    text.parse().map(Some).map_err(de::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Mode;

    #[test]
    fn sizes_and_spans_are_read_as_people_type_them() {
        assert_eq!("2 GB".parse(), Ok(Size(2_000_000_000)));
        assert_eq!("2GiB".parse(), Ok(Size(2 << 30)));
        assert_eq!("1h 30m".parse(), Ok(Span(Duration::from_secs(5400))));
        assert!("90".parse::<Span>().unwrap_err().contains("unit"));
        assert!("-1GiB".parse::<Size>().is_err());
    }

    #[test]
    fn a_time_is_never_guessed() {
        let time = Time(SystemTime::UNIX_EPOCH + Duration::from_secs(1_772_330_700));
        for text in ["2026-03-01T02:05:00Z", "2026-03-01 03:05+01:00", "1772330700"] {
            assert_eq!(text.parse(), Ok(time), "{text}");
        }
        for text in ["2026-03-01T02:05:00", "2026-03-01"] {
            assert!(text.parse::<Time>().unwrap_err().contains("no zone"), "{text}");
        }
        for text in ["1772330700000", "20260301", "nan", "yesterday", "15 ago"] {
            assert!(text.parse::<Time>().is_err(), "{text}");
        }
        let ago = "15m ago".parse::<Time>().unwrap().0.elapsed().unwrap();
        assert!(ago >= Duration::from_secs(900) && ago < Duration::from_secs(1800));
    }

    #[test]
    fn keywords_and_shards_have_several_spellings() {
        assert_eq!("TRIM_HORIZON".parse(), Ok(Start(StartFrom::TrimHorizon)));
        assert_eq!("FAN_OUT".parse(), Ok(Choice(Mode::FanOut)));
        assert!("pol".parse::<Choice<Mode>>().unwrap_err().contains("`polling`"));
        assert_eq!(shard("3").unwrap().as_str(), "shardId-000000000003");
        assert_eq!(shard("shardId-000000000003"), shard("3"));
    }
}
