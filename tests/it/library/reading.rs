//! From Kinesis to the log: odd records, connections, renewals and sequence numbers.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use fanlog::sim::{Continuation, EarlyRepeat, Fault, Interruption, SimulatorBuilder, Takeover};
use fanlog::{Mode, ShardState, StartFrom};
use futures_util::future::join_all;
use metrics_util::debugging::{DebugValue, DebuggingRecorder};

use super::rig::*;

#[tokio::test]
async fn odd_records_arrive_as_they_were_put() {
    for mode in [Mode::FanOut, Mode::Polling] {
        let rig = Rig::on(quick().sequence_digits(129).exponent_timestamps(true), 1).await;
        let records = [
            (Some("empty"), Vec::new()),
            (None, b"no key".to_vec()),
            (Some("\"ключ\\\n🔑"), (0..=255).collect()),
        ];
        let put = records.clone().map(|(key, data)| rig.stream.put_to(FIRST, key, data).unwrap());
        let (_consumer, mut cursor) = start(rig.builder().mode(mode)).await;

        let batch = next(&mut cursor).await;
        assert_eq!(batch.len(), 3);
        for ((got, (key, data)), stored) in batch.records().zip(&records).zip(&put) {
            assert_eq!((got.partition_key(), got.data()), (*key, &data[..]));
            assert_eq!(got.sequence_number(), stored.sequence_number());
            assert_eq!(got.arrival_time(), stored.arrival_time());
        }
    }
}

#[tokio::test]
async fn every_shard_is_read_whatever_a_connection_carries() {
    let kinds = [(false, true), (true, true), (false, false), (true, false)];
    join_all(kinds.map(|(tls, http2)| async move {
        let rig = Rig::on(quick().tls(tls).http2(http2).page_size(5), 12).await;
        rig.stream.shards().iter().for_each(|shard| rig.put(shard, &[shard]));
        let builder = rig.builder().ca_bundle(rig.sim.ca_pem().unwrap_or_default());
        let (_consumer, mut cursor) = start(builder).await;

        let mut shards = take(&mut cursor, 12).await;
        shards.sort();
        assert_eq!(shards, rig.stream.shards());
        assert_eq!(rig.stream.subscriptions(), shards);
        assert!(rig.calls("ListShards").len() >= 3);
        assert!(!tls || rig.calls(SUBSCRIBE).iter().all(|call| call.is_http2() == http2));
    }))
    .await;
}

#[tokio::test]
async fn a_stream_and_a_consumer_can_be_given_by_name_or_by_arn() {
    let mut rig = Rig::new(1).await;
    rig.put(FIRST, &["a"]);
    let (consumer, mut cursor) = start(rig.builder().consumer_name("ours")).await;
    expect(&mut cursor, &["a"]).await;
    let arn = consumer.status().consumer_arn.unwrap();
    consumer.shutdown().await.unwrap();

    rig.lose_directory();
    let (_consumer, mut cursor) = start(rig.builder_for(rig.stream.arn()).consumer_arn(arn)).await;
    expect(&mut cursor, &["a"]).await;
    assert_eq!(rig.stream.consumers(), ["ours"]);
    assert_eq!(rig.calls("RegisterStreamConsumer").len(), 1);
}

#[tokio::test]
async fn each_directory_keeps_a_consumer_of_its_own() {
    let mut rig = Rig::new(1).await;
    drop(rig.start().await);
    drop(rig.start().await);
    assert_eq!(rig.stream.consumers().len(), 1);
    rig.lose_directory();
    drop(rig.start().await);
    assert_eq!(rig.stream.consumers().len(), 2);
}

#[tokio::test]
async fn renewals_leave_no_gap_and_no_repeat_under_any_reading_of_kinesis() {
    async fn renew(sim: SimulatorBuilder) {
        let rig = Rig::on(sim.event_records(2), 1).await;
        let (consumer, mut cursor) = start(rig.builder().renew_after(WINDOW * 2)).await;
        let mut put = 0;
        while rig.calls(SUBSCRIBE).len() < 5 {
            // Every other subscription is quiet, and is renewed from a heartbeat.
            if rig.calls(SUBSCRIBE).len() % 2 == 1 {
                rig.put(FIRST, &[&put.to_string()]);
                put += 1;
            }
            tokio::time::sleep(WINDOW / 10).await;
        }
        assert_eq!(take(&mut cursor, put).await, numbers(0..put));
        rig.expect_no_more(&mut cursor, FIRST).await;
        assert!(rig.calls(SUBSCRIBE).iter().all(|call| call.error().is_none()));
        // On a busy machine, a short subscription can end before its first event.
        status_when(&consumer, |status| status.shards[0].trouble.is_none()).await;
    }
    let readings = [
        quick(),
        quick().continuation(Continuation::PastLastRecord),
        quick().takeover(Takeover::End),
        quick().early_repeat(EarlyRepeat::FailBoth),
        quick().reopen_at_once(true),
        quick().heartbeat_at_once(false),
        quick().subscription_life(WINDOW * 3 / 2),
    ];
    soon(join_all(readings.map(renew))).await;
}

#[tokio::test]
async fn a_renewal_that_fails_shows_while_the_old_subscription_delivers() {
    let rig = Rig::new(1).await;
    let (consumer, mut cursor) = start(rig.builder().renew_after(WINDOW * 2)).await;
    rig.expect_no_more(&mut cursor, FIRST).await;
    rig.sim.inject(Fault::error("AccessDeniedException").operation(SUBSCRIBE));
    until_trouble(&consumer, FIRST, "AccessDenied").await;

    rig.expect_no_more(&mut cursor, FIRST).await;
    let shard = consumer.status().shards.remove(0);
    assert!(shard.state == ShardState::Subscribed && shard.trouble.is_some(), "{shard:?}");
    rig.sim.clear_faults();
    status_when(&consumer, |status| status.shards[0].trouble.is_none()).await;
}

#[tokio::test]
async fn a_lower_number_is_kept_and_a_higher_one_is_not_stored_twice() {
    for between in ["one event", "two events", "a reconnect", "a restart"] {
        // A heartbeat would tell the next subscription to start above 10003.
        let rig = Rig::on(quick().heartbeat(Duration::MAX).heartbeat_at_once(false), 1).await;
        let numbers = [(); 4].map(|()| rig.stream.reserve_sequence_number(FIRST).unwrap());
        let put = |i: usize| {
            rig.stream.put_numbered(FIRST, &numbers[i - 2], None, format!("1000{i}")).unwrap()
        };
        let (mut consumer, mut cursor) = rig.start().await;
        let _ = (put(2), put(4));
        if between != "one event" {
            until_logged(&consumer, 2).await;
        }
        match between {
            "a reconnect" => assert!(rig.stream.interrupt(FIRST, Interruption::Reset)),
            "a restart" => {
                consumer.shutdown().await.unwrap();
                (consumer, cursor) = rig.start().await;
            }
            _ => {}
        }
        put(3);
        expect(&mut cursor, &["10002", "10004", "10003"]).await;

        // Going on from 10003 brings 10004 again.
        rig.stream.interrupt(FIRST, Interruption::End);
        let _ = (put(5), put(4));
        expect(&mut cursor, &["10005"]).await;
        rig.expect_no_more(&mut cursor, FIRST).await;
        assert_eq!((consumer.status().log.records, consumer.status().gaps.len()), (5, 0));
    }
}

#[tokio::test]
async fn latest_is_fixed_at_the_first_start_for_idle_shards_and_children_too() {
    let rig = Rig::on(quick().heartbeat(Duration::MAX).heartbeat_at_once(false), 2).await;
    rig.put_aged(FIRST, Duration::from_secs(5), "before");
    drop(start(rig.builder().start_from(StartFrom::Latest)).await);
    rig.put(FIRST, &["idle"]);
    let [child, _] = rig.stream.split(SECOND).unwrap();
    rig.put(&child, &["child"]);

    let (_consumer, mut cursor) = start(rig.builder().start_from(StartFrom::Latest)).await;
    expect_in_any_order(&mut cursor, &["idle", "child"]).await;
    assert!(rig.sim.calls().iter().all(|call| call.starting_position_type() != Some("LATEST")));
}

#[tokio::test]
async fn a_start_at_a_time_works_across_generations() {
    for mode in [Mode::FanOut, Mode::Polling] {
        let rig = Rig::new(1).await;
        rig.put_aged(FIRST, HOUR * 5, "too early");
        let [left, right] = rig.stream.split(FIRST).unwrap();
        rig.put_aged(&left, HOUR * 4, "too early");
        rig.put_aged(&left, HOUR * 2, "a");
        rig.put_aged(&rig.stream.merge(&left, &right).unwrap(), HOUR, "b");

        let from = StartFrom::Time(SystemTime::now() - HOUR * 3);
        let (_consumer, mut cursor) = start(rig.builder().mode(mode).start_from(from)).await;
        expect(&mut cursor, &["a", "b"]).await;
    }
}

/// The recorder is this thread's, and so are all of a current-thread runtime's tasks.
#[tokio::test]
async fn what_happens_is_counted() {
    let recorder = DebuggingRecorder::new();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let rig = Rig::on(quick().heartbeat(Duration::MAX).heartbeat_at_once(false), 1).await;
    let low = rig.stream.reserve_sequence_number(FIRST).unwrap();
    rig.put(FIRST, &["a"]);
    rig.stream.put_numbered(FIRST, &low, None, "low").unwrap();
    rig.stream.put("key", [0xf3, 0x89, 0x9a, 0xc2, 1].to_vec()).unwrap();
    rig.put(FIRST, &["b"]);
    let (_consumer, mut cursor) = rig.start().await;
    next(&mut cursor).await.ack_first(3);
    expect(&mut cursor, &["b"]).await;
    rig.stream.interrupt(FIRST, Interruption::UnknownEvent);
    rig.stream.interrupt(FIRST, Interruption::Exception("InternalFailureException".into()));
    rig.expect_no_more(&mut cursor, FIRST).await;

    let snapshot = recorder.snapshotter().snapshot().into_vec().into_iter();
    let values: HashMap<_, _> = snapshot.map(|it| (it.0.key().name().to_owned(), it.3)).collect();
    for (name, count) in [
        ("ingest_records", 5),
        ("ingest_repeats", 1),
        ("ingest_out_of_order", 1),
        ("ingest_false_aggregates", 1),
        ("ingest_unknown_events", 1),
        ("ingest_subscriptions", 2),
        ("ingest_failures", 1),
        ("cursor_delivered_records", 6),
        ("cursor_returned_records", 1),
    ] {
        assert_eq!(values[&format!("fanlog_{name}_total")], DebugValue::Counter(count), "{name}");
    }
    assert!(values.contains_key("fanlog_ingest_lag_seconds"));
}
