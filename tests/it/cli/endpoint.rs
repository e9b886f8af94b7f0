//! Kinesis's read API, served from the log: what it answers, and to whom.

use std::time::{Duration, SystemTime};

use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::error::ProvideErrorMetadata;
use aws_sdk_kinesis::types::{Record, ShardIteratorType, StartingPosition};
use fanlog::sim::Simulator;
use serde_json::{Value, json};

use super::http::Api;
use super::monitoring::Monitor;
use super::{Home, Process, World, tool, until};

pub const SHARD: &str = "shardId-000000000000";
/// As `openssl rand -base64` makes them.
pub const TOKEN: &str = "c2VjcmV0/c2Vj+cmV0cw==";
pub const HOUR: Duration = Duration::from_secs(3600);

/// `fanlog run` with the endpoint.
pub struct Served {
    run: Process,
    pub address: String,
    pub url: String,
}

impl Served {
    pub fn start(home: &Home, flags: &str) -> Self {
        Self::on("127.0.0.1:0", home, flags)
    }

    fn on(address: &str, home: &Home, flags: &str) -> Self {
        home.file("token", format!("{TOKEN}\n"));
        let run = home.run(&format!("--kinesis-listen {address} --token-file token {flags}"));
        let log = run.stderr();
        let address = log.split("Kinesis's API address=").nth(1).unwrap().lines().next().unwrap();
        Self { run, address: address.into(), url: format!("http://{address}/{TOKEN}") }
    }

    pub fn restart(
        self,
        world: &mut World,
        flags: &str,
        meanwhile: impl FnOnce(&mut World),
    ) -> Self {
        assert!(!self.run.stop().stderr.contains(&TOKEN[..8]));
        meanwhile(world);
        Self::on(&self.address, world, flags)
    }

    fn call_at(&self, path: &str, operation: &str, body: Value) -> (u16, Value) {
        let headers = format!("Host: localhost\r\nX-Amz-Target: Kinesis_20131202.{operation}\r\n");
        let answer =
            Api(self.address.clone()).ask(&format!("POST /{path}"), &headers, &body.to_string());
        (answer.status, answer.body)
    }

    /// The reply, or the error.
    pub fn call(&self, operation: &str, body: Value) -> Value {
        self.call_at(TOKEN, operation, body).1
    }

    pub fn iterator(&self, shard: &str, kind: &str, number: Option<&str>) -> Value {
        let request =
            json!({"ShardId": shard, "ShardIteratorType": kind, "StartingSequenceNumber": number});
        let mut reply = self.call("GetShardIterator", request);
        assert!(reply["ShardIterator"].is_string(), "{reply}");
        reply["ShardIterator"].take()
    }

    /// Reads on until it has `count` records.
    pub fn read(&self, iterator: &mut Value, count: usize) -> Vec<String> {
        let mut texts = Vec::new();
        until("records", || {
            loop {
                let mut page = self.call("GetRecords", json!({ "ShardIterator": iterator }));
                *iterator = page["NextShardIterator"].take();
                let records = page["Records"].as_array().unwrap_or_else(|| panic!("{page}"));
                let data =
                    |it: &Value| base64_simd::STANDARD.decode_to_vec(it["Data"].as_str().unwrap());
                texts
                    .extend(records.iter().map(|it| String::from_utf8(data(it).unwrap()).unwrap()));
                if records.is_empty() || texts.len() >= count {
                    break texts.len() >= count;
                }
            }
        });
        texts
    }
}

pub fn sdk(world: &World, url: &str) -> Client {
    let config = aws_sdk_kinesis::config::Builder::from(&world.kinesis.sdk_config());
    Client::from_conf(config.endpoint_url(url).build())
}

/// All of a shard from a place on, and the ids of its children.
async fn read_all(
    client: &Client,
    (shard, kind, number, time): (&str, ShardIteratorType, Option<String>, Option<SystemTime>),
    limit: i32,
) -> (Vec<Record>, Vec<String>) {
    let request = client.get_shard_iterator().stream_name("orders").shard_id(shard);
    let request = request.shard_iterator_type(kind).set_starting_sequence_number(number);
    let mut iterator =
        request.set_timestamp(time.map(Into::into)).send().await.unwrap().shard_iterator;
    let mut records = Vec::new();
    loop {
        let page = match client
            .get_records()
            .set_shard_iterator(iterator.clone())
            .limit(limit)
            .send()
            .await
        {
            Err(error) if error.code() == Some("ProvisionedThroughputExceededException") => {
                tokio::time::sleep(Duration::from_millis(200)).await;
                continue;
            }
            page => page.unwrap(),
        };
        assert!(page.records.len() <= limit as usize);
        records.extend(page.records.iter().cloned().map(|mut it| {
            it.encryption_type = None;
            it
        }));
        if page.next_shard_iterator.is_none()
            || (page.records.is_empty() && page.millis_behind_latest == Some(0))
        {
            return (records, page.child_shards().iter().map(|it| it.shard_id.clone()).collect());
        }
        iterator = page.next_shard_iterator;
    }
}

#[test]
fn any_place_gives_the_same_records_as_kinesis_though_the_log_starts_later() {
    let world = World::with(Simulator::builder().stream_age(HOUR * 30), 2);
    let (mut random, now) = (fastrand::Rng::with_seed(crate::seed::first()), SystemTime::now());
    let mut stored = Vec::new();
    for step in (0..40).rev() {
        let shard = random.choice(world.stream.open_shards()).unwrap();
        let key = random.bool().then_some("k\"ey");
        stored.push(
            world.stream.put_at(&shard, now - HOUR / 2 * step, key, vec![step as u8; 70]).unwrap(),
        );
    }
    world.stream.split(SHARD).unwrap();
    let served =
        Served::start(&world, &format!("--from {}", humantime::format_rfc3339(now - HOUR * 10)));
    until("the split", || {
        world.status()["shards"].as_array().unwrap().iter().any(|it| it["state"] == "ended")
    });
    let (ours, theirs) = (sdk(&world, &served.url), sdk(&world, world.kinesis.endpoint_url()));
    world.runtime.block_on(async {
        let listing = async |client: &Client| {
            client.list_shards().stream_name("orders").send().await.unwrap().shards
        };
        assert_eq!(listing(&ours).await, listing(&theirs).await);
        for _ in 0..20 {
            let record = random.choice(&stored).unwrap();
            let (shard, number) = (record.shard_id(), Some(record.sequence_number().to_owned()));
            let start = match random.u8(..6) {
                0 => (shard, ShardIteratorType::TrimHorizon, None, None),
                1 => (shard, ShardIteratorType::Latest, None, None),
                2 => (shard, ShardIteratorType::AtSequenceNumber, number, None),
                3 => (shard, ShardIteratorType::AfterSequenceNumber, number, None),
                _ => (
                    shard,
                    ShardIteratorType::AtTimestamp,
                    None,
                    Some(now - HOUR / 8 - HOUR * random.u32(..23)),
                ),
            };
            let got = read_all(&ours, start.clone(), random.i32(1..30)).await;
            assert_eq!(got, read_all(&theirs, start.clone(), 10_000).await, "{start:?}");
        }
    });
}

#[test]
fn the_horizon_is_the_logs_where_that_reaches_further_back_than_kinesis() {
    let mut world = World::new(1);
    world.put_padded(34, 1_000_000);
    let served = Served::start(&world, "--max-disk 32MiB");
    // With no cursor, a full log waits until a client has caught up with it.
    let mut iterator = served.iterator(SHARD, "TRIM_HORIZON", None);
    assert_eq!(served.read(&mut iterator, 34).len(), 34);
    assert!(served.read(&mut iterator, 0).is_empty());
    let oldest = || world.ok("read --limit 1").data().remove(0);
    until("the log to move on", || {
        oldest() != world.sent[0] && world.status()["log"]["unsynced_records"] == 0
    });
    let first = oldest();

    world.stream.age(HOUR * 25);
    world.put(1);
    let held = world.sent.iter().position(|it| *it == first).unwrap();
    let got = served.read(&mut served.iterator(SHARD, "TRIM_HORIZON", None), 1);
    assert!(world.sent[1..=held + 1].contains(&got[0]), "{:.20}", got[0]);
}

#[test]
fn a_shard_that_only_the_log_still_has_is_listed_before_its_children() {
    let mut world = World::new(1);
    world.put(3);
    world.stream.split(SHARD).unwrap();
    let served = Served::start(&world, "");
    until("the parent's end", || world.status()["shards"][0]["state"] == "ended");
    world.stream.expire_shard(SHARD).unwrap();
    for (filter, count) in [("AT_TRIM_HORIZON", 1), ("FROM_TRIM_HORIZON", 3)] {
        let shards =
            served.call("ListShards", json!({"ShardFilter": {"Type": filter}}))["Shards"].take();
        assert_eq!(
            (&shards[0]["ShardId"], shards.as_array().unwrap().len()),
            (&json!(SHARD), count)
        );
    }
    assert_eq!(served.read(&mut served.iterator(SHARD, "TRIM_HORIZON", None), 3), world.sent);
}

#[test]
fn a_listing_covers_every_key_after_a_merge_of_which_the_log_has_only_one_parents_records() {
    let mut world = World::new(2);
    world.put_aggregate(SHARD, 2);
    let parents = world.stream.shards();
    world.stream.merge(&parents[0], &parents[1]).unwrap();
    let served = Served::start(&world, "");
    until("the child", || world.status()["shards"][2]["state"] == "subscribed");
    parents.iter().for_each(|parent| world.stream.expire_shard(parent).unwrap());
    let listing = served.call("ListShards", json!({"ShardFilter": {"Type": "AT_TRIM_HORIZON"}}));
    let ids =
        listing["Shards"].as_array().unwrap().iter().map(|it| it["ShardId"].as_str().unwrap());
    assert_eq!(Vec::from_iter(ids), parents);
}

#[test]
fn a_subscriber_gets_heartbeats_while_a_quiet_stretch_of_kinesis_is_crossed() {
    let mut world = World::with(Simulator::builder().stream_age(HOUR * 5).empty_replies(1000), 1);
    world.put(1);
    world.stream.age(HOUR);
    let served = Served::start(&world, "--from latest");
    let since = SystemTime::now() - HOUR * 4;
    let start = StartingPosition::builder().r#type(ShardIteratorType::AtTimestamp);
    let request = sdk(&world, &served.url).subscribe_to_shard().shard_id(SHARD);
    let request = request.consumer_arn(format!("{}/consumer/spark:1", world.stream.arn()));
    let request = request.starting_position(start.timestamp(since.into()).build().unwrap());
    world.runtime.block_on(async {
        let mut events = request.send().await.unwrap().event_stream;
        for _ in 0..2 {
            let event = events.recv().await.unwrap().unwrap();
            let event = event.as_subscribe_to_shard_event().unwrap();
            assert!(event.records.is_empty() && event.millis_behind_latest > 3_600_000);
        }
    });
}

#[test]
fn a_page_goes_on_with_what_has_come_since_the_client_last_read_ahead() {
    let mut world = World::new(1);
    world.put(2);
    // A cursor that is behind keeps the records in memory.
    world.file("fanlog.toml", "[cursor.idle]");
    let served = Served::start(&world, "--config fanlog.toml");
    world.await_records(2);
    let first = served.iterator(SHARD, "TRIM_HORIZON", None);
    let next = served.call("GetRecords", json!({"ShardIterator": first, "Limit": 1}));
    world.put(1);
    world.await_records(3);
    let page = served.call("GetRecords", json!({"ShardIterator": next["NextShardIterator"]}));
    assert_eq!(page["Records"].as_array().unwrap().len(), 2);
}

#[test]
fn an_iterator_works_on_a_replica_and_waits_there_for_records_that_it_lacks() {
    let mut world = World::new(1);
    world.put(3);
    let served = Served::start(&world, "");
    let mut iterator = served.iterator(SHARD, "TRIM_HORIZON", None);
    assert_eq!(served.read(&mut iterator, 3), world.sent);
    let ahead = world.stream.reserve_sequence_number(SHARD).unwrap();
    let mut waiting = served.iterator(SHARD, "AFTER_SEQUENCE_NUMBER", Some(&ahead));
    assert!(served.read(&mut waiting, 0).is_empty());
    let status = world.status();
    assert_eq!(
        (&status["clients"][0]["records"], &status["clients"][0]["lag_ms"]),
        (&json!(3), &json!(0))
    );
    world.put(2);
    until("the client to fall behind", || {
        world.status()["clients"][0]["lag_ms"].as_u64() > Some(0)
    });
    assert!(world.ok("status").stdout.contains("KINESIS CLIENT"));

    world.home.dir.set_file_name("replica");
    let replica = Served::start(&world, "--from latest");
    assert_eq!(replica.read(&mut iterator, 2), world.sent[3..]);
    assert_eq!(replica.read(&mut waiting, 2), world.sent[3..]);
}

#[test]
fn a_client_that_passes_a_gap_is_logged() {
    let mut world = World::new(1);
    world.put(1);
    let served = Served::start(&world, "");
    let mut iterator = served.iterator(SHARD, "TRIM_HORIZON", None);
    served.read(&mut iterator, 1);
    world.lose_a_record(served.run);
    world.put(1);
    let served = Served::start(&world, "");
    assert_eq!(served.read(&mut iterator, 1), world.sent[1..]);
    until("the warning", || served.run.stderr().contains("a Kinesis client has passed"));
}

#[test]
fn a_client_that_passes_the_expired_start_of_a_hole_is_logged_and_counted() {
    let mut world = World::with(Simulator::builder().stream_age(HOUR * 100), 1);
    let put_aged = |text: &'static str, age| {
        world.stream.put_at(SHARD, SystemTime::now() - age, Some("key"), text).unwrap()
    };
    let last_read = put_aged("read", HOUR * 20);
    put_aged("expires", HOUR * 20);
    let kept = put_aged("kept", HOUR);
    world.put_padded(34, 1_000_000);
    let served =
        Served::start(&world, "--max-disk 32MiB --max-memory 64MiB --metrics-listen 127.0.0.1:0");
    world.ok("consume --cursor a --limit 37");
    until("the log to move on", || world.ok("read --limit 1").data() != ["read"]);
    world.stream.age(HOUR * 10);

    let read_after = |stored: &fanlog::sim::Stored| {
        let number = Some(stored.sequence_number());
        served.read(&mut served.iterator(SHARD, "AFTER_SEQUENCE_NUMBER", number), 1).remove(0)
    };
    let gaps = || Monitor::of(&served.run).value("fanlog_client_gaps_total", "orders").unwrap();
    assert!(read_after(&kept) == world.sent[0]);
    assert_eq!(gaps(), 0.0);
    assert_eq!(read_after(&last_read), "kept");
    assert_eq!(gaps(), 1.0);
    until("the warning", || served.run.stderr().contains("a Kinesis client has passed"));
}

#[test]
fn another_shards_sequence_number_is_refused() {
    let world = World::new(2);
    let put = |shard| world.stream.put_to(shard, Some("key"), "text").unwrap();
    let other = "shardId-000000000001";
    let [below, own, between, _, above] = [other, SHARD, other, SHARD, other].map(put);
    let served = Served::start(&world, "");
    world.await_records(5);
    let start_after = |stored: &fanlog::sim::Stored| {
        let (kind, number) = ("AFTER_SEQUENCE_NUMBER", stored.sequence_number());
        let start =
            json!({"ShardId": SHARD, "ShardIteratorType": kind, "StartingSequenceNumber": number});
        served.call("GetShardIterator", start)
    };
    const THROTTLED: &str = "ProvisionedThroughputExceededException";
    world
        .kinesis
        .inject(fanlog::sim::Fault::error(THROTTLED).operation("GetShardIterator").times(1));
    assert_eq!(start_after(&between)["__type"], "InvalidArgumentException");
    for foreign in [below, between, above] {
        assert_eq!(start_after(&foreign)["__type"], "InvalidArgumentException");
    }
    assert!(start_after(&own)["ShardIterator"].is_string());
}

#[test]
fn only_a_shard_that_kinesis_lacks_too_is_not_found() {
    let world = World::new(1);
    let served = Served::start(&world, "");
    let start = |stream, shard| json!({"StreamName": stream, "ShardId": shard, "ShardIteratorType": "LATEST"});
    for (operation, body, kind) in [
        ("GetShardIterator", start("orders", "shardId-000000000009"), "ResourceNotFound"),
        ("GetShardIterator", start("other", SHARD), "InvalidArgument"),
        ("GetRecords", json!({"ShardIterator": "AAAA"}), "ExpiredIterator"),
        ("GetRecords", json!({"ShardIterator": 1}), "Serialization"),
        ("GetRecords", json!({"ShardIterator": "AAAA", "Limit": 0}), "InvalidArgument"),
        ("SubscribeToShard", json!({"ConsumerARN": "x", "ShardId": SHARD}), "InvalidArgument"),
        ("ListShards", json!({"StreamName": "x".repeat(70_000)}), "InvalidArgument"),
        ("PutRecord", json!({"StreamName": "orders"}), "AccessDenied"),
    ] {
        assert_eq!(
            served.call(operation, body)["__type"],
            format!("{kind}Exception"),
            "{operation}"
        );
    }
    // With Kinesis out of reach, nothing can be said of a shard that the log does not know.
    drop((world.kinesis, world.runtime));
    assert_eq!(
        served.call_at(TOKEN, "GetShardIterator", start("orders", "shardId-000000000009")).0,
        503
    );
    assert_eq!(served.call_at(TOKEN, "GetShardIterator", start("orders", SHARD)).0, 200);
}

#[test]
fn consumers_are_only_names() {
    let world = World::new(1);
    let served = Served::start(&world, "");
    let by_name = || json!({"StreamARN": world.stream.arn(), "ConsumerName": "flink"});
    let unregistered = served.call("DescribeStreamConsumer", by_name());
    assert_eq!(unregistered["ConsumerDescription"]["ConsumerStatus"], "ACTIVE");
    let arn = served.call("RegisterStreamConsumer", by_name())["Consumer"]["ConsumerARN"].take();
    assert_eq!(
        served.call("RegisterStreamConsumer", by_name())["__type"],
        "ResourceInUseException"
    );
    assert_eq!(served.call("ListStreamConsumers", json!({}))["Consumers"][0]["ConsumerARN"], arn);
    let by_arn = || json!({ "ConsumerARN": arn });
    assert_eq!(
        served.call("DescribeStreamConsumer", by_arn())["ConsumerDescription"]["ConsumerStatus"],
        "ACTIVE"
    );
    assert_eq!(served.call("DeregisterStreamConsumer", by_arn()), json!({}));
    assert_eq!(
        served.call("DescribeStreamConsumer", by_arn())["__type"],
        "ResourceNotFoundException"
    );
    assert_eq!(world.stream.consumers().len(), 1);
}

#[test]
fn the_path_must_be_a_token_unless_anonymous_clients_are_allowed() {
    let world = World::new(1);
    for (flags, without) in [("", 400), ("--allow-anonymous", 200)] {
        let served = Served::start(&world, flags);
        let status = |path: &str| served.call_at(path, "DescribeStreamSummary", json!({})).0;
        let escaped = TOKEN.replace('+', "%2B") + "/";
        assert_eq!([TOKEN, &escaped, &TOKEN[1..], ""].map(status), [200, 200, 400, without]);
        served.run.stop();
    }
    let refused = |flags: &str, why| {
        drop(world.start(&format!("run --kinesis-listen {flags}")).finish().failed(&[why]))
    };
    refused("127.0.0.1:0", "needs a token");
    refused("127.0.0.1:0 --token-file token --advertise 0.0.0.0", "cannot advertise");
    refused("127.0.0.1:0 --token-file token --tls-cert-file token", "give both");
    refused(
        "127.0.0.1:0 --token-file token --tls-cert-file token --tls-key-file token",
        "not in PEM form",
    );
}

#[test]
fn both_addresses_serve_tls() {
    let mut world = World::new(1);
    world.put(3);
    let issued = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let certificate = world.file("cert.pem", issued.cert.pem());
    world.file("key.pem", issued.signing_key.serialize_pem());
    let served = Served::start(
        &world,
        "--listen 127.0.0.1:0 --tls-cert-file cert.pem --tls-key-file key.pem",
    );
    let mut second = super::Home::new(&served.url.replace("http://127.0.0.1", "https://localhost"));
    second.env.insert("SSL_CERT_FILE", certificate.to_str().unwrap().into());
    let _run = second.run("");
    second.await_records(3);

    let log = served.run.stderr();
    let port = log.split("listening address=127.0.0.1:").nth(1).unwrap().lines().next().unwrap();
    let script = "import sys, urllib.request as it\n\
                  print(it.urlopen(it.Request(sys.argv[1], headers={'Authorization': sys.argv[2]})).read().decode())";
    let mut python = second.command(tool("bin/python"));
    python.args([
        "-c",
        script,
        &format!("https://localhost:{port}/v1/status"),
        &format!("Bearer {TOKEN}"),
    ]);
    assert_eq!(Process::start(&mut python).finish().ok().records()[0]["clients"][0]["records"], 3);
}
