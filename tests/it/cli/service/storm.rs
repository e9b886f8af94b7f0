//! A fleet on several streams, whose clients all come through a balancer, while a seed draws what
//! happens to it: kills, restarts, freezes, cut links and reshards. Each reader must get every record
//! of its stream, each key in order.
//!
//! `FANLOG_SEEDS` is how many seeds to run. The soak is one seed that goes on for long.

mod feed;
mod reader;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;
use feed::Feed;
use rustix::process::Signal;
use serde_json::Value;

use super::{BOTH, Service, Worker};
use crate::cli::soak::usage::{self, Probe, Sample};
use crate::cli::{soak, source, until};

const STREAMS: [&str; 3] = ["orders", "clicks", "payments"];
const DISK_A_STREAM: u64 = 32 << 20;

struct Storm {
    service: Service,
    /// The first is never killed or restarted, so that a leak in it has the whole run to show.
    workers: Vec<Worker>,
    feeds: Vec<Feed>,
    random: Rng,
}

impl Storm {
    fn new(mut random: Rng, names: &[&str]) -> Self {
        let mut service = Service::new(random.usize(2..5));
        if let Some(binary) = std::env::var_os("FANLOG_SOAK_BINARY") {
            service.world.home.program = std::fs::canonicalize(binary).unwrap();
        }
        let world = &service.world;
        for name in &names[1..] {
            world.kinesis.create_stream(name, random.usize(1..4)).unwrap();
        }
        world.file("app.py", std::fs::read(source("tests/peers/lambda_streams.py")).unwrap());
        let tables = String::from_iter(names.iter().map(|name| format!("[streams.{name}]\n")));
        service.config = format!(
            "metrics_listen = '127.0.0.1:0'\nmax_memory = '64MiB'\n{tables}\
             [processor.function]\nlambda = ['python3', '-m', 'awslambdaric', 'app.handler']\n\
             streams = {names:?}\nconcurrency = 2\nworking_dir = {:?}\n",
            world.folder.path()
        );
        service.flags = format!("--max-disk {}B", DISK_A_STREAM * names.len() as u64);

        let workers = Vec::from([BOTH; 3].map(|listeners| service.worker(listeners)));
        let has_met = |status: &Value| status["fleet"]["workers"][2].is_object();
        for name in names {
            until("the workers to meet", || workers.iter().all(|it| has_met(&status(it, name))));
        }
        let feed = |name: &&str| Feed::new(&service, service.world.kinesis.stream(name).unwrap());
        let feeds = names.iter().map(feed).collect();
        Self { service, workers, feeds, random }
    }

    /// Puts a record in each stream every 20 ms for this long.
    fn traffic(&mut self, seconds: std::ops::Range<f64>) {
        let time = seconds.start + (seconds.end - seconds.start) * self.random.f64();
        for _ in 0..(time * 50.0) as u32 {
            self.feeds.iter_mut().for_each(Feed::put);
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Gives what happened.
    fn strike(&mut self) -> &'static str {
        let index = self.random.usize(..self.workers.len());
        let what = self.random.choice(["kill", "restart", "freeze", "cut", "reshard"]).unwrap();
        match what {
            "kill" | "restart" => {
                let (process, home) = self.service.retire(self.workers.remove(index.max(1)));
                drop(if what == "kill" { process.kill() } else { process.stop() });
                self.traffic(0.0..2.0);
                let home = if self.random.bool() { home } else { self.service.home() };
                self.workers.push(self.service.worker_in(home, BOTH));
            }
            "freeze" => {
                self.workers[index].process.send(Signal::STOP);
                self.traffic(1.0..14.0);
                self.workers[index].process.send(Signal::CONT);
            }
            "cut" => {
                self.workers[index].way_in.cut(true);
                self.traffic(1.0..9.0);
                self.workers[index].way_in.cut(false);
            }
            _ => self.random.choice(&self.feeds).unwrap().reshard(),
        }
        self.traffic(0.5..3.0);
        what
    }

    /// What the first worker uses.
    fn sample(&self) -> Sample {
        let worker = &self.workers[0];
        let stream = |feed: &Feed| {
            let name = feed.stream.name();
            (worker.home.dir.join("streams").join(name), status(worker, name))
        };
        let probe = Probe::new(&worker.process, DISK_A_STREAM * self.feeds.len() as u64);
        probe.sample(&Vec::from_iter(self.feeds.iter().map(stream)))
    }

    fn finish(self) {
        for feed in self.feeds {
            let list_gaps = format!("gaps list --json --stream {}", feed.stream.name());
            feed.finish();
            assert_eq!(self.service.ok(&list_gaps).stdout, "");
        }
    }
}

/// A stream's status on one worker, or null while the worker has none to give.
fn status(worker: &Worker, stream: &str) -> Value {
    let status = worker.home.start(&format!("status --json --stream {stream}")).finish();
    status.records().pop().unwrap_or_default()
}

#[test]
fn every_reader_gets_every_record_whatever_happens_to_the_workers() {
    // Two at once could starve their lease tables of CPU.
    crate::seeds::run_all(2, 1, |seed| {
        let mut storm = Storm::new(Rng::with_seed(seed), &STREAMS[..=seed as usize % 2]);
        for _ in 0..3 {
            println!("seed {seed}: {}", storm.strike());
        }
        storm.finish();
    });
}

#[test]
#[ignore = "takes FANLOG_SOAK_TIME, 30 minutes by default"]
fn nothing_is_lost_and_nothing_grows_in_a_long_run_of_a_fleet() {
    let mut storm = Storm::new(Rng::with_seed(crate::seed::first()), &STREAMS);
    let (began, duration) = (Instant::now(), soak::duration());
    let (mut strikes, mut samples) = (BTreeMap::<_, u32>::new(), Vec::new());
    while began.elapsed() < duration || samples.len() < usage::FEWEST_SAMPLES {
        let what = storm.strike();
        *strikes.entry(what).or_default() += 1;
        if storm.random.u8(..4) == 0 {
            storm.feeds.iter_mut().for_each(Feed::await_readers);
        }
        if storm.feeds.iter().all(Feed::is_warm) {
            samples.push(storm.sample());
        }
    }
    println!("{} s: {strikes:?}", began.elapsed().as_secs());
    let grown = usage::report(&samples, STREAMS.len() as u64);
    storm.finish();
    assert!(grown.is_empty(), "these grew: {grown:?}");
}
