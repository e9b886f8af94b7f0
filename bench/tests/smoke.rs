//! Runs the suite briefly, so that it keeps working. It judges no timing.

#![expect(clippy::unwrap_used, clippy::expect_used, reason = "these are tests")]

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn kcl_jars() -> PathBuf {
    let pythons = std::fs::read_dir(in_repository("target/test-tools/lib"));
    let python = pythons.expect("run scripts/install-test-tools").next().unwrap().unwrap();
    python.path().join("site-packages/amazon_kclpy/jars")
}

struct Run {
    dir: TempDir,
    output: Output,
}

impl Run {
    fn new(args: &[&str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_fanlog-bench"));
        Self { output: command.arg("--smoke").args(args).current_dir(&dir).output().unwrap(), dir }
    }

    fn succeeds(self) -> Self {
        assert!(self.output.status.success(), "{}", String::from_utf8_lossy(&self.output.stderr));
        self
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.dir.path().join("target/bench").join(name)).unwrap()
    }

    fn verdicts(&self, scenario: &str) -> Vec<String> {
        let report: Value = serde_json::from_str(&self.read(&format!("{scenario}.json"))).unwrap();
        let targets = report["targets"].as_array().unwrap().iter();
        targets.map(|target| target["verdict"].as_str().unwrap().into()).collect()
    }
}

/// Runs a scenario, and gives its targets' verdicts and its page.
fn run_without_other_programs(scenario: &str) -> (Vec<String>, String) {
    let moto = in_repository("target/test-tools/bin/moto_server");
    let run =
        Run::new(&[scenario, "--redis", "./no-redis", "--moto", moto.to_str().unwrap()]).succeeds();
    assert!(run.read(&format!("{scenario}.svg")).contains("<circle"), "{scenario}");
    (run.verdicts(scenario), run.read("README.md"))
}

#[test]
fn every_scenario_runs_and_only_peers_that_are_not_installed_are_left_out() {
    let refusal = String::from_utf8(Run::new(&["none"]).output.stderr).unwrap();
    let listed = refusal.split_once("[possible values: ").unwrap().1.split_once(']').unwrap().0;
    let scenarios: Vec<_> = listed.split(',').map(str::trim).collect();
    // Most of a scenario's time is spent waiting.
    let runs: Vec<_> = std::thread::scope(|scope| {
        let run_all =
            |some: &[&str]| Vec::from_iter(some.iter().map(|it| run_without_other_programs(it)));
        let threads: Vec<_> =
            scenarios.chunks(3).map(|it| scope.spawn(move || run_all(it))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });

    let manual = std::fs::read_to_string(in_repository("docs/benchmarks.md")).unwrap();
    let (mut not_run, mut pages) = (Vec::new(), String::new());
    for (scenario, (verdicts, page)) in scenarios.iter().zip(runs) {
        assert!(manual.contains(&format!("| `{scenario}` |")), "the manual lacks {scenario}");
        let verdicts = verdicts.into_iter().filter(|it| it != "not-judged");
        not_run.extend(verdicts.map(|verdict| format!("{scenario} {verdict}")));
        pages += &page;
    }
    assert_eq!(
        not_run,
        [
            "readers", "readers", "readers", "readers", "backlog", "backlog", "small", "small",
            "latency", "latency", "append"
        ]
        .map(|it| format!("{it} not-run"))
    );
    assert!(pages.contains("Redis Streams was not run: no-redis is not installed."), "{pages}");
}

/// Runs one KCL, and fails unless the table has a row that starts with `label`.
fn run_kcl(scenario: &str, peer: &str, label: &str) {
    let [moto, python] =
        ["moto_server", "python"].map(|name| in_repository("target/test-tools/bin").join(name));
    let jars = kcl_jars();
    let [jars, moto, python] = [&jars, &moto, &python].map(|path| path.to_str().unwrap());
    let args =
        [scenario, "--peer", peer, "--kcl-jars", jars, "--moto", moto, "--kcl-rs-python", python];
    let tables = String::from_utf8(Run::new(&args).succeeds().output.stdout).unwrap();
    assert!(tables.contains(&format!("| {label}")), "{tables}");
}

#[test]
#[ignore = "takes half a minute; scripts/check-release runs it"]
fn the_real_kcl_gets_every_record_of_a_backlog_of_aggregates() {
    run_kcl("aggregates", "kcl", "KCL 3.");
}

#[test]
#[ignore = "takes half a minute; scripts/check-release runs it"]
fn the_real_kcl_gets_every_record_of_a_steady_load() {
    run_kcl("latency", "kcl", "KCL 3.");
}

#[test]
#[ignore = "takes half a minute; scripts/check-release runs it"]
fn kcl_rs_gets_every_record_of_a_backlog_and_of_a_steady_load() {
    run_kcl("backlog", "kcl-rs", "kcl-rs 0.");
    run_kcl("latency", "kcl-rs", "kcl-rs 0.");
}

#[test]
fn the_java_source_has_no_warnings() {
    let (classes, mut javac) = (tempfile::tempdir().unwrap(), Command::new("javac"));
    javac
        .args(["-Xlint:all", "-Werror", "--release", "11", "-proc:none", "-d"])
        .arg(classes.path());
    javac.arg("-cp").arg(kcl_jars().join("*")).arg(in_repository("bench/java/KclPeer.java"));
    let output = javac.output().expect("install a JDK");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn a_peer_that_fails_loses_nothing_else() {
    use std::os::unix::fs::PermissionsExt;

    let tools = tempfile::tempdir().unwrap();
    let redis = tools.path().join("redis");
    // Another process writes it: one that is open for writing when a test forks cannot be run.
    let script = r#"printf '#!/bin/sh\necho Redis v=0\n[ "$1" = --version ]\n' >"$0""#;
    assert!(Command::new("sh").args(["-c", script]).arg(&redis).status().unwrap().success());
    std::fs::set_permissions(&redis, PermissionsExt::from_mode(0o700)).unwrap();

    let run = Run::new(&["append", "open", "--redis", redis.to_str().unwrap()]);
    assert!(!run.output.status.success());
    assert_eq!(run.verdicts("append"), ["not-judged", "not-judged", "failed"]);
    assert!(run.read("README.md").contains("| 10 MiB |"));
}

#[test]
fn one_peer_runs_under_a_wrapper_that_outlives_it() {
    let wrapper = r#""$@" && echo done >>wrapped"#;
    let run = Run::new(&["small", "--peer", "library", "--", "sh", "-c", wrapper, "sh"]).succeeds();
    assert_eq!(std::fs::read_to_string(run.dir.path().join("wrapped")).unwrap(), "done\n");
    assert!(!run.dir.path().join("target").exists());
}
