//! The MultiLang protocol's messages.

use std::io::{self, Write};
use std::time::Duration;

use fanlog_storage::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Record;
use crate::handler::pieces::{Format, Pieces};
use crate::processor::Call;
use crate::record::list_writer::RecordFormat;

#[derive(Serialize)]
#[serde(tag = "action", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(super) enum ToChild<'a> {
    Initialize {
        shard_id: &'a str,
        sequence_number: String,
        sub_sequence_number: u32,
    },
    /// One with no records. See [`process_records`] for the others.
    ProcessRecords {
        records: [(); 0],
        millis_behind_latest: u64,
    },
    Checkpoint {
        sequence_number: Option<String>,
        sub_sequence_number: Option<i64>,
        error: Option<&'static str>,
    },
    ShardEnded,
    ShutdownRequested,
    LeaseLost,
    /// KCL 1's word for both a shard's end and a lost lease.
    Shutdown {
        reason: &'static str,
    },
}

pub(super) struct ProcessRecords;

impl Format for ProcessRecords {
    const END: &[u8] = b"]}\n";
}

impl RecordFormat for ProcessRecords {
    fn after_data(&self) -> &'static [u8] {
        br#""}"#
    }

    fn before_data(&self, record: &Record<'_>, mut out: &mut impl Write) -> io::Result<()> {
        let (number, sub) = (record.sequence_number(), record.sub_sequence_number());
        let arrival = Timestamp::from(record.arrival_time()).as_millis();
        write!(
            out,
            r#"{{"action":"record","sequenceNumber":"{number}","subSequenceNumber":{sub},"#
        )?;
        write!(out, r#""approximateArrivalTimestamp":{arrival},"partitionKey":"#)?;
        serde_json::to_writer(&mut out, &record.partition_key())?;
        out.write_all(br#","data":""#)
    }
}

pub(super) fn process_records(call: Call, behind: Duration) -> Pieces<ProcessRecords> {
    let behind = behind.as_millis();
    let start = format!(r#"{{"action":"processRecords","millisBehindLatest":{behind},"records":["#);
    Pieces::new(start.into(), ProcessRecords, call)
}

impl ToChild<'_> {
    /// What the child's status names.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Initialize { .. } => "initialize",
            Self::ProcessRecords { .. } => "processRecords",
            Self::Checkpoint { .. } => "checkpoint",
            Self::ShardEnded => "shardEnded",
            Self::ShutdownRequested => "shutdownRequested",
            Self::LeaseLost => "leaseLost",
            Self::Shutdown { .. } => "shutdown",
        }
    }
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(tag = "action", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(super) enum FromChild {
    Status {
        response_for: String,
        /// The exception that the child's library has swallowed, if it reported one.
        #[serde(skip)]
        raised: Option<String>,
    },
    Checkpoint {
        sequence_number: Option<String>,
        /// KCL 1's name for that. Ignoring it would turn a checkpoint at one record into one at the
        /// last.
        checkpoint: Option<String>,
        sub_sequence_number: Option<i64>,
    },
}

impl FromChild {
    /// Finds the message in a line of the child's output, or gives `None` if it is stray output.
    pub fn find(line: &[u8]) -> Option<Result<Self, String>> {
        Self::parse(line).or_else(|| {
            // Stray output without its own newline can come first. Only a status is believed there:
            // a logged payload that passed for a checkpoint would acknowledge records.
            let glued = Self::parse(&line[memchr::memmem::rfind(line, br#"{"action""#)?..])?;
            matches!(glued, Ok(Self::Status { .. })).then_some(glued)
        })
    }

    /// An object with any key of its own is the handler's log line, whatever its `action`.
    fn parse(json: &[u8]) -> Option<Result<Self, String>> {
        const KEYS: [&str; 5] =
            ["action", "responseFor", "sequenceNumber", "subSequenceNumber", "checkpoint"];
        let value: Value = serde_json::from_slice(json).ok()?;
        // The .NET library writes a checkpoint with the class that it reads the reply into.
        let is_ours = |(key, value): (&String, &Value)| {
            KEYS.contains(&key.as_str()) || (key == "error" && value.is_null())
        };
        let is_message = matches!(value.get("action")?.as_str()?, "status" | "checkpoint")
            && value.as_object()?.iter().all(is_ours);
        let malformed = |error| format!("the child's message is malformed: {error}");
        is_message.then(|| Self::deserialize(value).map_err(malformed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stray_output_is_told_from_messages_and_from_malformed_ones() {
        let find = |line: &str| FromChild::find(line.as_bytes());
        for stray in
            ["", "hello", "[1]", "{", r#"{"action":"login"}"#, r#"{"event":{"action":"status"}}"#]
        {
            assert_eq!(find(stray), None, "{stray}");
        }
        for logged in [
            r#"got {"action":"checkpoint"}"#,
            r#"{"action":"checkpoint","game":1}"#,
            r#"{"action":"checkpoint","error":"disk full"}"#,
            r#"got {"action":"status"}"#,
        ] {
            assert_eq!(find(logged), None, "{logged}");
        }
        let status = FromChild::Status { response_for: "initialize".into(), raised: None };
        assert_eq!(
            find(r#"50%...{"action":"status","responseFor":"initialize"}"#),
            Some(Ok(status))
        );
        for malformed in [r#"{"action":"status"}"#, r#"{"action":"checkpoint","sequenceNumber":7}"#]
        {
            assert!(matches!(find(malformed), Some(Err(_))), "{malformed}");
        }
    }
}
