//! fanlog as a library, read through cursors.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use fanlog::{Consumer, ConsumerBuilder, SeekTo, ShardState};
use fanlog_storage::HookedDisk;
use tokio::task::{JoinSet, spawn_blocking};

use super::common::{CONSUMER, ready};
use super::log;
use super::log::drain;
use crate::clock;
use crate::clock::Usage;
use crate::figures::{BUSY, FROM_DISK, Figures, REPLAYED};
use crate::load::Load;
use crate::outcome::Outcome;
use crate::server::{BRIEF_TAKEOVER, STREAM};
use crate::tally::Tally;

/// The age at which a renewing reader replaces a subscription.
pub const RENEW_AFTER: Duration = Duration::from_millis(500);
/// What a slow disk adds to each sync.
pub const SYNC_DELAY: Duration = Duration::from_millis(2);

pub fn builder(dir: PathBuf) -> ConsumerBuilder {
    Consumer::builder(STREAM, dir).consumer_name(CONSUMER)
}

pub fn renewing(builder: ConsumerBuilder) -> ConsumerBuilder {
    builder.takeover_window(BRIEF_TAKEOVER).renew_after(RENEW_AFTER)
}

pub fn on_slow_disk(builder: ConsumerBuilder) -> ConsumerBuilder {
    builder
        .file_system(Arc::new(HookedDisk::default().before_sync(|| std::thread::sleep(SYNC_DELAY))))
}

/// Each cursor has a task and a tally of its own. Gives them merged.
pub async fn read(
    builder: ConsumerBuilder,
    tally: Tally,
    cursors: usize,
    synced: bool,
) -> Outcome<Tally> {
    let (consumer, mut tasks) = (builder.start().await?, JoinSet::new());
    for number in 0..cursors {
        let cursor = consumer.cursor(format!("bench-{number}"));
        let cursor = if synced { cursor.unsynced(false) } else { cursor };
        let (mut cursor, tally) = (cursor.open().await?, tally.clone());
        tasks.spawn(async move { drain(&mut cursor, tally, 0).await });
    }
    ready(tally.load)?;
    let mut tally = tasks.join_next().await.ok_or("no cursors")???;
    while let Some(other) = tasks.join_next().await {
        tally.merge(other??);
    }
    consumer.shutdown().await?;
    Ok(tally)
}

/// Reads the backlog, and then times the live records.
pub async fn live(builder: ConsumerBuilder, tally: Tally, beside_replay: bool) -> Outcome<Figures> {
    let (consumer, load) = (builder.start().await?, tally.load);
    let mut cursor = consumer.cursor("live").open().await?;
    let tally = drain(&mut cursor, tally, load.live).await?;
    let stop = Arc::new(AtomicBool::new(false));
    let replays = beside_replay.then(|| tokio::spawn(replay(consumer.clone(), load, stop.clone())));
    ready(load)?;
    let tally = drain(&mut cursor, tally, 0).await?;
    stop.store(true, Ordering::Relaxed);
    let figures = match replays {
        Some(replays) => replays.await??,
        None => Figures::default(),
    };
    consumer.shutdown().await?;
    Ok(figures.with_latencies(tally.latencies))
}

/// Reads the whole backlog through a new cursor, again and again, each time from the disk.
async fn replay(consumer: Consumer, load: Load, stop: Arc<AtomicBool>) -> Outcome<Figures> {
    let (started, read_before, mut passes) = (clock::now(), clock::disk_reads(), 0);
    let is_old = |data: &&[u8]| load.identify(data).is_none_or(|(number, _)| number < load.backlog);
    while passes == 0 || !stop.load(Ordering::Relaxed) {
        let dir = consumer.data_dir().to_owned();
        spawn_blocking(move || log::evict(&dir)).await??;
        let mut cursor = consumer.cursor("replay").open().await?;
        let mut tally = Tally::new(Load { live: 0, ..load });
        while !tally.is_complete() {
            let batch = cursor.recv().await?.ok_or("the cursor ended")?;
            tally.note(batch.records().map(|record| record.data()).filter(is_old), clock::now())?;
            batch.ack();
        }
        drop(cursor);
        consumer.delete_cursor("replay").await?;
        passes += 1;
    }
    let rate = |bytes: f64| bytes / 1e6 / (clock::now() - started).as_secs_f64();
    let from_disk = clock::disk_reads().zip(read_before).map(|(now, before)| rate(now - before));
    let replayed = rate((passes * load.backlog) as f64 * load.size as f64);
    Ok(Figures::default().with(REPLAYED, replayed).with(FROM_DISK, from_disk))
}

pub async fn idle(builder: ConsumerBuilder, tally: Tally, period: Duration) -> Outcome<Figures> {
    let consumer = builder.start().await?;
    let mut cursor = consumer.cursor("bench").open().await?;
    drain(&mut cursor, tally, 0).await?;
    let measure = async {
        // The last acknowledgements reach the disk meanwhile.
        tokio::time::sleep(period / 10).await;
        let before = Usage::now();
        tokio::time::sleep(period).await;
        Usage::now() - before
    };
    let used = tokio::select! {
        used = measure => used,
        next = cursor.recv() => return Err(format!("an idle cursor got {next:?}").into()),
    };
    let is_read = |state| matches!(state, ShardState::Subscribed | ShardState::Connecting);
    let shards = consumer.status().shards;
    if let Some(shard) = shards.iter().find(|shard| !is_read(shard.state)) {
        return Err(format!("{} is {}", shard.shard_id, shard.state).into());
    }
    consumer.shutdown().await?;
    Ok(Figures::default().with(BUSY, used.busy()))
}

pub async fn refetch(builder: ConsumerBuilder, tally: Tally, cursors: usize) -> Outcome<Figures> {
    let (began, moment) = (SystemTime::now(), Duration::from_millis(100));
    let consumer = builder.max_age(moment).start().await?;
    let mut open = vec![consumer.cursor("bench").open().await?];
    drain(&mut open[0], tally.clone(), 0).await?;
    while consumer.status().log.records > 0 {
        if began.elapsed()? > Duration::from_secs(120) {
            return Err("the log has kept its records".into());
        }
        tokio::time::sleep(moment).await;
    }
    for number in 1..cursors {
        open.push(consumer.cursor(format!("other-{number}")).open().await?);
    }
    consumer.seek("bench", SeekTo::Time(began - Duration::from_secs(3600))).await?;
    let (load, before) = (tally.load, Usage::now());
    drain(&mut open[0], tally, 0).await?;
    let figures = Figures::of_cost(load, Usage::now() - before);
    consumer.shutdown().await?;
    Ok(figures)
}
