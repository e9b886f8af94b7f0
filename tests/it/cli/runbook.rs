//! The story of `docs/runbook.md`, with its commands taken from that page.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use super::fleet_commands::{FLEET, await_share, fleet, machine};
use super::http::SHARDS;
use super::webhooks::{serve, texts};
use super::{FANLOG, Finished, Home, Process, World, assert_whole_and_in_order, source, until};

const POISON: &str = "poison";

/// The page's commands, which must all be run, in order.
struct Runbook {
    commands: std::vec::IntoIter<String>,
    /// This test's values for those on the page.
    values: Vec<(&'static str, String)>,
}

impl Runbook {
    fn read() -> Self {
        let page = std::fs::read_to_string(source("docs/runbook.md")).unwrap();
        let commands = page.lines().filter(|line| line.starts_with("fanlog ")).map(String::from);
        Self { commands: Vec::from_iter(commands).into_iter(), values: Vec::new() }
    }

    #[track_caller]
    fn run(&mut self, home: &Home, start: &str) -> Finished {
        let line = self.commands.next().unwrap();
        assert!(line.starts_with(&format!("fanlog {start}")), "{line}");
        let line = self.values.iter().fold(line, |line, (theirs, ours)| line.replace(theirs, ours));
        let mut shell = home.command("sh");
        shell.env("FANLOG_CONFIG", "fanlog.toml").env("FANLOG", FANLOG);
        Process::start(shell.arg("-c").arg(line.replacen("fanlog", "\"$FANLOG\"", 1))).finish().ok()
    }
}

/// A webhook, and the records that it has taken.
struct Service {
    table: String,
    taken: Arc<Mutex<Vec<String>>>,
}

impl Service {
    fn start(world: &World, name: &str, takes_poison: bool) -> Self {
        let taken = Arc::<Mutex<Vec<String>>>::default();
        let rows = taken.clone();
        let (url, _) = serve(world, move |event| {
            let texts = texts(event);
            if !takes_poison && texts.iter().any(|text| text == POISON) {
                return (500, "no such account".into());
            }
            rows.lock().extend(texts);
            (200, String::new())
        });
        let certificate = world.folder.path().join(name);
        std::fs::rename(world.folder.path().join("hook.pem"), &certificate).unwrap();
        Self { table: format!("webhook = {url:?}\nca_file = {certificate:?}"), taken }
    }

    fn records(&self) -> Vec<String> {
        self.taken.lock().iter().filter(|it| *it != POISON).cloned().collect()
    }
}

/// With `other`, the stream is read by a fleet of two.
fn follow_the_runbook(mut world: World, other: Option<Home>) {
    let (billing, mended) = (Service::start(&world, "a", false), Service::start(&world, "b", true));
    let indexer = Service::start(&world, "c", true);
    let configure = |world: &World, billing: &Service| {
        let (billing, indexer) = (&billing.table, &indexer.table);
        let file = format!(
            "data_dir = 'data'\n[processor.billing]\n{billing}\n[processor.indexer]\n{indexer}"
        );
        other.iter().chain([&world.home]).for_each(|it| _ = it.file("fanlog.toml", &file));
    };
    let indexer_goes_on = |world: &mut World| {
        world.put(10);
        until("the indexer", || indexer.records().len() >= world.sent.len());
    };

    configure(&world, &billing);
    let flags = format!("--config fanlog.toml {}", if other.is_some() { FLEET } else { "" });
    let runs = Vec::from_iter(other.iter().chain([&world.home]).map(|it| it.run(&flags)));
    other.iter().for_each(|it| await_share(it, 2, 1));
    world.put(20);
    indexer_goes_on(&mut world);
    std::thread::sleep(Duration::from_millis(5));
    let (since, first_wrong) = (SystemTime::now(), world.sent.len());
    world.put(30);
    // The commands are run in `world`, which in a fleet does not have the stuck shard.
    let status = world.status();
    let shard = usize::from(status["fleet"]["leases"][0]["worker"] == status["fleet"]["worker"]);
    let poison = world.stream.put_to(SHARDS[shard], Some("key"), POISON).unwrap();
    world.put(30);
    world.stream.split(SHARDS[1 - shard]).unwrap();
    indexer_goes_on(&mut world);
    until("status to say why", || world.status().to_string().contains("no such account"));

    let mut book = Runbook::read();
    let screen = book.run(&world, "status").stdout;
    assert!(screen.contains(SHARDS[shard]) && screen.contains("account"), "{screen}");
    book.run(&world, "cursor pause");
    std::thread::sleep(Duration::from_millis(5));
    let (paused_at, first_unread) = (SystemTime::now(), world.sent.len());
    book.values = vec![
        ("--shard 3", format!("--shard {shard}")),
        ("49681471684603130977", poison.sequence_number().into()),
        ("2026-03-01T02:05:00Z", humantime::format_rfc3339(since).to_string()),
        ("2026-03-01T02:45:00Z", humantime::format_rfc3339(paused_at).to_string()),
    ];
    assert!(book.run(&world, "dead-letters isolate").stdout.contains(poison.sequence_number()));
    let around = book.run(&world, "read").data();
    assert_eq!((around.len(), &*around[3]), (4, POISON));
    book.run(&world, "dead-letters set-aside");
    indexer_goes_on(&mut world);

    configure(&world, &mended);
    assert!(book.run(&world, "reload").stdout.contains("Would restart: billing."));
    assert!(book.run(&world, "reload").stdout.contains("Restarted: billing."));
    indexer_goes_on(&mut world);
    assert_eq!(mended.records(), [""; 0]);

    book.run(&world, "replay");
    assert_whole_and_in_order(&world.sent[first_wrong..first_unread], &mended.records());
    assert_eq!(mended.taken.lock().drain(..).filter(|it| it == POISON).count(), 1);
    indexer_goes_on(&mut world);

    book.run(&world, "cursor limit");
    book.run(&world, "cursor resume");
    book.run(&world, "cursor list");
    let live = || [billing.records(), mended.records()].concat();
    until("billing to catch up", || live().len() >= world.sent.len());
    book.run(&world, "cursor limit");
    assert!(book.run(&world, "dead-letters list").stdout.contains(POISON));
    let letter = world.ok("dead-letters list --json").records().remove(0);
    book.values.push(("1772331012345", letter["id"].as_str().unwrap().into()));
    book.run(&world, "dead-letters purge");
    assert_eq!(world.ok("dead-letters list --json").stdout, "");
    assert_eq!(book.commands.next(), None);

    runs.into_iter().for_each(|run| _ = run.stop());
    world.check(&live());
    world.check(&indexer.records());
    let after_the_pause = HashSet::<_>::from_iter(&world.sent[first_unread..]);
    assert!(!billing.records().iter().any(|it| after_the_pause.contains(it)));
}

#[test]
fn billing_is_mended_and_replayed_while_the_indexer_goes_on() {
    follow_the_runbook(World::new(2), None);
}

#[test]
fn the_same_commands_work_from_the_worker_that_is_not_stuck() {
    let (world, dynamo) = fleet(2);
    let other = machine(&world, dynamo.main);
    follow_the_runbook(world, Some(other));
}
