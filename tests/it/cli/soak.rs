//! A long run under traffic, reshards and faults, in which nothing may be lost and nothing may grow.
//!
//! Everything is scheduled by the count of ticks, and a tick waits for the slowest processor. A busy
//! machine therefore gets the same run, only less of it.

mod ledger;
mod usage;
mod weather;

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanlog::sim::Simulator;
use ledger::{Ledger, POISON};
use parking_lot::Mutex;
use usage::{Probe, Sample};
use weather::Weather;

use super::webhooks::{serve, texts};
use super::{FANLOG, Process, World, source, until};

const TICK: Duration = Duration::from_millis(100);
const TICKS_A_SAMPLE: u64 = 10;
const MAX_DISK: u64 = 32 << 20;
/// The traffic waits while a processor is this many records behind.
const MOST_BEHIND: u64 = 3000;

struct Soak {
    world: World,
    weather: Weather,
    /// Retries each of its failures.
    retrying: Arc<Mutex<Ledger>>,
    /// Refuses the poison, which becomes dead letters.
    picky: Arc<Mutex<Ledger>>,
    kcl: Ledger,
    kcl_lines: BufReader<File>,
    partial_line: String,
    /// Drop the requests that the webhooks' servers keep.
    forget: Vec<Box<dyn Fn()>>,
}

impl Soak {
    fn new() -> Self {
        let mut world = World::with(Simulator::builder().heartbeat(Duration::from_secs(1)), 2);
        world.home.use_test_tools();
        let mut soak = Self {
            weather: Weather::default(),
            retrying: Arc::default(),
            picky: Arc::default(),
            kcl: Ledger::default(),
            kcl_lines: BufReader::new(File::open(world.file("handled", "")).unwrap()),
            partial_line: String::new(),
            forget: Vec::new(),
            world,
        };
        let retrying = soak.webhook("retrying", soak.retrying.clone(), |_| fastrand::u8(..50) == 0);
        let picky = soak.webhook("picky", soak.picky.clone(), |texts| {
            texts.iter().any(|text| text.starts_with(POISON))
        });
        let handler = source("tests/peers/kcl_soak.py");
        let config = format!(
            "stream = 'orders'\ndata_dir = 'data'\nmetrics_listen = '127.0.0.1:0'\n\
             max_disk = '{MAX_DISK} B'\nmax_memory = '64MiB'\nrenew_after = '8s'\n\
             {retrying}parallelism = 3\n\
             {picky}max_attempts = 3\nbisect = true\non_exhausted = 'dead-letter'\n\
             [processor.kcl]\nkcl = ['python3', {handler:?}]\n"
        );
        soak.world.file("fanlog.toml", config);
        soak
    }

    /// Serves a webhook, and gives the start of its table.
    fn webhook(
        &mut self,
        name: &str,
        ledger: Arc<Mutex<Ledger>>,
        refuses: fn(&[String]) -> bool,
    ) -> String {
        let (url, requests) = serve(&self.world, move |event| {
            let texts = texts(event);
            if refuses(&texts) {
                return (500, String::new());
            }
            texts.iter().for_each(|text| ledger.lock().note(text));
            (200, String::new())
        });
        self.forget.push(Box::new(move || requests.lock().clear()));
        let pem = self.world.folder.path().join(format!("{name}.pem"));
        std::fs::rename(pem.with_file_name("hook.pem"), &pem).unwrap();
        format!("[processor.{name}]\nwebhook = {url:?}\nca_file = {pem:?}\n")
    }

    fn start(&self) -> (Process, Probe) {
        let binary = std::env::var_os("FANLOG_SOAK_BINARY").unwrap_or(FANLOG.into());
        let binary = std::fs::canonicalize(&binary).expect("FANLOG_SOAK_BINARY names no file");
        // The shell says its process id, which fanlog then has.
        let mut command = self.world.command("sh");
        command.args(["-c", r#"echo $$; exec "$0" run --config fanlog.toml"#]).arg(binary);
        let mut run = Process::start(&mut command);
        until("fanlog to run", || run.has_exited() || run.stderr().contains("running"));
        assert!(!run.has_exited());
        run.await_lines(1);
        let probe = Probe::new(&run);
        (run, probe)
    }

    /// How many records the slowest processor has yet to get. Fails if any got one out of turn.
    fn behind(&mut self) -> u64 {
        self.forget.iter().for_each(|forget| forget());
        while self.kcl_lines.read_line(&mut self.partial_line).unwrap() > 0 {
            if self.partial_line.ends_with('\n') {
                self.kcl.note(&std::mem::take(&mut self.partial_line));
            }
        }
        let handled = [
            self.retrying.lock().handled("retrying"),
            self.picky.lock().handled("picky") + self.weather.poisons(),
            self.kcl.handled("kcl"),
        ];
        handled.into_iter().map(|count| self.weather.records() - count).max().unwrap()
    }

    /// Runs for `duration`, or until there are enough samples after the warm-up, and gives those.
    fn endure(&mut self, run: &mut Process, probe: &Probe, duration: Duration) -> Vec<Sample> {
        let (began, mut samples) = (Instant::now(), Vec::new());
        for tick in 1.. {
            let next = Instant::now() + TICK;
            assert!(!run.has_exited(), "fanlog has exited");
            self.weather.tick(&self.world, tick);
            if self.behind() > MOST_BEHIND {
                self.weather.calm(&self.world);
                until("the processors to keep up", || self.behind() <= MOST_BEHIND);
            }
            if tick % TICKS_A_SAMPLE == 0 {
                let status = self.world.status();
                assert_eq!(status["gaps"], serde_json::json!([]));
                self.weather.expire_shards(&self.world, &status);
                if tick > weather::WARM_UP && began.elapsed() > duration / 6 {
                    samples.push(probe.sample(&self.world.dir, &status));
                }
                if began.elapsed() > duration && samples.len() >= usage::FEWEST_SAMPLES {
                    break;
                }
            }
            std::thread::sleep(next.saturating_duration_since(Instant::now()));
        }
        samples
    }

    fn assert_nothing_is_lost(&mut self) {
        self.weather.calm(&self.world);
        until("every record", || self.behind() == 0);
        until("every acknowledgement", || {
            let status = self.world.status();
            let cursors = status["cursors"].as_array().unwrap();
            status["log"]["lag_ms"].as_u64() < Some(1000)
                && cursors.iter().all(|cursor| cursor["lag_records"] == 0)
        });
        let poison = |count| format!("{POISON} {count} ");
        let mut poison: Vec<_> = (0..self.weather.poisons()).map(poison).collect();
        let mut letters = Vec::new();
        until("the dead letters", || {
            letters = self.world.ok("dead-letters list --cursor picky --json").data();
            letters.len() >= poison.len()
        });
        letters.sort();
        poison.sort();
        assert_eq!(letters, poison);
        assert_eq!(self.world.status()["gaps"], serde_json::json!([]));
    }
}

#[test]
#[ignore = "takes FANLOG_SOAK_TIME, 30 minutes by default"]
fn nothing_is_lost_and_nothing_grows_in_a_long_run() {
    let duration = std::env::var("FANLOG_SOAK_TIME").unwrap_or("30m".into());
    let duration = humantime::parse_duration(&duration).expect("FANLOG_SOAK_TIME is no duration");
    let (mut soak, began) = (Soak::new(), Instant::now());
    let (mut run, probe) = soak.start();
    let samples = soak.endure(&mut run, &probe, duration);

    println!("{} s: {}", began.elapsed().as_secs(), soak.weather);
    let grown = usage::report(&samples);
    soak.assert_nothing_is_lost();
    let repeats = [soak.retrying.lock().repeats, soak.picky.lock().repeats, soak.kcl.repeats];
    println!("Each processor got every record in order, with {repeats:?} repeats.");

    let total = |name| probe.total(&format!("fanlog_{name}_total"));
    let (subscriptions, failures) = (total("ingest_subscriptions"), total("ingest_failures"));
    println!("{subscriptions} subscriptions, {failures} failures of reading.");
    assert!(subscriptions > soak.weather.shards_made() + failures, "nothing was renewed");
    assert!(failures > 0 && soak.weather.expired > 0 && total("log_written_bytes") > MAX_DISK);
    run.stop();
    soak.world.ok("verify");
    assert!(grown.is_empty(), "these grew: {grown:?}");
}
