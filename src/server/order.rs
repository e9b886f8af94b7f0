//! What a fetch asks for, and the reply that hands it a batch.

use std::time::Duration;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::IntoResponse;

use super::caller::Caller;
use super::holders::Holders;
use super::in_flight::{InFlight, ack_time};
use super::limits::{DEFAULT_ACK_TIME, DEFAULT_WAIT, MAX_WAIT, MAX_WINDOW, REST};
use super::open::InUse;
use super::page::{self, Form, Page};
use super::problem::{AckTime, ApiError, JSON, Reply};
use super::taken::Taken;
use super::window::Window;
use super::wire::{ATTEMPT_HEADER, BATCH_HEADER, BatchFields, Fetch, Undecodable};
use super::{lines, packed};
use crate::consumer::reads::Through;
use crate::reader::Phase;
use crate::transform::Selection;
use crate::{Consumer, Result};

/// A fetch that has been checked.
#[derive(Debug)]
pub(super) struct Order {
    pub wait: Duration,
    pub window: Window,
    form: Form,
    is_packed: bool,
    wants_lines: bool,
    ack_time: Option<Duration>,
}

impl Order {
    pub fn new(request: &Fetch, wants_lines: bool, consumer: &Consumer) -> Reply<Self> {
        let is_packed = request.packed;
        let form =
            Form::new(request.base64, request.decode, request.on_exhausted)?.packed(is_packed);
        let ack_time = ack_time(request.lease_ms)?;
        let wait = request.wait_ms.map_or(DEFAULT_WAIT, Duration::from_millis);
        if wait > MAX_WAIT {
            let longest = MAX_WAIT.as_millis();
            return Err(ApiError::invalid(format_args!("wait_ms must be from 0 to {longest}")));
        }
        let mut time = Duration::from_millis(request.batch_window_ms.unwrap_or(0));
        if time > MAX_WINDOW {
            let longest = MAX_WINDOW.as_secs();
            return Err(ApiError::invalid(format_args!("a batch window is at most {longest} s")));
        }
        if !matches!(consumer.registry().phase(), Phase::Running) {
            // No more records can come.
            time = Duration::ZERO;
        }
        let window = Window { time, records: request.max_records.unwrap_or(usize::MAX) };
        if window.records == 0 {
            return Err(ApiError::invalid("max_records must be at least 1"));
        }
        Ok(Self { wait, window, form, is_packed, wants_lines, ack_time })
    }

    pub fn selection(&self, request: Fetch) -> Result<Selection> {
        self.form.selection(request.filters)
    }

    /// The mark for a reply that has a batch.
    pub fn ack_time(&self) -> AckTime {
        AckTime(self.ack_time.unwrap_or(DEFAULT_ACK_TIME))
    }

    /// Lends the batch to the client. If this future is dropped, so is the batch, which comes again.
    pub async fn fill(
        &self,
        holders: &Holders,
        cursor: InUse,
        mut taken: Taken,
        caller: &Caller,
    ) -> Reply {
        let &Self { form, is_packed, wants_lines, window, .. } = self;
        let id = holders.new_batch_id();
        let (slice, len, batch_id) = (taken.slice().clone(), taken.len(), id.clone());
        let (attempt, resent) = (taken.attempt(), matches!(taken, Taken::Resent(_)));
        let recipe = move || {
            let Page { lines, skipped, failure, extent } =
                form.page(slice.records().take(len).enumerate(), window.records);
            let fields = || BatchFields {
                batch_id: &batch_id,
                shard_id: slice.record(0).shard_id(),
                attempt,
                resent,
                position: (!resent).then(|| slice.record(extent.end.saturating_sub(1)).position()),
                skipped: &skipped,
            };
            let first_skipped = skipped.first().map(Undecodable::as_error);
            let (kind, body) = if is_packed {
                let body = packed::batch(&fields(), &lines);
                (HeaderValue::from_static(packed::CONTENT_TYPE), body)
            } else if wants_lines {
                (HeaderValue::from_static(lines::CONTENT_TYPE), page::as_lines(lines, skipped))
            } else {
                (JSON, page::as_json(&fields(), &lines))
            };
            (body, (kind, failure, first_skipped, extent))
        };
        let is_heavy = form.is_heavy(taken.slice());
        let (body, (kind, failure, first_skipped, extent)) =
            holders.replies.make(is_heavy, recipe).await?;
        // Records before a failure are sent alone. It is met again once they are acknowledged.
        if let Some(failure) = failure.filter(|_| extent.end == 0) {
            taken.fail_first(&cursor, &failure.as_error(), REST);
            let status = StatusCode::UNPROCESSABLE_ENTITY;
            return Err(ApiError::new(status, "undecodable", failure.as_error()));
        }

        if let (Taken::Resent(resent), Some(why)) = (&mut taken, first_skipped) {
            // A dead letter that is skipped has not been handled.
            resent.give_up(&why);
        }
        let taken = taken.hand_out(extent.end, if is_heavy { 0 } else { body.len() });
        let (through, sent) = (Through::Cursor(cursor.name.clone()), extent.sent);
        let out = InFlight::new(cursor, taken, extent, self.ack_time);
        holders.lend(id.clone(), out)?;
        holders.consumer.reads().tally(&caller.client, through).add(sent, body.len());
        let about = [(BATCH_HEADER, id), (ATTEMPT_HEADER, attempt.to_string())];
        let kind = [(header::CONTENT_TYPE, kind)];
        let len = [(header::CONTENT_LENGTH, body.len())];
        let mut response = (kind, len, about, body.into_body()).into_response();
        response.extensions_mut().insert(self.ack_time());
        Ok(response)
    }
}
