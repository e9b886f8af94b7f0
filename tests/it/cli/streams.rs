//! Several streams in one process.

mod commands;
mod directories;
mod fleet;
mod independence;
mod readers;

use std::collections::BTreeMap;

use fanlog::sim::SimStream;
use serde_json::Value;

use super::{Finished, Home, Process, World, assert_whole_and_in_order, source, until};

const FUNCTION: &str = "lambda = ['python3', '-m', 'awslambdaric', 'app.handler']";
const TWO: &str = "[streams.orders]\n[streams.clicks]\nstream = 'web-clicks'\n";

/// A world with the streams `orders` and `web-clicks`, whose shards have the same ids.
struct Streams {
    world: World,
    /// The data of each record, by its stream's name in Kinesis.
    sent: BTreeMap<String, Vec<String>>,
}

impl std::ops::Deref for Streams {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Streams {
    fn new(shards: usize) -> Self {
        let mut world = World::new(shards);
        world.kinesis.create_stream("web-clicks", shards).unwrap();
        world.home.use_test_tools();
        Self { world, sent: BTreeMap::new() }
    }

    fn get(&self, name: &str) -> SimStream {
        self.kinesis.stream(name).unwrap()
    }

    fn put(&mut self, name: &str, count: usize) {
        let (stream, sent) = (self.get(name), self.sent.entry(name.into()).or_default());
        for _ in 0..count {
            let key = format!("key-{}", sent.len() % 7);
            sent.push(format!("{key} {name} {}", sent.len()));
            stream.put(&key, sent.last().unwrap().clone()).unwrap();
        }
    }

    #[track_caller]
    fn check(&self, name: &str, got: &[String]) {
        assert_whole_and_in_order(&self.sent[name], got);
    }

    /// Waits until the function has had as many records of the stream as were put, and checks them.
    #[track_caller]
    fn await_handled(&self, name: &str) {
        let got = || self.lines(&format!("from-{name}"));
        until("the function's records", || got().len() >= self.sent[name].len());
        self.check(name, &got());
    }
}

impl Home {
    /// Writes `fanlog.toml`, and the function that its processors can name.
    fn configure(&self, config: &str) {
        self.file("app.py", std::fs::read(source("tests/peers/lambda_streams.py")).unwrap());
        self.file("fanlog.toml", format!("data_dir = 'data'\nmax_disk = '256MiB'\n{config}"));
    }

    /// Starts `fanlog` with these words and the configuration.
    fn start_configured(&self, words: &str) -> Process {
        let mut command = self.command(&self.program);
        Process::start_into_file(command.args(words.split(' ')).args(["--config", "fanlog.toml"]))
    }

    #[track_caller]
    fn configured(&self, words: &str) -> Finished {
        self.start_configured(words).finish()
    }

    /// Starts `fanlog run`, and waits until so many streams are running.
    #[track_caller]
    fn run_streams(&self, config: &str, running: usize) -> Process {
        self.configure(config);
        let mut run = self.start_configured("run");
        until("the streams to run", || {
            run.has_exited() || run.stderr().matches(" running ").count() >= running
        });
        assert!(!run.has_exited(), "{}", run.stderr());
        run
    }

    /// What `status --json` has of one of several streams.
    fn overview_of(&self, name: &str) -> Value {
        let overview = self.configured("status --json").ok().records().remove(0);
        let mut streams = overview["streams"].as_array().unwrap().iter();
        streams.find(|it| it["name"] == name).cloned().unwrap_or_default()
    }
}

/// The address that follows these words in the log.
fn address(run: &Process, after: &str) -> String {
    run.stderr().split(after).nth(1).unwrap().split_whitespace().next().unwrap().into()
}
