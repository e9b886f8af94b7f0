//! One turn at reading a stream.

use std::path::Path;

use super::Bench;
use super::turns::Peer;
use crate::child::{self, Child};
use crate::external::Kcl;
use crate::figures::{Figures, RECORD_RATE, SERVER_BUSY, SERVER_LATE, SUBSCRIPTIONS};
use crate::load::Load;
use crate::peers::{Reader, Reading, Task};
use crate::server::{Server, Settings};
use crate::{Outcome, clock, memory};

/// The binary makes these settings by itself; the library leaves the allocator to its user.
const ALLOCATOR: [(&str, &str); 2] =
    [("MALLOC_MMAP_THRESHOLD_", "65536"), ("MALLOC_TRIM_THRESHOLD_", "8388608")];

#[derive(Clone, Copy, Debug)]
pub enum Who {
    Rust(Reader),
    /// With the binary's allocator settings.
    Tuned(Reader),
    Kcl,
}

pub fn bare() -> Peer<Who> {
    Peer::new("bare", "Bare SDK loop", Who::Rust(Reader::Bare))
}

pub fn kcl(bench: &Bench) -> Peer<Who> {
    Peer::external("kcl", "KCL", Kcl::find(&bench.installed), Who::Kcl)
}

/// A simulator, and the JVM once KCL has had a turn.
#[derive(Debug)]
pub struct Stage<'a> {
    bench: &'a Bench,
    kcl: Option<Kcl>,
    server: Server,
    /// The backlog that the stream holds, with nothing after it.
    holds: Option<Load>,
}

impl<'a> Stage<'a> {
    pub fn new(bench: &'a Bench) -> Outcome<Self> {
        Self::with(bench, Settings::default())
    }

    pub fn with(bench: &'a Bench, settings: Settings) -> Outcome<Self> {
        Ok(Self { bench, kcl: None, server: Server::start(&bench.dir, settings)?, holds: None })
    }

    pub fn turn(&mut self, who: Who, load: Load) -> Outcome<Figures> {
        let (reader, environment) = match who {
            Who::Rust(reader) => (reader, &[][..]),
            Who::Tuned(reader) => (reader, &ALLOCATOR[..]),
            Who::Kcl => return self.kcl_turn(load),
        };
        self.prepare(load)?;
        self.bench.with_scratch(|dir| {
            let mut peer = self.start_reading(reader, environment, load, dir, 0)?;
            if load.live > 0 {
                peer.receive::<String>()?;
            }
            self.attend(load, || peer.receive())
        })
    }

    /// A turn with a consumer that is registered and has had no subscription. If `from` is not 0,
    /// an earlier process has acknowledged the records before it.
    pub fn registered_turn(&mut self, reader: Reader, load: Load, from: u64) -> Outcome<Figures> {
        let earlier = Load { backlog: from, ..load };
        self.holds = None;
        self.server.create(earlier)?;
        self.bench.with_scratch(|dir| {
            if from > 0 {
                self.start_reading(reader, &[], earlier, dir, 0)?.receive::<Figures>()?;
            }
            self.server.put(load, from..load.backlog)?;
            self.server.end_turn()?;
            self.start_peer(&[], &[])?.ask::<Figures>(&Task::Register)?;
            self.start_reading(reader, &[], load, dir, from)?.receive()
        })
    }

    fn start_peer(&self, wrapper: &[String], environment: &[(&str, &str)]) -> Outcome<Child> {
        let mut command = child::own_command(wrapper, "peer")?;
        command.envs(self.server.environment()).envs(environment.iter().copied());
        Child::start("the peer", &mut command)
    }

    fn start_reading(
        &self,
        reader: Reader,
        environment: &[(&str, &str)],
        load: Load,
        dir: &Path,
        from: u64,
    ) -> Outcome<Child> {
        let reading = Reading { reader, load, dir: dir.join("data"), from, started: clock::now() };
        let mut peer = self.start_peer(&self.bench.wrapper, environment)?;
        peer.send(&Task::Read(reading))?;
        Ok(peer)
    }

    /// A JVM that fails is dropped, so that it cannot disturb the other peers.
    fn kcl_turn(&mut self, load: Load) -> Outcome<Figures> {
        let Bench { installed, wrapper, dir, .. } = self.bench;
        let warm_ups = if self.kcl.is_some() { 0 } else { self.bench.sized(2, 1) };
        let mut kcl = match self.kcl.take() {
            Some(kcl) => kcl,
            None => Kcl::start(installed, wrapper, &self.server, dir)?,
        };
        // Code that runs once for each event needs many events to be compiled.
        let warm_up = Load { live: 4 * load.live, rate: 3 * load.rate, ..load };
        let mut figures = Figures::default();
        for load in std::iter::repeat_n(warm_up, warm_ups).chain([load]) {
            self.prepare(load)?;
            kcl.begin(load)?;
            figures = self.attend(load, || kcl.finish(load))?;
        }
        self.kcl = Some(kcl);
        Ok(figures)
    }

    fn prepare(&mut self, load: Load) -> Outcome {
        if self.holds.take() != Some(load) {
            self.server.create(load)?;
        }
        self.holds = (load.live == 0).then_some(load);
        memory::warm(load.total() * load.size as u64);
        self.server.end_turn().map(drop)
    }

    /// Sends the live records, waits for the peer's figures, and adds the simulator's.
    fn attend(
        &mut self,
        load: Load,
        finish: impl FnOnce() -> Outcome<Figures>,
    ) -> Outcome<Figures> {
        let sent = (load.live > 0).then(|| self.server.send(load)).transpose()?;
        let figures = finish()?;
        let served = self.server.end_turn()?;
        let seconds = figures.get(RECORD_RATE).map(|rate| load.measured() as f64 / rate);
        let busy = seconds.map(|seconds| 100.0 * served.cpu.as_secs_f64() / seconds);
        Ok(figures
            .with(SUBSCRIPTIONS, served.subscriptions as f64)
            .with(SERVER_BUSY, sent.as_ref().map_or(busy, |sent| Some(sent.busy)))
            .with(SERVER_LATE, sent.and_then(|sent| sent.p99_delay)))
    }
}
