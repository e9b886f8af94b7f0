//! `fanlog demo`: a simulated stream, a producer, the log, a cursor and a processor that meets a bad
//! record, in one process. It reads no AWS settings, and leaves nothing behind.

mod ledger;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use ledger::{KEYS, Ledger, Sent};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, interval_at, sleep};

use super::output::{count, print};
use crate::outcome::Outcome;
use crate::processor::{Call, Failure, OnExhausted};
use crate::sim::{SimStream, Simulator};
use crate::{Consumer, SeekTo};

const SHARDS: usize = 3;
const PER_SECOND: u64 = 2000;
const TOTAL: u64 = PER_SECOND * 11;
/// The record that billing fails on, until it is mended.
const BAD: u64 = PER_SECOND * 3 / 2;
const ATTEMPTS: u32 = 5;
const RETRY_AFTER: Duration = Duration::from_secs(1);
const RENEW_AFTER: Duration = Duration::from_secs(6);
const SPLIT_AFTER: Duration = Duration::from_millis(8500);
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);

pub(super) async fn run(stop: impl Future<Output = ()>) -> Outcome {
    let dir = tempfile::Builder::new().prefix("fanlog-demo-").tempdir()?;
    let kinesis = Simulator::builder().subscription_life(RENEW_AFTER * 2).start().await?;
    let stream = kinesis.create_stream("demo", SHARDS)?;
    let builder = Consumer::builder("demo", dir.path()).aws_config(&kinesis.sdk_config());
    let consumer = builder.renew_after(RENEW_AFTER).max_disk(256 << 20).start().await?;
    let started = Instant::now();
    let (search, billing) = (Ledger::new("search", started)?, Ledger::new("billing", started)?);
    let (put, is_mended) = Default::default();
    let demo =
        Arc::new(Demo { kinesis, stream, consumer, started, put, search, billing, is_mended });

    let mut readers = JoinSet::new();
    readers.spawn(demo.clone().search());
    readers.spawn(demo.clone().billing());
    let result = tokio::select! {
        result = demo.show() => result,
        Some(ended) = readers.join_next() => ended?.and(Err("a reader has stopped".into())),
        () = sleep(GIVE_UP_AFTER) => Err("the readers did not get every record in time".into()),
        () = stop => Err("the demo was interrupted".into()),
    };
    readers.shutdown().await;
    demo.consumer.shutdown().await?;
    result
}

struct Demo {
    kinesis: Simulator,
    stream: SimStream,
    consumer: Consumer,
    started: Instant,
    put: AtomicU64,
    search: Ledger,
    billing: Ledger,
    is_mended: AtomicBool,
}

impl Demo {
    async fn search(self: Arc<Self>) -> Outcome {
        let mut cursor = self.consumer.cursor("search").open().await?;
        while let Some(batch) = cursor.recv().await? {
            batch.records().for_each(|record| self.search.note(record.data()));
            batch.ack();
        }
        Ok(())
    }

    async fn billing(self: Arc<Self>) -> Outcome {
        let processor = self.consumer.processor("billing").max_attempts(ATTEMPTS);
        let processor = processor.first_backoff(RETRY_AFTER).max_backoff(RETRY_AFTER).bisect(true);
        let processor = processor.on_exhausted(OnExhausted::DeadLetter).open().await?;
        Ok(processor.run(move |call| std::future::ready(self.bill(&call))).await?)
    }

    fn bill(&self, call: &Call) -> Result<(), Failure> {
        let is_bad = |data| Sent::decode(data).is_some_and(|it| it.number == BAD);
        if !self.is_mended.load(Relaxed) && call.records().any(|it| is_bad(it.data())) {
            return Err(Failure::new(format_args!("order {BAD} has no price")));
        }
        call.records().for_each(|record| self.billing.note(record.data()));
        Ok(())
    }

    async fn show(&self) -> Outcome {
        print(format!(
            "A simulated stream of {SHARDS} shards gets {} records a second, and fanlog reads it once.\n\
             Two readers share its log. Billing has a bug, and fails on one record.\n\
             Subscriptions are renewed after {RENEW_AFTER:?} here, in place of 4m30s.\n\n\
             time     put |  search   lag      p50 | billing    lag |\n",
            count(PER_SECOND),
        ))
        .await?;
        self.billing.restart(Some(BAD));
        tokio::try_join!(self.produce(), self.report())?;

        let letters = self.consumer.dead_letters("billing")?;
        let [id] = &letters.ids().await?[..] else {
            return Err("there is not one dead letter".into());
        };
        let letter = letters.get(id).await?;
        print(format!(
            "\nBilling kept a dead letter after {} attempts: {}.\n\
             Its bug is now mended, and its cursor is moved back to the first record.\n",
            letter.attempts(),
            letter.error()
        ))
        .await?;
        let rewind = self.rewind().await?;
        let (p50, p99) = self.search.latency();
        print(format!(
            "It read all {} again from the local disk, in {rewind:.1?}.\n\n\
             OK: both readers got every record, in order for each key, across {} renewals\n\
             and a split. From put to search: p50 {p50}, p99 {p99}.\n",
            count(TOTAL),
            self.renewals(),
        ))
        .await
    }

    async fn produce(&self) -> Outcome {
        let (Self { stream, started, put, .. }, mut ticks) =
            (self, interval(Duration::from_millis(2)));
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

    /// Prints a row each second, until both readers have had all that they can.
    async fn report(&self) -> Outcome {
        let second = Duration::from_secs(1);
        let mut ticks = interval_at((self.started + second).into(), second);
        let (mut renewals, mut shards, mut letters) = (0, SHARDS, 0);
        while self.search.received()? < TOTAL || self.billing.received()? + letters < TOTAL {
            ticks.tick().await;
            let billing = self.consumer.status().processors.pop();
            let (is_failing, kept) =
                billing.map_or((false, 0), |it| (!it.stalls.is_empty(), it.dead_letters));
            let (renewed, now) = (self.renewals(), self.stream.shards().len());
            let events = [
                (is_failing, "one shard is retrying"),
                (kept > letters, "a dead letter"),
                (renewed > renewals, "renewed"),
                (now > shards, "a shard split"),
            ];
            (renewals, shards, letters) = (renewed, now, kept);
            let events = Vec::from_iter(events.into_iter().filter(|it| it.0).map(|it| it.1));
            print(self.row(letters, &events.join(", "))?).await?;
        }
        Ok(())
    }

    fn row(&self, letters: u64, events: &str) -> Outcome<String> {
        let (put, search, billing) =
            (self.put.load(Relaxed), self.search.received()?, self.billing.received()?);
        let lags = [search, billing + letters].map(|got| count(put.saturating_sub(got)));
        let [put, search, billing] = [put, search, billing].map(count);
        let (seconds, p50) = (self.started.elapsed().as_secs(), self.search.take_recent_median());
        let line = format!(
            "{seconds:>3}s {put:>7} | {search:>7} {:>5} {p50:>8} | {billing:>7} {:>6} | {events}",
            lags[0], lags[1]
        );
        Ok(format!("{}\n", line.trim_end()))
    }

    async fn rewind(&self) -> Outcome<Duration> {
        let began = Instant::now();
        self.is_mended.store(true, Relaxed);
        self.billing.restart(None);
        self.consumer.seek("billing", SeekTo::Oldest).await?;
        while self.billing.received()? < TOTAL {
            sleep(Duration::from_millis(2)).await;
        }
        Ok(began.elapsed())
    }

    /// The subscriptions that Kinesis has accepted beyond each shard's first.
    fn renewals(&self) -> usize {
        let calls = self.kinesis.calls();
        let accepted =
            calls.iter().filter(|it| it.operation() == "SubscribeToShard" && it.error().is_none());
        let shards: std::collections::HashSet<_> =
            accepted.clone().map(|it| it.shard_id()).collect();
        accepted.count() - shards.len()
    }
}
