//! Pages of a shard from the log of the worker that holds it, for `read` and replays on any worker.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use fanlog_storage::{Next, Records, ShardId, Visibility};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use serde::{Deserialize, Serialize};

use super::link::{Link, Links, Route};
use super::problem::{Reply, parse};
use super::session::Session;
use crate::Result;
use crate::error::blocking;
use crate::position::place::is_before_log;
use crate::position::{At, ShardPosition};
use crate::reader::{FleetLogs, LogPage, Source};

/// With no records: the time until which the log is whole, in milliseconds, or else `END`.
const TIP_HEADER: &str = "fanlog-tip";
const END: &str = "end";
const MAX_BYTES: usize = 2 << 20;

#[derive(Debug, Serialize, Deserialize)]
struct Ask {
    from: ShardPosition,
    bytes: usize,
}

/// The route. Records are sent as the log stores them.
pub(super) async fn page(
    State(session): State<Arc<Session>>,
    Path(shard): Path<String>,
    body: Bytes,
) -> Reply {
    let source = &session.consumer.registry().source;
    Ok(match of_own_log(source, shard.parse()?, parse(&body)?).await? {
        Some(LogPage::Records(records)) => records.bytes().clone().into_response(),
        Some(LogPage::Tip(time)) => [(TIP_HEADER, time.as_millis())].into_response(),
        Some(LogPage::End) => [(TIP_HEADER, END)].into_response(),
        None => StatusCode::MISDIRECTED_REQUEST.into_response(),
    })
}

async fn of_own_log(source: &Source, shard: ShardId, ask: Ask) -> Result<Option<LogPage>> {
    let log = source.log.clone();
    let ingested_since = source.fleet_map.current.borrow().ingested.get(&shard).copied();
    blocking(move || {
        // This comes before the read, so that the log was whole until then at the tip that is found.
        let end = log.state(|state| {
            let known = state.shards.get(&shard)?;
            Some((known.tip.index, known.ended, state.whole_until(known)))
        });
        let Some((tip, has_ended, whole_until)) = end else { return Ok(None) };
        let located = ask.from.locate(&log, &shard)?;
        let may_have_lost = located.lost_until.is_some() && ask.from.at != At::Start;
        if may_have_lost || log.state(|state| is_before_log(state, &shard, &located.position)) {
            return Ok(None);
        }
        let (index, mut room) = (located.position.index, ask.bytes.clamp(1, MAX_BYTES));
        // What has been appended since can still lie before a place that was not found.
        let next = match located.position.seeking && index >= tip && !has_ended {
            true => Next::Pending,
            false => log.read(&shard, index, Visibility::Received, room)?,
        };
        Ok(match next {
            Next::Records(batches) | Next::Newest(batches) => {
                let before = batches.first().map_or(0, |it| index.saturating_sub(it.index));
                let records = batches.iter().flat_map(|it| it.records.iter()).skip(before as usize);
                let fitting = records.take_while(|record| {
                    let had_room = room > 0;
                    room = room.saturating_sub(record.packed().len());
                    had_room
                });
                Some(LogPage::Records(fitting.collect()))
            }
            // A log that has just got the shard may lack what the last owner has served.
            Next::Pending => ingested_since
                .filter(|&since| whole_until >= since)
                .map(|_| LogPage::Tip(whole_until)),
            Next::End => Some(LogPage::End),
            Next::OnDisk | Next::Gap(_) | Next::Missing(_) => None,
        })
    })
    .await
}

async fn of_other_log(link: &Link, shard: &ShardId, ask: Ask) -> Option<LogPage> {
    let (path, body) = (format!("/shards/{shard}/page"), serde_json::to_vec(&ask).ok()?);
    let response = link.post(&path, None, body.into()).await.ok()?;
    match response.headers().get(TIP_HEADER).map(|tip| tip.to_str().unwrap_or_default()) {
        _ if response.status() != StatusCode::OK => None,
        Some(END) => Some(LogPage::End),
        Some(time) => Some(LogPage::Tip(time.parse::<u64>().ok()?.into())),
        None => {
            let bytes = response.into_body().collect().await.ok()?.to_bytes();
            Records::from_bytes(bytes).filter(|it| !it.is_empty()).map(LogPage::Records)
        }
    }
}

impl FleetLogs for Links {
    fn page<'a>(
        &'a self,
        shard: &'a ShardId,
        from: ShardPosition,
        bytes: usize,
    ) -> BoxFuture<'a, Option<LogPage>> {
        async move {
            let ask = Ask { from, bytes };
            match self.route(shard) {
                Route::Here => of_own_log(self.source(), shard.clone(), ask).await.ok()?,
                Route::Through(link) => of_other_log(&link, shard, ask).await,
                Route::Moving | Route::Kinesis => None,
            }
        }
        .boxed()
    }
}
