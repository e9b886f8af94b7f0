//! `docs/tutorial.md`, followed line by line. Its real stream is a second simulator.

use super::{FANLOG, Process, World, source, until};

/// Without the layout, and with every number but 0 made the same.
fn outline(text: &str) -> String {
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let runs = runs.map(|run| if run[0].is_ascii_digit() && run != b"0" { b"N" } else { run });
    String::from_utf8(Vec::from_iter(runs).concat()).unwrap()
}

/// In `shown`, `…` stands for any text.
fn looks_like(output: &str, shown: &str) -> bool {
    let output = outline(output);
    let mut parts = shown.split('…').map(outline);
    parts.try_fold(&output[..], |rest, part| Some(rest.split_once(&part)?.1)).is_some()
}

struct Shell<'a> {
    world: &'a World,
    /// The commands that have set its variables.
    settings: String,
    jobs: Vec<Process>,
}

impl Shell<'_> {
    fn start(&self, command: &str) -> Process {
        let script = format!("{}{command}", self.settings);
        Process::start(self.world.command("sh").args(["-c", &script]))
    }

    fn obey(&mut self, command: &str, shown: &str) {
        if command.starts_with(". ") || command.starts_with("export ") {
            self.settings += &format!("{command}\n");
        } else if let Some(command) = command.strip_suffix(" &") {
            self.jobs.push(self.start(&format!("exec {command}")));
        } else if command.starts_with("kill ") {
            assert_eq!(command.matches('%').count(), self.jobs.len());
            for mut job in self.jobs.drain(..).rev() {
                assert!(!job.has_exited(), "{}", job.stderr());
                job.signal(rustix::process::Signal::TERM);
            }
        } else {
            // A reader types more slowly than this.
            until(&format!("`{command}` to print\n{shown}"), || {
                let done = self.start(command).finish();
                println!("$ {command}\n{}{}", done.stdout, done.stderr);
                done.status.success() && looks_like(&done.stdout, shown)
            });
        }
    }
}

#[test]
fn each_command_prints_what_the_page_shows() {
    let mut world = World::new(2);
    world.home.use_test_tools();
    let path = format!("{}:{}", FANLOG.strip_suffix("/fanlog").unwrap(), world.env["PATH"]);
    world.home.env.extend([("PATH", path), ("PYTHONPATH", source("python").display().to_string())]);
    let mut shell = Shell { world: &world, settings: String::new(), jobs: Vec::new() };

    let page = std::fs::read_to_string(source("docs/tutorial.md")).unwrap();
    for (at, part) in page.split("```").enumerate() {
        match part.split_once('\n').filter(|_| at % 2 == 1) {
            None if part.contains("Open a new shell") => shell.settings.clear(),
            None => {}
            Some(("console", block)) => {
                for step in format!("\n{block}").split("\n$ ").skip(1) {
                    let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
                    shell.obey(command, shown);
                }
            }
            Some((_, file)) => _ = world.file(&file.lines().next().unwrap()[2..], file),
        }
    }
    let calls = world.kinesis.calls();
    assert!(calls.iter().any(|it| it.operation() == "SubscribeToShard" && it.error().is_none()));
    assert!(world.stream.consumers().is_empty());
}

#[test]
fn other_numbers_look_alike_and_other_words_do_not() {
    assert!(looks_like("at 10:15\nbilling  failing 7 0", "…billing failing 16 0"));
    assert!(!looks_like("billing failing 7 3", "billing failing 16 0"));
    assert!(!looks_like("b a", "a … b"));
}
