//! A request's body, as JSON or as CBOR.

use serde::Deserialize;
use serde_json::Value;

/// No request goes deeper than two.
const MAX_DEPTH: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encoding {
    Json,
    /// The Java SDK's default. Its times are milliseconds, where the standard has seconds.
    Cbor,
}

impl Encoding {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Json => "application/x-amz-json-1.1",
            Self::Cbor => "application/x-amz-cbor-1.1",
        }
    }
}

/// The fields of all the calls that are served.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Request {
    pub stream_name: Option<String>,
    #[serde(rename = "StreamARN")]
    pub stream_arn: Option<String>,
    pub consumer_name: Option<String>,
    #[serde(rename = "ConsumerARN")]
    pub consumer_arn: Option<String>,
    pub shard_id: Option<String>,
    pub shard_iterator: Option<String>,
    pub shard_iterator_type: Option<String>,
    pub starting_sequence_number: Option<String>,
    /// In seconds.
    pub timestamp: Option<f64>,
    pub starting_position: Option<Choice>,
    pub shard_filter: Option<Choice>,
    pub exclusive_start_shard_id: Option<String>,
    pub next_token: Option<String>,
    #[serde(alias = "MaxResults")]
    pub limit: Option<i64>,
    pub dry_run: Option<bool>,
}

/// A starting position, or a filter on shards.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Choice {
    pub r#type: String,
    pub sequence_number: Option<String>,
    pub shard_id: Option<String>,
    pub timestamp: Option<f64>,
}

impl Request {
    pub fn parse(body: &[u8], encoding: Encoding) -> Result<Self, String> {
        let value = match encoding {
            _ if body.is_empty() => return Ok(Self::default()),
            Encoding::Json => serde_json::from_slice(body).map_err(|error| error.to_string())?,
            Encoding::Cbor => ciborium::de::from_reader_with_recursion_limit(body, MAX_DEPTH)
                .map(from_cbor)
                .map_err(|error| error.to_string())?,
        };
        if !value.is_object() {
            return Err("the body is not an object".into());
        }
        serde_json::from_value(value).map_err(|error| error.to_string())
    }

    /// How many to give, up to `most`.
    pub fn limit(&self, most: usize) -> Result<usize, &'static str> {
        match self.limit {
            None => Ok(most),
            Some(limit @ 1..=10_000) => Ok(most.min(limit as usize)),
            Some(_) => Err("a limit must be from 1 to 10000"),
        }
    }
}

fn from_cbor(value: ciborium::Value) -> Value {
    use ciborium::Value as Cbor;
    let field = |(name, value): (Cbor, Cbor)| {
        let (name, value) = (name.into_text().ok()?, from_cbor(value));
        let seconds = value.as_i64().filter(|_| name == "Timestamp").map(|ms| ms as f64 / 1000.0);
        Some((name, seconds.map_or(value, Into::into)))
    };
    match value {
        Cbor::Map(fields) => Value::Object(fields.into_iter().filter_map(field).collect()),
        Cbor::Tag(_, inner) => from_cbor(*inner),
        Cbor::Text(text) => text.into(),
        Cbor::Integer(number) => i64::try_from(number).unwrap_or(i64::MAX).into(),
        Cbor::Float(number) => number.into(),
        Cbor::Bool(is) => is.into(),
        // Only a put has bytes or a list.
        _ => Value::Null,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// As the Java SDK writes it: a map of no stated length, and a tag around milliseconds.
    const JAVA: &[u8] =
        b"\xbf\x67ShardId\x61s\x69Timestamp\xc1\x1b\0\0\x01\x8b\xcf\xe5\x68\x7b\xff";

    #[test]
    fn a_time_is_seconds_in_json_and_milliseconds_in_cbor() {
        let json = br#"{"ShardId":"s","Timestamp":1700000000.123,"StreamId":"new"}"#;
        for (body, encoding) in [(JAVA, Encoding::Cbor), (json, Encoding::Json)] {
            let request = Request::parse(body, encoding).unwrap();
            assert_eq!(
                (request.shard_id.unwrap(), request.timestamp),
                ("s".into(), Some(1700000000.123))
            );
        }
    }

    #[test]
    fn a_length_or_a_depth_that_is_only_claimed_is_refused() {
        for body in [
            &b"\xbb\x7f\xff\xff\xff\xff\xff\xff\xff"[..],
            b"\x5b\x7f\xff\xff\xff\xff\xff\xff\xff",
            &[0xc1; 60_000],
            &[0x81; 60_000],
        ] {
            assert!(Request::parse(body, Encoding::Cbor).is_err());
        }
    }

    proptest! {
        #[test]
        fn a_body_that_is_cut_short_is_refused_whatever_else_is_changed(
            len in 1..JAVA.len(),
            change in any::<(prop::sample::Index, u8)>(),
        ) {
            let mut body = JAVA[..len].to_vec();
            // Only this byte ends the map, and a first byte can make it another.
            body[change.0.index(len)] = if change.0.index(len) == 0 { 0xbf } else { change.1.min(0xfe) };
            assert!(Request::parse(&body, Encoding::Cbor).is_err());
        }
    }
}
