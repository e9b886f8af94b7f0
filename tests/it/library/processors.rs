//! The runner: calls, retries, lanes and dead letters.

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use fanlog::processor::{Call, Failure, OnExhausted, ProcessorBuilder};
use fanlog::{Consumer, Decode, ErrorKind, Stall, StallKind};
use parking_lot::Mutex;
use tokio::sync::{Barrier, Notify};

use super::rig::*;

mod handlers;
mod memory;
mod operating;
mod selection;

const MOMENT: Duration = Duration::from_millis(1);

/// A call's texts, and its attempt.
type Noted = (Vec<String>, u32);

#[derive(Clone, Default)]
struct Calls(Arc<Mutex<Vec<Noted>>>);

impl Calls {
    fn note(&self, call: &Call) -> Vec<String> {
        let text = |data: &[u8]| String::from_utf8_lossy(data).trim_end_matches('\0').into();
        let texts: Vec<String> = call.records().map(|record| text(record.data())).collect();
        self.0.lock().push((texts.clone(), call.attempt()));
        texts
    }

    fn texts(&self) -> Vec<String> {
        self.0.lock().iter().flat_map(|(texts, _)| texts.clone()).collect()
    }

    /// Such as `ab:1 b:2`.
    fn summary(&self) -> String {
        let calls = self.0.lock();
        calls
            .iter()
            .map(|(texts, n)| format!("{}:{n}", texts.concat()))
            .collect::<Vec<_>>()
            .join(" ")
    }
}

/// A consumer that has logged `records`, and its processor `p` with short delays.
async fn ready(rig: &Rig, records: u64) -> (Consumer, ProcessorBuilder) {
    let consumer =
        soon(rig.builder().max_memory(64 << 20).max_disk(64 << 20).start()).await.unwrap();
    until_logged(&consumer, records).await;
    let builder = consumer.processor("p").first_backoff(MOMENT).max_backoff(MOMENT);
    (consumer, builder)
}

async fn run(
    builder: ProcessorBuilder,
    judge: impl Fn(&[String]) -> Result<(), Failure> + Send + Sync + 'static,
) -> Calls {
    let calls = Calls::default();
    let noted = calls.clone();
    let handler = move |call: Call| std::future::ready(judge(&noted.note(&call)));
    tokio::spawn(builder.open().await.unwrap().run(handler));
    calls
}

fn refuse(bad: &'static str) -> impl Fn(&[String]) -> Result<(), Failure> {
    move |texts| if texts.iter().any(|text| text == bad) { Err("no".into()) } else { Ok(()) }
}

async fn until_lag(consumer: &Consumer, lag: u64) {
    status_when(consumer, |status| status.cursors[0].lag_records == lag).await;
}

async fn stall_when(consumer: &Consumer, condition: impl Fn(&Stall) -> bool) -> Stall {
    let find = |status: &fanlog::Status| {
        status.processors.first()?.stalls.iter().find(|it| condition(it)).cloned()
    };
    find(&status_when(consumer, |status| find(status).is_some()).await).unwrap()
}

async fn letters(consumer: &Consumer) -> Vec<fanlog::processor::DeadLetter> {
    let (store, mut letters) = (consumer.dead_letters("p").unwrap(), Vec::new());
    for id in store.ids().await.unwrap() {
        letters.push(store.get(&id).await.unwrap());
    }
    letters
}

#[tokio::test]
async fn calls_are_cut_by_count_and_by_bytes() {
    let rig = Rig::new(1).await;
    rig.put(FIRST, &["a", "b", "c", "d", "eeeee", "ff", "gg", "h"]);
    let (consumer, builder) = ready(&rig, 8).await;
    // Each key takes three bytes.
    let calls = run(builder.max_batch_records(3).max_batch_bytes(12), |_| Ok(())).await;
    until_lag(&consumer, 0).await;
    assert_eq!(calls.summary(), "abc:1 deeeee:1 ffgg:1 h:1");
}

#[tokio::test]
async fn a_window_holds_a_call_until_it_is_full_or_due_or_the_shard_ends() {
    let rig = Rig::new(1).await;
    let (consumer, builder) = ready(&rig, 0).await;
    let patient =
        run(builder.max_batch_records(2).batch_window(Duration::from_secs(300)), |_| Ok(())).await;
    let hasty = run(consumer.processor("q").batch_window(20 * MOMENT), |_| Ok(())).await;
    for (count, text) in [(1, "a"), (2, "b"), (3, "c")] {
        rig.put(FIRST, &[text]);
        until(|| hasty.texts().len() == count).await;
    }
    rig.stream.split(FIRST).unwrap();
    until_lag(&consumer, 0).await;
    assert_eq!(patient.summary(), "ab:1 c:1");
}

#[tokio::test]
async fn errors_panics_and_timeouts_are_retried_without_end_and_shown() {
    let rig = Rig::new(1).await;
    rig.put(FIRST, &["a"]);
    let (consumer, builder) = ready(&rig, 1).await;
    let (fixed, processor) =
        (Arc::new(AtomicBool::new(false)), builder.timeout(20 * MOMENT).open().await);
    let is_fixed = fixed.clone();
    tokio::spawn(processor.unwrap().run(move |call: Call| {
        let is_fixed = is_fixed.load(SeqCst);
        async move {
            match call.attempt() {
                1 => panic!("out of cheese"),
                2 => std::future::pending().await,
                _ if is_fixed => Ok(()),
                _ => Err("the database is down".into()),
            }
        }
    }));
    let stall = stall_when(&consumer, |stall| stall.attempts > 20).await;
    assert_eq!(
        (stall.kind, &*stall.error, stall.records),
        (StallKind::Retrying, "the database is down", 1)
    );
    until_lag(&consumer, 1).await;
    fixed.store(true, SeqCst);
    status_when(&consumer, |it| {
        it.cursors[0].lag_records == 0 && it.processors[0].stalls.is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_partial_failure_retries_and_sets_aside_only_the_record_that_it_names() {
    let rig = Rig::new(1).await;
    rig.put(FIRST, &["a", "b", "c", "d"]);
    let (consumer, builder) = ready(&rig, 4).await;
    let builder = builder.max_attempts(2).on_exhausted(OnExhausted::DeadLetter);
    let calls = run(builder, |texts| {
        texts.iter().position(|it| it == "b").map_or(Ok(()), |at| Err(Failure::at(at, "no")))
    })
    .await;
    until_lag(&consumer, 0).await;
    assert_eq!(calls.summary(), "abcd:1 b:2 cd:1");
    let letters = letters(&consumer).await;
    assert_eq!(
        letters.iter().map(|it| (it.data(), it.error(), it.attempts())).collect::<Vec<_>>(),
        [(&b"b"[..], "no", 2)]
    );
}

#[tokio::test]
async fn bisecting_isolates_a_record_inside_an_aggregate_at_no_cost_in_attempts() {
    let rig = Rig::new(1).await;
    rig.stream.put_to(FIRST, Some("a"), counting_aggregate(8)).unwrap();
    let (consumer, builder) = ready(&rig, 1).await;
    let calls = run(
        builder.bisect(true).max_attempts(2).on_exhausted(OnExhausted::DeadLetter),
        refuse("5"),
    )
    .await;
    until_lag(&consumer, 0).await;
    assert_eq!(calls.summary(), "01234567:1 0123:1 4567:1 45:1 4:1 5:1 5:2 67:1");
    assert_eq!(
        letters(&consumer).await.iter().map(|it| it.sub_sequence_number()).collect::<Vec<_>>(),
        [5]
    );
}

#[tokio::test]
async fn stopping_holds_one_shard_and_its_children_and_loses_nothing() {
    let rig = Rig::new(2).await;
    rig.put(FIRST, &["a", "bad", "b"]);
    let [child, _] = rig.stream.split(FIRST).unwrap();
    rig.put(&child, &["child"]);
    let (consumer, builder) = ready(&rig, 4).await;
    let calls = run(builder.max_batch_records(1).max_attempts(1), refuse("bad")).await;
    assert_eq!(
        stall_when(&consumer, |stall| stall.kind == StallKind::Stopped).await.shard_id,
        FIRST
    );
    rig.put(SECOND, &["other"]);
    until(|| calls.texts().len() == 3).await;
    consumer.shutdown().await.unwrap();
    assert_eq!(calls.summary(), "a:1 bad:1 other:1");

    let offline = Consumer::open_offline(rig.dir.path()).await.unwrap();
    let (calls, processor) = (Calls::default(), offline.processor("p").open().await.unwrap());
    let noted = calls.clone();
    soon(processor.run(move |call| std::future::ready(refuse("nothing")(&noted.note(&call)))))
        .await
        .unwrap();
    assert_eq!(calls.texts(), ["bad", "b", "child"]);
}

#[tokio::test]
async fn only_the_records_past_their_age_are_given_up_and_each_is_tried_once() {
    let rig = Rig::new(1).await;
    rig.put_aged(FIRST, 2 * HOUR, "old");
    rig.put(FIRST, &["new"]);
    let (consumer, builder) = ready(&rig, 2).await;
    let calls =
        run(builder.max_record_age(HOUR).on_exhausted(OnExhausted::Skip), |_| Err("no".into()))
            .await;
    stall_when(&consumer, |stall| stall.attempts > 3).await;
    assert!(calls.summary().starts_with("oldnew:1 new:2 new:3"));
    let status = consumer.status();
    assert_eq!((status.processors[0].skipped_records, status.cursors[0].lag_records), (1, 1));
}

#[tokio::test]
async fn at_the_dead_letters_limit_the_shard_waits_for_a_purge() {
    let rig = Rig::new(1).await;
    rig.put(FIRST, &["a", "b", "c"]);
    let (consumer, builder) = ready(&rig, 3).await;
    let builder = builder.max_attempts(1).on_exhausted(OnExhausted::DeadLetter);
    run(builder.max_dead_letter_bytes(8192), |_| Err("no".into())).await;
    let stall = stall_when(&consumer, |stall| stall.kind == StallKind::DeadLettering).await;
    assert!(stall.error.contains("limit of 8192 bytes"), "{stall}");
    until_lag(&consumer, 1).await;

    let store = consumer.dead_letters("p").unwrap();
    assert_eq!(store.get("../../segments/spare").await.unwrap_err().kind(), ErrorKind::NotFound);
    store.purge(&store.ids().await.unwrap()[0]).await.unwrap();
    until_lag(&consumer, 0).await;
    assert_eq!(
        letters(&consumer).await.iter().map(|it| it.data()).collect::<Vec<_>>(),
        [b"b", b"c"]
    );
}

#[tokio::test]
async fn a_record_that_does_not_decode_fails_alone_and_is_kept_as_it_came() {
    let gzip = |data: &[u8]| {
        let mut gzip = Vec::new();
        flate2::read::GzEncoder::new(data, Default::default()).read_to_end(&mut gzip).unwrap();
        gzip
    };
    let (rig, bomb) = (Rig::new(1).await, gzip(&[0; 1001]));
    for data in [gzip(b"a"), gzip(b"b"), b"\xff".into(), bomb.clone(), gzip(b"c")] {
        rig.stream.put_to(FIRST, None, data).unwrap();
    }
    let (consumer, builder) = ready(&rig, 5).await;
    let builder = builder.decode(Decode::Gzip).max_decoded_bytes(1000);
    let calls = run(builder.on_exhausted(OnExhausted::DeadLetter), |_| Ok(())).await;
    until_lag(&consumer, 0).await;
    assert_eq!(calls.summary(), "ab:1 c:1");
    assert_eq!(
        letters(&consumer).await.iter().map(|it| it.data()).collect::<Vec<_>>(),
        [b"\xff", &bomb[..]]
    );
}

#[tokio::test]
async fn lanes_run_at_once_and_read_ahead_and_the_cursor_stops_at_the_first_hole() {
    let rig = Rig::new(1).await;
    for (key, text) in [("a", "first"), ("b", "stuck"), ("c", "third"), ("d", "fourth")] {
        rig.stream.put(key, text).unwrap();
    }
    let (consumer, builder) = ready(&rig, 4).await;
    let (calls, all_four, release) =
        (Calls::default(), Arc::new(Barrier::new(4)), Arc::new(Notify::new()));
    let (noted, released) = (calls.clone(), release.clone());
    tokio::spawn(builder.parallelism(4).open().await.unwrap().run(move |call| {
        let (text, all_four, released) =
            (noted.note(&call).remove(0), all_four.clone(), released.clone());
        async move {
            if !text.starts_with("later") {
                all_four.wait().await;
            }
            if text == "stuck" {
                released.notified().await;
            }
            Ok(())
        }
    }));
    until_lag(&consumer, 3).await;
    rig.stream.put("b", "later b").unwrap();
    for count in 5..25 {
        rig.stream.put("a", "later a").unwrap();
        until(|| calls.texts().len() == count).await;
    }
    assert!(!calls.texts().contains(&"later b".into()));
    assert_eq!(consumer.status().cursors[0].lag_records, 24);
    release.notify_one();
    until_lag(&consumer, 0).await;
}

#[tokio::test]
async fn a_stuck_shard_keeps_only_its_share_of_memory() {
    let rig = Rig::new(2).await;
    for number in 0..250 {
        rig.stream.put_to(FIRST, Some(&number.to_string()), padded(number, 100_000)).unwrap();
    }
    let (consumer, builder) = ready(&rig, 250).await;
    let calls = run(builder.parallelism(8).max_batch_records(1).max_attempts(1), refuse("0")).await;
    stall_when(&consumer, |stall| stall.kind == StallKind::Stopped).await;
    until(|| calls.texts().len() > 50).await;
    for _ in 0..50 {
        rig.stream.put_to(SECOND, None, padded("other", 100_000)).unwrap();
    }
    until(|| calls.texts().iter().filter(|text| *text == "other").count() == 50).await;
    assert!(calls.texts().len() < 200, "{} were read ahead", calls.texts().len());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn random_failures_lanes_reshards_and_restarts_keep_each_key_whole_and_in_order() {
    const KEYS: usize = 23;
    let (rig, mut sent) = (Rig::new(2).await, 0);
    let next = Arc::new(Mutex::new(HashMap::<usize, Vec<usize>>::new()));
    for round in 0..6 {
        for number in sent..sent + 500 {
            rig.stream.put(&(number % KEYS).to_string(), number.to_string()).unwrap();
        }
        sent += 500;
        rig.stream.update_shard_count(if round % 2 == 0 { 3 } else { 2 }).unwrap();
        let (consumer, builder) = ready(&rig, 0).await;
        let builder = builder
            .parallelism(1 + round)
            .max_batch_records(fastrand::usize(1..40))
            .bisect(round > 2);
        let done = next.clone();
        run(builder, move |texts| {
            let fails_at = fastrand::usize(..texts.len() * 3);
            for number in texts.iter().take(fails_at).map(|text| text.parse::<usize>().unwrap()) {
                done.lock().entry(number % KEYS).or_default().push(number);
            }
            match fails_at < texts.len() {
                true if fastrand::bool() => Err(Failure::at(fails_at, "no")),
                true => Err("no".into()),
                false => Ok(()),
            }
        })
        .await;
        let wanted = if round == 5 { sent } else { sent - 250 };
        let reached = |numbers: &Vec<usize>| numbers.iter().max().map_or(0, |last| last / KEYS + 1);
        until(|| next.lock().values().map(reached).sum::<usize>() >= wanted).await;
        consumer.shutdown().await.unwrap();
    }
    for (key, numbers) in &mut *next.lock() {
        let mut seen = std::collections::HashSet::new();
        numbers.retain(|number| seen.insert(*number));
        assert_eq!(*numbers, (*key..sent).step_by(KEYS).collect::<Vec<_>>());
    }
}

#[tokio::test]
async fn a_shutdown_lets_a_call_finish_within_its_grace_and_no_longer() {
    for (finishes, lag) in [(true, 0), (false, 1)] {
        let rig = Rig::new(1).await;
        rig.put(FIRST, &["a"]);
        let (consumer, builder) = ready(&rig, 1).await;
        let (calls, stopping) = (Calls::default(), consumer.clone());
        let (noted, grace) = (calls.clone(), if finishes { HOUR } else { MOMENT });
        let running =
            tokio::spawn(builder.shutdown_grace(grace).open().await.unwrap().run(move |call| {
                let (_, consumer) = (noted.note(&call), stopping.clone());
                async move {
                    consumer.stopped().await?;
                    tokio::time::sleep(if finishes { 50 * MOMENT } else { HOUR }).await;
                    Ok(())
                }
            }));
        until(|| calls.texts().len() == 1).await;
        soon(consumer.shutdown()).await.unwrap();
        soon(running).await.unwrap().unwrap();
        until_lag(&Consumer::open_offline(rig.dir.path()).await.unwrap(), lag).await;
    }
}

#[tokio::test]
async fn a_gap_holds_one_shard_until_it_is_accepted() {
    let rig = Rig::new(1).await;
    rig.put(FIRST, &["before"]);
    ready(&rig, 1).await.0.shutdown().await.unwrap();
    rig.stay_down_for(25 * HOUR);
    rig.put(FIRST, &["after"]);
    let (consumer, builder) = ready(&rig, 2).await;
    let calls = run(builder, |_| Ok(())).await;
    until_lag(&consumer, 1).await;
    assert_eq!(calls.texts(), ["before"]);
    consumer.accept_gap(consumer.status().gaps[0].id).await.unwrap();
    until(|| calls.texts() == ["before", "after"]).await;
}

#[tokio::test]
async fn offline_a_gap_is_an_error_and_not_the_logs_end() {
    let rig = Rig::new(1).await;
    rig.put(FIRST, &["before"]);
    ready(&rig, 1).await.0.shutdown().await.unwrap();
    rig.stay_down_for(25 * HOUR);
    rig.put(FIRST, &["after"]);
    ready(&rig, 2).await.0.shutdown().await.unwrap();
    let offline = Consumer::open_offline(rig.dir.path()).await.unwrap();
    let running = offline.processor("p").open().await.unwrap().run(|_| async { Ok(()) });
    assert_eq!(soon(running).await.unwrap_err().kind(), ErrorKind::Gap);
}

#[tokio::test]
async fn shards_that_get_stuck_one_after_another_leave_room_for_a_healthy_one() {
    let rig = Rig::new(13).await;
    let (consumer, builder) = ready(&rig, 0).await;
    let calls = run(builder.parallelism(2).max_attempts(1), refuse("bad")).await;
    let (mut shards, mut sent) = (rig.stream.open_shards(), 0);
    let healthy = shards.pop().unwrap();
    for (stuck, shard) in (1..).zip(shards) {
        // More than its share, all with one key, so that the idle lane keeps asking for more.
        let count = 100 / stuck;
        (0..count).for_each(|_| {
            _ = rig.stream.put_to(&shard, Some("key"), padded("bad", 100_000)).unwrap()
        });
        sent += count as u64;
        status_when(&consumer, |it| {
            it.log.records == sent && it.processors.iter().any(|it| it.stalls.len() == stuck)
        })
        .await;
    }
    rig.put(&healthy, &["healthy"]);
    until(|| calls.texts().contains(&"healthy".into())).await;
}
