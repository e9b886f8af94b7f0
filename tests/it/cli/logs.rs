//! What `run` writes to stderr.

use bytes::Bytes;
use http_body_util::Full;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};

use super::{World, until};

#[test]
fn no_level_or_format_logs_a_payload_a_key_or_a_secret() {
    for (format, mode) in [("text", "fan-out"), ("json", "polling")] {
        let mut world = World::new(1);
        let env = [
            ("FANLOG_LOG", "trace,aws_smithy_runtime=trace,aws_sigv4=trace,h2=trace,hyper=trace"),
            ("AWS_ACCESS_KEY_ID", "PRIVATEKEYID"),
            ("AWS_SECRET_ACCESS_KEY", "private-key"),
            ("AWS_SESSION_TOKEN", "private-session"),
            ("FANLOG_TOKEN", "private-token-of-the-api"),
            ("HOOK", "private-header"),
        ];
        world.home.env.extend(env.map(|(name, value)| (name, value.into())));
        world.stream.put("private-partition", "private-data").unwrap();
        // The simulator refuses what a webhook is sent, so each record takes the failing path.
        let url = format!("{}/private-path?private=query", world.kinesis.endpoint_url());
        let rules = "max_attempts = 2\nfirst_backoff = '10ms'\non_exhausted = 'dead-letter'";
        let table = format!("webhook = {url:?}\nheaders.X-Key = '${{HOOK}}'\n{rules}");
        world.file("fanlog.toml", format!("log_format = '{format}'\n[processor.p]\n{table}"));

        let run = world.run(&format!("--config fanlog.toml --mode {mode} --listen 127.0.0.1:0"));
        until("a dead letter", || world.status()["processors"][0]["dead_letters"] == 1);
        let consumed = world.ok("consume --cursor c --limit 1");
        let log = run.stop().stderr + &consumed.stderr;
        assert!(log.contains("DEBUG") && log.contains("kept a dead letter"), "{log}");
        let subscribing = "ingest{stream=orders}:shard{id=shardId-000000000000}: subscribing";
        assert!(format != "text" || log.contains(subscribing), "{log}");
        let encoded = base64_simd::STANDARD.encode_to_string("private-data");
        let leaks =
            |line: &&str| line.to_lowercase().contains("private") || line.contains(&encoded);
        assert_eq!(log.lines().find(leaks), None);
        assert!(!log.contains('\u{1b}'));
    }
}

#[test]
fn a_session_token_that_aws_quotes_back_is_not_logged() {
    let world = World::new(1);
    let listener = world.runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let refuse = hyper::service::service_fn(async |_| {
        let message = "should have been\n'POST\nx-amz-security-token:a+b/private==\nx-amz-target:";
        let body = json!({ "__type": "InvalidSignatureException", "message": message });
        http::Response::builder().status(400).body(Full::new(Bytes::from(body.to_string())))
    });
    world.runtime.spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let connections = hyper::server::conn::http1::Builder::new();
            tokio::spawn(connections.serve_connection(TokioIo::new(socket), refuse));
        }
    });
    for format in ["text", "json"] {
        let words = format!("run --stream orders --endpoint-url {endpoint} --log-format {format}");
        let log = world.start(&words).finish().failed(&["InvalidSignatureException"]).stderr;
        assert!(!log.contains("private"), "{log}");
    }
}

#[test]
fn json_logs_are_an_object_a_line_up_to_the_last_words() {
    let world = World::new(1);
    let run = world.run("--log-format JSON");
    world.kinesis.delete_stream("orders");
    let log = run.finish().failed(&["orders"]).stderr;
    let events: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(events.iter().all(|it| it["timestamp"].is_string() && it["message"].is_string()));
    assert_eq!(events.last().unwrap()["level"], "ERROR");
    assert!(events.iter().any(|it| it["message"] == "running" && it["shards"] == 1), "{log}");
}
