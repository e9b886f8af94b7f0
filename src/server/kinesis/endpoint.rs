//! Passing each call to what serves it.

use std::sync::Arc;

use aws_smithy_types::body::SdkBody;
use fanlog_storage::ShardId;
use http::Response;
use tokio_util::task::AbortOnDropHandle;

use super::backend::Backend;
use super::call::{Answer, Call, respond};
use super::consumers::Consumers;
use super::fault::Fault;
use super::forwarding::{self, Forwarding};
use super::parked::Parked;
use super::request::Request;
use super::{polling, position, reply, subscription};
use crate::server::link::Links;
use crate::server::outlet::Outlet;
use crate::wakeups::gathering;
use crate::{Consumer, Error, Result};

pub(in crate::server) struct Endpoint {
    backend: Arc<Backend>,
    consumers: Consumers,
    parked: Arc<Parked>,
    forwarding: Forwarding,
    /// The work between calls.
    _tasks: [AbortOnDropHandle<()>; 2],
}

impl Endpoint {
    pub fn new(consumer: &Consumer, links: Arc<Links>) -> Result<Arc<Self>> {
        let api = consumer.registry().source.api.clone();
        let api = api.ok_or_else(|| Error::invalid("the consumer is offline"))?;
        let (backend, parked) =
            (Arc::new(Backend::new(consumer, api, links)), Arc::<Parked>::default());
        let (waking, moving, expiring) = (backend.clone(), backend.clone(), parked.clone());
        let tasks = [
            tokio::spawn(gathering(async move { waking.wakes.pass_on().await })),
            tokio::spawn(async move {
                tokio::join!(expiring.expire(), moving.wakes.tell_of_moves(moving.links.map()));
            }),
        ];
        let (consumers, forwarding) = Default::default();
        Ok(Arc::new(Self {
            backend,
            consumers,
            parked,
            forwarding,
            _tasks: tasks.map(AbortOnDropHandle::new),
        }))
    }

    pub async fn answer_forwarded(&self, call: Call<'_>) -> Response<SdkBody> {
        let answering = async { self.answer(&call, call.request()?).await };
        respond(answering.await, call.form.encoding())
    }

    pub(super) async fn answer(&self, call: &Call<'_>, request: Request) -> Result<Answer, Fault> {
        self.check_stream(&request)?;
        if request.dry_run == Some(true) {
            return Err(Fault::new(
                "DryRunOperationException",
                "the request would have been served",
            ));
        }
        let forwarded = match self.shard_of(call.operation, &request) {
            _ if !self.backend.is_in_fleet => None,
            Some(shard) if call.caller.is_forwarded && !self.backend.has_in_log(&shard) => {
                return Err(Fault::misdirected());
            }
            _ if call.caller.is_forwarded => None,
            Some(shard) => self.forwarding.to_owner(&self.backend, &shard, call).await,
            None if call.operation.contains("StreamConsumer") => self.to_registrar(call).await,
            None => None,
        };
        match forwarded {
            Some(response) => Ok(Answer::Forwarded(response)),
            None => self.serve(call, request).await,
        }
    }

    /// The shard that a call reads, unless the call is to be refused anyway.
    fn shard_of(&self, operation: &str, request: &Request) -> Option<ShardId> {
        match operation {
            "GetShardIterator" | "SubscribeToShard" => request.shard_id.as_ref()?.parse().ok(),
            "GetRecords" => {
                let iterator = request.shard_iterator.as_ref()?;
                Some(position::of_iterator(iterator, self.backend.stream()).ok()?.0)
            }
            _ => None,
        }
    }

    /// The first of the workers keeps the consumers' names, so that all give the same answers.
    async fn to_registrar(&self, call: &Call<'_>) -> Option<Response<SdkBody>> {
        let (links, is_valid) =
            (&self.backend.links, call.operation.bytes().all(|it| it.is_ascii_alphabetic()));
        let first = links.open_ones().into_iter().next();
        let first =
            first.filter(|link| is_valid && links.me().is_none_or(|me| link.worker < me))?;
        self.consumers.forget();
        forwarding::send(&first, call).await
    }

    async fn serve(&self, call: &Call<'_>, request: Request) -> Result<Answer, Fault> {
        let Self { backend, consumers, parked, .. } = self;
        let (stream, encoding) = (backend.stream(), call.form.encoding());
        let value = match call.operation {
            "DescribeStream" => backend.listings.describe(&request).await?,
            "DescribeStreamSummary" => backend.listings.summarise(consumers.count()).await,
            "ListShards" => backend.listings.list_shards(&request).await?,
            "RegisterStreamConsumer" => consumers.register(stream, &request)?,
            "DescribeStreamConsumer" => consumers.describe(stream, &request)?,
            "DeregisterStreamConsumer" => consumers.deregister(stream, &request)?,
            "ListStreamConsumers" => consumers.list(stream),
            "GetShardIterator" => polling::get_shard_iterator(backend, request).await?,
            "GetRecords" => {
                let mut page = polling::get_records(backend, parked, request, call).await?;
                if let Some(whole) = page.whole() {
                    return Ok(Answer::Whole(whole.into()));
                }
                let (len, slow_readers) = (page.len(), backend.slow_readers.clone());
                let send = async move |mut outlet| {
                    page.send(&mut outlet, None, &slow_readers, |_| false).await
                };
                return Ok(Answer::InPieces(Outlet::body(send), len));
            }
            "SubscribeToShard" => {
                let events = subscription::subscribe(backend, parked, request, &call.caller.client);
                return events.await.map(Answer::Events);
            }
            operation => return Err(Fault::not_served(operation)),
        };
        Ok(Answer::Whole(reply::encode(&value, encoding).into()))
    }

    /// Another stream may well exist, so it is not said to be missing.
    fn check_stream(&self, request: &Request) -> Result<(), Fault> {
        let ours = self.backend.stream();
        let names = [ours.name(), self.backend.log().name()];
        let is_ours = request.stream_name.as_deref().is_none_or(|name| names.contains(&name))
            && request.stream_arn.as_ref().is_none_or(|arn| *arn == ours.arn);
        let other = || Fault::invalid(format_args!("this fanlog serves only {}", ours.arn));
        is_ours.then_some(()).ok_or_else(other)
    }
}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Endpoint").field(&self.backend.stream().arn).finish()
    }
}
