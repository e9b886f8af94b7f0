//! Showing what the API sends beside records.

use std::ops::ControlFlow;

use aws_smithy_types::body::SdkBody;
use bytes::BytesMut;
use http::Response;
use http_body_util::BodyExt;

use super::output;
use crate::outcome::CommandError::Lost;
use crate::outcome::Outcome;
use crate::server::lines::RECORD_START;
use crate::server::wire::Aside;

/// Gives each run of whole lines in a streamed reply to `take`, until that has had enough.
pub(super) async fn each_run(
    response: Response<SdkBody>,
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
