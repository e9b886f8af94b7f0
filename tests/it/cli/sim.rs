//! `fanlog sim` with records of its own.

use super::{Home, Process, until};

/// Starts `fanlog sim` from a shell, and a `run` that reads it.
fn simulate(input: &[u8], flags: &str) -> (Process, Home) {
    let mut home = Home::new("");
    home.file("input", input);
    let script = format!("exec \"$0\" sim --port 0 --stream orders:3 {flags} <input");
    let sim = Process::start(home.command("sh").args(["-c", &script]).arg(&home.program));
    sim.await_lines(1);
    let exports = sim.stdout();
    let url = exports.lines().find_map(|it| it.strip_prefix("export AWS_ENDPOINT_URL="));
    home.env.insert("AWS_ENDPOINT_URL", url.unwrap().into());
    (sim, home)
}

#[test]
fn traffic_is_numbered_orders_and_refunds_on_every_shard() {
    let (sim, home) = simulate(b"", "--traffic 200");
    let _run = home.run("");
    let every_shard_has_some = || {
        let shards = home.status()["shards"].take();
        shards.as_array().unwrap().iter().all(|it| it["records"].as_u64() > Some(25))
    };
    until("records", every_shard_has_some);
    let refunds = home.ok(r#"read --filter {"data":{"type":["refund"],"id":[25]}}"#).records();
    assert_eq!(Vec::from_iter(refunds.iter().map(|it| &it["partition_key"])), ["user-15"]);
    sim.stop();
}

#[test]
fn each_line_of_stdin_is_a_record_however_the_file_was_saved() {
    let (sim, home) = simulate("\u{feff}one\r\n\r\n two \n\nthrée".as_bytes(), "--stdin");
    let _run = home.run("");
    home.await_records(3);
    assert_eq!(home.ok("read").data(), ["one", " two ", "thrée"]);
    sim.stop();
}

#[test]
fn a_field_gives_the_key_and_a_line_that_cannot_be_put_is_named() {
    let (_sim, home) = simulate(b"{\"k\":\"a\"}\n{\"k\":7}\n", "--stdin --key-field k");
    let _run = home.run("");
    home.await_records(2);
    assert_eq!(home.ok("read --key 7").data(), [r#"{"k":7}"#]);

    let (sim, _home) = simulate(b"{\"k\":1}\n{}", "--stdin --key-field k");
    sim.finish().failed(&["line 2", "\"k\""]);
    let (sim, _home) = simulate(&vec![b'a'; 11 << 20], "--stdin");
    sim.finish().failed(&["line 1"]);
}
