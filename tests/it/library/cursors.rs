//! Cursors, batches and acknowledgements.

use fanlog::{Consumer, ErrorKind};
use futures_util::{FutureExt, StreamExt};

use super::rig::*;

/// A consumer whose log has these records, all from one event.
async fn holding(texts: &[&str]) -> (Rig, Consumer, fanlog::Cursor) {
    let rig = Rig::new(1).await;
    rig.put(FIRST, texts);
    let (consumer, cursor) = rig.start().await;
    until_logged(&consumer, texts.len() as u64).await;
    (rig, consumer, cursor)
}

#[tokio::test]
async fn a_stuck_cursor_holds_up_no_other() {
    let (rig, consumer, mut stuck) = holding(&["a"]).await;
    let held = next(&mut stuck).await;
    rig.put(FIRST, &["b"]);
    expect(&mut open(&consumer, "other").await, &["a", "b"]).await;

    let lags: Vec<_> = consumer.status().cursors.iter().map(|it| it.lag_records).collect();
    assert_eq!(lags, [2, 0]);
    held.ack();
    expect(&mut stuck, &["b"]).await;
}

#[tokio::test]
async fn only_what_was_not_acknowledged_comes_after_a_restart() {
    let (rig, consumer, mut cursor) = holding(&["a", "b", "c"]).await;
    next(&mut cursor).await.ack_first(1);
    let _unacknowledged = next(&mut cursor).await.release();
    consumer.shutdown().await.unwrap();

    let (_consumer, mut cursor) = rig.start().await;
    expect(&mut cursor, &["b", "c"]).await;
    rig.expect_no_more(&mut cursor, FIRST).await;
}

#[tokio::test]
async fn what_is_dropped_or_left_of_a_batch_comes_again() {
    let (_rig, _consumer, mut cursor) = holding(&["a", "b", "c"]).await;
    drop(next(&mut cursor).await);
    next(&mut cursor).await.ack_first(0);
    let batch = next(&mut cursor).await;
    assert_eq!(texts(&batch), ["a", "b", "c"]);
    batch.ack_first(2);
    expect(&mut cursor, &["c"]).await;
}

#[tokio::test]
async fn a_receipt_acknowledges_all_before_it_and_never_goes_back() {
    let (_rig, consumer, _) = holding(&["a", "b", "c"]).await;
    let mut cursor = consumer.cursor("c").max_batch_records(1).open().await.unwrap();
    let a = next(&mut cursor).await.release();
    let b = next(&mut cursor).await.release();
    assert!(cursor.positions().is_empty());
    b.ack();
    a.ack();
    drop(cursor);
    expect(&mut open(&consumer, "c").await, &["c"]).await;
}

#[tokio::test]
async fn each_shard_has_one_batch_out() {
    let rig = Rig::new(2).await;
    rig.put(FIRST, &["a", "b"]);
    rig.put(SECOND, &["a", "b"]);
    let (consumer, _) = rig.start().await;
    until_logged(&consumer, 4).await;
    let mut cursor = consumer.cursor("c").max_batch_bytes(1).open().await.unwrap();

    let (one, other) = (next(&mut cursor).await, next(&mut cursor).await);
    assert_ne!(one.shard_id(), other.shard_id());
    assert!(is_idle(&mut cursor));
    let shard = one.shard_id().to_owned();
    tokio::spawn(async { one.ack() });
    let batch = next(&mut cursor).await;
    assert_eq!((batch.shard_id(), texts(&batch)), (&*shard, vec!["b".into()]));
}

#[tokio::test]
async fn cancelling_recv_loses_nothing() {
    let (rig, consumer, _) = holding(&["on disk"]).await;
    consumer.shutdown().await.unwrap();
    let (_consumer, mut cursor) = rig.start().await;
    rig.put(FIRST, &["at the tip"]);

    let mut taken = Vec::new();
    until(|| {
        if let Some(batch) = cursor.recv().now_or_never() {
            let batch = batch.unwrap().unwrap();
            taken.extend(texts(&batch));
            batch.ack();
        }
        taken.len() >= 2
    })
    .await;
    assert_eq!(taken, ["on disk", "at the tip"]);
}

#[tokio::test]
async fn a_cursor_is_a_stream_that_ends_with_an_offline_log() {
    let (rig, consumer, _) = holding(&["a", "b"]).await;
    consumer.shutdown().await.unwrap();
    let Rig { sim, dir, .. } = rig;
    sim.shutdown().await;

    let offline = Consumer::open_offline(dir.path()).await.unwrap();
    let cursor = offline.cursor("c").max_batch_records(1).open().await.unwrap();
    let batches = cursor.map(Result::unwrap).map(|batch| (texts(&batch), batch.ack()).0);
    assert_eq!(soon(batches.concat()).await, ["a", "b"]);
    assert_eq!(offline.status().mode, None);
}

#[tokio::test]
async fn a_cursor_has_one_holder() {
    let (_rig, consumer, cursor) = holding(&[]).await;
    assert_eq!(consumer.cursor("c").open().await.unwrap_err().kind(), ErrorKind::InUse);
    assert_eq!(consumer.delete_cursor("c").await.unwrap_err().kind(), ErrorKind::InUse);
    drop(cursor);
    drop(open(&consumer, "c").await);
    consumer.delete_cursor("c").await.unwrap();
    assert_eq!(consumer.delete_cursor("c").await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(consumer.cursor("../c").open().await.unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[tokio::test]
async fn a_late_acknowledgement_counts_only_until_there_is_a_new_holder() {
    let (rig, consumer, mut cursor) = holding(&["a"]).await;
    let batch = next(&mut cursor).await;
    drop(cursor);
    batch.ack();

    rig.put(FIRST, &["b"]);
    let late = next(&mut open(&consumer, "c").await).await;
    assert_eq!(texts(&late), ["b"]);
    let successor = open(&consumer, "c").await;
    late.ack();
    drop(successor);
    expect(&mut open(&consumer, "c").await, &["b"]).await;
}

#[tokio::test]
async fn cursors_share_a_buffer_but_a_small_batch_does_not_pin_it() {
    let record = "x".repeat(1000);
    let rig = Rig::new(1).await;
    // Synced records stay in memory only for a cursor that exists by then.
    let (consumer, cursor) = rig.start().await;
    drop(cursor);
    consumer.shutdown().await.unwrap();
    rig.put(FIRST, &[&*record; 50]);
    let (consumer, mut one) = rig.start().await;
    until_logged(&consumer, 50).await;
    let mut other = open(&consumer, "other").await;
    let mut small = consumer.cursor("small").max_batch_records(1).open().await.unwrap();
    let batches = [next(&mut one).await, next(&mut other).await, next(&mut small).await];

    let [one, other, small] = batches.each_ref().map(|it| it.get(0).unwrap().data().as_ptr());
    assert_eq!(one, other);
    assert_ne!(one, small);
    assert_eq!(batches[0].get(0).unwrap().data_bytes().as_ptr(), one);
    assert_eq!(texts(&batches[2]), [record]);
}

#[tokio::test]
async fn a_shutdown_ends_recv_and_keeps_the_acknowledgement_of_a_batch_that_is_out() {
    let (rig, consumer, mut cursor) = holding(&["a"]).await;
    let batch = next(&mut cursor).await;
    let user = async {
        assert!(cursor.recv().await.unwrap().is_none());
        batch.ack();
    };
    let ((), stopped, shutdown) = tokio::join!(user, consumer.stopped(), consumer.shutdown());
    stopped.and(shutdown).unwrap();
    assert_eq!(consumer.cursor("new").open().await.unwrap_err().kind(), ErrorKind::Closed);
    until(|| rig.stream.subscriptions().is_empty()).await;
    rig.expect_no_more(&mut rig.start().await.1, FIRST).await;
}

#[tokio::test]
async fn dropping_the_last_handle_stores_acknowledgements_and_frees_the_directory() {
    let (rig, consumer, mut cursor) = holding(&["a"]).await;
    drop(consumer);
    rig.put(FIRST, &["b"]);
    expect(&mut cursor, &["a", "b"]).await;
    drop(cursor);
    until(|| rig.sim.connections() == 0).await;

    let (_consumer, mut cursor) = start(rig.builder().lock_wait(Default::default())).await;
    rig.expect_no_more(&mut cursor, FIRST).await;
}

#[tokio::test]
async fn one_task_flushes_while_another_receives() {
    let rig = Rig::new(1).await;
    rig.put(FIRST, &["a", "b", "c"]);
    let (consumer, mut cursor) = rig.start().await;
    until_logged(&consumer, 3).await;
    let batch = cursor.recv_at_most(2).await.unwrap().unwrap();
    assert_eq!(texts(&batch), ["a", "b"]);
    batch.ack();
    let flusher = cursor.flusher();
    let receiving = tokio::spawn(async move { take(&mut cursor, 2).await });
    soon(flusher.flush()).await.unwrap();
    rig.put(FIRST, &["d"]);
    assert_eq!(receiving.await.unwrap(), ["c", "d"]);
}

#[tokio::test]
async fn an_error_of_the_disk_has_the_systems_as_its_source() {
    let (rig, file) = (Rig::new(1).await, tempfile::NamedTempFile::new().unwrap());
    let builder = fanlog::Consumer::builder("s", file.path().join("log"));
    let error = builder.aws_config(&rig.sim.sdk_config()).start().await.unwrap_err();
    let source = std::error::Error::source(&error).unwrap().downcast_ref::<std::io::Error>();
    assert_eq!(source.unwrap().kind(), std::io::ErrorKind::NotADirectory);
}
