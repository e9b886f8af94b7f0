//! Which of the server's streams a request is for.
//!
//! `/v1/streams/NAME/REST` is that stream's `/v1/REST`. A path that names no stream is for the stream
//! in whose directory the socket is or, on TCP, for the server's only stream.

use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, Uri};
use fanlog_storage::CursorName;
use parking_lot::Mutex;

use super::caller::Scope;
use super::holders::Holders;
use super::problem::{ApiError, Reply};
use super::routes;
use super::session::{Origin, Session};
use crate::text;

/// The streams that a server has, the first of which it was started with.
#[derive(Clone, Debug, Default)]
pub(super) struct Streams(Arc<Mutex<Vec<Arc<Holders>>>>);

impl Streams {
    pub fn add(&self, holders: Arc<Holders>) {
        self.0.lock().push(holders);
    }

    pub fn all(&self) -> Vec<Arc<Holders>> {
        self.0.lock().clone()
    }
}

/// One connection's way to one stream.
#[derive(Clone)]
pub(super) struct Route {
    pub scope: Scope,
    pub session: Arc<Session>,
    pub router: Router,
}

/// One connection's ways to the streams that it has used.
pub(super) struct Routes {
    streams: Streams,
    /// The stream of a path that names none, if the listener has one.
    own: Option<Arc<str>>,
    origin: Origin,
    used: Mutex<Vec<Route>>,
}

impl Routes {
    pub fn new(streams: Streams, own: Option<Arc<str>>, origin: Origin) -> Self {
        Self { streams, own, origin, used: Mutex::default() }
    }

    /// Gives the request's stream, and takes its name out of `uri`.
    pub fn find(&self, uri: &mut Uri) -> Reply<Route> {
        let target = uri.path_and_query().map_or("", |it| it.as_str());
        let named = target.strip_prefix("/v1/streams/").and_then(|rest| rest.split_once('/'));
        let Some((name, rest)) = named else { return self.route(self.own.as_deref()) };
        let route = self.route(Some(name))?;
        *uri = format!("/v1/{rest}").parse().map_err(ApiError::invalid)?;
        Ok(route)
    }

    fn route(&self, name: Option<&str>) -> Reply<Route> {
        let streams = self.streams.0.lock();
        let position = match name {
            Some(name) => streams.iter().position(|it| it.consumer.stream().name() == name),
            None if streams.len() == 1 => Some(0),
            None => {
                let why = "this server has several streams; start the path with /v1/streams/NAME/";
                return Err(ApiError::invalid(why));
            }
        };
        let Some(position) = position else {
            let name = text::printable(name.unwrap_or_default());
            let message = format_args!("this server has no stream {name}");
            return Err(ApiError::new(StatusCode::NOT_FOUND, "not_found", message));
        };
        let holders = &streams[position];
        let mut used = self.used.lock();
        if let Some(route) = used.iter().find(|route| Arc::ptr_eq(&route.session.holders, holders))
        {
            return Ok(route.clone());
        }
        let session = Arc::new(Session::new(holders.clone(), self.origin));
        let scope =
            Scope { stream: holders.consumer.stream().name().into(), is_first: position == 0 };
        let route = Route { scope, router: routes::router(session.clone()), session };
        used.push(route.clone());
        Ok(route)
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
