//! Times, starts and shards as people type them, in flags, variables and files alike.

use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use fanlog_storage::{SequenceNumber, ShardId};

use crate::server::wire::Target;
use crate::settings::as_text;
use crate::settings::values::{TimeSpan, keyword};
use crate::{StartFrom, text};

as_text!(Start, AnyText);

/// A value whose meaning depends on another's, as it was typed, with or without quotes.
#[derive(Clone, Debug)]
pub(crate) struct AnyText(pub String);

impl FromStr for AnyText {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self(text.into()))
    }
}

impl fmt::Display for AnyText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A point in time: RFC 3339, seconds since 1970, or a span ago.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Time(pub SystemTime);

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let time = if text.eq_ignore_ascii_case("now") {
            Some(SystemTime::now())
        } else if let Some(span) = without_word(text, "ago") {
            SystemTime::now().checked_sub(span.parse::<TimeSpan>()?.0)
        } else if let Ok(seconds) = text.parse::<f64>() {
            // From 1973 to 5138. A date such as 20260301, or milliseconds, falls outside.
            if !(1e8..1e11).contains(&seconds) {
                return Err(
                    "a bare number is read as seconds since 1970, and this is not one".into()
                );
            }
            Some(SystemTime::UNIX_EPOCH + Duration::from_millis((seconds * 1000.0).round() as u64))
        } else if let Ok(time) = with_zone_joined(text).parse::<jiff::Timestamp>() {
            time.try_into().ok()
        } else if text.parse::<jiff::civil::DateTime>().is_ok()
            || text.parse::<jiff::civil::Time>().is_ok()
        {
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

/// `git log` and `date` put a space before the offset, and Go adds the zone's name after it.
fn with_zone_joined(text: &str) -> String {
    let offset = text.split(' ').skip(1).find(|word| word.starts_with(['+', '-']));
    match offset.and_then(|offset| Some((text.split_once(&format!(" {offset}"))?, offset))) {
        Some(((time, name), offset)) if name.trim().chars().all(char::is_uppercase) => {
            format!("{}{offset}", time.trim_end())
        }
        _ => without_word(text, "UTC").map_or(text.into(), |time| format!("{time}Z")),
    }
}

/// What comes before `word`, in either case, at the end of `text`.
fn without_word<'a>(text: &'a str, word: &str) -> Option<&'a str> {
    let (before, end) = text.split_at_checked(text.len().checked_sub(word.len())?)?;
    end.eq_ignore_ascii_case(word).then(|| before.trim_end())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Start(pub StartFrom);

/// The words for a start. Every setting that takes a start takes all of them.
const STARTS: [&str; 3] = ["oldest", "trim-horizon", "latest"];

impl FromStr for Start {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(match (keyword(text).as_str(), text.parse::<Time>()) {
            ("oldest" | "trim-horizon", _) => StartFrom::TrimHorizon,
            ("latest", _) => StartFrom::Latest,
            (_, Ok(time)) => StartFrom::Time(time.0),
            (word, Err(why)) => {
                return Err(match text::nearest(word, STARTS) {
                    Some(meant) => format!("unknown start; did you mean {meant}?"),
                    None => format!("not oldest, trim-horizon or latest, and {why}"),
                });
            }
        }))
    }
}

/// The first time of a range, or `None` for the log's oldest record.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Since(pub Option<Time>);

impl FromStr for Since {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(match text.parse::<Start>()?.0 {
            _ if keyword(text) == "oldest" => None,
            StartFrom::TrimHorizon => Some(Time(SystemTime::UNIX_EPOCH)),
            StartFrom::Latest => Some(Time(SystemTime::now())),
            StartFrom::Time(time) => Some(Time(time)),
        }))
    }
}

impl fmt::Display for Start {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            StartFrom::TrimHorizon => f.write_str("trim-horizon"),
            StartFrom::Latest => f.write_str("latest"),
            StartFrom::Time(time) => text::time(time).fmt(f),
        }
    }
}

/// Where to put a cursor. Only a shard, given by the setting `shard_key`, tells a sequence number
/// from seconds since 1970.
pub(crate) fn target(to: &str, shard: Option<&ShardId>, shard_key: &str) -> Result<Target, String> {
    let number = to.trim().parse::<SequenceNumber>();
    if let Some(shard) = shard {
        let number = number.or(Err(format!("{shard_key} goes only with a sequence number")))?;
        return Ok(Target::Record {
            shard_id: shard.to_string(),
            sequence_number: number.to_string(),
        });
    }
    match to.parse::<Start>().map(|start| start.0) {
        Ok(_) if keyword(to) == "oldest" => Ok(Target::Oldest),
        Ok(StartFrom::TrimHorizon) => Ok(Target::TrimHorizon),
        Ok(StartFrom::Latest) => Ok(Target::Latest),
        Ok(StartFrom::Time(time)) => Ok(Target::Time(time)),
        Err(why) if number.is_ok() => Err(format!("{why}; a sequence number needs {shard_key}")),
        Err(why) => Err(format!("{to:?}: {why}")),
    }
}

/// A shard's id, or just its number.
pub(crate) fn shard(text: &str) -> Result<ShardId, String> {
    let id = shard_number(text).map_or(text.trim().into(), |it| format!("shardId-{it:012}"));
    id.parse().map_err(|error| format!("{error}"))
}

fn shard_number(text: &str) -> Option<u64> {
    let text = keyword(text);
    text.strip_prefix("shardid-").or(text.strip_prefix("shard-")).unwrap_or(&text).parse().ok()
}

/// Fails, naming the nearest, unless `shard` is one of `known`.
pub(crate) fn known_shard<'a>(
    shard: &ShardId,
    known: impl Iterator<Item = &'a str> + Clone,
) -> Result<(), String> {
    if known.clone().any(|id| id == shard.as_str()) {
        return Ok(());
    }
    let nearest = match shard_number(shard.as_str()) {
        Some(number) => {
            known.min_by_key(|id| shard_number(id).unwrap_or(u64::MAX).abs_diff(number))
        }
        None => text::nearest(shard.as_str(), known),
    };
    let nearest = nearest.map(|id| format!("; the nearest is {id}")).unwrap_or_default();
    Err(format!("the log has no shard {shard}{nearest}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Mode;
    use crate::settings::values::{Address, Choice};

    #[test]
    fn a_time_is_never_guessed() {
        let time = Time(SystemTime::UNIX_EPOCH + Duration::from_secs(1_772_330_700));
        for text in [
            "2026-03-01T02:05:00Z",
            "2026-03-01 03:05+01:00",
            "2026-03-01 02:05:00 +0000",
            "2026-02-28 21:05:00 -05:00",
            "2026-03-01 02:05:00 +0000 UTC",
            "1772330700",
            "2026-03-01 02:05:00 UTC",
            "2026-03-01t02:05:00z\r",
        ] {
            assert_eq!(text.parse(), Ok(time), "{text}");
        }
        for text in ["2026-03-01T02:05:00", "2026-03-01", "02:05"] {
            assert!(text.parse::<Time>().unwrap_err().contains("no zone"), "{text}");
        }
        for text in ["1772330700000", "20260301", "nan", "yesterday", "15 ago", "15M ago", "é"] {
            assert!(text.parse::<Time>().is_err(), "{text}");
        }
        let ago = "15m ago".parse::<Time>().unwrap().0.elapsed().unwrap();
        assert!(ago >= Duration::from_secs(900) && ago < Duration::from_secs(1800));
    }

    #[test]
    fn a_mistyped_choice_or_shard_gets_the_nearest() {
        let refusal = |text: &str| text.parse::<Choice<Mode>>().unwrap_err();
        assert_eq!(refusal("fanout"), "unknown choice \"fanout\"; did you mean fan-out?");
        assert!(refusal("push").ends_with("use one of fan-out, polling"));
        assert!("lastest".parse::<Start>().unwrap_err().ends_with("did you mean latest?"));
        let known = ["shardId-000000000001", "shardId-000000000012", "shardId-000000000019"];
        let find = |text| known_shard(&shard(text).unwrap(), known.into_iter());
        assert_eq!(find("12"), Ok(()));
        assert!(find("20").unwrap_err().ends_with("the nearest is shardId-000000000019"));
        assert!(find("sharId-000000000012").unwrap_err().ends_with("shardId-000000000012"));
    }

    #[test]
    fn keywords_and_shards_have_several_spellings() {
        assert_eq!("TRIM_HORIZON".parse(), Ok(Start(StartFrom::TrimHorizon)));
        assert_eq!("FAN_OUT".parse(), Ok(Choice(Mode::FanOut)));
        assert_eq!("Trim Horizon".parse(), Ok(Start(StartFrom::TrimHorizon)));
        assert_eq!("trim-horizon".parse(), Ok(Start(StartFrom::TrimHorizon)));
        for oldest in ["oldest", "OLDEST", "trim_horizon", "TRIM_HORIZON", "Trim-Horizon"] {
            assert_eq!(oldest.parse(), Ok(Start(StartFrom::TrimHorizon)));
            let is_the_logs = matches!(target(oldest, None, "").unwrap(), Target::Oldest);
            assert_eq!(is_the_logs, oldest.eq_ignore_ascii_case("oldest"));
        }
        assert_eq!("LocalHost:7070".parse(), Ok(Address(([127, 0, 0, 1], 7070).into())));
        assert!("7070".parse::<Address>().unwrap_err().contains("localhost:7070"));
        assert_eq!(shard("SHARDID-3"), shard("3"));
        assert_eq!(shard("3").unwrap().as_str(), "shardId-000000000003");
        assert_eq!(shard("shardId-000000000003"), shard("3"));
    }
}
