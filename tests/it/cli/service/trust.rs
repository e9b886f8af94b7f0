//! Who may pose as a worker, what a forwarded request may do, and who is known to have read what.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use super::{API_ONLY, Service};
use crate::cli::http::{ANONYMOUS, Answer, Api, TOKEN};
use crate::cli::monitoring::Monitor;
use crate::cli::{Process, until};

const BILLING: &str = "the-billing-teams-token";
const AUDIT: &str = "the-audit-teams-token";

fn with_teams() -> Service {
    let mut service = Service::new(2);
    service.config = format!(
        "[token.billing]\nvalue = '{BILLING}'\ncursors = ['a']\nseek = true\n\
         [token.audit]\nvalue = '{AUDIT}'\ncursors = ['b']\n"
    );
    service
}

fn post(api: &Api, token: &str, path: &str) -> Answer {
    api.ask(
        &format!("POST /v1/{path}"),
        &format!("{ANONYMOUS}Authorization: Bearer {token}\r\n"),
        "{}",
    )
}

fn secret(service: &Service) -> String {
    let row = service.dynamo.items("leases").into_iter().find(|it| it["name"]["S"] == "secret");
    row.unwrap()["data"]["S"].as_str().unwrap().trim_matches('"').into()
}

#[test]
fn a_forwarded_request_has_only_its_clients_rights_and_is_counted_under_its_token() {
    let service = with_teams();
    let [first, second] =
        service.start([API_ONLY, &format!("{API_ONLY} --metrics-listen 127.0.0.1:0")]);
    service.world.stream.put_to(&second.a_shard(), Some("k"), "theirs").unwrap();
    let batch = post(&first.api, BILLING, "cursors/a/fetch").is(200);
    assert!(
        post(&first.api, AUDIT, &batch.path("ack"))
            .refused(403, "forbidden")
            .contains("token audit")
    );
    post(&first.api, BILLING, &batch.path("ack")).is(204);

    let reads = service.ok("status --json").records().remove(0)["reads"].take();
    let [read] = &reads.as_array().unwrap()[..] else { panic!("{reads}") };
    let fields = ["token", "address", "through", "records"].map(|name| read[name].clone());
    assert_eq!(Value::from_iter(fields), json!(["billing", "127.0.0.1", "cursor a", 1]));
    assert!(service.ok("status --all").stdout.contains("billing  cursor a"));
    let sent = Monitor::of(&second.process)
        .value("fanlog_client_sent_records_total", r#"token="billing""#);
    assert_eq!(sent, Some(1.0));
    let log = second.process.stop().stderr;
    for line in ["a client has begun to read", "a client's totals"] {
        let line = log.lines().find(|it| it.contains(line)).unwrap();
        assert!(line.contains(r#"token="billing" address=127.0.0.1 through=cursor a"#), "{line}");
    }
    assert!(!log.contains(BILLING) && !log.contains(&secret(&service)));
}

#[test]
fn a_token_may_seek_its_own_cursors_only_if_it_is_allowed_to() {
    let mut service = with_teams();
    let _workers = service.start([API_ONLY]);
    service.world.put(4);
    for (token, cursor) in [(BILLING, "a"), (AUDIT, "b")] {
        service.command_with(token, &format!("consume --cursor {cursor} --limit 4")).finish().ok();
    }
    let seek = |token, cursor| {
        service.command_with(token, &format!("cursor seek {cursor} --to oldest --yes")).finish()
    };
    seek(BILLING, "b").failed(&["token billing may not"]);
    seek(AUDIT, "b").failed(&["token audit may not"]);
    seek(BILLING, "a").ok();
    service
        .world
        .check(&service.command_with(BILLING, "consume --cursor a --limit 4").finish().ok().data());
}

#[test]
fn a_client_that_claims_to_be_a_worker_gets_nothing_and_refusals_are_logged_sparingly() {
    let service = with_teams();
    let [worker] = service.start([API_ONLY]);
    let name = worker.name();
    let mut socket = TcpStream::connect(&worker.api.0).unwrap();
    let hello = [b"\xfafanlog\x01", &[0; 32][..], &[name.len() as u8], name.as_bytes()].concat();
    socket.write_all(&hello).unwrap();
    socket.read_exact(&mut [0; 64]).unwrap();
    socket.write_all(&[0; 32]).unwrap();
    assert_eq!(socket.read(&mut [0]).unwrap(), 0);

    let claim = r#"Fanlog-Client: {"client":{"token":null,"address":"x"},"rights":"all"}"#;
    let headers = format!("{ANONYMOUS}Authorization: Bearer {AUDIT}\r\n{claim}\r\n");
    worker.api.ask("POST /v1/cursors/a/fetch", &headers, "{}").refused(403, "forbidden");
    post(&worker.api, &secret(&service), "cursors/a/fetch").refused(401, "unauthorized");
    (0..30).for_each(|_| drop(post(&worker.api, "a-guess-that-is-wrong", "read").is(401)));
    let log = worker.process.stop().stderr;
    assert!(
        log.contains("refused a worker's link")
            && log.contains("refused POST /v1/cursors/a/fetch: token audit")
    );
    assert_eq!((log.matches("refused ").count(), log.contains("a-guess")), (10, false), "{log}");
}

#[test]
fn whoever_has_a_workers_address_is_not_believed_and_learns_no_secret() {
    let service = Service::new(2);
    let impostor = TcpListener::bind("127.0.0.1:0").unwrap();
    let home = service.home();
    let flags =
        format!("--config fanlog.toml {API_ONLY} --advertise {}", impostor.local_addr().unwrap());
    let (_misplaced, first) = (home.run(&flags), service.worker(API_ONLY));
    let mut heard = Vec::new();
    until("the client to be told", || {
        let (mut socket, _) = impostor.accept().unwrap();
        socket.write_all(&[0; 64]).unwrap();
        let _ = socket.read_to_end(&mut heard);
        let reply = first.api.post("cursors/a/fetch", json!({"wait_ms": 0}));
        reply.head.contains("it does not have the fleet's secret")
    });
    let heard = String::from_utf8_lossy(&heard);
    assert!(!heard.contains(&secret(&service)) && !heard.contains("HTTP/2"), "{heard}");
}

#[test]
fn workers_find_their_own_addresses_and_trust_each_others_certificates_through_a_rotation() {
    let mut service = Service::new(2);
    let certify = |home: &crate::cli::Home| {
        let issued = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        home.file("cert.pem", issued.cert.pem());
        home.file("key.pem", issued.signing_key.serialize_pem());
    };
    let flags =
        format!("--config fanlog.toml {API_ONLY} --tls-cert-file cert.pem --tls-key-file key.pem");
    let start = || {
        let home = service.home();
        certify(&home);
        (home.run(&flags), home)
    };
    let (_first, rotated) = start();
    certify(&rotated);
    rotated.ok("reload");
    let (second, home) = start();
    until("a shard each", || {
        home.status()["fleet"]["workers"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["open_shards"] == 1)
            .count()
            == 2
    });
    service.world.put(40);

    let log = second.stderr();
    let port = log
        .split("listening address=127.0.0.1:")
        .nth(1)
        .unwrap()
        .split_whitespace()
        .next()
        .unwrap();
    let consume = |more: &[&str]| {
        let mut command = home.command(&home.program);
        command.args([
            "consume",
            "--cursor",
            "a",
            "--limit",
            "40",
            "--url",
            &format!("https://localhost:{port}"),
        ]);
        Process::start_into_file(command.args(more).env("FANLOG_TOKEN", TOKEN)).finish()
    };
    consume(&[]).failed(&["cannot trust", "certificate"]);
    service.world.check(&consume(&["--ca-file", "cert.pem"]).ok().data());
}
