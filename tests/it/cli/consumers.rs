//! Consumers that starts on an empty disk would leave behind.

use fanlog::sim::Fault;

use super::World;

#[test]
fn a_fourth_new_directory_makes_up_no_consumer_until_one_is_reused_or_removed() {
    let world = World::new(1);
    let lose_disk = || std::fs::remove_dir_all(&world.dir).unwrap();
    for _ in 0..2 {
        world.run("").stop();
        lose_disk();
    }
    world.run("").stop();
    // A directory that has its consumer is not refused, even under the last release's policy.
    let denial = Fault::error("AccessDeniedException").operation("ListStreamConsumers");
    world.kinesis.inject(denial.clone().times(1));
    world.run("").stop();
    let listed = world.ok("consumers --json").records();
    assert_eq!(listed.iter().filter(|it| it["ours"] == true).count(), 1);
    assert!(world.ok("check --stream orders").stdout.contains("free slots: 17 of 20"));
    lose_disk();

    let names = world.stream.consumers();
    let mut causes: Vec<_> = names.iter().map(String::as_str).collect();
    let listed = world.ok("consumers --stream orders").stdout;
    assert!(causes.iter().all(|name| listed.contains(name)), "{listed}");
    causes.extend(["--consumer-name", "fanlog deregister"]);
    for _ in 0..2 {
        world.start("run --stream orders").finish().failed(&causes);
    }
    assert!(!world.start("check --stream orders").finish().status.success());
    world.kinesis.inject(denial);
    world.start("run --stream orders").finish().failed(&["kinesis:ListStreamConsumers"]);
    world.kinesis.clear_faults();

    world.run(&format!("--consumer-name {}", names[0])).stop();
    lose_disk();
    world.ok(&format!("deregister --yes --stream orders --consumer-name {}", names[0]));
    world.run("").stop();
    assert_eq!(world.stream.consumers().len(), 3);
}
