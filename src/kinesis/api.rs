//! The calls to Kinesis, each made once and within a deadline.

use std::time::{Duration, Instant, SystemTime};

use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_kinesis::types::{
    EncryptionType, RecordDistributionStrategy, Shard, ShardFilter, ShardIteratorType,
    StartingPosition, StreamStatus,
};
use aws_smithy_types::DateTime;
use aws_smithy_types::body::SdkBody;
use fanlog_storage::{HashRange, SequenceNumber, ShardId, Stream, Timestamp};
use parking_lot::Mutex;

use super::pace::Paces;
use super::placement::{Placement, Seen};
use super::stream_ref::StreamRef;
use super::tap::{Tap, timestamp};
use super::timing::Timing;
use crate::aws::client::Clients;
use crate::aws::{Arn, AwsSettings, CallError, Cause, RetryDelays, retry};
use crate::{Error, ErrorKind, Result, Trouble, text};

#[derive(Clone, Debug)]
pub(crate) struct Description {
    pub arn: String,
    pub created: Timestamp,
    pub retention: Duration,
    /// Its KMS key, if Kinesis encrypts it.
    pub kms_key: Option<String>,
    /// How many are registered.
    pub consumers: usize,
    /// The time of the call, by Kinesis's clock if ours is off.
    pub now: Timestamp,
}

impl Description {
    /// Its key, unless that is AWS's own, which needs no permission.
    pub fn customer_key(&self) -> Option<&str> {
        self.kms_key.as_deref().filter(|key| !key.ends_with("alias/aws/kinesis"))
    }

    /// Fails unless this is the very stream that the log was made for.
    pub fn check(&self, stream: &Stream) -> Result<()> {
        let problem = if self.arn != stream.arn {
            format!("the data directory holds {}, not {}", stream.arn, self.arn)
        } else if self.created != stream.created {
            let (was, is) = (text::time(stream.created), text::time(self.created));
            format!(
                "{} was deleted and created again at {is}, and the data directory holds the one \
                 from {was}",
                self.arn
            )
        } else {
            return Ok(());
        };
        let remedy = "use a new directory for this stream; `fanlog consume` and `fanlog read` \
                      can still read the old one";
        Err(Error::new(ErrorKind::WrongStream, format_args!("{problem}; {remedy}")))
    }
}

/// What Kinesis last said of the stream, and the endpoint passes on.
#[derive(Clone, Debug, Default)]
#[cfg_attr(not(feature = "server"), expect(dead_code))]
pub(crate) struct Details {
    pub id: Option<String>,
    pub mode: Option<String>,
    pub strategy: Option<String>,
}

/// A shard as a listing or its parent's end gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Listed {
    pub id: ShardId,
    pub parents: Vec<ShardId>,
    pub hash_range: HashRange,
    /// For a closed shard, a number that none of its records is above.
    pub ending: Option<SequenceNumber>,
}

impl Listed {
    /// `None` if the entry is malformed.
    pub fn new(shard: &Shard) -> Option<Self> {
        let parents = [shard.parent_shard_id(), shard.adjacent_parent_shard_id()];
        let parents = parents.into_iter().flatten().filter(|id| !id.is_empty());
        let range = shard.hash_key_range()?;
        let ending = shard.sequence_number_range().and_then(|range| range.ending_sequence_number());
        Some(Self {
            id: shard.shard_id().parse().ok()?,
            parents: parents.map(|id| id.parse().ok()).collect::<Option<_>>()?,
            hash_range: HashRange {
                low: range.starting_hash_key().parse().ok()?,
                high: range.ending_hash_key().parse().ok()?,
            },
            ending: ending.and_then(|number| number.parse().ok()),
        })
    }
}

/// Where in a shard to start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Start {
    TrimHorizon,
    Time(Timestamp),
    At(SequenceNumber),
}

impl Start {
    /// Where a log starts a shard of which it has nothing.
    pub fn origin(stream: &Stream) -> Self {
        stream.start.map_or(Self::TrimHorizon, Self::Time)
    }

    pub(super) fn parts(&self) -> (ShardIteratorType, Option<String>, Option<DateTime>) {
        match self {
            Self::TrimHorizon => (ShardIteratorType::TrimHorizon, None, None),
            Self::At(number) => {
                (ShardIteratorType::AtSequenceNumber, Some(number.to_string()), None)
            }
            Self::Time(time) => {
                (ShardIteratorType::AtTimestamp, None, Some(SystemTime::from(*time).into()))
            }
        }
    }
}

#[derive(Debug)]
pub(crate) struct Api {
    clients: Clients,
    pub stream: StreamRef,
    pub timing: Timing,
    pub(super) paces: Paces,
    pub(super) placement: Placement,
    /// The ARN of the consumer that we last registered.
    pub(super) registered: Mutex<Option<String>>,
    described: tokio::sync::Mutex<Option<(Instant, Result<Description>)>>,
    clock_lead: Mutex<Duration>,
    details: Mutex<Details>,
    /// The first description in which the stream was encrypted.
    encrypted: tokio::sync::SetOnce<Description>,
}

impl Api {
    pub async fn new(stream: StreamRef, settings: AwsSettings, timing: Timing) -> Result<Self> {
        let arn = stream.arn();
        let region = arn.as_deref().map(|it| Arn::of(it).region);
        let clients = Clients::new(settings, region, timing.call_timeout());
        Ok(Self {
            clients: clients.await?,
            stream,
            timing,
            paces: Paces::default(),
            placement: Placement::default(),
            registered: Mutex::default(),
            described: tokio::sync::Mutex::default(),
            clock_lead: Mutex::default(),
            details: Mutex::default(),
            encrypted: tokio::sync::SetOnce::new(),
        })
    }

    pub async fn until_encrypted(&self) -> Description {
        self.encrypted.wait().await.clone()
    }

    pub(super) async fn call<T, E, F>(
        &self,
        operation: &'static str,
        send: impl FnOnce(Client) -> F,
    ) -> Result<T, CallError>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        E: std::error::Error + ProvideErrorMetadata + 'static,
    {
        self.clients.call(operation, send).await
    }

    #[cfg(feature = "fleet")]
    pub fn region(&self) -> &str {
        self.clients.region()
    }

    /// Describes the stream. Its absence is an error that no retry mends.
    pub async fn describe(&self) -> Result<Description> {
        const OPERATION: &str = "DescribeStreamSummary";
        let (tap, called) = (Tap::new(None), Timestamp::now());
        let send = |client: Client| {
            let request = client.describe_stream_summary().set_stream_name(self.stream.name());
            request.set_stream_arn(self.stream.arn()).customize().interceptor(tap.clone()).send()
        };
        let output = match self.call(OPERATION, send).await {
            Err(failure) if failure.is_for_the_clock() => self.call(OPERATION, send).await,
            output => output,
        };
        let output = output.map_err(|failure| match failure.cause {
            Cause::NotFound => Error::new(
                ErrorKind::NotFound,
                format_args!(
                    "stream {} does not exist in {}; check its name, the region and the account",
                    self.stream,
                    self.clients.region()
                ),
            ),
            _ => failure.into(),
        })?;
        let summary = output
            .stream_description_summary
            .filter(|summary| {
                matches!(StreamRef::parse(&summary.stream_arn), Ok(StreamRef::Arn(_)))
            })
            .ok_or_else(|| CallError::transient(OPERATION, "the reply describes no stream"))?;
        if summary.stream_status == StreamStatus::Creating {
            return Err(Error::busy(format_args!("stream {} is still being created", self.stream)));
        }

        // The Date header is cut to a second, and was written between `called` and now.
        let is_off =
            |date: &Timestamp| *date > Timestamp::now() || *date + Duration::from_secs(1) < called;
        let hours = u64::try_from(summary.retention_period_hours).ok().filter(|&hours| hours > 0);
        let now = tap.take().date.filter(is_off).unwrap_or(called);
        *self.clock_lead.lock() = called.since(now);
        let strategy = summary.record_distribution_strategy;
        *self.details.lock() = Details {
            id: summary.stream_id,
            mode: summary.stream_mode_details.map(|it| it.stream_mode.to_string()),
            strategy: strategy.as_ref().map(ToString::to_string),
        };
        self.placement.note(
            strategy.is_none_or(|it| it == RecordDistributionStrategy::UserPartitionKey),
            now,
        );
        let is_encrypted = summary.encryption_type == Some(EncryptionType::Kms);
        let description = Description {
            arn: summary.stream_arn,
            created: timestamp(summary.stream_creation_timestamp),
            retention: Duration::from_secs(hours.unwrap_or(24) * 3600),
            kms_key: is_encrypted.then(|| summary.key_id.unwrap_or_default()),
            consumers: summary.consumer_count.and_then(|it| it.try_into().ok()).unwrap_or(0),
            now,
        };
        if is_encrypted {
            let _ = self.encrypted.set(description.clone());
        }
        Ok(description)
    }

    /// For a first start. It waits for a service that is busy, and briefly for one that is absent.
    pub async fn describe_with_retry(&self) -> Result<Description> {
        let (window, began) = (self.timing.takeover_window, Instant::now());
        let (mut backoff, mut trouble) = (RetryDelays::new(window), None);
        let delay = |error: &Error| {
            let is_busy = error.is_busy() || trouble.is_some();
            let patience = if is_busy { self.timing.start_patience() } else { window * 3 / 5 };
            if error.is_busy() && Trouble::note(&mut trouble, error.to_string()) {
                tracing::warn!("waiting to start: {error}");
            }
            let goes_on = error.kind() == ErrorKind::Unavailable && began.elapsed() < patience;
            goes_on.then(|| backoff.after(Cause::Transient) / 2)
        };
        retry(|| self.describe(), delay).await
    }

    /// A description of the last second, so that any number of shards and cursors make one call. The
    /// whole account has 20 a second.
    pub async fn describe_lately(&self) -> Result<Description> {
        let mut last = self.described.lock().await;
        match &*last {
            Some((at, described)) if at.elapsed() < self.timing.takeover_window / 5 => {
                described.clone()
            }
            _ => {
                let described = self.describe().await;
                last.insert((Instant::now(), described)).1.clone()
            }
        }
    }

    /// A stream that has ever placed records by `AUTO` is said to do so, as the log may hold those.
    #[cfg(feature = "server")]
    pub fn details(&self) -> Details {
        let details = self.details.lock().clone();
        let auto = self.placement.was_auto.is_cancelled().then(|| "AUTO".into());
        Details { strategy: auto.or(details.strategy), ..details }
    }

    /// How far our clock was ahead of Kinesis's at the last description.
    pub fn clock_lead(&self) -> Duration {
        *self.clock_lead.lock()
    }

    /// The stream's ARN as far as it is known without a call: the account may be `*`.
    #[cfg(feature = "cli")]
    pub fn likely_arn(&self) -> String {
        let region = self.clients.region();
        let partition = crate::aws::partition::Partition::of(region).name;
        let by_name = || format!("arn:{partition}:kinesis:{region}:*:stream/{}", self.stream);
        self.stream.arn().unwrap_or_else(by_name)
    }

    /// Every shard that Kinesis retains.
    pub async fn list_shards(&self) -> Result<Vec<Listed>, CallError> {
        let listed = self.shards(None).await?.iter().map(Listed::new).collect::<Option<_>>();
        listed.ok_or_else(|| CallError::transient("ListShards", "a shard's entry is malformed"))
    }

    /// All pages of a listing, as Kinesis gives them.
    pub async fn shards(&self, filter: Option<ShardFilter>) -> Result<Vec<Shard>, CallError> {
        const OPERATION: &str = "ListShards";
        const MAX_PAGES: usize = 100_000;
        let (mut shards, mut token) = (Vec::new(), None);
        for _ in 0..MAX_PAGES {
            let page = self.call(OPERATION, |client| match token {
                // A token must come alone.
                Some(token) => client.list_shards().next_token(token).send(),
                None => {
                    let request = client.list_shards().set_stream_name(self.stream.name());
                    request
                        .set_stream_arn(self.stream.arn())
                        .set_shard_filter(filter.clone())
                        .send()
                }
            });
            let page = page.await?;
            shards.extend(page.shards.unwrap_or_default());
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(shards);
            }
        }
        Err(CallError::transient(OPERATION, "the listing has no end"))
    }

    /// Subscribes, and gives the response's body undecoded.
    pub(super) async fn subscribe(
        &self,
        consumer_arn: &str,
        shard: &ShardId,
        start: &Start,
    ) -> Result<SdkBody, CallError> {
        const OPERATION: &str = "SubscribeToShard";
        let (kind, number, time) = start.parts();
        let position = StartingPosition::builder().r#type(kind).set_sequence_number(number);
        let position = position.set_timestamp(time).build();
        let position =
            position.map_err(|error| CallError::new(OPERATION, Cause::Invalid, error))?;
        let tap = Tap::new(Some(""));
        self.call(OPERATION, |client| {
            let request = client.subscribe_to_shard().consumer_arn(consumer_arn);
            let request = request.shard_id(shard.as_str()).starting_position(position);
            request.customize().interceptor(tap.clone()).send()
        })
        .await?;
        Ok(tap.take().body.unwrap_or_else(SdkBody::empty))
    }
}

impl Api {
    /// For a stream that an earlier start, or another worker, has seen as `AUTO`.
    pub fn note_was_auto(&self) {
        self.placement.note(false, Timestamp::default());
    }

    #[cfg(feature = "fleet")]
    pub fn was_auto(&self) -> bool {
        self.placement.was_auto.is_cancelled()
    }

    pub async fn until_auto(&self) {
        self.placement.was_auto.cancelled().await;
    }

    /// The last time at which the stream was seen to place records by key, unless it ever did not.
    pub fn by_key_until(&self) -> Option<Timestamp> {
        match *self.placement.seen.lock() {
            Seen::ByKeyAt(time) => Some(time),
            Seen::Nothing | Seen::Auto => None,
        }
    }

    /// Whether asking could tell more about a record that arrived then.
    pub fn is_placement_unknown(&self, arrival: Timestamp) -> bool {
        match *self.placement.seen.lock() {
            Seen::Nothing => true,
            Seen::ByKeyAt(time) => time < arrival,
            Seen::Auto => false,
        }
    }

    /// Asks, at most about once a second. If that fails, the placement stays unknown.
    pub async fn learn_placement(&self, arrival: Timestamp) {
        let _asking = self.placement.asking.lock().await;
        if self.is_placement_unknown(arrival) {
            tokio::time::sleep(self.timing.takeover_window / 5).await;
            let _ = self.describe().await;
        }
    }
}
