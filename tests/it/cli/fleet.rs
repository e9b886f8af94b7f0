//! Several `fanlog run` on one lease table.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::Value;

use super::webhooks::{serve, texts};
use super::{Home, Process, World, until};
use crate::dynamo::{Dynamo, Port};

/// A processor's webhook, which all workers call.
#[derive(Clone, Default)]
struct Hook {
    got: Arc<Mutex<Vec<String>>>,
    is_stuck: Arc<AtomicBool>,
}

impl Hook {
    fn got(&self) -> Vec<String> {
        self.got.lock().clone()
    }

    /// Each record, the first time that it came.
    fn firsts(&self) -> Vec<String> {
        let mut seen = HashSet::new();
        self.got().into_iter().filter(|text| seen.insert(text.clone())).collect()
    }
}

struct Cluster {
    world: World,
    dynamo: Dynamo,
    config: String,
}

struct Worker {
    process: Process,
    home: Home,
}

impl Cluster {
    fn new(shards: usize) -> Self {
        Self { world: World::new(shards), dynamo: Dynamo::start(), config: String::new() }
    }

    fn processor(&mut self, name: &str, settings: &str) -> Hook {
        let hook = Hook::default();
        let Hook { got, is_stuck } = hook.clone();
        let (url, _) = serve(&self.world, move |event| {
            if is_stuck.load(SeqCst) {
                return (500, String::new());
            }
            got.lock().extend(texts(event));
            (200, String::new())
        });
        let pem = std::fs::read(self.world.folder.path().join("hook.pem")).unwrap();
        let pem = self.world.file(&format!("{name}.pem"), pem);
        self.config += &format!(
            "[processor.{name}]\nwebhook = {url:?}\nca_file = {pem:?}\nmax_backoff = '1s'\n{settings}\n"
        );
        hook
    }

    /// A worker with a new directory, which reaches DynamoDB through `port`.
    fn worker_on(&self, port: Port) -> Worker {
        let mut home = Home::new(self.world.kinesis.endpoint_url());
        home.env.insert("AWS_ENDPOINT_URL_DYNAMODB", port.url());
        home.file("fanlog.toml", format!("lease_table = 'leases'\n{}", self.config));
        Worker { process: home.run("--config fanlog.toml --max-disk 32MiB"), home }
    }

    fn worker(&self) -> Worker {
        self.worker_on(self.dynamo.main)
    }

    #[track_caller]
    fn await_all(&self, hook: &Hook) {
        until("every record", || hook.firsts().len() >= self.world.sent.len());
    }

    /// Puts a last record in each open shard, and waits until the table has it for `cursor`.
    #[track_caller]
    fn await_checkpoints(&mut self, cursor: &str) {
        let shards = self.world.stream.open_shards();
        let put = |shard: &String| {
            let text = format!("{shard} {}", self.world.sent.len());
            self.world.sent.push(text.clone());
            self.world.stream.put_to(shard, Some("key"), text).unwrap().sequence_number().to_owned()
        };
        let lasts: Vec<_> = shards.iter().map(put).collect();
        until("checkpoints", || {
            std::thread::sleep(Duration::from_millis(100));
            let stored = self.dynamo.checkpoints("leases", cursor);
            lasts.iter().all(|last| stored.contains(last))
        });
    }
}

impl Worker {
    fn fleet(&self) -> Value {
        self.home.status()["fleet"].take()
    }

    /// Waits until it sees workers with these numbers of open shards, and no closed one held.
    #[track_caller]
    fn await_spread(&self, spread: &[u64]) {
        until("the shards to be spread", || {
            std::thread::sleep(Duration::from_millis(100));
            let fleet = self.fleet();
            let workers = fleet["workers"].as_array().unwrap().iter();
            let mut open: Vec<_> = workers.map(|it| it["open_shards"].as_u64().unwrap()).collect();
            open.sort();
            open == spread
                && fleet["leases"].as_array().unwrap().len() as u64 == open.iter().sum::<u64>()
        });
    }
}

#[test]
fn a_worker_dies_with_its_disk_while_a_processor_is_stuck_and_nothing_is_lost() {
    let mut cluster = Cluster::new(4);
    let (quick, stuck) = (cluster.processor("quick", ""), cluster.processor("stuck", ""));
    let (doomed, survivor) = (cluster.worker(), cluster.worker());
    survivor.await_spread(&[2, 2]);
    cluster.world.put(100);
    cluster.await_checkpoints("stuck");
    stuck.is_stuck.store(true, SeqCst);
    cluster.world.put(200);
    cluster.await_checkpoints("quick");
    cluster.world.put(100);

    doomed.process.kill();
    drop(doomed.home);
    cluster.world.put(100);
    cluster.await_all(&quick);
    assert_eq!(stuck.got().len(), 104);
    stuck.is_stuck.store(false, SeqCst);
    cluster.await_all(&stuck);
    cluster.world.check(&quick.firsts());
    cluster.world.check(&stuck.got());
    assert_eq!(survivor.home.status()["gaps"], Value::Array(Vec::new()));
    assert_eq!(cluster.world.stream.consumers(), ["fanlog-leases"]);
}

#[test]
fn a_rolling_restart_under_traffic_and_a_split_repeats_nothing_and_keeps_keys_in_order() {
    let mut cluster = Cluster::new(5);
    let plain = cluster.processor("plain", "");
    let laned = cluster.processor("laned", "parallelism = 4\nmax_batch_records = 3");
    let mut workers: Vec<_> = (0..3).map(|_| cluster.worker()).collect();
    let (stream, is_over) = (cluster.world.stream.clone(), AtomicBool::new(false));
    let sent = std::thread::scope(|scope| {
        let traffic = scope.spawn(|| {
            let mut sent = Vec::new();
            // The bound ends it if the test fails.
            while !is_over.load(SeqCst) && sent.len() < 20_000 {
                let key = format!("key-{}", sent.len() % 31);
                sent.push(format!("{key} {}", sent.len()));
                stream.put(&key, sent[sent.len() - 1].clone()).unwrap();
                std::thread::sleep(Duration::from_millis(10));
            }
            sent
        });
        workers[0].await_spread(&[1, 2, 2]);
        for turn in 0..3 {
            let before = plain.got().len();
            until("traffic", || plain.got().len() > before + 100);
            let Worker { process, home } = workers.remove(0);
            if turn == 0 {
                stream.split(&stream.open_shards()[0]).unwrap();
            }
            process.stop();
            // One keeps its directory.
            workers.push(match turn {
                1 => Worker { process: home.run("--config fanlog.toml --max-disk 32MiB"), home },
                _ => cluster.worker(),
            });
            workers[2].await_spread(&[2, 2, 2]);
        }
        is_over.store(true, SeqCst);
        traffic.join().unwrap()
    });
    cluster.world.sent = sent;
    cluster.await_all(&plain);
    cluster.await_all(&laned);
    workers.into_iter().for_each(|worker| drop(worker.process.stop()));
    cluster.world.check(&plain.got());
    cluster.world.check(&laned.got());
}

/// Has a worker lose its shard with acknowledgements unstored, and come back after another has gone
/// further. `part` keeps it from renewing, or with `false` ends that.
fn a_worker_that_comes_back_stores_nothing_stale(part: impl Fn(&Cluster, &mut Worker, bool)) {
    let mut cluster = Cluster::new(1);
    let hook = cluster.processor("p", "");
    let mut first = cluster.worker_on(cluster.dynamo.side);
    cluster.await_checkpoints("p");
    let name = first.fleet()["worker"].take();
    cluster.world.put(20);
    cluster.await_all(&hook);
    part(&cluster, &mut first, true);
    cluster.world.put(20);

    let second = cluster.worker();
    second.await_spread(&[1]);
    let (before, sent) = (hook.got().len(), cluster.world.sent.len());
    cluster.world.put(20);
    cluster.await_checkpoints("p");
    // Only one worker delivered what was put after the takeover.
    let late =
        hook.got().into_iter().skip(before).filter(|it| cluster.world.sent[sent..].contains(it));
    assert_eq!(late.collect::<Vec<_>>(), cluster.world.sent[sent..]);
    second.process.stop();

    let (stored, before) = (cluster.dynamo.checkpoints("leases", "p"), hook.got().len());
    part(&cluster, &mut first, false);
    until("it to join again", || {
        let fleet = first.fleet();
        fleet["worker"].is_string()
            && fleet["worker"] != name
            && fleet["leases"][0]["worker"] == fleet["worker"]
    });
    assert_eq!(cluster.dynamo.checkpoints("leases", "p"), stored);
    cluster.await_checkpoints("p");
    assert_eq!(hook.got()[before..], cluster.world.sent[cluster.world.sent.len() - 1..]);
    cluster.world.check(&hook.firsts());
}

#[test]
fn a_worker_that_is_frozen_past_its_lease_stores_no_stale_checkpoint() {
    a_worker_that_comes_back_stores_nothing_stale(|_, worker, is_parted| {
        worker.process.send(if is_parted { Signal::STOP } else { Signal::CONT });
    });
}

#[test]
fn a_worker_that_is_cut_off_stops_and_its_late_checkpoints_are_refused() {
    a_worker_that_comes_back_stores_nothing_stale(|cluster, worker, is_parted| {
        if !is_parted {
            let status = worker.home.status();
            assert!(status["trouble"]["reason"].as_str().unwrap().contains("lease table leases"));
        }
        cluster.dynamo.side.fault(if is_parted { "delay" } else { "none" });
    });
}

#[test]
fn from_eight_shards_to_twelve_each_of_eight_workers_has_one_or_two_open_shards() {
    let mut cluster = Cluster::new(8);
    let hook = cluster.processor("p", "");
    let workers: Vec<_> = (0..8).map(|_| cluster.worker()).collect();
    workers[0].await_spread(&[1; 8]);
    cluster.world.put(200);
    cluster.world.stream.update_shard_count(12).unwrap();
    cluster.world.put(200);
    assert!(cluster.world.stream.shards().len() >= 20);
    workers[0].await_spread(&[1, 1, 1, 1, 2, 2, 2, 2]);
    cluster.await_all(&hook);
    cluster.world.check(&hook.got());

    let leases = workers[0].fleet()["leases"].take();
    cluster.await_checkpoints("p");
    assert_eq!(workers[0].fleet()["leases"], leases, "a steady fleet moves nothing");
}
