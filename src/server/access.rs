//! Who may use the API over TCP, and for what.

use std::collections::BTreeSet;
use std::sync::Arc;

use fanlog_storage::CursorName;

use super::caller::{Caller, NamedCursor, Rights};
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

    /// Also lets the token that was added last seek its own cursors.
    pub fn allow_seeks(mut self) -> Self {
        if let Some((_, Caller { rights: Rights::Cursors { seeks, .. }, .. })) =
            self.tokens.last_mut()
        {
            *seeks = true;
        }
        self
    }

    /// Makes the token that was added last one for these streams, in place of the stream that the
    /// server was started with. A cursor that it names as `STREAM/CURSOR` stays as it is.
    pub fn for_streams(mut self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let names = BTreeSet::from_iter(names.into_iter().map(|it| Some(it.as_ref().into())));
        if let Some((_, Caller { rights: Rights::Cursors { cursors, streams, .. }, .. })) =
            self.tokens.last_mut()
        {
            let in_each = |named: &NamedCursor| match named.stream {
                Some(_) => vec![named.clone()],
                None => Vec::from_iter(
                    names.iter().cloned().map(|stream| NamedCursor { stream, ..named.clone() }),
                ),
            };
            *cursors = Arc::new(cursors.iter().flat_map(in_each).collect());
            Arc::make_mut(&mut self.reserved).extend(cursors.iter().cloned());
            if !streams.is_empty() {
                *streams = names.into();
            }
        }
        self
    }

    fn limited_token(
        mut self,
        name: &str,
        token: &str,
        cursors: impl IntoIterator<Item: AsRef<str>>,
        reads_stream: bool,
    ) -> Result<Self> {
        let cursors = parse_names(cursors)?;
        let streams = BTreeSet::from_iter(reads_stream.then_some(None)).into();
        let rights = Rights::Cursors { cursors: cursors.clone().into(), streams, seeks: false };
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

    /// Keeps a cursor from anonymous clients, in these streams or else in the only one.
    pub(crate) fn reserve(mut self, cursor: &CursorName, streams: &[String]) -> Self {
        let named = streams.iter().map(|it| Some(it.as_str().into()));
        let streams = named.chain(streams.is_empty().then_some(None));
        let cursors = streams.map(|stream| NamedCursor { stream, cursor: cursor.clone() });
        Arc::make_mut(&mut self.reserved).extend(cursors);
        self
    }

    fn with(mut self, name: &str, token: &str, rights: Rights) -> Result<Self> {
        let (token, caller) =
            (Token::new(token)?, Caller::new(Some(text::printable(name).into()), rights));
        if let Some((_, other)) = self.tokens.iter().find(|(other, _)| *other == token) {
            return Err(Error::invalid(format_args!("{caller} is the same as {other}")));
        }
        self.tokens.push((token, caller));
        Ok(self)
    }

    pub(super) fn anonymous(&self) -> Caller {
        Caller::new(None, Rights::Anonymous(self.reserved.clone()))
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
