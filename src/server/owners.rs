//! The routes that change whose a cursor is.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;

use super::ownership::check_unconfigured;
use super::problem::{Reply, parse};
use super::session::Session;
use super::wire::{Nothing, Rename};
use crate::Error;
use crate::cursor::control::Change;

pub(super) async fn disown(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply<StatusCode> {
    let (Nothing {}, name) = (parse(&body)?, name.parse()?);
    check_unconfigured(&session.consumer, &name)?;
    let _changing = session.holders.close_if_idle(&name).await;
    session.consumer.disown_cursor(name.as_str()).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// A configured processor is stopped first. It starts again, under its new name, at the next reload.
pub(super) async fn rename(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply<StatusCode> {
    let (Rename { to }, name, consumer) = (parse(&body)?, name.parse()?, &session.consumer);
    consumer.registry().check_rename(&name, &to).await?;
    let was_running = consumer.stop_processor(&name).await?;
    let _changing = session.holders.close_if_idle(&name).await;
    consumer.rename_cursor(name.as_str(), to.as_str()).await.map_err(
        |error| match was_running {
            true => {
                let remedy = "its processor is stopped, so try again, or reload to start it";
                Error::new(error.kind(), format_args!("{error}; {remedy}"))
            }
            false => error,
        },
    )?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn mark_kcl(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply<StatusCode> {
    session.consumer.registry().control(&name.parse()?, Change::Kcl(parse(&body)?)).await?;
    Ok(StatusCode::NO_CONTENT)
}
