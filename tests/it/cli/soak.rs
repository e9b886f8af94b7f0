//! A long run under traffic, reshards, faults and reloads, in which nothing may be lost and nothing may grow.
//!
//! Everything is scheduled by the count of ticks, and a tick waits for the slowest reader. A busy
//! machine therefore gets the same run, only less of it.

mod ledger;
mod readers;
pub mod usage;
mod weather;

use std::time::{Duration, Instant, SystemTime};

use fanlog::sim::Simulator;
pub use ledger::Ledger;
use ledger::POISON;
use readers::Readers;
use usage::{Probe, Sample};
use weather::Weather;

use super::http::TOKEN;
use super::{Process, World, until};

const TICK: Duration = Duration::from_millis(100);
const TICKS_A_SAMPLE: u64 = 10;
const MAX_DISK: u64 = 32 << 20;
/// The traffic waits while a processor is this many records behind.
const MOST_BEHIND: u64 = 3000;

const TICKS_A_RELOAD: u64 = 70;
const TICKS_A_PAUSE: u64 = 310;

struct Soak {
    world: World,
    weather: Weather,
    readers: Readers,
    reloads: usize,
    replays: usize,
}

impl Soak {
    fn new() -> Self {
        let mut world = World::with(Simulator::builder().heartbeat(Duration::from_secs(1)), 2);
        world.home.use_test_tools();
        world.home.env.insert("FANLOG_TOKEN", TOKEN.into());
        if let Some(binary) = std::env::var_os("FANLOG_SOAK_BINARY") {
            world.home.program =
                std::fs::canonicalize(binary).expect("FANLOG_SOAK_BINARY names no file");
        }
        let (weather, readers) = (Weather::default(), Readers::new(&world));
        Self { world, weather, readers, reloads: 0, replays: 0 }
    }

    fn configure(&self) {
        let config = format!(
            "stream = 'orders'\nmetrics_listen = '127.0.0.1:0'\n\
             listen = '127.0.0.1:0'\nkinesis_listen = '127.0.0.1:0'\n\
             max_disk = '{MAX_DISK} B'\nmax_memory = '64MiB'\nrenew_after = '8s'\n"
        );
        self.world.file("fanlog.toml", config + &self.readers.tables(self.reloads));
    }

    fn start(&mut self) -> (Process, Probe) {
        self.configure();
        let run = self.world.run_with("--config fanlog.toml");
        self.readers.connect(&self.world, &run);
        let probe = Probe::new(&run, MAX_DISK);
        (run, probe)
    }

    /// How many records the slowest reader has yet to get. Fails if any got one out of turn.
    fn behind(&mut self) -> u64 {
        self.weather.records() - self.readers.handled(self.weather.poisons())
    }

    /// What an operator does now and then.
    fn operate(&mut self, tick: u64) {
        if tick.is_multiple_of(TICKS_A_RELOAD) {
            self.reloads += 1;
            self.configure();
            assert!(self.world.ok("reload").stdout.contains("Restarted"));
        }
        if tick.is_multiple_of(TICKS_A_PAUSE) {
            // A replay that overtook the live records would be out of turn.
            self.weather.calm(&self.world);
            until("every record", || self.behind() == 0);
            let [since, end] = [5, 0]
                .map(|it| humantime::format_rfc3339(SystemTime::now() - Duration::from_secs(it)));
            self.world.ok(&format!("replay retrying --since {since} --until {end}"));
            self.replays += 1;
            self.world.ok("cursor pause kcl");
        } else if tick % TICKS_A_PAUSE == 20 {
            self.world.ok("cursor resume kcl");
        }
    }

    /// Runs for `duration`, or until there are enough samples after the warm-up, and gives those.
    fn endure(&mut self, run: &mut Process, probe: &Probe, duration: Duration) -> Vec<Sample> {
        let (began, mut samples) = (Instant::now(), Vec::new());
        for tick in 1.. {
            let next = Instant::now() + TICK;
            assert!(!run.has_exited(), "fanlog has exited");
            self.weather.tick(&self.world, tick);
            self.operate(tick);
            if self.behind() > MOST_BEHIND {
                self.weather.calm(&self.world);
                until("the processors to keep up", || self.behind() <= MOST_BEHIND);
            }
            if tick % TICKS_A_SAMPLE == 0 {
                let status = self.world.status();
                assert_eq!(status["gaps"], serde_json::json!([]));
                self.weather.expire_shards(&self.world, &status);
                if tick > weather::WARM_UP && began.elapsed() > duration / 6 {
                    samples.push(probe.sample(&[(self.world.dir.clone(), status)]));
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
        self.world.ok("cursor resume kcl");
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

pub fn duration() -> Duration {
    let duration = std::env::var("FANLOG_SOAK_TIME").unwrap_or("30m".into());
    humantime::parse_duration(&duration).expect("FANLOG_SOAK_TIME is no duration")
}

#[test]
#[ignore = "takes FANLOG_SOAK_TIME, 30 minutes by default"]
fn nothing_is_lost_and_nothing_grows_in_a_long_run() {
    let (mut soak, began) = (Soak::new(), Instant::now());
    let (mut run, probe) = soak.start();
    let samples = soak.endure(&mut run, &probe, duration());

    println!("{} s: {}", began.elapsed().as_secs(), soak.weather);
    let grown = usage::report(&samples, 1);
    soak.assert_nothing_is_lost();
    let repeats = soak.readers.disconnect();
    println!("{} reloads, {} replays and pauses.", soak.reloads, soak.replays);
    println!("Each reader got every record in order, with these repeats: {repeats:?}");

    let total = |name| probe.total(&format!("fanlog_{name}_total"));
    let (subscriptions, failures) = (total("ingest_subscriptions"), total("ingest_failures"));
    println!("{subscriptions} subscriptions, {failures} failures of reading.");
    assert!(subscriptions > soak.weather.shards_made() + failures, "nothing was renewed");
    assert!(failures > 0 && soak.weather.expired > 0 && total("log_written_bytes") > MAX_DISK);
    run.stop();
    soak.world.ok("verify");
    assert!(grown.is_empty(), "these grew: {grown:?}");
}
