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

#[test]
fn every_scenario_runs_and_only_peers_that_are_not_installed_are_left_out() {
    let run = Run::new(&["--redis", "./no-redis"]).succeeds();
    let page = run.read("README.md");
    let scenarios = page.lines().filter_map(|line| line.strip_prefix("## `")?.strip_suffix('`'));
    let mut not_run = Vec::new();
    for scenario in scenarios.clone() {
        assert!(run.read(&format!("{scenario}.svg")).contains("<circle"), "{scenario}");
        let verdicts = run.verdicts(scenario).into_iter().filter(|it| it != "not-judged");
        not_run.extend(verdicts.map(|verdict| format!("{scenario} {verdict}")));
    }
    assert_eq!(
        not_run,
        ["backlog", "latency", "latency", "append"].map(|it| format!("{it} not-run"))
    );
    assert!(page.contains("Redis Streams was not run: no-redis is not installed."), "{page}");

    let manual = std::fs::read_to_string(in_repository("docs/benchmarks.md")).unwrap();
    for scenario in scenarios {
        assert!(manual.contains(&format!("| `{scenario}` |")), "the manual lacks {scenario}");
    }
}

fn run_kcl(scenario: &str) {
    let (jars, moto) = (kcl_jars(), in_repository("target/test-tools/bin/moto_server"));
    let [jars, moto] = [&jars, &moto].map(|path| path.to_str().unwrap());
    let args = [scenario, "--peer", "kcl", "--kcl-jars", jars, "--moto", moto];
    let tables = String::from_utf8(Run::new(&args).succeeds().output.stdout).unwrap();
    assert!(tables.contains("| KCL 3."), "{tables}");
}

#[test]
fn the_real_kcl_gets_every_record_of_a_backlog_of_aggregates() {
    run_kcl("aggregates");
}

#[test]
fn the_real_kcl_gets_every_record_of_a_steady_load() {
    run_kcl("latency");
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
    let run = Run::new(&["small", "--peer", "fanlog", "--", "sh", "-c", wrapper, "sh"]).succeeds();
    assert_eq!(std::fs::read_to_string(run.dir.path().join("wrapped")).unwrap(), "done\n");
    assert!(!run.dir.path().join("target").exists());
}
