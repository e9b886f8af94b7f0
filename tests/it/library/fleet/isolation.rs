//! What keeps one worker's disk, or one cursor's past, from holding up the fleet.

use std::sync::Arc;

use fanlog_storage::HookedDisk;

use super::*;
use crate::library::syncing::Brake;

#[tokio::test]
async fn a_worker_whose_disk_hangs_gives_up_its_shards_until_it_answers() {
    let (fleet, dir) = (Fleet::new(2).await, new_dir());
    let (hung, _cursor, brake) = Brake::start(fleet.worker(&dir)).await;
    let (_dir, other, mut cursor) = fleet.join().await;
    until_it_holds(&other, 1).await;
    let shard = until_it_holds(&hung, 1).await.remove(0);
    until_state(&hung, &shard, fanlog::ShardState::Subscribed).await;
    brake.stop();
    fleet.put(&shard, &["a"]);

    expect(&mut cursor, &["a"]).await;
    let status = hung.status();
    assert!(status.log.is_disk_hung() && !status.fleet.unwrap().has_lease);
    drop(brake);
    until_it_holds(&other, 1).await;
    assert!(!hung.status().log.is_disk_hung());
}

#[tokio::test]
async fn a_cursor_at_a_time_has_the_log_start_there_and_one_behind_it_refetches() {
    let fleet = Fleet::new(2).await;
    for shard in [FIRST, SECOND] {
        (0..20).for_each(|_| fleet.put_aged(shard, HOUR * 9, "early"));
        fleet.put_aged(shard, HOUR + Duration::from_secs(30), "early");
    }
    fleet.put(FIRST, &["a", "b"]);
    let dir = new_dir();
    let consumer = fleet.worker(&dir).start().await.unwrap();
    consumer.create_cursor("c", SeekTo::Time(SystemTime::now() - HOUR)).await.unwrap();
    let mut cursor = open(&consumer, "c").await;
    expect(&mut cursor, &["a", "b"]).await;
    fleet.expect_no_more(&mut cursor, SECOND).await;
    assert_eq!(consumer.status().log.records, 3);

    let all = take(&mut open(&consumer, "from-the-start").await, 45).await;
    assert_eq!(all.iter().filter(|text| *text == "early").count(), 42);
    assert_eq!(consumer.status().gaps, []);
}

#[tokio::test]
async fn a_worker_whose_volume_is_full_gives_up_its_shards_until_it_has_room() {
    let (fleet, dir, disk) = (Fleet::new(2).await, new_dir(), HookedDisk::default());
    let (full, _cursor) = start(fleet.worker(&dir).file_system(Arc::new(disk.clone()))).await;
    let (_dir, other, mut cursor) = fleet.join().await;
    until_it_holds(&other, 1).await;
    let shard = until_it_holds(&full, 1).await.remove(0);
    disk.set_full(true);
    fleet.put(&shard, &["a"]);

    expect(&mut cursor, &["a"]).await;
    let status = full.status();
    assert_eq!(status.log.paused.as_deref(), Some("the disk is full"));
    assert!(!status.fleet.unwrap().has_lease);
    disk.set_full(false);
    until_it_holds(&full, 1).await;
}

#[tokio::test]
async fn a_cursor_at_a_time_does_not_have_the_log_read_a_parent_that_closed_long_before() {
    let fleet = Fleet::new(1).await;
    (0..300).for_each(|minute| fleet.put_aged(FIRST, HOUR * 15 - HOUR / 60 * minute, "early"));
    let [child, _] = fleet.stream.split(FIRST).unwrap();
    fleet.put(&child, &["a"]);
    let dir = new_dir();
    let consumer = fleet.worker(&dir).start().await.unwrap();
    consumer.create_cursor("c", SeekTo::Time(SystemTime::now() - HOUR / 60)).await.unwrap();
    expect(&mut open(&consumer, "c").await, &["a"]).await;
    assert_eq!(consumer.status().log.records, 1);
}

#[tokio::test]
async fn cursors_reach_back_beyond_the_fleets_start_across_a_split_and_a_new_disk() {
    let fleet = Fleet::new(1).await;
    ["0", "1"].into_iter().for_each(|text| fleet.put_aged(FIRST, HOUR * 9, text));
    let [child, _] = fleet.stream.split(FIRST).unwrap();
    ["2", "3", "4"].into_iter().for_each(|text| fleet.put_aged(&child, HOUR, text));
    let dir = new_dir();
    let (consumer, mut live) = start(fleet.worker(&dir).start_from(StartFrom::Latest)).await;
    fleet.put(&child, &["5"]);
    expect(&mut live, &["5"]).await;

    let targets = [SeekTo::TrimHorizon, SeekTo::Time(SystemTime::now() - HOUR * 10)];
    for (name, target) in ["horizon", "time"].into_iter().zip(targets) {
        let cursor = consumer.cursor(name).start_from(target).max_batch_records(1);
        assert_eq!(take(&mut cursor.open().await.unwrap(), 3).await, numbers(0..3));
    }
    consumer.shutdown().await.unwrap();

    let dir = new_dir();
    let consumer = fleet.worker(&dir).start().await.unwrap();
    for name in ["horizon", "time"] {
        assert_eq!(take(&mut open(&consumer, name).await, 3).await, numbers(3..6));
    }
    expect(&mut open(&consumer, "new").await, &["5"]).await;
    consumer.seek("new", SeekTo::Time(SystemTime::now() - HOUR * 2)).await.unwrap();
    assert_eq!(take(&mut open(&consumer, "new").await, 4).await, numbers(2..6));
    assert_eq!(consumer.status().gaps, []);
}

#[tokio::test]
async fn trim_horizon_makes_no_gap_in_a_log_whose_start_has_expired_and_that_has_a_hole() {
    let fleet = Fleet::new(1).await;
    fleet.stream.set_retention(HOUR * 48);
    fleet.put(FIRST, &["a"]);
    let (dir, start_time) = (new_dir(), StartFrom::Time(SystemTime::now() - HOUR * 30));
    let (consumer, mut cursor) = start(fleet.worker(&dir).start_from(start_time)).await;
    expect(&mut cursor, &["a"]).await;
    consumer.shutdown().await.unwrap();

    fleet.stream.set_retention(HOUR * 24);
    fleet.put(FIRST, &["b"]);
    let (_dir, consumer, mut cursor) = fleet.join().await;
    expect(&mut cursor, &["b"]).await;
    let oldest = consumer.cursor("oldest").start_from(SeekTo::TrimHorizon);
    expect(&mut oldest.open().await.unwrap(), &["a", "b"]).await;
}

#[tokio::test]
async fn a_cursor_at_the_trim_horizon_that_nobody_reads_pins_no_shard() {
    let (fleet, dir) = (Fleet::new(2).await, new_dir());
    let (first, mut cursor) = start(fleet.worker(&dir).start_from(StartFrom::Latest)).await;
    first.create_cursor("backfill", SeekTo::TrimHorizon).await.unwrap();
    [FIRST, SECOND].into_iter().for_each(|shard| fleet.put(shard, &["a"]));
    expect(&mut cursor, &["a", "a"]).await;
    let (_dir, second, _cursor) = fleet.join().await;
    until_it_holds(&second, 1).await;
}
