//! The binary and the examples, as processes, against the simulator.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod access;
mod bad_input;
mod check;
mod children;
mod commands;
mod consumers;
mod controls;
mod credentials;
mod declared;
mod deploy;
mod deregister;
mod destinations;
mod encryption;
mod endpoint;
mod endpoint_behind;
mod endpoint_clients;
mod endpoint_faults;
mod every_reader;
mod examples;
mod filters;
mod fleet;
mod fleet_commands;
mod fleet_letters;
mod format;
mod from_kcl;
mod history;
mod http;
mod http_decode;
mod http_limits;
mod http_pull;
mod input;
mod isolation;
mod kcl;
mod kcl_properties;
mod kills;
mod lambda;
mod logs;
mod manual;
mod ministack;
mod monitoring;
mod network;
mod owners;
mod pipes;
mod process;
mod pull_failures;
mod read;
mod receipts;
mod reload;
mod replay;
mod roles;
mod runbook;
mod screens;
mod secrets;
mod seek;
mod service;
mod sim;
mod soak;
mod streams;
mod to_kcl;
mod tutorial;
mod upgrade;
mod verify;
mod webhooks;
mod windows;

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use fanlog::sim::{SimStream, Simulator, SimulatorBuilder};
use process::{Finished, Process};
use serde_json::Value;
use tempfile::TempDir;

const FANLOG: &str = env!("CARGO_BIN_EXE_fanlog");
const PATIENCE: Duration = Duration::from_secs(90);
const KEYS: usize = 17;

#[track_caller]
fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        // A look often runs a command, so a long wait looks less often.
        let pause = started.elapsed() / 10;
        std::thread::sleep(pause.clamp(Duration::from_millis(10), Duration::from_millis(200)));
    }
}

/// A home directory, and an environment that leads only to `endpoint`.
struct Home {
    folder: TempDir,
    dir: PathBuf,
    env: BTreeMap<&'static str, String>,
    /// The binary that commands run.
    program: PathBuf,
}

impl Home {
    fn new(endpoint: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let env = [
            ("HOME", folder.path().to_str().unwrap()),
            ("PATH", &std::env::var("PATH").unwrap()),
            ("AWS_ENDPOINT_URL", endpoint),
            ("AWS_REGION", "us-east-1"),
            ("AWS_ACCESS_KEY_ID", "test"),
            ("AWS_SECRET_ACCESS_KEY", "test"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            // A small machine would have one, which hides races.
            ("TOKIO_WORKER_THREADS", "2"),
        ];
        let env = env.into_iter().map(|(name, value)| (name, value.into())).collect();
        Self { dir: folder.path().join("data"), folder, env, program: FANLOG.into() }
    }

    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(&self.folder);
        command
    }

    /// Starts `fanlog` with these words, and the data directory.
    fn start(&self, words: &str) -> Process {
        let mut command = self.command(&self.program);
        command.args(words.split(' ')).arg("--data-dir").arg(&self.dir);
        // `consume` refuses a pipe.
        match words.starts_with("consume") {
            true => Process::start_into_file(&mut command),
            false => Process::start(&mut command),
        }
    }

    /// Runs `fanlog` on a terminal, and gives what `tests/peers/terminal.py` says of it.
    fn terminal(&self, words: &str, awaited: &str, end: &str) -> Value {
        let mut command = self.command(tool("bin/python"));
        command.arg(source("tests/peers/terminal.py")).args([awaited, end, FANLOG]);
        command.args(words.split(' ')).arg("--data-dir").arg(&self.dir);
        Process::start(&mut command).finish().ok().records().remove(0)
    }

    /// The same, with `answer` typed if it asks. Stdout is all that the terminal got.
    fn on_terminal(&self, words: &str, answer: &str) -> Finished {
        let shown = self.terminal(words, "[y/N]", &format!("{answer}\n"));
        let code = u8::try_from(shown["code"].as_i64().unwrap()).expect("a signal ended it");
        let status = std::os::unix::process::ExitStatusExt::from_raw(i32::from(code) << 8);
        Finished { status, stdout: shown["output"].as_str().unwrap().into(), stderr: String::new() }
    }

    #[track_caller]
    fn ok(&self, words: &str) -> Finished {
        self.start(words).finish().ok()
    }

    /// Starts `fanlog run`, and waits until it says so.
    #[track_caller]
    fn run(&self, flags: &str) -> Process {
        self.run_with(format!("--stream orders {flags}").trim())
    }

    /// The same, where the flags or a file name the streams.
    #[track_caller]
    fn run_with(&self, flags: &str) -> Process {
        let mut run = self.start(&format!("run {flags}"));
        until("fanlog to run", || run.has_exited() || run.stderr().contains("running"));
        assert!(!run.has_exited(), "{}", run.stderr());
        run
    }

    fn status(&self) -> Value {
        self.ok("status --json").records().remove(0)
    }

    /// They may not be on disk yet: to keep them, stop `run`, or consume them before a kill.
    fn await_records(&self, count: usize) {
        until("records in the log", || self.status()["log"]["records"] == count);
    }

    /// Waits until the log has `count` records, and the first cursor has acknowledged them.
    #[track_caller]
    fn await_caught_up(&self, count: usize) {
        self.await_records(count);
        until("the cursor to catch up", || self.status()["cursors"][0]["lag_records"] == 0);
    }

    /// `run` can hear that a `consume` has left some time after that has exited.
    fn await_free_cursors(&self) {
        let are_free = |cursors: &Vec<Value>| cursors.iter().all(|it| it["in_use"] == false);
        until("the cursors to be free", || {
            self.status()["cursors"].as_array().is_some_and(are_free)
        });
    }

    /// Puts the Python and Node packages that `scripts/test` installs within a handler's reach.
    fn use_test_tools(&mut self) {
        self.env.insert("PATH", format!("{}:{}", tool("bin").display(), self.env["PATH"]));
        self.env.insert("NODE_PATH", tool("node_modules").display().to_string());
    }

    /// The lines of a file that a handler writes.
    fn lines(&self, name: &str) -> Vec<String> {
        let text = std::fs::read_to_string(self.folder.path().join(name)).unwrap_or_default();
        text.split_inclusive('\n')
            .filter_map(|line| Some(line.strip_suffix('\n')?.into()))
            .collect()
    }

    fn file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder.path().join(name);
        std::fs::write(&path, content).unwrap();
        path
    }
}

/// A home, and a simulator with the stream `orders`.
struct World {
    home: Home,
    kinesis: Simulator,
    stream: SimStream,
    /// The data of each record that `put` has made.
    sent: Vec<String>,
    runtime: tokio::runtime::Runtime,
}

impl std::ops::Deref for World {
    type Target = Home;

    fn deref(&self) -> &Home {
        &self.home
    }
}

impl World {
    fn new(shards: usize) -> Self {
        Self::with(Simulator::builder(), shards)
    }

    fn with(builder: SimulatorBuilder, shards: usize) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let builder = builder.takeover_window(Duration::ZERO).consumer_activation(Duration::ZERO);
        let kinesis = runtime.block_on(builder.start()).unwrap();
        let stream = kinesis.create_stream("orders", shards).unwrap();
        Self { home: Home::new(kinesis.endpoint_url()), kinesis, stream, sent: Vec::new(), runtime }
    }

    /// The key and data of a new record, whose data starts with its key.
    fn next_record(&mut self, padding: usize) -> (String, String) {
        let key = format!("key-{}", self.sent.len() % KEYS);
        let data = format!("{key} {} {}", self.sent.len(), ".".repeat(padding));
        self.sent.push(data.clone());
        (key, data)
    }

    fn put_padded(&mut self, count: usize, padding: usize) {
        for _ in 0..count {
            let (key, data) = self.next_record(padding);
            self.stream.put(&key, data).unwrap();
        }
    }

    fn put(&mut self, count: usize) {
        self.put_padded(count, 0);
    }

    /// Puts one KPL aggregate of `count` records in `shard`.
    fn put_aggregate(&mut self, shard: &str, count: usize) {
        use md5::Digest;
        use prost::encoding::{bytes, string, uint64};
        let mut message = Vec::new();
        for index in 0..count as u64 {
            let ((key, data), mut entry) = (self.next_record(0), Vec::new());
            string::encode(1, &key, &mut message);
            uint64::encode(1, &index, &mut entry);
            string::encode(3, &data, &mut entry);
            bytes::encode(3, &entry, &mut message);
        }
        let data = [&[0xf3, 0x89, 0x9a, 0xc2][..], &message, &md5::Md5::digest(&message)].concat();
        self.stream.put_to(shard, Some("a"), data).unwrap();
    }

    /// Stops `run`, and lets a record come and expire while it is down.
    fn lose_a_record(&self, run: Process) {
        run.stop();
        self.stream.put("key", "lost").unwrap();
        crate::downtime::pass(&self.stream, &self.dir, Duration::from_secs(25 * 3600));
    }

    #[track_caller]
    fn check(&self, got: &[String]) {
        assert_whole_and_in_order(&self.sent, got);
    }
}

/// Each of `sent` is in `got` once, and each key's records are in the same order.
#[track_caller]
fn assert_whole_and_in_order(sent: &[String], got: &[String]) {
    fn by_key(records: &[String]) -> Vec<&String> {
        let mut records: Vec<_> = records.iter().collect();
        records.sort_by_key(|record| record.split(' ').next());
        records
    }
    let difference = by_key(sent).into_iter().zip(by_key(got)).find(|(sent, got)| sent != got);
    let difference = difference.map(|(sent, got)| format!("{sent:.30} came as {got:.30}"));
    assert_eq!((sent.len(), None), (got.len(), difference));
}

/// Each of the lines, the first time that it came.
fn firsts<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut seen = HashSet::new();
    lines.filter(|line| seen.insert(*line)).map(Into::into).collect()
}

/// The content of every file under `dir`.
fn snapshot(dir: &Path) -> BTreeMap<PathBuf, u32> {
    let mut files = BTreeMap::new();
    for path in std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        files.insert(path.clone(), crc32fast::hash(&std::fs::read(&path).unwrap_or_default()));
        if path.is_dir() {
            files.extend(snapshot(&path));
        }
    }
    files
}

/// A program that `scripts/test` installs.
#[track_caller]
fn tool(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/test-tools").join(name);
    assert!(path.exists(), "{path:?} is missing; run the tests with scripts/test");
    path
}

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}
