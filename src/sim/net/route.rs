//! Turns an HTTP request into an API or control call, and its outcome into a response.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited, StreamBody};
use hyper::body::Incoming;

use super::{Server, control};
use crate::sim::api::{self, Reply};
use crate::sim::error::{Result, SimError};

/// 10 MiB of records in base64, with room for their keys.
const MAX_BODY: usize = 16 << 20;

type Body = UnsyncBoxBody<Bytes, io::Error>;

pub(super) async fn respond(server: &Arc<Server>, request: Request<Incoming>) -> Response<Body> {
    let json = |bytes: Vec<u8>| Full::from(bytes).map_err(io::Error::other).boxed_unsync();
    let mut content_type = if request.uri().path().starts_with(control::PREFIX) {
        "application/json"
    } else {
        "application/x-amz-json-1.1"
    };
    let mut response = Response::new(Body::default());
    match serve(server, request).await {
        Ok(Reply::Json(bytes)) => *response.body_mut() = json(bytes),
        Ok(Reply::Events(subscription)) => {
            let frames = futures_util::stream::unfold(subscription, |mut subscription| async {
                Some((subscription.next().await?.map(Frame::data), subscription))
            });
            *response.body_mut() = StreamBody::new(frames).boxed_unsync();
            content_type = "application/vnd.amazon.eventstream";
        }
        Err(error) => {
            *response.status_mut() = error.status();
            *response.body_mut() = json(error.to_json());
        }
    }
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert("x-amzn-requestid", fastrand::u64(..).into());
    response
}

async fn serve(server: &Arc<Server>, request: Request<Incoming>) -> Result<Reply> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, MAX_BODY).collect().await.map_err(|error| {
        if error.is::<LengthLimitError>() {
            SimError::new("RequestEntityTooLargeException", "the request is above 16 MiB")
        } else {
            SimError::new("SerializationException", format!("cannot read the request: {error}"))
        }
    })?;
    let body = body.to_bytes();
    if head.method != Method::POST {
        return Err(SimError::new("UnknownOperationException", "only POST is served"));
    }
    match head.uri.path().strip_prefix(control::PREFIX) {
        Some(action) => control::handle(server, action, &head, &body).map(Reply::Json),
        None => api::handle(&server.service, &head, &body).await,
    }
}
