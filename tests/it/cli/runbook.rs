//! The story of `docs/runbook.md`, with its commands taken from that page.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde_json::Value;

use super::webhooks::{serve, texts};
use super::{FANLOG, Finished, Process, World, assert_whole_and_in_order, source, until};

const SHARD: &str = "shardId-000000000000";
const POISON: &str = "poison";

/// What billing has written, and whether its fix is deployed.
#[derive(Default)]
struct Billing {
    rows: Vec<String>,
    is_fixed: bool,
}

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
    fn run(&mut self, world: &World, start: &str) -> Finished {
        let line = self.commands.next().unwrap();
        assert!(line.starts_with(&format!("fanlog {start}")), "{line}");
        let line = self.values.iter().fold(line, |line, (theirs, ours)| line.replace(theirs, ours));
        let mut shell = world.command("sh");
        shell.env("FANLOG_DATA_DIR", &world.dir).env("FANLOG", FANLOG);
        Process::start(shell.arg("-c").arg(line.replacen("fanlog", "\"$FANLOG\"", 1))).finish().ok()
    }
}

fn billing_status(world: &World) -> Value {
    world.status()["processors"][0].clone()
}

#[test]
fn billing_is_unstuck_and_rewound_while_ingest_and_the_indexer_go_on() {
    let mut world = World::new(1);
    let rewind_to = SystemTime::now() - Duration::from_secs(300);
    for _ in 0..20 {
        let (key, data) = world.next_record(0);
        world.stream.put_at(SHARD, rewind_to - Duration::from_secs(60), Some(&key), data).unwrap();
    }
    world.put(30);
    let poison = world.stream.put("key-0", POISON).unwrap();
    world.put(30);
    world.stream.split(SHARD).unwrap();
    world.put(30);

    let (billing, indexed) =
        (Arc::<Mutex<Billing>>::default(), Arc::<Mutex<Vec<String>>>::default());
    let (books, index) = (billing.clone(), indexed.clone());
    let (billing_url, _) = serve(&world, move |event| {
        let (mut books, texts) = (books.lock(), texts(event));
        if !books.is_fixed && texts.iter().any(|text| text == POISON) {
            return (500, String::new());
        }
        books.rows.extend(texts);
        (200, String::new())
    });
    std::fs::rename(world.folder.path().join("hook.pem"), world.folder.path().join("billing.pem"))
        .unwrap();
    let (indexer_url, _) = serve(&world, move |event| {
        index.lock().extend(texts(event).into_iter().filter(|text| text != POISON));
        (200, String::new())
    });
    world.file(
        "fanlog.toml",
        format!(
            "[processor.billing]\nwebhook = {billing_url:?}\nca_file = 'billing.pem'\n\
             [processor.indexer]\nwebhook = {indexer_url:?}\nca_file = 'hook.pem'"
        ),
    );
    let run = world.run("--config fanlog.toml");
    let others_go_on = |world: &mut World| {
        world.put(10);
        until("the indexer", || indexed.lock().len() >= world.sent.len());
    };
    until("billing to be stuck", || billing_status(&world)["stalls"][0].is_object());
    others_go_on(&mut world);
    let subscriptions = |world: &World| {
        let calls = world.kinesis.calls();
        calls.iter().filter(|call| call.operation() == "SubscribeToShard").count()
    };
    let subscribed = subscriptions(&world);

    let mut book = Runbook::read();
    book.values = vec![
        ("--shard 3", "--shard 0".into()),
        ("49681471684603130977", poison.sequence_number().into()),
        ("2026-03-01T02:05:00Z", humantime::format_rfc3339(rewind_to).to_string()),
        ("2026-03-01T02:41:00Z", humantime::format_rfc3339(poison.arrival_time()).to_string()),
    ];
    assert!(book.run(&world, "status").stdout.contains("500"));
    assert!(book.run(&world, "dead-letters isolate").stdout.contains(poison.sequence_number()));
    assert_eq!(book.run(&world, "read").data()[..2], [POISON, &world.sent[50]]);
    assert!(!book.run(&world, "read").data().is_empty());
    book.run(&world, "dead-letters set-aside");
    others_go_on(&mut world);
    until("billing to go on", || world.status()["cursors"][0]["lag_records"] == 0);
    world.check(&billing.lock().rows);

    *billing.lock() = Billing { rows: Vec::new(), is_fixed: true };
    book.run(&world, "cursor export");
    book.run(&world, "cursor limit");
    let replayed = format!("replayed: {}; skipped: 0", world.sent.len() - 20 + 1);
    assert!(book.run(&world, "cursor seek").stdout.contains(&replayed));
    assert!(billing.lock().rows.is_empty());
    assert!(book.run(&world, "cursor seek").stdout.contains(&replayed));
    others_go_on(&mut world);
    book.run(&world, "cursor list");
    until("billing to catch up", || world.status()["cursors"][0]["lag_records"] == 0);
    book.run(&world, "cursor limit");

    let (poisons, rows): (Vec<_>, _) = billing.lock().rows.drain(..).partition(|row| row == POISON);
    assert_whole_and_in_order(&world.sent[20..], &rows);
    assert_eq!(poisons.len(), 1);
    assert!(book.run(&world, "dead-letters list").stdout.contains(POISON));
    book.run(&world, "dead-letters purge");
    assert_eq!(book.commands.next(), None);
    world.check(&indexed.lock());
    assert_eq!(subscriptions(&world), subscribed);
    run.stop();
}
