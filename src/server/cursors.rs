//! Holding, flushing, pausing, limiting and deleting a cursor.

use std::sync::Arc;

use axum::Extension;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;

use super::caller::Caller;
use super::ownership::{check_deletion, check_policy};
use super::problem::{Reply, parse};
use super::session::Session;
use super::whole_fleet::ask_others;
use super::wire::{Limit, Nothing};
use crate::{Error, ErrorKind};

pub(super) async fn hold(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> Reply<StatusCode> {
    let (name, options) = (name.parse()?, parse(&body)?);
    check_policy(&session.consumer, &caller, &name, Some(options))?;
    session.hold(&name, options).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The other workers have the acknowledgements of their own shards. One that does not answer is
/// leaving or gone, and then only the lease table counts.
pub(super) async fn flush(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> Reply<StatusCode> {
    let (Nothing {}, name) = (parse(&body)?, name.parse()?);
    caller.check_pull(&name)?;
    let closed = || Error::new(ErrorKind::NotFound, format_args!("no client has {name} open"));
    let cursor = session.holders.find(&name, |_| Ok(()))?.ok_or_else(closed)?;
    let path = format!("/cursors/{name}/flush");
    let (flushed, _) =
        tokio::join!(cursor.flush(), ask_others::<()>(&session.holders, &caller, &path));
    flushed?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn limit(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply<StatusCode> {
    let Limit { max_records_per_second } = parse(&body)?;
    session.consumer.limit_cursor(&name, max_records_per_second).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn pause(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply<StatusCode> {
    let Nothing {} = parse(&body)?;
    session.consumer.pause_cursor(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn resume(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply<StatusCode> {
    let Nothing {} = parse(&body)?;
    session.consumer.resume_cursor(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn delete(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
) -> Reply<StatusCode> {
    let name = name.parse()?;
    check_deletion(&session.consumer, &name).await?;
    let _changing = session.holders.close_if_idle(&name).await;
    session.consumer.delete_cursor(name.as_str()).await?;
    Ok(StatusCode::NO_CONTENT)
}
