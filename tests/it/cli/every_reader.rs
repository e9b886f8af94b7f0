//! Every kind of reader on one `fanlog run`, each of them healthy, slow or stuck. The healthy ones
//! get all records while the others hold on, and in the end all do, each key in order.
//!
//! A seed also draws where the log starts, reshards, and whether the records overfill the log.
//! `FANLOG_SEEDS` is how many seeds to run.

mod kinds;
mod reader;

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::sync::RwLock;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use kinds::{KINDS, Kind};
use reader::{Health, Reader};

use super::http::Api;
use super::{Process, World, source, until};

const MAX_MEMORY: u64 = 64 << 20;
const MAX_DISK: u64 = 32 << 20;

struct Scene {
    world: World,
    api: String,
    endpoint: String,
    /// A time before the first record.
    since: String,
    /// How many records each shard has. Parents come first.
    shards: BTreeMap<String, usize>,
    /// It is locked for writing while the stuck readers are stuck.
    gate: RwLock<()>,
}

impl Scene {
    fn new(random: &mut Rng) -> Self {
        let since = SystemTime::now() - Duration::from_secs(60);
        Self {
            world: World::new(random.usize(1..3)),
            api: String::new(),
            endpoint: String::new(),
            since: humantime::format_rfc3339_millis(since).to_string(),
            shards: BTreeMap::new(),
            gate: RwLock::new(()),
        }
    }

    /// Puts records with any of these paddings, and now and then splits or merges shards.
    fn put(&mut self, count: usize, paddings: &[usize], random: &mut Rng) {
        for _ in 0..count {
            let (key, data) = self.world.next_record(*random.choice(paddings).unwrap());
            let stream = &self.world.stream;
            let stored = stream.put(&key, data).unwrap();
            *self.shards.entry(stored.shard_id().into()).or_default() += 1;
            match (random.usize(..100), &stream.open_shards()[..]) {
                (0, _) => drop(stream.split(stored.shard_id()).unwrap()),
                (1, [one, other]) => drop(stream.merge(one, other).unwrap()),
                _ => {}
            }
        }
    }

    fn start(&mut self, from: &str, readers: &[(&Kind, TcpListener)]) -> Process {
        let relay = format!("'python3', '-S', {:?}", source("tests/peers/relay.py"));
        let config = readers.iter().map(|(kind, listener)| {
            let port = listener.local_addr().unwrap().port().to_string();
            let config = kind.config.replace("PORT", &port).replace("SINCE", &self.since);
            config.replace("RELAY", &relay) + "\n"
        });
        self.world.file("fanlog.toml", String::from_iter(config));
        let limits = format!("--from {from} --max-memory {MAX_MEMORY} --max-disk {MAX_DISK}");
        let flags =
            format!("--config fanlog.toml --kinesis-listen 127.0.0.1:0 --allow-anonymous {limits}");
        let (run, _) = Api::start_with(&self.world, &flags);
        let log = run.stderr();
        let address =
            |of: &str| log.split(of).nth(1).unwrap().split_whitespace().next().unwrap().to_owned();
        (self.api, self.endpoint) =
            (address("listening address="), address("Kinesis's API address="));
        if readers.iter().any(|(kind, _)| kind.name == "replay") {
            self.world.ok("cursor pause replay");
        }
        run
    }

    /// Whether status shows each of these as behind, or it keeps no cursor.
    fn shows_lag_of(&self, mut stuck: impl Iterator<Item = &'static str>) -> bool {
        let status = self.world.status();
        assert!(status["log"]["bytes"].as_u64().unwrap() <= MAX_DISK);
        stuck.all(|name| {
            let cursor = status["cursors"].as_array().unwrap().iter().find(|it| it["name"] == name);
            // `consume` can have finished before it was stopped.
            name == "consume" || cursor.is_none_or(|it| it["lag_records"].as_u64() > Some(0))
        })
    }
}

fn heap_of(pid: rustix::process::Pid) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", pid.as_raw_nonzero())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() << 10
}

fn run_seed(seed: u64) {
    let random = &mut Rng::with_seed(seed);
    let mut scene = Scene::new(random);
    let mut kinds = Vec::from_iter(&KINDS);
    random.shuffle(&mut kinds);
    let listen = |kind| (kind, TcpListener::bind("127.0.0.1:0").unwrap());
    let readers = Vec::from_iter(kinds.into_iter().take(random.usize(2..=KINDS.len())).map(listen));

    // With `latest`, only Kinesis has these.
    scene.put(random.usize(..20), &[0], random);
    let run = scene.start(random.choice(["latest", "trim-horizon"]).unwrap(), &readers);
    match random.usize(..100) {
        0 => scene.put(36, &[900_000], random),
        1..10 => scene.put(random.usize(10..30), &[0, 1000, 30_000, 200_000, 900_000], random),
        _ => scene.put(random.usize(20..60), &[0, 0, 0, 1000, 10_000], random),
    }

    let (scene, mut peak) = (&scene, 0);
    std::thread::scope(|scope| {
        let gate = scene.gate.write().unwrap();
        let threads = readers.iter().map(|(kind, listener)| {
            let health = random.choice([Health::Healthy, Health::Slow, Health::Stuck]).unwrap();
            let read = move || scene.world.check(&(kind.read)(&Reader { scene, health, listener }));
            let name = format!("seed {seed}: {health:?} {}", kind.name);
            (
                kind.name,
                health,
                std::thread::Builder::new().name(name).spawn_scoped(scope, read).unwrap(),
            )
        });
        let (stuck, moving): (Vec<_>, Vec<_>) = threads.partition(|it| it.1 == Health::Stuck);
        until("the readers that are not stuck", || {
            peak = peak.max(heap_of(run.pid()));
            moving.iter().all(|(.., thread)| thread.is_finished())
        });
        until("status to show who is stuck", || scene.shows_lag_of(stuck.iter().map(|it| it.0)));
        drop(gate);
    });
    assert!(peak <= MAX_MEMORY + (32 << 20), "seed {seed} took {} MiB", peak >> 20);
}

#[test]
fn the_healthy_get_every_record_while_others_are_slow_or_stuck() {
    crate::seeds::run_all(12, 12, run_seed);
}
