//! Connections, and the certificates and proxies that the environment sets.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::Duration;

use fanlog::sim::{Fault, Simulator};

use super::{World, until};

#[test]
fn certificates_come_from_aws_ca_bundle_or_ssl_cert_file() {
    for variable in ["AWS_CA_BUNDLE", "SSL_CERT_FILE"] {
        let mut world = World::with(Simulator::builder().tls(true), 7);
        world.put(50);
        world.file("ca.pem", world.kinesis.ca_pem().unwrap());
        world.home.env.insert(variable, "ca.pem".into());
        let _run = world.run("");
        world.check(&world.ok("consume --cursor a --limit 50").data());
        assert!(world.kinesis.calls().iter().all(|call| call.is_http2()));
    }
}

#[test]
fn a_server_that_is_not_trusted_is_refused() {
    let [mut world, other] = [(); 2].map(|()| World::with(Simulator::builder().tls(true), 1));
    world.home.env.insert("AWS_CA_BUNDLE", "ca.pem".into());
    world.start("run --stream orders").finish().failed(&["cannot read AWS_CA_BUNDLE"]);
    world.file("ca.pem", other.kinesis.ca_pem().unwrap());
    world.start("run --stream orders").finish().failed(&["invalid peer certificate"]);
    assert!(world.kinesis.calls().is_empty());
}

#[test]
fn a_call_that_hangs_is_retried_on_another_connection() {
    let mut world = World::with(Simulator::builder().heartbeat(Duration::from_millis(200)), 2);
    world.put(50);
    world.kinesis.inject(Fault::hang().operation("SubscribeToShard").times(1));
    let _run = world.run("--silence-timeout 7s");
    world.check(&world.ok("consume --cursor a --limit 50").data());
    // The other shard's subscription keeps the first one open.
    until("two connections", || world.kinesis.connections() == 2);
}

/// The endpoint's name is one that cannot resolve, so only the proxy can lead anywhere.
#[test]
fn plain_http_goes_to_the_proxy() {
    let mut world = World::new(2);
    world.put(50);
    let proxy = world.kinesis.endpoint_url().to_owned();
    world
        .home
        .env
        .extend([("HTTP_PROXY", proxy), ("AWS_ENDPOINT_URL", "http://kinesis.invalid".into())]);
    let _run = world.run("");
    world.check(&world.ok("consume --cursor a --limit 50").data());
}

#[test]
fn https_goes_through_a_tunnel_with_the_proxys_password() {
    let (mut world, proxy) = (World::new(1), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://user:secret@{}", proxy.local_addr().unwrap());
    world
        .home
        .env
        .extend([("HTTPS_PROXY", url), ("AWS_ENDPOINT_URL", "https://kinesis.invalid".into())]);
    let run = world.start("run --stream orders");

    proxy.set_nonblocking(true).unwrap();
    let mut accepted = None;
    until("a connection to the proxy", || {
        accepted = proxy.accept().ok();
        accepted.is_some()
    });
    let (mut client, _) = accepted.unwrap();
    let head =
        BufReader::new(&client).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let head: Vec<_> = head.collect();
    assert_eq!(head[0], "CONNECT kinesis.invalid:443 HTTP/1.1");
    assert!(head.iter().any(|line| line.ends_with("Basic dXNlcjpzZWNyZXQ=")), "{head:?}");
    client.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n").unwrap();
    // Each later try is turned away too, and the port stays ours until the process has gone.
    let mut run = run;
    until("fanlog to give up", || proxy.accept().is_err() && run.has_exited());
    assert!(!run.finish().failed(&["cannot connect"]).stderr.contains("secret"));
}
