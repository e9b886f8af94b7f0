//! Beside a worker of the last release, which forwards nothing. `scripts/check-upgrade` runs this.

use super::endpoint::Subscriber;
use super::{API_ONLY, BOTH, Service};
use crate::cli::http::TOKEN;
use crate::cli::until;
use crate::cli::upgrade::last_release;

#[test]
#[ignore = "needs the last release"]
fn an_old_workers_shards_come_from_kinesis_and_a_pull_client_is_told_until_it_has_gone() {
    let mut service = Service::new(4);
    service.config = "[cursor.a]".into();
    let mut home = service.home();
    home.program = last_release();
    let old = home.run(&format!("--config fanlog.toml {API_ONLY}"));
    let workers = [service.worker(BOTH)];
    until("two shards each", || {
        workers[0].fleet()["workers"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["open_shards"] == 2)
            .count()
            == 2
    });
    let subscriber = Subscriber::start(&service, &workers[0]);
    let consume = service.command_with(TOKEN, "consume --cursor a");
    subscriber.keeps_up(&mut service);
    until("a warning", || consume.stderr().contains("cannot serve: 2"));
    assert_eq!(home.status()["fleet"]["trouble"], serde_json::Value::Null);

    old.stop();
    subscriber.keeps_up(&mut service);
    consume.await_lines(service.world.sent.len());
    service.world.check(&consume.stop().data());
}
