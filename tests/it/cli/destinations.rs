//! Deployed functions and on-failure destinations, against `tests/peers/aws_services.py`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use super::{World, source, tool, until};

pub const FUNCTION: &str = "arn:aws:lambda:eu-west-1:123456789012:function:alarms:live";

/// It ends when its input closes.
pub struct Services(#[expect(dead_code)] Child, u16);

impl Services {
    pub fn start(world: &mut World) -> Self {
        let mut command = world.command(tool("bin/python"));
        command.arg(source("tests/peers/aws_services.py")).stdin(Stdio::piped());
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let port = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let names = ["AWS_ENDPOINT_URL_LAMBDA", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL_SQS"];
        for name in names.into_iter().chain(["AWS_ENDPOINT_URL_SNS"]) {
            world.home.env.insert(name, format!("http://127.0.0.1:{port}"));
        }
        Self(child, port.parse().unwrap())
    }

    pub fn ask(&self, request: &str) -> Value {
        let mut socket = TcpStream::connect(("127.0.0.1", self.1)).unwrap();
        socket.write_all(format!("{request} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        let reply = std::io::read_to_string(socket).unwrap();
        serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap_or_default()
    }
}

fn configure(world: &World, destinations: &[&str], rules: &str) {
    let table = |(number, destination)| {
        format!(
            "[processor.p{number}]\nfunction = '{FUNCTION}'\nfirst_backoff = '10ms'\n\
             max_backoff = '200ms'\ndead_letter_destination = '{destination}'\n{rules}\n"
        )
    };
    world.file("fanlog.toml", destinations.iter().enumerate().map(table).collect::<String>());
}

const DESTINATIONS: [&str; 3] = [
    "s3://failed/billing & co",
    "https://sqs.us-east-1.amazonaws.com/123456789012/sqs",
    "arn:aws:sns:us-east-1:123456789012:failed",
];

#[test]
fn each_destination_gets_lambdas_document_for_what_a_function_fails_on() {
    let mut world = World::new(1);
    let aws = Services::start(&mut world);
    world.put(5);
    let poison = world.stream.put("user-7", "poison").unwrap();
    world.put(5);
    configure(
        &world,
        &DESTINATIONS,
        "max_attempts = 1\nbisect = true\non_exhausted = 'dead-letter'",
    );
    let _run = world.run("--config fanlog.toml");
    world.await_records(11);
    let is_done = |all: &Vec<Value>| all.iter().all(|it| it["lag_records"] == 0);
    until("all to catch up", || world.status()["cursors"].as_array().is_some_and(is_done));

    // Throttling and a 413 have cost no attempt, so all else was handled.
    let seen = aws.ask("GET /seen");
    assert_eq!(seen["invoked"].as_array().unwrap().len(), 30);
    let [letter] = &world.ok("dead-letters list --cursor p0 --json").records()[..] else {
        panic!()
    };
    assert_eq!(
        (&letter["data"], &letter["error"]),
        (&json!("poison"), &json!("ValueError: cannot stomach it"))
    );
    let [(key, object)] = Vec::from_iter(seen["s3"].as_object().unwrap())[..] else {
        panic!("{seen}")
    };
    for document in [object, &seen["sqs"][0], &seen["sns"][0]] {
        let batch = json!({
            "shardId": poison.shard_id(),
            "startSequenceNumber": poison.sequence_number(),
            "endSequenceNumber": poison.sequence_number(),
            "approximateArrivalOfFirstRecord": letter["arrival_time"],
            "approximateArrivalOfLastRecord": letter["arrival_time"],
            "batchSize": 1,
            "streamArn": world.stream.arn(),
        });
        assert_eq!((&document["KinesisBatchInfo"], &document["version"]), (&batch, &json!("1.0")));
        let request = &document["requestContext"];
        assert!(
            request["functionArn"] == FUNCTION && request["condition"] == "RetryAttemptsExhausted"
        );
        assert_eq!(document.get("payload").is_some(), document == object);
    }
    let event = serde_json::from_str(object["payload"].as_str().unwrap()).unwrap();
    assert_eq!(super::webhooks::texts(&event), ["poison"]);
    let (day, time) = letter["failed_at"].as_str().unwrap()[..19].split_once('T').unwrap();
    let place = format!(
        "/{}/{}/{day}T{}-",
        poison.shard_id(),
        day.replace('-', "/"),
        time.replace(':', ".")
    );
    assert!(key.starts_with("billing & co/aws/lambda/") && key.contains(&place), "{key}");
}

#[test]
fn a_record_is_passed_only_once_the_destination_has_it_and_a_denial_costs_no_attempt() {
    let mut world = World::new(1);
    let aws = Services::start(&mut world);
    aws.ask("PUT /deny");
    world.put(1);
    // Every record is too old for a second try, and this one does not decode.
    let rules = "max_record_age = '1ms'\ndecode = 'gzip'\non_exhausted = 'dead-letter'";
    configure(&world, &DESTINATIONS[1..2], rules);
    let _run = world.run("--config fanlog.toml");
    until("the denial", || world.status().to_string().contains("allow sqs:SendMessage"));
    world.stream.put("key", super::http::gzip("good")).unwrap();
    world.await_records(2);
    assert_eq!(world.status()["cursors"][0]["lag_records"], 2);
    aws.ask("PUT /allow");
    world.await_caught_up(2);
    let seen = aws.ask("GET /seen");
    assert_eq!(seen["sqs"][0]["requestContext"]["condition"], "RecordAgeExceeded");

    aws.ask("PUT /deny");
    world.stream.put("key", super::http::gzip("later")).unwrap();
    until("the denial", || world.status().to_string().contains("allow lambda:InvokeFunction"));
    aws.ask("PUT /allow");
    world.await_caught_up(3);
    assert_eq!(aws.ask("GET /seen")["invoked"], json!(["good", "later"]));
}

#[test]
fn a_record_that_is_set_aside_goes_to_the_destination_under_endless_retries() {
    let mut world = World::new(1);
    let aws = Services::start(&mut world);
    let number = world.stream.put("key", "poison").unwrap().sequence_number().to_owned();
    configure(&world, &DESTINATIONS[2..], "");
    let _run = world.run("--config fanlog.toml");
    until("the error", || world.status().to_string().contains("ValueError: cannot stomach it"));
    world.ok(&format!("dead-letters set-aside --cursor p0 --shard 0 --sequence {number}"));
    assert_eq!(aws.ask("GET /seen")["sns"][0]["KinesisBatchInfo"]["endSequenceNumber"], number);
    world.await_caught_up(1);
}

#[test]
fn check_tries_the_function_and_its_policy_has_every_action() {
    let mut world = World::new(1);
    let aws = Services::start(&mut world);
    configure(&world, &DESTINATIONS, "");
    let check = "check --stream orders --config fanlog.toml";
    let policy: Value =
        serde_json::from_str(&world.ok(&format!("{check} --policy")).stdout).unwrap();
    let statements = policy["Statement"].as_array().unwrap()[2..].iter();
    let expected = json!([
        [["lambda:InvokeFunction"], [FUNCTION]],
        [["lambda:GetFunctionConfiguration"], [FUNCTION]],
        [["s3:PutObject"], ["arn:aws:s3:::failed/billing & co/aws/lambda/*"]],
        [["sqs:SendMessage"], ["arn:aws:sqs:us-east-1:123456789012:sqs"]],
        [["sns:Publish"], [DESTINATIONS[2]]],
    ]);
    assert_eq!(
        Value::from_iter(statements.map(|it| json!([it["Action"], it["Resource"]]))),
        expected
    );
    let checked = world.ok(check).stdout;
    assert!(checked.contains("ok       lambda:InvokeFunction"), "{checked}");
    assert_eq!(checked.matches("exists; trying more would write to it").count(), 3, "{checked}");
    aws.ask("PUT /deny");
    world.start(check).finish().failed(&["missing: lambda:InvokeFunction"]);
    assert_eq!(
        aws.ask("GET /seen"),
        json!({"s3": {}, "invoked": [], "invoked_at": [], "sqs": [], "sns": []})
    );
}

#[test]
fn settings_that_cannot_work_are_refused_with_their_line() {
    let world = World::new(1);
    for (line, words) in [
        (format!("dead_letter_url = '{}'", DESTINATIONS[1]), "give it as dead_letter_destination"),
        ("dead_letter_destination = 'failed'".into(), "is not s3://BUCKET/PREFIX"),
        ("webhook = 'http://127.0.0.1:1/'".into(), "webhook and function cannot both be set"),
        ("concurrency = 2".into(), "has no meaning without lambda"),
    ] {
        world.file("fanlog.toml", format!("[processor.p]\nfunction = 'f'\n{line}"));
        world.start("run --stream orders --config fanlog.toml").finish().failed(&["line 3", words]);
    }
}

#[test]
fn check_fails_for_a_destination_that_does_not_exist() {
    let mut world = World::new(1);
    let _aws = Services::start(&mut world);
    for (destination, name) in [
        ("s3://absent", "s3://absent/"),
        ("arn:aws:sqs:us-east-1:123456789012:absent", "the queue absent"),
        ("arn:aws:sns:us-east-1:123456789012:absent", "the topic absent"),
    ] {
        configure(&world, &[destination], "");
        world.start("check --stream orders --config fanlog.toml").finish().failed(&[name]);
    }
}

#[test]
fn a_destination_that_hangs_is_named_in_status() {
    let mut world = World::new(1);
    let _aws = Services::start(&mut world);
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    world
        .home
        .env
        .insert("AWS_ENDPOINT_URL_SQS", format!("http://{}", silent.local_addr().unwrap()));
    world.stream.put("key", "poison").unwrap();
    configure(&world, &DESTINATIONS[1..2], "max_attempts = 2\non_exhausted = 'dead-letter'");
    let _run = world.run("--config fanlog.toml");
    until("its name", || {
        world.status().to_string().contains("the queue sqs: it has not answered yet")
    });
}

#[test]
fn requests_are_signed_by_the_clock_of_aws_once_ours_is_seen_to_be_off() {
    let mut world = World::new(1);
    let aws = Services::start(&mut world);
    aws.ask("PUT /skew");
    world.stream.put("key", "poison").unwrap();
    configure(&world, &DESTINATIONS[1..2], "max_attempts = 1\non_exhausted = 'dead-letter'");
    world.ok("check --stream orders --config fanlog.toml");
    let _run = world.run("--config fanlog.toml");
    world.await_caught_up(1);
    assert_eq!(aws.ask("GET /seen")["sqs"][0]["requestContext"]["approximateInvokeCount"], 1);
}

#[test]
fn an_invocation_that_is_cut_off_is_waited_out_and_costs_no_attempt() {
    let mut world = World::new(1);
    let aws = Services::start(&mut world);
    world.stream.put("key", "cut off").unwrap();
    configure(&world, &DESTINATIONS[1..2], "max_attempts = 1\non_exhausted = 'dead-letter'");
    let _run = world.run("--config fanlog.toml");
    // That is the function's own timeout, and the time that Lambda gives it to start.
    until("the wait", || world.status().to_string().contains("waits out 13s"));
    world.await_caught_up(1);
    let seen = aws.ask("GET /seen");
    assert_eq!(seen["invoked"], json!(["cut off", "cut off"]));
    let [first, second] = [0, 1].map(|call| seen["invoked_at"][call].as_f64().unwrap());
    assert!(second - first > 12.0, "{seen}");
}

#[test]
fn a_deployed_function_gets_its_windows() {
    let mut world = World::new(1);
    let aws = Services::start(&mut world);
    world.put(7);
    world.stream.split("shardId-000000000000").unwrap();
    configure(&world, &DESTINATIONS[1..2], "tumbling_window = '15m'");
    let _run = world.run("--config fanlog.toml --from oldest");
    world.await_caught_up(7);
    let totals: Vec<Vec<String>> = serde_json::from_value(aws.ask("GET /totals")).unwrap();
    world.check(&totals.concat());
}
