//! A fleet whose readers all come through a balancer, while a seed draws what happens to it: kills,
//! restarts, freezes, cut links and reshards. Each reader must get every record, each key in order.
//!
//! `FANLOG_SEEDS` is how many seeds to run. The soak is one seed that goes on for long.

use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;

use super::{BOTH, Service, Worker};
use crate::cli::http::TOKEN;
use crate::cli::soak::Ledger;
use crate::cli::{Process, source, tool, until};

const KEYS: u64 = 23;
/// Each prints a record's data on a line.
const READERS: [(&str, &str); 4] = [
    ("poller", r#"exec "$PYTHON" "$BOTO3" poll"#),
    ("subscriber", r#"exec "$PYTHON" "$BOTO3" fan-out"#),
    (
        "consume",
        r#"exec "$PROGRAM" consume --cursor consume --exec 'grep -o "\"data\":\"[^\"]*" | cut -c9-'"#,
    ),
    (
        "pull",
        r#"exec "$PYTHON" -Bc 'import fanlog, os
for batch in fanlog.Client(os.environ["FANLOG_URL"]).cursor("pull", lease=5):
    with batch:
        for record in batch:
            print(record.data.decode(), flush=True)'"#,
    ),
];

struct Reader {
    name: &'static str,
    process: Process,
    /// How much of its output is in the ledger.
    noted: usize,
    ledger: Ledger,
}

struct Storm {
    service: Service,
    workers: Vec<Worker>,
    readers: Vec<Reader>,
    random: Rng,
    sent: u64,
}

impl Storm {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut service = Service::new(random.usize(2..6));
        if let Some(binary) = std::env::var_os("FANLOG_SOAK_BINARY") {
            service.world.home.program = std::fs::canonicalize(binary).unwrap();
        }
        let workers = service.start([BOTH; 3]).into();
        let start = |(name, script): (&'static str, &str)| {
            let mut command = service.world.command("sh");
            command.args(["-c", script]).env("PROGRAM", &service.world.program);
            command.env("PYTHON", tool("bin/python")).env("PYTHONPATH", source("python"));
            command.env("BOTO3", source("tests/peers/kinesis_client.py"));
            command
                .env("AWS_ENDPOINT_URL_KINESIS", service.endpoint_url())
                .env("FANLOG_TOKEN", TOKEN);
            command.env("FANLOG_URL", format!("http://{}", service.api.address));
            Reader {
                name,
                process: Process::start(&mut command),
                noted: 0,
                ledger: Ledger::default(),
            }
        };
        let readers = READERS.map(start).into();
        Self { service, workers, readers, random, sent: 0 }
    }

    /// Puts a record every 20 ms for this long.
    fn traffic(&mut self, seconds: std::ops::Range<f64>) {
        let time = seconds.start + (seconds.end - seconds.start) * self.random.f64();
        for _ in 0..(time * 50.0) as u32 {
            let key = format!("key-{}", self.sent % KEYS);
            self.service.world.stream.put(&key, format!("{key} {}", self.sent / KEYS)).unwrap();
            self.sent += 1;
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Gives what happened.
    fn strike(&mut self) -> &'static str {
        let index = self.random.usize(..self.workers.len());
        let what = self.random.choice(["kill", "restart", "freeze", "cut", "reshard"]).unwrap();
        match what {
            "kill" | "restart" => {
                let (process, home) = self.service.retire(self.workers.remove(index));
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
            _ => {
                let (stream, open) =
                    (&self.service.world.stream, self.service.world.stream.open_shards().len());
                stream
                    .update_shard_count(if open > 3 { open.div_ceil(2) } else { open + 1 })
                    .unwrap();
            }
        }
        self.traffic(0.5..3.0);
        what
    }

    fn await_readers(&mut self) {
        for Reader { name, process, noted, ledger } in &mut self.readers {
            until(name, || {
                assert!(!process.has_exited(), "{name} has ended");
                let output = process.stdout();
                for line in output[*noted..].split_inclusive('\n').filter(|it| it.ends_with('\n')) {
                    ledger.note(line.trim_end());
                    *noted += line.len();
                }
                ledger.handled(name) == self.sent
            });
        }
    }

    /// Whoever keeps its own position gets no record twice.
    fn finish(mut self) {
        self.await_readers();
        let repeats = Vec::from_iter(self.readers.iter().map(|it| (it.name, it.ledger.repeats)));
        println!("{} records, with these repeats: {repeats:?}", self.sent);
        assert_eq!(repeats[..2], [("poller", 0), ("subscriber", 0)]);
        assert_eq!(self.service.ok("gaps list --json").stdout, "");
    }
}

#[test]
fn every_reader_gets_every_record_whatever_happens_to_the_workers() {
    crate::seeds::run_all(2, 2, |seed| {
        let mut storm = Storm::new(seed);
        for _ in 0..3 {
            println!("seed {seed}: {}", storm.strike());
        }
        storm.finish();
    });
}

#[test]
#[ignore = "takes FANLOG_SOAK_TIME, 30 minutes by default"]
fn nothing_is_lost_in_a_long_run_of_a_fleet() {
    let (mut storm, began) = (Storm::new(crate::seed::first()), Instant::now());
    let mut strikes = std::collections::BTreeMap::<_, u32>::new();
    while began.elapsed() < crate::cli::soak::duration() {
        *strikes.entry(storm.strike()).or_default() += 1;
        if storm.random.u8(..4) == 0 {
            storm.await_readers();
        }
    }
    println!("{} s: {strikes:?}", began.elapsed().as_secs());
    storm.finish();
}
