//! Subscriptions.

use std::time::SystemTime;

use fanlog::sim::{Continuation, EarlyRepeat, Takeover, TrimmedStart};

use super::*;

#[tokio::test]
async fn a_put_wakes_the_subscription() {
    let rig = Rig::new(quick().exponent_timestamps(true), 1).await;
    rig.put("before");
    let mut events = rig.subscribe(SHARD, start("LATEST", None)).await.unwrap();
    let stored = rig.stream.put("a \"key\" é", "after").unwrap();

    let event = events.event().await;
    assert_eq!(texts(&event.records), ["after"]);
    let record = &event.records[0];
    assert_eq!(record.partition_key(), Some("a \"key\" é"));
    assert_eq!(record.sequence_number, stored.sequence_number());
    assert_eq!(record.sequence_number.len(), 56);
    let expected = aws_smithy_types::DateTime::from(stored.arrival_time()).as_secs_f64();
    assert!((record.approximate_arrival_timestamp.unwrap().as_secs_f64() - expected).abs() < 5e-4);

    assert_eq!(rig.stream.subscriptions(), [SHARD]);
    drop(events);
    until(|| rig.stream.subscriptions().is_empty()).await;
}

#[tokio::test]
async fn heartbeats_advance_a_continuation_that_can_be_resumed() {
    let rig = Rig::new(quick().heartbeat(Duration::from_millis(5)).sequence_digits(129), 1).await;
    let mut events = rig.subscribe(SHARD, oldest()).await.unwrap();
    let first = events.event().await.continuation_sequence_number;
    let second = events.event().await.continuation_sequence_number;
    assert!(first < second && second.len() == 129);
    rig.put("later");
    assert_eq!(texts(&rig.first_event(at(&second)).await.records), ["later"]);
}

#[tokio::test]
async fn resuming_at_a_continuation_repeats_a_record_under_one_reading_only() {
    for (reading, next) in [(Continuation::AtLastRecord, "a"), (Continuation::PastLastRecord, "b")]
    {
        let rig = Rig::new(quick().continuation(reading).event_records(1), 1).await;
        rig.put("a");
        rig.put("b");
        let event = rig.first_event(oldest()).await;
        assert!(event.millis_behind_latest > 0);
        let number = &event.continuation_sequence_number;
        assert_eq!(texts(&rig.first_event(at(number)).await.records), [next]);
        let after = rig.first_event(start("AFTER_SEQUENCE_NUMBER", Some(number))).await;
        assert_eq!((texts(&after.records), after.millis_behind_latest), (vec!["b"], 0));
    }
}

#[tokio::test]
async fn a_start_goes_by_storage_order_when_numbers_or_times_do_not() {
    let rig = Rig::new(quick(), 1).await;
    let now = SystemTime::now();
    rig.stream.put_at(SHARD, now - DAY / 2, None, "a").unwrap();
    let low = rig.stream.reserve_sequence_number(SHARD).unwrap();
    rig.put("b");
    rig.stream.put_numbered(SHARD, &low, None, "c").unwrap();
    rig.stream.put_at(SHARD, now - DAY / 2, None, "d").unwrap();

    assert_eq!(texts(&rig.first_event(at(&low)).await.records), ["b", "c", "d"]);
    let mut since = start("AT_TIMESTAMP", None);
    since.timestamp = Some((now - DAY / 4).into());
    assert_eq!(texts(&rig.first_event(since).await.records), ["b", "c", "d"]);
}

#[tokio::test]
async fn a_start_in_the_future_is_refused() {
    let rig = Rig::new(quick(), 1).await;
    let mut tomorrow = start("AT_TIMESTAMP", None);
    tomorrow.timestamp = Some((SystemTime::now() + DAY).into());
    assert_eq!(rig.subscribe(SHARD, tomorrow).await.unwrap_err(), "InvalidArgumentException");
}

#[tokio::test]
async fn a_subscription_ends_cleanly_when_its_life_is_over() {
    let rig = Rig::new(quick().subscription_life(Duration::from_millis(20)), 1).await;
    assert_eq!(rig.subscribe(SHARD, oldest()).await.unwrap().next().await, Ok(None));
}

#[tokio::test]
async fn an_early_repeat_is_refused_or_fails_both() {
    let rig = Rig::new(quick().takeover_window(DAY), 1).await;
    let mut first = rig.subscribe(SHARD, oldest()).await.unwrap();
    assert_eq!(rig.subscribe(SHARD, oldest()).await.unwrap_err(), "ResourceInUseException");
    rig.put("a");
    assert_eq!(texts(&first.event().await.records), ["a"]);

    let rig = Rig::new(quick().takeover_window(DAY).early_repeat(EarlyRepeat::FailBoth), 1).await;
    let mut first = rig.subscribe(SHARD, oldest()).await.unwrap();
    rig.subscribe(SHARD, oldest()).await.unwrap().fails_with("ResourceInUse").await;
    first.fails_with("ResourceInUse").await;
}

#[tokio::test]
async fn reopening_at_once_depends_on_the_reading_and_the_call_rate() {
    for (allowed, interval, refusal) in [
        (false, Duration::ZERO, Some("ResourceInUseException")),
        (true, DAY, Some("LimitExceededException")),
        (true, Duration::ZERO, None),
    ] {
        let builder = quick().takeover_window(DAY).reopen_at_once(allowed);
        let rig = Rig::new(builder.subscribe_interval(interval), 1).await;
        drop(rig.subscribe(SHARD, oldest()).await.unwrap());
        until(|| rig.stream.subscriptions().is_empty()).await;
        assert_eq!(rig.subscribe(SHARD, oldest()).await.err().as_deref(), refusal);
    }
}

#[tokio::test]
async fn a_later_call_takes_over() {
    for reading in [Takeover::Exception, Takeover::End] {
        let rig = Rig::new(quick().takeover(reading), 1).await;
        let mut old = rig.subscribe(SHARD, oldest()).await.unwrap();
        let mut new = rig.subscribe(SHARD, oldest()).await.unwrap();
        rig.put("a");
        assert_eq!(texts(&new.event().await.records), ["a"]);
        match reading {
            Takeover::Exception => old.fails_with("ResourceInUse").await,
            _ => assert_eq!(old.next().await, Ok(None)),
        }
    }
}

#[tokio::test]
async fn a_closed_shard_ends_with_its_children_unless_they_are_hidden() {
    let rig = Rig::new(quick(), 2).await;
    let mut live = rig.subscribe(SHARD, start("LATEST", None)).await.unwrap();
    let parents = rig.stream.open_shards();
    rig.put("last");
    let child = rig.stream.merge(&parents[0], &parents[1]).unwrap();

    let end = live.event().await;
    assert_eq!((texts(&end.records), &*end.continuation_sequence_number), (vec!["last"], ""));
    assert_eq!(end.child_shards()[0].shard_id, child);
    assert_eq!(end.child_shards()[0].parent_shards, parents);
    assert_eq!(live.next().await, Ok(None));

    rig.stream.hide_children(true);
    let end = rig.first_event(start("LATEST", None)).await;
    assert!(end.records.is_empty() && end.child_shards().is_empty());
    assert_eq!(end.continuation_sequence_number, "");
}

#[tokio::test]
async fn an_event_stops_at_a_mebibyte_but_holds_one_record_of_any_size() {
    let rig = Rig::new(quick(), 1).await;
    for kib in [400, 400, 400, 1500] {
        rig.stream.put("key", vec![0; kib << 10]).unwrap();
    }
    let mut events = rig.subscribe(SHARD, oldest()).await.unwrap();
    for count in [2, 1, 1] {
        assert_eq!(events.event().await.records.len(), count);
    }
}

#[tokio::test]
async fn a_throttled_subscription_still_delivers_everything() {
    let rig = Rig::new(quick().throttle(true).event_records(1), 1).await;
    let mut events = rig.subscribe(SHARD, oldest()).await.unwrap();
    for _ in 0..3 {
        rig.stream.put("key", vec![0; 16 << 10]).unwrap();
        assert_eq!(events.event().await.records.len(), 1);
    }
}

#[tokio::test]
async fn numbers_from_another_shard_or_an_earlier_stream_are_invalid() {
    let mut rig = Rig::new(quick(), 2).await;
    let number = rig.put("a");
    let other = &rig.stream.open_shards()[1];
    assert_eq!(rig.subscribe(other, at(&number)).await.unwrap_err(), "InvalidArgumentException");

    let mut events = rig.subscribe(other, oldest()).await.unwrap();
    assert!(rig.sim.delete_stream("s"));
    events.fails_with("ResourceNotFound").await;
    assert!(rig.stream.put("key", "late").is_err());

    rig.stream = rig.sim.create_stream("s", 2).unwrap();
    rig.consumer = rig.register("c").await.unwrap();
    (0..20).for_each(|_| drop(rig.put("b")));
    assert_eq!(rig.subscribe(SHARD, at(&number)).await.unwrap_err(), "InvalidArgumentException");
}

#[tokio::test]
async fn a_trimmed_start_slides_or_is_refused() {
    for reading in [TrimmedStart::TrimHorizon, TrimmedStart::InvalidArgument] {
        let rig = Rig::new(quick().trimmed_start(reading), 1).await;
        let gone = rig.put("gone");
        rig.stream.age(DAY * 2 / 3);
        rig.put("kept");
        rig.stream.age(DAY * 2 / 3);
        match rig.subscribe(SHARD, at(&gone)).await {
            Ok(mut events) => {
                assert_eq!(reading, TrimmedStart::TrimHorizon);
                let records = events.event().await.records;
                assert_eq!(texts(&records), ["kept"]);
                let arrival = records[0].approximate_arrival_timestamp.unwrap();
                assert!(arrival < (SystemTime::now() - DAY / 2).into());
            }
            Err(code) => assert_eq!(
                (reading, &*code),
                (TrimmedStart::InvalidArgument, "InvalidArgumentException")
            ),
        }
    }
}

#[tokio::test]
async fn a_full_stream_drops_its_oldest_records_across_shards() {
    let rig = Rig::new(quick().max_stream_bytes(30_000), 2).await;
    let other = &rig.stream.open_shards()[1];
    rig.put("oldest");
    for _ in 0..3 {
        rig.stream.put_to(other, None, vec![0; 10_000]).unwrap();
    }
    rig.put("newest");
    assert_eq!(texts(&rig.first_event(oldest()).await.records), ["newest"]);
    assert_eq!(rig.subscribe(other, oldest()).await.unwrap().event().await.records.len(), 2);
}
