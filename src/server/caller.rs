//! Who has made a request, and what they may do.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use axum::http::{Method, StatusCode};
use fanlog_storage::CursorName;
use serde::{Deserialize, Serialize};

use super::problem::{ApiError, Reply};
use crate::consumer::reads::Client;

/// A cursor as a token names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct NamedCursor {
    /// `None` stands for the stream that the server was started with.
    pub stream: Option<Arc<str>>,
    pub cursor: CursorName,
}

/// One of a server's streams.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Scope {
    pub stream: Arc<str>,
    /// Whether the server was started with it.
    pub is_first: bool,
}

impl Scope {
    /// Whether a token has it, by either of the ways to name it.
    fn is(&self, named: impl Fn(Option<Arc<str>>) -> bool) -> bool {
        named(Some(self.stream.clone())) || (self.is_first && named(None))
    }

    fn is_among(&self, cursors: &BTreeSet<NamedCursor>, cursor: &CursorName) -> bool {
        self.is(|stream| cursors.contains(&NamedCursor { stream, cursor: cursor.clone() }))
    }
}

/// It goes along with a request that is forwarded, so workers of other releases read its JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Caller {
    pub client: Client,
    pub rights: Rights,
    /// The stream that the request is for. Until that is known, only an admin may pull.
    scope: Option<Scope>,
    #[serde(skip)]
    pub is_forwarded: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Rights {
    All,
    Cursors {
        cursors: Arc<BTreeSet<NamedCursor>>,
        /// The streams that it may read on the Kinesis endpoint, named as in [`NamedCursor`].
        streams: Arc<BTreeSet<Option<Arc<str>>>>,
        seeks: bool,
    },
    /// With the cursors that are reserved.
    Anonymous(Arc<BTreeSet<NamedCursor>>),
}

impl Caller {
    pub fn new(token: Option<Arc<str>>, rights: Rights) -> Self {
        Self {
            client: Client { token, address: Arc::default() },
            rights,
            scope: None,
            is_forwarded: false,
        }
    }

    pub fn owner() -> Self {
        Self::new(None, Rights::All)
    }

    pub fn from(mut self, address: Arc<str>) -> Self {
        self.client.address = address;
        self
    }

    pub fn within(self, scope: Option<Scope>) -> Self {
        Self { scope, ..self }
    }

    pub fn stream(&self) -> Option<&str> {
        Some(&self.scope.as_ref()?.stream)
    }

    pub fn to_json(&self) -> Vec<u8> {
        // It has only strings as keys.
        serde_json::to_vec(self).unwrap_or_default()
    }

    /// Only what comes on a link may be given to this.
    pub fn from_json(json: &[u8]) -> Option<Self> {
        Some(Self { is_forwarded: true, ..serde_json::from_slice(json).ok()? })
    }

    pub fn is_admin(&self) -> bool {
        matches!(self.rights, Rights::All)
    }

    /// Whether it may read its stream on the Kinesis endpoint or, until that is known, any.
    pub fn may_read_stream(&self) -> bool {
        match (&self.rights, &self.scope) {
            (Rights::All | Rights::Anonymous(_), _) => true,
            (Rights::Cursors { streams, .. }, None) => !streams.is_empty(),
            (Rights::Cursors { streams, .. }, Some(scope)) => scope.is(|it| streams.contains(&it)),
        }
    }

    pub fn may_pull(&self, cursor: &CursorName) -> bool {
        match (&self.rights, &self.scope) {
            (Rights::All, _) => true,
            (_, None) => false,
            (Rights::Cursors { cursors, .. }, Some(scope)) => scope.is_among(cursors, cursor),
            (Rights::Anonymous(reserved), Some(scope)) => !scope.is_among(reserved, cursor),
        }
    }

    pub fn check_pull(&self, cursor: &CursorName) -> Reply<()> {
        if self.may_pull(cursor) { Ok(()) } else { Err(self.refusal("do this")) }
    }

    /// Whether it may see the status and the log.
    pub fn may_see_all(&self) -> bool {
        !matches!(self.rights, Rights::Cursors { .. })
    }

    pub fn may_see(&self, cursor: &str) -> bool {
        self.may_see_all() || cursor.parse().is_ok_and(|it| self.may_pull(&it))
    }

    /// A route that is not named here is the admins' alone.
    pub fn check(&self, method: &Method, path: &str) -> Reply<()> {
        if self.is_admin() {
            return Ok(());
        }
        // A name that is escaped in the path is not valid here, and so matches nothing.
        let may_pull = |name: &str| name.parse().is_ok_and(|name| self.may_pull(&name));
        let segments: Vec<_> = path.strip_prefix("/v1/").unwrap_or_default().split('/').collect();
        let is_allowed = match (method.as_str(), &segments[..]) {
            ("GET", ["status" | "streams"]) | ("POST", ["read"]) => self.may_see_all(),
            ("GET", ["cursors"]) => true,
            ("GET", ["cursors", name, "positions" | "dead-letters", ..]) => self.may_see(name),
            ("POST", ["cursors", name, "fetch" | "hold" | "flush"]) => may_pull(name),
            ("POST", ["cursors", name, "seek" | "positions"]) => {
                matches!(self.rights, Rights::Cursors { seeks: true, .. }) && may_pull(name)
            }
            // Only the worker that has a batch knows its cursor, so its route checks that.
            ("POST", ["batches", _, _]) => true,
            _ => false,
        };
        if is_allowed { Ok(()) } else { Err(self.refusal("do this")) }
    }

    pub fn refusal(&self, deed: &str) -> ApiError {
        let message = format_args!("{self} may not {deed}; use the socket, or an admin's token");
        ApiError::new(StatusCode::FORBIDDEN, "forbidden", message)
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.client.token {
            Some(name) => write!(f, "token {name}"),
            None if self.is_admin() => f.write_str("the socket"),
            None => f.write_str("a client with no token"),
        }
    }
}
