//! The envelope in which CloudWatch Logs sends its events.

use std::borrow::Cow;
use std::fmt;

use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// What an event takes beyond its JSON, and so counts against the limit on an envelope.
const EVENT_OVERHEAD: usize = 80;

/// Other fields are allowed, since AWS adds some from time to time.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fields<'a> {
    #[serde(borrow)]
    message_type: Cow<'a, str>,
    owner: Option<&'a RawValue>,
    log_group: &'a RawValue,
    log_stream: &'a RawValue,
    log_events: &'a RawValue,
}

/// Takes a list of up to so many events, and gives `None` for a longer one. An event can be two bytes
/// long, and takes eight times that in the list.
struct AtMost(usize);

impl<'a> Visitor<'a> for AtMost {
    type Value = Option<Vec<&'a RawValue>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of log events")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut events = Some(Vec::new());
        while let Some(event) = list.next_element()? {
            events.take_if(|events| events.len() >= self.0);
            events.iter_mut().for_each(|events| events.push(event));
        }
        Ok(events)
    }
}

#[derive(Debug)]
pub(super) struct Envelope<'a> {
    /// What each event's JSON starts with.
    start: String,
    events: Vec<&'a RawValue>,
}

impl<'a> Envelope<'a> {
    /// Fails unless `json` is an envelope whose events take at most `limit` bytes as records. A
    /// control message, with which CloudWatch tests the stream, has none.
    pub fn parse(json: &'a [u8], limit: usize) -> Result<Self, String> {
        let other = |why: &dyn fmt::Display| {
            crate::text::printable(&format!("the record is not from CloudWatch Logs: {why}"))
        };
        let Fields { message_type, owner, log_group, log_stream, log_events } =
            serde_json::from_slice(json)
                .map_err(|error| other(&crate::text::json_fault(&error)))?;
        let too_large = || format!("the record's log events take more than {limit} bytes");
        let events = log_events.deserialize_seq(AtMost(limit / EVENT_OVERHEAD));
        let events = events.map_err(|_| other(&"its logEvents is not a list"))?;
        let events = match &*message_type {
            "CONTROL_MESSAGE" => Vec::new(),
            _ => events.ok_or_else(too_large)?,
        };
        if !events.iter().all(|event| event.get().starts_with('{')) {
            return Err(other(&"one of its logEvents is not an object"));
        }
        let owner = owner.unwrap_or(RawValue::NULL);
        let start = format!(r#"{{"owner":{owner},"logGroup":{log_group},"logStream":{log_stream}"#);
        let size = |event: &&RawValue| start.len() + event.get().len() + EVENT_OVERHEAD;
        if events.iter().map(size).sum::<usize>() > limit {
            return Err(too_large());
        }
        Ok(Self { start, events })
    }

    pub fn len(&self) -> usize {
        self.events.len()
    }

    /// Adds an event as a JSON object: its own fields, after the envelope's owner, group and stream.
    pub fn write(&self, index: usize, out: &mut Vec<u8>) {
        let rest = self.events[index].get()[1..].trim_ascii_start();
        out.extend_from_slice(self.start.as_bytes());
        out.extend((rest != "}").then_some(b','));
        out.extend_from_slice(rest.as_bytes());
    }
}
