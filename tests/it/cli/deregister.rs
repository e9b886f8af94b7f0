//! `fanlog deregister`.

use fanlog::sim::Fault;

use super::World;

#[test]
fn the_consumer_goes_only_when_run_is_down_and_someone_agrees() {
    let mut world = World::new(1);
    let run = world.run("");
    world.start("deregister --yes").finish().failed(&["stop it first"]);
    run.stop();
    world.start("deregister").finish().failed(&["no terminal", "--yes"]);
    assert_eq!(world.on_terminal("deregister", "").status.code(), Some(1));
    assert_eq!(world.stream.consumers().len(), 1);

    assert!(world.on_terminal("deregister", "y").ok().stdout.contains("Deregistered arn:"));
    assert!(world.stream.consumers().is_empty());
    assert_eq!(world.ok("deregister --json").records()[0]["deregistered"], false);

    world.put(3);
    let _run = world.run("");
    world.check(&world.ok("consume --cursor a --limit 3").data());
}

#[test]
fn a_named_consumer_goes_without_its_directory_and_no_other_does() {
    let world = World::new(1);
    world.run("--consumer-name other").stop();
    world.run("--consumer-name ours").stop();
    assert!(world.ok("deregister --yes").stdout.contains("--consumer-name"));
    std::fs::remove_dir_all(&world.dir).unwrap();
    world.start("deregister --yes --stream orders").finish().failed(&["--consumer-name"]);
    let theirs = format!("consumer_arn = '{}/consumer/other:1'", world.stream.arn());
    world.file("theirs.toml", format!("stream = 'orders'\n{theirs}"));
    world.start("deregister --yes --config theirs.toml").finish().failed(&["someone else's"]);

    // A handler that is no longer installed is no obstacle.
    world
        .file("ours.toml", "stream = 'orders'\nconsumer_name = 'ours'\nprocessor.p.kcl = ['gone']");
    let words = "deregister --yes --json --config ours.toml";
    let denial = Fault::error("AccessDeniedException").operation("DeregisterStreamConsumer");
    world.kinesis.inject(denial.times(1));
    world.start(words).finish().failed(&["allow kinesis:DeregisterStreamConsumer"]);
    assert_eq!(world.ok(words).records()[0]["deregistered"], true);
    assert_eq!(world.stream.consumers(), ["other"]);
}
