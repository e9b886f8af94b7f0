//! Finding the records before a given one. Kinesis reads only forwards, so this looks at longer and
//! longer spans of time before that record's arrival.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::time::{Duration, SystemTime};

use fanlog_storage::SequenceNumber;
use http::Method;
use serde::Deserialize;

use crate::cli::lines::each_run;
use crate::outcome::Outcome;
use crate::processor::OnExhausted;
use crate::server::lines::RECORD_START;
use crate::server::wire::{Read, Time};
use crate::tools::client::{Client, Purpose};
use crate::tools::instance::Instance;

/// The last stands for all time.
const SECONDS: [u64; 6] = [2, 20, 200, 2000, 20_000, u64::MAX];

#[derive(Deserialize)]
struct Seen {
    sequence_number: SequenceNumber,
    arrival_time: Time,
}

/// Whatever goes wrong here does so again in the read that follows, which tells of it.
async fn look(
    instance: &Instance,
    request: &Read,
    mut see: impl FnMut(Seen) -> ControlFlow<()>,
) -> Outcome {
    Client::with(instance, Purpose::Look, async |client| {
        each_run(client.send(Method::POST, "read", Some(request)).await?, async |lines| {
            for line in lines.split(|&byte| byte == b'\n').filter(|it| it.starts_with(RECORD_START))
            {
                if see(serde_json::from_slice(line)?).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            Ok(ControlFlow::Continue(()))
        })
        .await
    })
    .await
}

/// The number of the earliest of the `count` records before `number` that `request` would show.
pub(super) async fn start(
    instance: &Instance,
    request: &Read,
    number: &SequenceNumber,
    count: u32,
) -> Outcome<Option<SequenceNumber>> {
    let (shard_id, from_sequence_number) =
        (request.shard_id.clone(), request.from_sequence_number.clone());
    let mut arrival = SystemTime::now();
    look(
        instance,
        &Read { shard_id, from_sequence_number, limit: Some(1), ..Read::default() },
        |seen| {
            arrival = seen.arrival_time.0;
            ControlFlow::Break(())
        },
    )
    .await?;

    let mut last = VecDeque::new();
    for seconds in SECONDS {
        let since = arrival.checked_sub(Duration::from_secs(seconds)).map(Time);
        let (until, on_exhausted) = (
            Some(Time(arrival + Duration::from_secs(SECONDS[0]))),
            request.decode.map(|_| OnExhausted::Skip),
        );
        let span = Read {
            from_sequence_number: None,
            since,
            until,
            limit: None,
            follow: false,
            on_exhausted,
            ..request.clone()
        };
        last.clear();
        look(instance, &span, |Seen { sequence_number, .. }| {
            if sequence_number >= *number {
                return ControlFlow::Break(());
            }
            last.push_back(sequence_number);
            if last.len() > count as usize {
                last.pop_front();
            }
            ControlFlow::Continue(())
        })
        .await?;
        if last.len() == count as usize {
            break;
        }
    }
    Ok(last.pop_front())
}
