//! Positions that leave the process.

use std::time::{Duration, SystemTime};

use fanlog::sim::Fault;
use fanlog::{Consumer, Cursor, ErrorKind, Position, StartFrom};

use super::rig::*;

async fn open_after(consumer: &Consumer, position: &Position) -> Cursor {
    consumer.cursor("placed").start_after([position.clone()]).open().await.unwrap()
}

/// As if it had been taken `by` earlier.
fn aged(position: &Position, by: Duration) -> Position {
    let mut json = serde_json::to_value(position).unwrap();
    json["time"] = humantime::format_rfc3339_millis(position.time() - by).to_string().into();
    serde_json::from_value(json).unwrap()
}

#[tokio::test]
async fn a_cursor_starts_after_any_record_in_this_directory_or_a_new_one() {
    let mut rig = Rig::new(1).await;
    rig.stream.put("key", counting_aggregate(3)).unwrap();
    rig.put(FIRST, &["3", "4"]);
    let (consumer, mut cursor) = rig.start().await;
    let batch = next(&mut cursor).await;
    let stored: Vec<_> = batch.records().map(|it| it.position().to_string()).collect();
    let positions: Vec<Position> = stored.iter().map(|text| text.parse().unwrap()).collect();
    batch.ack();
    let inner: Vec<_> = positions.iter().map(Position::sub_sequence_number).collect();
    assert_eq!(inner, [Some(0), Some(1), None, None, None]);
    assert_eq!(cursor.positions()[0].sequence_number(), positions[4].sequence_number());
    rig.put(FIRST, &["5"]);

    for (at, position) in positions.iter().enumerate().rev() {
        assert_eq!(
            take(&mut open_after(&consumer, position).await, 5 - at).await,
            numbers(at + 1..6)
        );
    }
    consumer.shutdown().await.unwrap();

    // Here the log has nothing yet, so each position is ahead of it, across a restart too.
    rig.lose_directory();
    rig.sim.inject(Fault::error("InternalFailureException").operation(SUBSCRIBE));
    let (consumer, _) = rig.start().await;
    for (at, position) in positions.iter().enumerate() {
        consumer.cursor(at.to_string()).start_after([position.clone()]).open().await.unwrap();
    }
    consumer.shutdown().await.unwrap();
    rig.sim.clear_faults();
    let (consumer, _) = rig.start().await;
    for at in 0..positions.len() {
        assert_eq!(
            take(&mut open(&consumer, &at.to_string()).await, 5 - at).await,
            numbers(at + 1..6)
        );
    }
}

#[tokio::test]
async fn a_position_in_a_child_finishes_its_ancestors() {
    let mut rig = Rig::new(1).await;
    rig.put(FIRST, &["parent"]);
    let [left, right] = rig.stream.split(FIRST).unwrap();
    rig.put(&left, &["left"]);
    let (consumer, mut cursor) = rig.start().await;
    expect(&mut cursor, &["parent", "left"]).await;
    let [parent, child] = cursor.positions().try_into().unwrap();
    assert_eq!((parent.shard_id(), parent.sequence_number()), (FIRST, None));
    consumer.shutdown().await.unwrap();

    rig.lose_directory();
    rig.put(&right, &["right"]);
    let (consumer, _) = rig.start().await;
    let mut cursor = open_after(&consumer, &child).await;
    expect(&mut cursor, &["right"]).await;
    rig.expect_no_more(&mut cursor, &left).await;
}

#[tokio::test]
async fn positions_that_cannot_be_honoured_are_refused() {
    let mut rig = Rig::new(1).await;
    rig.put_aged(FIRST, HOUR, "a");
    let position = next(&mut rig.start().await.1).await.position();
    let refusal = async |builder, positions: &[Position]| {
        let (consumer, _) = start(builder).await;
        let error = consumer.cursor("placed").start_after(positions.to_vec()).open().await;
        assert_eq!(consumer.status().cursors.len(), 1);
        error.unwrap_err().kind()
    };
    let twice = [position.clone(), position];
    assert_eq!(refusal(rig.builder(), &twice).await, ErrorKind::InvalidInput);
    rig.lose_directory();
    rig.sim.delete_stream("s");
    rig.sim.create_stream("s", 1).unwrap();
    assert_eq!(refusal(rig.builder(), &twice[..1]).await, ErrorKind::WrongStream);

    let mistyped = twice[0].to_string().replace("\"sequence_number", "\"number");
    assert_eq!(mistyped.parse::<Position>().unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[tokio::test]
async fn a_position_from_before_the_logs_start_is_read_on_from_kinesis() {
    let mut rig = Rig::new(1).await;
    rig.put_aged(FIRST, HOUR * 2, "a");
    let position = next(&mut rig.start().await.1).await.position();
    rig.put_aged(FIRST, HOUR, "b");
    rig.lose_directory();
    let (consumer, _) = start(rig.builder().start_from(StartFrom::Latest)).await;
    rig.put(FIRST, &["c"]);
    expect(&mut open_after(&consumer, &position).await, &["b", "c"]).await;
}

#[tokio::test]
async fn an_import_reads_a_shard_that_was_not_begun_from_before_the_logs_start() {
    let mut rig = Rig::new(2).await;
    rig.put_aged(FIRST, HOUR * 2, "done");
    rig.put_aged(SECOND, HOUR * 3, "unread");
    let (consumer, mut cursor) = rig.start().await;
    let batches = [next(&mut cursor).await, next(&mut cursor).await];
    batches.into_iter().filter(|it| it.shard_id() == FIRST).for_each(|it| it.ack());
    let positions = consumer.positions("c").await.unwrap();
    rig.put_aged(FIRST, HOUR, "later");

    rig.lose_directory();
    let (consumer, mut cursor) = start(rig.builder().start_from(StartFrom::Latest)).await;
    consumer.seek("c", fanlog::SeekTo::Positions(positions)).await.unwrap();
    expect_in_any_order(&mut cursor, &["later", "unread"]).await;
}

#[tokio::test]
async fn a_position_that_has_expired_is_a_gap_even_if_its_shard_has_too() {
    for reshard in [false, true] {
        let mut rig = Rig::new(2).await;
        rig.put(FIRST, &["read"]);
        let position = aged(&next(&mut rig.start().await.1).await.position(), HOUR * 30);
        rig.put(FIRST, &["lost"]);
        let shard = if reshard { rig.stream.merge(FIRST, SECOND).unwrap() } else { FIRST.into() };
        rig.stream.age(HOUR * 30);
        rig.put(&shard, &["after"]);

        rig.lose_directory();
        let (consumer, _) = rig.start().await;
        let gap = next_gap(&mut open_after(&consumer, &position).await).await;
        assert_eq!((&gap.shard_id, gap.from), (&shard, position.time()));
        assert_eq!(next_gap(&mut open_after(&consumer, &position).await).await, gap);
        consumer.accept_gap(gap.id).await.unwrap();
        expect(&mut open_after(&consumer, &position).await, &["after"]).await;
    }
}

#[tokio::test]
async fn a_gap_in_the_log_does_not_stop_a_cursor_that_is_placed_beyond_it() {
    let mut rig = Rig::new(1).await;
    drop(rig.start().await);
    rig.stay_down_for(HOUR * 30);
    rig.put_aged(FIRST, HOUR, "a");
    rig.stream.put_at(FIRST, SystemTime::now(), None, "b").unwrap();
    let behind = std::mem::replace(&mut rig.dir, tempfile::tempdir().unwrap());
    let position = next(&mut rig.start().await.1).await.position();

    rig.dir = behind;
    rig.sim.inject(Fault::error("InternalFailureException").operation(SUBSCRIBE));
    let (consumer, mut plain) = rig.start().await;
    let mut cursor = open_after(&consumer, &position).await;
    rig.sim.clear_faults();
    next_gap(&mut plain).await;
    rig.expect_no_more(&mut cursor, FIRST).await;
}

#[tokio::test]
async fn a_position_among_records_that_have_just_left_the_disk_repeats_none() {
    let rig = Rig::new(1).await;
    rig.put(FIRST, &["a", "b", "c"]);
    let (consumer, mut cursor) = start(rig.builder().max_age(WINDOW)).await;
    let batch = next(&mut cursor).await;
    let position = batch.get(1).unwrap().position();
    batch.ack();
    status_when(&consumer, |status| status.log.records == 0).await;
    expect(&mut open_after(&consumer, &position).await, &["c"]).await;
}
