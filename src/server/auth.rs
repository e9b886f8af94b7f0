//! Who has made a request.

use std::fmt::Display;
use std::net::IpAddr;
use std::sync::Arc;

use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{Method, StatusCode, header};
use subtle::ConstantTimeEq;
use tokio::sync::watch;

use super::access::Access;
use super::caller::Caller;
use super::problem::{ApiError, Reply};
use super::refusals::Refusals;
use super::token::Token;

#[derive(Clone, Debug)]
pub(super) enum Authenticator {
    /// The socket has checked the client already.
    Owner,
    Tcp(watch::Receiver<Access>, Arc<Refusals>),
}

impl Authenticator {
    /// Finds out who has made a request. No web page in a browser on this machine may.
    pub fn identify(&self, request: &Parts) -> Reply<Caller> {
        let Self::Tcp(access, _) = self else { return Ok(Caller::owner()) };
        let access = access.borrow();
        let text = |name| request.headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let forbidden = |why| Err(ApiError::new(StatusCode::FORBIDDEN, "forbidden", why));
        if is_from_a_page(request) {
            return forbidden("requests from web pages are refused");
        }
        let caller = match text(header::AUTHORIZATION) {
            Some(given) => access.tokens.iter().find(|it| it.0.is_in(given)).map(|it| it.1.clone()),
            None if !access.allows_anonymous => None,
            // A page whose name now resolves to loopback still sends that name.
            None if !text(header::HOST).is_some_and(is_loopback) => {
                return forbidden("without a token, Host must be localhost or a loopback address");
            }
            None => Some(access.anonymous()),
        };
        let Some(caller) = caller else {
            let message = "send one of the server's tokens as `Authorization: Bearer TOKEN`";
            return Err(ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", message));
        };
        // A page cannot send this type to another origin without asking first.
        let is_json = |kind| is_media_type(kind, "application/json");
        if request.method == Method::POST && !text(header::CONTENT_TYPE).is_some_and(is_json) {
            let message = "a POST needs `Content-Type: application/json`, even with no body";
            return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "not_json", message));
        }
        Ok(caller)
    }

    pub fn note_refusal(&self, address: &str, what: &str, why: impl Display) {
        if let Self::Tcp(_, refusals) = self {
            refusals.note(address, what, why);
        }
    }

    /// Resolves once the tokens have changed so that `may_go_on` fails.
    pub async fn revoked(&self, may_go_on: impl Fn() -> bool) {
        if let Self::Tcp(access, _) = self {
            let mut changes = access.clone();
            changes.mark_unchanged();
            while changes.changed().await.is_ok() {
                if !may_go_on() {
                    return;
                }
            }
        }
        std::future::pending().await
    }

    /// For Kinesis's clients, which can carry a token only as their endpoint's path.
    pub fn check_path(&self, request: &Parts) -> Result<Caller, String> {
        let Self::Tcp(access, _) = self else { return Ok(Caller::owner()) };
        let access = access.borrow();
        if is_from_a_page(request) {
            return Err("requests from web pages are refused".into());
        }
        let given = Vec::from_iter(percent_encoding::percent_decode_str(request.uri.path()));
        // SDKs differ in the slashes that they put around it.
        let plain = |text: &[u8]| Vec::from_iter(text.iter().copied().filter(|&byte| byte != b'/'));
        let host = request.headers.get(header::HOST).and_then(|it| it.to_str().ok());
        let given = plain(&given);
        let is_given = |token: &Token| bool::from(given.ct_eq(&plain(token.bytes())));
        let is_local = host.or(request.uri.host()).is_some_and(is_loopback);
        match access.tokens.iter().find(|(token, _)| is_given(token)) {
            _ if given.is_empty() && access.allows_anonymous && is_local => Ok(access.anonymous()),
            Some((_, caller)) if !given.is_empty() && caller.may_read_stream() => Ok(caller.clone()),
            Some((_, caller)) if !given.is_empty() => Err(format!(
                "{caller} is only for its cursors; to read the stream here it needs read_stream = true"
            )),
            _ => Err("put one of fanlog's tokens at the end of the endpoint, as in http://HOST:PORT/TOKEN".into()),
        }
    }
}

/// Node's fetch sends Sec-Fetch-Mode, but neither of these.
fn is_from_a_page(request: &Parts) -> bool {
    ["origin", "sec-fetch-site"].iter().any(|&it| request.headers.contains_key(it))
}

/// Whether `value` is the type `wanted`, with any parameters.
pub(super) fn is_media_type(value: &str, wanted: &str) -> bool {
    value.split(';').next().is_some_and(|kind| kind.trim().eq_ignore_ascii_case(wanted))
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let address = authority.host().trim_matches(['[', ']']).parse::<IpAddr>();
        authority.host().eq_ignore_ascii_case("localhost")
            || address.is_ok_and(|address| address.to_canonical().is_loopback())
    })
}
