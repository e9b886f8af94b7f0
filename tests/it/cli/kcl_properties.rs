//! `run --kcl-properties`, beside KCL's lease table.

use fanlog::sim::Simulator;
use serde_json::json;

use super::from_kcl::{Table, lease, put};
use super::http::SHARDS;
use super::{Process, World, source, until};

/// Writes `conf/app.properties`, whose handler is in the directory in which fanlog starts.
fn configure(world: &mut World, more: impl AsRef<[u8]>) {
    world.home.use_test_tools();
    std::fs::create_dir_all(world.folder.path().join("conf")).unwrap();
    world.file("app.py", std::fs::read(source("tests/peers/kcl_scripted.py")).unwrap());
    let usual =
        "applicationName = billing\nstreamName = orders\nexecutableName = python3 app.py plain\n";
    world.file("conf/app.properties", [usual.as_bytes(), more.as_ref()].concat());
}

fn start(world: &World, flags: &str) -> Process {
    world.start(format!("run --kcl-properties conf/app.properties {flags}").trim())
}

#[track_caller]
fn handles(world: &World, flags: &str, texts: &[&str]) {
    world.file("handled", "");
    let mut run = start(world, flags);
    until("the records", || run.has_exited() || world.lines("handled").len() >= texts.len());
    run.stop();
    assert_eq!(world.lines("handled"), texts);
}

fn lose_disk(world: &World) {
    std::fs::remove_dir_all(&world.dir).unwrap();
}

#[test]
fn a_new_directory_or_lease_table_goes_on_from_kcls_checkpoints_once() {
    for flags in ["", "--lease-table leases"] {
        let mut world = World::new(1);
        let number = put(&world, SHARDS[0], &["done", "a", "b"]);
        let table = Table::new(&mut world, [lease(SHARDS[0], &number, 0)]);
        configure(&mut world, "");
        let report = world.ok("check --kcl-properties conf/app.properties").stdout;
        assert!(report.contains("goes on from KCL's checkpoints"), "{report}");
        handles(&world, flags, &["a", "b"]);
        assert_eq!(world.stream.consumers(), ["billing"]);
        assert_eq!(table.0.items("billing"), [lease(SHARDS[0], &number, 0)]);
        if !flags.is_empty() {
            lose_disk(&world);
        }
        put(&world, SHARDS[0], &["c"]);
        handles(&world, flags, &["c"]);
    }
}

#[test]
fn it_does_not_start_beside_live_workers_or_a_table_that_it_cannot_read() {
    let mut world = World::new(1);
    let mut row = lease(SHARDS[0], &put(&world, SHARDS[0], &["done", "a"]), 0);
    row["leaseOwner"] = json!({ "S": "worker-1" });
    let table = Table::new(&mut world, [row.clone()]);
    configure(&mut world, "");
    table.renew_during(row.clone(), start(&world, "")).failed(&["worker-1", "stop it first"]);
    table.renew_during(row, start(&world, "--from latest")).failed(&["--consumer-name"]);
    table.0.main.fault("deny");
    start(&world, "").finish().failed(&["dynamodb:Scan", "--from"]);
    assert!(!world.dir.exists() && world.stream.consumers().is_empty());
    handles(&world, "--from trim-horizon", &["done", "a"]);
}

#[test]
fn a_redeploy_on_an_empty_disk_does_not_start_at_latest() {
    let mut world = World::new(1);
    let _table = Table::absent(&mut world);
    configure(&mut world, "");
    let run = start(&world, "");
    until("it to run", || run.stderr().contains("running"));
    run.stop();
    lose_disk(&world);
    put(&world, SHARDS[0], &["meanwhile"]);
    start(&world, "").finish().failed(&["LATEST", "--lease-table"]);
    configure(&mut world, "initialPositionInStream = TRIM_HORIZON");
    handles(&world, "", &["meanwhile"]);
}

#[test]
fn keys_choose_the_stream_the_table_the_consumer_and_the_start() {
    let mut world =
        World::with(Simulator::builder().stream_age(std::time::Duration::from_secs(7200)), 1);
    let now = std::time::SystemTime::now();
    world
        .stream
        .put_at(SHARDS[0], now - std::time::Duration::from_secs(3600), None, "early")
        .unwrap();
    put(&world, SHARDS[0], &["a"]);
    let table = Table::new(&mut world, [lease(SHARDS[0], "AT_TIMESTAMP", 0)]);
    let name = format!("_{}", "order-enrichment-".repeat(4));
    let seconds = now.duration_since(std::time::UNIX_EPOCH).unwrap().as_secs() - 60;
    let keys = format!(
        "applicationName = {name}\ntableName = billing\nstreamName = other\nregionName = us-east-1\n\
         streamArn = arn:aws:kinesis:us-east-5:000000000001:stream/orders\n\
         kinesisClient.endpointOverride = {}\ndynamoDBEndpoint = {}\n\
         fanoutConfig.consumerName = mine\ntimestampAtInitialPositionInStream = {seconds}\n",
        world.kinesis.endpoint_url(),
        table.0.main.url()
    );
    let comments = ["# 🎉 C:\\users\\\r\n".as_bytes(), b"! caf\xe9\n"].concat();
    configure(&mut world, [comments, keys.into()].concat());
    let elsewhere = World::new(1);
    for variable in ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_DYNAMODB"] {
        world.home.env.insert(variable, elsewhere.kinesis.endpoint_url().into());
    }
    handles(&world, "", &["a"]);
    assert_eq!(world.stream.consumers(), ["mine"]);
    assert!(elsewhere.kinesis.calls().is_empty());
}

#[test]
fn each_polling_key_means_polling_and_empty_calls_follow_the_last_record() {
    let mut world = World::new(1);
    let _table = Table::absent(&mut world);
    for key in ["retryGetRecordsInSeconds", "pollingConfig.maxRecords", "maxGetRecordsThreadPool"] {
        configure(&mut world, format!("{key} = 5"));
        let policy = world.ok("check --policy --kcl-properties conf/app.properties").stdout;
        assert!(!policy.contains("SubscribeToShard") && policy.contains("table/billing"), "{key}");
    }
    put(&world, SHARDS[0], &["a"]);
    configure(
        &mut world,
        "idleTimeBetweenReadsInMillis = 300\ncallProcessRecordsEvenForEmptyRecordList = true",
    );
    let run = start(&world, "--from trim-horizon");
    until("empty calls", || world.lines("heard").concat().matches(r#""records":[]"#).count() >= 2);
    run.stop();
    assert!(world.stream.consumers().is_empty());
    assert_eq!(world.status()["cursors"][0]["lag_records"], 0);
}

#[test]
fn a_key_that_could_decide_what_is_read_is_never_passed_over() {
    let mut world = World::new(1);
    for line in [
        "initialPositionInStream =",
        "initialPositionInStream = TRIM_HORIZEN",
        "initialPositionInStream = AT_TIMESTAMP",
        "initialPositionInStreamExtended =",
        "retrievalMode = push",
        "regionNme = eu-west-1",
        "streamArn = orders",
        "kinesisClient.fipsEnabled = true",
        "dynamoDbClient.credentialsProvider = x",
        "kinesisCredentialsProvider.class = StaticCredentialsProvider",
        "AwsCredentialsProviderDynamoDB = com.example.Vault",
        "pollingConfig.streamName = other",
    ] {
        configure(&mut world, line);
        start(&world, "").finish().failed(&["line 4", line.split(' ').next().unwrap()]);
    }
    assert!(world.kinesis.calls().is_empty());
}

#[test]
fn an_application_that_joins_a_log_starts_at_its_own_initial_position() {
    let mut world = World::new(1);
    let _table = Table::absent(&mut world);
    put(&world, SHARDS[0], &["before"]);
    let run = world.run("");
    world.await_records(1);
    run.stop();
    configure(&mut world, "");
    let run = start(&world, "");
    until("it to run", || run.stderr().contains("running"));
    put(&world, SHARDS[0], &["after"]);
    until("a record", || !world.lines("handled").is_empty());
    assert_eq!(world.lines("handled"), ["after"]);
}

#[test]
fn a_stopped_fleet_goes_back_to_the_table_that_the_properties_lead_to() {
    let mut world = World::new(1);
    let table = Table::new(&mut world, [lease(SHARDS[0], "TRIM_HORIZON", 0)]);
    world.home.env.remove("AWS_ENDPOINT_URL_DYNAMODB");
    configure(&mut world, format!("dynamoDBEndpoint = {}", table.0.main.url()));
    let number = put(&world, SHARDS[0], &["a"]);
    handles(&world, "--lease-table leases", &["a"]);
    world.ok("cursor export billing --to-kcl billing --yes --kcl-properties conf/app.properties");
    assert_eq!(table.0.items("billing")[0]["checkpoint"]["S"], number);
}

#[test]
fn a_trials_directory_restarts_as_a_trial_and_is_refused_for_the_move() {
    const TRIAL: &str = "--from trim-horizon --consumer-name trial";
    let mut world = World::new(1);
    let number = put(&world, SHARDS[0], &["done", "a"]);
    let table = Table::new(&mut world, [lease(SHARDS[0], "TRIM_HORIZON", 0)]);
    configure(&mut world, "");
    handles(&world, TRIAL, &["done", "a"]);
    table.put(lease(SHARDS[0], &number, 0));
    put(&world, SHARDS[0], &["b"]);
    handles(&world, TRIAL, &["b"]);

    for flags in ["", "--from trim-horizon"] {
        start(&world, flags)
            .finish()
            .failed(&["trial", "cursor import billing --from-kcl billing"]);
    }
    world.ok("cursor import billing --from-kcl billing --yes");
    handles(&world, "", &["a", "b"]);
}

#[test]
fn after_the_way_back_it_does_not_start_while_kcl_is_live_or_once_kcl_has_moved_on() {
    for flags in ["", "--lease-table leases"] {
        let mut world = World::new(1);
        let table = Table::new(&mut world, [lease(SHARDS[0], "TRIM_HORIZON", 0)]);
        configure(&mut world, "");
        put(&world, SHARDS[0], &["a"]);
        handles(&world, flags, &["a"]);
        // The export alone is no move of KCL's.
        world.ok("cursor export billing --to-kcl billing --yes");
        let last = put(&world, SHARDS[0], &["b"]);
        handles(&world, flags, &["b"]);
        world.ok("cursor export billing --to-kcl billing --yes");

        let mut taken = lease(SHARDS[0], &last, 0);
        taken["leaseOwner"] = json!({ "S": "worker-1" });
        // A worker counts on from what the export wrote.
        taken["leaseCounter"] = json!({ "N": "1000" });
        table.put(taken.clone());
        table.renew_during(taken, start(&world, flags)).failed(&["worker-1", "stop it first"]);
        table.put(lease(SHARDS[0], &put(&world, SHARDS[0], &["by KCL"]), 0));
        start(&world, flags).finish().failed(&["has moved on", "cursor import"]);
        world.ok("cursor import billing --from-kcl billing --watch 100ms --yes");
        put(&world, SHARDS[0], &["c"]);
        handles(&world, flags, &["c"]);
    }
}

#[test]
fn an_import_from_an_empty_disk_moves_a_fleets_cursor_only_if_kcl_has_moved_on() {
    let mut world = World::new(1);
    let table = Table::new(&mut world, [lease(SHARDS[0], "TRIM_HORIZON", 0)]);
    configure(&mut world, "");
    put(&world, SHARDS[0], &["a"]);
    handles(&world, "--lease-table leases", &["a"]);
    std::fs::remove_dir_all(&world.dir).unwrap();
    let import =
        "cursor import billing --from-kcl billing --stream orders --lease-table leases --yes";
    world.start(import).finish().failed(&["cursor billing exists"]);

    table.put(lease(SHARDS[0], &put(&world, SHARDS[0], &["by KCL"]), 0));
    let said = world.ok(import).stdout;
    assert!(said.contains("moves for the whole fleet") && !said.contains("Created"), "{said}");
    put(&world, SHARDS[0], &["b"]);
    handles(&world, "--lease-table leases", &["b"]);
}

#[test]
fn a_table_that_cannot_be_read_keeps_it_down_only_after_the_way_back() {
    let mut world = World::new(1);
    let table = Table::new(&mut world, [lease(SHARDS[0], "TRIM_HORIZON", 0)]);
    configure(&mut world, "");
    put(&world, SHARDS[0], &["a"]);
    handles(&world, "", &["a"]);
    table.0.main.fault("deny");
    put(&world, SHARDS[0], &["b"]);
    handles(&world, "", &["b"]);
    table.0.main.fault("none");
    world.ok("cursor export billing --to-kcl billing --yes");
    table.0.main.fault("deny");
    start(&world, "").finish().failed(&["cannot tell whether KCL is ahead", "cursor disown"]);
}

#[test]
fn an_application_that_polls_does_not_start_at_latest_on_an_empty_disk() {
    let mut world = World::new(1);
    let _table = Table::absent(&mut world);
    configure(&mut world, "maxRecords = 500");
    start(&world, "").finish().failed(&["polls", "LATEST", "--lease-table", "--from"]);
    assert!(!world.dir.exists());
}

#[test]
fn a_missing_stream_name_is_named() {
    let mut world = World::new(1);
    configure(&mut world, "");
    world.file("conf/app.properties", "applicationName = billing\nexecutableName = python3 app.py");
    start(&world, "").finish().failed(&["streamName"]);
}

#[test]
fn a_wrapper_that_redirects_the_handlers_stderr_shows_in_the_log_and_in_status() {
    for (line, is_told) in [
        ("exec python3 app.py plain 2>>handler.log", true),
        ("python3 app.py plain 2>/dev/null; exit", true),
        ("python3 app.py plain 2>&1; exit", false),
    ] {
        let mut world = World::new(1);
        configure(&mut world, "");
        world.file("start.sh", line);
        world.file("fanlog.toml", "[processor.app]\nkcl = ['sh', 'start.sh']");
        put(&world, SHARDS[0], &["a"]);
        let run = world.run("--config fanlog.toml");
        until("the record", || world.lines("handled") == ["a"]);
        assert_eq!(world.ok("status").stdout.contains("stderr is redirected"), is_told, "{line}");
        assert_eq!(run.stop().stderr.contains("stderr is redirected"), is_told, "{line}");
    }
}
