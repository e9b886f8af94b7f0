//! Records that are delivered before they are synced.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use fanlog::{Consumer, ConsumerBuilder, Cursor, Position, WhenFull};
use fanlog_storage::HookedDisk;
use futures_util::FutureExt;

use super::rig::*;

/// While it is stopped, no sync ends. Dropping it lets them go on.
#[derive(Default)]
pub struct Brake(Arc<AtomicBool>);

impl Brake {
    pub async fn start(builder: ConsumerBuilder) -> (Consumer, Cursor, Self) {
        let brake = Self::default();
        let is_stopped = brake.0.clone();
        let disk = HookedDisk::default().before_sync(move || {
            while is_stopped.load(SeqCst) {
                std::thread::sleep(Duration::from_millis(1));
            }
        });
        let (consumer, cursor) = start(builder.file_system(Arc::new(disk))).await;
        (consumer, cursor, brake)
    }

    pub fn stop(&self) {
        self.0.store(true, SeqCst);
    }
}

impl Drop for Brake {
    fn drop(&mut self) {
        self.0.store(false, SeqCst);
    }
}

#[tokio::test]
async fn by_default_a_record_waits_for_no_sync_but_a_flush_a_synced_cursor_and_status_do() {
    let rig = Rig::new(1).await;
    let (consumer, mut cursor, brake) = Brake::start(rig.builder()).await;
    let mut careful = consumer.cursor("careful").unsynced(false).open().await.unwrap();
    brake.stop();
    rig.put(FIRST, &["a", "b"]);
    expect(&mut cursor, &["a", "b"]).await;
    let mut flush = Box::pin(cursor.flush());
    assert!((&mut flush).now_or_never().is_none() && is_idle(&mut careful));
    let log = consumer.status().log;
    assert_eq!((log.records, log.unsynced_records), (2, 2));

    drop(brake);
    soon(flush).await.unwrap();
    assert_eq!(consumer.status().log.unsynced_records, 0);
    expect(&mut careful, &["a", "b"]).await;
}

/// Copies the segments of a log that is not being written.
fn copy_log(from: &Path, to: &Path) {
    std::fs::create_dir(to.join("segments")).unwrap();
    for entry in from.join("segments").read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(entry.path(), to.join("segments").join(entry.file_name())).unwrap();
    }
}

#[tokio::test]
async fn positions_that_a_power_cut_leaves_ahead_of_the_log_cost_no_loss_and_no_repeat() {
    let mut rig = Rig::new(1).await;
    let (consumer, mut cursor) = rig.start().await;
    rig.put(FIRST, &["synced"]);
    expect(&mut cursor, &["synced"]).await;
    consumer.shutdown().await.unwrap();
    let survivor = tempfile::tempdir().unwrap();
    copy_log(rig.dir.path(), survivor.path());

    // The power cut takes a record, the shard's end, its children and half of an aggregate.
    let (consumer, mut cursor, brake) = Brake::start(rig.builder()).await;
    let mut stored = Vec::<Position>::new();
    until_state(&consumer, FIRST, fanlog::ShardState::Subscribed).await;
    rig.put(FIRST, &["parent"]);
    let batch = next(&mut cursor).await;
    stored.push(batch.position());
    brake.stop();
    batch.ack();
    let [child, _] = rig.stream.split(FIRST).unwrap();
    rig.stream.put_to(&child, Some("key"), counting_aggregate(4)).unwrap();
    stored.push(next(&mut cursor).await.get(1).unwrap().position());
    drop(brake);
    consumer.shutdown().await.unwrap();

    rig.dir = survivor;
    rig.sim.inject(fanlog::sim::Fault::error("InternalFailureException").operation(SUBSCRIBE));
    let consumer = rig.builder().start().await.unwrap();
    assert_eq!(consumer.status().log.records, 1);
    let mut cursor = consumer.cursor("c").start_after(stored).open().await.unwrap();
    rig.sim.clear_faults();
    expect(&mut cursor, &["2", "3"]).await;
    rig.expect_no_more(&mut cursor, &child).await;
    assert_eq!(consumer.status().gaps, []);
}

#[tokio::test]
async fn a_cursor_placed_after_an_unsynced_record_gets_a_lower_number_that_follows_it() {
    let rig = Rig::on(quick().heartbeat(Duration::MAX).heartbeat_at_once(false), 1).await;
    rig.put(FIRST, &["first"]);
    let (consumer, mut cursor, brake) = Brake::start(rig.builder()).await;
    expect(&mut cursor, &["first"]).await;
    brake.stop();
    let low = rig.stream.reserve_sequence_number(FIRST).unwrap();
    rig.put(FIRST, &["high"]);
    rig.stream.put_numbered(FIRST, &low, None, "low").unwrap();
    let high = next(&mut cursor).await.get(0).unwrap().position();

    let release = async {
        status_when(&consumer, |it| it.cursors.len() == 2).await;
        drop(brake);
    };
    let (placed, ()) = tokio::join!(consumer.cursor("placed").start_after([high]).open(), release);
    rig.put(FIRST, &["last"]);
    expect(&mut placed.unwrap(), &["low", "last"]).await;
}

#[tokio::test]
async fn a_cursor_can_flush_and_shut_down_with_no_repeat_while_another_has_paused_the_log() {
    const RECORDS: usize = 400;
    let rig = Rig::new(1).await;
    let (consumer, mut cursor) = rig.start().await;
    drop(consumer.cursor("stuck").when_full(WhenFull::Block).open().await.unwrap());
    let mut got = Vec::new();
    for number in 0..RECORDS {
        rig.stream.put_to(FIRST, Some("key"), padded(number, 100_000)).unwrap();
        if consumer.status().log.paused.is_none() {
            tokio::select! {
                biased;
                taken = take(&mut cursor, 1) => got.extend(taken),
                _ = status_when(&consumer, |status| status.log.paused.is_some()) => {}
            }
        }
    }
    status_when(&consumer, |status| status.log.unsynced_records > 10).await;
    while let Some(batch) = cursor.recv().now_or_never() {
        let batch = batch.unwrap().unwrap();
        got.extend(texts(&batch));
        batch.ack();
    }
    soon(cursor.flush()).await.unwrap();
    consumer.shutdown().await.unwrap();

    let (consumer, mut cursor) = rig.start().await;
    consumer.delete_cursor("stuck").await.unwrap();
    got.extend(take(&mut cursor, RECORDS - got.len()).await);
    assert_eq!(got, numbers(0..RECORDS));
}
