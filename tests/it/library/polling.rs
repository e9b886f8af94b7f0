//! Reading with GetRecords.

use std::time::Duration;

use fanlog::sim::Fault;
use fanlog::{Mode, ShardState};
use futures_util::future::join_all;

use super::rig::*;

#[tokio::test]
async fn polling_needs_no_consumer_reads_past_empty_replies_and_keeps_to_five_calls_a_second() {
    let rig = Rig::on(quick().empty_replies(6), 1).await;
    rig.put(FIRST, &["a", "b"]);
    let (consumer, mut cursor) = start(rig.builder().mode(Mode::Polling)).await;
    expect(&mut cursor, &["a", "b"]).await;
    assert_spaced(&rig.calls("GetRecords"), Duration::from_millis(200));
    assert!(rig.stream.consumers().is_empty());
    assert_eq!(consumer.status().shards[0].state, ShardState::Polling);
}

#[tokio::test]
async fn polling_waits_for_two_mebibytes_a_second() {
    let rig = Rig::on(quick().throttle(true), 1).await;
    rig.stream.put("key", padded("large", MIB)).unwrap();
    // The limit counts from when a call is served, however long it was on its way.
    rig.sim.inject(Fault::delay(WINDOW * 3).operation("GetRecords").times(1));
    let (_consumer, mut cursor) = start(rig.builder().mode(Mode::Polling)).await;
    expect(&mut cursor, &["large"]).await;
    rig.expect_no_more(&mut cursor, FIRST).await;
    assert!(rig.calls("GetRecords").iter().all(|call| call.error().is_none()));
}

#[tokio::test]
async fn an_iterator_that_expires_is_replaced() {
    let rig = Rig::on(quick().iterator_life(Duration::from_millis(450)), 1).await;
    let builder = rig.builder().mode(Mode::Polling).poll_interval(Duration::from_millis(600));
    let (_consumer, mut cursor) = start(builder).await;
    rig.expect_no_more(&mut cursor, FIRST).await;
    until(|| {
        rig.calls("GetRecords").iter().any(|it| it.error() == Some("ExpiredIteratorException"))
    })
    .await;
    rig.expect_no_more(&mut cursor, FIRST).await;
}

#[tokio::test]
async fn a_poll_that_keeps_failing_shows_why_and_loses_nothing() {
    let errors = [
        "ProvisionedThroughputExceededException",
        "ExpiredIteratorException",
        "InvalidArgumentException",
        "ResourceNotFoundException",
        "KMSDisabledException",
        "AccessDeniedException",
        "InternalFailureException",
    ];
    join_all(errors.map(async |error| {
        let rig = Rig::new(1).await;
        let (consumer, mut cursor) = start(rig.builder().mode(Mode::Polling)).await;
        rig.expect_no_more(&mut cursor, FIRST).await;
        rig.sim.inject(Fault::error(error).operation("GetRecords"));
        rig.put(FIRST, &["held back"]);
        assert_eq!(
            until_trouble(&consumer, FIRST, error).await.shards[0].state,
            ShardState::Retrying
        );
        rig.sim.clear_faults();
        expect(&mut cursor, &["held back"]).await;
        assert!(until_state(&consumer, FIRST, ShardState::Polling).await.gaps.is_empty());
    }))
    .await;
}

#[tokio::test]
async fn a_directory_can_change_modes_between_runs() {
    let rig = Rig::new(1).await;
    for (run, mode) in [Mode::Polling, Mode::FanOut, Mode::Polling, Mode::FanOut].iter().enumerate()
    {
        rig.put(FIRST, &[&run.to_string()]);
        let (_consumer, mut cursor) = start(rig.builder().mode(*mode)).await;
        let batch = next(&mut cursor).await;
        assert_eq!(texts(&batch), [run.to_string()]);
        let arrival = batch.position().time();
        batch.ack();
        // The next run goes on from a heartbeat.
        until(|| cursor.positions()[0].time() > arrival).await;
    }
}

#[tokio::test]
async fn a_busy_shard_is_polled_at_the_interval_at_its_tip_and_faster_while_it_is_behind() {
    let rig = Rig::on(quick().stream_age(HOUR * 2).empty_replies(4), 1).await;
    rig.put_aged(FIRST, HOUR, "old");
    let interval = Duration::from_secs(15);
    let builder = rig.builder().mode(Mode::Polling);
    let (consumer, mut cursor) = start(builder.clone().poll_interval(interval)).await;
    expect(&mut cursor, &["old"]).await;
    let calls = rig.calls("GetRecords");
    assert!(calls[4].at() - calls[0].at() < interval);
    consumer.shutdown().await.unwrap();

    let (rig, interval) = (Rig::new(1).await, Duration::from_millis(700));
    let _running = start(rig.builder().mode(Mode::Polling).poll_interval(interval)).await;
    until(|| {
        rig.put(FIRST, &["new"]);
        rig.calls("GetRecords").len() >= 7
    })
    .await;
    assert_spaced(&rig.calls("GetRecords"), interval);
}

#[tokio::test]
async fn a_shard_that_has_been_quiet_resumes_by_time_and_loses_nothing() {
    let rig = Rig::on(quick().stream_age(HOUR * 48), 1).await;
    rig.put_aged(FIRST, HOUR * 23, "old");
    let builder = rig.builder().mode(Mode::Polling);
    let (consumer, mut cursor) = start(builder.clone()).await;
    expect(&mut cursor, &["old"]).await;
    until(|| rig.calls("GetRecords").len() > 3).await;
    consumer.shutdown().await.unwrap();
    rig.put(FIRST, &["meanwhile"]);

    let (consumer, mut cursor) = start(builder).await;
    expect(&mut cursor, &["meanwhile"]).await;
    let sought = rig.calls("GetShardIterator").pop().unwrap();
    assert_eq!(sought.starting_position_type(), Some("AT_TIMESTAMP"));
    assert!(consumer.status().gaps.is_empty());
}

#[tokio::test]
async fn a_closed_shard_ends_though_its_last_reply_names_no_children_and_has_a_lag() {
    let rig = Rig::on(quick().lag_at_end(true), 1).await;
    rig.stream.hide_children(true);
    rig.put(FIRST, &["parent"]);
    let [child, _] = rig.stream.split(FIRST).unwrap();
    rig.put(&child, &["child"]);
    let (_consumer, mut cursor) = start(rig.builder().mode(Mode::Polling)).await;
    expect(&mut cursor, &["parent", "child"]).await;
}
