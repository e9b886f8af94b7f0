//! A processor's cursor stays its own while it does not run, and through a change of name.

use serde_json::{Value, json};

use super::fleet_commands::{FLEET, await_share, fleet, machine};
use super::isolation::shell_handler;
use super::webhooks::{serve, texts};
use super::{Home, World, until};

const RUN: &str = "--config fanlog.toml";

/// A stopped directory in which the processor `billing` has 5 records to read.
fn stopped_with_a_backlog() -> World {
    let mut world = World::new(1);
    world.file("fanlog.toml", shell_handler("billing", "exit 1"));
    world.put(5);
    let run = world.run(RUN);
    world.await_records(5);
    run.stop();
    world
}

#[test]
fn a_stopped_processors_cursor_is_neither_consumed_nor_deleted_until_it_is_disowned() {
    let world = stopped_with_a_backlog();
    for command in ["consume --cursor billing", "cursor delete billing --yes"] {
        world.start(command).finish().failed(&["belongs to a processor", "cursor disown billing"]);
    }
    world.ok("cursor disown billing");
    world.check(&world.ok("consume --cursor billing").data());
    world.ok("cursor delete billing --yes");
}

#[test]
fn a_configured_processors_cursor_is_neither_disowned_nor_deleted() {
    let world = stopped_with_a_backlog();
    let _run = world.run(RUN);
    for command in ["cursor disown billing", "cursor delete billing --yes"] {
        world.start(command).finish().failed(&["out of the configuration"]);
    }
    world.file("fanlog.toml", "");
    world.ok("reload");
    world.start("consume --cursor billing").finish().failed(&["cursor disown billing"]);
    world.ok("cursor delete billing --yes");
}

#[test]
fn a_worker_without_the_processor_keeps_clients_off_its_cursor() {
    let (world, dynamo) = fleet(1);
    world.file("fanlog.toml", shell_handler("billing", ":"));
    world.run(&format!("{FLEET} {RUN}")).stop();
    let other = machine(&world, dynamo.main);
    let _run = other.run(FLEET);
    for command in ["consume --cursor billing", "cursor delete billing --yes"] {
        other.start(command).finish().failed(&["cursor disown billing"]);
    }
    other.ok("cursor disown billing");
    other.ok("cursor delete billing --yes");
}

#[test]
fn deleting_with_no_terminal_needs_yes() {
    let world = stopped_with_a_backlog();
    world.ok("cursor create audit");
    world.start("cursor delete audit").finish().failed(&["5 unread", "--yes"]);
    assert_eq!(world.status()["cursors"][0]["name"], "audit");
}

#[test]
fn a_start_with_a_renamed_processor_is_refused_until_its_cursor_follows() {
    let world = stopped_with_a_backlog();
    world.ok("cursor limit billing 7");
    world.file("fanlog.toml", shell_handler("invoicing", "exit 1"));
    for command in ["run", "check"] {
        let refused = world.start(&format!("{command} {RUN}")).finish();
        refused.failed(&["cursor rename billing invoicing", "cursor create invoicing"]);
    }
    world.start("cursor rename billing billing").finish().failed(&["exists"]);
    world.ok("cursor rename billing invoicing");
    let _run = world.run(RUN);
    let cursors = world.ok("cursor list --json").records();
    let facts = ["name", "lag_records", "max_records_per_second"].map(|it| cursors[0][it].clone());
    assert_eq!((cursors.len(), facts), (1, [json!("invoicing"), json!(5), json!(7)]));
}

#[test]
fn a_processor_with_a_dropped_ones_handler_starts_anew_once_its_cursor_is_made() {
    let world = stopped_with_a_backlog();
    world.file("fanlog.toml", shell_handler("audit", "exit 1"));
    world.ok("cursor create audit");
    world.run(RUN).stop();
}

/// Renames the running processor `billing` on `world`'s worker and any `others`. Its first record is a dead
/// letter.
fn rename_while_running(world: &mut World, others: &[Home], flags: &str) {
    let (url, requests) = serve(world, |event| match texts(event)[0].contains(" 0 ") {
        true => (500, String::new()),
        false => (200, String::new()),
    });
    let configure = |world: &World, name: &str| {
        let ca_file = world.folder.path().join("hook.pem");
        let table = format!(
            "[processor.{name}]\nwebhook = {url:?}\nca_file = {ca_file:?}\nmax_batch_records = 1\n\
             max_attempts = 1\non_exhausted = 'dead-letter'"
        );
        others.iter().chain([&world.home]).for_each(|home| drop(home.file("fanlog.toml", &table)));
    };
    let got = || Vec::from_iter(requests.lock().iter().flat_map(|(_, event)| texts(event)));
    configure(world, "billing");
    let _runs = Vec::from_iter(others.iter().chain([&world.home]).map(|home| home.run(flags)));
    if !others.is_empty() {
        await_share(world, 2, 1);
    }
    world.put(20);
    until("the records", || got().len() == 20);

    configure(world, "invoicing");
    world.start("reload").finish().failed(&["cursor rename billing invoicing"]);
    world.ok("cursor rename billing invoicing");
    world.put(20);
    world.ok("reload");
    until("the later records", || world.sent[20..].iter().all(|text| got().contains(text)));
    world.check(&got());
    let letters = world.ok("dead-letters list --json").records();
    assert_eq!(Vec::from_iter(letters.iter().map(|it| &it["cursor"])), ["invoicing"]);
}

#[test]
fn a_running_processor_is_renamed_with_no_record_lost_or_repeated() {
    rename_while_running(&mut World::new(2), &[], RUN);
}

#[test]
fn a_fleets_processor_is_renamed_with_no_record_lost_or_repeated() {
    let (mut world, dynamo) = fleet(2);
    let other = machine(&world, dynamo.main);
    rename_while_running(&mut world, &[other], &format!("{FLEET} {RUN}"));
}

#[test]
fn a_fleet_that_is_down_gets_past_the_refusal_even_from_an_empty_disk() {
    let (mut world, dynamo) = fleet(1);
    world.file("fanlog.toml", shell_handler("billing", "exit 1"));
    world.put(5);
    let run = world.run(&format!("{FLEET} {RUN} --lease-time 2s"));
    await_share(&world, 1, 1);
    until("its row to name the cursor", || {
        world.status()["fleet"]["cursors"][0]["name"] == "billing"
    });
    run.kill();
    world.ok("cursor limit billing 7");

    let other = machine(&world, dynamo.main);
    other.file("fanlog.toml", shell_handler("invoicing", "exit 1"));
    other.start(&format!("run --stream orders {FLEET} {RUN}")).finish().failed(&["cursor rename"]);
    other.ok("cursor rename billing invoicing --stream orders --lease-table leases");
    world.ok("cursor create audit");
    world.ok("cursor disown invoicing");
    let _run = other.run(&format!("{FLEET} {RUN}"));
    world.check(&other.ok("consume --cursor audit --limit 5").data());
    let cursors = other.ok("cursor list --json").records();
    let facts = Value::from_iter(
        cursors.iter().map(|it| json!([it["name"], it["max_records_per_second"]])),
    );
    assert_eq!(facts, json!([["audit", null], ["invoicing", 7]]));
}

#[test]
fn two_programs_with_the_same_file_name_are_two_handlers() {
    let world = World::new(1);
    for name in ["billing", "search"] {
        std::fs::create_dir(world.folder.path().join(name)).unwrap();
        std::os::unix::fs::symlink("/bin/sh", world.folder.path().join(name).join("bootstrap"))
            .unwrap();
        world.file("fanlog.toml", format!("[processor.{name}]\nlambda = ['{name}/bootstrap']"));
        world.run(RUN).stop();
    }
    assert_eq!(world.ok("cursor list --json").records().len(), 2);
}
