//! Appending to a store, with a wait for the disk after each commit. What was written is read back
//! and checked once the clock has stopped.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fanlog_storage::Timestamp;
use fanlog_storage::fs::File as _;
use redis::streams::StreamRangeReply;
use redis::{ConnectionAddr, IntoConnectionInfo};
use serde::{Deserialize, Serialize};

use super::{common, log};
use crate::clock;
use crate::clock::Usage;
use crate::figures::Figures;
use crate::load::Load;
use crate::outcome::Outcome;
use crate::tally::Tally;

pub const RECORDS_A_COMMIT: usize = 500;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Store {
    File,
    Log,
    Sled,
    /// The server at this socket.
    Redis(PathBuf),
}

/// The records of one shard, made before the clock starts.
struct Commits {
    load: Load,
    data: Vec<u8>,
}

impl Commits {
    /// Calls `commit` with each commit's first record's number, and its records end to end.
    fn time(&self, mut commit: impl FnMut(u64, &[u8]) -> Outcome) -> Outcome<Figures> {
        let before = Usage::now();
        let commits = self.data.chunks(RECORDS_A_COMMIT * self.load.size);
        (0..).step_by(RECORDS_A_COMMIT).zip(commits).try_for_each(|(at, it)| commit(at, it))?;
        Ok(Figures::of_cost(self.load, Usage::now() - before))
    }
}

pub fn measure(store: Store, load: Load, dir: &Path) -> Outcome<Figures> {
    let records: Vec<_> = (0..load.backlog).map(|it| load.record(it, Duration::ZERO)).collect();
    let commits = Commits { load, data: records.concat() };
    crate::memory::warm(dir.parent().ok_or("no directory")?, commits.data.len() as u64)?;
    match store {
        Store::File => to_file(&commits, dir),
        Store::Log => to_log(&commits, dir),
        Store::Sled => to_sled(&commits, dir),
        Store::Redis(socket) => to_redis(&commits, socket),
    }
}

/// A file whose room is reserved, as a segment's is.
fn plain_file(path: &Path, load: Load) -> Outcome<File> {
    let file = File::create(path)?;
    file.allocate(load.total() * load.size as u64)?;
    file.sync_all()?;
    Ok(file)
}

fn check_file(path: &Path, load: Load) -> Outcome {
    let mut tally = Tally::new(load);
    tally.note(std::fs::read(path)?.chunks(load.size), Duration::ZERO)?;
    tally.check_complete()
}

/// Times one write and `fdatasync` for each live record, from the start of the write.
pub fn time_syncs(load: Load, path: &Path) -> Outcome<Figures> {
    let (file, mut times) = (plain_file(path, load)?, Vec::new());
    for (numbers, due) in load.schedule(clock::now()) {
        let number = numbers[0];
        let data = load.record(number, due);
        clock::sleep_until(due);
        let started = clock::now();
        file.write_all_at(&data, number * load.size as u64)?;
        file.sync_data()?;
        times.extend((number >= load.timed_from()).then(|| clock::now() - started));
    }
    check_file(path, load)?;
    Ok(Figures::default().with_latencies(times))
}

fn to_file(commits: &Commits, path: &Path) -> Outcome<Figures> {
    let (load, file) = (commits.load, plain_file(path, commits.load)?);
    let figures = commits.time(|first, records| {
        file.write_all_at(records, first * load.size as u64)?;
        Ok(file.sync_data()?)
    })?;
    check_file(path, load).map(|()| figures)
}

fn to_log(commits: &Commits, dir: &Path) -> Outcome<Figures> {
    let (load, log) = (commits.load, log::create(dir, commits.load)?);
    let (shard, names) = (load.shard_of(0).parse()?, (0..load.backlog).map(log::names));
    let names: Vec<_> = names.collect();
    log.sync().wait()?;
    let figures = commits.time(|first, records| {
        let (mut batch, now) = (log::batch_for(RECORDS_A_COMMIT, load.size), Timestamp::now());
        for (data, (sequence, key)) in records.chunks(load.size).zip(&names[first as usize..]) {
            batch.push(sequence, Some(key), now, data)?;
        }
        log.append(&shard, batch.finish(), None)?;
        Ok(log.sync().wait()?)
    })?;
    log.close()?;
    common::run(log::replay(load, dir.into())).map(|_| figures)
}

fn to_sled(commits: &Commits, dir: &Path) -> Outcome<Figures> {
    let (db, mut tally) = (sled::open(dir)?, Tally::new(commits.load));
    let figures = commits.time(|first, records| {
        let mut batch = sled::Batch::default();
        for (number, data) in (first..).zip(records.chunks(commits.load.size)) {
            batch.insert(&number.to_be_bytes(), data);
        }
        db.apply_batch(batch)?;
        Ok(db.flush().map(drop)?)
    })?;
    db.iter().values().try_for_each(|data| tally.note([&data?[..]], Duration::ZERO))?;
    tally.check_complete().map(|()| figures)
}

fn to_redis(commits: &Commits, socket: PathBuf) -> Outcome<Figures> {
    let client = redis::Client::open(ConnectionAddr::Unix(socket).into_connection_info()?)?;
    let mut redis = client.get_connection()?;
    let figures = commits.time(|_, records| {
        // In a transaction, Redis syncs once and not after each read from the socket.
        let mut commit = redis::pipe();
        commit.atomic();
        for data in records.chunks(commits.load.size) {
            commit.cmd("XADD").arg(&["bench", "*", "data"]).arg(data).ignore();
        }
        Ok(commit.exec(&mut redis)?)
    })?;
    let (mut tally, mut from) = (Tally::new(commits.load), "-".to_owned());
    loop {
        let range = ["bench", &from, "+", "COUNT", "1000"];
        let page: StreamRangeReply = redis::cmd("XRANGE").arg(&range).query(&mut redis)?;
        let Some(last) = page.ids.last() else { return tally.check_complete().map(|()| figures) };
        from = format!("({}", last.id);
        for entry in &page.ids {
            let data: Vec<u8> = entry.get("data").ok_or("an entry has no data")?;
            tally.note([&data[..]], Duration::ZERO)?;
        }
    }
}
