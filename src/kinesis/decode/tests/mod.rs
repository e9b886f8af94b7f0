//! The decoders against other people's: the SDK's for events, and prost for aggregates.

mod aggregates;
mod hostile;
mod spelling;

use std::convert::Infallible;
use std::future::poll_fn;

use aws_sdk_kinesis::config::{BehaviorVersion, Credentials, Region};
use aws_sdk_kinesis::types::{ShardIteratorType, StartingPosition, SubscribeToShardEvent};
use aws_smithy_eventstream::frame::write_message_to;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::event_stream::{Header, HeaderValue, Message as SdkMessage};
use bytes::Bytes;
use proptest::prelude::*;
use spelling::Speller;

use super::Event;
use crate::aws::{CallError, Cause};
use crate::budget::Pool;
use crate::kinesis::events::Events;

/// Frames a payload with the SDK's own encoder, behind headers of every other type.
fn frame(headers: &[(&'static str, &'static str)], payload: &[u8]) -> Vec<u8> {
    let others = [
        HeaderValue::Bool(true),
        HeaderValue::Byte(7),
        HeaderValue::Int16(7),
        HeaderValue::Int32(7),
        HeaderValue::Int64(7),
        HeaderValue::ByteArray(vec![7; 300].into()),
        HeaderValue::Timestamp(aws_smithy_types::DateTime::from_secs(7)),
        HeaderValue::Uuid(7),
    ];
    let others =
        others.into_iter().enumerate().map(|(i, value)| Header::new(format!("x{i}"), value));
    let json = [(":content-type", "application/x-amz-json-1.1")];
    let named = headers
        .iter()
        .chain(&json)
        .map(|&(name, text)| Header::new(name, HeaderValue::String(text.into())));
    let mut bytes = Vec::new();
    write_message_to(
        &SdkMessage::new_from_parts(others.chain(named).collect(), payload.to_vec()),
        &mut bytes,
    )
    .unwrap();
    bytes
}

fn event(kind: &'static str, payload: &[u8]) -> Vec<u8> {
    frame(&[(":message-type", "event"), (":event-type", kind)], payload)
}

fn body(chunks: Vec<Bytes>) -> SdkBody {
    let frames = chunks.into_iter().map(|chunk| Ok::<_, Infallible>(http_body::Frame::data(chunk)));
    SdkBody::from_body_1_x(http_body_util::StreamBody::new(futures_util::stream::iter(frames)))
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(future)
}

/// The pages in `chunks`, and the failure that ended them.
fn ours(chunks: Vec<Bytes>) -> (Vec<Event>, Option<CallError>) {
    let mut events = Events::new(body(chunks), Pool::new(1 << 30), metrics::Counter::noop());
    let mut pages = Vec::new();
    block_on(async {
        loop {
            match poll_fn(|cx| events.poll_next(cx)).await {
                Ok(Some(page)) => pages.push(*page),
                end => return (pages, end.err()),
            }
        }
    })
}

fn the_sdks(bytes: Bytes) -> Vec<SubscribeToShardEvent> {
    #[derive(Debug)]
    struct Canned(Bytes);
    impl HttpConnector for Canned {
        fn call(&self, _: HttpRequest) -> HttpConnectorFuture {
            let response = HttpResponse::new(200.try_into().unwrap(), body(vec![self.0.clone()]));
            HttpConnectorFuture::ready(Ok(response))
        }
    }
    let config = aws_sdk_kinesis::Config::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new("us-east-1"))
        .endpoint_url("http://127.0.0.1:1")
        .credentials_provider(Credentials::new("test", "test", None, None, "test"))
        .http_client(http_client_fn(move |_, _| SharedHttpConnector::new(Canned(bytes.clone()))));
    let start = StartingPosition::builder().r#type(ShardIteratorType::Latest).build().unwrap();
    let request = aws_sdk_kinesis::Client::from_conf(config.build()).subscribe_to_shard();
    let request =
        request.consumer_arn("arn:aws:kinesis:us-east-1:123456789012:stream/s/consumer/c:1");
    block_on(async {
        let mut stream =
            request.shard_id("0").starting_position(start).send().await.unwrap().event_stream;
        let mut events = Vec::new();
        while let Some(event) = stream.recv().await.unwrap() {
            events.extend(event.as_subscribe_to_shard_event().ok().cloned());
        }
        events
    })
}

fn assert_same(page: &Event, event: &SubscribeToShardEvent) {
    let continuation = page.continuation.as_ref().map_or("", |number| number.as_str());
    assert_eq!(continuation, event.continuation_sequence_number());
    assert_eq!(page.behind.unwrap_or_default().as_millis() as i64, event.millis_behind_latest());
    assert_eq!(page.records.len(), event.records().len());
    for (ours, theirs) in page.records.iter().zip(event.records()) {
        assert_eq!(ours.data(), theirs.data().as_ref());
        assert_eq!(ours.digits(), theirs.sequence_number().as_bytes());
        assert_eq!(ours.key(), theirs.partition_key().map(str::as_bytes));
        if let Some(time) = theirs.approximate_arrival_timestamp() {
            // The SDK keeps the float's error, which is under a microsecond.
            assert!(
                (i128::from(ours.arrival().as_millis()) * 1_000_000 - time.as_nanos()).abs() < 1000
            );
        }
    }
    assert_eq!(page.children.len(), event.child_shards().len());
    for (ours, theirs) in page.children.iter().zip(event.child_shards()) {
        assert_eq!(ours.id.as_str(), theirs.shard_id());
        assert!(ours.parents.iter().map(|id| id.as_str()).eq(theirs.parent_shards()));
        let range = theirs.hash_key_range().unwrap();
        assert_eq!(ours.hash_range.low.to_string(), range.starting_hash_key());
        assert_eq!(ours.hash_range.high.to_string(), range.ending_hash_key());
    }
}

proptest! {
    #[test]
    fn any_spelling_in_any_chunks_decodes_as_the_sdk_decodes_it(seed: u64, longest_chunk in 1..5000usize) {
        let mut speller = Speller::new(seed);
        let mut bytes = event("initial-response", b"{}");
        for _ in 0..3 {
            bytes.extend(event("SubscribeToShardEvent", speller.event().as_bytes()));
            bytes.extend(event("AnEventOfTomorrow", b"{}"));
        }
        let (bytes, mut random) = (Bytes::from(bytes), fastrand::Rng::with_seed(seed));
        let mut rest = bytes.clone();
        let cut = || (!rest.is_empty()).then(|| rest.split_to(random.usize(..=longest_chunk).min(rest.len())));
        let ((pages, failure), events) = (ours(std::iter::from_fn(cut).collect()), the_sdks(bytes));
        assert_eq!((failure, pages.len(), events.len()), (None, 3, 3));
        pages.iter().zip(&events).for_each(|(page, event)| assert_same(page, event));
    }
}

#[test]
fn the_number_of_allocations_does_not_grow_with_the_number_of_records() {
    let allocations = |count: usize| {
        let record = r#"{"Data":"\/\/8=","PartitionKey":"a\nb","SequenceNumber":"17","X":[{}]}"#;
        let frame = event(
            "SubscribeToShardEvent",
            format!(r#"{{"Records":[{}]}}"#, vec![record; count].join(",")).as_bytes(),
        );
        allocation_counter::measure(|| assert!(super::Message::decode(&frame).is_ok())).count_total
    };
    // A long buffer has a handle of its own, and a place among the spares when it is dropped.
    assert!(allocations(10_000) <= allocations(1) + 3);
}

#[test]
fn records_with_the_longest_keys_are_decoded_without_doubling_their_buffer() {
    let (key, data) = ("k".repeat(256), "A".repeat(100));
    let record = format!(r#"{{"Data":"{data}","PartitionKey":"{key}","SequenceNumber":"17"}}"#);
    let json = format!(r#"{{"Records":[{}]}}"#, vec![record; 20_000].join(","));
    let decode = || assert_eq!(Event::decode(json.as_bytes()).unwrap().records.len(), 20_000);
    // The counter takes a buffer that changes its size for two.
    assert!(allocation_counter::measure(decode).bytes_max < 2 * json.len() as u64);
}

#[test]
fn arrival_times_keep_their_milliseconds() {
    for (spelling, millis) in
        [("1798186437.001", 1_798_186_437_001), ("1.798186437999E9", 1_798_186_437_999)]
    {
        let json = format!(
            r#"{{"Records":[{{"SequenceNumber":"1","ApproximateArrivalTimestamp":{spelling}}}]}}"#
        );
        let page = Event::decode(json.as_bytes()).unwrap();
        assert_eq!(page.records.iter().next().unwrap().arrival().as_millis(), millis);
    }
}

#[test]
fn half_a_surrogate_pair_in_a_key_does_not_stop_the_shard() {
    let page =
        Event::decode(br#"{"Records":[{"SequenceNumber":"1","PartitionKey":"a\ud83d\u0041"}]}"#)
            .unwrap();
    assert_eq!(page.records.iter().next().unwrap().key(), Some("a\u{fffd}A".as_bytes()));
}

#[test]
fn exceptions_and_errors_in_mid_stream_keep_their_names() {
    let exception = [(":message-type", "exception"), (":exception-type", "KMSDisabledException")];
    let failure = ours(vec![frame(&exception, br#"{"message":"off\u001b[2J"}"#).into()]).1.unwrap();
    assert_eq!(failure.cause, Cause::Kms);
    assert!(failure.to_string().contains(r"KMSDisabledException: off\u{1b}[2J"), "{failure}");

    let error = [(":message-type", "error"), (":error-code", "Oops"), (":error-message", "why")];
    let failure = ours(vec![frame(&error, b"").into()]).1.unwrap();
    assert!(failure.cause == Cause::Transient && failure.to_string().contains("Oops: why"));
}
