//! A stream that KMS encrypts, and where its records land.

use serde_json::json;

use super::World;
use super::fleet_commands::{FLEET, fleet};

#[test]
fn a_new_directory_needs_encrypted_volume_and_one_that_exists_warns_without_it() {
    let world = World::new(1);
    world.stream.report_kms_key("alias/aws/kinesis");
    for command in ["check", "run"] {
        world.start(&format!("{command} --stream orders")).finish().failed(&["--encrypted-volume"]);
    }
    assert!(!world.dir.exists() && world.stream.consumers().is_empty());
    assert!(!world.run("--encrypted-volume").stop().stderr.contains("KMS"));

    let run = world.run("");
    super::until("the warning", || run.stderr().contains("encrypted_volume = true"));
    assert!(world.ok("check").stdout.contains("warning  encryption"));
}

#[test]
fn a_new_lease_table_gets_lease_kms_key_and_one_without_a_key_is_named() {
    const KEY: &str = "arn:aws:kms:us-east-1:123456789012:key/12ab";
    let (world, dynamo) = fleet(1);
    world.stream.report_kms_key("alias/payments");
    let (plain, keyed) = (format!("{FLEET} --encrypted-volume"), format!("--lease-kms-key {KEY}"));
    assert!(world.ok(&format!("check --stream orders {plain}")).stdout.contains("lease_kms_key"));
    let policy = world.ok(&format!("check --policy --stream orders {plain} {keyed}")).stdout;
    assert!(policy.contains(KEY), "{policy}");

    assert!(!world.run(&format!("{plain} {keyed}")).stop().stderr.contains("KMS"));
    let table = dynamo.call("DescribeTable", &json!({"TableName": "leases"}));
    assert_eq!(table["Table"]["SSEDescription"]["KMSMasterKeyArn"], KEY);

    std::fs::remove_dir_all(&world.dir).unwrap();
    let other = "--lease-table other --encrypted-volume";
    let run = world.run(other);
    super::until("the warning", || run.stderr().contains("lease_kms_key"));
    run.stop();
    world.start(&format!("run {other} {keyed}")).finish().failed(&["no KMS key", "update-table"]);
}
