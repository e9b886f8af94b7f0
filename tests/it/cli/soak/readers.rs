//! A reader of each kind, and what each has had.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use serde_json::json;

use super::super::http::{Api, TOKEN};
use super::super::webhooks::{serve, texts};
use super::super::{Home, Process, World, source};
use super::ledger::{Ledger, POISON};

type Shared = Arc<Mutex<Ledger>>;

/// The processors that are changed and reloaded in turn. The others must never notice.
const RELOADED: [&str; 3] = ["kcl", "lambda", "retrying"];

/// A file to which a reader appends a line for each record.
struct Journal {
    lines: BufReader<File>,
    partial_line: String,
    ledger: Shared,
}

#[derive(Default)]
pub struct Readers {
    ledgers: Vec<(&'static str, Shared)>,
    journals: Vec<Journal>,
    /// Drop the requests that the webhooks' servers keep.
    forget: Vec<Box<dyn Fn()>>,
    tables: String,
    /// `consume`, and another fanlog that reads the Kinesis endpoint, with its home.
    processes: Vec<(Process, Option<Home>)>,
    puller: Option<(Arc<()>, JoinHandle<()>)>,
}

impl Readers {
    pub fn new(world: &World) -> Self {
        let mut it = Self::default();
        let retrying = it.webhook(world, "retrying", |_| fastrand::u8(..50) == 0);
        let picky =
            it.webhook(world, "picky", |texts| texts.iter().any(|it| it.starts_with(POISON)));
        let filtered = it.webhook(world, "filtered", |_| false);
        it.journal(world, "kcl", "handled");
        it.journal(world, "lambda", "invoked");
        let (peers, handler) = (source("tests/peers"), source("tests/peers/kcl_soak.py"));
        it.tables = format!(
            "{retrying}parallelism = 3\n\
             {picky}max_attempts = 3\nbisect = true\non_exhausted = 'dead-letter'\n\
             {filtered}filters = ['{{\"partitionKey\":[{{\"prefix\":\"key\"}}]}}']\n\
             [processor.kcl]\nkcl = ['python3', {handler:?}]\n\
             [processor.lambda]\nlambda = ['python3', '-Bm', 'awslambdaric', 'lambda_soak.handler']\n\
             env.PYTHONPATH = {peers:?}\n"
        );
        it
    }

    /// The processors' tables after so many changes, of which each is to one processor.
    pub fn tables(&self, changes: usize) -> String {
        RELOADED.iter().enumerate().fold(self.tables.clone(), |tables, (at, name)| {
            let (head, seconds) = (format!("[processor.{name}]\n"), 60 + (changes + at) / 3 % 2);
            tables.replace(&head, &format!("{head}timeout = '{seconds}s'\n"))
        })
    }

    fn ledger(&mut self, name: &'static str) -> Shared {
        let ledger = Shared::default();
        self.ledgers.push((name, ledger.clone()));
        ledger
    }

    fn journal(&mut self, world: &World, name: &'static str, file: &str) {
        let (lines, ledger) =
            (BufReader::new(File::open(world.file(file, "")).unwrap()), self.ledger(name));
        self.journals.push(Journal { lines, partial_line: String::new(), ledger });
    }

    /// Serves a webhook, and gives the start of its table.
    fn webhook(
        &mut self,
        world: &World,
        name: &'static str,
        refuses: fn(&[String]) -> bool,
    ) -> String {
        let ledger = self.ledger(name);
        let (url, requests) = serve(world, move |event| {
            let texts = texts(event);
            if refuses(&texts) {
                return (500, String::new());
            }
            texts.iter().for_each(|text| ledger.lock().note(text));
            (200, String::new())
        });
        self.forget.push(Box::new(move || requests.lock().clear()));
        let pem = world.folder.path().join(format!("{name}.pem"));
        std::fs::rename(pem.with_file_name("hook.pem"), &pem).unwrap();
        format!("[processor.{name}]\nwebhook = {url:?}\nca_file = {pem:?}\n")
    }

    /// Starts those that are clients of `run`.
    pub fn connect(&mut self, world: &World, run: &Process) {
        let log = run.stderr();
        let address = |after| log.split_once(after).unwrap().1.split_whitespace().next().unwrap();

        self.journal(world, "consume", "consumed");
        let exec = r#"grep -o '"data":"[^."]*' | cut -c9- >>consumed; sleep 0.1"#;
        let mut consume = world.command(&world.program);
        consume.args(["consume", "--data-dir", "data", "--cursor", "consume", "--exec", exec]);
        self.processes.push((Process::start(&mut consume), None));

        let mut client =
            Home::new(&format!("http://{}/{TOKEN}", address("Kinesis's API address=")));
        client.program.clone_from(&world.program);
        client.file("fanlog.toml", self.webhook(world, "endpoint", |_| false));
        self.processes.push((client.run("--config fanlog.toml --max-disk 32MiB"), Some(client)));

        let (api, ledger) = (Api(address("listening address=").into()), self.ledger("pull"));
        let alive = Arc::new(());
        let wanted = Arc::downgrade(&alive);
        let pull = move || {
            while wanted.upgrade().is_some() {
                let batch = api.post("cursors/pull/fetch", json!({ "wait_ms": 500 }));
                if batch.status != 204 {
                    let (batch, how) =
                        (batch.is(200), if fastrand::u8(..50) == 0 { "return" } else { "ack" });
                    batch.data().iter().for_each(|text| ledger.lock().note(text));
                    api.settle(&batch, how, json!({})).is(204);
                }
            }
        };
        self.puller = Some((alive, std::thread::spawn(pull)));
    }

    /// How many records the slowest has had. Fails if any got one out of turn.
    pub fn handled(&mut self, poisons: u64) -> u64 {
        self.forget.iter().for_each(|forget| forget());
        for Journal { lines, partial_line, ledger } in &mut self.journals {
            while lines.read_line(partial_line).unwrap() > 0 {
                if partial_line.ends_with('\n') {
                    ledger.lock().note(&std::mem::take(partial_line));
                }
            }
        }
        for (process, _) in &mut self.processes {
            assert!(!process.has_exited(), "{}", process.stderr());
        }
        let handled = |(name, ledger): &(&str, Shared)| {
            ledger.lock().handled(name)
                + if matches!(*name, "picky" | "filtered") { poisons } else { 0 }
        };
        self.ledgers.iter().map(handled).min().unwrap()
    }

    /// Stops the clients, and gives each reader's repeats.
    pub fn disconnect(&mut self) -> Vec<(&'static str, u64)> {
        let (alive, puller) = self.puller.take().unwrap();
        drop(alive);
        puller.join().unwrap();
        self.processes.clear();
        self.ledgers.iter().map(|(name, ledger)| (*name, ledger.lock().repeats)).collect()
    }
}
