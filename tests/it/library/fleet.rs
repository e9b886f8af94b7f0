//! Consumers that share a lease table.

mod isolation;

use std::time::{Duration, SystemTime};

use fanlog::sim::Fault;
use fanlog::{Consumer, ConsumerBuilder, Cursor, ErrorKind, FleetStatus, OnGap, SeekTo, StartFrom};
use fanlog_storage::{Directory, Options};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::rig::*;
use crate::dynamo::Dynamo;

struct Fleet {
    rig: Rig,
    dynamo: Dynamo,
}

impl std::ops::Deref for Fleet {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl Fleet {
    async fn new(shards: usize) -> Self {
        let rig = Rig::on(quick().stream_age(HOUR * 100), shards).await;
        Self { rig, dynamo: Dynamo::start() }
    }

    fn alone(&self, dir: &TempDir) -> ConsumerBuilder {
        let builder = Consumer::builder("s", dir.path()).max_disk(32 << 20);
        let builder = builder.aws_config(&self.sim.sdk_config()).takeover_window(WINDOW);
        builder.lease_endpoint_url(self.dynamo.main.url())
    }

    fn worker(&self, dir: &TempDir) -> ConsumerBuilder {
        self.alone(dir).lease_table("leases")
    }

    /// A worker with a new directory, and its cursor `c`.
    async fn join(&self) -> (TempDir, Consumer, Cursor) {
        let dir = new_dir();
        let (consumer, cursor) = start(self.worker(&dir)).await;
        (dir, consumer, cursor)
    }

    /// As if `by` had passed since the checkpoints were stored.
    fn age_checkpoints(&self, by: Duration) {
        for mut item in self.dynamo.items("leases") {
            let mut data: Value =
                serde_json::from_str(item["data"]["S"].as_str().unwrap()).unwrap();
            let Some(checkpoints) = data.get_mut("checkpoints") else { continue };
            for time in checkpoints.as_object_mut().unwrap().values_mut().map(|it| &mut it["time"])
            {
                let older = humantime::parse_rfc3339(time.as_str().unwrap()).unwrap() - by;
                *time = humantime::format_rfc3339_millis(older).to_string().into();
            }
            item["data"]["S"] = data.to_string().into();
            self.dynamo.call("PutItem", &json!({"TableName": "leases", "Item": item}));
        }
    }
}

fn new_dir() -> TempDir {
    TempDir::new().unwrap()
}

async fn fleet_when(consumer: &Consumer, condition: impl Fn(&FleetStatus) -> bool) -> FleetStatus {
    status_when(consumer, |status| status.fleet.iter().any(&condition)).await.fleet.unwrap()
}

fn held(fleet: &FleetStatus) -> Vec<String> {
    let ours = fleet.leases.iter().filter(|it| it.worker.is_some() && it.worker == fleet.worker);
    ours.map(|lease| lease.shard_id.clone()).collect()
}

async fn until_it_holds(consumer: &Consumer, count: usize) -> Vec<String> {
    held(&fleet_when(consumer, |fleet| held(fleet).len() == count).await)
}

#[tokio::test]
async fn an_empty_disk_resumes_each_cursor_and_the_leader_waits_for_no_backlog() {
    let fleet = Fleet::new(1).await;
    fleet.put_aged(FIRST, HOUR, "too early");
    let dir = new_dir();
    let (consumer, mut quick) = start(fleet.worker(&dir).start_from(StartFrom::Latest)).await;
    let (mut slow, _idle) = (open(&consumer, "slow").await, open(&consumer, "idle").await);
    fleet.stream.put("key", counting_aggregate(3)).unwrap();
    fleet.put(FIRST, &["3", "4"]);
    assert_eq!(take(&mut quick, 5).await, numbers(0..5));
    next(&mut slow).await.ack_first(2);
    consumer.shutdown().await.unwrap();
    fleet.put(FIRST, &["5"]);

    // The next does not run `idle`, and may not pin a start of its own.
    fleet.sim.inject(Fault::error("InternalFailureException").operation("GetRecords"));
    let dir = new_dir();
    let (consumer, mut quick) = start(fleet.worker(&dir).start_from(StartFrom::Latest)).await;
    let mut slow = open(&consumer, "slow").await;
    expect(&mut quick, &["5"]).await;
    assert_eq!(consumer.status().log.records, 1);
    fleet.sim.clear_faults();
    assert_eq!(take(&mut slow, 4).await, numbers(2..6));
    let unserved = |fleet: &FleetStatus| -> Vec<_> {
        fleet.cursors.iter().map(|it| (it.name.clone(), it.unserved_shards)).collect()
    };
    let wanted = [("c".into(), 0), ("idle".into(), 1), ("slow".into(), 0)];
    fleet_when(&consumer, |fleet| unserved(fleet) == wanted).await;
    assert_eq!(take(&mut open(&consumer, "idle").await, 6).await, numbers(0..6));
    assert_eq!(consumer.status().gaps, []);
}

#[tokio::test]
async fn a_shard_that_comes_back_leaves_a_hole_and_moves_no_cursor_back() {
    let fleet = Fleet::new(1).await;
    let (dir, consumer, mut cursor) = fleet.join().await;
    let slow = open(&consumer, "slow").await;
    fleet.put(FIRST, &["a"]);
    expect(&mut cursor, &["a"]).await;
    consumer.shutdown().await.unwrap();
    drop(slow);

    let (_other, consumer, mut cursor) = fleet.join().await;
    fleet.put(FIRST, &["b", "c"]);
    expect(&mut cursor, &["b", "c"]).await;
    consumer.shutdown().await.unwrap();

    // The directory remembers its table.
    fleet.put(FIRST, &["d"]);
    let (consumer, mut cursor) = start(fleet.alone(&dir)).await;
    expect(&mut cursor, &["d"]).await;
    assert_eq!(consumer.status().log.records, 2);
    expect(&mut open(&consumer, "slow").await, &["a", "b", "c", "d"]).await;
    consumer.shutdown().await.unwrap();

    let report = Directory::lock(dir.path(), Options::default()).unwrap().verify(&mut |_, _| {});
    assert_eq!(report.unwrap().damage.len(), 0);
    let offline = Consumer::open_offline(dir.path()).await.unwrap();
    assert!(offline.cursor("c").open().await.unwrap_err().to_string().contains("lease table"));
}

#[tokio::test]
async fn a_handover_waits_for_the_batch_that_is_out() {
    let fleet = Fleet::new(2).await;
    let (_dir, first, mut cursor) = fleet.join().await;
    // A worker waits as long as its most patient processor, so this wait cannot run out.
    let patient = first.processor("patient").shutdown_grace(HOUR).open().await.unwrap();
    tokio::spawn(patient.run(|_| async { Ok(()) }));
    fleet.put(SECOND, &["out"]);
    let batch = next(&mut cursor).await;
    until(|| fleet.stream.subscriptions() == [FIRST, SECOND]).await;
    let (_other, second, mut other) = fleet.join().await;
    until(|| fleet.stream.subscriptions() == [FIRST]).await;
    assert!(!batch.is_void());
    batch.ack();
    fleet.put(SECOND, &["next"]);
    expect(&mut other, &["next"]).await;
    assert_eq!(until_it_holds(&second, 1).await, [SECOND]);
    assert!(is_idle(&mut cursor));
    assert_eq!(until_it_holds(&first, 1).await, [FIRST]);
}

#[tokio::test]
async fn a_batch_that_stays_out_is_void_after_the_wait_and_comes_again_elsewhere() {
    let fleet = Fleet::new(2).await;
    let (_dir, _first, mut cursor) = fleet.join().await;
    fleet.put(SECOND, &["out"]);
    let batch = next(&mut cursor).await;
    let (_other, _second, mut other) = fleet.join().await;
    assert_eq!(texts(&next(&mut other).await), ["out"]);
    assert!(batch.is_void());
}

#[tokio::test]
async fn a_child_waits_for_both_parents_wherever_they_run_for_each_cursor() {
    let fleet = Fleet::new(2).await;
    let mut workers = [fleet.join().await, fleet.join().await];
    let mut slow = [open(&workers[0].1, "slow").await, open(&workers[1].1, "slow").await];
    until_it_holds(&workers[1].1, 1).await;
    fleet.put(FIRST, &["parent"]);
    fleet.put(SECOND, &["parent"]);
    let child = fleet.stream.merge(FIRST, SECOND).unwrap();
    fleet.put(&child, &["child"]);

    let [(_, _, one), (_, _, other)] = &mut workers;
    let either = async |one: &mut Cursor, other: &mut Cursor| {
        let batch = soon(async { tokio::select!(it = one.recv() => it, it = other.recv() => it) });
        batch.await.unwrap().unwrap()
    };
    for wanted in ["parent", "parent", "child"] {
        let batch = either(one, other).await;
        assert_eq!(texts(&batch), [wanted]);
        batch.ack();
    }
    // The child's record is in a log by now, and one parent is still not finished for `slow`.
    let [one, other] = &mut slow;
    either(one, other).await.ack();
    let last = either(one, other).await;
    assert_eq!(texts(&last), ["parent"]);
    let closed = |fleet: &FleetStatus| fleet.leases.iter().filter(|it| !it.open).count();
    for (_, consumer, _) in &workers {
        fleet_when(consumer, |fleet| closed(fleet) == 1).await;
    }
    assert!(is_idle(one) && is_idle(other));
    last.ack();
    assert_eq!(texts(&either(one, other).await), ["child"]);
}

#[tokio::test]
async fn seeking_and_deleting_reach_every_worker() {
    let fleet = Fleet::new(2).await;
    let (_dir, first, mut one) = fleet.join().await;
    let (_other, second, mut other) = fleet.join().await;
    until_it_holds(&second, 1).await;
    until_it_holds(&first, 1).await;
    for shard in [FIRST, SECOND] {
        fleet.put_aged(shard, HOUR * 3, "a");
        fleet.put_aged(shard, HOUR, "b");
    }
    expect(&mut one, &["a", "b"]).await;
    expect(&mut other, &["a", "b"]).await;
    fleet.put(&until_it_holds(&second, 1).await[0], &["c"]);
    let late = next(&mut other).await;
    let position = late.position();

    assert!(first.seek("c", SeekTo::Time(SystemTime::now() - HOUR * 2)).await.unwrap().fleet);
    late.ack();
    expect(&mut one, &["b"]).await;
    expect(&mut other, &["b", "c"]).await;
    let (shard_id, number) = (position.shard_id().into(), position.sequence_number().unwrap());
    first.seek("c", SeekTo::Record { shard_id, sequence_number: number.into() }).await.unwrap();
    expect(&mut other, &["c"]).await;
    assert!(is_idle(&mut one));
    assert_eq!(first.positions("c").await.unwrap().len(), 2);

    drop(one);
    assert_eq!(first.delete_cursor("c").await.unwrap_err().kind(), ErrorKind::InUse);
    drop(other);
    fleet_when(&first, |fleet| fleet.workers.iter().all(|it| it.cursors.is_empty())).await;
    first.delete_cursor("c").await.unwrap();
    status_when(&second, |status| status.cursors.is_empty()).await;
    expect(&mut open(&first, "c").await, &["a", "b"]).await;
}

#[tokio::test]
async fn a_shard_stays_where_the_only_copy_of_its_unread_records_is() {
    let fleet = Fleet::new(2).await;
    let (_dir, first, mut cursor) = fleet.join().await;
    fleet.put_aged(SECOND, HOUR * 24 - Duration::from_secs(300), "old");
    drop(next(&mut cursor).await);
    let pins =
        || fleet.dynamo.items("leases").iter().any(|it| it.to_string().contains(r#"pins\":[\""#));
    until(pins).await;
    // Were it not pinned, this is the shard that would go.
    let (_other, second, _cursor) = fleet.join().await;
    assert_eq!(until_it_holds(&second, 1).await, [FIRST]);
    assert_eq!(until_it_holds(&first, 1).await, [SECOND]);
    expect(&mut cursor, &["old"]).await;
}

#[tokio::test]
async fn a_shard_goes_back_to_the_log_that_still_has_what_kinesis_has_dropped() {
    let fleet = Fleet::new(1).await;
    let (dir, first, mut quick) = fleet.join().await;
    let mut stuck = open(&first, "stuck").await;
    fleet.put(FIRST, &["only here"]);
    expect(&mut quick, &["only here"]).await;
    drop(next(&mut stuck).await);
    first.shutdown().await.unwrap();
    fleet.stream.age(HOUR * 30);
    fleet.age_checkpoints(HOUR * 30);

    let other = new_dir();
    let second = fleet.worker(&other).start().await.unwrap();
    let mut quick = second.cursor("c").on_gap(OnGap::Continue).open().await.unwrap();
    let mut stuck = open(&second, "stuck").await;
    fleet.put(FIRST, &["new"]);
    expect(&mut quick, &["new"]).await;
    next_gap(&mut stuck).await;

    let first = fleet.worker(&dir).start().await.unwrap();
    let mut stuck = first.cursor("stuck").on_gap(OnGap::Continue).open().await.unwrap();
    expect(&mut stuck, &["only here", "new"]).await;
}

#[tokio::test]
async fn a_new_cursor_has_no_gap_for_what_expired_before_it_was_made() {
    let fleet = Fleet::new(1).await;
    let (_dir, consumer, mut cursor) = fleet.join().await;
    fleet.put(FIRST, &["old"]);
    expect(&mut cursor, &["old"]).await;
    consumer.shutdown().await.unwrap();
    fleet.stream.age(HOUR * 30);

    let (_dir, consumer, _cursor) = fleet.join().await;
    let mut new = open(&consumer, "new").await;
    tokio::select! {
        got = new.recv() => panic!("{got:?}"),
        _ = status_when(&consumer, |it| it.shards[0].delivering && it.cursors[1].lag_records == 0) => {}
    }
    fleet.expect_no_more(&mut new, FIRST).await;
}

#[tokio::test]
async fn what_expires_between_two_workers_is_a_gap_even_if_its_shard_has_too() {
    for reshard in [false, true] {
        let fleet = Fleet::new(1).await;
        let (_dir, consumer, mut cursor) = fleet.join().await;
        fleet.put(FIRST, &["read"]);
        expect(&mut cursor, &["read"]).await;
        consumer.shutdown().await.unwrap();
        fleet.put(FIRST, &["lost"]);
        let shard =
            if reshard { fleet.stream.split(FIRST).unwrap()[0].clone() } else { FIRST.into() };
        fleet.stream.age(HOUR * 30);
        fleet.age_checkpoints(HOUR * 30);
        fleet.put(&shard, &["after"]);

        let (_dir, consumer, mut cursor) = fleet.join().await;
        assert_eq!(next_gap(&mut cursor).await.shard_id, FIRST);
        let batch = loop {
            match soon(cursor.recv()).await {
                Ok(batch) => break batch.unwrap(),
                Err(error) => consumer.accept_gap(error.gap().unwrap().id).await.unwrap(),
            }
        };
        assert_eq!(texts(&batch), ["after"]);
    }
}

#[tokio::test]
async fn a_shard_that_is_finished_and_expired_leaves_the_table_and_every_log() {
    let fleet = Fleet::new(1).await;
    let [left, _] = fleet.stream.split(FIRST).unwrap();
    fleet.put(&left, &["a"]);
    let (_dir, first, mut cursor) = fleet.join().await;
    expect(&mut cursor, &["a"]).await;
    let dir = new_dir();
    let (second, _cursor) = start(fleet.worker(&dir).list_shards_every(WINDOW * 10)).await;
    assert_eq!(second.status().shards.len(), 3);
    fleet.stream.expire_shard(FIRST).unwrap();
    status_when(&second, |status| status.shards.len() == 2).await;
    assert!(fleet.dynamo.items("leases").iter().all(|item| item["partition"]["S"] != FIRST));
    assert_eq!((first.status().gaps, second.status().gaps), (vec![], vec![]));
}

#[tokio::test]
async fn a_directory_that_ran_alone_brings_its_positions_through_pages_and_throttling() {
    let fleet = Fleet::new(3).await;
    let dir = new_dir();
    let (consumer, mut cursor) = start(fleet.alone(&dir)).await;
    fleet.put(FIRST, &["a"]);
    expect(&mut cursor, &["a"]).await;
    consumer.shutdown().await.unwrap();
    fleet.put(FIRST, &["b"]);

    fleet.dynamo.main.fault("throttle");
    start(fleet.worker(&dir)).await.0.shutdown().await.unwrap();
    fleet.dynamo.main.fault("page");
    let (_dir, consumer, mut cursor) = fleet.join().await;
    expect(&mut cursor, &["b"]).await;
    until_it_holds(&consumer, 3).await;
    assert_eq!(fleet.stream.consumers().len(), 1);
}

#[tokio::test]
async fn a_table_that_is_not_this_fleet_s_is_refused() {
    let fleet = Fleet::new(1).await;
    let refusal = async |builder: ConsumerBuilder, causes: &[&str]| {
        let error = builder.start().await.unwrap_err().to_string();
        assert!(causes.iter().all(|cause| error.contains(cause)), "{error}");
    };
    fleet.dynamo.create_table("kcl", "leaseKey");
    fleet.dynamo.create_table("orders", "id");
    let dir = new_dir();
    refusal(fleet.alone(&dir).lease_table("kcl"), &["belongs to KCL", "--from-kcl"]).await;
    refusal(fleet.alone(&dir).lease_table("orders"), &["not a lease table"]).await;
    refusal(fleet.alone(&dir).lease_table("a b"), &["no table's name"]).await;
    refusal(fleet.worker(&dir).lease_time(Duration::ZERO), &["lease-time"]).await;
    fleet.dynamo.side.fault("deny");
    let denied = fleet.worker(&dir).lease_endpoint_url(fleet.dynamo.side.url());
    refusal(denied, &["allow dynamodb:DescribeTable"]).await;
    assert!(fleet.dynamo.items("kcl").is_empty() && fleet.stream.consumers().is_empty());

    start(fleet.worker(&dir)).await.0.shutdown().await.unwrap();
    refusal(fleet.alone(&dir).lease_table("other"), &["belongs to lease table leases"]).await;
    let lone = new_dir();
    start(fleet.alone(&lone)).await.0.shutdown().await.unwrap();
    refusal(fleet.worker(&lone), &["was started without this directory"]).await;
    fleet.sim.delete_stream("s");
    fleet.sim.create_stream("s", 1).unwrap();
    refusal(fleet.worker(&new_dir()), &["a table of its own"]).await;
}

#[tokio::test]
async fn a_polling_fleet_reads_from_its_start_however_long_ago_that_is() {
    let (fleet, dir) = (Fleet::new(1).await, new_dir());
    fleet.put_aged(FIRST, HOUR * 4, "old");
    fleet.put(FIRST, &["new"]);
    let worker = fleet.worker(&dir).mode(fanlog::Mode::Polling);
    let (_consumer, mut cursor) =
        start(worker.start_from(StartFrom::Time(SystemTime::now() - HOUR * 5))).await;
    expect(&mut cursor, &["old", "new"]).await;
}

#[tokio::test]
async fn a_worker_on_an_empty_disk_learns_that_the_stream_once_was_auto() {
    let fleet = Fleet::new(2).await;
    fleet.stream.report_auto_distribution(true);
    fleet.stream.put_to(FIRST, Some("a"), aggregate([("b", 0), ("a", 1), ("b", 2)])).unwrap();
    let (_dir, first, _) = fleet.join().await;
    until_it_holds(&first, 2).await;
    first.shutdown().await.unwrap();

    fleet.stream.report_auto_distribution(false);
    let (_dir, second, _) = fleet.join().await;
    let in_range = second.cursor("in-range").aggregates(fanlog::Aggregates::ExpandInRange);
    assert_eq!(texts(&next(&mut in_range.open().await.unwrap()).await), numbers(0..3));
}
