//! One reader's trouble, or the machine's, stays its own.

use std::collections::HashSet;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use rustix::process::{Resource, Rlimit, prlimit};
use serde_json::Value;

use super::monitoring::Monitor;
use super::{FANLOG, Process, World, snapshot, until, webhooks};

const SHARD: &str = "shardId-000000000000";

/// A KCL processor whose child runs `on_records` at each call, and then checkpoints.
pub fn shell_handler(name: &str, on_records: &str) -> String {
    let script = format!(
        r#"status() {{ echo "{{\"action\":\"status\",\"responseFor\":\"$1\"}}"; }}
while read -r line; do case "$line" in
  '{{"action":"initialize"'*) shard=${{line#*shardId-}}; shard=${{shard%%\"*}}; status initialize;;
  '{{"action":"processRecords"'*) {on_records}
    echo '{{"action":"checkpoint"}}'; read -r line; status processRecords;;
  *shutdownRequested*) status shutdownRequested;;
  *) exit;; esac; done"#
    );
    format!("[processor.{name}]\nkcl = ['sh', '-c', '''{script}''']\n")
}

/// Starts `run` from a shell, after these words.
fn run_after(world: &World, words: &str) -> Process {
    let script =
        format!("{words} {FANLOG} run --stream orders --config fanlog.toml --data-dir data");
    Process::start(world.command("sh").args(["-c", &script]))
}

fn await_running(run: &Process) {
    until("fanlog to run", || run.stderr().contains("running"));
}

fn processor(world: &World, name: &str) -> Value {
    let mut processors = world.status()["processors"].as_array().unwrap().clone().into_iter();
    processors.find(|it| it["name"] == name).unwrap_or_default()
}

#[test]
fn with_too_few_descriptors_for_a_child_on_each_shard_the_shards_take_turns() {
    let world = World::new(14);
    world.stream.shards().iter().for_each(|it| _ = world.stream.put_to(it, None, "a").unwrap());
    world.file("fanlog.toml", shell_handler("p", "echo $shard >>handled"));
    let run = run_after(&world, "ulimit -n 128; exec");
    await_running(&run);
    until("status to say so", || {
        processor(&world, "p")["trouble"].to_string().contains("open files")
    });
    until("every shard", || world.lines("handled").len() >= 14);
    assert_eq!(processor(&world, "p")["failures"], 0);
    run.stop();
    let handled = world.lines("handled");
    assert_eq!((handled.len(), HashSet::<_>::from_iter(&handled).len()), (14, 14));
}

#[test]
fn a_webhook_gets_no_more_connections_than_there_are_descriptors_for() {
    let world = World::new(4);
    (0..400).for_each(|key| _ = world.stream.put(&key.to_string(), "a").unwrap());
    // It accepts connections, and never answers.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let rules = "parallelism = 64\nshutdown_grace = '10ms'";
    world.file("fanlog.toml", format!("[processor.p]\nwebhook = '{url}'\n{rules}"));
    let run = run_after(&world, "ulimit -n 128; exec");
    await_running(&run);
    until("status to say so", || processor(&world, "p")["trouble"].to_string().contains("only 46"));
    assert_eq!(world.ok("consume --cursor other --limit 400").records().len(), 400);
    assert_eq!(processor(&world, "p")["failures"], 0);
    run.stop();
}

#[test]
fn the_soft_limit_is_raised_and_running_out_only_pauses_the_log() {
    let mut world = World::new(1);
    world.file("fanlog.toml", "max_disk = '32MiB'");
    let run = run_after(&world, "ulimit -n 512; ulimit -Sn 100; exec");
    await_running(&run);
    world.put(1);
    world.await_records(1);

    let none = Rlimit { current: Some(3), maximum: Some(512) };
    let raised = prlimit(Some(run.pid()), Resource::Nofile, none).unwrap();
    assert_eq!(raised.current, Some(512));
    world.put_padded(30, 100_000);
    until("the log to wait", || run.stderr().contains("waiting for a file descriptor"));
    prlimit(Some(run.pid()), Resource::Nofile, raised).unwrap();
    world.check(&world.ok("consume --cursor c --limit 31").data());
    run.stop();
}

#[test]
fn nothing_waits_for_stderr_and_dropped_lines_are_counted() {
    let mut world = World::new(1);
    let flood = "head -c 4000000 /dev/zero | tr '\\0' x | fold -w 900 >&2; echo >>flooded";
    let quiet = shell_handler("quiet", "[ -e flooded ] && echo still heard >&2; echo >>handled");
    world.file("fanlog.toml", shell_handler("chatty", flood) + &quiet);
    let run = run_after(&world, "mkfifo errors; exec 2<>errors; exec");
    until("the socket", || world.dir.join("fanlog.sock").exists());
    world.put(1);
    until("the flood", || !world.lines("flooded").is_empty() && !world.lines("handled").is_empty());
    world.put(1);
    until("the other processor", || world.lines("handled").len() == 2);

    let errors = Process::start(world.command("cat").arg("errors"));
    until("the count", || errors.stdout().contains("lines were dropped"));
    assert!(errors.stdout().contains("still heard"));
    run.stop();
}

#[test]
fn a_processor_that_meets_an_error_is_started_again_while_the_others_go_on() {
    let mut world = World::new(1);
    world.put_padded(30, 100_000);
    let run = world.run("--max-disk 32MiB");
    world.ok("consume --cursor ahead --limit 30");
    run.stop();
    // Reading the first segment now fails, though not as damage does.
    let segments = world.dir.join("segments").read_dir().unwrap();
    let first = segments.map(|it| it.unwrap().path()).min().unwrap();
    std::fs::rename(&first, world.dir.join("aside")).unwrap();
    std::os::unix::fs::symlink(&first, &first).unwrap();

    let handlers = ["ahead", "behind"].map(|name| shell_handler(name, &format!("echo >>{name}")));
    world.file("fanlog.toml", handlers.concat());
    let (run, monitor) =
        Monitor::start(&world, "--config fanlog.toml --metrics-listen 127.0.0.1:0");
    until("a second error", || {
        processor(&world, "behind")["trouble"]["attempts"].as_u64() > Some(1)
    });
    assert!(monitor.value("fanlog_processor_restarts_total", "behind") >= Some(2.0));
    world.put(1);
    until("the other processor", || !world.lines("ahead").is_empty());

    std::fs::rename(world.dir.join("aside"), &first).unwrap();
    let refused = world.start("consume --cursor behind --limit 1").finish();
    assert!(refused.stderr.contains("cursor behind belongs to a processor"), "{}", refused.stdout);
    until("it to recover", || processor(&world, "behind")["handled_records"] == 31);
    run.stop();
}

#[test]
fn a_call_that_reaches_no_handler_is_no_attempt() {
    let mut world = World::new(1);
    world.put(4);
    // The certificate is not trusted, so the connection never opens.
    let (url, requests) = webhooks::serve(&world, |_| (200, String::new()));
    let rules = "max_attempts = 1\nbisect = true\non_exhausted = 'skip'\nfirst_backoff = '1ms'";
    let handlers = [("hook", format!("webhook = '{url}'")), ("child", "kcl = ['false']".into())];
    let tables =
        handlers.map(|(name, handler)| format!("[processor.{name}]\n{handler}\n{rules}\n"));
    world.file("fanlog.toml", tables.concat());
    let _run = world.run("--config fanlog.toml");
    for name in ["hook", "child"] {
        until("failures", || processor(&world, name)["failures"].as_u64() > Some(8));
        let status = processor(&world, name);
        assert!(status["skipped_records"] == 0 && status["stalls"][0]["attempts"] == 0, "{status}");
    }
    assert!(requests.lock().is_empty());
}

#[test]
fn children_start_after_the_binary_was_replaced() {
    let mut world = World::new(1);
    world.file("fanlog.toml", shell_handler("p", "echo >>handled"));
    let beside = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let binary = beside.path().join("fanlog");
    std::fs::hard_link(FANLOG, &binary).unwrap();
    let words = "run --stream orders --config fanlog.toml --data-dir data".split(' ');
    let run = Process::start(world.command(&binary).args(words));
    await_running(&run);
    std::fs::remove_file(&binary).unwrap();
    world.put(1);
    until("the child", || !world.lines("handled").is_empty());
}

#[test]
fn commands_that_only_look_write_nothing_and_keep_nobody_from_starting() {
    let mut world = World::new(1);
    world.put_padded(100, 100_000);
    let run = world.run("--max-disk 32MiB");
    world.ok("consume --cursor c --limit 100");
    run.kill();

    let changed = |world: &World| {
        let files = snapshot(&world.dir).into_iter();
        Vec::from_iter(files.map(|(path, sum)| (path.metadata().unwrap().modified().unwrap(), sum)))
    };
    let before = changed(&world);
    let looks = "status,shards,gaps list,cursor list,cursor export c,cursor seek c --to oldest \
                 --dry-run,dead-letters list --cursor c,read --since 2020-01-01T00:00:00Z,verify";
    looks.split(',').for_each(|words| drop(world.ok(words)));
    assert_eq!(changed(&world), before);

    // A pager has shown one line, while `run` starts and deletes all that it was to show.
    let mut command = world.command(FANLOG);
    let command = command.args(["read", "--data-dir", "data"]).stdout(Stdio::piped());
    let mut reader = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(reader.stdout.take().unwrap()).lines();
    lines.next().unwrap().unwrap();
    let _run = world.run("--max-disk 32MiB");
    world.put_padded(340, 100_000);
    world.ok("consume --cursor c --limit 340");
    assert!(lines.count() < 99);
    let output = reader.wait_with_output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("no longer holds"), "{said}");
}

#[test]
fn status_the_log_and_a_metric_name_a_cursor_whose_records_are_about_to_leave_kinesis() {
    let world =
        World::with(fanlog::sim::Simulator::builder().stream_age(Duration::from_hours(48)), 1);
    let put = |hours| {
        world.stream.put_at(SHARD, SystemTime::now() - Duration::from_hours(hours), None, "a")
    };
    [20, 20, 17].into_iter().for_each(|hours| drop(put(hours).unwrap()));
    let (run, monitor) = Monitor::start(&world, "--metrics-listen 127.0.0.1:0");
    world.await_records(3);
    for words in ["late --limit 1", "safe --limit 2", "kept --limit 1 --when-full block"] {
        world.ok(&format!("consume --cursor {words}"));
    }
    let risk = format!("its oldest unread record, in {SHARD}, leaves Kinesis in 3h 5");
    let screen = world.ok("status").stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(screen.contains(&format!("late: {risk}")), "{screen}");
    let left = |labels: &str| monitor.value("fanlog_cursor_at_risk_seconds", labels);
    let late = left(&format!("cursor=\"late\",shard=\"{SHARD}\"")).unwrap();
    assert!((3.9 * 3600.0..4.0 * 3600.0).contains(&late), "{late}");
    assert_eq!([left("safe"), left("kept")], [None, None]);

    run.stop();
    let run = world.run("");
    until("the warning", || {
        run.stderr().lines().any(|it| it.contains(&risk) && it.contains("late"))
    });
}
