//! The routes that are for the whole process, however many streams it has.

use axum::body::Bytes;
use axum::extract::{Query, State};
use axum::{Extension, Json};
use futures_util::future::join_all;

use super::caller::Caller;
use super::problem::{Reply, parse};
use super::streams::{Listed, Streams};
use super::whole_fleet::{Reach, status_of};
use crate::host::reload::{Reload, Reloaded};
use crate::status::overview::{Overview, StreamOverview};

pub(super) async fn overview(
    State(streams): State<Streams>,
    Extension(caller): Extension<Caller>,
    Query(reach): Query<Reach>,
) -> Json<Overview> {
    let look = async |(name, Listed { trouble, .. }): (String, Listed)| {
        let status = match streams.get(&name) {
            Some(served) => Some(status_of(&served.holders, &caller, reach).await),
            None => None,
        };
        StreamOverview { name, trouble, status }
    };
    let looks = join_all(streams.list().into_iter().map(look)).await;
    Json(Overview { streams: looks, configuration: streams.host.configuration() })
}

/// Other workers are asked only once this one has taken its own file.
pub(super) async fn reload(State(streams): State<Streams>, body: Bytes) -> Reply<Json<Reloaded>> {
    let reload: Reload = parse(&body)?;
    let mut reloaded = streams.host.reloads().ask(reload.clone()).await?;
    // They are asked through one stream's lease table, which must last through their reloads.
    let consumers = streams.all().into_iter().map(|served| served.holders.consumer.clone());
    let messenger = consumers.max_by_key(|consumer| {
        let workers = consumer.status().fleet.map_or(0, |fleet| fleet.workers.len());
        (workers > 1, !reloaded.streams.restarted.iter().any(|it| it == consumer.name()), workers)
    });
    if let Some(consumer) = messenger {
        reloaded.other_workers = consumer.reload_others(reload).await;
    }
    Ok(Json(reloaded))
}
