//! What can go wrong with a subscription, when it is asked for and while it runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use aws_credential_types::credential_fn::provide_credentials_fn;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider, future};
use aws_credential_types::{Credentials, StaticStabilityEligible};
use fanlog::sim::{Fault, Interruption, Takeover};
use fanlog::{ErrorKind, Mode, ShardState, Status};
use futures_util::future::join_all;

use super::rig::*;

const IN_STREAM: [&str; 9] = [
    "ResourceInUseException",
    "InternalFailureException",
    "KMSThrottlingException",
    "KMSDisabledException",
    "KMSInvalidStateException",
    "KMSAccessDeniedException",
    "KMSNotFoundException",
    "KMSOptInRequired",
    "ResourceNotFoundException",
];
const ONLY_AT_REQUEST: [&str; 6] = [
    "LimitExceededException",
    "InvalidArgumentException",
    "AccessDeniedException",
    "DryRunOperationException",
    "ServiceUnavailable",
    "ExpiredTokenException",
];

#[tokio::test]
async fn a_refused_shard_shows_why_retries_at_intervals_and_troubles_no_other() {
    join_all(IN_STREAM.iter().chain(&ONLY_AT_REQUEST).map(async |&error| {
        let rig = Rig::on(quick().heartbeat(WINDOW * 10), 2).await;
        let (consumer, mut cursor) = rig.start().await;
        rig.expect_no_more(&mut cursor, FIRST).await;
        rig.sim.inject(Fault::error(error).operation(SUBSCRIBE).shard(FIRST));
        rig.stream.interrupt(FIRST, Interruption::End);
        rig.put(FIRST, &["held back"]);

        let reason = if error == "ResourceInUseException" { "another process" } else { error };
        let first = until_trouble(&consumer, FIRST, reason).await.shards.remove(0);
        assert_eq!(first.state, ShardState::Retrying);
        let refused = || {
            let calls = rig.calls(SUBSCRIBE).into_iter();
            calls.filter(|call| call.error() == Some(error)).collect::<Vec<_>>()
        };
        until(|| refused().len() >= 6).await;
        assert_spaced(&refused(), WINDOW / 5);
        rig.expect_no_more(&mut cursor, SECOND).await;
        let since = consumer.status().shards.remove(0).trouble.unwrap().since;
        assert_eq!(since, first.trouble.unwrap().since);

        rig.sim.clear_faults();
        expect(&mut cursor, &["held back"]).await;
        let status = until_state(&consumer, FIRST, ShardState::Subscribed).await;
        assert!(status.gaps.is_empty() && status.shards[0].trouble.is_none(), "{error}");
    }))
    .await;
}

#[tokio::test]
async fn a_subscription_that_breaks_is_replaced_without_loss() {
    use Interruption::*;
    let unmodelled = ErrorMessage { code: "Strange".into(), message: "no".into() };
    let others = [unmodelled, Reset, End, CutFrame, BadChecksum, Silence];
    let all = IN_STREAM.map(|name| Exception(name.into())).into_iter().chain(others);
    join_all(all.map(async |interruption| {
        let rig = Rig::new(1).await;
        let silence = if interruption == Silence { WINDOW * 10 } else { HOUR / 12 };
        // The first start is patient, because a new log gives up on a slow Kinesis.
        drop(rig.start().await);
        let (consumer, mut cursor) = start(rig.builder().silence_timeout(silence)).await;
        rig.expect_no_more(&mut cursor, FIRST).await;
        until(|| rig.stream.interrupt(FIRST, interruption.clone())).await;
        rig.put(FIRST, &["a", "b"]);
        expect(&mut cursor, &["a", "b"]).await;
        rig.expect_no_more(&mut cursor, FIRST).await;
        assert!(consumer.status().gaps.is_empty(), "{interruption:?}");
    }))
    .await;
}

#[tokio::test]
async fn reading_goes_on_after_goaway_resets_and_an_outage() {
    let rig = Rig::new(7).await;
    let (consumer, mut cursor) = start(rig.builder().renew_after(WINDOW * 5)).await;
    let mut expect_all = async || {
        rig.stream.shards().iter().for_each(|shard| rig.put(shard, &["x"]));
        expect(&mut cursor, &["x"; 7]).await;
    };
    expect_all().await;

    rig.sim.go_away();
    let calls = rig.calls(SUBSCRIBE).len();
    until(|| rig.calls(SUBSCRIBE).len() >= calls + 7).await;
    expect_all().await;
    rig.sim.drop_connections();
    expect_all().await;

    rig.sim.set_outage(true);
    let is_down = |status: &Status| status.shards.iter().all(|it| it.state == ShardState::Retrying);
    status_when(&consumer, is_down).await;
    until_trouble(&consumer, FIRST, "cannot connect").await;
    rig.sim.set_outage(false);
    expect_all().await;
}

#[tokio::test]
async fn a_call_that_is_never_answered_is_given_up() {
    let operations = [
        (Mode::FanOut, "ListShards"),
        (Mode::FanOut, "DescribeStreamConsumer"),
        (Mode::FanOut, SUBSCRIBE),
        (Mode::Polling, "GetShardIterator"),
        (Mode::Polling, "GetRecords"),
    ];
    join_all(operations.map(async |(mode, operation)| {
        let rig = Rig::new(1).await;
        drop(rig.start().await);
        rig.sim.inject(Fault::hang().operation(operation).times(1));
        let (_consumer, mut cursor) =
            start(rig.builder().mode(mode).silence_timeout(WINDOW * 10)).await;
        rig.expect_no_more(&mut cursor, FIRST).await;
    }))
    .await;
}

#[tokio::test]
async fn a_replay_after_a_refused_position_ends_though_it_outlasts_a_subscription() {
    let rig = Rig::on(quick().throttle(true).event_records(1).subscription_life(WINDOW), 1).await;
    // At 2 MiB/s a subscription carries two of these.
    (0..8).for_each(|i| drop(rig.stream.put("key", padded(i, 128 << 10)).unwrap()));
    let (_consumer, mut cursor) = rig.start().await;
    assert_eq!(take(&mut cursor, 8).await, numbers(0..8));

    rig.sim.inject(Fault::error("InvalidArgumentException").operation(SUBSCRIBE).times(1));
    until(|| rig.calls(SUBSCRIBE).iter().any(|it| it.error() == Some("InvalidArgumentException")))
        .await;
    rig.expect_no_more(&mut cursor, FIRST).await;
}

#[tokio::test]
async fn credentials_that_have_expired_are_loaded_again() {
    #[derive(Debug)]
    struct Rotating(Arc<AtomicBool>);

    impl ProvideCredentials for Rotating {
        fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
        where
            Self: 'a,
        {
            let key = if self.0.load(Relaxed) { "new" } else { "old" };
            let credentials = Credentials::new(key, key, None, None, "test");
            future::ProvideCredentials::ready(Ok(credentials))
        }
    }

    let (rig, rotated) = (Rig::new(1).await, Arc::new(AtomicBool::new(false)));
    let provider = SharedCredentialsProvider::new(Rotating(rotated.clone()));
    let config = rig.sim.sdk_config().into_builder().credentials_provider(provider).build();
    let (consumer, mut cursor) = start(rig.builder().aws_config(&config)).await;
    rig.sim.inject(Fault::error("ExpiredTokenException").access_key("old"));
    rig.sim.drop_connections();
    until_trouble(&consumer, FIRST, "ExpiredToken").await;
    rotated.store(true, Relaxed);
    rig.expect_no_more(&mut cursor, FIRST).await;
}

#[tokio::test]
async fn a_role_keeps_its_last_credentials_while_their_source_hangs() {
    let has_answered = Arc::new(AtomicBool::new(false));
    let source = provide_credentials_fn(move || {
        let hangs = has_answered.swap(true, Relaxed);
        async move {
            if hangs {
                std::future::pending::<()>().await;
            }
            // So soon that they are due for renewal at once.
            let expiry = SystemTime::now() + WINDOW * 50;
            let mut credentials = Credentials::new("key", "key", None, Some(expiry), "test");
            // The SDK marks those of an instance, a container and STS in this way.
            credentials.set_property(StaticStabilityEligible::default());
            Ok(credentials)
        }
    });
    let rig = Rig::new(1).await;
    drop(rig.start().await);
    let provider = SharedCredentialsProvider::new(source);
    let config = rig.sim.sdk_config().into_builder().credentials_provider(provider).build();
    let (_consumer, mut cursor) =
        start(rig.builder().aws_config(&config).silence_timeout(WINDOW * 20)).await;
    rig.expect_no_more(&mut cursor, FIRST).await;
}

#[tokio::test]
async fn our_deleted_consumer_is_registered_again_and_ends_no_shard() {
    let rig = Rig::new(2).await;
    let (consumer, mut cursor) = start(rig.builder().consumer_name("ours")).await;
    assert!(rig.stream.deregister("ours"));
    rig.expect_no_more(&mut cursor, FIRST).await;
    rig.expect_no_more(&mut cursor, SECOND).await;
    assert_eq!(rig.stream.consumers(), ["ours"]);
    assert!(consumer.status().gaps.is_empty());
}

#[tokio::test]
async fn a_deleted_consumer_that_is_not_ours_stops_ingest() {
    let mut rig = Rig::new(1).await;
    let arn = start(rig.builder().consumer_name("theirs")).await.0.status().consumer_arn.unwrap();
    rig.lose_directory();
    rig.put(FIRST, &["a"]);
    let (consumer, mut cursor) = start(rig.builder().consumer_arn(arn)).await;
    until_logged(&consumer, 1).await;
    rig.stream.deregister("theirs");

    assert_eq!(soon(consumer.stopped()).await.unwrap_err().kind(), ErrorKind::NotFound);
    expect(&mut cursor, &["a"]).await;
    assert_eq!(soon(cursor.recv()).await.unwrap_err().kind(), ErrorKind::NotFound);
    assert!(rig.stream.consumers().is_empty());
}

#[tokio::test]
async fn a_stream_that_is_deleted_or_created_again_stops_ingest() {
    let ways = [Mode::FanOut, Mode::Polling].map(|mode| [(mode, true), (mode, false)]);
    join_all(ways.concat().into_iter().map(async |(mode, again)| {
        // Short numbers do not tell one stream's records from the other's.
        let rig = Rig::on(quick().sequence_digits(3), 1).await;
        let (consumer, mut cursor) = start(rig.builder().mode(mode)).await;
        rig.expect_no_more(&mut cursor, FIRST).await;
        rig.sim.delete_stream("s");
        if again {
            let successor = rig.sim.create_stream("s", 1).unwrap();
            (0..100).for_each(|_| drop(successor.put("key", "foreign")));
        }
        let kind = if again { ErrorKind::WrongStream } else { ErrorKind::NotFound };
        assert_eq!(soon(cursor.recv()).await.unwrap_err().kind(), kind);
        let status = consumer.status();
        assert!(status.trouble.is_some() && status.shards[0].state == ShardState::Stopped);
    }))
    .await;
}

#[tokio::test]
async fn a_rival_is_named_and_not_fought_in_a_tight_loop() {
    // A quiet takeover shows only as a refusal within the window, so that has to be long enough.
    let window = WINDOW * 3;
    join_all([Takeover::Exception, Takeover::End].map(async |takeover| {
        let mut rig = Rig::on(quick().takeover(takeover).takeover_window(window), 1).await;
        let builder = |rig: &Rig| rig.builder().consumer_name("shared").takeover_window(window);
        let (one, mut cursor) = start(builder(&rig)).await;
        let _kept = std::mem::replace(&mut rig.dir, tempfile::tempdir().unwrap());
        let (other, _) = start(builder(&rig)).await;

        let names_it = |status: Status| {
            status.shards[0]
                .trouble
                .as_ref()
                .is_some_and(|it| it.reason.contains("another process"))
        };
        until(|| names_it(one.status()) || names_it(other.status())).await;
        until(|| rig.calls(SUBSCRIBE).len() >= 8).await;
        assert_spaced(&rig.calls(SUBSCRIBE), window / 10);
        other.shutdown().await.unwrap();
        rig.expect_no_more(&mut cursor, FIRST).await;
        one.shutdown().await.unwrap();
    }))
    .await;
}
