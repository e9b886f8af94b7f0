//! The Grafana dashboard's queries, held against what a worker serves.

use serde_json::{Value, json};

use super::{BOTH, Service};
use crate::cli::isolation::shell_handler;
use crate::cli::monitoring::{Monitor, promtool};
use crate::cli::{Process, source, tool, until};

#[test]
fn each_query_is_valid_and_finds_a_series_that_has_its_legends_labels() {
    let mut service = Service::new(1);
    service.config = shell_handler("billing", "true") + "\n[cursor.idle]";
    service.world.put(3);
    let fault = fanlog::sim::Fault::error("InternalFailure").operation("SubscribeToShard");
    service.world.kinesis.inject(fault.times(1));
    let [worker] = service.start([&format!("{BOTH} --metrics-listen 127.0.0.1:0")]);
    let mut boto3 = service.world.command(tool("bin/python"));
    boto3.arg(source("tests/peers/kinesis_client.py")).arg("poll");
    let client = Process::start(boto3.env("AWS_ENDPOINT_URL_KINESIS", service.endpoint_url()));
    client.await_lines(3);
    let monitor = Monitor::of(&worker.process);
    until("a call", || {
        monitor.value("fanlog_processor_handled_records_total", "billing") == Some(3.0)
    });

    // Each series of a real scrape, with the label that Prometheus adds, and rising.
    let scrape = monitor.get("/metrics").1;
    let series = scrape
        .lines()
        .filter(|line| line.starts_with("fanlog_") && line.contains('{'))
        .map(|line| {
            let series = line.rsplit_once(' ').unwrap().0.replacen('{', r#"{instance="a","#, 1);
            json!({"series": series, "values": "1+1x10"})
        });
    let dashboard = std::fs::read_to_string(source("examples/grafana.json")).unwrap();
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it["targets"].as_array().unwrap());
    let check = |target: &Value| {
        let query = target["expr"]
            .as_str()
            .unwrap()
            .replace("$stream", "orders")
            .replace("$__rate_interval", "5m");
        let labels = target["legendFormat"].as_str().unwrap().split("{{").skip(1);
        // This copies a label to `has`, and keeps the series in which that is not empty.
        let with_label = |query: String, label: &str| {
            let label = label.split_once("}}").unwrap().0;
            format!(
                r#"(label_replace({query}, "has", "{label}", "{label}", ".+") and on (has) label_replace(vector(1), "has", "{label}", "", ""))"#
            )
        };
        let expr = format!("count({}) > bool 0", labels.fold(query, with_label));
        json!({"expr": expr, "eval_time": "10m", "exp_samples": [{"labels": "{}", "value": 1}]})
    };
    let checks = Vec::from_iter(targets.map(check));
    assert!(checks.len() > 10);
    let test = json!({"tests": [{"interval": "1m", "input_series": Vec::from_iter(series), "promql_expr_test": checks}]});
    promtool(|it| it.args(["test", "rules"]).arg(worker.home.file("test.yml", test.to_string())));
}
