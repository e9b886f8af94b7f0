//! Bad input ends with one message that names the cause and the remedy, and changes nothing.

use fanlog::sim::Fault;

use super::{Home, World, snapshot};

#[track_caller]
fn assert_refused(home: &Home, words: &str, causes: &[&str]) {
    let before = snapshot(home.folder.path());
    let refused = home.start(words).finish().failed(causes);
    let said: Vec<_> = refused.stderr.lines().filter(|line| !line.contains(" INFO ")).collect();
    assert_eq!((said.len(), &*refused.stdout), (1, ""), "{}", refused.stderr);
    assert_eq!(snapshot(home.folder.path()), before);
}

/// A world whose directory holds a log with records.
fn used() -> World {
    let mut world = World::new(1);
    world.put(3);
    let run = world.run("");
    world.await_records(3);
    run.stop();
    world
}

#[test]
fn a_missing_stream_region_or_credentials() {
    let mut world = World::new(1);
    assert_refused(&world, "run --stream odrers", &["odrers does not exist in us-east-1", "check"]);
    assert_refused(&world, "run --stream a/\u{1b}b", &["is not a stream"]);
    assert_refused(&world, "run", &["holds no log yet", "--stream"]);
    world.home.env.remove("AWS_ACCESS_KEY_ID");
    assert_refused(&world, "run --stream orders", &["no AWS credentials", "AWS_PROFILE"]);
    world.home.env.remove("AWS_REGION");
    assert_refused(&world, "run --stream orders", &["no AWS region", "AWS_REGION"]);
}

#[test]
fn a_denied_permission() {
    let operations = [
        "DescribeStreamSummary",
        "ListShards",
        "DescribeStreamConsumer",
        "RegisterStreamConsumer",
        "SubscribeToShard",
    ];
    for (world, operations) in [(World::new(2), &operations[..]), (used(), &operations[4..])] {
        let consumers = world.stream.consumers();
        for operation in operations {
            world.kinesis.inject(Fault::error("AccessDeniedException").operation(*operation));
            assert_refused(&world, "run --stream orders", &[&format!("allow kinesis:{operation}")]);
            assert_eq!(world.stream.consumers(), consumers);
            world.kinesis.clear_faults();
        }
    }
}

#[test]
fn an_endpoint_that_cannot_be_reached() {
    let world = World::new(1);
    world.kinesis.set_outage(true);
    assert_refused(
        &world,
        "run --stream orders",
        &["DescribeStreamSummary failed", "the endpoint"],
    );
}

#[test]
fn a_directory_that_is_locked() {
    let world = used();
    let _run = world.run("");
    world.start("run --stream orders").finish().failed(&["in use by another fanlog", "stop it"]);
    assert_eq!(world.status()["mode"], "fan-out", "the first one keeps its socket");
}

#[test]
fn a_directory_that_cannot_be_written_or_holds_no_log() {
    let mut world = World::new(1);
    for command in ["status", "read", "consume --cursor a"] {
        assert_refused(&world, command, &["holds no log", "fanlog run"]);
    }
    world.home.dir = world.file("a-file", "").join("data");
    assert_refused(&world, "run --stream orders", &["cannot create", "a-file", "check"]);
    assert!(world.kinesis.calls().is_empty());
}

#[test]
fn a_directory_from_another_stream() {
    let world = used();
    world.kinesis.create_stream("refunds", 1).unwrap();
    assert_refused(&world, "run --stream refunds", &["stream/orders, not refunds", "of its own"]);

    world.kinesis.delete_stream("orders");
    world.kinesis.create_stream("orders", 1).unwrap();
    assert_refused(&world, "run --stream orders", &["created again", "use a new directory"]);
    world.check(&world.ok("consume --cursor a").data());
}

#[test]
fn a_directory_of_a_newer_format() {
    let world = used();
    let path = world.dir.join("segments/0000000000000001.seg");
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[8] += 1;
    let checksum = crc32fast::hash(&bytes[..28]);
    bytes[28..32].copy_from_slice(&checksum.to_le_bytes());
    std::fs::write(path, bytes).unwrap();
    for command in ["run --stream orders", "status", "consume --cursor a"] {
        assert_refused(&world, command, &["format version 2", "upgrade"]);
    }
}

#[test]
fn settings_out_of_range() {
    let world = World::new(1);
    let refusals = [
        ("--max-memory 63MiB", "at least 64 MiB"),
        ("--max-disk 1MB", "at least 32 MiB"),
        ("--renew-after 5m", "from 5s to 4m 55s"),
        ("--from 2001-01-01T00:00:00Z --max-age 0s", "max-age"),
        ("--from 2999-01-01T00:00:00Z", "in the future"),
        ("--consumer-name a/b", "not a consumer name"),
        ("--consumer-arn b", "not a consumer ARN"),
        ("--consumer-name a --consumer-arn b", "not both"),
    ];
    for (flags, cause) in refusals {
        assert_refused(&world, &format!("run --stream orders {flags}"), &[cause]);
    }
}

#[test]
fn a_configuration_with_a_mistake() {
    let world = World::new(1);
    let mistakes = [
        (
            &b"stream = 'orders'\n\nmax_dsik = '1GiB'"[..],
            ["line 3", "\"max_dsik\"; did you mean max_disk?"],
        ),
        (b"[processors.a]", ["line 1", "did you mean processor?"]),
        (b"mode = 'poling'", ["line 1", "did you mean polling?"]),
        (b"\nstream\xc2\xa0= 'orders'", ["line 2", "no-break space"]),
        (b"processor.a.max_attempts = '5'", ["line 1", "without quotes"]),
        (b"renew_after = 90", ["line 1", "with its unit"]),
        (b"from = 2026-03-01T02:05:00", ["line 1", "no zone"]),
        (b"\xff\xfes\0", ["fanlog.toml", "UTF-8"]),
    ];
    for (file, causes) in mistakes {
        world.file("fanlog.toml", file);
        assert_refused(&world, "run --config fanlog.toml", &causes);
    }
    assert_refused(&world, "run --config /dev/zero", &["longer than 1 MiB"]);
}

#[test]
fn a_cursor_name_is_checked_before_anything_is_opened() {
    let world = World::new(1);
    let refused = world.start("consume --cursor ../x").finish();
    assert_eq!(refused.status.code(), Some(2));
    assert!(refused.stderr.contains("not a valid cursor name"), "{}", refused.stderr);
}

#[test]
fn a_processor_that_cannot_work() {
    let world = World::new(1);
    world.file("not-executable", "");
    let url = "webhook = 'http://127.0.0.1:1/'";
    let mistakes = [
        (format!("{url}\nmax_atempts = 3"), ["line 4", "did you mean max_attempts?"]),
        (format!("{url}\nmax_attempts = 0"), ["line 4", "at least 1"]),
        (format!("{url}\non_exhausted = 'skip'"), ["line 4", "would never apply"]),
        (format!("{url}\non_exhausted = 'drop'"), ["line 4", "dead-letter"]),
        (format!("{url}\nheaders.Key = '${{UNSET}}'"), ["line 4", "\"UNSET\", which is not set"]),
        (
            format!("{url}\non_exhausted = 'skip'\nmax_attempts = 1\ndead_letter_url = 'x'"),
            ["line 4", "make it dead-letter"],
        ),
        (format!("{url}\nca_file = 'not-executable'"), ["line 4", "no certificates"]),
        (format!("kcl = ['sh']\n{url}"), ["line 4", "cannot both"]),
        ("kcl = ['sh']\nparallelism = 2".into(), ["line 4", "must be 1 with kcl"]),
        ("kcl = ['no-such-program']".into(), ["line 3", "not in PATH"]),
        ("kcl = ['./not-executable']".into(), ["line 3", "chmod"]),
        ("kcl = []".into(), ["line 3", "is empty"]),
        ("webhook = '127.0.0.1:1'".into(), ["line 3", "not an http"]),
        ("webhook = 'http://127.0.0.1:99999'".into(), ["line 3", "port"]),
        ("bisect = true".into(), ["line 2", "kcl or lambda, function or webhook"]),
    ];
    for (table, causes) in mistakes {
        world.file("fanlog.toml", format!("stream = 'orders'\n[processor.billing]\n{table}\n"));
        assert_refused(&world, "run --config fanlog.toml", &causes);
    }
    world.file("fanlog.toml", format!("\n[processor.'../x']\n{url}"));
    assert_refused(&world, "run --config fanlog.toml", &["line 2", "not a valid cursor name"]);
    world.file("kcl.properties", "applicationName = a\nexecutableName = sh\nmaxRecords = many");
    assert_refused(&world, "run --kcl-properties kcl.properties", &["line 3", "maxRecords"]);
    assert!(world.kinesis.calls().is_empty());
}
