//! What happens when the log is full, or its records are old.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use fanlog::{Consumer, Cursor, GapReason, Mode, OnGap, ShardState, Status, WhenFull};

use super::rig::*;

/// A little more than the smallest log holds, in records of 1 MiB.
const TOO_MANY: usize = 32;

fn put_mebibytes(rig: &Rig, shard: &str, numbers: Range<usize>, age: Duration) {
    for number in numbers {
        rig.stream.put_at(shard, SystemTime::now() - age, None, padded(number, MIB)).unwrap();
    }
}

/// Lets `leader` take records until the log pauses for cursor `c` alone. Gives those it took.
async fn lead_until_paused(consumer: &Consumer, leader: &mut Cursor) -> (Vec<String>, Status) {
    let mut taken = Vec::new();
    let lead = async {
        loop {
            taken.extend(take(leader, 1).await);
        }
    };
    let status = tokio::select! {
        () = lead => unreachable!(),
        status = status_when(consumer, |status| status.log.paused_by == ["c"]) => status,
    };
    (taken, status)
}

#[tokio::test]
async fn a_cursor_that_blocks_or_is_starting_on_an_old_backlog_pauses_ingest() {
    let almost_expired = HOUR * 47 / 2;
    for (when_full, age) in [(WhenFull::Block, HOUR), (WhenFull::Refetch, almost_expired)] {
        // A heartbeat that overtook the log's writer would show that ingest is no longer behind.
        let rig = Rig::on(quick().heartbeat(Duration::from_secs(10)), 1).await;
        put_mebibytes(&rig, FIRST, 0..TOO_MANY, age);
        // This gives the slow cursor the usual minute to begin.
        let consumer = rig.builder().takeover_window(Duration::from_secs(5)).start().await.unwrap();
        let mut slow = consumer.cursor("c").when_full(when_full).open().await.unwrap();
        let mut leader = open(&consumer, "leader").await;

        let (mut led, status) = lead_until_paused(&consumer, &mut leader).await;
        assert_eq!(status.shards[0].state, ShardState::Paused);
        assert!(status.log.paused.unwrap().contains("cursor c "));
        let left = Duration::from_millis(status.log.expires_in_ms.unwrap());
        assert!((left + age).abs_diff(HOUR * 24) < HOUR / 4, "{left:?}");
        assert!(status.log.bytes <= status.log.max_bytes.unwrap());

        let (slow, rest) =
            tokio::join!(take(&mut slow, TOO_MANY), take(&mut leader, TOO_MANY - led.len()));
        led.extend(rest);
        assert_eq!([slow, led], [numbers(0..TOO_MANY), numbers(0..TOO_MANY)]);
        assert!(consumer.status().gaps.is_empty());
    }
}

#[tokio::test]
async fn a_cursor_that_skips_jumps_and_leaves_a_gap() {
    let rig = Rig::new(1).await;
    let consumer = rig.builder().max_memory(64 << 20).start().await.unwrap();
    let mut skipper = consumer.cursor("c").when_full(WhenFull::Skip).open().await.unwrap();
    let mut leader = open(&consumer, "leader").await;
    put_mebibytes(&rig, FIRST, 0..TOO_MANY, Duration::ZERO);
    assert_eq!(take(&mut leader, TOO_MANY).await, numbers(0..TOO_MANY));

    let skipped = consumer.status().cursors[0].missing_records as usize;
    assert_eq!(take(&mut skipper, TOO_MANY - skipped).await, numbers(skipped..TOO_MANY));
    let [gap] = consumer.status().gaps.try_into().unwrap();
    assert_eq!((gap.reason, gap.cursor.as_deref()), (GapReason::Skipped, Some("c")));
    assert!(gap.from + HOUR > gap.to, "{gap}");
}

#[tokio::test]
async fn without_a_cursor_nothing_is_deleted_and_polling_waits() {
    // Each shard gives its records in one reply.
    let rig = Rig::new(8).await;
    for (i, shard) in rig.stream.shards().iter().enumerate() {
        put_mebibytes(&rig, shard, i * 4..i * 4 + 4, Duration::ZERO);
    }
    let consumer = rig.builder().mode(Mode::Polling).max_age(WINDOW).start().await.unwrap();
    let status = status_when(&consumer, |status| status.log.paused.is_some()).await;
    assert!(status.log.paused.unwrap().contains("no cursor"));

    let mut taken = take(&mut open(&consumer, "c").await, TOO_MANY).await;
    taken.sort_by_key(|text| text.parse::<usize>().unwrap());
    assert_eq!(taken, numbers(0..TOO_MANY));
}

#[tokio::test]
async fn a_seek_past_records_that_have_no_room_returns_and_lasts() {
    let rig = Rig::new(1).await;
    put_mebibytes(&rig, FIRST, 0..TOO_MANY, HOUR);
    let consumer = rig.builder().start().await.unwrap();
    drop(open(&consumer, "idle").await);
    status_when(&consumer, |it| it.log.paused.is_some() && it.log.unsynced_records > 0).await;
    let later = fanlog::SeekTo::Time(SystemTime::now() - HOUR / 2);
    soon(consumer.create_cursor("c", later)).await.unwrap();
    consumer.shutdown().await.unwrap();

    rig.put(FIRST, &["next"]);
    let (_consumer, mut cursor) = rig.start().await;
    expect(&mut cursor, &["next"]).await;
}

#[tokio::test]
async fn a_seek_to_a_record_that_has_no_room_returns_and_lasts() {
    let rig = Rig::new(1).await;
    let put = |number| rig.stream.put_to(FIRST, None, padded(number, MIB)).unwrap();
    let stored = Vec::from_iter((0..TOO_MANY).map(put));
    let consumer = rig.builder().start().await.unwrap();
    drop((open(&consumer, "idle").await, open(&consumer, "c").await));
    let status =
        status_when(&consumer, |it| it.log.paused.is_some() && it.log.unsynced_records > 0).await;
    let last = status.log.records as usize - 1;
    let sequence_number = stored[last].sequence_number().to_string();
    let to = fanlog::SeekTo::Record { shard_id: FIRST.into(), sequence_number };
    soon(consumer.seek("c", to)).await.unwrap();
    consumer.shutdown().await.unwrap();

    let (_consumer, mut cursor) = rig.start().await;
    assert_eq!(take(&mut cursor, TOO_MANY - last).await, numbers(last..TOO_MANY));
}

#[tokio::test]
async fn age_deletes_only_what_every_cursor_has_read() {
    let rig = Rig::new(1).await;
    let (consumer, mut quick) = start(rig.builder().max_age(WINDOW / 10)).await;
    let mut slow = consumer.cursor("slow").when_full(WhenFull::Skip).open().await.unwrap();
    // A segment that has a record is soon sealed, and its age is looked at again and again.
    let files = || rig.dir.path().join("segments").read_dir().unwrap();
    let segments = || files().filter(|it| it.as_ref().unwrap().file_name() != "spare").count();
    for sealed in 1..=3 {
        rig.expect_no_more(&mut quick, FIRST).await;
        until(|| segments() > sealed).await;
    }
    assert_eq!(consumer.status().log.records, 3);
    take(&mut slow, 3).await;
    status_when(&consumer, |status| status.log.records == 0).await;
    rig.expect_no_more(&mut open(&consumer, "new").await, FIRST).await;
}

#[tokio::test]
async fn a_cursor_that_never_acknowledges_holds_up_no_backlog_and_later_gets_all_of_it() {
    const SHARDS: usize = 8;
    const COUNT: usize = 72;
    let rig = Rig::new(SHARDS).await;
    let (consumer, mut stuck) = start(rig.builder().max_memory(64 << 20)).await;
    let mut leader = open(&consumer, "leader").await;
    rig.put(FIRST, &["held"]);
    let held = next(&mut stuck).await;
    expect(&mut leader, &["held"]).await;

    // Each key is a number modulo 24, and keeps its order across the split.
    for number in 0..COUNT {
        if number == SHARDS * 2 {
            rig.stream.update_shard_count(SHARDS * 2).unwrap();
        }
        rig.stream.put(&(number % 24).to_string(), padded(number, MIB)).unwrap();
    }
    let by_key = |taken: Vec<String>| {
        let mut taken: Vec<usize> = taken.iter().map(|text| text.parse().unwrap()).collect();
        taken.sort_by_key(|number| number % 24);
        taken
    };
    assert_eq!(by_key(take(&mut leader, COUNT).await), by_key(numbers(0..COUNT)));
    let status = consumer.status();
    assert!(status.cursors[0].missing_records > 32 && status.log.bytes <= 32 << 20, "{status:#?}");

    drop(leader);
    held.ack();
    assert_eq!(by_key(take(&mut stuck, COUNT).await), by_key(numbers(0..COUNT)));
    assert!(consumer.status().gaps.is_empty());
}

#[tokio::test]
async fn a_cursor_that_falls_behind_both_the_log_and_kinesis_gets_a_gap_of_its_own() {
    let rig = Rig::on(quick().stream_age(HOUR * 48), 1).await;
    let (consumer, mut leader) = start(rig.builder().max_memory(64 << 20)).await;
    drop(open(&consumer, "forgotten").await);
    put_mebibytes(&rig, FIRST, 0..TOO_MANY, HOUR * 47 / 2);
    assert_eq!(take(&mut leader, TOO_MANY).await, numbers(0..TOO_MANY));
    assert_eq!(consumer.status().cursors[1].at_risk_shard_id.as_deref(), Some(FIRST));

    status_when(&consumer, |it| shard(it, FIRST).lag_ms.is_some_and(|lag| lag < 60_000)).await;
    tokio::time::sleep(WINDOW * 3).await;
    rig.stream.set_retention(HOUR);
    let mut forgotten = open(&consumer, "forgotten").await;
    let gap = next_gap(&mut forgotten).await;
    assert_eq!((gap.reason, gap.cursor.as_deref()), (GapReason::Expired, Some("forgotten")));
    rig.expect_no_more(&mut leader, FIRST).await;
}

#[tokio::test]
async fn a_cursor_passes_a_gap_that_a_full_log_has_moved_beyond() {
    let rig = Rig::on(quick(), 1).await;
    rig.put(FIRST, &["before"]);
    until_logged(&start(rig.builder()).await.0, 1).await;
    rig.put(FIRST, &["lost"]);
    rig.stay_down_for(HOUR * 30);
    let (consumer, mut stopped) = start(rig.builder()).await;
    expect(&mut stopped, &["before"]).await;
    let gap = next_gap(&mut stopped).await;

    let mut leader = consumer.cursor("leader").on_gap(OnGap::Continue).open().await.unwrap();
    put_mebibytes(&rig, FIRST, 0..TOO_MANY, Duration::ZERO);
    take(&mut leader, 1 + TOO_MANY).await;
    status_when(&consumer, |status| status.cursors[0].missing_records > 0).await;
    consumer.accept_gap(gap.id).await.unwrap();
    assert_eq!(take(&mut stopped, 1).await[0], "0");
}

#[tokio::test]
async fn a_quiet_shard_does_not_make_a_full_log_delete_its_only_readers_records() {
    for mode in [Mode::FanOut, Mode::Polling] {
        let rig = Rig::new(2).await;
        let (consumer, mut cursor) = start(rig.builder().max_memory(64 << 20).mode(mode)).await;
        put_mebibytes(&rig, FIRST, 0..2 * TOO_MANY, Duration::ZERO);
        let stuck = next(&mut cursor).await;
        let silent_ms = |status: &Status| shard(status, SECOND).silent_ms.unwrap();
        let status = tokio::select! {
            batch = cursor.recv() => panic!("{batch:?}"),
            status = async {
                status_when(&consumer, |it| it.log.paused_by == ["c"]).await;
                let paused = std::time::Instant::now();
                status_when(&consumer, |it| silent_ms(it) + 1500 < paused.elapsed().as_millis() as u64).await
            } => status,
        };
        assert_eq!(status.cursors[0].missing_records, 0, "{mode:?}");

        rig.put(SECOND, &["news"]);
        expect(&mut cursor, &["news"]).await;
        drop(stuck);
    }
}
