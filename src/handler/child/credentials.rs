//! Giving a processor's children the credentials of its role, and no others.
//!
//! Variables could not be refreshed, so the children are pointed at a port on loopback that speaks
//! the protocol of a container's credentials, which every AWS SDK knows. A random token guards it.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use aws_smithy_types::body::SdkBody;
use futures_util::FutureExt;
use http::{Request, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::json;
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::program::Program;
use crate::aws::signed::Signed;
use crate::net::serve::{AcceptLoop, Overflow};
use crate::secret::Secret;
use crate::{Error, ErrorKind, Result};

pub(crate) const ASSUME: &str = "sts:AssumeRole";
/// An SDK takes any of these before a container's credentials.
pub(crate) const OTHER_SOURCES: [&str; 13] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_SECURITY_TOKEN",
    "AWS_ACCESS_KEY",
    "AWS_SECRET_KEY",
    "AWS_PROFILE",
    "AWS_DEFAULT_PROFILE",
    "AWS_ROLE_ARN",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CREDENTIAL_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
];
const MAX_CONNECTIONS: usize = 16;
/// Any user of the machine can connect, so none may keep a connection.
const CONNECTION_TIME: Duration = Duration::from_secs(15);

struct Source {
    role: Arc<Signed>,
    token: Secret,
}

/// Serves `program`'s children for as long as the result lives.
pub(crate) async fn serve(
    program: &mut Program,
    role: Arc<Signed>,
) -> Result<AbortOnDropHandle<()>> {
    let failed = |why: &dyn std::fmt::Display| {
        Error::new(
            ErrorKind::Unavailable,
            format_args!("cannot serve the role's credentials: {why}"),
        )
    };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(|it| failed(&it))?;
    let address = listener.local_addr().map_err(|it| failed(&it))?;
    let token = Secret::from(uuid::Uuid::new_v4().simple().to_string());

    program.hidden.extend(OTHER_SOURCES.map(String::from));
    program.bypass_proxy();
    program.env.extend([
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI".into(), format!("http://{address}/").into()),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN".into(), token.clone()),
    ]);
    // fanlog's own profiles and its instance's role are not the child's.
    program.set_default("AWS_SHARED_CREDENTIALS_FILE", "/dev/null");
    program.set_default("AWS_CONFIG_FILE", "/dev/null");
    program.set_default("AWS_EC2_METADATA_DISABLED", "true");
    let region = program.variable("AWS_REGION").unwrap_or(role.region().into());
    program.set_default("AWS_REGION", &region);
    program.set_default("AWS_DEFAULT_REGION", region);
    Ok(AbortOnDropHandle::new(tokio::spawn(accept(listener, Arc::new(Source { role, token })))))
}

async fn accept(listener: TcpListener, source: Arc<Source>) {
    let serve = |(socket, _peer), _| {
        let source = source.clone();
        let service = service_fn(move |request| respond(request, source.clone()));
        let serving =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(socket), service);
        tokio::time::timeout(CONNECTION_TIME, serving).map(drop)
    };
    AcceptLoop::new(MAX_CONNECTIONS, Overflow::Wait).run(&listener, serve).await;
}

async fn respond(
    request: Request<Incoming>,
    source: Arc<Source>,
) -> http::Result<Response<SdkBody>> {
    let reply = |status, body: serde_json::Value| {
        let response =
            Response::builder().status(status).header(header::CONTENT_TYPE, "application/json");
        response.body(body.to_string().into())
    };
    let given = request.headers().get(header::AUTHORIZATION).map_or(&[][..], |it| it.as_bytes());
    if !bool::from(given.ct_eq(source.token.expose().as_bytes())) {
        return reply(
            StatusCode::UNAUTHORIZED,
            json!({"code": "Unauthorized", "message": "the token is wrong"}),
        );
    }
    match source.role.credentials(ASSUME).await {
        Ok(credentials) => {
            let expiry =
                credentials.expiry().map(|it| humantime::format_rfc3339_seconds(it).to_string());
            let body = json!({
                "AccessKeyId": credentials.access_key_id(),
                "SecretAccessKey": credentials.secret_access_key(),
                "Token": credentials.session_token(),
                "Expiration": expiry,
            });
            reply(StatusCode::OK, body)
        }
        Err(error) => {
            tracing::warn!("a child has asked for its role's credentials: {error}");
            let body = json!({"code": "Unavailable", "message": error.to_string()});
            reply(StatusCode::SERVICE_UNAVAILABLE, body)
        }
    }
}
