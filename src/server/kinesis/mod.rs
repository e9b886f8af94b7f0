//! Kinesis's read API, served from the log. `docs/kinesis-endpoint.md` is its reference.
//!
//! 1. Nothing that a client is given names a place in this log, so it works on any other.
//! 2. What the log lacks is fetched from Kinesis. Only records that neither has are passed.
//! 3. KCL takes `ResourceNotFoundException` for a shard's end. A reading call gets it only when
//!    Kinesis has said so twice, and the log does not know the shard.
//! 4. No client waits for another's memory. Replies get smaller as it runs out.
//!
//! No encoding is shared with the simulator, so that one mistake cannot pass on both sides.

mod bookmark;
mod connection;
mod consumers;
mod fault;
mod listing;
mod memory;
mod numbers;
mod polling;
mod reading;
mod reply;
mod request;
mod subscription;
mod upstream;
mod wakes;

use std::sync::Arc;

use aws_smithy_types::body::SdkBody;
use bookmark::Bookmark;
use fanlog_storage::{Log, ShardId, Stream, Visibility};
use fault::Fault;
use request::{Encoding, Request};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Listen;
use crate::consumer::clients::Clients;
use crate::kinesis::Api;
use crate::reader::Group;
use crate::{Aggregates, Consumer, Error, Result, text};

pub(crate) const NOT_IN_A_FLEET: &str = "--kinesis-listen cannot be used with a lease table, because a \
    client expects every shard at one address; run two whole replicas behind a balancer instead";

/// What all clients share.
pub(super) struct Endpoint {
    readers: Arc<Group>,
    api: Arc<Api>,
    /// The replies that are being sent. Together with the readers, they have one cursor's memory.
    replies: memory::Replies,
    _counted: TaskTrackerToken,
    clients: Arc<Clients>,
    listings: listing::Listings,
    consumers: consumers::Consumers,
    parked: polling::Parked,
    wakes: wakes::Wakes,
    gaps: metrics::Counter,
    fetched: metrics::Counter,
}

enum Answer {
    Whole(bytes::Bytes),
    Events(SdkBody),
}

impl Endpoint {
    pub fn new(consumer: &Consumer) -> Result<Arc<Self>> {
        let (registry, source) = (consumer.registry(), consumer.registry().source.clone());
        if source.log.state(|state| !state.has_whole_stream()) {
            return Err(Error::invalid(NOT_IN_A_FLEET));
        }
        let api = source.api.clone().ok_or_else(|| Error::invalid("the consumer is offline"))?;
        let labels = [("stream", source.stream.name().to_owned())];
        let ((reading, _counted), (replies, _)) = (registry.budget(), registry.budget());
        Ok(Arc::new(Self {
            wakes: wakes::Wakes::new(source.log.watch(Visibility::Received)),
            readers: Group::new(source, Visibility::Received, Aggregates::Raw, reading).into(),
            api,
            replies: memory::Replies::new(replies),
            _counted,
            clients: consumer.clients().clone(),
            listings: Default::default(),
            consumers: Default::default(),
            parked: Default::default(),
            gaps: metrics::counter!("fanlog_client_gaps_total", &labels),
            fetched: metrics::counter!("fanlog_client_refetched_records_total", &labels),
        }))
    }

    /// Serves until `closing`.
    pub async fn serve(self: Arc<Self>, listen: Listen, closing: CancellationToken) {
        tokio::select! {
            () = closing.cancelled() => {}
            () = connection::admit(&self, listen) => {}
            () = self.wakes.pass_on() => {}
            () = self.parked.expire() => {}
        }
    }

    fn log(&self) -> &Arc<Log> {
        &self.readers.source.log
    }

    fn stream(&self) -> &Stream {
        &self.readers.source.stream
    }

    /// `poller` is what status calls the client if it polls.
    async fn answer(
        self: &Arc<Self>,
        operation: &str,
        request: Request,
        encoding: Encoding,
        poller: String,
    ) -> Result<Answer, Fault> {
        self.check_stream(&request)?;
        if request.dry_run == Some(true) {
            return Err(Fault::new(
                "DryRunOperationException",
                "the request would have been served",
            ));
        }
        let (stream, consumers) = (self.stream(), &self.consumers);
        let value = match operation {
            "DescribeStream" => self.describe(&request).await?,
            "DescribeStreamSummary" => self.summarise(),
            "ListShards" => self.list_shards(&request).await?,
            "ListStreams" => json!({ "StreamNames": [stream.name()], "HasMoreStreams": false }),
            "RegisterStreamConsumer" => consumers.register(stream, &request)?,
            "DescribeStreamConsumer" => consumers.describe(stream, &request)?,
            "DeregisterStreamConsumer" => consumers.deregister(stream, &request)?,
            "ListStreamConsumers" => consumers.list(stream),
            "GetShardIterator" => self.get_shard_iterator(request).await?,
            "GetRecords" => {
                return self.get_records(request, encoding, poller).await.map(Answer::Whole);
            }
            "SubscribeToShard" => return self.subscribe(request).await.map(Answer::Events),
            _ => {
                return Err(Fault::denied(format_args!(
                    "this is fanlog, which serves only Kinesis's reading calls; send {} to Kinesis itself",
                    text::printable(operation)
                )));
            }
        };
        Ok(Answer::Whole(reply::encode(&value, encoding).into()))
    }

    /// Another stream may well exist, so it is not said to be missing.
    fn check_stream(&self, request: &Request) -> Result<(), Fault> {
        let ours = self.stream();
        let is_ours = request.stream_name.as_ref().is_none_or(|name| name == ours.name())
            && request.stream_arn.as_ref().is_none_or(|arn| *arn == ours.arn);
        let other = || Fault::invalid(format_args!("this fanlog serves only {}", ours.arn));
        is_ours.then_some(()).ok_or_else(other)
    }

    /// The shard and the place in it that a request asks to start at.
    async fn start(
        &self,
        shard: Option<&str>,
        at: &request::Choice,
    ) -> Result<(ShardId, Bookmark), Fault> {
        let shard = shard.ok_or_else(|| Fault::invalid("ShardId is missing"))?;
        let shard: ShardId = shard.parse().or(Err(Fault::invalid("ShardId is not valid")))?;
        let known = self.log().state(|state| state.shards.get(&shard).cloned());
        let bookmark = Bookmark::of_request(at, known.as_ref(), &self.api)?;
        if known.is_none() {
            upstream::check_exists(self, &shard).await?;
        }
        if let Bookmark::At(number) | Bookmark::After(number) = &bookmark {
            numbers::check(self, &shard, number).await?;
        }
        Ok((shard, bookmark))
    }

    /// The fields that end a shard for a client.
    async fn ending(&self, shard: &ShardId) -> Result<Value, Fault> {
        Ok(json!({ "MillisBehindLatest": 0, "ChildShards": self.children(shard).await? }))
    }
}
