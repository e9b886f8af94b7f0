//! The routes that place a cursor: creating, seeking, exporting and importing. They work whoever
//! holds it.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;

use super::problem::{ApiError, Reply, parse};
use super::session::Session;
use super::wire::{Create, Positions, Seek, Target};
use crate::{SeekPlan, SeekTo};

impl From<Target> for SeekTo {
    fn from(target: Target) -> Self {
        match target {
            Target::Oldest => Self::Oldest,
            Target::TrimHorizon => Self::TrimHorizon,
            Target::Latest => Self::Latest,
            Target::Time(time) => Self::Time(time),
            Target::Record { shard_id, sequence_number } => {
                Self::Record { shard_id, sequence_number }
            }
        }
    }
}

pub(super) async fn create(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply<(StatusCode, Json<SeekPlan>)> {
    let Create { at } = parse(&body)?;
    Ok((StatusCode::CREATED, Json(session.consumer.create_cursor(&name, at.into()).await?)))
}

pub(super) async fn seek(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply<Json<SeekPlan>> {
    let (Seek { to, dry_run }, consumer) = (parse(&body)?, &session.consumer);
    if !dry_run {
        return Ok(Json(consumer.seek(&name, to.into()).await?));
    }
    let plan = consumer.plan_seek(&name, to.into()).await?;
    if plan.exists {
        Ok(Json(plan))
    } else {
        Err(consumer.registry().no_such_cursor(&name.parse()?).into())
    }
}

pub(super) async fn export(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
) -> Reply<Json<Positions>> {
    let positions = session.consumer.positions(&name).await?;
    Ok(Json(Positions { cursor: Some(name), positions, dry_run: false, start_after: false }))
}

pub(super) async fn import(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply<Json<SeekPlan>> {
    let (Positions { positions, dry_run, start_after, .. }, consumer) =
        (parse(&body)?, &session.consumer);
    if start_after && consumer.lease_table().is_some() {
        return Err(ApiError::invalid(
            "start_after cannot be used with a fleet, because its other workers learn of a move \
             only later, and would deliver from the old place meanwhile",
        ));
    }
    let to = SeekTo::Positions(positions);
    let plan = consumer.plan_seek(&name, to.clone()).await?;
    Ok(Json(match (dry_run, plan.exists) {
        (true, _) => plan,
        (false, true) => consumer.seek(&name, to).await?,
        (false, false) => consumer.create_cursor(&name, to).await?,
    }))
}
