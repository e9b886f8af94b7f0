//! Filters, and CloudWatch Logs' events as records, for every kind of reader.

use serde_json::{Value, json};

use super::http::{Api, gzip};
use super::webhooks::{configure, serve, texts};
use super::{World, source, until};

const SHARD: &str = "shardId-000000000000";
const LARGE: &str = r#"{"data":{"n":[{"numeric":[">",6]}]}}"#;

fn put_numbers(world: &World, numbers: std::ops::Range<u32>) {
    numbers.for_each(|n| _ = world.stream.put("key", json!({ "n": n }).to_string()).unwrap());
}

fn envelope(kind: &str, messages: &[&str]) -> Vec<u8> {
    let event = |message| json!({"id": "1".repeat(56), "timestamp": 1, "message": message});
    let events = Vec::from_iter(messages.iter().map(event));
    let json = json!({"messageType": kind, "owner": "1", "logGroup": "/app", "logStream": "s",
        "subscriptionFilters": ["all"], "policyLevel": "ACCOUNT_LEVEL_POLICY", "logEvents": events});
    gzip(json.to_string())
}

fn put_events(world: &World, messages: &[&str]) {
    world.stream.put("key", envelope("DATA_MESSAGE", messages)).unwrap();
}

fn messages(events: impl IntoIterator<Item = String>) -> Vec<String> {
    let message = |it: String| serde_json::from_str::<Value>(&it).unwrap()["message"].clone();
    events.into_iter().map(|it| message(it).as_str().unwrap().into()).collect()
}

#[test]
fn a_processor_gets_full_calls_of_what_matches_and_its_cursor_passes_the_rest() {
    let mut world = World::new(1);
    (0..5).for_each(|_| put_numbers(&world, 0..9));
    world.put_aggregate(SHARD, 20);
    world.put(100);
    let (url, requests) = serve(&world, |_| (200, String::new()));
    let filters = format!(r#"filters = ['{LARGE}', '{{"partitionKey":["key-3"]}}']"#);
    configure(&world, &url, &format!("{filters}\nmax_batch_records = 10\nbatch_window = '1s'"));
    let _run = world.run("--config fanlog.toml");
    world.await_caught_up(146);
    let calls = Vec::from_iter(requests.lock().iter().map(|(_, event)| texts(event)));
    world.sent.retain(|it| it.starts_with("key-3 "));
    assert_eq!(calls[0], [r#"{"n":7}"#, r#"{"n":8}"#].repeat(5));
    assert_eq!(calls[1..].concat(), world.sent);

    put_numbers(&world, 0..5);
    world.await_caught_up(151);
    let filtered = 165 + 5 - calls.concat().len();
    assert_eq!(world.status()["cursors"][0]["filtered_records"], filtered);
}

fn run_kcl(world: &mut World, mode: &str, more: &str) -> super::Process {
    world.home.use_test_tools();
    let kcl = json!(["python3", source("tests/peers/kcl_scripted.py"), mode]);
    world.file("fanlog.toml", format!("[processor.p]\nkcl = {kcl}\n{more}"));
    world.run("--config fanlog.toml")
}

#[test]
fn a_kcl_handler_that_checkpoints_between_calls_or_only_when_stopped_lets_the_cursor_move_on() {
    for (mode, more) in [("late", "empty_calls = '100ms'"), ("lazy", "timeout = '10s'")] {
        let mut world = World::new(1);
        put_numbers(&world, 5..8);
        put_numbers(&world, 0..3);
        let _run = run_kcl(&mut world, mode, &format!("filters = ['{LARGE}']\n{more}"));
        world.await_caught_up(6);
        put_numbers(&world, 0..3);
        world.await_caught_up(9);
        assert_eq!(world.lines("handled"), [r#"{"n":7}"#]);
    }
}

#[test]
fn a_kcl_handler_finishes_a_shard_whose_last_envelope_was_half_done() {
    let mut world = World::new(1);
    put_events(&world, &["a", "b", "c"]);
    world.stream.split(SHARD).unwrap();
    put_events(&world, &["d"]);
    let run = world.run("");
    world.await_records(2);
    run.stop();
    world.ok("consume --cursor p --decode cloudwatch-logs --limit 2");
    let _run = run_kcl(&mut world, "lazy", "decode = 'gzip'");
    until("both envelopes", || world.lines("handled").len() >= 2);
    assert!(world.lines("handled")[1].contains(r#""message":"d""#));
}

#[test]
fn a_position_at_an_envelopes_first_event_is_before_all_of_them() {
    let world = World::new(1);
    put_events(&world, &["a", "b", "c"]);
    let run = world.run("");
    world.await_records(1);
    run.stop();
    world.ok("consume --cursor a --decode cloudwatch-logs --limit 1");
    let export = world.ok("cursor export a").stdout;
    assert!(export.contains("AFTER_SEQUENCE_NUMBER"), "{export}");
    world.file("at.json", export.replace("AFTER_SEQUENCE_NUMBER", "AT_SEQUENCE_NUMBER"));
    world.ok("cursor import b at.json --yes");
    let read = world.ok("consume --cursor b --decode cloudwatch-logs").data();
    assert_eq!(messages(read), ["a", "b", "c"]);
}

#[test]
fn the_commands_filter_after_decoding_and_stop_at_what_does_not_decode() {
    let world = World::new(1);
    for n in 0..10 {
        world.stream.put("key", gzip(json!({ "n": n }).to_string())).unwrap();
    }
    world.stream.put("key", "plain").unwrap();
    let _run = world.run("");
    world.await_records(11);
    let start =
        |words: &str| world.start(&format!("{words} --decode gzip --filter {LARGE}")).finish();
    assert_eq!(start("read").failed(&["not valid gzip"]).data().len(), 3);
    assert_eq!(start("consume --cursor a --limit 1").ok().data(), [r#"{"n":7}"#]);
    let rest = start("consume --cursor a").failed(&["not valid gzip"]);
    assert_eq!(rest.data(), [r#"{"n":8}"#, r#"{"n":9}"#]);
}

#[test]
fn clients_that_share_a_cursor_must_pull_with_the_same_filters() {
    let world = World::new(1);
    put_numbers(&world, 0..9);
    let (_run, api) = Api::start(&world);
    world.await_records(9);
    let batch = api.fetch(json!({"filters": [LARGE], "max_records": 1}));
    assert_eq!(batch.data(), [r#"{"n":7}"#]);
    api.post("cursors/a/fetch", json!({})).refused(409, "options_differ");
    api.post("cursors/a/fetch", json!({"filters": [{"n": [1]}]})).refused(400, "invalid_input");
    api.settle(&batch, "ack", json!({})).is(204);
    let pattern: Value = serde_json::from_str(LARGE).unwrap();
    assert_eq!(api.fetch(json!({"filters": [pattern]})).data(), [r#"{"n":8}"#]);
}

#[test]
fn a_bad_pattern_is_refused_at_start_with_its_line_and_place() {
    let world = World::new(1);
    let filters = format!("filters = [\n'{LARGE}',\n'{{\"data\":{{\"a\":{{\"b\":1}}}}}}',\n]");
    world.file("fanlog.toml", format!("[processor.p]\nfunction = 'f'\n{filters}"));
    let refused = world.start("run --stream orders --config fanlog.toml").finish();
    refused.failed(&["line 5", "at data.a.b: expected a list"]);
}

#[test]
fn log_events_are_filtered_bisected_dead_lettered_and_redriven_one_by_one() {
    let world = World::new(1);
    world.stream.put("key", envelope("CONTROL_MESSAGE", &["CWL CONTROL MESSAGE"])).unwrap();
    put_events(&world, &["a", "DEBUG x", "bad", "b"]);
    world.stream.put("key", gzip("{}")).unwrap();
    put_events(&world, &["c"]);
    let fixed = world.folder.path().join("fixed");
    let fails =
        move |event: &Value| messages(texts(event)).contains(&"bad".into()) && !fixed.exists();
    let (url, requests) = serve(&world, move |event| match fails(event) {
        true => (500, String::new()),
        false => (200, String::new()),
    });
    let filter =
        r#"{"data":{"logGroup":["/app"],"message":[{"anything-but":{"prefix":"DEBUG"}}]}}"#;
    let rules = "max_attempts = 1\nbisect = true\non_exhausted = 'dead-letter'";
    configure(
        &world,
        &url,
        &format!("decode = 'cloudwatch-logs'\nfilters = ['{filter}']\n{rules}"),
    );
    let _run = world.run("--config fanlog.toml");
    world.await_caught_up(4);

    let calls =
        || Vec::from_iter(requests.lock().drain(..).map(|(_, event)| messages(texts(&event))));
    assert_eq!(
        Vec::from_iter(calls().into_iter().filter(|it| !it.contains(&"bad".into()))).concat(),
        ["a", "b", "c"]
    );
    let [event, other] = &world.ok("dead-letters list --cursor p --json").records()[..] else {
        panic!()
    };
    let data = json!({"owner": "1", "logGroup": "/app", "logStream": "s", "id": "1".repeat(56), "timestamp": 1, "message": "bad"});
    assert_eq!(serde_json::from_str::<Value>(event["data"].as_str().unwrap()).unwrap(), data);
    assert_eq!(event["sub_sequence_number"], 3);
    assert!(
        other["error"].to_string().contains("not from CloudWatch Logs: missing field"),
        "{other}"
    );

    world.file("fixed", "");
    let redriven = world.start("dead-letters redrive --cursor p").finish();
    assert_eq!(
        (redriven.stdout.as_str(), calls().concat()),
        ("Redriven: 1 of 2.\n", vec!["bad".into()])
    );
}

#[test]
fn an_envelope_that_was_too_large_is_redriven_as_its_events() {
    let world = World::new(1);
    put_events(&world, &["a", "b", "c"]);
    let (url, requests) = serve(&world, |_| (200, String::new()));
    let rules = "decode = 'cloudwatch-logs'\non_exhausted = 'dead-letter'\nmax_batch_records = 2";
    configure(&world, &url, &format!("{rules}\nmax_decoded_bytes = 100"));
    let run = world.run("--config fanlog.toml");
    world.await_caught_up(1);
    run.stop();
    configure(&world, &url, rules);
    let _run = world.run("--config fanlog.toml");
    until("the redrive", || {
        world.start("dead-letters redrive --cursor p").finish().status.success()
    });
    let calls = Vec::from_iter(requests.lock().iter().map(|(_, event)| messages(texts(event))));
    assert_eq!(calls, [&["a", "b"][..], &["c"]]);
}

#[test]
fn a_cursor_resumes_inside_an_envelope_and_repeats_it_whole_under_another_decode() {
    let world = World::new(1);
    put_events(&world, &["a", "b", "c"]);
    put_events(&world, &["d", "e"]);
    put_events(&world, &["f", "g"]);
    let run = world.run("");
    world.await_records(3);
    run.stop();
    let consume = |words: &str| world.ok(&format!("consume --cursor a --decode {words}")).data();
    assert_eq!(messages(consume("cloudwatch-logs --limit 1")), ["a"]);
    assert_eq!(messages(consume("cloudwatch-logs --limit 3")), ["b", "c", "d"]);
    let [whole] = &consume("gzip --limit 1")[..] else { panic!() };
    assert!(whole.contains(r#""message":"e""#), "{whole}");
    assert_eq!(messages(consume("cloudwatch-logs")), ["f", "g"]);
    assert_eq!(
        messages(world.ok("read --decode cloudwatch-logs --limit 4").data()),
        ["a", "b", "c", "d"]
    );
}
