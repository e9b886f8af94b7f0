//! Tumbling windows.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use fanlog::sim::Simulator;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::fleet_commands::{FLEET, await_share, fleet, machine};
use super::webhooks::{configure, serve, texts};
use super::{World, source, until};

const SHARD: &str = "shardId-000000000000";
const HOUR: Duration = Duration::from_secs(3600);

fn world(shards: usize) -> World {
    World::with(Simulator::builder().heartbeat(Duration::from_millis(200)), shards)
}

/// A webhook whose state is all the records that it has had in the window.
#[derive(Clone, Default)]
struct Totals {
    /// Each final call that has succeeded.
    finals: Arc<Mutex<Vec<Value>>>,
    /// The records that it has put in a state.
    taken: Arc<AtomicUsize>,
    url: String,
}

impl Totals {
    /// `interfere` can give another reply.
    fn serve(
        world: &World,
        interfere: impl Fn(&Value) -> Option<(u16, Value)> + Send + Sync + 'static,
    ) -> Self {
        let totals = Self::default();
        let Self { finals, taken, .. } = totals.clone();
        let (url, _) = serve(world, move |event| {
            if let Some((status, reply)) = interfere(event) {
                return (status, reply.to_string());
            }
            if event["isFinalInvokeForWindow"] == true {
                finals.lock().push(event.clone());
                return (200, String::new());
            }
            taken.fetch_add(texts(event).len(), Relaxed);
            (200, json!({"state": {"seen": ([seen(event), texts(event)].concat())}}).to_string())
        });
        Self { url, ..totals }
    }

    fn results(&self) -> Vec<Vec<String>> {
        self.finals.lock().iter().map(seen).collect()
    }

    #[track_caller]
    fn await_taken(&self, count: usize) {
        until("the records to be in a state", || self.taken.load(Relaxed) >= count);
    }
}

fn seen(event: &Value) -> Vec<String> {
    serde_json::from_value(event["state"]["seen"].clone()).unwrap_or_default()
}

fn seconds(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()
}

/// Waits, if need be, so that a window of 15 minutes does not end during a test.
fn keep_clear_of_a_windows_end() {
    let left = 900 - jiff::Timestamp::now().as_second() as u64 % 900;
    if left < 40 {
        std::thread::sleep(Duration::from_secs(left + 1));
    }
}

#[test]
fn a_backlog_is_cut_by_arrival_and_a_quiet_shards_window_closes_by_itself() {
    let mut world = world(1);
    for count in [7, 12] {
        world.put(count);
        world.stream.age(HOUR);
    }
    let totals = Totals::serve(&world, |event| {
        let [start, end] = ["start", "end"].map(|it| seconds(&event["window"][it]));
        let arrivals = event["Records"].as_array().unwrap().iter();
        let mut arrivals =
            arrivals.map(|it| it["kinesis"]["approximateArrivalTimestamp"].as_f64().unwrap());
        assert!(
            start % 2 == 0
                && end == start + 2
                && arrivals.all(|it| (start..end).contains(&(it as i64)))
        );
        None
    });
    configure(&world, &totals.url, "tumbling_window = '2s'\nmax_batch_records = 5");
    let _run = world.run("--config fanlog.toml --from oldest");
    world.put(3);
    world.await_caught_up(22);

    world.check(&totals.results().concat());
    let mut last = totals.finals.lock().pop().unwrap();
    assert!(last["window"].take().is_object() && last["state"].take().is_object());
    let expected = json!({
        "Records": [], "window": null, "state": null, "shardId": SHARD, "eventSourceARN": world.stream.arn(),
        "isFinalInvokeForWindow": true, "isWindowTerminatedEarly": false,
    });
    assert_eq!(last, expected);
}

#[test]
fn a_pause_a_reload_and_a_kill_each_replay_the_window_and_a_shards_end_closes_it() {
    let mut world = world(1);
    let totals = Totals::serve(&world, |_| None);
    configure(&world, &totals.url, "tumbling_window = '15m'");
    keep_clear_of_a_windows_end();
    let run = world.run("--config fanlog.toml --from oldest");
    world.put(10);
    totals.await_taken(10);
    world.ok("cursor pause p");
    world.ok("cursor resume p");
    configure(&world, &totals.url, "tumbling_window = '15m'\nmax_batch_records = 3");
    world.ok("reload");
    totals.await_taken(20);
    assert_eq!(world.status()["cursors"][0]["lag_records"], 10);
    run.kill();

    let _run = world.run("--config fanlog.toml");
    world.stream.split(SHARD).unwrap();
    world.await_caught_up(10);
    assert_eq!(totals.results(), [world.sent.clone()]);
}

#[test]
fn a_handover_replays_the_window_on_the_other_worker() {
    let (mut world, dynamo) = fleet(2);
    let totals = Totals::serve(&world, |_| None);
    configure(&world, &totals.url, "tumbling_window = '15m'");
    keep_clear_of_a_windows_end();
    let flags =
        format!("{FLEET} --from oldest --config {}/fanlog.toml", world.folder.path().display());
    let _run = world.run(&flags);
    world.put(40);
    totals.await_taken(40);
    let other = machine(&world, dynamo.main);
    let _other_run = other.run(&flags);
    await_share(&other, 2, 1);
    world.stream.merge(SHARD, "shardId-000000000001").unwrap();
    until("both results", || totals.results().len() == 2);
    world.check(&totals.results().concat());
    assert!(totals.taken.load(Relaxed) > 40);
}

#[test]
fn failures_keep_the_state_and_count_no_record_twice() {
    let mut world = world(1);
    world.put(6);
    world.stream.put("key", "poison").unwrap();
    world.put(6);
    world.stream.age(HOUR);
    let (calls, final_has_failed) = (AtomicUsize::new(0), AtomicBool::new(false));
    let totals = Totals::serve(&world, move |event| {
        let poison = texts(event).iter().position(|text| text == "poison");
        match (calls.fetch_add(1, Relaxed), poison) {
            (1, _) => Some((500, json!({}))),
            (_, Some(at)) => {
                let failure =
                    json!({"itemIdentifier": event["Records"][at]["kinesis"]["sequenceNumber"]});
                Some((200, json!({"state": {"seen": ["wrong"]}, "batchItemFailures": [failure]})))
            }
            _ if event["isFinalInvokeForWindow"] == true
                && !final_has_failed.swap(true, Relaxed) =>
            {
                Some((500, json!({})))
            }
            _ => None,
        }
    });
    let rules = "max_batch_records = 4\nmax_attempts = 3\non_exhausted = 'dead-letter'";
    configure(&world, &totals.url, &format!("tumbling_window = '15m'\n{rules}"));
    let _run = world.run("--config fanlog.toml --from oldest");
    world.await_caught_up(13);
    world.check(&totals.results().concat());
    assert_eq!(totals.taken.load(Relaxed), 12);
    assert_eq!(world.ok("dead-letters list --cursor p --json").data(), ["poison"]);
}

#[test]
fn a_state_of_over_a_megabyte_ends_its_window_early_and_a_replay_gives_its_results() {
    let mut world = world(1);
    world.put_padded(5, 400_000);
    world.stream.age(HOUR);
    let totals = Totals::serve(&world, |_| None);
    configure(&world, &totals.url, "tumbling_window = '15m'\nmax_batch_records = 1");
    let _run = world.run("--config fanlog.toml --from oldest");
    world.await_caught_up(5);
    world.check(&totals.results().concat());
    let finals = std::mem::take(&mut *totals.finals.lock());
    assert!(finals.iter().any(|it| it["isWindowTerminatedEarly"] == true && seen(it).len() == 3));

    let now = jiff::Timestamp::now().as_second();
    world.ok(&format!("replay p --since {} --until {}", now - 7200, now - 1800));
    world.check(&totals.results().concat());
}

#[test]
fn a_stop_does_not_wait_for_a_window_that_will_be_replayed() {
    let mut world = world(1);
    world.put_padded(4, 600_000);
    let is_stopping = Arc::new(AtomicBool::new(false));
    let (in_call, may_answer) = (Arc::new(AtomicBool::new(false)), is_stopping.clone());
    let has_begun = in_call.clone();
    // The first half of a split call ends after the stop, with a state that needs a final call.
    let totals = Totals::serve(&world, move |event| {
        if texts(event).len() == 4 {
            return Some((413, json!({})));
        }
        in_call.store(true, Relaxed);
        until("the stop", || may_answer.load(Relaxed));
        None
    });
    configure(
        &world,
        &totals.url,
        "tumbling_window = '15m'\nmax_batch_records = 4\nbatch_window = '1m'",
    );
    keep_clear_of_a_windows_end();
    let mut run = world.run("--config fanlog.toml --from oldest");
    until("the first half", || has_begun.load(Relaxed));
    run.send(rustix::process::Signal::TERM);
    run.await_stopping();
    is_stopping.store(true, Relaxed);
    let log = run.finish().ok().stderr;
    assert!(!log.contains("cut short"), "{log}");
}

#[test]
fn a_state_without_a_window_fails_with_advice_and_so_does_a_window_without_a_state() {
    let cases = [
        ("", json!({"state": {}}), "set tumbling_window"),
        ("tumbling_window = '1m'", json!({}), "no state object"),
    ];
    for (setting, reply, advice) in cases {
        let mut world = world(1);
        let totals = Totals::serve(&world, move |_| Some((200, reply.clone())));
        configure(&world, &totals.url, setting);
        world.put(1);
        let _run = world.run("--config fanlog.toml --from oldest");
        until("the advice", || world.status().to_string().contains(advice));
        assert_eq!(world.status()["cursors"][0]["lag_records"], 1);
    }
}

#[test]
fn windows_that_cannot_work_are_refused_with_their_line() {
    let world = World::new(1);
    for (window, more, words) in [
        ("16m", "function = 'f'", "at most 15m"),
        ("1500ms", "function = 'f'", "whole seconds"),
        ("1m", "function = 'f'\nparallelism = 2", "a parallelism of 1"),
        ("1m", "kcl = ['sh']", "without lambda, function or webhook"),
    ] {
        world.file("fanlog.toml", format!("[processor.p]\ntumbling_window = '{window}'\n{more}"));
        world.start("run --stream orders --config fanlog.toml").finish().failed(&["line 2", words]);
    }
}

#[test]
fn a_powertools_function_runs_unchanged_across_a_crash_and_a_reshard() {
    let mut world = world(4);
    world.home.use_test_tools();
    world.file("app.py", std::fs::read(source("tests/peers/lambda_windowed.py")).unwrap());
    let command = "lambda = ['python3', '-m', 'awslambdaric', 'app.handler']";
    world.file(
        "fanlog.toml",
        format!("[processor.p]\n{command}\ntumbling_window = '15m'\nmax_batch_records = 5"),
    );
    keep_clear_of_a_windows_end();
    world.put(100);
    world.stream.put_to(SHARD, Some("hold"), "hold").unwrap();
    world.sent.push("hold".into());
    let hold = world.file("hold", "");
    let run = world.run("--config fanlog.toml --from oldest");
    until("a window that is half done", || hold.with_file_name("holding").exists());
    run.kill();

    std::fs::remove_file(hold).unwrap();
    let run = world.run("--config fanlog.toml");
    world.stream.update_shard_count(2).unwrap();
    world.put(60);
    world.stream.update_shard_count(1).unwrap();
    world.await_caught_up(161);
    let totals = world.lines("totals").into_iter();
    world.check(&Vec::from_iter(
        totals.flat_map(|it| serde_json::from_str::<Vec<String>>(&it).unwrap()),
    ));

    let log = run.stop().stderr;
    let objects =
        Vec::from_iter(log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()));
    let counts = objects
        .iter()
        .filter(|it| it["_aws"].is_object())
        .map(|it| it["Records"][0].as_f64().unwrap());
    assert_eq!(counts.sum::<f64>(), 161.0);
    let logged = objects.iter().find(|it| it["message"] == "totalled").unwrap();
    assert_eq!(
        (&logged["function_name"], &logged["padding"]),
        (&json!("p"), &json!(".".repeat(5000)))
    );
}
