//! The smallest memory limit, and long waits for memory.

use fanlog::ShardState;

use super::rig::*;

#[tokio::test]
async fn the_largest_records_on_several_shards_fit_the_smallest_limits() {
    let rig = Rig::new(4).await;
    let (consumer, mut cursor) = start(rig.builder().max_memory(64 << 20)).await;
    let mut stuck = open(&consumer, "stuck").await;
    let shards = rig.stream.shards();
    for shard in &shards {
        rig.stream.put_to(shard, None, padded(shard, 10 * MIB)).unwrap();
    }

    let _held = next(&mut stuck).await;
    for _ in &shards {
        let batch = next(&mut cursor).await;
        assert!(batch.get(0).unwrap().data() == padded(batch.shard_id(), 10 * MIB));
        batch.ack();
    }
    assert!(is_idle(&mut stuck), "its share of memory is out");
}

#[tokio::test]
async fn a_long_pause_drops_the_subscription_and_is_not_taken_for_silence() {
    const COUNT: usize = 60;
    let rig = Rig::new(1).await;
    drop(rig.start().await);
    let builder = rig.builder().max_memory(64 << 20).silence_timeout(WINDOW * 20);
    let (consumer, mut cursor) = start(builder).await;
    for number in 0..COUNT {
        rig.stream.put("key", padded(number, MIB)).unwrap();
    }
    status_when(&consumer, |status| {
        let shard = &status.shards[0];
        let is_dropped = rig.stream.subscriptions().is_empty();
        is_dropped && shard.state == ShardState::Paused && shard.trouble.is_none()
    })
    .await;

    assert_eq!(take(&mut cursor, COUNT).await, numbers(0..COUNT));
    rig.expect_no_more(&mut cursor, FIRST).await;
}
