//! The files for deploying, held against the binary.

use std::fs::read_to_string;

use serde_json::Value;

use super::{Process, World, source, tool};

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
    for file in [
        "fanlog@.service",
        "Dockerfile",
        "handler.Dockerfile",
        "kubernetes.yaml",
        "ecs/task-definition.json",
    ] {
        let text = read_to_string(source("examples").join(file)).unwrap();
        let words = text.split(|it: char| !it.is_ascii_uppercase() && it != '_');
        let variables: Vec<_> = words.filter(|word| word.starts_with("FANLOG_")).collect();
        assert!(!variables.is_empty(), "{file}");
        for variable in variables {
            let is_taken =
                ['=', ']', '\n', ' '].iter().any(|end| help.contains(&format!("{variable}{end}")));
            assert!(is_taken, "{file} sets {variable}");
        }
    }
}

#[test]
fn the_task_and_the_service_fit_ecss_api_and_the_collector_names_real_metrics() {
    let script = "import json, botocore.session, botocore.validate
model = botocore.session.get_session().get_service_model('ecs')
for operation, file in [('RegisterTaskDefinition', 'task-definition'), ('CreateService', 'service')]:
    shape = model.operation_model(operation).input_shape
    botocore.validate.validate_parameters(json.load(open(file + '.json')), shape)";
    let mut python = World::new(1).command(tool("bin/python"));
    python.current_dir(source("examples/ecs")).args(["-c", script]);
    Process::start(&mut python).finish().ok();

    let [collector, manual] = ["examples/ecs/collector.yaml", "docs/metrics.md"]
        .map(|it| read_to_string(source(it)).unwrap());
    let names = Vec::from_iter(collector.split('^').skip(1).filter_map(|it| it.split('$').next()));
    assert!(
        names.len() > 4 && names.iter().all(|it| manual.contains(&format!("`{it}`"))),
        "{names:?}"
    );
}
