//! Where a client is in a shard, in Kinesis's terms, and the iterator that says so.

use std::time::Duration;

use fanlog_storage::{LogPosition, Mark, SequenceNumber, Shard, ShardId, Stream, Timestamp};

use super::fault::Fault;
use super::request::Choice;
use crate::kinesis::{Api, Start};
use crate::position::place::lag_at_tip;
use crate::position::{At, ShardPosition};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Bookmark {
    Horizon,
    Time(Timestamp),
    At(SequenceNumber),
    After(SequenceNumber),
}

/// How far the log is behind Kinesis in a shard.
pub(super) fn own_lag(shard: &Shard) -> Duration {
    if shard.ended { Duration::ZERO } else { lag_at_tip(shard.progress.time) }
}

/// A number of Kinesis's that all later records of the shard come after.
pub(super) fn tip_number(shard: &Shard) -> Option<SequenceNumber> {
    shard.progress.continuation.clone().or(shard.tip.last.clone())
}

pub(super) fn time_of(seconds: Option<f64>) -> Result<Timestamp, Fault> {
    let seconds = seconds.filter(|it| (0.0..1e11).contains(it));
    let seconds = seconds.ok_or_else(|| Fault::invalid("Timestamp is missing, or out of range"))?;
    Ok(((seconds * 1000.0).round() as u64).into())
}

impl Bookmark {
    /// `shard` is what the log knows of it.
    pub fn of_request(choice: &Choice, shard: Option<&Shard>, api: &Api) -> Result<Self, Fault> {
        let number = || {
            let number = choice.sequence_number.as_deref().and_then(|it| it.parse().ok());
            number.ok_or_else(|| Fault::invalid("the sequence number is missing, or not valid"))
        };
        Ok(match choice.r#type.as_str() {
            "TRIM_HORIZON" => Self::Horizon,
            "AT_TIMESTAMP" => Self::Time(time_of(choice.timestamp)?),
            "AT_SEQUENCE_NUMBER" => Self::At(number()?),
            "AFTER_SEQUENCE_NUMBER" => Self::After(number()?),
            "LATEST" => match shard.filter(|it| own_lag(it).is_zero()).and_then(tip_number) {
                Some(number) => Self::After(number),
                // Too early a start only gives more, so a second is allowed for the clocks.
                None => Self::Time(Timestamp::now() - api.clock_lead() - Duration::from_secs(1)),
            },
            _ => {
                return Err(Fault::invalid(
                    "the type of the starting position is not one of Kinesis's",
                ));
            }
        })
    }

    pub fn to_iterator(&self, stream: &Stream, shard: &ShardId) -> String {
        let place = match self {
            Self::Horizon => "horizon/0".into(),
            Self::Time(time) => format!("time/{}", time.as_millis()),
            Self::At(number) => format!("at/{number}"),
            Self::After(number) => format!("after/{number}"),
        };
        format!("fanlog/{}/{shard}/{place}", identity(stream))
    }

    /// One that is not ours is said to have expired, so that its client asks for another.
    pub fn of_iterator(text: &str, stream: &Stream) -> Result<(ShardId, Self), Fault> {
        let parse = || {
            let ["fanlog", of, shard, kind, value] =
                text.split('/').take(6).collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let bookmark = match kind {
                "horizon" => Self::Horizon,
                "time" => Self::Time(time_of(Some(value.parse::<f64>().ok()? / 1000.0)).ok()?),
                "at" => Self::At(value.parse().ok()?),
                "after" => Self::After(value.parse().ok()?),
                _ => return None,
            };
            Some((shard.parse().ok()?, bookmark)).filter(|_| of == identity(stream))
        };
        parse().ok_or_else(|| {
            Fault::new(
                "ExpiredIteratorException",
                "fanlog did not give this iterator for this stream",
            )
        })
    }

    pub fn place(&self) -> ShardPosition {
        let record =
            |number: &SequenceNumber, done| At::Record(Mark { sequence: number.clone(), done });
        let (at, time) = match self {
            Self::Horizon => (At::Start, Timestamp::default()),
            Self::Time(time) => (At::Time, *time),
            Self::At(number) => (record(number, Some(0)), Timestamp::default()),
            Self::After(number) => (record(number, None), Timestamp::default()),
        };
        ShardPosition { at, time }
    }

    /// A position that passes whatever, from `index` on, comes before the bookmark.
    pub fn seeking_from(&self, index: u64) -> LogPosition {
        let ShardPosition { at, time } = self.place();
        let (seeking, mark) =
            (at != At::Start, if let At::Record(mark) = at { Some(mark) } else { None });
        LogPosition { index, mark, time, seeking }
    }

    pub fn in_kinesis(&self) -> Start {
        match self {
            Self::Horizon => Start::TrimHorizon,
            Self::Time(time) => Start::Time(*time),
            Self::At(number) | Self::After(number) => Start::At(number.clone()),
        }
    }
}

fn identity(stream: &Stream) -> String {
    format!("{:x}-{:x}", crc32fast::hash(stream.arn.as_bytes()), stream.created.as_millis())
}
