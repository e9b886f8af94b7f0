//! Passing each call to what serves it.

use std::sync::Arc;

use aws_smithy_types::body::SdkBody;
use tokio_util::task::AbortOnDropHandle;

use super::backend::Backend;
use super::consumers::Consumers;
use super::fault::Fault;
use super::parked::Parked;
use super::request::{Encoding, Request};
use super::{polling, reply, subscription};
use crate::server::outlet::Outlet;
use crate::status::Warnings;
use crate::wakeups::gathering;
use crate::{Consumer, Error, Result, text};

pub(crate) const NOT_IN_A_FLEET: &str = "--kinesis-listen cannot be used with a lease table, because a \
    client expects every shard at one address; run two whole replicas behind a balancer instead";

pub(in crate::server) struct Endpoint {
    backend: Arc<Backend>,
    consumers: Consumers,
    parked: Arc<Parked>,
}

pub(super) enum Answer {
    Whole(bytes::Bytes),
    /// With its length.
    InPieces(SdkBody, usize),
    Events(SdkBody),
}

impl Endpoint {
    pub fn new(consumer: &Consumer) -> Result<Arc<Self>> {
        let source = consumer.registry().source.clone();
        if source.log.state(|state| !state.has_whole_stream()) {
            return Err(Error::invalid(NOT_IN_A_FLEET));
        }
        let api = source.api.clone().ok_or_else(|| Error::invalid("the consumer is offline"))?;
        Ok(Arc::new(Self {
            backend: Backend::new(source, api, consumer.clients().clone()).into(),
            consumers: Consumers::default(),
            parked: Arc::default(),
        }))
    }

    pub(super) fn warnings(&self) -> Arc<Warnings> {
        self.backend.source().warnings.clone()
    }

    /// Does the work between calls. It never returns.
    pub(super) async fn keep_up(&self) {
        let backend = self.backend.clone();
        let _waking = AbortOnDropHandle::new(tokio::spawn(gathering(async move {
            backend.wakes.pass_on().await
        })));
        self.parked.expire().await;
    }

    /// `poller` is what status calls the client if it polls.
    pub(super) async fn answer(
        &self,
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
        let Self { backend, consumers, parked } = self;
        let stream = backend.stream();
        let value = match operation {
            "DescribeStream" => backend.listings.describe(&request).await?,
            "DescribeStreamSummary" => backend.listings.summarise(consumers.count()).await,
            "ListShards" => backend.listings.list_shards(&request).await?,
            "ListStreams" => backend.listings.list_streams(),
            "RegisterStreamConsumer" => consumers.register(stream, &request)?,
            "DescribeStreamConsumer" => consumers.describe(stream, &request)?,
            "DeregisterStreamConsumer" => consumers.deregister(stream, &request)?,
            "ListStreamConsumers" => consumers.list(stream),
            "GetShardIterator" => polling::get_shard_iterator(backend, request).await?,
            "GetRecords" => {
                let mut page =
                    polling::get_records(backend, parked, request, encoding, poller).await?;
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
                return subscription::subscribe(backend, parked, request).await.map(Answer::Events);
            }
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
        let ours = self.backend.stream();
        let is_ours = request.stream_name.as_ref().is_none_or(|name| name == ours.name())
            && request.stream_arn.as_ref().is_none_or(|arn| *arn == ours.arn);
        let other = || Fault::invalid(format_args!("this fanlog serves only {}", ours.arn));
        is_ours.then_some(()).ok_or_else(other)
    }
}
