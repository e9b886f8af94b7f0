//! Consumers, which are only names here. Kinesis never hears of them, and they are not stored.

use std::collections::BTreeMap;

use fanlog_storage::Stream;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::fault::Fault;
use super::reply;
use super::request::Request;
use crate::kinesis::is_name;

const MAX_CONSUMERS: usize = 1000;

/// Each name that has been seen, and whether it is registered or was deregistered.
#[derive(Default)]
pub(super) struct Consumers(Mutex<BTreeMap<String, bool>>);

/// The name in the ARN of one of the stream's consumers.
pub(super) fn name_in<'a>(stream: &Stream, arn: &'a str) -> Result<&'a str, Fault> {
    let name = arn.strip_prefix(&stream.arn).and_then(|it| it.strip_prefix("/consumer/"));
    let name = name.and_then(|it| it.split(':').next()).filter(|it| is_name(it));
    name.ok_or_else(|| {
        Fault::invalid(format_args!("ConsumerARN is not that of a consumer of {}", stream.arn))
    })
}

fn name_of<'a>(stream: &Stream, request: &'a Request) -> Result<&'a str, Fault> {
    match &request.consumer_arn {
        Some(arn) => name_in(stream, arn),
        None => (request.consumer_name.as_deref().filter(|it| is_name(it)))
            .ok_or_else(|| Fault::invalid("ConsumerName is missing, or not valid")),
    }
}

/// Its time is the stream's, so that its ARN is the same after a restart and on a replica.
fn description(stream: &Stream, name: &str) -> Value {
    json!({
        "ConsumerName": name,
        "ConsumerARN": format!("{}/consumer/{name}:{}", stream.arn, stream.created.as_millis() / 1000),
        "ConsumerStatus": "ACTIVE",
        "ConsumerCreationTimestamp": reply::time(stream.created),
    })
}

impl Consumers {
    /// Gives what it was before.
    fn set(&self, name: &str, is_registered: bool) -> Result<Option<bool>, Fault> {
        let mut names = self.0.lock();
        if names.len() >= MAX_CONSUMERS {
            names.retain(|_, is_registered| *is_registered);
        }
        if names.len() >= MAX_CONSUMERS && !names.contains_key(name) {
            let why = format_args!("fanlog has {MAX_CONSUMERS} consumers; deregister some");
            return Err(Fault::new("LimitExceededException", why));
        }
        Ok(names.insert(name.into(), is_registered))
    }

    pub fn register(&self, stream: &Stream, request: &Request) -> Result<Value, Fault> {
        let name = name_of(stream, request)?;
        match self.set(name, true)? {
            Some(true) => {
                Err(Fault::new("ResourceInUseException", format_args!("consumer {name} exists")))
            }
            _ => Ok(json!({ "Consumer": description(stream, name) })),
        }
    }

    /// A consumer may be Kinesis's, a replica's or from before a restart, and Flink fails if its own
    /// is not found. So every name is active, unless it was deregistered here.
    pub fn describe(&self, stream: &Stream, request: &Request) -> Result<Value, Fault> {
        let name = name_of(stream, request)?;
        if self.0.lock().get(name) == Some(&false) {
            return Err(Fault::new(
                "ResourceNotFoundException",
                format_args!("there is no consumer {name}"),
            ));
        }
        let mut description = description(stream, name);
        description["StreamARN"] = stream.arn.clone().into();
        Ok(json!({ "ConsumerDescription": description }))
    }

    pub fn deregister(&self, stream: &Stream, request: &Request) -> Result<Value, Fault> {
        self.describe(stream, request)?;
        self.set(name_of(stream, request)?, false).map(|_| json!({}))
    }

    /// Another worker keeps the names now.
    pub fn forget(&self) {
        self.0.lock().clear();
    }

    pub fn count(&self) -> usize {
        self.0.lock().values().filter(|&&is_registered| is_registered).count()
    }

    pub fn list(&self, stream: &Stream) -> Value {
        let names = self.0.lock();
        let names = names.iter().filter(|(_, is_registered)| **is_registered);
        json!({ "Consumers": Value::from_iter(names.map(|(name, _)| description(stream, name))) })
    }
}
