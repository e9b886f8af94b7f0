//! Showing what the API sends beside records.

use std::ops::ControlFlow;

use bytes::BytesMut;
use http::Response;
use http_body_util::BodyExt;
use hyper::body::Incoming;

use super::output;
use crate::outcome::CommandError::Lost;
use crate::outcome::Outcome;
use crate::server::lines::RECORD_START;
use crate::server::wire::{Aside, FLEET_HEADER};

/// Says so if the reply is from one worker of a fleet.
pub(super) fn note_fleet(response: &Response<Incoming>) {
    if let Some(table) = response.headers().get(FLEET_HEADER).and_then(|it| it.to_str().ok()) {
        output::warn(format_args!(
            "this is one worker of lease table {table}, so only records of its shards come here"
        ));
    }
}

/// Gives each run of whole lines in a streamed reply to `take`, until that has had enough.
pub(super) async fn each_run(
    response: Response<Incoming>,
    mut take: impl AsyncFnMut(&[u8]) -> Outcome<ControlFlow<()>>,
) -> Outcome {
    let (mut body, mut pending) = (response.into_body(), BytesMut::new());
    while let Some(frame) = body.frame().await {
        let chunk = frame.or(Err(Lost))?.into_data().unwrap_or_default();
        let whole = memchr::memrchr(b'\n', &chunk).map(|last| pending.len() + last + 1);
        pending.extend_from_slice(&chunk);
        if take(&pending.split_to(whole.unwrap_or(0))).await?.is_break() {
            break;
        }
    }
    Ok(())
}

/// Adds the records among whole `lines` to `records`, and prints the asides to stderr, up to any
/// that is an error.
pub(super) fn sift(lines: &[u8], records: &mut Vec<u8>) -> Outcome {
    let mut start = 0;
    for end in memchr::memchr_iter(b'\n', lines) {
        let line = &lines[std::mem::replace(&mut start, end + 1)..=end];
        if line.starts_with(RECORD_START) {
            records.extend_from_slice(line);
            continue;
        }
        match serde_json::from_slice(line)? {
            Aside::Notice(notice) => output::warn(notice),
            Aside::Skipped(record) => output::warn(format_args!("skipped {record}")),
            Aside::Heartbeat(_) => {}
            Aside::Error(error) => return Err(error.into()),
        }
    }
    Ok(())
}
