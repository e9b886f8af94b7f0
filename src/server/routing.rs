//! Which of the server's streams a request is for.
//!
//! `/v1/streams/NAME/REST` is that stream's `/v1/REST`. A path that names no stream is for the stream
//! in whose directory the socket is, or else for the server's only stream.

use std::sync::Arc;

use axum::Router;
use axum::http::Uri;
use fanlog_storage::CursorName;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;

use super::caller::Scope;
use super::problem::{ApiError, Reply};
use super::routes;
use super::session::{Origin, Session};
use super::streams::{Served, Streams};

/// The stream whose log is in a socket's directory, if any is.
pub(super) type OwnStream = Arc<Mutex<Option<Arc<str>>>>;

/// One connection's way to one stream.
struct Route {
    scope: Scope,
    session: Arc<Session>,
    router: Router,
}

/// One connection's ways to the streams that it has used.
pub(super) struct Routes {
    streams: Streams,
    own: OwnStream,
    origin: Origin,
    used: Mutex<Vec<Route>>,
}

impl Routes {
    pub fn new(streams: Streams, own: OwnStream, origin: Origin) -> Self {
        Self { streams, own, origin, used: Mutex::default() }
    }

    /// Gives the request's router and its stream, unless it is for the whole process. The stream's name
    /// is taken out of `uri`.
    pub fn find(&self, uri: &mut Uri) -> Reply<(Router, Option<Scope>)> {
        self.used.lock().retain(|route| !route.session.holders.closed.is_cancelled());
        let target = uri.path_and_query().map_or("", |it| it.as_str());
        let name = match target.strip_prefix("/v1/streams/").and_then(|it| it.split_once('/')) {
            Some((name, rest)) => {
                let name = percent_decode_str(name).decode_utf8_lossy().into();
                *uri = format!("/v1/{rest}").parse().map_err(ApiError::invalid)?;
                Some(name)
            }
            None => self.own.lock().clone(),
        };
        if routes::is_of_process(uri.path()) {
            return Ok((routes::of_process(self.streams.clone()), None));
        }
        let Served { holders, scope } = self.streams.find(name.as_deref())?;
        let mut used = self.used.lock();
        if let Some(route) = used.iter().find(|it| Arc::ptr_eq(&it.session.holders, &holders)) {
            return Ok((route.router.clone(), Some(scope)));
        }
        let session = Arc::new(Session::new(holders, self.origin));
        let router = routes::router(session.clone());
        used.push(Route { scope: scope.clone(), session, router: router.clone() });
        Ok((router, Some(scope)))
    }

    /// The cursors that the connection holds, each with its stream.
    pub fn held_cursors(&self) -> Vec<(Scope, CursorName)> {
        let used = self.used.lock();
        let of_stream = |route: &Route| {
            let scope = route.scope.clone();
            route.session.held_cursors().into_iter().map(move |cursor| (scope.clone(), cursor))
        };
        used.iter().flat_map(of_stream).collect()
    }
}
