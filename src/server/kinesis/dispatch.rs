//! Finding the stream that a call is for.

use serde_json::{Value, json};

use super::fault::Fault;
use super::listing::summary;
use super::position::identity;
use super::request::Request;
use crate::server::caller::Caller;
use crate::server::streams::{Served, Streams};

/// A call has the stream's name or ARN, or else something that the endpoint has given out for it.
pub(super) fn find(streams: &Streams, request: &Request) -> Result<Served, Fault> {
    let arn = request.consumer_arn.as_deref().map(|arn| arn.split("/consumer/").next());
    let given = request.shard_iterator.as_ref().or(request.next_token.as_ref());
    let found = match (arn.flatten().or(request.stream_arn.as_deref()), &request.stream_name) {
        (Some(arn), _) => streams.first_that(|it| it.holders.consumer.stream().arn == arn),
        (None, Some(name)) => match streams.get(name) {
            // Another stream that has this name in Kinesis must not answer for it meanwhile.
            None if streams.list().contains_key(name) => None,
            None => by_name_in_kinesis(streams, name)?,
            found => found,
        },
        (None, None) => given
            .and_then(|text| text.split('/').nth(1))
            .and_then(|of| streams.first_that(|it| identity(it.holders.consumer.stream()) == of)),
    };
    // One stream has its own refusals.
    if let Some(served) = found.or_else(|| streams.only()) {
        return Ok(served);
    }
    // KCL would take "not found" for a shard's end, and the stream may well exist.
    Err(match streams.absence(None) {
        Some(why) => Fault::unavailable(why),
        None if request.shard_iterator.is_some() => {
            Fault::new("ExpiredIteratorException", "fanlog did not give this iterator")
        }
        None => Fault::invalid("this fanlog does not serve that stream; ListStreams shows its own"),
    })
}

fn by_name_in_kinesis(streams: &Streams, name: &str) -> Result<Option<Served>, Fault> {
    let mut alike =
        streams.all().into_iter().filter(|it| it.holders.consumer.stream().name() == name);
    match (alike.next(), alike.next()) {
        (only, None) => Ok(only),
        _ => Err(Fault::invalid(format_args!("several streams are called {name}; give an ARN"))),
    }
}

/// Those that the caller may read.
pub(super) fn list_streams(streams: &Streams, caller: &Caller) -> Value {
    let may_read = |it: &Served| caller.clone().within(Some(it.scope.clone())).may_read_stream();
    let summaries = streams.all().into_iter().filter(may_read);
    let summaries =
        Vec::from_iter(summaries.map(|it| summary(&it.holders.consumer.registry().source)));
    let names = Vec::from_iter(summaries.iter().map(|it| &it["StreamName"]));
    json!({ "StreamNames": names, "StreamSummaries": summaries, "HasMoreStreams": false })
}
