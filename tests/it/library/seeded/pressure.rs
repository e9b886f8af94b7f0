//! One seed's run on logs that are far too small, alone or in a fleet.
//!
//! Whenever no `block` cursor is down, each healthy user must get all that Kinesis holds of its
//! healthy shards, whatever the others do.

use std::collections::VecDeque;
use std::time::{Duration, Instant, SystemTime};

use fanlog::{Consumer, SeekTo, WhenFull};
use fastrand::Rng;
use tempfile::TempDir;

use super::users::{Habit, Ledger, User};
use crate::dynamo::Dynamo;
use crate::library::rig::{HOUR, Rig, padded, quick};

const STEPS: usize = 12;
const WINDOW: Duration = Duration::from_millis(25);
const LEASE: Duration = Duration::from_secs(3);
const DISK: usize = 320 << 10;
const RECORD: usize = 4 << 10;
/// With no new record for any user in this long, the run is stuck.
const PATIENCE: Duration = Duration::from_secs(45);

struct World {
    rng: Rng,
    rig: Rig,
    dynamo: Option<Dynamo>,
    /// The one that has been there longest comes first.
    workers: VecDeque<(Consumer, TempDir)>,
    users: Vec<User>,
    ledger: Ledger,
    /// The age of the records that are put. It only falls.
    age: Duration,
    count: usize,
    /// What has been done, for a failure to show.
    story: Vec<String>,
}

pub fn run(seed: u64) {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    runtime.unwrap().block_on(async {
        let mut rng = Rng::with_seed(seed);
        let sim = quick().takeover_window(WINDOW).stream_age(HOUR * 100).event_records(4);
        let rig = Rig::on(sim, rng.usize(1..=3)).await;
        let dynamo = (rng.u8(..3) == 0).then(Dynamo::start);
        // Some records leave Kinesis during the run, some are about to, and some are new.
        let ages = [HOUR * 24 - Duration::from_secs(2), HOUR * 47 / 2, Duration::ZERO];
        // A fleet can get in its own way with nobody at fault, which other trouble would hide.
        let is_orderly = dynamo.is_some() && rng.bool();
        let age = if is_orderly { Duration::ZERO } else { ages[rng.usize(..3)] };
        let shards = rig.stream.open_shards();
        let user = |number: usize| {
            // The first has something to be checked.
            let habits = if is_orderly { 2 } else { 4 + number.min(1) };
            any_user(number, habits, &shards, &mut rng)
        };
        let users = (0..1 + seed as usize % 4).map(user).collect();
        let (workers, ledger, story) = Default::default();
        World { rng, rig, dynamo, workers, users, ledger, age, count: 0, story }.live().await;
    });
}

/// It has one of the first so many habits.
fn any_user(number: usize, habits: usize, shards: &[String], rng: &mut Rng) -> User {
    let stuck = Habit::StuckOn(rng.choice(shards).unwrap().clone());
    let all = [Habit::Quick, Habit::Slow, Habit::RarelyCheckpoints, stuck, Habit::Idle];
    let habit = all[rng.usize(..habits)].clone();
    let blocks = all[..3].contains(&habit) && rng.u8(..3) == 0;
    User::new(number, habit, if blocks { WhenFull::Block } else { WhenFull::Refetch })
}

impl World {
    async fn live(mut self) {
        let users = self.users.iter().map(|it| format!("{:?}, {:?}", it.habit, it.when_full));
        self.story = users.chain([format!("records are {:?} old", self.age)]).collect();
        self.put(DISK / 2);
        self.add_worker(TempDir::new().unwrap()).await;
        if self.dynamo.is_some() {
            self.outlive_the_first_shards().await;
        }
        for _ in 0..if self.dynamo.is_some() { STEPS / 2 } else { STEPS } {
            match self.rng.u8(..20) {
                0..6 => self.put(DISK * 3 / 2),
                6..9 => self.reshard(),
                9..12 => self.catch_up().await,
                12..14 => self.seek().await,
                14..17 => self.replace_worker().await,
                17 => self.grow_younger(),
                _ => self.take_down(),
            }
            let time = WINDOW * self.rng.u32(..8);
            self.read_for(time).await;
        }
        self.put(DISK);
        self.catch_up().await;
        while !self.workers.is_empty() {
            self.remove_worker().await;
        }
    }

    /// Leaves a fleet with children in its logs, and perhaps without their parents.
    async fn outlive_the_first_shards(&mut self) {
        if self.rng.bool() {
            self.take_down();
        }
        self.reshard();
        self.read_for(LEASE).await;
        self.replace_worker().await;
        self.put(DISK * 3);
        self.read_for(LEASE).await;
    }

    async fn read_for(&mut self, time: Duration) {
        let until = Instant::now() + time;
        while Instant::now() < until {
            self.read().await;
        }
    }

    async fn add_worker(&mut self, dir: TempDir) {
        let builder = Consumer::builder("s", dir.path()).aws_config(&self.rig.sim.sdk_config());
        let builder = builder.takeover_window(WINDOW).silence_timeout(Duration::from_secs(1));
        let builder = builder.allow_small_limits().max_disk(DISK as u64).max_memory(1 << 20);
        let builder = match &self.dynamo {
            Some(dynamo) => (builder.lease_endpoint_url(dynamo.main.url()))
                .lease_table("leases")
                .lease_time(LEASE),
            None => builder,
        };
        let worker = builder.start().await.unwrap();
        for user in &mut self.users {
            user.open_on(&worker).await;
        }
        self.workers.push_back((worker, dir));
    }

    async fn remove_worker(&mut self) -> TempDir {
        self.users.iter_mut().for_each(User::close_first);
        let (worker, dir) = self.workers.pop_front().unwrap();
        // On a busy machine a lease can run out, and its last checkpoints then only cost repeats.
        let result = worker.shutdown().await;
        assert!(result.is_ok() || self.dynamo.is_some(), "{result:?}");
        dir
    }

    async fn replace_worker(&mut self) {
        let is_fleet = self.dynamo.is_some();
        if is_fleet && self.workers.len() == 1 && self.rng.u8(..3) == 0 {
            self.story.push("a worker joins".into());
            return self.add_worker(TempDir::new().unwrap()).await;
        }
        let (dir, is_lost) = (self.remove_worker().await, is_fleet && self.rng.u8(..4) > 0);
        self.story.push(format!("a worker starts again; its disk is lost: {is_lost}"));
        self.add_worker(if is_lost { TempDir::new().unwrap() } else { dir }).await;
    }

    fn put(&mut self, bytes: usize) {
        let mut shards = self.rig.stream.open_shards();
        self.rng.shuffle(&mut shards);
        shards.truncate(self.rng.usize(1..=shards.len()));
        self.story.push(format!("{bytes} bytes go to {shards:?}"));
        for shard in shards.iter().cycle().take(bytes / RECORD) {
            let (number, time) = (self.count, SystemTime::now() - self.age);
            self.rig.stream.put_at(shard, time, None, padded(number, RECORD)).unwrap();
            if self.age <= HOUR * 47 / 2 {
                self.ledger.held.insert(number, (shard.clone(), time));
            }
            self.count += 1;
        }
        // Only one round of records is about to expire, so that others can be checked.
        self.age = self.age.min(HOUR * 47 / 2);
    }

    fn grow_younger(&mut self) {
        self.story.push("records are new from now on".into());
        self.age = Duration::ZERO;
    }

    fn reshard(&mut self) {
        let (stream, open) = (&self.rig.stream, self.rig.stream.open_shards());
        let at = self.rng.usize(..open.len());
        let (parents, children) = match at > 0 && (open.len() > 3 || self.rng.bool()) {
            true => (&open[at - 1..=at], vec![stream.merge(&open[at - 1], &open[at]).unwrap()]),
            false => (&open[at..=at], stream.split(&open[at]).unwrap().into()),
        };
        self.story.push(format!("{parents:?} become {children:?}"));
        self.ledger.children.extend(parents.iter().map(|it| (it.clone(), children.clone())));
        // A child's records are younger than its parents' end.
        self.age = Duration::ZERO;
    }

    fn take_down(&mut self) {
        let user = self.rng.choice(&mut self.users).unwrap();
        self.story.push(format!("{} goes down", user.name));
        user.is_down = true;
    }

    async fn seek(&mut self) {
        // Moving to a record that it has not had would skip those before it.
        self.catch_up().await;
        let times = self.ledger.held.values().map(|(_, time)| *time - Duration::from_millis(1));
        let times: Vec<_> = times.collect();
        let far_back = times.len() / self.rng.choice([1, 10]).unwrap();
        let Some(&time) = self.rng.choice(&times[..far_back]) else { return };
        let user = self.rng.choice(&mut self.users).unwrap();
        self.story.push(format!("{} seeks {time:?}", user.name));
        self.workers[0].0.seek(&user.name, SeekTo::Time(time)).await.unwrap();
        user.forget_since(time, &self.ledger);
    }

    async fn read(&mut self) -> bool {
        let news = self.users.iter_mut().map(|user| user.read(&self.ledger));
        let has_news = news.filter(|&has_news| has_news).count() > 0;
        if !has_news {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        has_news
    }

    /// Those that block come back first. The others that are down come back once the rest have all.
    async fn catch_up(&mut self) {
        self.story.push("all catch up".into());
        for all in [false, true] {
            for user in &mut self.users {
                user.is_down &= !all && user.when_full != WhenFull::Block;
            }
            let mut moved = Instant::now();
            while let Some(complaint) = self.complaint() {
                if self.read().await {
                    moved = Instant::now();
                }
                if moved.elapsed() > PATIENCE {
                    let statuses: Vec<_> = self.workers.iter().map(|it| it.0.status()).collect();
                    panic!("{complaint}, after {:#?}\n{}", self.story, serde_json::json!(statuses));
                }
            }
        }
    }

    fn complaint(&self) -> Option<String> {
        self.users.iter().filter(|user| !user.is_down).find_map(|user| {
            let (number, shard) = user.lacks(&self.ledger)?;
            Some(format!("{} lacks record {number} of {shard}", user.name))
        })
    }
}
