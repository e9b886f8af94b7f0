//! Reading a request's body within a length and a deadline.

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;

use super::limits::READ_TIME;

#[derive(Debug, thiserror::Error)]
pub(super) enum Unread {
    #[error("the body is over {0} bytes")]
    TooLarge(usize),
    /// The network may have stalled, or fanlog itself, so the client has to try again.
    #[error("the body did not come within {READ_TIME:?}")]
    Late,
    #[error("cannot read the body: {0}")]
    Broken(axum::BoxError),
}

pub(super) async fn read(body: Incoming, most: usize) -> Result<Bytes, Unread> {
    match tokio::time::timeout(READ_TIME, Limited::new(body, most).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(Unread::TooLarge(most)),
        Ok(Err(error)) => Err(Unread::Broken(error)),
        Err(_) => Err(Unread::Late),
    }
}
