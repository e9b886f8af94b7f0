//! Processors, tokens and clients on several streams.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{FUNCTION, Streams, TWO, address};
use crate::cli::http::{ANONYMOUS, Api};
use crate::cli::until;

#[test]
fn a_processors_children_and_its_rate_are_for_all_its_streams_together() {
    let mut streams = Streams::new(3);
    let keys = "streams = ['orders', 'clicks']\nconcurrency = 2\nmax_batch_records = 2";
    let _run = streams.run_streams(
        &format!("{TWO}[processor.audit]\n{FUNCTION}\n{keys}\nmax_records_per_second = 40\nshared_tmp = true"),
        2,
    );
    let started = Instant::now();
    for name in ["orders", "web-clicks"] {
        streams.put(name, 100);
    }
    for name in ["orders", "web-clicks"] {
        streams.await_handled(name);
    }
    assert!(started.elapsed() > Duration::from_millis(4800));
    assert!(streams.lines("children").len() <= 2);
}

#[test]
fn a_kcl_child_is_told_its_stream() {
    let mut streams = Streams::new(1);
    for name in ["orders", "web-clicks"] {
        streams.put(name, 1);
    }
    let script = "echo $FANLOG_STREAM_NAME $FANLOG_STREAM_ARN >> told; exec sleep 600";
    let table = format!("streams = ['orders', 'clicks']\nkcl = ['sh', '-c', '{script}']");
    let _run = streams.run_streams(&format!("{TWO}[processor.p]\n{table}"), 2);
    until("both children", || streams.lines("told").len() == 2);
    let mut told = streams.lines("told");
    told.sort();
    let arns = ["web-clicks", "orders"].map(|name| streams.get(name).arn().to_owned());
    assert_eq!(told, [format!("clicks {}", arns[0]), format!("orders {}", arns[1])]);
}

#[test]
fn a_token_reaches_only_its_own_streams_by_any_api() {
    const TEAM: &str = "the-token-of-the-web-team";
    let mut streams = Streams::new(3);
    for name in ["orders", "web-clicks"] {
        streams.put(name, 10);
    }
    let config = format!(
        "listen = '127.0.0.1:0'\nkinesis_listen = '127.0.0.1:0'\n{TWO}[token.web]\n\
         value = '{TEAM}'\nstreams = ['clicks']\ncursors = ['a']\nread_stream = true"
    );
    let run = streams.run_streams(&config, 2);
    let api = Api(address(&run, "listening address="));
    let headers = format!("{ANONYMOUS}Authorization: Bearer {TEAM}\r\n");
    let fetch =
        |stream: &str| api.ask(&format!("POST /v1/{stream}cursors/a/fetch"), &headers, "{}");
    assert!(fetch("streams/clicks/").is(200).data()[0].contains("web-clicks"));
    fetch("streams/orders/").refused(403, "forbidden");
    assert!(fetch("").refused(400, "invalid_input").contains("clicks, orders"));
    api.ask("GET /v1/streams", &headers, "").refused(403, "forbidden");
    api.ask("POST /v1/reload", &headers, "").refused(403, "forbidden");

    let endpoint = Api(address(&run, "Kinesis's API address="));
    let call = |operation: &str, body: Value| {
        let headers = format!("Host: localhost\r\nX-Amz-Target: Kinesis_20131202.{operation}\r\n");
        endpoint.ask(&format!("POST /{TEAM}"), &headers, &body.to_string()).body
    };
    assert_eq!(call("ListStreams", json!({}))["StreamNames"], json!(["web-clicks"]));
    let arn = streams.get("web-clicks").arn().to_owned();
    for named in [
        json!({"StreamName": "web-clicks"}),
        json!({"StreamName": "clicks"}),
        json!({"StreamARN": arn}),
    ] {
        assert_eq!(call("DescribeStream", named)["StreamDescription"]["StreamARN"], arn);
    }
    let page = call("ListShards", json!({"StreamName": "clicks", "MaxResults": 2}));
    let rest = call("ListShards", json!({"NextToken": page["NextToken"]}));
    assert_eq!(rest["Shards"][0]["ShardId"], "shardId-000000000002");
    let of_orders = format!("{}/consumer/c:1", streams.stream.arn());
    for (operation, body, error) in [
        ("ListShards", json!({"StreamName": "orders"}), "AccessDeniedException"),
        ("SubscribeToShard", json!({"ConsumerARN": of_orders}), "AccessDeniedException"),
        (
            "ListShards",
            json!({"StreamName": "clicks", "StreamARN": streams.stream.arn()}),
            "AccessDeniedException",
        ),
        ("ListShards", json!({"StreamName": "other"}), "InvalidArgumentException"),
        ("GetRecords", json!({"ShardIterator": "AAAA"}), "ExpiredIteratorException"),
    ] {
        assert_eq!(call(operation, body)["__type"], error, "{operation}");
    }
}
