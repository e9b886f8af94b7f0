//! Who may use the API over TCP, and for what.

use serde_json::{Value, json};

use super::World;
use super::http::{ANONYMOUS, Answer, Api, TOKEN};
use super::isolation::shell_handler;

const STATUS: &str = "GET /v1/status";
const TEAM: &str = "the-billing-teams-token";

#[test]
fn a_bad_address_or_token_is_refused_before_the_disk_is_touched() {
    let world = World::new(1);
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap();
    world.file("empty", "\n");
    world.file("short", "hunter2");
    for (flags, cause) in [
        // No machine has this address, so even a broken check binds nothing.
        ("--listen 192.0.2.1:7070", "needs a token"),
        ("--listen 192.0.2.1:7070 --allow-anonymous", "loopback"),
        ("--listen 127.0.0.1:0", "needs a token"),
        ("--allow-anonymous", "without --listen"),
        ("--listen 127.0.0.1:0 --token-file empty", "16 to"),
        ("--listen 127.0.0.1:0 --token-file short", "16 to"),
        ("--listen 127.0.0.1:0 --token-file missing", "cannot read"),
        ("--token-file short", "without --listen"),
        (&format!("--listen {taken} --allow-anonymous"), "cannot listen"),
    ] {
        let failed = world.start(&format!("run --stream orders {flags}")).finish().failed(&[cause]);
        assert!(!world.dir.exists() && !failed.stderr.contains("hunter2"), "{flags}");
    }
}

#[test]
fn a_token_is_needed_on_loopback_too_but_not_on_the_socket_and_is_never_logged() {
    let mut world = World::new(1);
    world.home.env.insert("FANLOG_LOG", "trace".into());
    let (run, api) = Api::start(&world);
    let with = |value: &str| api.ask(STATUS, &format!("Host: x\r\nAuthorization: {value}\r\n"), "");
    let missing = api.ask(STATUS, ANONYMOUS, "");
    assert!(missing.head.contains("www-authenticate: Bearer"));
    missing.refused(401, "unauthorized");
    for wrong in ["", &TOKEN[..16], &TOKEN.repeat(2), &TOKEN.to_uppercase()] {
        with(&format!("Bearer {wrong}")).refused(401, "unauthorized");
    }
    with(&format!("Basic {TOKEN}")).refused(401, "unauthorized");
    with(&format!("bearer {TOKEN}")).is(200);
    world.status();
    assert!(!run.stop().stderr.contains(TOKEN));
}

#[test]
fn requests_that_a_web_page_could_send_are_refused() {
    let world = World::new(1);
    let (_run, api) = Api::start_with(&world, "--allow-anonymous");
    for header in ["Origin: null", "Sec-Fetch-Site: same-origin"] {
        api.ask(STATUS, &format!("{ANONYMOUS}{header}\r\n"), "").refused(403, "forbidden");
    }
    for host in ["example.test", "localhost.example.test", "127.0.0.1.example.test:80", ""] {
        api.ask(STATUS, &format!("Host: {host}\r\n"), "").refused(403, "forbidden");
    }
    for kind in ["", "Content-Type: text/plain; application/json\r\n"] {
        let headers = format!("Host: localhost\r\n{kind}");
        api.ask("POST /v1/cursors/a/hold", &headers, "").refused(415, "not_json");
    }
    assert_eq!(world.status()["cursors"], json!([]));
    for host in ["LOCALHOST:1", "127.0.0.1:7070", "[::1]:7070"] {
        let kind = "Content-Type: application/json; charset=utf-8";
        let headers = format!("Host: {host}\r\nSec-Fetch-Mode: cors\r\n{kind}\r\n");
        api.ask("POST /v1/cursors/a/fetch", &headers, r#"{"wait_ms":0}"#).is(204);
    }
}

fn ask(api: &Api, token: Option<&str>, line: &str, body: Value) -> Answer {
    let bearer = token.map(|it| format!("Authorization: Bearer {it}\r\n")).unwrap_or_default();
    api.ask(&line.replacen(' ', " /v1/", 1), &format!("{ANONYMOUS}{bearer}"), &body.to_string())
}

#[test]
fn only_an_admin_moves_or_deletes_a_cursor_and_the_log_says_who() {
    let mut world = World::new(1);
    world.put(3);
    world.home.env.insert("TEAM", TEAM.into());
    let tokens = "[token.team]\nvalue = '${TEAM}'\ncursors = ['billing']\n\
        [token.on-call]\nfile = 'token'\nadmin = true\n";
    world.file("token", TOKEN);
    world.file("fanlog.toml", tokens.to_owned() + &shell_handler("p", ":"));
    let (run, api) = Api::start_with(&world, "--config fanlog.toml --allow-anonymous");
    world.await_records(3);

    let mut batches = Vec::new();
    for (token, own, others) in [(Some(TEAM), "billing", "mine"), (None, "mine", "billing")] {
        let batch = ask(&api, token, &format!("POST cursors/{own}/fetch"), json!({})).is(200);
        world.check(&batch.data());
        batches.push(format!("POST {}", batch.path("ack")));
        for (line, body) in [
            (format!("POST cursors/{others}/fetch"), json!({})),
            ("POST cursors/p/fetch".into(), json!({})),
            (format!("POST cursors/{own}/seek"), json!({"to": "latest"})),
            (format!("POST cursors/{own}/positions"), json!({})),
            (format!("POST cursors/{own}/hold"), json!({"when_full": "block"})),
            (format!("DELETE cursors/{own}"), json!({})),
            ("POST cursors/p/limit".into(), json!({"max_records_per_second": 1})),
            ("DELETE cursors/p/dead-letters/1".into(), json!({})),
            ("POST gaps/1/accept".into(), json!({})),
        ] {
            ask(&api, token, &line, body).refused(403, "forbidden");
        }
    }
    ask(&api, None, &batches[0], json!({})).refused(403, "forbidden");
    ask(&api, Some(TEAM), &batches[1], json!({})).refused(403, "forbidden");
    ask(&api, Some(TEAM), &batches[0], json!({})).is(204);
    ask(&api, None, &batches[1], json!({})).is(204);
    ask(&api, None, "POST batches/1-1/ack", json!({})).refused(409, "not_out");
    ask(&api, Some(TEAM), "POST read", json!({})).refused(403, "forbidden");
    ask(&api, None, "POST read", json!({})).is(200);
    let listed = ask(&api, Some(TEAM), "GET cursors", json!({})).is(200).body;
    assert_eq!(listed["cursors"].as_array().unwrap().len(), 1);

    ask(&api, Some(TOKEN), "POST cursors/billing/seek", json!({"to": "oldest"})).is(200);
    world.ok("cursor delete mine --yes");
    let log = run.stop().stderr;
    for (deed, who) in [("moved a cursor", "token on-call"), ("deleted a cursor", "the socket")] {
        assert!(log.lines().any(|line| line.contains(deed) && line.contains(who)), "{log}");
    }
}
