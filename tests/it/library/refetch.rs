//! Reading from Kinesis what the log no longer holds.
//!
//! Going back to a position that age has deleted leads there at far less cost than a full log.

use std::time::Duration;

use fanlog::sim::{Fault, SimulatorBuilder, TrimmedStart};
use fanlog::{Consumer, Cursor, ErrorKind, GapReason, Position};
use futures_util::future::join_all;

use super::rig::*;

/// Lets the log read and then delete the `count` records that the stream has. Leaves cursor `c`
/// just after the first record of each shard that has no parent.
async fn fall_behind(rig: &Rig, count: usize) {
    let (consumer, mut cursor) = start(rig.builder().max_age(WINDOW)).await;
    let (mut firsts, mut taken) = (Vec::<Position>::new(), 0);
    while taken < count {
        let batch = next(&mut cursor).await;
        let is_first = firsts.iter().all(|it| it.shard_id() != batch.shard_id());
        if is_first && shard(&consumer.status(), batch.shard_id()).parents.is_empty() {
            firsts.push(batch.get(0).unwrap().position());
        }
        taken += batch.len();
        batch.ack();
    }
    status_when(&consumer, |status| status.log.records == 0).await;
    drop(cursor);
    consumer.cursor("c").start_after(firsts).open().await.unwrap();
    consumer.shutdown().await.unwrap();
}

/// One shard, in which cursor `c` has to refetch "a" and "b".
async fn behind_by_two(sim: SimulatorBuilder) -> Rig {
    let rig = Rig::on(sim, 1).await;
    rig.put_aged(FIRST, HOUR * 20, "read");
    rig.put_aged(FIRST, HOUR * 19, "a");
    rig.put_aged(FIRST, HOUR, "b");
    fall_behind(&rig, 3).await;
    rig
}

/// Keeps `recv` waiting until the cursor's status says `text`.
async fn until_it_reports(consumer: &Consumer, cursor: &mut Cursor, text: &str) {
    let says =
        |it: &fanlog::Status| it.cursors[0].trouble.iter().any(|it| it.reason.contains(text));
    tokio::select! {
        got = cursor.recv() => panic!("{got:?}"),
        _ = status_when(consumer, says) => {}
    }
}

#[tokio::test]
async fn a_cursor_refetches_and_rejoins_the_log_without_gap_or_repeat() {
    let rig = behind_by_two(quick().empty_replies(2)).await;
    rig.put(FIRST, &["in the log"]);
    let (consumer, mut cursor) = rig.start().await;
    assert!(consumer.status().cursors[0].missing_records > 0);
    drop(next(&mut cursor).await);
    expect(&mut cursor, &["a", "b", "in the log"]).await;
    rig.expect_no_more(&mut cursor, FIRST).await;

    let status = consumer.status();
    assert_eq!((status.cursors[0].missing_records, status.log.records), (0, 2));
    assert!(status.gaps.is_empty());
}

#[tokio::test]
async fn a_refetch_goes_on_inside_an_aggregate_after_a_restart() {
    let rig = Rig::new(1).await;
    rig.stream.put("key", counting_aggregate(10)).unwrap();
    fall_behind(&rig, 10).await;
    let (consumer, mut cursor) = rig.start().await;
    let batch = next(&mut cursor).await;
    assert_eq!(texts(&batch), numbers(1..10));
    batch.ack_first(4);
    consumer.shutdown().await.unwrap();

    let (_consumer, mut cursor) = rig.start().await;
    assert_eq!(take(&mut cursor, 5).await, numbers(5..10));
    rig.expect_no_more(&mut cursor, FIRST).await;
}

#[tokio::test]
async fn cursors_that_refetch_share_the_shards_limit() {
    let rig = behind_by_two(quick().empty_replies(1)).await;
    let (consumer, cursor) = rig.start().await;
    let refetch = async |name| {
        let builder = consumer.cursor(name).start_after(cursor.positions());
        expect(&mut builder.open().await.unwrap(), &["a", "b"]).await;
    };
    tokio::join!(refetch("x"), refetch("y"), refetch("z"));
    assert_spaced(&rig.calls("GetRecords"), Duration::from_millis(200));
}

#[tokio::test]
async fn what_expires_before_it_is_refetched_is_a_gap() {
    let answers = [TrimmedStart::TrimHorizon, TrimmedStart::InvalidArgument];
    let cases = answers.map(|answer| [(answer, 14, &["b", "new"][..]), (answer, 1, &["new"])]);
    join_all(cases.concat().into_iter().map(async |(answer, hours, left)| {
        let rig = behind_by_two(quick().trimmed_start(answer)).await;
        rig.put(FIRST, &["new"]);
        until_logged(&rig.start().await.0, 1).await;
        rig.stream.set_retention(HOUR * hours);
        let gap = next_gap(&mut rig.start().await.1).await;
        assert_eq!((gap.reason, gap.cursor.as_deref()), (GapReason::Expired, Some("c")));
        assert!(gap.from + HOUR * 18 < gap.to, "{gap}");

        let (consumer, mut cursor) = rig.start().await;
        assert_eq!(next_gap(&mut cursor).await, gap);
        consumer.accept_gap(gap.id).await.unwrap();
        expect(&mut cursor, left).await;
    }))
    .await;
}

#[tokio::test]
async fn a_refetch_that_expiry_overtakes_ends_in_a_gap() {
    let rig = behind_by_two(quick()).await;
    let (consumer, mut cursor) = rig.start().await;
    expect(&mut cursor, &["a"]).await;
    // By our clock it is still too early for that.
    rig.stream.age(HOUR * 30);
    consumer.accept_gap(next_gap(&mut cursor).await.id).await.unwrap();
    rig.expect_no_more(&mut cursor, FIRST).await;
}

#[tokio::test]
async fn a_shard_that_expires_before_it_is_refetched_is_a_gap() {
    let rig = Rig::new(1).await;
    rig.put(FIRST, &["read", "lost"]);
    let [child, _] = rig.stream.split(FIRST).unwrap();
    fall_behind(&rig, 2).await;
    rig.stream.expire_shard(FIRST).unwrap();

    let (consumer, mut cursor) = rig.start().await;
    consumer.accept_gap(next_gap(&mut cursor).await.id).await.unwrap();
    rig.expect_no_more(&mut cursor, &child).await;
}

#[tokio::test]
async fn a_new_shard_that_is_neither_found_nor_listed_yet_is_no_gap() {
    let rig = Rig::new(1).await;
    rig.put(FIRST, &["read"]);
    rig.stream.freeze_listing(true);
    let [child, _] = rig.stream.split(FIRST).unwrap();
    rig.put(&child, &["a"]);
    fall_behind(&rig, 2).await;
    rig.sim.inject(
        Fault::error("ResourceNotFoundException")
            .operation("GetShardIterator")
            .shard(&child)
            .times(1),
    );

    let (consumer, mut cursor) = rig.start().await;
    expect(&mut cursor, &["a"]).await;
    assert!(consumer.status().gaps.is_empty());
    assert!(rig.sim.calls().iter().any(|it| it.error() == Some("ResourceNotFoundException")));
}

#[tokio::test]
async fn a_refetch_that_keeps_failing_shows_in_status_and_gives_up_nothing() {
    let rig = behind_by_two(quick()).await;
    let (consumer, mut cursor) = rig.start().await;
    for (error, operation) in [
        ("ResourceNotFoundException", "GetShardIterator"),
        ("InvalidArgumentException", "GetShardIterator"),
        ("AccessDeniedException", "GetRecords"),
        ("ProvisionedThroughputExceededException", "GetRecords"),
        ("ExpiredIteratorException", "GetRecords"),
    ] {
        rig.sim.clear_faults();
        rig.sim.inject(Fault::error(error).operation(operation));
        until_it_reports(&consumer, &mut cursor, error).await;
    }
    rig.sim.clear_faults();
    expect(&mut cursor, &["a", "b"]).await;
    assert!(consumer.status().cursors[0].trouble.is_none() && consumer.status().gaps.is_empty());
}

#[tokio::test]
async fn a_shard_that_cannot_be_refetched_holds_up_no_other() {
    let rig = Rig::new(2).await;
    rig.put(FIRST, &["read", "first"]);
    rig.put(SECOND, &["read", "second"]);
    fall_behind(&rig, 4).await;
    // With this little memory, two cursors refetch one shard each at a time.
    let (consumer, mut cursor) = start(rig.builder().max_memory(64 << 20)).await;
    let _other = open(&consumer, "other").await;
    rig.sim.inject(Fault::error("InternalFailureException").operation("GetRecords").shard(FIRST));
    expect(&mut cursor, &["second"]).await;
    rig.sim.clear_faults();
    expect(&mut cursor, &["first"]).await;
}

#[tokio::test]
async fn a_refetch_needs_kinesis_and_the_same_stream() {
    let rig = behind_by_two(quick().sequence_digits(3)).await;
    let offline = Consumer::open_offline(rig.dir.path()).await.unwrap();
    let error = soon(open(&offline, "c").await.recv()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    offline.shutdown().await.unwrap();

    let (_consumer, mut cursor) = rig.start().await;
    rig.sim.delete_stream("s");
    let successor = rig.sim.create_stream("s", 1).unwrap();
    (0..100).for_each(|_| drop(successor.put("key", "foreign")));
    assert_eq!(soon(cursor.recv()).await.unwrap_err().kind(), ErrorKind::WrongStream);
}

#[tokio::test]
async fn shards_that_refetch_together_share_a_description_of_the_stream() {
    let rig = Rig::new(40).await;
    rig.stream.shards().iter().for_each(|shard| rig.put(shard, &["read", "again"]));
    fall_behind(&rig, 80).await;
    let (_consumer, mut cursor) = start(rig.builder().takeover_window(WINDOW * 50)).await;
    let (before, began) = (rig.calls("DescribeStreamSummary").len(), std::time::Instant::now());
    assert_eq!(take(&mut cursor, 40).await, ["again"; 40]);
    let calls = rig.calls("DescribeStreamSummary").len() - before;
    assert!(calls as u64 <= began.elapsed().as_secs() + 2, "{calls} calls");
}

#[tokio::test]
async fn the_one_shard_that_is_behind_has_the_memory_and_fetches_nothing_twice() {
    let rig = Rig::new(40).await;
    (0..300).for_each(|number| _ = rig.stream.put_to(FIRST, None, padded(number, 10_000)).unwrap());
    fall_behind(&rig, 300).await;
    let consumer = rig.builder().start().await.unwrap();
    let mut others = Vec::new();
    for number in 0..7 {
        others.push(open(&consumer, &number.to_string()).await);
    }
    let mut cursor = consumer.cursor("c").max_batch_records(10).open().await.unwrap();
    assert_eq!(take(&mut cursor, 299).await, numbers(1..300));
    let calls = rig.calls("GetRecords").into_iter().filter(|call| call.error().is_none());
    // One finds out how long the records are, and each of the others takes up to 2 MiB.
    assert_eq!(calls.count(), 3);
}
