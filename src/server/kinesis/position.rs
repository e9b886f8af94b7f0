//! Where a client is in a shard, in Kinesis's terms, and the iterator that says so.

use std::time::Duration;

use fanlog_storage::{SequenceNumber, Shard, ShardId, Stream, Timestamp};

use super::fault::Fault;
use super::request::Choice;
use crate::kinesis::{Api, stand_in};
use crate::position::place::lag_at_tip;
use crate::position::{At, ShardPosition};

/// How far the log is behind Kinesis in a shard.
pub(super) fn own_lag(shard: &Shard) -> Duration {
    if shard.ended { Duration::ZERO } else { lag_at_tip(shard.progress.time) }
}

/// A number of Kinesis's that all later records of the shard come after.
pub(super) fn tip_number(shard: &Shard) -> Option<SequenceNumber> {
    shard.progress.continuation.clone().or(shard.tip.last.clone())
}

/// A number that leads back to a place which no number of Kinesis's comes just before. A heartbeat
/// needs one. It means nothing to Kinesis.
pub(super) fn stand_in(position: &ShardPosition) -> SequenceNumber {
    position.sequence_number().map_or_else(|| stand_in::at(position.time), stand_in::before)
}

/// The place that a [stand-in](stand_in) leads to, if the number is one.
fn stood_for(number: &SequenceNumber) -> Option<ShardPosition> {
    match stand_in::time_of(number) {
        Some(Timestamp::EPOCH) => Some(ShardPosition::TRIM_HORIZON),
        Some(time) => Some(ShardPosition::at_time(time)),
        None => Some(ShardPosition::at_record(stand_in::record_after(number)?, Timestamp::EPOCH)),
    }
}

pub(super) fn time_of(seconds: Option<f64>) -> Result<Timestamp, Fault> {
    let seconds = seconds.filter(|it| (0.0..1e11).contains(it));
    let seconds = seconds.ok_or_else(|| Fault::invalid("Timestamp is missing, or out of range"))?;
    Ok(((seconds * 1000.0).round() as u64).into())
}

/// `shard` is what the log knows of it.
pub(super) fn of_request(
    choice: &Choice,
    shard: Option<&Shard>,
    api: &Api,
) -> Result<ShardPosition, Fault> {
    let number = || {
        let number = choice.sequence_number.as_deref().and_then(|it| it.parse().ok());
        number.ok_or_else(|| Fault::invalid("the sequence number is missing, or not valid"))
    };
    Ok(match choice.r#type.as_str() {
        "TRIM_HORIZON" => ShardPosition::TRIM_HORIZON,
        "AT_TIMESTAMP" => ShardPosition::at_time(time_of(choice.timestamp)?),
        "AT_SEQUENCE_NUMBER" | "AFTER_SEQUENCE_NUMBER"
            if let Some(place) = stood_for(&number()?) =>
        {
            place
        }
        "AT_SEQUENCE_NUMBER" => ShardPosition::at_record(number()?, Timestamp::EPOCH),
        "AFTER_SEQUENCE_NUMBER" => ShardPosition::after(number()?, Timestamp::EPOCH),
        "LATEST" => match shard.filter(|it| own_lag(it).is_zero()).and_then(tip_number) {
            Some(number) => ShardPosition::after(number, Timestamp::EPOCH),
            // Too early a start only gives more, so a second is allowed for the clocks.
            None => {
                ShardPosition::at_time(Timestamp::now() - api.clock_lead() - Duration::from_secs(1))
            }
        },
        _ => {
            return Err(Fault::invalid(
                "the type of the starting position is not one of Kinesis's",
            ));
        }
    })
}

pub(super) fn to_iterator(stream: &Stream, shard: &ShardId, position: &ShardPosition) -> String {
    let place = match &position.at {
        At::Record(mark) if mark.done.is_some() => format!("at/{}", mark.sequence),
        At::Record(mark) => format!("after/{}", mark.sequence),
        _ if *position == ShardPosition::TRIM_HORIZON => "horizon/0".into(),
        _ => format!("time/{}", position.time.as_millis()),
    };
    format!("fanlog/{}/{shard}/{place}", identity(stream))
}

/// One that is not ours is said to have expired, so that its client asks for another.
pub(super) fn of_iterator(text: &str, stream: &Stream) -> Result<(ShardId, ShardPosition), Fault> {
    // The AWS CLI's `--query ShardIterator` leaves quotes on, and Kinesis takes them.
    let text = text.trim_matches('"');
    let parse = || {
        let ["fanlog", of, shard, kind, value] = text.split('/').take(6).collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let position = match kind {
            "horizon" => ShardPosition::TRIM_HORIZON,
            "time" => {
                ShardPosition::at_time(time_of(Some(value.parse::<f64>().ok()? / 1000.0)).ok()?)
            }
            "at" => ShardPosition::at_record(value.parse().ok()?, Timestamp::EPOCH),
            "after" => ShardPosition::after(value.parse().ok()?, Timestamp::EPOCH),
            _ => return None,
        };
        Some((shard.parse().ok()?, position)).filter(|_| of == identity(stream))
    };
    parse().ok_or_else(|| {
        Fault::new("ExpiredIteratorException", "fanlog did not give this iterator for this stream")
    })
}

pub(super) fn identity(stream: &Stream) -> String {
    format!("{:x}-{:x}", crc32fast::hash(stream.arn.as_bytes()), stream.created.as_millis())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stand_in_leads_back_to_its_place_and_a_number_of_kinesis_is_none() {
        let number: SequenceNumber =
            "49618033988761803398876180339887000000000001050044000000".parse().unwrap();
        assert_eq!(stood_for(&number), None);
        for place in [
            ShardPosition::TRIM_HORIZON,
            ShardPosition::at_time(1_700_000_000_123.into()),
            ShardPosition::at_record(number, Timestamp::EPOCH),
        ] {
            assert_eq!(stood_for(&stand_in(&place)), Some(place));
        }
    }
}
