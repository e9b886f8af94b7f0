//! One process after another works on a log at random, and dies at random.

use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, Instant};

use fanlog_storage::fs::FileSystem;
use fanlog_storage::*;
use fastrand::Rng;

use super::model::{Extent, Model};
use super::{Checked, ensure};
use crate::sim::{Call, Sim};
use crate::support::*;

const PATH: &str = "/var/lib/orders";
/// How many crashes one seed has.
pub const CRASHES: u64 = 25;

struct Run<'a> {
    sim: &'a Sim,
    rng: Rng,
    options: Options,
    model: Model,
    /// Syncs that were asked for, with what each promises.
    asked: Vec<(Durable, Extent)>,
    /// Numbers and names are never used twice, so that nothing stale can pass for new.
    serial: u64,
    created: bool,
}

pub fn run(sim: &Sim, seed: u64) -> Checked {
    let mut rng = Rng::with_seed(seed);
    let segment = rng.u64(4 << 10..16 << 10);
    let options = Options {
        segment_size: Some(segment),
        max_disk: segment * rng.u64(3..8),
        tip_size: [0, 8 << 10][rng.usize(..2)],
        // With the long one, only what asks for a sync gets it.
        sync_interval: [Duration::from_micros(200), DAY][rng.usize(..2)],
        flush_interval: Duration::from_micros(rng.u64(..200)),
        ..sim.options()
    };
    let (model, asked) = Default::default();
    let mut run = Run { sim, rng, options, model, asked, serial: 0, created: false };
    let mut crashes = 0;
    while crashes < CRASHES {
        crashes += u64::from(run.process().map_err(|it| format!("after {crashes} crashes: {it}"))?);
    }
    sim.machine().capacity = None;
    let log = run.open().map_err(|error| format!("the log does not open: {error}"))?;
    run.model.adopt(&log)?;
    goes_on(&log).map_err(|error| error.to_string())
}

/// Whatever has happened, cursors that read can get a log's worth of new records through it.
fn goes_on(log: &Log) -> Result<()> {
    log.create_cursor(&name("last"), None)?;
    log.add_shard(&shard(999), root())?;
    fill(log, 999, 0..100);
    for (id, shard) in state(log).shards {
        for cursor in state(log).cursors.keys() {
            log.commit(cursor, &id, at(shard.tip.index))?;
        }
    }
    let mut durable = log.sync();
    until(|| poll(&mut durable))
}

impl Run<'_> {
    fn open(&self) -> Result<Log> {
        let (path, options) = (Path::new(PATH), self.options.clone());
        match self.created {
            true => Directory::lock(path, options)?.open(),
            false => Directory::lock_or_create(path, options)?.create(stream(), DAY),
        }
    }

    /// Runs one process, and says whether it crashed.
    fn process(&mut self) -> Result<bool, String> {
        if self.rng.u8(..4) == 0 {
            self.sim.machine().dies_in = Some(self.rng.usize(..if self.created { 8 } else { 20 }));
        }
        let closed = match self.open() {
            Err(_) if self.sim.machine().dead => false,
            Err(error) => return Err(format!("the log does not open: {error}")),
            Ok(log) => {
                self.created = true;
                self.sim.machine().dies_in = None;
                self.model.adopt(&log)?;
                self.plan_faults();
                let _synced_cursor = (self.rng.u8(..4) == 0).then(|| log.watch(Visibility::Synced));
                let worked = (0..self.rng.usize(..60)).try_for_each(|_| self.step(&log));
                if self.rng.u8(..4) > 0 {
                    self.sim.machine().dies_in.get_or_insert(self.rng.usize(..3));
                }
                self.sim.hold_syncs(false);
                let closed = log.close();
                worked?;
                self.collect();
                if let Err(error) = &closed {
                    ensure!(matches!(error, Error::Io { .. }), "the log stopped: {error}");
                }
                closed.is_ok() && !self.sim.machine().dead
            }
        };
        let mut machine = self.sim.machine();
        let (faulty, power_cut) = (machine.fault.is_some(), self.rng.bool());
        let full = machine.capacity.is_some();
        if power_cut {
            machine.cut_power()
        } else {
            machine.restart()
        }
        drop(machine);
        if closed && !faulty && !full {
            self.damage_is_noticed()?;
        }
        Ok(!closed || power_cut)
    }

    fn plan_faults(&mut self) {
        use Call::*;
        let (rng, mut machine) = (&mut self.rng, self.sim.machine());
        machine.capacity = (rng.u8(..5) == 0).then(|| machine.used() + rng.usize(..20 << 10));
        machine.dies_in = rng.bool().then(|| rng.usize(..40));
        drop(machine);
        if rng.u8(..3) == 0 {
            let calls = [Sync, Sync, Sync, SyncDir, Write, Write, Create, Allocate, Rename];
            let call = rng.choice([&calls[..], &[Truncate, Remove, Read]].concat()).unwrap();
            let kind = if rng.bool() { ErrorKind::StorageFull } else { ErrorKind::Other };
            self.sim.fail(call, rng.usize(..6), kind);
        }
    }

    /// After a clean close, even the last group cannot be taken for a torn write.
    fn damage_is_noticed(&mut self) -> Checked {
        let (copy, segments) = (self.sim.copy(), Path::new(PATH).join("segments"));
        let names = copy.list(&segments).unwrap().into_iter().map(|(name, _)| name);
        let last = segments.join(names.filter(|name| name.ends_with(".seg")).max().unwrap());
        copy.machine().file(&last).corrupt(|bytes| {
            let (frame, _) = frames(bytes).into_iter().rfind(|(_, kind)| *kind != STAMP).unwrap();
            bytes[frame.end - 1] ^= 1;
        });
        let opened = Directory::lock(Path::new(PATH), copy.options()).and_then(Directory::open);
        ensure!(matches!(opened, Err(Error::Damaged(_))), "damage passed for a torn write");
        Ok(())
    }

    /// Notes the promises of the syncs that have resolved.
    fn collect(&mut self) {
        self.asked.retain_mut(|(durable, extent)| {
            let polled = poll(durable);
            if let Some(Ok(())) = polled {
                self.model.promised.include(extent);
            }
            polled.is_none()
        });
    }

    fn settle(&mut self, log: &Log) -> Checked {
        self.sim.hold_syncs(false);
        let started = Instant::now();
        self.collect();
        while !self.asked.is_empty() && log.usage().paused.is_none() {
            ensure!(started.elapsed() < PATIENCE, "a sync is stalled, and the log is not paused");
            std::thread::sleep(Duration::from_micros(20));
            self.collect();
        }
        Ok(())
    }

    fn step(&mut self, log: &Log) -> Checked {
        let id = shard(self.rng.usize(..3) + self.model.given.ended.len().saturating_sub(1));
        match self.rng.u8(..100) {
            0..12 => {
                self.asked.push((log.sync(), self.model.given.clone()));
                if self.rng.u8(..3) > 0 { self.settle(log) } else { Ok(()) }
            }
            12..17 => {
                self.sim.hold_syncs(self.rng.bool());
                Ok(())
            }
            17..19 => {
                self.model.note_unsynced(log.usage().unsynced_records);
                Ok(())
            }
            19..25 if self.model.entries.contains_key(&id) => {
                let from = self.rng.u64(..=self.model.given.tips[&id]);
                let visibility = [Visibility::Synced, Visibility::Admitted][self.rng.usize(..2)];
                match visible_entries(log, &id, from, visibility) {
                    Ok(seen) => {
                        let trimmed = log.state(|state| state.shards[&id].trimmed.index);
                        match visibility {
                            Visibility::Synced => self.model.observe(&id, from, &seen, trimmed),
                            _ => self.model.compare(&id, from, &seen, trimmed),
                        }
                    }
                    Err(Error::Io { .. }) => Ok(()),
                    Err(error) => Err(format!("a read failed: {error}")),
                }
            }
            choice => match self.change(log, &id, choice) {
                Ok(()) | Err(Error::Io { .. }) => Ok(()),
                Err(error) => Err(format!("a change was refused: {error}")),
            },
        }
    }

    fn change(&mut self, log: &Log, id: &ShardId, choice: u8) -> Result<()> {
        let (rng, model) = (&mut self.rng, &mut self.model);
        if !model.entries.contains_key(id) {
            return log.add_shard(id, root()).map(|()| model.push(id, []));
        }
        let live: Vec<_> = model.given.cursors.difference(&model.given.deleted).cloned().collect();
        let open = !model.given.ended.contains(id);
        self.serial += 10;
        match (choice, rng.choice(&live)) {
            (25..29, _) if live.len() < 2 => {
                let cursor = name(&format!("c{}", self.serial));
                let policy = rng.choice([WhenFull::Refetch, WhenFull::Block, WhenFull::Skip]);
                log.create_cursor(&cursor, policy)?;
                for (id, at) in log.state(|state| state.cursors[&cursor].positions.clone()) {
                    model.given.commits.insert((cursor.clone(), id), at.index);
                }
                model.given.cursors.insert(cursor);
            }
            (29, Some(cursor)) => {
                log.delete_cursor(cursor)?;
                model.given.deleted.insert(cursor.clone());
            }
            (30..34, Some(cursor)) => {
                let durable = match rng.bool() {
                    true => log.sync_cursor(cursor),
                    false => log.sync_checkpoint(cursor, id),
                };
                self.asked.push((durable, model.given.of_cursor(cursor)));
            }
            // By default a cursor commits records before they are synced.
            (34..50, Some(cursor)) => {
                for (id, &tip) in &model.given.tips {
                    let old = model.given.commits.entry((cursor.clone(), id.clone())).or_default();
                    let index = if rng.u8(..3) > 0 { tip } else { rng.u64(*old..=tip) };
                    log.commit(cursor, id, at(index))?;
                    *old = index;
                }
            }
            (50..53, _) if open => model.push(id, [Entry::Gap(log.add_gap(gap(id))?.id)]),
            (53..56, _) => {
                let newest = log.state(|state| state.gaps.keys().last().copied().unwrap_or(0));
                model.given.accepted.extend(log.accept_gap(newest)?.then_some(newest));
            }
            (56..60, _) if open => {
                let continuation = Some(number(model.records_in(id)));
                log.advance(id, Progress { continuation, time: arrival(self.serial) })?;
            }
            (60, _) if open && rng.bool() => {
                log.end_shard(id)?;
                model.given.ended.insert(id.clone());
            }
            _ if open => {
                let numbers = self.serial..self.serial + rng.u64(1..4);
                let longest = if rng.u8(..40) == 0 { 8000 } else { 900 };
                log.append(id, records(numbers.clone(), rng.usize(..longest)), None)?;
                model.push(id, numbers.map(Entry::Record));
            }
            _ => {}
        }
        Ok(())
    }
}
