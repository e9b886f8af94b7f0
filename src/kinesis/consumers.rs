//! A stream's registered consumers, and keeping the names that we make up from piling up there.

use std::time::SystemTime;

use super::{Api, ConsumerRef};
use crate::aws::{CallError, Cause};
use crate::{Error, Result};

/// Each costs money, and a stream takes only 20.
const MAX_MADE_UP: usize = 3;

#[derive(Clone, Debug)]
pub(crate) struct Registered {
    pub name: String,
    pub arn: String,
    pub status: String,
    pub created: SystemTime,
}

pub(crate) fn make_up_name() -> String {
    format!("fanlog-{:012x}", fastrand::u64(..1 << 48))
}

pub(crate) fn is_made_up(name: &str) -> bool {
    let is_hex = |id: &str| id.len() == 12 && id.bytes().all(|it| it.is_ascii_hexdigit());
    name.strip_prefix("fanlog-").is_some_and(is_hex)
}

/// A stream takes 20 consumers or, with On-demand Advantage, 50. Only having more shows which.
#[cfg(feature = "cli")]
pub(crate) fn free_slots(registered: usize) -> usize {
    if registered > 20 { 50_usize } else { 20 }.saturating_sub(registered)
}

#[cfg(feature = "cli")]
pub(crate) fn slots(registered: usize) -> String {
    let free = free_slots(registered);
    format!("consumers: {registered}; free slots: {free} of {}", registered + free)
}

/// Fails if `name` is made up, and would be one too many among `registered`.
pub(crate) fn check_room(name: &str, registered: &[Registered]) -> Result<()> {
    let names = registered.iter().filter(|it| it.status != "DELETING").map(|it| it.name.as_str());
    let made_up: Vec<_> = names.filter(|name| is_made_up(name)).collect();
    if made_up.len() < MAX_MADE_UP || made_up.contains(&name) || !is_made_up(name) {
        return Ok(());
    }
    Err(Error::invalid(format_args!(
        "the stream already has {} consumers that new directories have made up, and AWS charges \
         for each: {}. Reuse one that nothing reads with --consumer-name, which every later start \
         should give too, or remove it with `fanlog deregister --consumer-name`",
        made_up.len(),
        made_up.join(", ")
    )))
}

impl Api {
    /// Oldest first.
    pub async fn list_consumers(&self, stream_arn: &str) -> Result<Vec<Registered>, CallError> {
        // A stream has at most 50, and a page takes 100.
        let output = self.call("ListStreamConsumers", |client| {
            client.list_stream_consumers().stream_arn(stream_arn).send()
        });
        let consumers = output.await?.consumers.into_iter().flatten().map(|it| Registered {
            created: it.consumer_creation_timestamp.try_into().unwrap_or(SystemTime::UNIX_EPOCH),
            status: it.consumer_status.as_str().into(),
            name: it.consumer_name,
            arn: it.consumer_arn,
        });
        let mut consumers: Vec<_> = consumers.collect();
        consumers.sort_by_key(|it| it.created);
        Ok(consumers)
    }

    /// As [`check_room`]. Without leave to list them, the stream's `count` of consumers has to do.
    pub async fn check_room_for(&self, stream_arn: &str, name: &str, count: usize) -> Result<()> {
        let ours = ConsumerRef::Name(name.into());
        match self.list_consumers(stream_arn).await {
            Ok(registered) => check_room(name, &registered),
            Err(failure) if !matches!(failure.cause, Cause::Denied | Cause::Invalid) => {
                Err(failure.into())
            }
            Err(_) if count < MAX_MADE_UP => Ok(()),
            Err(_) if self.find_consumer(stream_arn, &ours).await?.is_some() => Ok(()),
            Err(_) => Err(Error::invalid(format_args!(
                "the stream has {count} consumers, which earlier starts on an empty disk may have \
                 left; allow kinesis:ListStreamConsumers so that this can be checked, or give \
                 --consumer-name"
            ))),
        }
    }
}
