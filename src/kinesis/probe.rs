//! Finding out which calls are allowed, without changing anything.
//!
//! 1. No probe can replace a subscription: it is a dry run, and names a shard that cannot exist.
//! 2. No probe registers a consumer, or names a registered one in a call that removes it.
//! 3. A call that cannot be made in earnest is made so that it must fail. Only a denial then says
//!    anything, and any other answer leaves it untried.

use aws_sdk_kinesis::error::ProvideErrorMetadata;
use aws_sdk_kinesis::types::{ShardIteratorType, StartingPosition};

use super::consumers::{self, is_made_up};
use super::{Api, ConsumerRef};
use crate::aws::{CallError, Cause};

const NO_SUCH_SHARD: &str = "shardId-999999999999";
const FIRST_SHARD: &str = "shardId-000000000000";

#[derive(Debug)]
pub(crate) enum Verdict {
    Ok(String),
    /// A permission is missing.
    Missing(String),
    Failed(String),
    /// It works, but not as its owner may want.
    Warning(String),
    Untried(String),
}

/// What was looked at, such as an IAM action, and what came of it.
pub(crate) type Finding = (&'static str, Verdict);

impl Verdict {
    pub fn ok() -> Self {
        Self::Ok(String::new())
    }

    pub fn of(failure: &CallError) -> Self {
        match failure.cause {
            Cause::Denied => Self::Missing(failure.message().into()),
            Cause::Throttled => Self::Untried(format!("it was throttled: {}", failure.message())),
            _ => Self::Failed(failure.to_string()),
        }
    }

    /// For a call that was made so that it must fail.
    fn of_feint(failure: &CallError, why: &str) -> Self {
        match failure.cause {
            Cause::Invalid | Cause::NotFound | Cause::InUse | Cause::ExpiredIterator => {
                Self::Untried(why.into())
            }
            _ => Self::of(failure),
        }
    }
}

impl Api {
    /// Lists the shards, and reads one record of one. `encrypted` asks for a word on the key.
    pub async fn probe_polling(&self, encrypted: bool) -> Vec<Finding> {
        let listing = self.list_shards().await;
        let open = listing.iter().flatten().filter(|shard| shard.ending.is_none());
        let shard = open.clone().next().map(|shard| shard.id.as_str());
        let listed = listing
            .as_ref()
            .map_or_else(Verdict::of, |_| Verdict::Ok(format!("open shards: {}", open.count())));

        let iterator = self.call("GetShardIterator", |client| {
            let request = client.get_shard_iterator().shard_id(shard.unwrap_or(FIRST_SHARD));
            let request = request.set_stream_name(self.stream.name());
            let request = request.set_stream_arn(self.stream.arn());
            request.shard_iterator_type(ShardIteratorType::TrimHorizon).send()
        });
        let (sought, iterator) = match iterator.await {
            Ok(output) => (Verdict::ok(), output.shard_iterator),
            Err(failure) if shard.is_some() => (Verdict::of(&failure), None),
            Err(failure) => (Verdict::of_feint(&failure, "no shard is known"), None),
        };

        let records = self.call("GetRecords", |client| {
            let request = client.get_records().set_stream_arn(self.stream.arn()).limit(1);
            request.shard_iterator(iterator.as_deref().unwrap_or("none")).send()
        });
        let unread = || encrypted.then(|| Verdict::Untried("no record came to decrypt".into()));
        let (read, decrypted) = match records.await {
            Ok(output) if output.records.is_empty() => (Verdict::ok(), unread()),
            Ok(_) => (Verdict::ok(), encrypted.then(Verdict::ok)),
            Err(failure) if failure.cause == Cause::Kms => {
                let is_denied = failure.message().starts_with("KMSAccessDenied");
                let verdict = if is_denied { Verdict::Missing } else { Verdict::Failed };
                (Verdict::ok(), Some(verdict(failure.message().into())))
            }
            Err(failure) if iterator.is_some() => (Verdict::of(&failure), unread()),
            Err(failure) => (Verdict::of_feint(&failure, "it needs an iterator"), unread()),
        };
        let mut findings = vec![
            ("kinesis:ListShards", listed),
            ("kinesis:GetShardIterator", sought),
            ("kinesis:GetRecords", read),
        ];
        findings.extend(decrypted.map(|verdict| ("kms:Decrypt", verdict)));
        findings
    }

    /// Tries the calls of enhanced fan-out.
    pub async fn probe_fan_out(&self, stream_arn: &str, consumer: &ConsumerRef) -> Vec<Finding> {
        let found = self.find_consumer(stream_arn, consumer).await;
        let described = match (&found, consumer) {
            (Ok(Some(found)), _) => Verdict::Ok(format!("{} is registered", found.consumer_name)),
            (Ok(None), ConsumerRef::Name(_)) => Verdict::Ok("`run` will register one".into()),
            (Ok(None), ConsumerRef::Arn(arn)) => Verdict::Failed(format!("{arn} does not exist")),
            (Err(failure), _) => Verdict::of(failure),
        };
        let registered = found.as_ref().ok().and_then(Option::as_ref);
        let arn = match (registered, consumer) {
            (Some(found), _) => found.consumer_arn.clone(),
            (None, ConsumerRef::Arn(arn)) => arn.clone(),
            // No consumer was made in 1970, and a policy cannot know when ours will be.
            (None, ConsumerRef::Name(name)) => format!("{stream_arn}/consumer/{name}:1"),
        };
        let mut findings = vec![
            ("kinesis:DescribeStreamConsumer", described),
            ("kinesis:SubscribeToShard", self.probe_subscribe(&arn, registered.is_some()).await),
        ];
        if let ConsumerRef::Name(name) = consumer {
            let taken = registered.map(|_| name.as_str());
            let deregistering = match found {
                Ok(None) => self.probe_deregister(&arn).await,
                _ => Verdict::Untried("that could remove the consumer".into()),
            };
            findings.extend([
                (
                    "kinesis:ListStreamConsumers",
                    self.probe_room(stream_arn, name, taken.is_some()).await,
                ),
                ("kinesis:RegisterStreamConsumer", self.probe_register(stream_arn, taken).await),
                ("kinesis:DeregisterStreamConsumer", deregistering),
            ]);
        }
        findings
    }

    /// Counts the free slots, and judges whether `name` would get one.
    async fn probe_room(&self, stream_arn: &str, name: &str, is_registered: bool) -> Verdict {
        let registered = match self.list_consumers(stream_arn).await {
            Ok(registered) => registered,
            Err(failure)
                if failure.cause == Cause::Denied && (is_registered || !is_made_up(name)) =>
            {
                return Verdict::Untried("it is denied, and only a new directory needs it".into());
            }
            Err(failure) => return Verdict::of(&failure),
        };
        let slots = consumers::slots(registered.len());
        match consumers::check_room(name, &registered) {
            Err(error) => Verdict::Failed(error.to_string()),
            Ok(()) if consumers::free_slots(registered.len()) == 0 && !is_registered => {
                Verdict::Failed(format!("{slots}; `fanlog consumers` lists them"))
            }
            Ok(()) => Verdict::Ok(slots),
        }
    }

    async fn probe_subscribe(&self, arn: &str, is_registered: bool) -> Verdict {
        let subscribed = self.call("SubscribeToShard", async |client| {
            let start = StartingPosition::builder().r#type(ShardIteratorType::Latest).build().ok();
            let request = client.subscribe_to_shard().consumer_arn(arn).shard_id(NO_SUCH_SHARD);
            match request.set_starting_position(start).dry_run(true).send().await {
                // This refusal says that the call would have worked.
                Err(error) if error.code() == Some("DryRunOperationException") => Ok(()),
                result => result.map(drop),
            }
        });
        match subscribed.await {
            Ok(()) => Verdict::Ok("as a dry run".into()),
            // It got as far as looking for the shard.
            Err(failure) if failure.cause == Cause::NotFound && is_registered => Verdict::ok(),
            Err(failure) => Verdict::of_feint(&failure, "it needs an active consumer"),
        }
    }

    /// Asks for a name that is `taken`, or else for one that is not valid.
    async fn probe_register(&self, stream_arn: &str, taken: Option<&str>) -> Verdict {
        let registered = self.call("RegisterStreamConsumer", |client| {
            let request = client.register_stream_consumer().stream_arn(stream_arn);
            request.consumer_name(taken.unwrap_or("not a name")).send()
        });
        match registered.await {
            // The name has just been freed, or an emulator takes any.
            Ok(output) => {
                let arn = output.consumer.map(|it| it.consumer_arn).unwrap_or_default();
                self.deregister(&arn).await.map_or_else(
                    |failure| Verdict::Failed(format!("{arn} stays registered, because {failure}")),
                    |()| Verdict::ok(),
                )
            }
            Err(failure) if failure.cause == Cause::InUse && taken.is_some() => Verdict::ok(),
            Err(failure) => Verdict::of_feint(&failure, "that would register a consumer"),
        }
    }

    async fn probe_deregister(&self, absent_arn: &str) -> Verdict {
        let why = "there is no consumer to remove";
        match self.deregister(absent_arn).await {
            Ok(()) => Verdict::ok(),
            Err(failure) => Verdict::of_feint(&failure, why),
        }
    }
}
