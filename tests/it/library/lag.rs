//! Lag in time, and the time left before records expire.

use std::time::Duration;

use fanlog::{Consumer, Status};

use super::rig::{FIRST, HOUR, Rig, SECOND, open, status_when};

/// The cursor's lag and time left, to the nearest hour.
fn hours(status: &Status, name: &str) -> [Option<u64>; 2] {
    let cursor = status.cursors.iter().find(|cursor| cursor.name == name).unwrap();
    [cursor.lag_ms, cursor.expires_in_ms].map(|ms| Some((ms? + 1_800_000) / 3_600_000))
}

#[tokio::test]
async fn a_cursors_lag_is_the_age_of_its_oldest_unread_record_in_memory_or_on_disk() {
    let rig = Rig::new(2).await;
    rig.put_aged(FIRST, 9 * HOUR, "read by one");
    let consumer = rig.builder().start().await.unwrap();
    drop(open(&consumer, "none").await);
    let mut one = open(&consumer, "one").await;
    one.recv().await.unwrap().unwrap().ack();
    let status = consumer.status();
    assert_eq!(hours(&status, "one"), [Some(0), None]);

    rig.put_aged(FIRST, 2 * HOUR, "long after the position");
    rig.put_aged(SECOND, 4 * HOUR, "in a shard with no position");
    let status = status_when(&consumer, |status| status.log.records == 3).await;
    assert_eq!(hours(&status, "one"), [Some(4), Some(20)]);
    assert_eq!(hours(&status, "none"), [Some(9), Some(15)]);
    assert_eq!(status.log.pinned_by.as_deref(), Some("none"));
    consumer.shutdown().await.unwrap();

    let offline = Consumer::open_offline(rig.dir.path()).await.unwrap();
    assert_eq!(hours(&offline.status(), "one"), [None, None]);
    assert_eq!(hours(&offline.full_status().await, "one"), [Some(4), Some(20)]);
}

#[tokio::test]
async fn the_lag_of_a_shard_that_is_not_being_read_grows_with_the_clock() {
    let rig = Rig::new(1).await;
    let consumer = rig.builder().start().await.unwrap();
    status_when(&consumer, |status| status.shards[0].delivering).await;
    rig.sim.set_outage(true);
    let status = status_when(&consumer, |status| status.log.lag_ms > Some(1000)).await;
    let left = Duration::from_millis(status.log.expires_in_ms.unwrap());
    assert!(left < 24 * HOUR && left > 23 * HOUR, "{status:?}");
}
