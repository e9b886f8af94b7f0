//! Where new cursors and the data directory are, by the configuration.

use super::isolation::shell_handler;
use super::{FANLOG, Process, World, until};

#[test]
fn cursors_start_where_the_configuration_says_and_only_once() {
    let mut world = World::new(1);
    let stored = ["a", "b", "c"].map(|text| world.stream.put("key", text).unwrap());
    let second = format!("from = '{}'\nfrom_shard = '0'", stored[1].sequence_number());
    std::thread::sleep(std::time::Duration::from_millis(1100));
    let late = shell_handler("late", r#"echo "$line" >>late"#);
    world.file(
        "fanlog.toml",
        format!("{late}from = 'latest'\n[cursor.all]\n[cursor.second]\n{second}"),
    );
    let run = world.run("--config fanlog.toml");
    world.put(1);
    until("the processor", || world.lines("late").len() == 1);
    assert_eq!(world.lines("late")[0].matches("sequenceNumber").count(), 1);
    assert_eq!(world.ok("consume --cursor second --limit 1").data(), ["b"]);
    let unused = world.status()["cursors"].as_array().unwrap().clone();
    assert_eq!(
        unused.iter().map(|it| it["unused"] == true).collect::<Vec<_>>(),
        [true, false, false]
    );
    assert!(world.ok("status").stdout.contains("all: no processor or client has used it"));
    let log = run.stop().stderr;
    assert_eq!(log.matches("a new cursor starts at").count(), 3, "{log}");

    let run = world.run("--config fanlog.toml");
    assert_eq!(world.ok("consume --cursor second --limit 1").data(), ["c"]);
    assert_eq!(world.ok("consume --cursor all --limit 1").data(), ["a"]);
    assert!(!run.stop().stderr.contains("a new cursor"));
}

#[test]
fn deleting_a_cursor_shows_what_is_unread_and_asks_on_a_terminal() {
    let mut world = World::new(1);
    world.put(7);
    let _run = world.run("");
    world.await_records(7);
    world.ok("consume --cursor a --limit 2");
    world.await_free_cursors();
    assert!(world.ok("cursor delete a --dry-run").stdout.contains("5 unread"));
    let refused = world.on_terminal("cursor delete a", "n");
    assert!(refused.stdout.contains("5 unread") && !refused.status.success());
    world.on_terminal("cursor delete a", "y").ok();
    world.start("cursor delete a").finish().failed(&["no cursor a"]);
}

#[test]
fn a_tilde_is_the_home_directory() {
    let world = World::new(1);
    let elsewhere = world.folder.path().join("etc");
    std::fs::create_dir(&elsewhere).unwrap();
    world.file("etc/fanlog.toml", "stream = 'orders'\ndata_dir = '~/data'");
    let start = || {
        let mut command = world.command(FANLOG);
        Process::start(command.args(["run", "--config", "fanlog.toml"]).current_dir(&elsewhere))
    };
    let run = start();
    until("fanlog to run", || run.stderr().contains("running"));
    run.stop();
    assert!(world.dir.join("segments").exists() && !elsewhere.join("~").exists());

    // The last release made this one, and a new log in its place would start afresh.
    std::fs::create_dir_all(elsewhere.join("~/data")).unwrap();
    start().finish().failed(&["move that one there"]);
}

#[test]
fn a_worker_keeps_a_cursor_that_is_newer_than_its_view_of_the_table() {
    use super::fleet_commands::{FLEET, await_share, fleet};

    let (world, dynamo) = fleet(1);
    world.file("fanlog.toml", "");
    let _run = world.run(&format!("{FLEET} --config fanlog.toml --lease-time 2s"));
    await_share(&world, 1, 1);
    // A new cursor's row has the worker scan the table, after it has read the cursors' rows.
    dynamo.main.fault("delay-scans");
    world.ok("cursor create first");
    world.file("fanlog.toml", "[cursor.audit]\nwhen_full = 'block'");
    world.ok("reload");
    dynamo.main.fault("none");
    until("the worker to see both", || {
        world.status()["fleet"]["cursors"].as_array().unwrap().len() == 2
    });
    let cursors = world.ok("cursor list --json").records();
    assert!(
        cursors.iter().any(|it| it["name"] == "audit" && it["when_full"] == "block"),
        "{cursors:?}"
    );
}
