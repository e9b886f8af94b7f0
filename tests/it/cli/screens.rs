//! `status`, `top` and `shards`, in pipes and on a terminal.

use fanlog::sim::Fault;
use serde_json::json;

use super::http::SHARDS;
use super::{Home, World, until};

#[track_caller]
fn assert_fits(screen: &str, rows: usize) {
    let fits = screen.lines().all(|line| line.chars().count() <= 80);
    assert!(fits && screen.lines().count() <= rows, "{screen}");
}

/// The first screen of `status` that has `fact`. It and all before it must fit.
fn screen_with(world: &World, fact: &str) -> String {
    let mut screen = String::new();
    until(fact, || {
        screen = world.ok("status").stdout;
        assert_fits(&screen, 23);
        screen.contains(fact)
    });
    screen
}

#[test]
fn status_fits_one_screen_with_a_thousand_failing_shards() {
    let world = World::new(1000);
    world.kinesis.inject(Fault::error("InternalFailure").operation("SubscribeToShard"));
    let _run = world.run("");
    let screen = screen_with(&world, "1,000 retrying");
    assert!(screen.contains("more, for"), "{screen}");
    let all = world.ok("status --all").stdout;
    assert_fits(&all, usize::MAX);
    assert_eq!(all.lines().filter(|line| line.starts_with("shardId-")).count(), 1000);
}

/// On a busy machine, an unoptimised build that retries a thousand shards would get no record in.
#[test]
fn status_fits_one_screen_with_failing_shards_and_a_stuck_processor() {
    let world = World::new(50);
    let record = world.stream.put_to(SHARDS[0], Some("key"), "poison").unwrap();
    let name = "billing-".repeat(8);
    world.file("fanlog.toml", format!("[processor.{name}]\nkcl = ['false']\nmax_attempts = 1"));
    world.kinesis.inject(Fault::delay(std::time::Duration::ZERO).shard(SHARDS[0]));
    world.kinesis.inject(Fault::error("InternalFailure").operation("SubscribeToShard"));
    let _run = world.run("--config fanlog.toml");
    screen_with(&world, "49 retrying");
    let screen = screen_with(&world, record.sequence_number());
    for fact in [
        "1 record; pinned by",
        "keeps the rest for",
        "more, for",
        "InternalFailure",
        "the child ended",
    ] {
        assert!(screen.contains(fact), "{fact} is not in {screen}");
    }
}

#[test]
fn colour_needs_a_terminal_and_no_color_turns_it_off() {
    let mut world = World::new(1);
    let coloured = |home: &Home| {
        [("run --stream orders", "running"), ("status", ""), ("shards", ""), ("top", "SHARD")].map(
            |(words, awaited)| {
                let end = if awaited.is_empty() { "" } else { "SIGTERM" };
                let shown = home.terminal(words, awaited, end);
                assert_eq!(shown["code"], 0, "{shown}");
                shown["output"].as_str().unwrap().contains("\u{1b}[1m")
                    || shown["output"].as_str().unwrap().contains("\u{1b}[2m")
            },
        )
    };
    assert_eq!(coloured(&world), [true; 4]);
    assert!(!world.ok("status").stdout.contains('\u{1b}'));
    world.home.env.insert("NO_COLOR", "1".into());
    assert_eq!(coloured(&world), [false; 4]);
}

#[test]
fn a_handlers_escape_codes_reach_no_screen_and_no_log() {
    let mut world = World::new(1);
    world.put(1);
    let script = r#"printf '\033]0;title\007\n' >&2; printf '{"action":"status","responseFor":"\\u001b[2J\\u009b"}\n'; cat"#;
    world.file("handler.sh", script);
    world.file("fanlog.toml", "[processor.p]\nkcl = ['sh', 'handler.sh']\nmax_attempts = 1");
    let run = world.run("--config fanlog.toml");
    until("the handler's words", || world.ok("status").stdout.contains("[2J"));
    until("the handler's output", || run.stderr().contains("title"));
    let shown = [world.ok("status").stdout, world.ok("status --json").stdout, run.stop().stderr];
    assert!(!shown.concat().contains(|it: char| it.is_control() && it != '\n'), "{shown:?}");
}

#[test]
fn top_charts_and_leaves_the_terminal_as_it_was_however_it_ends() {
    let mut world = World::new(1);
    world.put(5);
    let _run = world.run("");
    world.ok("consume --cursor billing --limit 1");
    for end in ["q", "\u{3}", "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT"] {
        let shown = world.terminal("top --interval 100ms", "█", end);
        assert_eq!((&shown["code"], &shown["restored"]), (&json!(0), &json!(true)), "{end:?}");
        let output = shown["output"].as_str().unwrap();
        let last = |code: &str| output.rfind(code).unwrap();
        assert!(last("\u{1b}[?1049l") > last("\u{1b}[?1049h"), "{end:?}: {output:?}");
        assert!(last("\u{1b}[?25h") > last("\u{1b}[?25l"), "{end:?}: {output:?}");
    }
}

#[test]
fn without_a_terminal_top_says_so_or_prints_json() {
    let world = World::new(1);
    let _run = world.run("");
    world.start("top").finish().failed(&["needs a terminal", "--json"]);
    let top = world.start("top --json --interval 100ms");
    top.await_lines(2);
    assert_eq!(top.stop().records()[1]["shards"][0]["shard_id"], SHARDS[0]);
}

#[test]
fn shards_draws_splits_and_merges_and_a_long_lineage_stays_narrow() {
    let world = World::new(1);
    let split_and_merge = |shard: &str| {
        let [low, high] = world.stream.split(shard).unwrap();
        world.stream.merge(&low, &high).unwrap()
    };
    let await_shards = |count: usize| {
        until("the last shard to be read", || {
            world.status()["shards"][count - 1]["state"] == "subscribed"
        });
    };
    let mut open = split_and_merge(SHARDS[0]);
    let _run = world.run("");
    await_shards(4);
    let tree = world.ok("shards").stdout.replace("shardId-00000000000", "");
    let rows: Vec<_> = tree.lines().skip(1).collect();
    let expected = ["0 ", "├ 1 ", "│ └ merged into 3", "└ 2 ", "  └ 3 ", "      merge of 1 and 2"];
    assert!(
        rows.len() == 6 && rows.iter().zip(expected).all(|(row, it)| row.starts_with(it)),
        "{tree}"
    );
    assert!(rows[3].contains("ended") && rows[3].contains("50-100%"), "{tree}");
    let first = world.ok("shards --json").records().remove(0);
    assert_eq!(first["children"], json!([SHARDS[1], "shardId-000000000002"]));

    for _ in 0..12 {
        open = split_and_merge(&open);
    }
    await_shards(40);
    let tree = world.ok("shards").stdout;
    assert_fits(&tree, usize::MAX);
    assert_eq!(tree.lines().filter(|line| line.contains('%')).count(), 40, "{tree}");
}
