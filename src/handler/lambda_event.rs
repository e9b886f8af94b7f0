//! Lambda's Kinesis event, written straight from the records' buffers.
//!
//! Most of a small record's JSON is the same for the whole call, and its longest part is base64,
//! which needs no escaping. Only what users wrote goes through the JSON serialiser.

use std::io::{self, Write};
use std::sync::Arc;

use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use http_body_util::StreamBody;
use hyper::body::Frame;

use super::pieces::{Format, Pieces};
use super::window::Fields;
use crate::aws::Arn;
use crate::processor::Call;
use crate::record::list_writer::{RecordFormat, rough_len};
use crate::{Record, text};

/// Lambda's 6 MB, in the smaller of its two readings.
const MAX_EVENT: usize = 6_000_000;

/// Writes the events of one stream.
#[derive(Clone, Debug)]
pub(super) struct EventWriter {
    /// What each record starts with, up to the value of its `eventID`.
    record_start: Arc<str>,
    /// As a JSON string.
    stream_arn: Arc<str>,
}

impl EventWriter {
    pub fn new(stream_arn: &str) -> Self {
        let (arn, region) =
            (serde_json::json!(stream_arn), serde_json::json!(Arn::of(stream_arn).region));
        let record_start = format!(
            "{{\"eventSource\":\"aws:kinesis\",\"eventVersion\":\"1.0\",\
             \"eventName\":\"aws:kinesis:record\",\"invokeIdentityArn\":\"\",\
             \"awsRegion\":{region},\"eventSourceARN\":{arn},\"eventID\":\""
        );
        Self { record_start: record_start.into(), stream_arn: arn.to_string().into() }
    }

    pub fn event(&self, call: Call) -> Event {
        Event { format: self.clone(), start: br#"{"Records":["#.into(), call }
    }

    /// A window's final call has no records.
    pub fn windowed(&self, fields: &Fields<'_>, call: Option<Call>) -> Event {
        let Fields { shard_id, state, is_final, is_early, .. } = fields;
        let [start, end] =
            [fields.start, fields.end].map(|time| humantime::format_rfc3339_seconds(time.into()));
        let arn = &self.stream_arn;
        let start = format!(
            "{{\"window\":{{\"start\":\"{start}\",\"end\":\"{end}\"}},\"state\":{state},\
             \"shardId\":\"{shard_id}\",\"eventSourceARN\":{arn},\
             \"isFinalInvokeForWindow\":{is_final},\"isWindowTerminatedEarly\":{is_early},\
             \"Records\":["
        );
        Event { format: self.clone(), start: start.into(), call: call.unwrap_or_else(Call::empty) }
    }

    /// How many of the call's records fit one event that has `taken` bytes of other fields.
    pub fn fit(&self, call: &Call, taken: usize) -> usize {
        let most = MAX_EVENT - taken;
        if rough_len(call.records()) <= most / 2 {
            return call.len();
        }
        self.event(call.clone()).pieces().lengths().take_while(|&len| len <= most).count()
    }
}

/// An event that is yet to be written.
#[derive(Clone)]
pub(crate) struct Event {
    format: EventWriter,
    /// All before the first record.
    start: Vec<u8>,
    call: Call,
}

impl Event {
    pub(super) fn pieces(self) -> Pieces<EventWriter> {
        Pieces::new(self.start, self.format, self.call)
    }

    /// It as an HTTP body, and its length.
    pub fn body(self) -> io::Result<(SdkBody, usize)> {
        let mut event = self.pieces();
        if let Some(json) = event.whole().transpose()? {
            let len = json.len();
            return Ok((json.into(), len));
        }
        let len = event.len();
        let frames = event.map(|piece| piece.map(|it| Frame::data(Bytes::from(it))));
        Ok((SdkBody::from_body_1_x(StreamBody::new(futures_util::stream::iter(frames))), len))
    }
}

impl Format for EventWriter {
    const END: &[u8] = b"]}";
}

impl RecordFormat for EventWriter {
    fn after_data(&self) -> &'static [u8] {
        br#""}}"#
    }

    fn before_data(&self, record: &Record<'_>, mut out: &mut impl Write) -> io::Result<()> {
        // Shard ids and sequence numbers have no character that JSON escapes.
        let (number, arrival) = (record.digits(), record.arrival());
        out.write_all(self.record_start.as_bytes())?;
        out.write_all(record.shard_id().as_bytes())?;
        out.write_all(b":")?;
        out.write_all(number)?;
        // The records of an aggregate share its number, and handlers drop ids that they have seen.
        if let sub @ 1.. = record.sub_sequence_number() {
            write!(out, "-{sub}")?;
        }
        out.write_all(br#"","kinesis":{"kinesisSchemaVersion":"1.0","sequenceNumber":""#)?;
        out.write_all(number)?;
        out.write_all(br#"","subSequenceNumber":"#)?;
        serde_json::to_writer(&mut out, &record.sub_sequence_number())?;
        out.write_all(br#","partitionKey":"#)?;
        // Lambda's libraries refuse null here.
        serde_json::to_writer(&mut out, record.partition_key().unwrap_or_default())?;
        out.write_all(br#","approximateArrivalTimestamp":"#)?;
        serde_json::to_writer(&mut out, &(arrival.as_millis() / 1000))?;
        out.write_all(&text::fraction(arrival))?;
        out.write_all(br#","data":""#)
    }
}
