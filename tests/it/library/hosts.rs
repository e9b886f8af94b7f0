//! Several consumers on one host, and on one server.

use std::net::SocketAddr;

use fanlog::server::{Access, Listen, Server};
use fanlog::sim::SimStream;
use fanlog::{Consumer, ConsumerBuilder, ErrorKind, Host, WhenFull};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::rig::*;

const ADMIN: &str = "the-token-of-an-admin";
const TEAM: &str = "the-token-of-one-team";

/// The rig's stream `s`, and a stream `t` with the same shard id.
async fn two_streams() -> (Rig, SimStream, Host) {
    let rig = Rig::new(1).await;
    let other = rig.sim.create_stream("t", 1).unwrap();
    let host = Host::builder().max_memory(64 << 20).max_disk(64 << 20).build().unwrap();
    (rig, other, host)
}

fn on(host: &Host, rig: &Rig, stream: &str) -> ConsumerBuilder {
    let builder = Consumer::builder(stream, rig.dir.path().join(stream));
    builder.aws_config(&rig.sim.sdk_config()).takeover_window(WINDOW).host(host)
}

#[tokio::test]
async fn a_stream_that_is_stuck_with_all_the_memory_it_can_get_holds_up_no_other() {
    const COUNT: usize = 60;
    let (rig, other, host) = two_streams().await;
    let stuck = on(&host, &rig, "s").start().await.unwrap();
    let (_healthy, mut cursor) = start(on(&host, &rig, "t")).await;
    let mut blocker = stuck.cursor("c").when_full(WhenFull::Block).open().await.unwrap();
    for number in 0..COUNT {
        rig.stream.put("key", padded(number, MIB)).unwrap();
    }
    let held = next(&mut blocker).await;
    status_when(&stuck, |status| status.log.paused.is_some()).await;

    for number in 0..COUNT {
        other.put("key", padded(number, MIB)).unwrap();
    }
    assert_eq!(take(&mut cursor, COUNT).await, numbers(0..COUNT));
    let statuses = host.status();
    assert!(statuses[0].log.paused.is_some());
    assert!(statuses.iter().map(|status| status.log.bytes).sum::<u64>() <= 64 << 20);

    drop(held);
    assert_eq!(take(&mut blocker, COUNT).await, numbers(0..COUNT));
}

#[tokio::test]
async fn a_log_makes_way_for_a_stream_that_joins_and_gets_its_room_back_when_that_stops() {
    let (rig, _, host) = two_streams().await;
    let (first, mut cursor) = start(on(&host, &rig, "s")).await;
    for number in 0..40 {
        rig.stream.put("key", padded(number, MIB)).unwrap();
    }
    take(&mut cursor, 40).await;
    cursor.flush().await.unwrap();
    assert!(first.status().log.bytes > 40 << 20);

    let second = on(&host, &rig, "t").start().await.unwrap();
    status_when(&first, |status| status.log.bytes <= 32 << 20).await;
    second.shutdown().await.unwrap();
    assert_eq!((host.status().len(), first.status().log.max_bytes), (1, Some(64 << 20)));
    on(&host, &rig, "t").start().await.unwrap();
}

#[tokio::test]
async fn a_log_borrows_the_room_that_another_does_not_use_and_keeps_it_through_a_restart() {
    const TOTAL: u64 = 136 << 20;
    let (rig, other, _) = two_streams().await;
    let host = Host::builder().max_disk(TOTAL).build().unwrap();
    let (quiet, mut other_cursor) = start(on(&host, &rig, "t")).await;
    let (busy, mut cursor) = start(on(&host, &rig, "s")).await;
    let fill = async |stream: &SimStream, cursor: &mut fanlog::Cursor, count| {
        (0..count).for_each(|number| drop(stream.put("key", padded(number, MIB)).unwrap()));
        take(cursor, count).await;
        cursor.flush().await.unwrap();
    };
    fill(&rig.stream, &mut cursor, 55).await;
    status_when(&busy, |status| status.log.max_bytes == Some(TOTAL * 3 / 4)).await;
    fill(&rig.stream, &mut cursor, 30).await;
    drop(cursor);
    busy.shutdown().await.unwrap();
    let (busy, mut cursor) = start(on(&host, &rig, "s")).await;
    fill(&rig.stream, &mut cursor, 2).await;
    assert_eq!(busy.status().log.records, 87);

    fill(&other, &mut other_cursor, 40).await;
    status_when(&busy, |status| status.log.bytes <= TOTAL * 5 / 9).await;
    status_when(&quiet, |status| status.log.max_bytes >= Some(TOTAL * 4 / 9)).await;
}

#[tokio::test]
async fn a_host_refuses_what_it_cannot_keep_apart_or_within_its_limits() {
    let (rig, _, host) = two_streams().await;
    let refusal = async |builder: ConsumerBuilder| builder.start().await.unwrap_err();
    assert!(
        refusal(on(&host, &rig, "s").max_memory(1 << 30)).await.to_string().contains("on the host")
    );

    let _first = on(&host, &rig, "s").start().await.unwrap();
    let elsewhere = rig.dir.path().join("again");
    assert_eq!(
        refusal(Consumer::builder("s", &elsewhere).host(&host)).await.kind(),
        ErrorKind::InUse
    );
    let _second = on(&host, &rig, "t").start().await.unwrap();
    assert!(refusal(on(&host, &rig, "u")).await.to_string().contains("too small for 3 streams"));
}

/// The reply's status and body.
async fn fetch(address: SocketAddr, token: &str, path: &str) -> (u16, String) {
    let mut connection = tokio::net::TcpStream::connect(address).await.unwrap();
    let request = format!(
        "POST /v1/{path}/fetch HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n\
         Content-Type: application/json\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
    );
    connection.write_all(request.as_bytes()).await.unwrap();
    let mut reply = String::new();
    soon(connection.read_to_string(&mut reply)).await.unwrap();
    (reply[9..12].parse().unwrap(), reply)
}

#[tokio::test]
async fn a_path_and_a_token_each_name_a_stream_once_a_server_has_two() {
    let (rig, other, host) = two_streams().await;
    rig.stream.put("key", "from s").unwrap();
    other.put("key", "from t").unwrap();
    let mut server = Server::start(&on(&host, &rig, "s").start().await.unwrap()).unwrap();
    let access = Access::default().admin_token("admin", ADMIN).unwrap();
    let access = access.cursor_token("team", TEAM, ["a", "t/b"]).unwrap();
    let listen = Listen::bind_with(([127, 0, 0, 1], 0).into(), access).unwrap();
    let address = listen.local_addr();
    server.listen(listen);
    assert!(fetch(address, ADMIN, "cursors/alone").await.1.contains("from s"));

    server.add(&on(&host, &rig, "t").start().await.unwrap()).unwrap();
    assert!(fetch(address, TEAM, "streams/s/cursors/a").await.1.contains("from s"));
    assert!(fetch(address, TEAM, "streams/t/cursors/b").await.1.contains("from t"));
    for (token, path, status) in [
        (TEAM, "streams/t/cursors/a", 403),
        (TEAM, "streams/s/cursors/b", 403),
        (ADMIN, "streams/u/cursors/a", 404),
        ("not-one-of-its-tokens", "streams/u/cursors/a", 401),
        (ADMIN, "cursors/a", 400),
    ] {
        assert_eq!(fetch(address, token, path).await.0, status, "{path}");
    }
    server.shutdown().await.unwrap();
    assert!(host.status().is_empty());
}
