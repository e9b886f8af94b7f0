//! One turn at reading a stream.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use super::Bench;
use super::turns::Peer;
use crate::binary::{Daemon, Deployment, Pair, Readers};
use crate::child::Child;
use crate::clock::Usage;
use crate::external::{Flavour, Kcl};
use crate::figures::{
    BOTH_CPU, CPU, DEVICE_WRITES, Figures, RECORD_RATE, RSS, SERVER_BUSY, SERVER_LATE,
    SUBSCRIPTIONS,
};
use crate::load::Load;
use crate::outcome::Outcome;
use crate::peers::{Reader, Reading, Task, pull};
use crate::server::{Server, Settings};
use crate::{child, clock, memory};

#[derive(Clone, Copy, Debug)]
pub enum Who {
    Rust(Reader),
    /// The binary, reading the stream.
    Binary(Readers),
    /// The binary, handing on a log that an earlier run has filled.
    Delivering(Readers),
    /// A reader of the binary's Kinesis endpoint. The CPU and the memory are the binary's.
    Served(Reader),
    /// A client of a fleet of two.
    Fleet(Reader, Via),
    /// So many applications, each in a process of its own.
    Kcl(Flavour, usize),
}

/// Which worker a client talks to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Via {
    /// The one that holds the stream's only shard.
    Owner,
    Other,
    /// One that stays while the other leaves.
    Survivor,
}

pub fn bare() -> Peer<Who> {
    Peer::new("bare", "Bare SDK loop", Who::Rust(Reader::Bare))
}

pub fn library() -> Peer<Who> {
    Peer::new("library", "The library, one cursor", Who::Rust(Reader::Cursors(1)))
}

pub fn binary(bench: &Bench, name: &str, label: &str, who: Who) -> Peer<Who> {
    Peer::external(name, label, crate::binary::find(&bench.fanlog).map(|()| label.into()), who)
}

pub fn kcl(bench: &Bench) -> Peer<Who> {
    Peer::external("kcl", "KCL", Flavour::Java.find(&bench.installed), Who::Kcl(Flavour::Java, 1))
}

pub fn kcl_rs(bench: &Bench) -> Peer<Who> {
    let found = Flavour::Rust.find(&bench.installed);
    Peer::external("kcl-rs", "kcl-rs", found, Who::Kcl(Flavour::Rust, 1))
}

/// A simulator, and the process of each KCL that has had a turn.
#[derive(Debug)]
pub struct Stage<'a> {
    bench: &'a Bench,
    kcls: HashMap<Flavour, Vec<Kcl>>,
    server: Server,
    /// The backlog that the stream holds, with nothing after it.
    holds: Option<Load>,
}

impl<'a> Stage<'a> {
    pub fn new(bench: &'a Bench) -> Outcome<Self> {
        Self::with(bench, Settings::default())
    }

    pub fn with(bench: &'a Bench, settings: Settings) -> Outcome<Self> {
        let server = Server::start(&bench.dir, settings)?;
        Ok(Self { bench, kcls: HashMap::new(), server, holds: None })
    }

    pub fn turn(&mut self, who: Who, load: Load) -> Outcome<Figures> {
        let bench = self.bench;
        match who {
            Who::Rust(reader) => bench.with_scratch(|dir| {
                self.prepare(load)?;
                let mut peer = self.start_reading(reader, load, dir, 0)?;
                if load.live > 0 {
                    peer.receive::<String>()?;
                }
                self.attend(load, || Ok(()), |()| peer.receive())
            }),
            Who::Binary(readers) => bench.with_scratch(|dir| {
                self.prepare(load)?;
                self.binary_turn(readers, load, dir, &bench.wrapper)
            }),
            Who::Delivering(readers) => bench.with_scratch(|dir| {
                self.prepare(load)?;
                self.binary_turn(Readers::None, load, dir, &[])?;
                self.binary_turn(readers, load, dir, &bench.wrapper)
            }),
            Who::Served(reader) => bench.with_scratch(|dir| {
                self.prepare(load)?;
                self.served_turn(reader, load, dir)
            }),
            Who::Fleet(reader, via) => bench.with_scratch(|dir| {
                self.prepare(load)?;
                self.fleet_turn(reader, via, load, dir)
            }),
            Who::Kcl(flavour, count) => self.kcl_turn(flavour, count, load),
        }
    }

    /// A turn with a consumer that is registered and has had no subscription. If `from` is not 0,
    /// an earlier process has acknowledged the records before it.
    pub fn registered_turn(&mut self, reader: Reader, load: Load, from: u64) -> Outcome<Figures> {
        let earlier = Load { backlog: from, ..load };
        self.holds = None;
        self.server.create(earlier)?;
        self.bench.with_scratch(|dir| {
            if from > 0 {
                self.start_reading(reader, earlier, dir, 0)?.receive::<Figures>()?;
            }
            self.server.put(load, from..load.backlog)?;
            self.server.end_turn()?;
            self.start_peer(&[])?.ask::<Figures>(&Task::Register)?;
            self.start_reading(reader, load, dir, from)?.receive()
        })
    }

    fn start_peer(&self, wrapper: &[String]) -> Outcome<Child> {
        let mut command = child::own_command(wrapper, "peer")?;
        Child::start("the peer", command.envs(self.server.environment()))
    }

    fn start_reading(&self, reader: Reader, load: Load, dir: &Path, from: u64) -> Outcome<Child> {
        let reading = Reading { reader, load, dir: dir.join("data"), from, started: clock::now() };
        let mut peer = self.start_peer(&self.bench.wrapper)?;
        peer.send(&Task::Read(reading))?;
        Ok(peer)
    }

    fn binary_turn(
        &mut self,
        readers: Readers,
        load: Load,
        dir: &Path,
        wrapper: &[String],
    ) -> Outcome<Figures> {
        let (bench, started) = (self.bench, clock::now());
        let start = |config: &str| Daemon::start(&bench.fanlog, wrapper, &self.server, dir, config);
        let deployment = Deployment::start(readers, load, start)?;
        let before = || match load.live {
            0 => Ok(Usage { wall: started, ..Usage::default() }),
            _ => deployment.usage(),
        };
        let figures = self.attend(load, before, |before| {
            deployment.wait_for(load.total())?;
            let mut used = deployment.usage()? - before;
            if load.live > 0 {
                // The wait for the last sync is no part of a steady rate.
                used.wall = Duration::from_secs(load.measured()) / load.rate as u32;
            }
            Ok(Figures::of_cost(load, used).with(RSS, deployment.peak_rss()))
        })?;
        let figures = figures.with_latencies(deployment.latencies());
        deployment.finish()?;
        if readers == Readers::None {
            let mut reader =
                Child::start("the log's reader", &mut child::own_command(&[], "peer")?)?;
            reader.ask::<Figures>(&Task::Replay(load, dir.join("data")))?;
        }
        Ok(figures)
    }

    fn served_turn(&mut self, reader: Reader, load: Load, dir: &Path) -> Outcome<Figures> {
        let Bench { fanlog, wrapper, .. } = self.bench;
        let config = "kinesis_listen = '127.0.0.1:0'\nallow_anonymous = true";
        let start = |_: &str| Daemon::start(fanlog, wrapper, &self.server, dir, config);
        let deployment = Deployment::start(Readers::None, load, start)?;
        deployment.wait_for(load.backlog)?;
        let before = deployment.usage()?;
        let mut peer = self.start_client(reader, load, dir, &deployment.daemon)?;
        let figures = self.attend(load, || Ok(()), |()| peer.receive())?;
        let cpu = Figures::of_cost(load, deployment.usage()? - before).get(CPU);
        let figures = figures.with(CPU, cpu).with(RSS, clock::peak_rss(deployment.daemon.pid));
        deployment.finish().map(|()| figures)
    }

    /// Starts a reader of the daemon's. With a live load, waits until it is ready.
    fn start_client(&self, reader: Reader, load: Load, dir: &Path, of: &Daemon) -> Outcome<Child> {
        let mut command = child::own_command(&[], "peer")?;
        command.envs(self.server.environment()).env("AWS_ENDPOINT_URL", of.endpoint()?);
        command.envs(of.api().ok().map(|address| (pull::ADDRESS, address)));
        let mut peer = Child::start("the peer", &mut command)?;
        let (dir, started) = (dir.join("peer"), clock::now());
        peer.send(&Task::Read(Reading { reader, load, dir, from: 0, started }))?;
        if load.live > 0 {
            peer.receive::<String>()?;
        }
        Ok(peer)
    }

    /// The CPU is that of the worker which the client talks to.
    fn fleet_turn(&mut self, reader: Reader, via: Via, load: Load, dir: &Path) -> Outcome<Figures> {
        let Bench { fanlog, installed, .. } = self.bench;
        let mut pair = Pair::start((fanlog, installed), &self.server, dir, load.backlog)?;
        let (before, entry) = (pair.cpu()?, pair.first.as_ref().filter(|_| via == Via::Owner));
        let mut peer = self.start_client(reader, load, dir, entry.unwrap_or(&pair.second))?;
        let leaving = pair.first.take_if(|_| via == Via::Survivor);
        let leave = |worker: Daemon| {
            // This can fall anywhere between two of the other worker's looks at the table.
            let quarter = Duration::from_secs(load.live) / load.rate as u32 / 4;
            std::thread::sleep(quarter.mul_f64(0.75 + fastrand::f64() / 2.0));
            worker.stop()
        };
        let figures = self.attend(load, || leaving.map(leave).transpose(), |_| peer.receive())?;
        let after = pair.cpu()?;
        let [first, second] = [0, 1].map(|index| after[index].saturating_sub(before[index]));
        let per_gb = |cpu| Figures::of_cost(load, Usage { cpu, ..Usage::default() }).get(CPU);
        let figures = figures.with(CPU, per_gb(if via == Via::Owner { first } else { second }));
        pair.stop().map(|()| figures.with(BOTH_CPU, per_gb(first + second)))
    }

    /// A KCL that fails is dropped, so that it cannot disturb the other peers.
    fn kcl_turn(&mut self, flavour: Flavour, count: usize, load: Load) -> Outcome<Figures> {
        let Bench { installed, wrapper, dir, .. } = self.bench;
        let (mut kcls, warm_ups) = match self.kcls.remove(&flavour) {
            Some(kcls) => (kcls, 0),
            None => {
                let warm_ups = if flavour == Flavour::Java { self.bench.sized(2, 1) } else { 0 };
                let start = |_| Kcl::start(flavour, installed, wrapper, &self.server, dir);
                ((0..count).map(start).collect::<Outcome<_>>()?, warm_ups)
            }
        };
        // The JVM compiles code that runs once for each event only after many events.
        let warm_up = Load { live: 4 * load.live, rate: 3 * load.rate, ..load };
        let mut figures = Figures::default();
        for load in std::iter::repeat_n(warm_up, warm_ups).chain([load]) {
            self.prepare(load)?;
            Kcl::begin(&mut kcls, load)?;
            figures = self.attend(load, || Ok(()), |()| Kcl::finish(&mut kcls, load))?;
        }
        self.kcls.insert(flavour, kcls);
        Ok(figures)
    }

    fn prepare(&mut self, load: Load) -> Outcome {
        if self.holds.take() != Some(load) {
            self.server.create(load)?;
        }
        self.holds = (load.live == 0).then_some(load);
        // A record takes some 80 bytes more in the log.
        memory::warm(&self.bench.dir, load.total() * (load.size as u64 + 80))?;
        self.server.end_turn().map(drop)
    }

    /// Sends the live records, waits for the peer's figures, and adds the simulator's and the
    /// disk's. `begin` is called when the warm-up is over, and `finish` is given its result.
    fn attend<T>(
        &mut self,
        load: Load,
        begin: impl FnOnce() -> Outcome<T>,
        finish: impl FnOnce(T) -> Outcome<Figures>,
    ) -> Outcome<Figures> {
        let is_live = load.live > 0;
        is_live.then(|| self.server.start_sending(load)).transpose()?;
        let (began, writes_before) = (clock::now(), clock::device_writes(&self.bench.dir));
        let begun = begin();
        // This comes before any failure, or the simulator's answer would be taken for the next.
        let sent = is_live.then(|| self.server.finish_sending()).transpose()?;
        let writes = clock::device_writes(&self.bench.dir).zip(writes_before).filter(|_| is_live);
        let writes =
            writes.map(|(now, before)| (now - before) / (clock::now() - began).as_secs_f64());

        let figures = finish(begun?)?;
        let served = self.server.end_turn()?;
        let seconds = figures.get(RECORD_RATE).map(|rate| load.measured() as f64 / rate);
        let busy = seconds.map(|seconds| 100.0 * served.cpu.as_secs_f64() / seconds);
        Ok(figures
            .with(DEVICE_WRITES, writes)
            .with(SUBSCRIPTIONS, served.subscriptions as f64)
            .with(SERVER_BUSY, sent.as_ref().map_or(busy, |sent| Some(sent.busy)))
            .with(SERVER_LATE, sent.and_then(|sent| sent.p99_delay)))
    }
}

pub(super) const SHARDS: u64 = 4;
