//! A cursor that another worker keeps open here, for its clients.
//!
//! The reply to an attachment lasts as long as it does. It sends [`READY`] when a fetch would get
//! something, and again after each fetch for as long as that holds.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use futures_util::FutureExt;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::caller::Caller;
use super::limits::{LINGER, SHUTDOWN_GRACE};
use super::open::{InUse, OpenCursor};
use super::order::Order;
use super::outlet::{Gone, Outlet};
use super::ownership::{check_known, check_policy};
use super::problem::{Reply, parse};
use super::session::{Origin, Session};
use super::window::Window;
use super::wire::{Attach, BUSY, Fetch, READY};

/// One link's attachments, by their ids.
#[derive(Clone, Debug, Default)]
pub(super) struct Attachments(Arc<Mutex<HashMap<u64, Weak<Attachment>>>>);

#[derive(Debug)]
struct Attachment {
    /// If it holds the cursor, dropping this frees its batches.
    _session: Session,
    cursor: Arc<OpenCursor>,
    /// That of the last fetch.
    window: Mutex<Window>,
    fetched: Notify,
    /// This is dropped last, so that whoever waits for it finds the cursor let go of.
    _counted: TaskTrackerToken,
}

pub(super) async fn attach(
    State(link): State<Arc<Session>>,
    Extension(attachments): Extension<Attachments>,
    Extension(caller): Extension<Caller>,
    Path((name, id)): Path<(String, u64)>,
    body: Bytes,
) -> Reply {
    let (Attach { options, held, fetch }, name) = (parse(&body)?, name.parse()?);
    caller.check_pull(&name)?;
    check_policy(&link.consumer, &caller, &name, Some(options))?;
    let fetch: Fetch = parse(&fetch.into())?;
    let order = Order::new(&fetch, false, &link.consumer)?;
    let session = Session::new(link.holders.clone(), Origin::Link);
    if held {
        session.hold(&name, options).await?;
    }
    let cursor = session.cursor(&name, Some(options), order.selection(fetch)?.into()).await?;
    let attachment = Arc::new(Attachment {
        _session: session,
        cursor: cursor.keep_open(),
        window: order.window.into(),
        fetched: Notify::new(),
        _counted: cursor.attachments.token(),
    });
    let mut all = attachments.0.lock();
    all.retain(|_, other| other.strong_count() > 0);
    all.insert(id, Arc::downgrade(&attachment));
    Ok(Body::new(Outlet::body(|outlet| attachment.serve(outlet))).into_response())
}

#[derive(Debug, Deserialize)]
pub(super) struct Accept {
    lines: bool,
}

/// It never waits for a batch, since its client could be getting one from another worker.
pub(super) async fn fetch(
    State(link): State<Arc<Session>>,
    Extension(attachments): Extension<Attachments>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<u64>,
    Query(accept): Query<Accept>,
    body: Bytes,
) -> Reply {
    let nothing = || Ok(StatusCode::NO_CONTENT.into_response());
    let attachment = attachments.0.lock().get(&id).and_then(Weak::upgrade);
    let Some(attachment) = attachment else { return nothing() };
    let Some(cursor) = link.holders.take_into_use(&attachment.cursor) else { return nothing() };
    caller.check_pull(&cursor.name)?;
    check_known(&link.consumer, &cursor.name)?;
    let order = Order::new(&parse(&body)?, accept.lines, &link.consumer)?;
    let taken = cursor.take(order.window).now_or_never();
    *attachment.window.lock() = order.window;
    attachment.fetched.notify_one();
    match taken.transpose()?.flatten() {
        Some(taken) => order.fill(&link.holders, InUse::clone(&cursor), taken, &caller).await,
        None => nothing(),
    }
}

impl Attachment {
    async fn serve(self: Arc<Self>, outlet: Outlet) -> Result<(), Gone> {
        self.cursor.recalled.run_until_cancelled(self.signal(outlet)).await;
        self.cursor.put_back_ahead();
        // The other worker's clients get the time to acknowledge what they have.
        self.cursor.users.close();
        let _ = timeout(SHUTDOWN_GRACE, self.cursor.users.wait()).await;
        Ok(())
    }

    async fn signal(&self, mut outlet: Outlet) {
        let (cursor, every) = (&self.cursor, LINGER / 3);
        let mut tick = std::pin::pin!(sleep_until(Instant::now() + every));
        let mut has_told = false;
        loop {
            let window = *self.window.lock();
            let signal = tokio::select! {
                biased;
                () = &mut tick => {
                    tick.as_mut().reset(Instant::now() + every);
                    // A fetch that was lost on its way must not leave a batch unannounced.
                    has_told = false;
                    cursor.idle_since().is_none_or(|it| it.elapsed() < every).then_some(BUSY)
                }
                () = self.fetched.notified() => {
                    has_told = false;
                    None
                }
                () = cursor.until_ready(window), if !has_told => {
                    has_told = true;
                    Some(READY)
                }
                () = cursor.until_ahead_is_stale(), if has_told => {
                    has_told = false;
                    None
                }
            };
            if let Some(signal) = signal {
                outlet.turn(|_| false).await.send(vec![signal]);
            }
        }
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.cursor.put_back_ahead();
    }
}
