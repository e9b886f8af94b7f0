//! Going on from what the first and the last release have stored, and working beside them.
//! `scripts/check-upgrade` builds those and runs these.

use std::path::PathBuf;

use serde_json::Value;

use super::fleet_commands::{FLEET, await_share, fleet, machine};
use super::http::SHARDS;
use super::webhooks::{configure, serve, texts};
use super::{FANLOG, Home, World, until};

fn first_release() -> PathBuf {
    std::env::var_os("FANLOG_FIRST_RELEASE").expect("run scripts/check-upgrade").into()
}

pub fn last_release() -> PathBuf {
    std::env::var_os("FANLOG_LAST_RELEASE").expect("run scripts/check-upgrade").into()
}

/// Sets up the processor `p`, which makes a dead letter of poison. Gives all else that it has had.
fn processor(world: &World) -> impl Fn() -> Vec<String> + use<> {
    let is_good = |event: &Value| !texts(event).iter().any(|it| it.starts_with("poison"));
    let (url, requests) =
        serve(world, move |it| (if is_good(it) { 200 } else { 500 }, String::new()));
    configure(world, &url, "max_attempts = 1\nbisect = true\non_exhausted = 'dead-letter'");
    move || requests.lock().iter().filter(|it| is_good(&it.1)).flat_map(|it| texts(&it.1)).collect()
}

fn letters(home: &Home) -> Vec<Value> {
    home.ok("dead-letters list --cursor p --json").records()
}

#[test]
#[ignore = "needs the first release"]
fn a_directory_of_the_first_release_goes_on_with_its_cursors_dead_letters_and_gaps() {
    a_directory_goes_on(first_release());
}

#[test]
#[ignore = "needs the last release"]
fn a_directory_of_the_last_release_goes_on_with_its_cursors_dead_letters_and_gaps() {
    a_directory_goes_on(last_release());
}

#[test]
#[ignore = "needs the last release"]
fn a_pause_and_a_limit_of_the_last_release_still_hold() {
    let (world, dynamo) = fleet(1);
    for flags in ["", FLEET] {
        let mut home = machine(&world, dynamo.main);
        home.program = last_release();
        let run = home.run(flags);
        for words in ["create a", "pause a", "limit a 5"] {
            home.ok(&format!("cursor {words}"));
        }
        run.stop();
        home.program = FANLOG.into();
        let _run = home.run(flags);
        until("the controls", || {
            let status = home.status();
            let cursor = if flags.is_empty() {
                &status["cursors"][0]
            } else {
                &status["fleet"]["cursors"][0]
            };
            cursor["paused"] == true && cursor["max_records_per_second"] == 5
        });
    }
}

fn a_directory_goes_on(release: PathBuf) {
    let mut world = World::new(1);
    world.home.program = release;
    let got = processor(&world);
    world.put(20);
    world.put_aggregate(SHARDS[0], 10);
    world.stream.put("key", "poison").unwrap();
    world.stream.split(SHARDS[0]).unwrap();
    world.put(40);
    let run = world.run("--config fanlog.toml");
    world.await_caught_up(62);
    // It stops inside the aggregate.
    let mut audited = world.ok("consume --cursor audit --limit 25").data();
    world.lose_a_record(run);
    world.put(30);
    let run = world.run("--config fanlog.toml");
    world.await_records(92);
    run.stop();
    let (gaps, kept) = (world.status()["gaps"].take(), letters(&world));
    assert_eq!((gaps.as_array().unwrap().len(), kept.len(), got().len()), (2, 1, 70));

    world.home.program = FANLOG.into();
    world.ok("verify");
    world.put(30);
    let run = world.run("--config fanlog.toml");
    assert_eq!((world.status()["gaps"].take(), letters(&world)), (gaps, kept));
    (1..=2).for_each(|id| _ = world.ok(&format!("gaps accept {id}")));
    until("every record", || got().len() >= 130);
    audited.extend(world.ok("consume --cursor audit --limit 106").data());
    run.stop();
    world.check(&got());
    audited.retain(|it| it != "poison");
    world.check(&audited);
}

#[test]
#[ignore = "needs the first release"]
fn a_fleet_of_the_first_release_is_upgraded_one_worker_at_a_time() {
    a_fleet_is_upgraded(first_release(), |world| {
        _ = world.start("reload").finish().failed(&["did not answer"])
    });
}

#[test]
#[ignore = "needs the last release"]
fn a_fleet_of_the_last_release_is_upgraded_one_worker_at_a_time() {
    a_fleet_is_upgraded(last_release(), |world| _ = world.ok("reload"));
}

/// `reload` is run on a new worker, beside an old one.
fn a_fleet_is_upgraded(release: PathBuf, reload: fn(&World)) {
    let (mut world, dynamo) = fleet(4);
    let mut other = machine(&world, dynamo.main);
    (world.home.program, other.program) = (release.clone(), release);
    let got = processor(&world);
    let flags = format!("{FLEET} --config {}", world.folder.path().join("fanlog.toml").display());
    let mut poisons = 0;
    let mut traffic = |world: &mut World| {
        for shard in world.stream.open_shards() {
            poisons += 1;
            world.stream.put_to(&shard, Some("key"), format!("poison {poisons}")).unwrap();
        }
        world.put(100);
        until("every record", || got().len() >= world.sent.len());
        poisons
    };
    let (one, two) = (world.run(&flags), other.run(&flags));
    await_share(&world, 2, 2);
    world.ok("cursor create idle");
    traffic(&mut world);
    world.stream.split(SHARDS[0]).unwrap();
    traffic(&mut world);

    one.stop();
    world.home.program = FANLOG.into();
    let one = world.run(&flags);
    // These write rows that the first release does not know.
    world.ok("cursor limit idle 1000");
    reload(&world);
    traffic(&mut world);
    world.stream.split(SHARDS[1]).unwrap();
    traffic(&mut world);
    for home in [&world.home, &other] {
        let status = home.status();
        assert!(status["processors"][0]["handled_records"].as_u64() > Some(0), "{status}");
        assert_eq!(status["fleet"]["trouble"], Value::Null);
    }

    two.stop();
    other.program = FANLOG.into();
    let two = other.run(&flags);
    let poisons = traffic(&mut world);
    until("every letter", || letters(&world).len() == poisons);
    [one, two].into_iter().for_each(|it| _ = it.stop());

    let fresh = machine(&world, dynamo.main);
    let run = fresh.run(&flags);
    assert_eq!(letters(&fresh).len(), poisons);
    let limit = world.sent.len() + poisons;
    let mut idle = fresh.ok(&format!("consume --cursor idle --limit {limit}")).data();
    idle.retain(|it| !it.starts_with("poison"));
    run.stop();
    world.check(&idle);
    world.check(&got());
}
