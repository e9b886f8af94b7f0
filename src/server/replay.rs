//! A replay, which lasts as long as its request.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use axum::http::header;
use axum::response::IntoResponse;
use futures_util::stream::unfold;

use super::lines;
use super::problem::{Reply, Streaming, parse};
use super::session::Session;
use super::wire::{Replay, Replayed};

const EVERY: Duration = Duration::from_millis(500);

/// Streams a line of progress twice a second. The last line has `finished`, or an `error`.
pub(super) async fn replay(
    State(session): State<Arc<Session>>,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply {
    let Replay { since, until, max_records_per_second } = parse(&body)?;
    let replay = session.consumer.replay(&name, since.0..until.0, max_records_per_second).await?;
    let progress = unfold(Some(replay), async |replay| {
        let mut replay = replay?;
        let ended = tokio::time::timeout(EVERY, replay.finished()).await.ok();
        let (finished, goes_on) = (matches!(ended, Some(Ok(()))), ended.is_none());
        let error = ended.and_then(Result::err).map(|error| error.to_string());
        let mut line = Vec::new();
        lines::write_json(
            &mut line,
            &Replayed { progress: replay.status(), stalls: replay.stalls(), finished, error },
        );
        Some((Ok::<_, Infallible>(line), goes_on.then_some(replay)))
    });
    let kind = [(header::CONTENT_TYPE, lines::CONTENT_TYPE)];
    Ok((kind, Extension(Streaming), Body::from_stream(progress)).into_response())
}
