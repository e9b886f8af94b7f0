//! Other people's software on both sides: boto3 puts records, and ministack serves them.

use std::net::{TcpListener, TcpStream};

use super::{FANLOG, Home, Process, assert_whole_and_in_order, source, tool, until};

/// Puts records with boto3, creating the stream for the first, and gives their data.
fn put(home: &Home, first: usize, count: usize) -> Vec<String> {
    let mut command = home.command(tool("bin/python"));
    command.arg(source("tests/peers/put.py")).args([first.to_string(), count.to_string()]);
    Process::start(&mut command).finish().ok().stdout.lines().map(Into::into).collect()
}

fn put_and_consume_across_a_restart(home: &Home) {
    let mut sent = put(home, 0, 600);
    let run = home.run("");
    let mut got = home.ok("consume --cursor a --limit 450").data();
    run.kill();

    sent.extend(put(home, 600, 200));
    let run = home.run("");
    got.extend(home.ok("consume --cursor a --limit 350").data());
    sent.extend(put(home, 800, 200));
    got.extend(home.ok("consume --cursor a --limit 200").data());
    run.stop();
    got.extend(home.ok("consume --cursor a").data());
    assert_whole_and_in_order(&sent, &got);
}

#[test]
fn records_put_into_ministack_come_out_whole_and_in_order_across_a_restart() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let home = Home::new(&format!("http://{address}"));
    let mut command = home.command(tool("bin/ministack"));
    command.envs([("BIND_HOST", "127.0.0.1"), ("SFTP_ENABLED", "0"), ("IOT_MTLS_ENABLED", "0")]);
    command.env("GATEWAY_PORT", address.port().to_string());
    command.env("DOCKER_HOST", format!("unix://{}/no-docker.sock", home.folder.path().display()));
    let mut ministack = Process::start(command.env("TMPDIR", home.folder.path()));
    until("ministack to listen", || ministack.has_exited() || TcpStream::connect(address).is_ok());
    assert!(!ministack.has_exited());
    put_and_consume_across_a_restart(&home);
}

#[test]
fn boto3_can_create_and_fill_a_stream_in_fanlog_sim() {
    let words = ["sim", "--port", "0", "--takeover-window", "0s"];
    let sim = Process::start(Home::new("").command(FANLOG).args(words));
    sim.await_lines(1);
    let exports = sim.stdout();
    let endpoint =
        exports.lines().next().unwrap().strip_prefix("export AWS_ENDPOINT_URL=").unwrap();
    put_and_consume_across_a_restart(&Home::new(endpoint.trim_matches('\'')));
    sim.stop();
}
