//! Handlers behind a URL, and dead letters from the command line.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::pki_types::PrivateKeyDer;
use serde_json::{Value, json};

use super::{World, until};

/// The headers and the body of each request.
type Requests = Arc<Mutex<Vec<(http::HeaderMap, Value)>>>;

/// Serves `reply` over HTTPS, whose certificate goes to `hook.pem`. Gives the URL.
pub fn serve(
    world: &World,
    reply: impl Fn(&Value) -> (u16, String) + Send + Sync + 'static,
) -> (String, Requests) {
    let issued = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    world.file("hook.pem", issued.cert.pem());
    let key = PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
    let tls = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    );
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = tokio_rustls::TlsAcceptor::from(Arc::new(
        tls.with_single_cert(vec![issued.cert.into()], key).unwrap(),
    ));
    let listener = world.runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url =
        format!("https://localhost:{}/events?secret=path", listener.local_addr().unwrap().port());

    let (requests, reply) = (Requests::default(), Arc::new(reply));
    let noted = requests.clone();
    let service =
        hyper::service::service_fn(move |request: http::Request<hyper::body::Incoming>| {
            let (noted, reply) = (noted.clone(), reply.clone());
            async move {
                let (head, body) = request.into_parts();
                let body =
                    serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap();
                let (status, text) = reply(&body);
                noted.lock().push((head.headers, body));
                http::Response::builder().status(status).body(Full::new(Bytes::from(text)))
            }
        });
    world.runtime.spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            if let Ok(socket) = tls.accept(socket).await {
                let connections = hyper::server::conn::http1::Builder::new();
                tokio::spawn(connections.serve_connection(TokioIo::new(socket), service.clone()));
            }
        }
    });
    (url, requests)
}

pub fn configure(world: &World, url: &str, more: &str) {
    let table = format!("webhook = {url:?}\nca_file = 'hook.pem'\nfirst_backoff = '10ms'\n{more}");
    world.file("fanlog.toml", format!("[processor.p]\n{table}"));
}

pub fn texts(event: &Value) -> Vec<String> {
    let data = |record: &Value| {
        base64_simd::STANDARD.decode_to_vec(record["kinesis"]["data"].as_str().unwrap())
    };
    let records = event["Records"].as_array().into_iter().flatten();
    records.map(|record| String::from_utf8(data(record).unwrap()).unwrap()).collect()
}

#[test]
fn the_webhook_gets_lambdas_event_and_headers_from_the_environment() {
    let mut world = World::new(1);
    let stored = world.stream.put("user-7", "hello").unwrap();
    let (url, requests) = serve(&world, |_| (200, String::new()));
    configure(&world, &url, "headers.Authorization = 'Bearer ${HOOK_TOKEN}'");
    world.home.env.insert("HOOK_TOKEN", "s3cret".into());
    let _run = world.run("--config fanlog.toml");
    world.await_caught_up(1);

    let millis = stored.arrival_time().duration_since(std::time::UNIX_EPOCH).unwrap().as_millis();
    let expected = json!({ "Records": [{
        "eventSource": "aws:kinesis",
        "eventVersion": "1.0",
        "eventID": format!("{}:{}", stored.shard_id(), stored.sequence_number()),
        "eventName": "aws:kinesis:record",
        "invokeIdentityArn": "",
        "awsRegion": "us-east-1",
        "eventSourceARN": world.stream.arn(),
        "kinesis": {
            "kinesisSchemaVersion": "1.0",
            "partitionKey": "user-7",
            "sequenceNumber": stored.sequence_number(),
            "subSequenceNumber": 0,
            "data": "aGVsbG8=",
            "approximateArrivalTimestamp": millis as f64 / 1000.0,
        },
    }]});
    let (headers, event) = requests.lock().remove(0);
    assert_eq!((event, headers["authorization"].to_str().unwrap()), (expected, "Bearer s3cret"));
}

#[test]
fn a_2xx_moves_the_cursor_unless_it_reports_a_failure_or_may_have() {
    let world = World::new(1);
    let stored = ["a", "b", "c"].map(|text| world.stream.put("key", text).unwrap());
    let partial =
        json!({ "batchItemFailures": [{ "itemIdentifier": stored[1].sequence_number() }] });
    let too_long = format!("{{{}}}", " ".repeat(7 << 20));
    let replies = [
        (500, "{}".into()),
        (302, "{}".into()),
        (200, r#"{"batchItemFailures": ["#.into()),
        (200, too_long),
        (200, partial.to_string()),
        (200, "OK".into()),
        (200, r#""done""#.into()),
    ];
    let replies = Mutex::new(replies.into_iter());
    let (url, requests) =
        serve(&world, move |_| replies.lock().next().unwrap_or((204, String::new())));
    configure(&world, &url, "");
    let run = world.run("--config fanlog.toml");
    world.await_caught_up(3);
    let calls: Vec<_> = requests.lock().iter().map(|(_, event)| texts(event).concat()).collect();
    assert_eq!(calls, ["abc", "abc", "abc", "abc", "abc", "b", "c"]);
    assert!(!run.stop().stderr.contains("secret"));
}

#[test]
fn each_record_of_an_aggregate_has_its_own_event_id_at_every_attempt() {
    let mut world = World::new(1);
    world.put_aggregate("shardId-000000000000", 50);
    let statuses = Mutex::new([500].into_iter());
    let (url, requests) =
        serve(&world, move |_| (statuses.lock().next().unwrap_or(200), "".into()));
    configure(&world, &url, "");
    let _run = world.run("--config fanlog.toml");
    world.await_caught_up(1);
    let ids = |attempt: usize| -> BTreeSet<_> {
        let event = &requests.lock()[attempt].1;
        event["Records"].as_array().unwrap().iter().map(|it| it["eventID"].to_string()).collect()
    };
    assert_eq!((ids(0).len(), ids(0)), (50, ids(1)));
}

#[test]
fn a_stuck_processor_shows_in_status_and_holds_up_no_other() {
    let mut world = World::new(2);
    world.put(500);
    let (url, _) = serve(&world, |_| (503, String::new()));
    configure(&world, &url, "max_attempts = 2");
    let _run = world.run("--config fanlog.toml");
    world.check(&world.ok("consume --cursor other --limit 500").data());
    until("both shards to stop", || {
        world.ok("status").stdout.matches("has stopped at record").count() == 2
    });
    assert!(world.ok("status").stdout.contains("(attempts: 2): the webhook answered 503"));
}

#[test]
fn dead_letters_are_forwarded_listed_redriven_and_purged() {
    let world = World::new(1);
    for text in ["a", "bad 1", "bad \u{1b}2", "b"] {
        world.stream.put("key", text).unwrap();
    }
    let (fixed, refusals) = (world.folder.path().join("fixed"), Mutex::new(2u32));
    let (url, requests) = serve(&world, move |body| {
        let mut refusals = refusals.lock();
        let is_bad =
            |text: &String| text.starts_with("bad") && !(text == "bad 1" && fixed.exists());
        let is_refused = body.get("error").is_some() && *refusals > 0;
        *refusals -= u32::from(is_refused);
        (if is_refused || texts(body).iter().any(is_bad) { 500 } else { 200 }, String::new())
    });
    configure(
        &world,
        &url,
        &format!(
            "max_attempts = 1\nbisect = true\non_exhausted = 'dead-letter'\ndead_letter_url = {url:?}"
        ),
    );
    let run = world.run("--config fanlog.toml");
    world.await_caught_up(4);

    let letters = world.ok("dead-letters list --cursor p --json").records();
    assert_eq!((&letters[0]["data"], &letters[0]["attempts"]), (&json!("bad 1"), &json!(1)));
    let forwarded = requests
        .lock()
        .iter()
        .map(|it| it.1.clone())
        .filter(|body| body.get("error").is_some())
        .collect::<Vec<_>>();
    assert_eq!(forwarded, [0, 0, 0, 1].map(|i| letters[i].clone()));
    assert!(!world.ok("dead-letters list --cursor p").stdout.contains('\u{1b}'));
    world.start("dead-letters list --cursor q").finish().failed(&["no cursor q"]);

    world.file("fixed", "");
    let redriven =
        world.start("dead-letters redrive --cursor p").finish().failed(&["still dead letters"]);
    assert_eq!(redriven.stdout, "Redriven: 1 of 2.\n");
    run.stop();
    let letters = world.ok("dead-letters list --cursor p --json").records();
    assert_eq!((letters.len(), &letters[0]["attempts"]), (1, &json!(2)));
    world.start("dead-letters redrive --cursor p").finish().failed(&["not running"]);
    assert_eq!(world.start("dead-letters purge --cursor p").finish().status.code(), Some(2));
    world.ok("dead-letters purge --cursor p --all");
    assert_eq!(world.ok("dead-letters list --cursor p --json").stdout, "");
}

#[test]
fn a_long_event_is_whole_wherever_its_pieces_are_cut() {
    let mut world = World::new(1);
    [0, 300_001, 1, 49_152, 65_000, 2_000_000].into_iter().for_each(|len| world.put_padded(2, len));
    world.put_padded(1500, 100);
    let (url, requests) = serve(&world, |_| (200, String::new()));
    configure(&world, &url, "max_batch_records = 1000\nbatch_window = '200ms'");
    let _run = world.run("--config fanlog.toml");
    let got = || Vec::from_iter(requests.lock().iter().flat_map(|(_, event)| texts(event)));
    world.await_caught_up(world.sent.len());
    assert!(got() == world.sent);
}

#[test]
fn an_event_ends_at_6_mb_unless_it_is_one_record_and_a_413_splits_it_at_no_attempt() {
    let mut world = World::new(1);
    world.put_padded(9, 1_000_000);
    world.put_padded(1, 5_000_000);
    world.put(7);
    let is_refused = |event: &Value| texts(event).iter().filter(|it| it.len() < 99).count() > 2;
    let (url, requests) =
        serve(&world, move |event| (if is_refused(event) { 413 } else { 200 }, String::new()));
    configure(&world, &url, "max_batch_bytes = '50MB'\nbatch_window = '1s'\nmax_attempts = 1");
    let _run = world.run("--config fanlog.toml");
    world.await_caught_up(17);
    let taken = Vec::from_iter(requests.lock().drain(..).filter(|(_, event)| !is_refused(event)));
    assert!(Vec::from_iter(taken.iter().flat_map(|(_, event)| texts(event))) == world.sent);
    let sizes = taken.iter().map(|(headers, event)| {
        (headers["content-length"].to_str().unwrap().parse::<u32>().unwrap(), texts(event).len())
    });
    assert!(sizes.clone().all(|(bytes, records)| bytes <= 6_000_000 || records == 1));
    assert!(sizes.clone().any(|(_, records)| records == 4), "{:?}", Vec::from_iter(sizes));
    assert_eq!(world.status()["processors"][0]["failures"], 0);
}
