//! Handlers that speak KCL's MultiLang protocol.

use std::collections::HashSet;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::isolation::shell_handler;
use super::{Process, World, source, until};

const SHARD: &str = "shardId-000000000000";

fn configure(world: &mut World, command: &[&str], more: &str) {
    world.home.use_test_tools();
    world.file(
        "fanlog.toml",
        format!("[processor.p]\nkcl = {command:?}\nfirst_backoff = '10ms'\n{more}"),
    );
}

/// Runs `kcl_scripted.py` on these records.
fn scripted(mode: &str, more: &str, texts: &[&'static str]) -> (World, Process) {
    let mut world = World::new(1);
    texts.iter().for_each(|text| _ = world.stream.put("key", *text).unwrap());
    configure(
        &mut world,
        &["python3", source("tests/peers/kcl_scripted.py").to_str().unwrap(), mode],
        more,
    );
    let run = world.run("--config fanlog.toml --max-disk 32MiB");
    (world, run)
}

fn await_handled(world: &World, count: usize) -> Vec<String> {
    until("the handler's records", || world.lines("handled").len() >= count);
    world.lines("handled")
}

fn lag(world: &World) -> Value {
    world.status()["cursors"][0]["lag_records"].clone()
}

fn a_real_handler_survives_a_crash_an_aggregate_and_a_split(command: &[&str]) {
    let mut world = World::new(1);
    world.put(25);
    world.put_aggregate(SHARD, 100);
    world.stream.split(SHARD).unwrap();
    world.put(50);
    let crash_at = world.sent[75].clone();
    world.home.env.extend([("OUT", "out".into()), ("CRASH_AT", crash_at)]);
    world.file("out", "");
    configure(&mut world, command, "max_batch_records = 10");

    let run = world.run("--config fanlog.toml");
    let records = || world.lines("out").into_iter().filter(|line| line.starts_with("key-"));
    until("every record", || records().collect::<HashSet<_>>().len() == world.sent.len());
    run.stop();

    let (lines, mut seen) = (world.lines("out"), HashSet::new());
    world.check(&records().filter(|line| seen.insert(line.clone())).collect::<Vec<_>>());
    assert!(records().count() < world.sent.len() + 10, "more than the crashed batch came again");
    let at = |line: &str| lines.iter().position(|it| it == line).unwrap();
    assert!(at("crash") < at(&world.sent[75]));
    assert!(world.sent[125..].iter().all(|child| at(child) > at(&format!("ended {SHARD}"))));
    assert_eq!(lines.iter().filter(|line| line.starts_with("shutdown")).count(), 2);
    assert_eq!(lag(&world), 0);
}

#[test]
fn amazon_kclpy_runs_unchanged() {
    let handler = source("tests/peers/kcl_handler.py");
    a_real_handler_survives_a_crash_an_aggregate_and_a_split(&[
        "python3",
        handler.to_str().unwrap(),
    ]);
}

#[test]
fn an_exception_that_amazon_kclpy_swallows_fails_the_call() {
    let mut world = World::new(1);
    world.put(300);
    let handler = source("tests/peers/kcl_handler.py");
    let env = format!("env = {{ OUT = 'out', RAISE = '', CRASH_AT = {:?} }}", world.sent[110]);
    let command = ["python3", handler.to_str().unwrap()];
    configure(&mut world, &command, &format!("max_batch_records = 100\n{env}"));
    world.file("out", "");
    let run = world.run("--config fanlog.toml");
    until("the last record", || world.lines("out").contains(&world.sent[299]));
    assert_eq!(world.status()["processors"][0]["failures"], 1);
    assert!(run.stop().stderr.contains("'amount'"));
    let (mut got, mut seen) = (world.lines("out"), HashSet::new());
    got.retain(|line| line.starts_with("key-") && seen.insert(line.clone()));
    world.check(&got);
}

#[test]
fn a_child_has_its_own_variables_and_no_secret_of_anothers() {
    let mut world = World::new(1);
    world.put(1);
    let names = ["HOOK_TOKEN", "DB_PASSWORD", "BOTH", "UNNAMED"];
    world.home.env.extend(names.map(|name| (name, format!("{name}'s value"))));
    let [a, b] =
        ["a", "b"].map(|it| shell_handler(it, &format!("env >{it}.new; mv {it}.new {it}")));
    let hook = format!("[processor.hook]\nwebhook = {:?}", world.kinesis.endpoint_url());
    world.file(
        "fanlog.toml",
        format!(
            "{a}env = {{ PASSWORD = '${{DB_PASSWORD}}', X = '${{BOTH}}' }}\n{b}\
             {hook}\nheaders = {{ A = '${{HOOK_TOKEN}}', B = '${{BOTH}}' }}"
        ),
    );
    let _run = world.run("--config fanlog.toml");
    let seen = |child: &str| {
        until("the child's environment", || !world.lines(child).is_empty());
        let env = world.lines(child).join("\n");
        (names.map(|name| env.contains(&format!("{name}'s value"))), env)
    };
    assert_eq!(
        [seen("a").0, seen("b").0],
        [[false, true, true, true], [false, false, false, true]]
    );
    assert!(seen("a").1.lines().any(|line| line == "PASSWORD=DB_PASSWORD's value"));
}

#[test]
fn aws_kcl_for_node_runs_unchanged() {
    let handler = source("tests/peers/kcl_handler.js");
    a_real_handler_survives_a_crash_an_aggregate_and_a_split(&["node", handler.to_str().unwrap()]);
}

/// A message with its values made alike, except those that the protocol fixes.
fn shape(message: &Value) -> Value {
    match message {
        Value::Array(records) => shape(&records[0]),
        Value::Object(members) => {
            let fixed = |key: &str| ["action", "error"].contains(&key);
            members
                .iter()
                .map(|(key, it)| (key.clone(), if fixed(key) { it.clone() } else { shape(it) }))
                .collect()
        }
        Value::String(text) if text != "TRIM_HORIZON" => json!("text"),
        Value::Number(number) => json!(number.is_u64()),
        other => other.clone(),
    }
}

#[test]
fn the_child_hears_what_the_java_daemon_says() {
    for (sample, ends) in
        [("kcl-multilang-shard-ends.txt", true), ("kcl-multilang-shutdown.txt", false)]
    {
        let (world, run) = scripted("sample", "", &["hello"]);
        await_handled(&world, 1);
        if ends {
            world.stream.split(SHARD).unwrap();
            until("the end", || world.lines("heard").len() == 6);
        }
        run.stop();
        let sample = std::fs::read_to_string(source("tests/data").join(sample)).unwrap();
        let said = sample.lines().filter_map(|line| line.strip_prefix("to child:"));
        let said: Vec<_> =
            said.filter_map(|json| Some(shape(&serde_json::from_str(json).ok()?))).collect();
        let heard = world
            .lines("heard")
            .into_iter()
            .map(|json| shape(&serde_json::from_str(&json).unwrap()));
        assert_eq!(heard.collect::<Vec<_>>(), said);
    }
}

#[test]
fn stray_output_breaks_nothing_and_reaches_the_log_as_text() {
    let (world, run) = scripted("noisy", "max_batch_records = 1", &["a", "b", "c"]);
    assert_eq!(await_handled(&world, 3), ["a", "b", "c"]);
    let log = run.stop().stderr;
    assert!(
        log.contains("stderr: a warning") && log.contains("[2Jhello") && !log.contains('\u{1b}')
    );
    assert_eq!(world.lines("handled").len(), 3);
}

#[test]
fn a_child_that_hangs_starts_again_from_its_checkpoint() {
    let (world, _run) =
        scripted("hang", "max_batch_records = 1\ntimeout = '5s'", &["first", "second", "third"]);
    assert_eq!(await_handled(&world, 4), ["first", "second", "second", "third"]);
}

#[test]
fn a_wrong_status_or_an_exit_between_calls_acknowledges_nothing() {
    for mode in ["confused", "quitter"] {
        let (world, _run) = scripted(mode, "", &["a"]);
        assert_eq!(await_handled(&world, 2), ["a", "a"]);
    }
}

#[test]
fn children_wait_until_the_parents_end_is_checkpointed() {
    let (world, _run) = scripted("forgetful", "", &["parent"]);
    let [child, _] = world.stream.split(SHARD).unwrap();
    world.stream.put_to(&child, Some("key"), "child").unwrap();
    assert_eq!(await_handled(&world, 3), ["parent", "parent", "child"]);
}

#[test]
fn a_record_that_kills_its_child_is_isolated_set_aside_and_redriven() {
    let rules = "max_attempts = 2\nbisect = true\non_exhausted = 'dead-letter'";
    let (world, run) = scripted("poison", rules, &["a", "b", "poison", "c"]);
    until("the last record", || world.lines("handled").ends_with(&["c".into()]));
    assert_eq!(world.ok("dead-letters list --cursor p --json").data(), ["poison"]);
    world.file("fixed", "");
    world.ok("dead-letters redrive --cursor p");
    assert!(world.lines("handled").ends_with(&["a", "b", "c", "poison"].map(String::from)));
    assert_eq!(lag(&world), 4, "the redrive's checkpoint moves no cursor");
    run.stop();
    assert_eq!(lag(&world), 0);
}

#[test]
fn the_cursor_passes_a_skipped_record_that_no_checkpoint_is_owed_before() {
    let (world, _run) = scripted("poison", "max_attempts = 1\non_exhausted = 'skip'", &["poison"]);
    world.await_records(1);
    until("the cursor to pass it", || lag(&world) == 0);
}

#[test]
fn a_checkpoint_between_calls_does_not_count_for_the_next() {
    let (world, run) = scripted("late", "", &["a"]);
    until("the late checkpoint", || run.stderr().contains("stdout: sent"));
    world.stream.put("key", "b").unwrap();
    await_handled(&world, 2);
    assert_eq!(lag(&world), 1);
}

#[test]
fn a_handler_that_never_checkpoints_is_fed_more_than_the_log_holds() {
    let (mut world, run) = scripted("lazy", "", &[]);
    world.put_padded(480, 100_000);
    assert_eq!(await_handled(&world, 480).len(), 480);
    let status = world.status();
    assert!(status["cursors"][0]["missing_records"].as_u64() > Some(0), "{status}");
    assert_eq!(lag(&world), 480);
    run.stop();
    assert_eq!(lag(&world), 0);
}

#[test]
fn no_child_or_grandchild_outlives_us() {
    for killed in [true, false] {
        let (world, run) = scripted("parent", "shutdown_grace = '100ms'", &["a"]);
        until("the child", || world.lines("pids").len() == 2);
        let is_alive = |pid: &String| {
            std::fs::read_to_string(format!("/proc/{pid}/stat"))
                .is_ok_and(|stat| !stat.contains(") Z "))
        };
        assert!(world.lines("pids").iter().all(is_alive));
        _ = if killed { run.kill() } else { run.stop() };
        until("both to be gone", || !world.lines("pids").iter().any(is_alive));
    }
}

#[test]
fn the_daemons_properties_file_is_enough() {
    let mut world = World::new(1);
    world.put(5);
    world.home.use_test_tools();
    let dynamo = crate::dynamo::Dynamo::start();
    let properties = std::fs::read_to_string(source("tests/data/kcl-daemon.properties")).unwrap();
    let properties = properties.replace("http://127.0.0.1:5000", &dynamo.main.url());
    world.file(
        "app.properties",
        properties.replace("http://127.0.0.1:4580", world.kinesis.endpoint_url()),
    );
    let script = format!("#!/bin/sh\npython3 {:?} sample\n", source("tests/peers/kcl_scripted.py"));
    std::fs::set_permissions(world.file("processor.py", script), PermissionsExt::from_mode(0o755))
        .unwrap();
    // The file's endpoint wins over one that would refuse.
    let other = World::new(1);
    world.home.env.insert("AWS_ENDPOINT_URL", other.kinesis.endpoint_url().into());

    let run = world.start("run --kcl-properties app.properties");
    world.check(&await_handled(&world, 5));
    assert_eq!(world.status()["processors"][0]["name"], "billing");
    let log = run.stop().stderr;
    let unused = log.lines().find(|line| line.contains("no meaning here")).unwrap();
    assert!(unused.contains("metricsLevel") && !unused.contains("streamName"), "{unused}");
    assert!(other.kinesis.calls().is_empty());
}

#[test]
fn each_librarys_way_to_checkpoint_and_to_end_a_shard_passes_two_reshards() {
    for mode in ["dotnet", "word", "kcl1"] {
        let (world, run) = scripted(mode, "", &["a"]);
        let mut shard = SHARD.to_owned();
        for (count, text) in [(1, "b"), (2, "c")] {
            until("a record", || {
                world.lines("handled").iter().collect::<HashSet<_>>().len() == count
            });
            [shard, _] = world.stream.split(&shard).unwrap();
            world.stream.put_to(&shard, Some("key"), text).unwrap();
        }
        until("the last record", || world.lines("handled").contains(&"c".into()));
        // A child of KCL 1's dies at the first shard's end, and at no later one.
        let failures = u64::from(mode == "kcl1");
        assert_eq!(world.status()["processors"][0]["failures"], failures, "{mode}");
        run.stop();
        assert_eq!(world.lines("handled").len() as u64, 3 + failures, "{mode}");
        assert!(!world.lines("heard").concat().contains("Exception"), "{mode}");
    }
}

#[test]
fn a_checkpoint_with_no_sub_sequence_is_taken_after_a_restart_inside_an_aggregate() {
    let mut world = World::new(1);
    world.put_aggregate(SHARD, 30);
    let script = source("tests/peers/kcl_scripted.py");
    configure(&mut world, &["python3", script.to_str().unwrap(), "number"], "");
    let run = world.run("");
    world.ok("consume --cursor p --limit 10");
    run.stop();
    let run = world.run("--config fanlog.toml");
    assert_eq!(await_handled(&world, 20), world.sent[10..]);
    run.stop();
    let heard = world.lines("heard").concat();
    assert!(
        heard.contains(r#""subSequenceNumber":null,"error":null"#) && !heard.contains("Exception")
    );
}

#[test]
fn the_timeout_is_for_each_message_and_a_child_has_the_grace_to_exit() {
    let texts = ["a", "b", "c", "d", "e", "f"];
    let (world, run) = scripted("slow", "timeout = '4s'\nbatch_window = '1s'", &texts);
    assert_eq!(await_handled(&world, 6), texts);
    assert_eq!(world.status()["processors"][0]["failures"], 0);
    run.stop();
    assert_eq!(world.lines("exited").len(), 1);
}

#[test]
fn a_record_that_kills_the_child_is_isolated_and_set_aside() {
    let (world, run) = scripted("poison", "", &["a", "b", "poison", "c", "d"]);
    until("a stall", || world.status()["processors"][0]["stalls"][0]["records"].as_u64() > Some(0));
    let found = world.ok("dead-letters isolate --cursor p --json").records().remove(0);
    let number = found["sequence_number"].as_str().unwrap();
    let words = format!("dead-letters set-aside --cursor p --shard 0 --sequence {number} --json");
    assert_eq!(world.ok(&words).data(), ["poison"]);
    until("the rest", || world.lines("handled").ends_with(&["c".into(), "d".into()]));
    world.start(&words).finish().failed(&["not stuck"]);
    run.stop();
    assert_eq!(lag(&world), 0);
}

#[test]
fn a_seek_starts_a_new_child_at_the_target() {
    let (world, _run) = scripted("sample", "", &["a", "b", "c"]);
    until("a checkpoint", || world.lines("handled").len() == 3 && lag(&world) == 0);
    let second = world.ok("read").records()[1]["sequence_number"].clone();
    world.ok(&format!("cursor seek p --shard 0 --to {} --yes", second.as_str().unwrap()));
    assert_eq!(await_handled(&world, 5), ["a", "b", "c", "b", "c"]);
    assert_eq!(world.lines("heard").iter().filter(|line| line.contains("initialize")).count(), 2);
}
