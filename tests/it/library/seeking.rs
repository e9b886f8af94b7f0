//! Moving a cursor, in use or not.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fanlog::processor::Call;
use fanlog::{Consumer, ErrorKind, Position, SeekPlan, SeekTo, StartFrom, WhenFull};
use parking_lot::Mutex;

use super::rig::*;

fn ago(time: Duration) -> SeekTo {
    SeekTo::Time(SystemTime::now() - time)
}

fn record(position: &Position) -> SeekTo {
    let sequence_number = position.sequence_number().unwrap().into();
    SeekTo::Record { shard_id: position.shard_id().into(), sequence_number }
}

fn counts(plan: SeekPlan) -> (u64, u64, bool) {
    (plan.replayed, plan.skipped, plan.uncounted)
}

async fn refusal(consumer: &Consumer, to: SeekTo) -> String {
    let before = consumer.positions("c").await.unwrap();
    let error = consumer.seek("c", to).await.unwrap_err();
    let places = |positions: &[Position]| -> Vec<_> {
        positions.iter().map(|it| it.sequence_number().map(String::from)).collect()
    };
    assert_eq!(places(&consumer.positions("c").await.unwrap()), places(&before));
    error.to_string()
}

/// One shard with "a", "b" and "c" from 5, 3 and 1 hours ago.
async fn three_hours_apart() -> Rig {
    let rig = Rig::on(quick().stream_age(HOUR * 100), 1).await;
    for (hours, text) in [(5, "a"), (3, "b"), (1, "c")] {
        rig.put_aged(FIRST, HOUR * hours, text);
    }
    rig
}

#[tokio::test]
async fn each_target_moves_one_cursor_by_what_its_plan_says() {
    let rig = three_hours_apart().await;
    let (consumer, mut cursor) = rig.start().await;
    let mut other = open(&consumer, "other").await;
    until_logged(&consumer, 3).await;
    let batch = next(&mut cursor).await;
    let last = batch.position();
    batch.ack();
    expect(&mut other, &["a", "b", "c"]).await;

    assert_eq!(counts(consumer.plan_seek("c", ago(HOUR * 4)).await.unwrap()), (2, 0, false));
    assert!(is_idle(&mut cursor));
    for (to, wanted) in [
        (ago(HOUR * 4), &["b", "c"][..]),
        (SeekTo::Oldest, &["a", "b", "c"]),
        (record(&last), &["c"]),
    ] {
        assert_eq!(counts(consumer.seek("c", to).await.unwrap()), (wanted.len() as u64, 0, false));
        expect(&mut cursor, wanted).await;
    }
    consumer.seek("c", SeekTo::Oldest).await.unwrap();
    assert_eq!(counts(consumer.seek("c", SeekTo::Latest).await.unwrap()), (0, 3, false));
    rig.expect_no_more(&mut cursor, FIRST).await;
    expect(&mut other, &["the latest"]).await;
}

#[tokio::test]
async fn acknowledgements_from_before_a_seek_are_void() {
    let rig = three_hours_apart().await;
    let consumer = rig.builder().start().await.unwrap();
    let mut cursor = consumer.cursor("c").max_batch_records(1).open().await.unwrap();
    expect(&mut cursor, &["a"]).await;
    let (receipt, batch) = (next(&mut cursor).await.release(), next(&mut cursor).await);
    consumer.seek("c", SeekTo::Oldest).await.unwrap();

    let again = next(&mut cursor).await;
    assert_eq!((texts(&again), again.is_void(), batch.is_void()), (vec!["a".into()], false, true));
    batch.ack();
    receipt.ack();
    assert!(is_idle(&mut cursor));
    assert_eq!(consumer.status().cursors[0].lag_records, 3);
    again.ack();
    expect(&mut cursor, &["b", "c"]).await;
}

#[tokio::test]
async fn a_replay_keeps_parents_before_children() {
    let rig = Rig::new(2).await;
    rig.put_aged(FIRST, HOUR, "first");
    rig.put_aged(SECOND, HOUR, "second");
    let child = rig.stream.merge(FIRST, SECOND).unwrap();
    rig.put(&child, &["child"]);
    let (consumer, mut cursor) = rig.start().await;
    expect_in_any_order(&mut cursor, &["first", "second", "child"]).await;

    consumer.seek("c", ago(HOUR * 2)).await.unwrap();
    let parents = [next(&mut cursor).await, next(&mut cursor).await];
    let first = parents.iter().find(|batch| batch.shard_id() == FIRST).unwrap().position();
    for parent in parents {
        assert!(parent.shard_id() != child && is_idle(&mut cursor));
        parent.ack();
    }
    let batch = next(&mut cursor).await;
    let in_child = batch.position();
    batch.ack();

    assert_eq!(counts(consumer.seek("c", record(&first)).await.unwrap()), (2, 0, false));
    expect(&mut cursor, &["first", "child"]).await;
    consumer.seek("c", SeekTo::Oldest).await.unwrap();
    assert_eq!(counts(consumer.seek("c", record(&in_child)).await.unwrap()), (0, 2, false));
    expect(&mut cursor, &["child"]).await;
    rig.expect_no_more(&mut cursor, &child).await;
}

#[tokio::test]
async fn a_target_that_the_log_has_deleted_is_refetched_across_a_restart() {
    let rig = three_hours_apart().await;
    let (consumer, mut cursor) = start(rig.builder().max_age(WINDOW)).await;
    let first = next(&mut cursor).await.get(0).unwrap().position();
    expect(&mut cursor, &["a", "b", "c"]).await;
    status_when(&consumer, |status| status.log.records == 0).await;
    assert!(consumer.seek("c", ago(HOUR * 4)).await.unwrap().uncounted);
    consumer.shutdown().await.unwrap();

    let (consumer, mut cursor) = rig.start().await;
    expect(&mut cursor, &["b", "c"]).await;
    consumer.seek("c", record(&first)).await.unwrap();
    expect(&mut cursor, &["a", "b", "c"]).await;
    rig.expect_no_more(&mut cursor, FIRST).await;
    assert_eq!(consumer.status().gaps, []);

    drop(cursor);
    consumer.cursor("c").when_full(WhenFull::Skip).open().await.unwrap();
    assert!(refusal(&consumer, ago(HOUR * 4)).await.contains("when_full is skip"));
}

#[tokio::test]
async fn a_target_out_of_reach_is_refused_with_the_earliest_time() {
    let mut rig = three_hours_apart().await;
    let (consumer, mut cursor) = rig.start().await;
    let position = next(&mut cursor).await.position();
    let hour_of = |time: SystemTime| humantime::format_rfc3339(time).to_string()[..13].to_owned();
    let before = hour_of(SystemTime::now() - HOUR * 24);
    let message = refusal(&consumer, ago(HOUR * 25)).await;
    let earliest = message.split("the earliest possible time is ").nth(1).unwrap();
    assert!([before, hour_of(SystemTime::now() - HOUR * 24)].contains(&earliest[..13].into()));
    assert!(refusal(&consumer, SeekTo::Time(SystemTime::now() + HOUR)).await.contains("future"));
    for (shard, cause) in [(FIRST, "has no record 1 in"), (SECOND, "knows no shard")] {
        let to = SeekTo::Record { shard_id: shard.into(), sequence_number: "1".into() };
        assert!(refusal(&consumer, to).await.contains(cause));
    }
    let missing = consumer.seek("cc", SeekTo::Oldest).await.unwrap_err();
    assert_eq!(missing.kind(), ErrorKind::NotFound);
    assert!(consumer.create_cursor("c", SeekTo::Oldest).await.is_err());
    consumer.shutdown().await.unwrap();

    rig.lose_directory();
    let (consumer, _) = start(rig.builder().start_from(StartFrom::Latest)).await;
    assert!(refusal(&consumer, ago(HOUR * 25)).await.contains("the earliest possible time is"));
    assert!(consumer.plan_seek("c", record(&position)).await.unwrap().uncounted);
}

#[tokio::test]
async fn a_cursor_that_was_moved_to_a_time_or_a_record_is_exported_as_such() {
    let mut rig = three_hours_apart().await;
    let (consumer, mut cursor) = rig.start().await;
    until_logged(&consumer, 3).await;
    let last = next(&mut cursor).await.position();
    let mut exported = Vec::new();
    for (name, to) in [("time", ago(HOUR * 4)), ("record", record(&last))] {
        consumer.create_cursor(name, to).await.unwrap();
        exported.push(consumer.positions(name).await.unwrap()[0].to_string());
    }
    consumer.shutdown().await.unwrap();

    rig.lose_directory();
    let (consumer, mut cursor) = rig.start().await;
    for (text, wanted) in exported.iter().zip([&["b", "c"][..], &["c"]]) {
        consumer.seek("c", SeekTo::Positions(vec![text.parse().unwrap()])).await.unwrap();
        expect(&mut cursor, wanted).await;
    }
}

#[tokio::test]
async fn a_seek_cuts_a_stuck_call_short_and_the_processor_starts_again() {
    let rig = three_hours_apart().await;
    let consumer = rig.builder().start().await.unwrap();
    let seen = Arc::new(Mutex::new(String::new()));
    let noted = seen.clone();
    let processor =
        consumer.processor("p").max_batch_records(1).timeout(HOUR).open().await.unwrap();
    tokio::spawn(processor.run(move |call: Call| {
        let mut noted = noted.lock();
        noted.extend(call.records().map(|record| char::from(record.data()[0])));
        let hangs = *noted == "ab";
        async move { if hangs { std::future::pending().await } else { Ok(()) } }
    }));
    until(|| *seen.lock() == "ab").await;
    consumer.seek("p", SeekTo::Oldest).await.unwrap();
    status_when(&consumer, |status| status.cursors[0].lag_records == 0).await;
    assert_eq!(*seen.lock(), "ababc");
}

#[tokio::test]
async fn an_import_refetches_the_shards_that_were_unstarted_or_unborn_at_the_export() {
    let rig = Rig::new(2).await;
    rig.put(FIRST, &["read"]);
    let (consumer, mut cursor) = start(rig.builder().max_age(WINDOW)).await;
    expect(&mut cursor, &["read"]).await;
    let exported = consumer.positions("c").await.unwrap();
    let [child, _] = rig.stream.split(FIRST).unwrap();
    rig.put(&child, &["unborn"]);
    rig.put(SECOND, &["unstarted"]);
    expect_in_any_order(&mut cursor, &["unborn", "unstarted"]).await;
    status_when(&consumer, |status| status.log.records == 0).await;

    consumer.seek("c", SeekTo::Positions(exported)).await.unwrap();
    expect_in_any_order(&mut cursor, &["unborn", "unstarted"]).await;
    assert_eq!(consumer.status().gaps, []);
}

#[tokio::test]
async fn a_time_inside_a_gap_stops_at_the_gap() {
    let rig = Rig::new(1).await;
    rig.put_aged(FIRST, HOUR * 20, "before");
    let (consumer, mut cursor) = rig.start().await;
    expect(&mut cursor, &["before"]).await;
    consumer.shutdown().await.unwrap();
    rig.stay_down_for(HOUR * 30);
    rig.put_aged(FIRST, HOUR, "after");

    let (consumer, mut cursor) = rig.start().await;
    let gap = next_gap(&mut cursor).await;
    until_logged(&consumer, 2).await;
    consumer.seek("c", ago(HOUR * 10)).await.unwrap();
    assert_eq!(next_gap(&mut cursor).await, gap);
}
