//! Lambda's Kinesis event, written straight from the records' buffers.
//!
//! Most of a small record's JSON is the same for the whole call, and its longest part is base64,
//! which needs no escaping. Only what users wrote goes through the JSON serialiser.

use std::io::Write;

use super::Call;
use crate::text;

/// More than a record takes beside its data, its key and the parts that all share.
const RECORD_OVERHEAD: usize = 320;

/// Writes the events of one stream.
#[derive(Debug)]
pub(crate) struct EventWriter {
    /// What each record starts with, up to the value of its `eventID`.
    record_start: String,
}

impl EventWriter {
    pub fn new(stream_arn: &str) -> Self {
        let (arn, region) =
            (serde_json::json!(stream_arn), serde_json::json!(stream_arn.split(':').nth(3)));
        let record_start = format!(
            "{{\"eventSource\":\"aws:kinesis\",\"eventVersion\":\"1.0\",\
             \"eventName\":\"aws:kinesis:record\",\"invokeIdentityArn\":\"\",\
             \"awsRegion\":{region},\"eventSourceARN\":{arn},\"eventID\":\""
        );
        Self { record_start }
    }

    pub fn write(&self, call: &Call) -> std::io::Result<Vec<u8>> {
        let data_len: usize = call.records().map(|record| record.data().len()).sum();
        let overhead = call.len() * (self.record_start.len() + RECORD_OVERHEAD);
        let mut out = Vec::with_capacity(data_len / 3 * 4 + overhead);
        out.write_all(br#"{"Records":["#)?;
        for record in call.records() {
            // Shard ids and sequence numbers have no character that JSON escapes.
            out.write_all(self.record_start.as_bytes())?;
            out.write_all(record.shard_id().as_bytes())?;
            out.write_all(b":")?;
            out.write_all(record.digits())?;
            // The records of an aggregate share its number, and handlers drop ids that they have seen.
            if let sub @ 1.. = record.sub_sequence_number() {
                write!(out, "-{sub}")?;
            }
            out.write_all(br#"","kinesis":{"kinesisSchemaVersion":"1.0","sequenceNumber":""#)?;
            out.write_all(record.digits())?;
            out.write_all(br#"","subSequenceNumber":"#)?;
            serde_json::to_writer(&mut out, &record.sub_sequence_number())?;
            out.write_all(br#","partitionKey":"#)?;
            serde_json::to_writer(&mut out, &record.partition_key())?;
            out.write_all(br#","approximateArrivalTimestamp":"#)?;
            serde_json::to_writer(&mut out, &(record.arrival().as_millis() / 1000))?;
            out.write_all(&text::fraction(record.arrival()))?;
            out.write_all(br#","data":""#)?;
            base64_simd::STANDARD.encode_append(record.data(), &mut out);
            out.write_all(br#""}},"#)?;
        }
        // A call is never empty, so this is the last record's comma.
        out.pop();
        out.write_all(b"]}")?;
        Ok(out)
    }
}
