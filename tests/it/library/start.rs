//! Starts that fail, and what they leave behind.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use fanlog::sim::Fault;
use fanlog::{Consumer, ConsumerBuilder, ErrorKind, Mode, StartFrom};

use super::rig::*;

fn files(dir: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let mut found = BTreeMap::new();
    for entry in dir.read_dir().unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(files(&path));
        }
        found.insert(path.clone(), std::fs::read(path).ok());
    }
    found
}

/// Gives the error's text.
async fn fails_without_a_trace(rig: &Rig, builder: ConsumerBuilder, kind: ErrorKind) -> String {
    let error = soon(builder.start()).await.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert_eq!(files(rig.dir.path()).into_keys().next(), None, "{error}");
    assert!(rig.stream.consumers().is_empty(), "{error}");
    error.to_string()
}

#[tokio::test]
async fn a_missing_stream_or_consumer_leaves_nothing() {
    let rig = Rig::new(1).await;
    let message = fails_without_a_trace(&rig, rig.builder_for("nope"), ErrorKind::NotFound).await;
    assert!(message.contains("nope") && message.contains("us-east-1"), "{message}");
    let builder = rig.builder().consumer_arn(format!("{}/consumer/gone:1", rig.stream.arn()));
    fails_without_a_trace(&rig, builder, ErrorKind::NotFound).await;
    fails_without_a_trace(&rig, rig.builder().consumer_arn("arn"), ErrorKind::InvalidInput).await;
}

#[tokio::test]
async fn a_denied_operation_is_named_and_leaves_nothing() {
    let rig = Rig::new(2).await;
    for (operation, builder) in [
        ("DescribeStreamSummary", rig.builder()),
        ("ListShards", rig.builder()),
        ("DescribeStreamConsumer", rig.builder()),
        ("RegisterStreamConsumer", rig.builder()),
        (SUBSCRIBE, rig.builder()),
        ("GetShardIterator", rig.builder().mode(Mode::Polling)),
        ("GetRecords", rig.builder().mode(Mode::Polling)),
    ] {
        rig.sim.inject(Fault::error("AccessDeniedException").operation(operation));
        let message = fails_without_a_trace(&rig, builder, ErrorKind::AccessDenied).await;
        assert!(message.contains(&format!("kinesis:{operation}")), "{message}");
        rig.sim.clear_faults();
    }
}

#[tokio::test]
async fn a_refusal_on_one_shard_fails_the_start_if_it_is_the_first_answer() {
    let rig = Rig::new(2).await;
    rig.sim.inject(Fault::hang().operation(SUBSCRIBE).shard(FIRST));
    rig.sim.inject(Fault::error("AccessDeniedException").operation(SUBSCRIBE).shard(SECOND));
    let message = fails_without_a_trace(&rig, rig.builder(), ErrorKind::AccessDenied).await;
    assert!(message.contains("kinesis:SubscribeToShard"), "{message}");
}

#[tokio::test]
async fn a_refusal_on_one_shard_is_retried_once_another_has_answered() {
    let rig = Rig::new(2).await;
    let on_second = |fault: Fault| fault.operation(SUBSCRIBE).shard(SECOND).times(1);
    // This shard's refusal comes at its second call, after the first has timed out.
    rig.sim.inject(on_second(Fault::hang()));
    rig.sim.inject(on_second(Fault::error("AccessDeniedException")));
    let (_consumer, mut cursor) = start(rig.builder().silence_timeout(WINDOW * 30)).await;
    rig.put(SECOND, &["a"]);
    expect(&mut cursor, &["a"]).await;
    let calls = rig.calls(SUBSCRIBE);
    assert!(calls.iter().any(|call| call.error() == Some("AccessDeniedException")), "{calls:?}");
}

#[tokio::test]
async fn a_failed_start_keeps_a_consumer_that_another_process_could_be_using() {
    let rig = Rig::new(1).await;
    rig.sim.inject(Fault::error("AccessDeniedException").operation(SUBSCRIBE));
    rig.builder().consumer_name("shared").start().await.unwrap_err();
    assert_eq!(rig.stream.consumers(), ["shared"]);
}

#[tokio::test]
async fn refused_credentials_a_full_stream_or_an_outage_leave_nothing() {
    let rig = Rig::new(1).await;
    rig.sim.inject(Fault::error("UnrecognizedClientException").times(1));
    fails_without_a_trace(&rig, rig.builder(), ErrorKind::Credentials).await;
    rig.sim.inject(Fault::error("LimitExceededException").operation("RegisterStreamConsumer"));
    let message = fails_without_a_trace(&rig, rig.builder(), ErrorKind::Unavailable).await;
    assert!(message.contains("polling"), "{message}");
    rig.sim.set_outage(true);
    fails_without_a_trace(&rig, rig.builder(), ErrorKind::Unavailable).await;
}

#[tokio::test]
async fn a_bad_setting_leaves_nothing() {
    let rig = Rig::new(1).await;
    let tomorrow = StartFrom::Time(SystemTime::now() + HOUR * 24);
    for (builder, text) in [
        (rig.builder_for("no spaces"), "not a stream"),
        (rig.builder().consumer_name(""), "not a consumer"),
        (rig.builder().max_memory((64 << 20) - 1), "64 MiB"),
        (rig.builder().max_disk(1), "32 MiB"),
        (rig.builder().renew_after(HOUR), "renew-after"),
        (rig.builder().silence_timeout(Duration::MAX), "silence-timeout"),
        (rig.builder().start_from(tomorrow), "future"),
    ] {
        let message = fails_without_a_trace(&rig, builder, ErrorKind::InvalidInput).await;
        assert!(message.contains(text), "{message}");
    }
}

#[tokio::test]
async fn a_directory_that_is_in_use_or_another_streams_is_refused() {
    let rig = Rig::new(1).await;
    let other = rig.sim.create_stream("other", 1).unwrap();
    let (consumer, _) = rig.start().await;
    let second = rig.builder().lock_wait(Duration::ZERO).start().await;
    assert_eq!(second.unwrap_err().kind(), ErrorKind::InUse);
    consumer.shutdown().await.unwrap();

    let segments = rig.dir.path().join("segments");
    let before = files(&segments);
    assert_eq!(rig.builder_for("other").start().await.unwrap_err().kind(), ErrorKind::WrongStream);
    assert!(files(&segments) == before);
    assert!(other.consumers().is_empty());
}

#[tokio::test]
async fn a_stream_that_was_created_again_is_refused_and_the_log_stays_readable() {
    let rig = Rig::new(1).await;
    rig.put(FIRST, &["old"]);
    until_logged(&rig.start().await.0, 1).await;
    rig.sim.delete_stream("s");
    let successor = rig.sim.create_stream("s", 1).unwrap();

    let error = rig.builder().start().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::WrongStream);
    assert!(error.to_string().contains("use a new directory"), "{error}");
    assert!(successor.consumers().is_empty());
    let offline = Consumer::open_offline(rig.dir.path()).await.unwrap();
    expect(&mut open(&offline, "c").await, &["old"]).await;
}

#[tokio::test]
async fn an_existing_log_serves_its_cursors_while_kinesis_is_away() {
    let rig = Rig::on(quick().subscribe_over_http1(false), 1).await;
    rig.put(FIRST, &["a"]);
    until_logged(&rig.start().await.0, 1).await;
    rig.sim.set_outage(true);
    let (consumer, mut cursor) = rig.start().await;
    expect(&mut cursor, &["a"]).await;
    status_when(&consumer, |status| status.trouble.is_some()).await;

    rig.sim.set_outage(false);
    rig.expect_no_more(&mut cursor, FIRST).await;
    status_when(&consumer, |status| status.trouble.is_none()).await;
}

#[tokio::test]
async fn a_first_start_outlasts_throttling_and_a_stream_that_is_not_ready() {
    let rig = Rig::new(1).await;
    for (error, operation) in [
        ("LimitExceededException", "DescribeStreamSummary"),
        ("ResourceInUseException", "ListShards"),
        ("LimitExceededException", "DescribeStreamConsumer"),
    ] {
        rig.sim.inject(Fault::error(error).operation(operation).times(8));
    }
    rig.expect_no_more(&mut rig.start().await.1, FIRST).await;
}

#[tokio::test]
async fn a_service_that_is_slower_than_the_first_deadline_is_reached_by_a_longer_one() {
    let rig = Rig::new(1).await;
    rig.sim.inject(Fault::delay(WINDOW * 15).operation("ListShards"));
    let (_consumer, mut cursor) = start(rig.builder().silence_timeout(WINDOW * 15)).await;
    rig.expect_no_more(&mut cursor, FIRST).await;
}

#[tokio::test]
async fn an_endpoint_without_fan_out_gets_the_advice_to_poll() {
    let rig = Rig::new(1).await;
    rig.sim.inject(Fault::error("UnknownOperationException").operation("DescribeStreamConsumer"));
    let error = fails_without_a_trace(&rig, rig.builder(), ErrorKind::InvalidInput).await;
    assert!(error.contains("--mode polling"), "{error}");
}
