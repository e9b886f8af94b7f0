//! What surrounds a local child: its `/tmp`, its folder, its output, and the processes that it starts.

use std::path::Path;

use serde_json::{Value, json};

use super::isolation::shell_handler;
use super::{FANLOG, Process, World, until};

const RUN: &str = "run --stream orders --config fanlog.toml --data-dir data --from oldest";

/// Configures a Python function whose handler has these lines. `note` adds a line to `notes`.
pub fn function(world: &mut World, lines: &str, more: &str) {
    world.home.use_test_tools();
    let notes = world.folder.path().join("notes");
    let source = format!(
        "import base64, json, os, subprocess, sys, time\n\
         def note(*words):\n  with open({notes:?}, 'a') as notes: notes.write(' '.join(map(str, words)) + '\\n')\n\
         def handler(event, context):\n  \
           texts = [base64.b64decode(it['kinesis']['data']).decode() for it in event['Records']]\n  {}\n",
        lines.replace('\n', "\n  ")
    );
    world.file("app.py", source);
    let command = "lambda = ['python3', '-m', 'awslambdaric', 'app.handler']";
    world.file("fanlog.toml", format!("[processor.p]\n{command}\nfirst_backoff = '10ms'\n{more}"));
}

#[track_caller]
pub fn await_notes(world: &World, count: usize) -> Vec<String> {
    until("the function's notes", || world.lines("notes").len() >= count);
    world.lines("notes")
}

fn put_to_each_shard(world: &World) {
    for shard in world.stream.shards() {
        world.stream.put_to(&shard, Some("key"), shard.clone()).unwrap();
    }
}

/// Runs a script as root of a user namespace, with these further options of `unshare`.
fn unshared(world: &World, options: &[&str], script: &str) -> Process {
    Process::start(world.command("unshare").arg("-Ur").args(options).args(["sh", "-c", script]))
}

fn is_alive(pid: &str) -> bool {
    Path::new("/proc").join(pid).exists()
}

#[test]
fn each_child_has_a_tmp_of_its_own_on_the_data_disk_until_it_ends() {
    let mut world = World::new(3);
    let name = format!("batch-{}.csv", world.folder.path().file_name().unwrap().display());
    // No child reads its file back until all three have written theirs.
    let lines = format!(
        "open('/tmp/{name}', 'w').write(texts[0])\nopen(texts[0], 'w')\n\
         while sum(it.startswith('shardId') for it in os.listdir()) < 3: time.sleep(0.02)\n\
         note(open('/tmp/{name}').read())"
    );
    function(&mut world, &lines, "");
    put_to_each_shard(&world);
    let run = world.run("--config fanlog.toml --from oldest");
    let mut notes = await_notes(&world, 3);
    notes.sort();
    assert_eq!(notes, world.stream.shards());

    let scratch =
        || Vec::from_iter(std::fs::read_dir(world.dir.join("children-tmp")).unwrap().flatten());
    assert_eq!(scratch().iter().filter(|dir| dir.path().join(&name).exists()).count(), 3);
    assert!(!Path::new("/tmp").join(&name).exists());
    run.kill();
    until("the directories to go", || scratch().is_empty());
    assert!(world.folder.path().join("app.py").exists());
}

#[test]
fn a_function_that_empties_its_folder_under_tmp_cannot_delete_the_log() {
    let mut world = World::new(1);
    assert!(world.dir.starts_with("/tmp"), "this needs a data directory under /tmp");
    // Code that is under /tmp is mounted in `children-tmp`, and this checkout may be such code.
    let lines = "subprocess.run(['rm', '-rf', *set(os.listdir('data')) - {'children-tmp'}], cwd='data')\n\
                 open('/tmp/scratch', 'w')\nnote('done')";
    function(&mut world, lines, "");
    world.put(1);
    let run = world.run("--config fanlog.toml --from oldest");
    await_notes(&world, 1);
    run.stop();
    world.check(&world.ok("read").data());
}

#[test]
fn a_function_can_run_but_not_delete_the_tools_that_it_has_under_tmp() {
    let (mut world, tools) = (World::new(1), tempfile::tempdir_in("/tmp").unwrap());
    let tool = tools.path().join("tool");
    std::fs::copy("/bin/echo", &tool).unwrap();
    let lines = format!(
        "subprocess.run(['rm', '-rf', {:?}])\n\
         note(subprocess.check_output([{tool:?}, '-n', 'ran'], text=True))",
        tools.path()
    );
    function(&mut world, &lines, &format!("env.PYTHONPATH = {:?}", tools.path()));
    world.put(1);
    let _run = world.run("--config fanlog.toml --from oldest");
    assert_eq!(await_notes(&world, 1), ["ran"]);
    assert!(tool.exists());
}

#[test]
fn where_no_private_tmp_is_possible_there_is_one_child_unless_it_may_be_shared() {
    for (setting, children) in [("", 1), ("shared_tmp = true", 3)] {
        let mut world = World::new(3);
        let lines = format!(
            "open(f'child-{{os.getpid()}}', 'w')\n\
             while sum(it.startswith('child-') for it in os.listdir()) < {children}: time.sleep(0.02)\n\
             time.sleep(0.3)\nnote(os.getpid())"
        );
        function(&mut world, &lines, setting);
        put_to_each_shard(&world);
        let confined = |words: &str| {
            let script =
                format!("echo 0 > /proc/sys/user/max_mnt_namespaces && exec {FANLOG} {words}");
            unshared(&world, &[], &script)
        };
        let checked = confined(&RUN.replace("run", "check")).finish().ok().stdout;
        let run = confined(RUN);
        let pids = std::collections::BTreeSet::from_iter(await_notes(&world, 3));
        assert_eq!(pids.len(), children);
        for said in [checked, world.ok("status").stdout, run.stop().stderr] {
            assert_eq!(said.contains("set shared_tmp = true"), children == 1, "{said}");
        }
    }
}

#[test]
fn a_function_runs_in_its_folder_in_utc_unless_env_says_otherwise() {
    for (more, zone) in [("", "UTC"), ("env.TZ = 'EST5'", "EST")] {
        let mut world = World::new(1);
        world.home.env.insert("TZ", "JST-9".into());
        let lines = "note(os.getcwd(), os.environ['LAMBDA_TASK_ROOT'], time.tzname[0], os.environ['AWS_LAMBDA_INITIALIZATION_TYPE'])";
        function(&mut world, lines, &format!("working_dir = 'billing'\n{more}"));
        world
            .start("run --stream orders --config fanlog.toml")
            .finish()
            .failed(&["line 4", "not a directory"]);
        let folder = world.folder.path().join("billing");
        std::fs::create_dir(&folder).unwrap();
        std::fs::rename(folder.with_file_name("app.py"), folder.join("app.py")).unwrap();
        world.put(1);
        let _run = world.run("--config fanlog.toml --from oldest");
        assert_eq!(await_notes(&world, 1), [format!("{0} {0} {zone} on-demand", folder.display())]);
    }
}

#[test]
fn json_objects_go_out_unchanged_and_other_lines_whole_from_both_kinds_of_child() {
    for format in ["text", "json"] {
        let mut world = World::new(1);
        let object = format!(r#"{{"z": 1.0, "name":"mine", "padding":"{}"}}"#, ".".repeat(250_000));
        let plain = "x".repeat(5000);
        function(&mut world, "print(open('output').read(), flush=True)", "");
        world.file("output", format!("{object}\n{plain}\n"));
        let folder = world.folder.path().join("sub");
        std::fs::create_dir(&folder).unwrap();
        let kcl = shell_handler("k", "cat ../output >&2") + "working_dir = 'sub'";
        world.file("fanlog.toml", world.lines("fanlog.toml").join("\n") + "\n" + &kcl);
        world.put(1);
        let run = world.run(&format!("--config fanlog.toml --from oldest --log-format {format}"));
        until("both children's output", || run.stderr().matches(&plain).count() == 2);
        let log = run.stop().stderr;
        assert_eq!(log.lines().filter(|line| *line == object).count(), 2);
        for name in ["p", "k"] {
            let named = if format == "json" {
                format!(r#""id":"{name}""#)
            } else {
                format!("processor{{id={name} ")
            };
            assert!(
                log.lines().any(|line| line.contains(&plain) && line.contains(&named)),
                "{name}"
            );
        }
    }
}

#[test]
fn no_call_that_waits_for_a_child_begins_after_a_pause_or_a_stop() {
    for pauses in [true, false] {
        let mut world = World::new(30);
        function(
            &mut world,
            "note(texts[0])\nwhile not os.path.exists('go'): time.sleep(0.02)",
            "concurrency = 2",
        );
        put_to_each_shard(&world);
        let mut run = world.run("--config fanlog.toml --from oldest");
        world.await_records(30);
        await_notes(&world, 2);
        if pauses {
            world.ok("cursor pause p");
        } else {
            run.send(rustix::process::Signal::TERM);
            run.await_stopping();
        }
        world.file("go", "");
        if pauses {
            until("the two calls to end", || world.status()["cursors"][0]["lag_records"] == 28);
        }
        run.stop();
        assert_eq!(world.lines("notes").len(), 2);
        assert_eq!(world.status()["cursors"][0]["lag_records"], 28);
    }
}

#[test]
fn an_empty_report_in_another_case_is_a_success() {
    let mut world = World::new(1);
    function(&mut world, "return {'BatchItemFailures': []}", "");
    world.put(3);
    let _run = world.run("--config fanlog.toml --from oldest");
    world.await_caught_up(3);
}

#[test]
fn an_error_in_a_streamed_responses_trailer_fails_the_call() {
    let mut world = World::new(1);
    let error = base64_simd::STANDARD
        .encode_to_string(json!({"errorType": "Error", "errorMessage": "thrown"}).to_string());
    let runtime = format!(
        r#"import http.client, os
api = http.client.HTTPConnection(os.environ["AWS_LAMBDA_RUNTIME_API"])
while True:
    api.request("GET", "/2018-06-01/runtime/invocation/next")
    event = api.getresponse()
    event.read()
    api.putrequest("POST", f"/2018-06-01/runtime/invocation/{{event.headers['Lambda-Runtime-Aws-Request-Id']}}/response")
    api.putheader("Lambda-Runtime-Function-Response-Mode", "streaming")
    api.putheader("Transfer-Encoding", "chunked")
    api.putheader("Trailer", "Lambda-Runtime-Function-Error-Type, Lambda-Runtime-Function-Error-Body")
    api.endheaders(b"4\r\nhalf\r\n0\r\nLambda-Runtime-Function-Error-Type: Error\r\nLambda-Runtime-Function-Error-Body: {error}\r\n\r\n")
    api.getresponse().read()
"#
    );
    world.file("runtime.py", runtime);
    world.file("fanlog.toml", "[processor.p]\nlambda = ['python3', 'runtime.py']");
    world.put(1);
    let _run = world.run("--config fanlog.toml --from oldest");
    until("the error in status", || world.status().to_string().contains("Error: thrown"));
    assert_eq!(world.status()["cursors"][0]["lag_records"], Value::from(1));
}

#[test]
fn a_helper_in_a_session_of_its_own_dies_with_fanlog() {
    let mut world = World::new(1);
    function(
        &mut world,
        "note(subprocess.getoutput('setsid sleep 600 > /dev/null 2>&1 & echo $!'))",
        "",
    );
    world.put(1);
    let run = world.run("--config fanlog.toml --from oldest");
    let helper = await_notes(&world, 1).remove(0);
    assert!(is_alive(&helper));
    run.kill();
    until("the helper to go", || !is_alive(&helper));
}

#[test]
fn as_process_one_it_gathers_no_zombies() {
    let mut world = World::new(1);
    let lines = "orphan = subprocess.getoutput('sleep 0.1 > /dev/null 2>&1 & echo $!')\n\
                 while os.path.exists(f'/proc/{orphan}'): time.sleep(0.02)\n\
                 note(open('/proc/1/comm').read().strip())";
    function(&mut world, lines, "");
    world.put(1);
    let _run = unshared(
        &world,
        &["--pid", "--mount-proc", "--kill-child"],
        &format!("exec {FANLOG} {RUN}"),
    );
    assert_eq!(await_notes(&world, 1), ["fanlog"]);
}
