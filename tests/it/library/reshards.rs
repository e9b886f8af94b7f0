//! Splits and merges, in both modes.

use fanlog::sim::{Fault, SimulatorBuilder};
use fanlog::{ConsumerBuilder, Mode, ShardState};
use futures_util::future::join_all;

use super::rig::*;

/// Runs `test` in each mode, with a shard's end coming with its last records and after them.
async fn each_way(sim: SimulatorBuilder, shards: usize, test: impl AsyncFn(Rig, ConsumerBuilder)) {
    let ways = [Mode::FanOut, Mode::Polling].map(|mode| [(mode, true), (mode, false)]);
    join_all(ways.concat().into_iter().map(async |(mode, with_records)| {
        let rig = Rig::on(sim.clone().end_with_records(with_records), shards).await;
        // Only a shard's end, or its doubts, may lead to its children.
        let builder = rig.builder().mode(mode).list_shards_every(HOUR);
        test(rig, builder).await;
    }))
    .await;
}

#[tokio::test]
async fn children_start_as_soon_as_their_parent_ends() {
    each_way(quick(), 1, async |rig, builder| {
        let (consumer, mut cursor) = start(builder).await;
        rig.stream.freeze_listing(true);
        rig.put(FIRST, &["parent"]);
        let [left, right] = rig.stream.split(FIRST).unwrap();
        rig.put(&left, &["left"]);
        rig.put(&rig.stream.merge(&left, &right).unwrap(), &["merged"]);
        expect(&mut cursor, &["parent", "left", "merged"]).await;
        assert_eq!(shard(&consumer.status(), FIRST).state, ShardState::Ended);
    })
    .await;
}

#[tokio::test]
async fn a_missing_announcement_and_a_stale_listing_heal() {
    each_way(quick(), 1, async |rig, builder| {
        let (consumer, mut cursor) = start(builder).await;
        rig.stream.hide_children(true);
        rig.stream.freeze_listing(true);
        rig.put(FIRST, &["parent"]);
        rig.put(&rig.stream.split(FIRST).unwrap()[0], &["child"]);
        until_trouble(&consumer, FIRST, "neither a continuation nor child shards").await;
        rig.stream.freeze_listing(false);
        expect(&mut cursor, &["parent", "child"]).await;
    })
    .await;
}

#[tokio::test]
async fn a_listing_that_takes_longer_than_one_call_may_still_settles_a_doubt() {
    each_way(quick().page_size(1), 3, async |rig, builder| {
        drop(start(builder.clone()).await);
        let (_consumer, mut cursor) = start(builder.silence_timeout(WINDOW * 15)).await;
        rig.sim.inject(Fault::delay(WINDOW * 2).operation("ListShards"));
        rig.stream.hide_children(true);
        rig.put(&rig.stream.split(FIRST).unwrap()[0], &["child"]);
        expect(&mut cursor, &["child"]).await;
    })
    .await;
}

#[tokio::test]
async fn ingest_waits_for_both_parents_of_a_merge() {
    each_way(quick(), 2, async |rig, builder| {
        rig.put(SECOND, &["late parent"]);
        let child = rig.stream.merge(FIRST, SECOND).unwrap();
        rig.put(&child, &["child"]);
        rig.sim.inject(Fault::error("InternalFailureException").shard(SECOND));
        let (consumer, mut cursor) = start(builder).await;

        let status = until_state(&consumer, FIRST, ShardState::Ended).await;
        assert_eq!(shard(&status, &child).state, ShardState::Waiting);
        assert!(rig.sim.calls().iter().all(|call| call.shard_id() != Some(&child)));
        rig.sim.clear_faults();
        expect(&mut cursor, &["late parent", "child"]).await;
    })
    .await;
}

#[tokio::test]
async fn a_cursor_acknowledges_both_parents_before_it_gets_the_child() {
    let rig = Rig::new(2).await;
    rig.put(FIRST, &["parent"]);
    rig.put(SECOND, &["parent"]);
    // An empty generation lies in between.
    let [child, _] = rig.stream.split(&rig.stream.merge(FIRST, SECOND).unwrap()).unwrap();
    rig.put(&child, &["child"]);
    let (consumer, mut cursor) = rig.start().await;
    until_logged(&consumer, 3).await;

    let (one, other) = (next(&mut cursor).await, next(&mut cursor).await);
    one.ack();
    assert!(is_idle(&mut cursor));
    let receipt = other.release();
    assert!(is_idle(&mut cursor));
    receipt.ack();
    expect(&mut cursor, &["child"]).await;
}

#[tokio::test]
async fn a_key_stays_in_order_through_reshards_made_while_we_were_down() {
    each_way(quick().page_size(4), 2, async |rig, builder| {
        drop(start(builder.clone()).await);
        for (round, shards) in [3, 2, 1].into_iter().enumerate() {
            rig.stream.put("key", round.to_string()).unwrap();
            rig.stream.update_shard_count(shards).unwrap();
        }
        rig.stream.put("key", "3").unwrap();
        let (consumer, mut cursor) = start(builder).await;
        assert_eq!(take(&mut cursor, 4).await, numbers(0..4));
        assert_eq!(consumer.status().shards.len(), rig.stream.shards().len());
    })
    .await;
}

#[tokio::test]
async fn a_parent_that_expired_before_the_first_start_holds_up_nothing() {
    each_way(quick(), 1, async |rig, builder| {
        rig.put(&rig.stream.split(FIRST).unwrap()[0], &["child"]);
        rig.stream.expire_shard(FIRST).unwrap();
        let (consumer, mut cursor) = start(builder).await;
        expect(&mut cursor, &["child"]).await;
        assert!(consumer.status().gaps.is_empty());
    })
    .await;
}

#[tokio::test]
async fn a_shard_is_forgotten_once_it_has_left_kinesis_and_the_log() {
    let rig = Rig::new(1).await;
    rig.put(FIRST, &["parent"]);
    let [child, _] = rig.stream.split(FIRST).unwrap();
    let builder = rig.builder().max_age(WINDOW).list_shards_every(WINDOW);
    let (consumer, mut cursor) = start(builder.clone()).await;
    until_state(&consumer, FIRST, ShardState::Ended).await;

    rig.stream.expire_shard(FIRST).unwrap();
    let listings = rig.calls("ListShards").len();
    until(|| rig.calls("ListShards").len() > listings + 2).await;
    expect(&mut cursor, &["parent"]).await;
    status_when(&consumer, |status| status.shards.len() == 2).await;
    rig.expect_no_more(&mut cursor, &child).await;

    consumer.shutdown().await.unwrap();
    let (consumer, mut cursor) = start(builder).await;
    rig.expect_no_more(&mut cursor, &child).await;
    assert_eq!((consumer.status().shards.len(), consumer.status().gaps.len()), (2, 0));
}

#[tokio::test]
async fn a_shard_waits_for_its_grandparent_though_its_empty_parent_has_ended() {
    let rig = Rig::new(1).await;
    rig.put(FIRST, &["old"]);
    let [parent, _] = rig.stream.split(FIRST).unwrap();
    let [child, _] = rig.stream.split(&parent).unwrap();
    rig.put(&child, &["new"]);
    rig.sim.inject(Fault::error("InternalFailure").operation(SUBSCRIBE).shard(FIRST));
    let consumer = rig.builder().start().await.unwrap();
    status_when(&consumer, |status| status.shards.len() == 5).await;
    consumer.shutdown().await.unwrap();
    let log = fanlog_storage::Directory::lock(rig.dir.path(), Default::default())
        .unwrap()
        .open()
        .unwrap();
    log.end_shard(&parent.parse().unwrap()).unwrap();
    log.close().unwrap();
    drop(log);

    let (consumer, mut cursor) = rig.start().await;
    let failures = rig.calls(SUBSCRIBE).len();
    until(|| rig.calls(SUBSCRIBE).len() > failures + 2).await;
    let status = consumer.status();
    assert_eq!((shard(&status, &child).state, status.log.records), (ShardState::Waiting, 0));
    rig.sim.clear_faults();
    expect(&mut cursor, &["old", "new"]).await;
}
