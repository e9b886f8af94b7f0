//! The API's limits.

use std::io::BufRead;

use http::StatusCode;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use serde_json::json;

use super::http::{Api, Connection, USUAL};
use super::{Process, World, until};

const STATUS: &str = "GET /v1/status";
const TCP_CONNECTIONS: usize = 256;

#[test]
fn every_bad_request_gets_an_error_of_one_form_and_makes_no_cursor() {
    let world = World::new(1);
    let (_run, api) = Api::start(&world);
    let fetch = "POST /v1/cursors/a/fetch";
    for body in [
        "{",
        "[]",
        r#"{"wait":1}"#,
        r#"{"wait_ms":60001}"#,
        r#"{"lease_ms":0}"#,
        r#"{"lease_ms":18446744073709551615}"#,
        r#"{"max_records":0}"#,
        r#"{"decode":"zip"}"#,
        r#"{"on_exhausted":"skip"}"#,
    ] {
        api.ask(fetch, USUAL, body).refused(400, "invalid_input");
    }
    for path in ["cursors/%ff/fetch", "cursors/..%2fa/fetch", "gaps/x/accept"] {
        api.post(path, json!({})).refused(400, "invalid_input");
    }
    api.post("nothing", json!({})).refused(404, "no_route");
    api.post("status", json!({})).refused(405, "wrong_method");
    let long = " ".repeat(100_000);
    api.ask(fetch, USUAL, &long).refused(413, "too_large");
    let chunked = format!("Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{long}\r\n", long.len());
    let request = format!("{fetch} HTTP/1.1\r\n{USUAL}{chunked}");
    api.connect().write(&request).answer().refused(413, "too_large");
    api.ask(fetch, &format!("X: {}\r\n", "x".repeat(20_000)), "").refused(431, "too_large");
    assert_eq!(world.status()["cursors"], json!([]));
}

#[test]
fn slow_and_idle_connections_are_closed_but_not_one_that_holds_polls_or_reads() {
    let mut world = World::new(1);
    let (_run, api) = Api::start(&world);
    let [mut holder, mut poll, mut reader, mut idle, mut slow_head, mut slow_body] =
        [(); 6].map(|()| api.connect());
    holder.post("cursors/a/hold", json!({})).answer().is(204);
    poll.post("cursors/b/fetch", json!({"wait_ms": 60_000}));
    reader.post("read", json!({"follow": true, "limit": 1})).answer().is(200);
    let command = world.start("read --follow --limit 1");
    idle.send(STATUS, USUAL, "").answer().is(200);
    slow_head.write("GET /v1/sta");
    slow_body.write(&format!("POST /v1/read HTTP/1.1\r\n{USUAL}Content-Length: 2\r\n\r\n{{"));

    slow_body.answer().refused(408, "too_slow");
    assert_eq!([slow_head.rest(), idle.rest()], ["", ""]);
    world.put(1);
    world.check(&poll.answer().is(200).data());
    world.check(&holder.post("cursors/a/fetch", json!({})).answer().is(200).data());
    world.check(&command.finish().ok().data());
    let read = reader.rest();
    assert!(read.contains("heartbeat") && read.contains(&world.sent[0]), "{read}");
}

/// Takes a connection with a read that follows the log and matches nothing, if there is room.
fn follow_nothing(api: &Api, then: &str) -> Option<Connection> {
    let (mut connection, body) = (api.connect(), r#"{"follow":true,"partition_key":"nobody"}"#);
    let head = format!("POST /v1/read HTTP/1.1\r\n{USUAL}Content-Length: {}", body.len());
    connection.write(&format!("{head}\r\n\r\n{body}{then}"));
    let mut line = String::new();
    (connection.0.read_line(&mut line).is_ok() && line.contains(" 200 ")).then_some(connection)
}

#[test]
fn tcp_cannot_use_up_the_sockets_connections_and_a_silent_read_ends_with_its_client() {
    let mut world = World::new(1);
    world.put(10);
    let (_run, api) = Api::start(&world);
    let mut readers = Vec::new();
    // After stray bytes the server reads no further, so only a write shows that the client left.
    for stray in ["", "\r\n", ""] {
        readers.clear();
        until("every connection to be free", || {
            let more = std::iter::from_fn(|| follow_nothing(&api, stray));
            readers.extend(more.take(TCP_CONNECTIONS - readers.len()));
            readers.len() == TCP_CONNECTIONS
        });
        api.ask(STATUS, USUAL, "").refused(503, "busy");
        let warnings = world.status()["warnings"].to_string();
        assert!(warnings.contains("turns further clients away"), "{warnings}");
    }
}

#[test]
fn an_import_may_be_as_long_as_is_stated() {
    let world = World::new(1);
    let (_run, api) = Api::start(&world);
    let body = format!(r#"{{"positions":[]{}}}"#, " ".repeat(7 << 20));
    api.ask("POST /v1/cursors/a/positions", USUAL, &body).is(200);
}

#[test]
fn consume_tries_again_from_its_first_request_on_if_that_was_too_slow() {
    let world = World::new(1);
    let listener = world.runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let too_slow = (StatusCode::REQUEST_TIMEOUT, r#"{"kind": "too_slow", "message": "late"}"#);
    let routes = TowerToHyperService::new(axum::Router::new().fallback(too_slow));
    world.runtime.spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let connection = hyper::server::conn::http1::Builder::new();
            tokio::spawn(connection.serve_connection(TokioIo::new(socket), routes.clone()));
        }
    });
    let mut command = world.command(&world.program);
    let mut consume =
        Process::start_into_file(command.args(["consume", "--cursor", "a", "--url", &url]));
    until("a second try", || {
        assert!(!consume.has_exited());
        consume.stderr().matches("late; trying again").count() >= 2
    });
}
