//! The lease table under load, on a stand-in that throttles as one partition of DynamoDB's does.

use std::time::Duration;

use serde_json::json;

use super::{API_ONLY, Service};
use crate::cli::isolation::shell_handler;
use crate::cli::until;

#[test]
fn a_flood_of_dead_letters_is_never_throttled_and_makes_no_later_scan_dear() {
    let mut service = Service::new(12);
    let rules = "max_attempts = 1\nmax_batch_records = 1\non_exhausted = 'dead-letter'";
    service.config = shell_handler("billing", "exit 1") + rules;
    let [first] = service.start([API_ONLY]);
    service.dynamo.main.fault("partition");
    service.world.put_padded(24, 150_000);
    until("the letters", || first.home.status()["processors"][0]["dead_letters"] == 24);
    let used = service.dynamo.main.usage();
    // Each letter is written once.
    assert!(used["throttled"] == 0 && used["PutItem"].as_u64() < Some(24 * 200), "{used}");

    // A worker's first scan past the letters finds out where they start.
    let workers = [first, service.worker(API_ONLY)];
    service.await_settled(&workers);
    let before = service.dynamo.main.usage()["Scan"].as_u64().unwrap();
    let [first, second] = workers;
    second.process.stop();
    service.await_settled(&[first]);
    let used = service.dynamo.main.usage();
    assert!(used["Scan"].as_u64().unwrap() - before < 100, "{before} before {used}");
}

#[test]
#[ignore = "takes a whole small machine; scripts/check-release runs it"]
fn twenty_workers_serve_every_shard_through_a_deploy_and_are_never_throttled() {
    let mut service = Service::new(60);
    // One process of Python answers them all.
    service.config = "lease_time = '60s'\n[cursor.a]".into();
    service.dynamo.main.fault("partition");
    let mut workers = Vec::from(service.start([super::BOTH; 20]));
    let consume = service.command_with(crate::cli::http::TOKEN, "consume --cursor a");
    for _ in 0..5 {
        service.world.put(200);
        workers.push(service.worker(super::BOTH));
        let old = workers.remove(0);
        service.api.remove(&old.api.0);
        assert!(!old.process.stop().stderr.contains("the lease has run out"));
        std::thread::sleep(Duration::from_secs(2));
    }
    service.await_settled(&workers);
    until("every record", || crate::cli::firsts(consume.stdout().lines()).len() == 1000);
    let data = consume.stop().data();
    service.world.check(&crate::cli::firsts(data.iter().map(String::as_str)));
    let used = service.dynamo.main.usage();
    println!("The table's units: {used}");
    assert_eq!(used["throttled"], json!(0));
}
