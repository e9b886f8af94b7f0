//! `fanlog demo`: a simulated stream, a producer, the log, and a quick and a slow cursor, in one
//! process. It reads no AWS settings, and leaves nothing behind.

mod reader;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use reader::{Reader, Sent};
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::output::{count, print};
use crate::Consumer;
use crate::outcome::Outcome;
use crate::sim::{SimStream, Simulator};

const SHARDS: usize = 3;
const KEYS: u64 = 100;
const PER_SECOND: u64 = 2000;
const PUT_FOR: Duration = Duration::from_secs(13);
const RENEW_AFTER: Duration = Duration::from_secs(6);
const SPLIT_AFTER: Duration = Duration::from_millis(8500);
const GIVE_UP_AFTER: Duration = Duration::from_secs(28);
const TOTAL: u64 = PER_SECOND * PUT_FOR.as_secs();

pub(super) async fn run(stop: impl Future<Output = ()>) -> Outcome {
    let dir = tempfile::Builder::new().prefix("fanlog-demo-").tempdir()?;
    let kinesis = Simulator::builder().subscription_life(RENEW_AFTER * 2).start().await?;
    let stream = kinesis.create_stream("demo", SHARDS)?;
    let builder = Consumer::builder("demo", dir.path()).aws_config(&kinesis.sdk_config());
    let consumer = builder.renew_after(RENEW_AFTER).max_disk(256 << 20).start().await?;
    let result = tokio::select! {
        result = show(&kinesis, &stream, &consumer) => result,
        () = sleep(GIVE_UP_AFTER) => Err("the cursors did not get every record in time".into()),
        () = stop => Err("the demo was interrupted".into()),
    };
    consumer.shutdown().await?;
    result
}

async fn show(kinesis: &Simulator, stream: &SimStream, consumer: &Consumer) -> Outcome {
    print(format!(
        "A simulated stream of {SHARDS} shards gets {} records a second. Subscriptions are\n\
         renewed after {RENEW_AFTER:?} here, in place of 4m30s. Two cursors read the one log.\n\
         Latency is from the put to the quick cursor, with the sync to disk.\n\n\
         {:>4} {:>7} | {:>7} {:>5} {:>8} {:>8} | {:>7} {:>6} |\n",
        count(PER_SECOND),
        "time",
        "put",
        "quick",
        "lag",
        "p50",
        "p99",
        "slow",
        "lag",
    ))
    .await?;
    let (started, put) = (Instant::now(), AtomicU64::new(0));
    let (quick, slow) = (Arc::new(Reader::new(started)?), Arc::new(Reader::new(started)?));
    let quick_cursor = consumer.cursor("quick").open().await?;
    let slow_cursor = consumer.cursor("slow").max_batch_records(40).open().await?;
    let mut readers = tokio::task::JoinSet::new();
    readers.spawn(quick.clone().read(quick_cursor, Duration::ZERO));
    readers.spawn(slow.clone().read(slow_cursor, Duration::from_micros(650)));

    let mut renewals = 0;
    let report = async {
        let mut ticks = tokio::time::interval_at(
            (started + Duration::from_secs(1)).into(),
            Duration::from_secs(1),
        );
        let mut shards = SHARDS;
        while quick.received() < TOTAL || slow.received() < TOTAL {
            ticks.tick().await;
            while let Some(ended) = readers.try_join_next() {
                ended??;
            }
            let mut events = Vec::new();
            let renewed = count_renewals(kinesis) - renewals;
            if renewed > 0 {
                events.push(format!("{renewed} renewed"));
                renewals += renewed;
            }
            if std::mem::replace(&mut shards, stream.shards().len()) != shards {
                events.push("a shard split".into());
            }
            print(row(started.elapsed(), put.load(Relaxed), &quick, &slow, &events)).await?;
        }
        Outcome::Ok(())
    };
    tokio::try_join!(produce(stream, started, &put), report)?;

    let (p50, p99) = quick.latency();
    print(format!(
        "\nOK: both cursors got all {} records, once and in order for each key,\n\
         across {renewals} renewals and a split. Put to quick cursor: p50 {p50}, p99 {p99}.\n",
        count(TOTAL),
    ))
    .await
}

async fn produce(stream: &SimStream, started: Instant, put: &AtomicU64) -> Outcome {
    let mut ticks = interval(Duration::from_millis(2));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let mut to_split = stream.open_shards().into_iter().next();
    while put.load(Relaxed) < TOTAL {
        ticks.tick().await;
        if let Some(shard) = to_split.take_if(|_| started.elapsed() >= SPLIT_AFTER) {
            stream.split(&shard)?;
        }
        let due = (started.elapsed().as_secs_f64() * PER_SECOND as f64) as u64;
        for number in put.load(Relaxed)..due.min(TOTAL) {
            let sent = Sent { number, at: started.elapsed() };
            stream.put(&format!("user-{}", number % KEYS), sent.encode())?;
            put.store(number + 1, Relaxed);
        }
    }
    Ok(())
}

/// The subscriptions that Kinesis has accepted beyond each shard's first.
fn count_renewals(kinesis: &Simulator) -> usize {
    let calls = kinesis.calls();
    let accepted =
        calls.iter().filter(|it| it.operation() == "SubscribeToShard" && it.error().is_none());
    let shards: std::collections::HashSet<_> = accepted.clone().map(|it| it.shard_id()).collect();
    accepted.count() - shards.len()
}

fn row(elapsed: Duration, put: u64, quick: &Reader, slow: &Reader, events: &[String]) -> String {
    let (p50, p99) = quick.take_recent_latency();
    let [quick, slow] = [quick.received(), slow.received()];
    let [quick_lag, slow_lag] = [quick, slow].map(|got| count(put.saturating_sub(got)));
    let line = format!(
        "{:>3}s {:>7} | {:>7} {quick_lag:>5} {p50:>8} {p99:>8} | {:>7} {slow_lag:>6} | {}",
        elapsed.as_secs(),
        count(put),
        count(quick),
        count(slow),
        events.join(", "),
    );
    format!("{}\n", line.trim_end())
}
