//! Lambda functions as local children, on AWS's own runtime clients.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;

use super::examples::example;
use super::{Process, World, source, until};

const SHARD: &str = "shardId-000000000000";
const PYTHON: [&str; 4] = ["python3", "-m", "awslambdaric", "app.handler"];

fn run(world: &mut World, command: &[&str], more: &str) -> Process {
    world.home.use_test_tools();
    world.file("app.py", std::fs::read(source("tests/peers/lambda_powertools.py")).unwrap());
    let table = format!("[processor.p]\nlambda = {command:?}\nfirst_backoff = '10ms'\n{more}");
    world.file("fanlog.toml", table);
    world.run("--config fanlog.toml")
}

/// Each child's process id and the address of its Runtime API.
fn children(world: &World) -> Vec<(String, String)> {
    let parts = |line: &String| line.split_once(' ').map(|(pid, api)| (pid.into(), api.into()));
    world.lines("children").iter().filter_map(parts).collect()
}

fn living(world: &World) -> usize {
    let is_alive = |pid: &String| {
        std::fs::read_to_string(Path::new("/proc").join(pid).join("stat"))
            .is_ok_and(|stat| !stat.contains(") Z "))
    };
    children(world).iter().filter(|(pid, _)| is_alive(pid)).count()
}

fn crosses_each_failure_and_a_reshard(mut world: World, command: &[&str], poison_error: &str) {
    for bad in ["poison", "crash", "hang"] {
        world.put(3);
        world.stream.put_to(SHARD, Some("bad"), bad).unwrap();
    }
    world.put_aggregate(SHARD, 20);
    world.sent.push("keyless".into());
    world.stream.put_to(SHARD, None, "keyless").unwrap();
    world.stream.split(SHARD).unwrap();
    world.put(40);
    let rules = "timeout = '2s'\nmax_attempts = 1\nbisect = true\non_exhausted = 'dead-letter'";
    let _run = run(&mut world, command, &format!("{rules}\nmax_batch_records = 4"));
    world.await_caught_up(54);

    // What came before a failure in its call is done again.
    let (mut done, mut seen) = (world.lines("done"), BTreeSet::new());
    done.retain(|line| seen.insert(line.clone()));
    world.check(&done);
    let letters = world.ok("dead-letters list --cursor p --json").records();
    let errors = [poison_error, "Runtime.ExitError: the child ended with exit status: 3"];
    let errors = errors.into_iter().chain(["Sandbox.Timedout: no answer within 2s"]);
    assert_eq!(letters.len(), 3, "{letters:?}");
    for ((letter, data), error) in letters.iter().zip(["poison", "crash", "hang"]).zip(errors) {
        assert!(letter["data"] == data && letter["error"].to_string().contains(error), "{letter}");
    }
}

#[test]
fn a_powertools_function_runs_unchanged() {
    crosses_each_failure_and_a_reshard(World::new(1), &PYTHON, "in batchItemFailures");
}

#[test]
fn a_rust_function_runs_unchanged() {
    let world = World::new(1);
    let program = example(&world, "lambda_function").get_program().to_str().unwrap().to_owned();
    crosses_each_failure_and_a_reshard(world, &[&program], "cannot stomach it");
}

#[test]
fn the_python_example_gets_its_records_behind_a_wrapper_and_a_proxy() {
    let mut world = World::new(1);
    world.stream.put("user-7", "2 apples").unwrap();
    world.file("shown.py", std::fs::read(source("examples/lambda_function.py")).unwrap());
    // `timeout` moves to a process group of its own, and nothing listens on the proxy's port.
    let command = ["sh", "-c", "timeout 600 python3 -m awslambdaric shown.handler; exit"];
    let run = run(&mut world, &command, "env.http_proxy = 'http://127.0.0.1:1'");
    world.await_caught_up(1);
    until("the function's output", || run.stderr().contains("stdout: user-7 2 apples"));
    run.stop();
}

#[test]
fn a_start_that_fails_shows_in_status_and_costs_no_attempt() {
    let mut world = World::new(1);
    world.put(3);
    let broken = world.file("broken", "");
    let _run = run(&mut world, &PYTHON, "max_attempts = 1\non_exhausted = 'skip'");
    let error = "the function did not start: Runtime.ImportModuleError: Unable to import module \
                 'app': no module named billing";
    until("the error in status", || world.status().to_string().contains(error));
    std::fs::remove_file(broken).unwrap();
    world.await_caught_up(3);
    world.check(&world.lines("done"));
}

#[test]
fn the_pool_grows_to_its_limit_shrinks_when_idle_and_dies_with_fanlog() {
    let mut world = World::new(20);
    for shard in world.stream.shards() {
        world.stream.put_to(&shard, Some("key"), format!("wait {shard}")).unwrap();
    }
    let run = run(&mut world, &PYTHON, "concurrency = 3\nmax_idle = '1s'");
    until("three children", || living(&world) == 3);
    let go = world.file("go", "");
    world.await_caught_up(20);
    assert_eq!((world.lines("done").len(), children(&world).len()), (20, 3));
    until("the idle children to go", || living(&world) == 0);

    std::fs::remove_file(go).unwrap();
    world.stream.put("key", "wait").unwrap();
    until("a new child", || living(&world) == 1);
    run.kill();
    until("it to go", || living(&world) == 0);
}

#[test]
fn a_process_that_is_not_the_child_gets_nothing_from_its_port() {
    let mut world = World::new(1);
    world.stream.put("key", "wait").unwrap();
    let run = run(&mut world, &PYTHON, "");
    until("the child", || living(&world) == 1);
    for request in
        ["GET /2018-06-01/runtime/invocation/next", "POST /2018-06-01/runtime/init/error"]
    {
        let mut socket = TcpStream::connect(&children(&world)[0].1).unwrap();
        let _ = write!(socket, "{request} HTTP/1.1\r\nHost: x\r\nContent-Length: 0\r\n\r\n");
        socket.set_read_timeout(Some(super::PATIENCE)).unwrap();
        let read = socket.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(read, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{read:?}");
    }
    world.file("go", "");
    world.await_caught_up(1);
    assert_eq!((world.lines("done").len(), children(&world).len()), (1, 1));
    assert!(run.stop().stderr.contains("refused a connection to the Runtime API"));
}
