//! The Kinesis API in JSON 1.1: from a request's headers and body to a reply.
//!
//! - Every request is recorded, whether it is served, refused or held up.
//! - Faults come before an operation's own checks, and a refused call changes no stream.
//! - Operations never wait; only injected faults and subscriptions do.

mod consumers;
mod input;
mod listing;
mod poll;
mod put;
mod streams;
mod token;

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::request::Parts;
use serde_json::Value;

use self::input::Input;
use super::Call;
use super::error::{Result, SimError};
use super::fault::Effect;
use super::push::Subscription;
use super::service::Service;

pub(super) enum Reply {
    Json(Vec<u8>),
    Events(Subscription),
}

pub(super) async fn handle(service: &Service, head: &Parts, body: &[u8]) -> Result<Reply> {
    let input = parse(head, body);
    let call = Arc::new(describe(head, input.as_ref().ok()));
    let input = authenticate(head, &call).and(input);
    let effect = input.as_ref().ok().and_then(|_| service.faults.for_call(&call));

    let held_up = matches!(effect, Some(Effect::Delay(_) | Effect::Hang));
    if held_up {
        service.history.push(&call);
    }
    let input = match effect {
        None => input,
        Some(Effect::Error(error)) => Err(error),
        Some(Effect::Hang) => std::future::pending().await,
        Some(Effect::Delay(delay)) => {
            tokio::time::sleep(delay).await;
            input
        }
    };

    let _serving = service.history.serving();
    if !held_up {
        service.history.push(&call);
    }
    input.and_then(|input| dispatch(service, &call, &input)).inspect_err(|error| {
        call.error.get_or_init(|| error.name().to_owned());
    })
}

fn dispatch(service: &Service, call: &Call, input: &Input) -> Result<Reply> {
    if input.dry_run == Some(true) {
        return Err(SimError::new("DryRunOperationException", "DryRun was set; nothing was done."));
    }
    let reply: Value = match call.operation() {
        "SubscribeToShard" => return consumers::subscribe(service, call, input).map(Reply::Events),
        "GetRecords" => return poll::get_records(service, input).map(Reply::Json),
        "GetShardIterator" => poll::get_iterator(service, input),
        "PutRecord" => put::one(service, input),
        "PutRecords" => put::many(service, call, input),
        "CreateStream" => streams::create(service, input),
        "DeleteStream" => streams::delete(service, input),
        "DescribeStream" => streams::describe(service, input),
        "DescribeStreamSummary" => streams::summarize(service, input),
        "IncreaseStreamRetentionPeriod" => streams::increase_retention(service, input),
        "DecreaseStreamRetentionPeriod" => streams::decrease_retention(service, input),
        "UpdateMaxRecordSize" => streams::update_max_record_size(service, input),
        "SplitShard" => streams::split(service, input),
        "MergeShards" => streams::merge(service, input),
        "UpdateShardCount" => streams::update_shard_count(service, input),
        "ListStreams" => streams::list(service, input),
        "ListShards" => listing::list_shards(service, input),
        "RegisterStreamConsumer" => consumers::register(service, input),
        "DeregisterStreamConsumer" => consumers::deregister(service, input),
        "DescribeStreamConsumer" => consumers::describe(service, input),
        "ListStreamConsumers" => consumers::list(service, input),
        other => Err(SimError::new(
            "UnknownOperationException",
            format!("the simulator has no operation {other:?}"),
        )),
    }?;
    Ok(Reply::Json(reply.to_string().into()))
}

fn header<'a>(head: &'a Parts, name: &str) -> Option<&'a str> {
    head.headers.get(name)?.to_str().ok()
}

fn parse(head: &Parts, body: &[u8]) -> Result<Input> {
    let unreadable = |why: String| SimError::new("SerializationException", why);
    if header(head, CONTENT_TYPE.as_str()).is_some_and(|kind| kind.contains("cbor")) {
        return Err(unreadable(
            "the simulator speaks JSON only; give Java -Daws.cborEnabled=false".to_owned(),
        ));
    }
    let body = if body.is_empty() { b"{}" } else { body };
    serde_json::from_slice(body).map_err(|error| unreadable(error.to_string()))
}

fn describe(head: &Parts, input: Option<&Input>) -> Call {
    // The history outlives the request, so it must not keep whatever length a client sent.
    let keep = |text: &str| text[..text.floor_char_boundary(256)].to_owned();
    let target = header(head, "x-amz-target").unwrap_or_default();
    let position = input.map(Input::position);
    let shard_id = input.and_then(|input| {
        let named = input.shard_id.as_ref().or(input.shard_to_split.as_ref());
        let named = named.or(input.shard_to_merge.as_ref());
        named.map(|id| keep(id)).or_else(|| poll::shard_of(input.shard_iterator.as_ref()?))
    });
    Call {
        operation: keep(target.strip_prefix("Kinesis_20131202.").unwrap_or(target)),
        shard_id,
        starting_position_type: position.and_then(|position| position.kind).map(keep),
        starting_sequence_number: position.and_then(|position| position.number).map(keep),
        access_key_id: access_key_id(head).map(keep),
        http2: head.version == http::Version::HTTP_2,
        at: Instant::now(),
        error: OnceLock::new(),
    }
}

fn access_key_id(head: &Parts) -> Option<&str> {
    let fields = header(head, AUTHORIZATION.as_str())?.strip_prefix("AWS4-HMAC-SHA256 ")?;
    let field = |name| fields.split(',').find_map(|field| field.trim().strip_prefix(name));
    field("SignedHeaders=").and(field("Signature="))?;
    field("Credential=")?.split_once('/').map(|(key, _)| key).filter(|key| !key.is_empty())
}

/// Checks that a signature is there, not that it is right.
fn authenticate(head: &Parts, call: &Call) -> Result<()> {
    match (call.access_key_id(), head.headers.contains_key(AUTHORIZATION)) {
        (Some(_), _) => Ok(()),
        (None, true) => Err(SimError::new(
            "IncompleteSignatureException",
            "the Authorization header is not a SigV4 signature",
        )),
        (None, false) => Err(SimError::new(
            "MissingAuthenticationTokenException",
            "sign the request with SigV4; any credentials will do",
        )),
    }
}
