//! The files for deploying, held against the binary.

use std::fs::read_to_string;

use serde_json::Value;

use super::{World, source};

#[test]
fn each_example_policy_is_what_check_prints() {
    let world = World::new(1);
    for (name, flags) in [
        ("fan-out", "--mode fan-out"),
        ("polling", "--mode polling"),
        ("fleet", "--lease-table orders-leases"),
    ] {
        let printed = world.ok(&format!("check --policy --stream orders {flags}")).stdout;
        let printed = printed.replace(":000000000000:", ":111122223333:");
        let example = read_to_string(source(&format!("examples/iam/{name}.json"))).unwrap();
        let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
        assert_eq!(parse(&example), parse(&printed), "{name}.json should be:\n{printed}");
    }
}

#[test]
fn the_deployment_examples_set_only_variables_that_run_takes() {
    let help = World::new(1).ok("run --help").stdout;
    for file in ["fanlog.service", "Dockerfile", "kubernetes.yaml"] {
        let text = read_to_string(source("examples").join(file)).unwrap();
        let words = text.split(|it: char| !it.is_ascii_uppercase() && it != '_');
        let variables: Vec<_> = words.filter(|word| word.starts_with("FANLOG_")).collect();
        assert!(!variables.is_empty(), "{file}");
        for variable in variables {
            let is_taken = ['=', ']'].iter().any(|end| help.contains(&format!("{variable}{end}")));
            assert!(is_taken, "{file} sets {variable}");
        }
    }
}
