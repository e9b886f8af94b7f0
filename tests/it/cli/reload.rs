//! Changing a running daemon's configuration.

use rustix::process::Signal;
use serde_json::json;

use super::http::{Api, TOKEN};
use super::isolation::shell_handler;
use super::monitoring::Monitor;
use super::webhooks::{configure, serve, texts};
use super::{FANLOG, Process, World, until};

/// A processor that writes its child's process id to the file `name` at each call.
fn noting(name: &str) -> String {
    shell_handler(name, &format!("echo $$ >>{name}"))
}

fn await_calls(world: &World, names: &[&str], count: usize) {
    until("calls", || names.iter().all(|name| world.lines(name).len() >= count));
}

#[test]
fn sighup_starts_stops_and_restarts_only_the_processors_that_differ() {
    let mut world = World::new(1);
    world.file("fanlog.toml", ["same", "changed", "removed"].map(noting).concat());
    let mut run = world.run("--config fanlog.toml");
    world.put(1);
    await_calls(&world, &["same", "changed", "removed"], 1);

    world.file(
        "fanlog.toml",
        ["same", "new", "changed"].map(noting).concat() + "max_batch_records = 7",
    );
    let plan = world.ok("reload --dry-run --json").records().remove(0);
    let deeds = ["started", "restarted", "stopped"].map(|it| plan[it].clone());
    assert_eq!(deeds, [json!(["new"]), json!(["changed"]), json!(["removed"])]);
    assert!(
        world
            .ok("reload --dry-run")
            .stdout
            .contains("processor.changed.max_batch_records = 7, was")
    );
    assert!(world.lines("new").is_empty());

    run.send(Signal::HUP);
    until("the reload", || run.stderr().contains("reloaded"));
    await_calls(&world, &["new"], 1);
    world.put(1);
    await_calls(&world, &["same", "changed", "new"], 2);
    assert!(world.ok("reload").stdout.contains("Nothing has changed"));
    run.stop();

    let [same, changed, removed] = ["same", "changed", "removed"].map(|it| world.lines(it));
    assert_eq!([same.len(), changed.len(), removed.len()], [2, 2, 1]);
    assert!(same[0] == same[1] && changed[0] != changed[1]);
    let calls = world.kinesis.calls();
    assert_eq!(calls.iter().filter(|it| it.operation() == "SubscribeToShard").count(), 1);
}

#[test]
fn a_removed_processor_finishes_its_call_and_keeps_its_place() {
    let mut world = World::new(1);
    let slow = shell_handler("p", "echo >>began; until [ -e go ]; do sleep 0.05; done");
    world.file("fanlog.toml", slow);
    let run = world.run("--config fanlog.toml");
    world.put(1);
    await_calls(&world, &["began"], 1);
    world.file("fanlog.toml", "");
    let reload = world.start("reload");
    run.await_stopping();
    world.file("go", "");
    assert!(reload.finish().ok().stdout.contains("Stopped: p."));
    world.await_free_cursors();
    assert_eq!(world.status()["cursors"][0]["lag_records"], 0);
}

#[test]
fn a_bad_file_changes_nothing_and_a_setting_that_needs_a_restart_is_named() {
    let mut world = World::new(1);
    let good = format!("data_dir = 'data'\n{}", noting("p"));
    world.file("fanlog.toml", &good);
    let (_run, monitor) =
        Monitor::start(&world, "--config fanlog.toml --metrics-listen 127.0.0.1:0");
    let status = |world: &World| {
        let mut command = world.command(FANLOG);
        Process::start(command.args(["status", "--config", "fanlog.toml"])).finish().ok().stdout
    };
    let bad = [
        (good.clone() + &noting("q") + "max_record = 1", "max_record"),
        (good.clone() + &noting("q") + "[processor.r]\nkcl = ['./missing']", "missing"),
        (good.clone() + "[processor.r]\nwebhook = '${NOT_SET}'", "NOT_SET"),
        (good.clone() + "[processor.r]\nheaders = 'Bearer s3cret'", "line 11"),
        (good.clone() + "[processor.r]\nkcl = 'run --password s3cret'", "list"),
        (good.clone() + "[processor.r", "fanlog.toml"),
    ];
    for (calls, (file, cause)) in bad.into_iter().enumerate() {
        world.file("fanlog.toml", file);
        world.start("reload").finish().failed(&[cause]);
        let screen = Vec::from_iter(status(&world).split_whitespace()).join(" ");
        assert!(screen.contains(cause) && !screen.contains("s3cret"), "{screen}");
        world.put(1);
        await_calls(&world, &["p"], calls + 1);
    }
    assert_eq!(monitor.value("fanlog_reload_refused", ""), Some(1.0));
    assert_eq!(world.status()["cursors"].as_array().unwrap().len(), 1);

    world.file("fanlog.toml", format!("max_disk = '1GiB'\n{good}"));
    assert!(world.ok("reload").stdout.contains("started again: max_disk"));
    let now = world.status()["configuration"].take();
    assert_eq!((&now["trouble"], &now["needs_restart"]), (&json!(null), &json!(["max_disk"])));
}

#[test]
fn a_new_token_takes_the_old_ones_place_even_on_an_open_connection() {
    let world = World::new(1);
    let (_run, api) = Api::start(&world);
    let mut open = api.connect();
    open.post("cursors/a/hold", json!({})).answer().is(204);
    let new = TOKEN.replace('a', "b");
    world.file("token", &new);
    let shown = world.ok("reload").stdout;
    assert!(shown.contains("token_file") && !shown.contains(&new), "{shown}");

    assert_eq!(open.rest(), "");
    api.post("cursors/a/pause", json!({})).is(401);
    api.ask("GET /v1/status", &super::http::USUAL.replace(TOKEN, &new), "").is(200);
}

#[test]
fn a_token_that_loses_a_cursor_loses_its_hold_on_it() {
    let world = World::new(1);
    let grant = |cursor| {
        world.file("fanlog.toml", format!("[token.t]\nvalue = '{TOKEN}'\ncursors = ['{cursor}']"))
    };
    grant("a");
    let (_run, api) = Api::start_with(&world, "--config fanlog.toml");
    let mut open = api.connect();
    open.post("cursors/a/hold", json!({})).answer().is(204);
    grant("b");
    world.ok("reload");
    assert_eq!(open.rest(), "");
    world.await_free_cursors();
}

#[test]
fn a_new_processor_takes_its_cursor_over_from_clients_that_keep_fetching() {
    let mut world = World::new(1);
    world.file("fanlog.toml", "");
    world.file("token", TOKEN);
    let (_run, api) = Api::start_with(&world, "--config fanlog.toml --token-file token");
    world.put(1);
    let batch = api.fetch(json!({}));
    world.file("fanlog.toml", noting("a"));
    let _reload = world.start("reload");
    until("its first try", || world.status()["processors"][0]["trouble"].is_object());
    api.settle(&batch, "ack", json!({})).is(204);

    world.put(1);
    until("the processor", || {
        api.post("cursors/a/fetch", json!({})).is(409);
        !world.lines("a").is_empty()
    });
}

#[test]
fn a_configuration_that_came_through_a_pipe_is_kept() {
    let world = World::new(1);
    world.file("fanlog.toml", noting("p"));
    let script = "exec \"$0\" run --stream orders --data-dir data --config <(cat fanlog.toml)";
    let run = Process::start(world.command("bash").args(["-c", script, FANLOG]));
    until("fanlog to run", || run.stderr().contains("running"));
    assert!(world.ok("reload").stdout.contains("Nothing has changed"));
}

#[test]
fn a_record_that_is_set_aside_in_a_pause_stays_aside_when_its_processor_is_reloaded() {
    let mut world = World::new(1);
    world.put(5);
    let poison = world.stream.put("key", "poison").unwrap();
    world.put(5);
    let is_good = |event: &_| !texts(event).contains(&"poison".into());
    let (url, requests) =
        serve(&world, move |it| (if is_good(it) { 200 } else { 500 }, String::new()));
    configure(&world, &url, "");
    let _run = world.run("--config fanlog.toml");
    until("it to be stuck", || world.status()["processors"][0]["stalls"][0]["records"] == 11);
    world.ok("cursor pause p");
    world.ok(&format!(
        "dead-letters set-aside --cursor p --shard 0 --sequence {}",
        poison.sequence_number()
    ));
    world.ok("reload --restart p");
    requests.lock().clear();
    world.ok("cursor resume p");
    world.await_caught_up(11);
    world.check(&Vec::from_iter(requests.lock().iter().flat_map(|(_, event)| texts(event))));
}

#[test]
fn check_lists_each_setting_with_its_source_and_no_secret() {
    let mut world = World::new(1);
    let variables =
        [("STAGE", "orders"), ("SECRET", "hunter2-hunter2"), ("FANLOG_MODE", "polling")];
    world.home.env.extend(variables.map(|(name, value)| (name, value.into())));
    let hook = "webhook = 'http://127.0.0.1:1/path-secret'\nheaders.A = 'typed-secret'";
    world.file(
        "fanlog.toml",
        format!("stream = '${{STAGE}}'\n[processor.p]\n{hook}\nheaders.B = '${{SECRET}}'"),
    );
    let shown = world.start("check --all --config fanlog.toml --max-disk 1GiB").finish().stdout;
    assert!(!world.start("check --config fanlog.toml").finish().stdout.contains(" default "));
    let line = |setting: &str| {
        let line = shown.lines().find(|it| it.split(' ').next() == Some(setting));
        Vec::from_iter(line.unwrap_or_else(|| panic!("{setting}: {shown}")).split_whitespace())
    };
    assert_eq!(line("stream")[1..], ["file", "orders"]);
    assert_eq!(line("max_disk")[1..], ["flag", "1GiB"]);
    assert_eq!(line("mode")[2], "polling");
    assert_eq!(line("processor.p.parallelism")[1..], ["default", "1"]);
    assert!(["hunter2", "path-secret", "typed-secret"].iter().all(|it| !shown.contains(it)));
}

#[test]
fn a_flag_that_counts_for_nothing_says_so() {
    let world = World::new(1);
    world.run("").stop();
    let log = world.run("--from latest").stop().stderr;
    assert!(log.contains("--from") && log.contains("ignored"), "{log}");
}

#[test]
fn an_error_in_the_file_names_the_file_and_the_true_cause() {
    let world = World::new(1);
    for (table, cause) in [
        ("kcl = 'python3 h.py'", "as a list"),
        ("webhook = 'http://127.0.0.1:1'\nheaders.A = 'café'", "ASCII"),
        ("webhook = 'https://localhost:1'\nca_file = 'none.pem'", "none.pem"),
    ] {
        world.file("fanlog.toml", format!("[processor.p]\n{table}"));
        let run = world.start("run --stream orders --config fanlog.toml");
        run.finish().failed(&["fanlog.toml", cause]);
    }
}

#[test]
fn a_call_that_hangs_holds_up_only_its_own_shard_and_is_not_repeated() {
    let world = World::new(2);
    let shards = world.stream.shards();
    let hangs = "echo $shard >>old; until [ -e go ]; do sleep 0.05; done";
    world.file("fanlog.toml", shell_handler("p", hangs));
    let mut run = world.run("--config fanlog.toml");
    world.stream.put_to(&shards[0], None, "hangs").unwrap();
    await_calls(&world, &["old"], 1);

    world.file("fanlog.toml", shell_handler("p", "echo $shard >>new"));
    run.send(Signal::HUP);
    run.await_stopping();
    shards.iter().for_each(|shard| _ = world.stream.put_to(shard, None, "next").unwrap());
    await_calls(&world, &["new"], 1);
    let trouble = world.status()["cursors"][0]["trouble"].to_string();
    assert!(trouble.contains(&format!("{} waits for a call", shards[0])), "{trouble}");
    assert_eq!(world.lines("new"), ["000000000001"]);

    world.file("go", "");
    world.await_caught_up(3);
    assert_eq!(world.lines("new"), ["000000000001", "000000000000"]);
    assert_eq!(world.status()["processors"][0]["handled_records"], 2);
    assert_eq!(world.lines("old").len(), 1);
}

#[test]
fn a_processor_that_does_not_start_fails_the_reload() {
    let world = World::new(1);
    world.file("fanlog.toml", "");
    let _run = world.run("--config fanlog.toml");
    let _holder = world.start("consume --cursor p");
    until("its cursor", || world.status()["cursors"][0]["in_use"] == true);
    world.file("fanlog.toml", noting("p"));
    world.start("reload").finish().failed(&["processor p has not started", "in use"]);
}
