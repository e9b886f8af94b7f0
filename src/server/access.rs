//! Who may use the API over TCP, and for what.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::http::{Method, StatusCode};
use fanlog_storage::CursorName;

use super::problem::{ApiError, Reply, not_out};
use super::token::Token;
use crate::kinesis::is_name;
use crate::{Error, Result, text};

/// The clients that a [`Listen`](super::Listen) lets in. By default there are none.
///
/// ```
/// # fn main() -> Result<(), fanlog::Error> {
/// let access = fanlog::server::Access::default()
///     .admin_token("on-call", "0f3c9a7e5b1d4c68")?
///     .cursor_token("billing-team", "9d2e71b4c05a3f86", ["billing"])?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Access {
    pub(super) tokens: Vec<(Token, Caller)>,
    pub(super) allows_anonymous: bool,
    /// The cursors that are somebody's, and so no anonymous client's.
    reserved: Arc<BTreeSet<NamedCursor>>,
}

impl Access {
    /// Lets whoever has `token` use every route. The log calls them `name`.
    ///
    /// # Errors
    ///
    /// The token is not 16 to 1,024 visible ASCII characters, or was given already.
    pub fn admin_token(self, name: &str, token: &str) -> Result<Self> {
        self.with(name, token, Rights::All)
    }

    /// Lets whoever has `token` pull from these cursors and look at them, and do nothing else. Each is
    /// `STREAM/CURSOR`, or only `CURSOR` for the stream that the server was started with.
    ///
    /// # Errors
    ///
    /// As for [`admin_token`](Self::admin_token), or a cursor's name is not valid.
    pub fn cursor_token(
        self,
        name: &str,
        token: &str,
        cursors: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self> {
        self.limited_token(name, token, cursors, false)
    }

    /// As [`cursor_token`](Self::cursor_token), and lets them read the whole stream on the Kinesis
    /// endpoint, as far back as Kinesis has it.
    ///
    /// # Errors
    ///
    /// As for `cursor_token`.
    pub fn stream_token(
        self,
        name: &str,
        token: &str,
        cursors: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self> {
        self.limited_token(name, token, cursors, true)
    }

    fn limited_token(
        mut self,
        name: &str,
        token: &str,
        cursors: impl IntoIterator<Item: AsRef<str>>,
        reads_stream: bool,
    ) -> Result<Self> {
        let cursors = parse_names(cursors)?;
        let rights = Rights::Cursors { cursors: cursors.clone().into(), reads_stream };
        Arc::make_mut(&mut self.reserved).extend(cursors);
        self.with(name, token, rights)
    }

    /// Lets a client with no token read the log and its status, and pull from any cursor that no
    /// token names. This is only for a loopback address, where it means every user of the machine.
    pub fn allow_anonymous(self) -> Self {
        Self { allows_anonymous: true, ..self }
    }

    /// Fails unless it may guard `addr`.
    pub(crate) fn check(&self, addr: std::net::SocketAddr) -> Result<()> {
        let is_loopback = addr.ip().to_canonical().is_loopback();
        if self.allows_anonymous && !is_loopback {
            let why = "is not loopback, so every client needs a token; do not allow anonymous ones";
            return Err(Error::invalid(format_args!("{addr} {why}")));
        }
        if self.tokens.is_empty() && !self.allows_anonymous {
            let or =
                if is_loopback { ", or --allow-anonymous for reading and pulling" } else { "" };
            let remedy = format_args!("give --token-file or FANLOG_TOKEN{or}");
            return Err(Error::invalid(format_args!(
                "listening on {addr} needs a token; {remedy}"
            )));
        }
        Ok(())
    }

    pub(crate) fn reserve(mut self, cursors: impl IntoIterator<Item = CursorName>) -> Self {
        let cursors = cursors.into_iter().map(|cursor| NamedCursor { stream: None, cursor });
        Arc::make_mut(&mut self.reserved).extend(cursors);
        self
    }

    fn with(mut self, name: &str, token: &str, rights: Rights) -> Result<Self> {
        let (token, name) = (Token::new(token)?, format!("token {}", text::printable(name)));
        if let Some((_, other)) = self.tokens.iter().find(|(other, _)| *other == token) {
            return Err(Error::invalid(format_args!("{name} is the same as {}", other.name)));
        }
        self.tokens.push((token, Caller { name: name.into(), rights, scope: None }));
        Ok(self)
    }

    pub(super) fn anonymous(&self) -> Caller {
        Caller {
            name: "a client with no token".into(),
            rights: Rights::Anonymous(self.reserved.clone()),
            scope: None,
        }
    }
}

fn parse_names(cursors: impl IntoIterator<Item: AsRef<str>>) -> Result<BTreeSet<NamedCursor>> {
    let parse = |name: &str| {
        let (stream, cursor) = match name.split_once('/') {
            Some((stream, cursor)) if is_name(stream) => (Some(stream.into()), cursor),
            _ => (None, name),
        };
        Ok(NamedCursor { stream, cursor: cursor.parse()? })
    };
    cursors.into_iter().map(|name| parse(name.as_ref())).collect()
}

/// A cursor as a token names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct NamedCursor {
    /// `None` stands for the stream that the server was started with.
    stream: Option<Arc<str>>,
    cursor: CursorName,
}

/// One of a server's streams.
#[derive(Clone, Debug)]
pub(super) struct Scope {
    pub stream: Arc<str>,
    /// Whether the server was started with it.
    pub is_first: bool,
}

impl Scope {
    fn is_among(&self, cursors: &BTreeSet<NamedCursor>, cursor: &CursorName) -> bool {
        let has = |stream| cursors.contains(&NamedCursor { stream, cursor: cursor.clone() });
        has(Some(self.stream.clone())) || (self.is_first && has(None))
    }
}

/// Who has made a request.
#[derive(Clone, Debug)]
pub(super) struct Caller {
    pub name: Arc<str>,
    rights: Rights,
    /// The stream that the request is for. Until that is known, only an admin may pull.
    scope: Option<Scope>,
}

#[derive(Clone, Debug)]
enum Rights {
    All,
    Cursors {
        cursors: Arc<BTreeSet<NamedCursor>>,
        reads_stream: bool,
    },
    /// With the cursors that are reserved.
    Anonymous(Arc<BTreeSet<NamedCursor>>),
}

impl Caller {
    pub fn owner() -> Self {
        Self { name: "the socket".into(), rights: Rights::All, scope: None }
    }

    pub fn within(self, scope: Scope) -> Self {
        Self { scope: Some(scope), ..self }
    }

    pub fn is_admin(&self) -> bool {
        matches!(self.rights, Rights::All)
    }

    /// Whether it may use the Kinesis endpoint.
    pub fn may_read_stream(&self) -> bool {
        !matches!(self.rights, Rights::Cursors { reads_stream: false, .. })
    }

    pub fn may_pull(&self, cursor: &CursorName) -> bool {
        match (&self.rights, &self.scope) {
            (Rights::All, _) => true,
            (_, None) => false,
            (Rights::Cursors { cursors, .. }, Some(scope)) => scope.is_among(cursors, cursor),
            (Rights::Anonymous(reserved), Some(scope)) => !scope.is_among(reserved, cursor),
        }
    }

    pub fn may_see(&self, cursor: &str) -> bool {
        !matches!(self.rights, Rights::Cursors { .. })
            || cursor.parse().is_ok_and(|it| self.may_pull(&it))
    }

    /// A route that is not named here is the admins' alone. `cursor_of` gives a batch's cursor.
    pub fn check(
        &self,
        method: &Method,
        path: &str,
        cursor_of: impl FnOnce(&str) -> Option<CursorName>,
    ) -> Reply<()> {
        if self.is_admin() {
            return Ok(());
        }
        // A name or an id that is escaped in the path is not valid here, and so matches nothing.
        let may_pull = |name: &str| name.parse().is_ok_and(|name| self.may_pull(&name));
        let segments: Vec<_> = path.strip_prefix("/v1/").unwrap_or_default().split('/').collect();
        let is_allowed = match (method.as_str(), &segments[..]) {
            ("GET", ["status"]) | ("POST", ["read"]) => matches!(self.rights, Rights::Anonymous(_)),
            ("GET", ["cursors"]) => true,
            ("GET", ["cursors", name, "positions" | "dead-letters", ..]) => self.may_see(name),
            ("POST", ["cursors", name, "fetch" | "hold" | "flush"]) => may_pull(name),
            // An id that is not out now can be another's by the time that the body has come.
            ("POST", ["batches", id, _]) => {
                self.may_pull(&cursor_of(id).ok_or_else(|| not_out(id))?)
            }
            _ => false,
        };
        if is_allowed { Ok(()) } else { Err(self.refusal("do this")) }
    }

    pub fn refusal(&self, deed: &str) -> ApiError {
        let message =
            format_args!("{} may not {deed}; use the socket, or an admin's token", self.name);
        ApiError::new(StatusCode::FORBIDDEN, "forbidden", message)
    }
}
