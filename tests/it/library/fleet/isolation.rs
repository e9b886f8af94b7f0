//! What keeps one worker's disk, or one cursor's past, from holding up the fleet.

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
