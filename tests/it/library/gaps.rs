//! Records that leave Kinesis before the log has them.

use std::time::{Duration, SystemTime};

use fanlog::sim::TrimmedStart;
use fanlog::{ConsumerBuilder, ErrorKind, GapReason, Mode, OnGap};
use futures_util::future::join_all;

use super::rig::*;

/// Runs `test` in each mode, and with each answer to a start that has expired.
async fn each_way(shards: usize, test: impl AsyncFn(Rig, ConsumerBuilder)) {
    let answers =
        [TrimmedStart::TrimHorizon, TrimmedStart::InvalidArgument, TrimmedStart::EmptyPages];
    let ways = [Mode::FanOut, Mode::Polling].map(|mode| answers.map(|answer| (mode, answer)));
    join_all(ways.concat().into_iter().map(async |(mode, answer)| {
        let rig = Rig::on(quick().trimmed_start(answer), shards).await;
        let builder = rig.builder().mode(mode);
        test(rig, builder).await;
    }))
    .await;
}

#[tokio::test]
async fn a_cursor_stops_at_a_gap_until_it_is_accepted() {
    each_way(1, async |rig, builder| {
        let before = rig.stream.put("key", "before").unwrap();
        until_logged(&start(builder.clone()).await.0, 1).await;
        rig.put(FIRST, &["lost"]);
        rig.stay_down_for(HOUR * 30);
        let after = rig.stream.put("key", "after").unwrap();

        let (consumer, mut cursor) = start(builder.clone()).await;
        expect(&mut cursor, &["before"]).await;
        let gap = next_gap(&mut cursor).await;
        assert_eq!((&*gap.shard_id, gap.reason, &gap.cursor), (FIRST, GapReason::Expired, &None));
        assert_eq!(gap.after_sequence_number.as_deref(), Some(before.sequence_number()));
        assert!(gap.from + HOUR * 29 < gap.to && gap.to == after.arrival_time(), "{gap}");
        let bold = consumer.cursor("bold").on_gap(OnGap::Continue).open().await;
        expect(&mut bold.unwrap(), &["before", "after"]).await;
        consumer.shutdown().await.unwrap();

        let (consumer, mut cursor) = start(builder).await;
        assert_eq!(next_gap(&mut cursor).await, gap);
        assert_eq!(consumer.accept_gap(99).await.unwrap_err().kind(), ErrorKind::NotFound);
        consumer.accept_gap(gap.id).await.unwrap();
        expect(&mut cursor, &["after"]).await;
        rig.expect_no_more(&mut cursor, FIRST).await;
        assert_eq!(consumer.status().gaps.len(), 1);
    })
    .await;
}

#[tokio::test]
async fn a_gap_is_recorded_once_though_no_record_follows_it() {
    each_way(1, async |rig, builder| {
        drop(start(builder.clone()).await);
        rig.put(FIRST, &["lost"]);
        rig.stay_down_for(HOUR * 30);
        next_gap(&mut start(builder.clone()).await.1).await;

        let (consumer, mut cursor) = start(builder).await;
        consumer.accept_gap(1).await.unwrap();
        rig.expect_no_more(&mut cursor, FIRST).await;
    })
    .await;
}

#[tokio::test]
async fn a_quiet_shard_whose_last_record_has_expired_has_no_gap() {
    each_way(1, async |rig, builder| {
        rig.put_aged(FIRST, HOUR * 23, "long ago");
        let (consumer, mut cursor) = start(builder.clone()).await;
        expect(&mut cursor, &["long ago"]).await;
        until(|| cursor.positions()[0].time().elapsed().unwrap_or_default() < HOUR).await;
        consumer.shutdown().await.unwrap();

        rig.stay_down_for(HOUR * 2);
        rig.expect_no_more(&mut start(builder).await.1, FIRST).await;
    })
    .await;
}

#[tokio::test]
async fn generations_that_came_and_went_while_we_were_down_are_a_gap() {
    each_way(1, async |rig, builder| {
        rig.put(FIRST, &["before"]);
        until_logged(&start(builder.clone()).await.0, 1).await;
        let [left, right] = rig.stream.split(FIRST).unwrap();
        rig.put(&left, &["lost"]);
        let last = rig.stream.merge(&left, &right).unwrap();
        rig.stay_down_for(HOUR * 30);
        rig.put(&last, &["after"]);

        let (consumer, mut cursor) = start(builder).await;
        expect(&mut cursor, &["before"]).await;
        for shard in [FIRST, &last] {
            let gap = next_gap(&mut cursor).await;
            assert_eq!(gap.shard_id, shard);
            consumer.accept_gap(gap.id).await.unwrap();
        }
        expect(&mut cursor, &["after"]).await;
    })
    .await;
}

#[tokio::test]
async fn a_gap_in_one_shard_holds_up_no_other() {
    each_way(2, async |rig, builder| {
        drop(start(builder.clone()).await);
        rig.put(FIRST, &["lost"]);
        rig.stream.split(FIRST).unwrap();
        rig.stream.expire_shard(FIRST).unwrap();

        let (_consumer, mut cursor) = start(builder).await;
        assert_eq!(next_gap(&mut cursor).await.shard_id, FIRST);
        rig.put(SECOND, &["other"]);
        let batch = soon(async {
            loop {
                if let Ok(batch) = cursor.recv().await {
                    break batch.unwrap();
                }
            }
        });
        assert_eq!(texts(&batch.await), ["other"]);
    })
    .await;
}

#[tokio::test]
async fn retention_that_overtakes_a_running_reader_makes_a_gap_but_not_in_a_quiet_shard() {
    join_all([Mode::FanOut, Mode::Polling].map(async |mode| {
        let rig = Rig::on(quick().throttle(true).stream_age(HOUR * 100), 2).await;
        // Seconds of reading, which all leaves Kinesis in a moment.
        let old = SystemTime::now() - HOUR * 24 + Duration::from_secs(4);
        for number in 0..400 {
            rig.stream.put_at(FIRST, old, Some("key"), padded(number, 100_000)).unwrap();
        }
        rig.stream.put_at(SECOND, old, Some("key"), "quiet").unwrap();
        rig.put(FIRST, &["after"]);
        let (consumer, mut cursor) = start(rig.builder().max_disk(1 << 30).mode(mode)).await;
        until(|| old.elapsed().unwrap() > HOUR * 24 + WINDOW).await;
        rig.stream.age(Duration::ZERO);
        rig.put(SECOND, &["no longer"]);

        let mut got = Vec::new();
        let mut gap = None;
        while gap.is_none() || !got.contains(&"no longer".to_owned()) {
            match soon(cursor.recv()).await {
                Ok(batch) => {
                    let batch = batch.unwrap();
                    got.extend(texts(&batch));
                    assert!(!got.contains(&"after".to_owned()), "{mode:?} passed the gap");
                    batch.ack();
                }
                Err(error) => gap = error.gap().cloned(),
            }
        }
        assert_eq!(consumer.status().gaps, [gap.unwrap()]);
        assert_eq!(consumer.status().gaps[0].shard_id, FIRST);
    }))
    .await;
}
