//! Metrics, the health endpoints and the alert rules.

use std::collections::BTreeSet;
use std::fs::{File, read_to_string};
use std::process::Command;
use std::time::{Duration, SystemTime};

use fanlog::sim::{Fault, Simulator};

use super::http::{Api, SHARDS};
use super::isolation::shell_handler;
use super::{Home, Process, World, source, until};

pub struct Monitor(Api);

impl Monitor {
    pub fn start(home: &Home, flags: &str) -> (Process, Self) {
        let run = home.run(flags);
        let monitor = Self::of(&run);
        (run, monitor)
    }

    pub fn of(run: &Process) -> Self {
        let log = run.stderr();
        let address = log.split_once("url=http://").unwrap().1.split('/').next().unwrap();
        Self(Api(address.into()))
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        let reply = self.0.connect().send(&format!("GET {path}"), "Host: x\r\n", "").rest();
        (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.into())
    }

    fn scrape(&self) -> String {
        self.get("/metrics").1
    }

    /// The value of the series of `name` that has `label`.
    pub fn value(&self, name: &str, label: &str) -> Option<f64> {
        let scrape = self.scrape();
        let is_it = |line: &&str| line.starts_with(&format!("{name}{{")) && line.contains(label);
        Some(scrape.lines().find(is_it)?.rsplit(' ').next()?.parse().unwrap())
    }

    /// A scrape is valid and documented, and has all that a fleet's rules, or the others, use.
    pub fn check_scrape(&self, home: &Home, of_fleet: bool) {
        let scrape = self.scrape();
        let file = File::open(home.file("scrape", &scrape)).unwrap();
        promtool(|it| it.args(["check", "metrics"]).stdin(file));
        let types = scrape.lines().filter(|line| line.starts_with("# TYPE")).collect::<String>();
        let served = metrics_in(&types);
        let [rules, manual] = ["examples/alerts.yml", "docs/metrics.md"]
            .map(|it| read_to_string(source(it)).unwrap());
        let (mut used, documented) = (metrics_in(&rules), metrics_in(&manual));
        used.retain(|name| name.starts_with("fanlog_fleet_") == of_fleet);
        assert!(used.is_subset(&served), "not served: {:?}", &used - &served);
        assert!(served.is_subset(&documented), "not documented: {:?}", &served - &documented);
    }
}

#[track_caller]
pub fn promtool(set_up: impl FnOnce(&mut Command) -> &mut Command) {
    let path = source("target/promtool/promtool");
    assert!(path.exists(), "{path:?} is missing; run the tests with scripts/test");
    let output = set_up(&mut Command::new(path)).output().unwrap();
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&said));
}

fn metrics_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    words.filter(|word| word.starts_with("fanlog_")).collect()
}

#[test]
fn the_alert_rules_are_valid_and_fire_only_when_they_should() {
    promtool(|it| it.args(["check", "rules"]).arg(source("examples/alerts.yml")));
    promtool(|it| it.args(["test", "rules"]).arg(source("tests/data/alerts-test.yml")));
}

#[test]
fn a_scrape_passes_promtool_is_documented_and_has_all_that_the_rules_use() {
    let day = Duration::from_hours(24);
    let mut world = World::with(Simulator::builder().stream_age(2 * day), 1);
    // These leave the slow cursor at risk.
    (0..2).for_each(|_| {
        _ = world.stream.put_at(SHARDS[0], SystemTime::now() - day * 9 / 10, None, "a").unwrap()
    });
    world.put(1);
    let processor = shell_handler("p", "exit 1") + "max_attempts = 1\non_exhausted = 'dead-letter'";
    world.file("fanlog.toml", format!("metrics_listen = '127.0.0.1:0'\n{processor}"));
    world.kinesis.inject(Fault::error("InternalFailure").operation("SubscribeToShard").times(1));
    let (_run, monitor) = Monitor::start(&world, "--config fanlog.toml");
    world.ok("consume --cursor slow --limit 1");
    until("dead letters", || monitor.value("fanlog_cursor_dead_letters", "\"p\"") == Some(3.0));
    assert_eq!(monitor.value("fanlog_ingest_records_total", "orders"), Some(3.0));
    assert_eq!(monitor.value("fanlog_cursor_lag_records", "slow"), Some(2.0));

    monitor.check_scrape(&world, false);
}

#[test]
fn the_series_of_an_ended_shard_and_a_deleted_cursor_disappear() {
    let mut world = World::new(1);
    world.home.env.insert("FANLOG_METRICS_LISTEN", "127.0.0.1:0".into());
    world.put(1);
    let (_run, monitor) = Monitor::start(&world, "");
    world.ok("consume --cursor doomed --limit 1");
    world.ok("consume --cursor idle --limit 1");
    let scrape = monitor.scrape();
    assert!(scrape.contains(SHARDS[0]) && scrape.contains("doomed"), "{scrape}");

    world.stream.split(SHARDS[0]).unwrap();
    until("the cursor to be free", || {
        world.start("cursor delete doomed --yes").finish().status.success()
    });
    until("the series to go", || {
        let scrape = monitor.scrape();
        scrape.contains(SHARDS[1]) && !scrape.contains(SHARDS[0]) && !scrape.contains("doomed")
    });
    assert_eq!(monitor.value("fanlog_cursor_delivered_records_total", "idle"), Some(1.0));
}

#[test]
fn a_shard_that_hangs_or_an_outage_fails_readiness_and_never_liveness() {
    let world = World::with(Simulator::builder().heartbeat(Duration::from_millis(100)), 2);
    world.kinesis.inject(Fault::hang().operation("SubscribeToShard").shard(SHARDS[1]));
    let (_run, monitor) = Monitor::start(&world, "--metrics-listen 127.0.0.1:0");
    let until_alive_and = |what: &str, condition: &dyn Fn() -> bool| {
        until(what, || {
            assert_eq!(monitor.get("/healthz").0, 200);
            condition()
        });
    };
    until_alive_and("the silence to show", &|| {
        assert_eq!(monitor.get("/readyz").0, 503);
        monitor.value("fanlog_ingest_silence_seconds", SHARDS[1]) > Some(1.0)
    });
    assert!(monitor.value("fanlog_ingest_lag_seconds", SHARDS[1]) > Some(1.0));
    world.kinesis.clear_faults();
    until_alive_and("readiness", &|| monitor.get("/readyz").0 == 200);

    world.kinesis.set_outage(true);
    until_alive_and("retries", &|| {
        world.status()["shards"][0]["trouble"]["attempts"].as_u64() > Some(1)
    });
    let (code, why) = monitor.get("/readyz");
    assert!(code == 503 && why.contains("retrying"), "{why}");
    assert_eq!(monitor.value("fanlog_ready", ""), Some(0.0));
    world.kinesis.set_outage(false);
    until_alive_and("readiness again", &|| monitor.get("/readyz").0 == 200);
}

#[test]
fn a_metrics_address_that_is_taken_is_refused_before_anything_is_made() {
    let world = World::new(1);
    let taken = world.kinesis.endpoint_url().trim_start_matches("http://");
    let run = world.start(&format!("run --stream orders --metrics-listen {taken}"));
    run.finish().failed(&[taken, "--metrics-listen"]);
    assert!(!world.dir.exists());
}

#[test]
fn small_fetches_count_each_record_once() {
    let mut world = World::new(1);
    world.put(100);
    let (_run, monitor) = Monitor::start(&world, "--metrics-listen 127.0.0.1:0");
    world.await_records(100);
    world.ok("consume --cursor a --limit 10");
    let count = |what| monitor.value(&format!("fanlog_cursor_{what}_records_total"), "\"a\"");
    assert_eq!([count("delivered"), count("returned")], [Some(10.0), Some(0.0)]);
}

#[test]
fn a_probe_is_answered_while_idle_connections_still_wait_for_their_timeout() {
    let world = World::new(1);
    let (_run, monitor) = Monitor::start(&world, "--metrics-listen 127.0.0.1:0");
    let mut idle = Vec::from_iter((0..200).map(|_| monitor.0.connect()));
    assert_eq!(monitor.get("/healthz").0, 200);
    // Had the probe waited its turn, this one would have timed out before it.
    assert!(idle[127].send("GET /healthz", "Host: x\r\n", "").rest().contains("200 OK"));
}
