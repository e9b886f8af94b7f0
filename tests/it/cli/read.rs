//! `fanlog read`: single records, raw data, and following.

use super::{FANLOG, Process, World};

const SHARD: &str = "shardId-000000000000";

#[test]
fn a_sequence_number_gives_its_record_or_all_of_its_aggregate() {
    let mut world = World::new(1);
    let absent = world.stream.reserve_sequence_number(SHARD).unwrap();
    world.put(1);
    world.put_aggregate(SHARD, 3);
    world.put(1);
    let _run = world.run("");
    world.await_records(3);
    let all = world.ok("read").records();
    for (at, records) in [(0, 0..1), (2, 1..4), (4, 4..5)] {
        let number = all[at]["sequence_number"].as_str().unwrap();
        assert_eq!(
            world.ok(&format!("read --shard 0 --sequence {number}")).records(),
            all[records]
        );
    }
    world
        .start(&format!("read --shard 0 --sequence {absent}"))
        .finish()
        .failed(&["no such record"]);
    world.start("read --since now --until 1772330700").finish().failed(&["must be earlier"]);
}

#[test]
fn raw_data_is_exact_in_a_file_and_harmless_on_a_terminal() {
    let world = World::new(1);
    let hostile = &b"\x1b[2J\xc2\x9b\x9b\xff\r\n\xc3\xa9"[..];
    for data in [hostile, b"", b"plain"] {
        world.stream.put_to(SHARD, Some("\u{1b}]0;key"), data).unwrap();
    }
    let _run = world.run("");
    world.await_records(3);

    for (name, delimiter) in [("newline", &b"\n"[..]), ("nul", b"\0"), ("none", b"")] {
        let (path, mut command) = (world.file("out", ""), world.command(FANLOG));
        command.args(["read", "--data-dir", "data", "--raw", "--delimiter", name]);
        Process::start_into(&mut command, std::fs::File::create(&path).unwrap()).finish().ok();
        let expected = [hostile, delimiter, delimiter, b"plain", delimiter].concat();
        assert_eq!(std::fs::read(path).unwrap(), expected);
    }
    let shown = world.on_terminal("read --raw", "").ok().stdout;
    assert_eq!(shown.lines().collect::<Vec<_>>(), [r"\u{1b}[2J\u{9b}\x9b\xff\r\né", "", "plain"]);
    let shown = world.on_terminal("read", "").ok().stdout.replace("\r\n", "");
    assert!(shown.contains("key") && !shown.contains(char::is_control), "{shown:?}");
}

#[test]
fn following_keeps_a_key_in_order_across_a_split_and_fails_when_run_stops() {
    let mut world = World::new(1);
    world.put(100);
    let run = world.run("");
    let all = world.start("read --follow");
    let one = world.start("read --follow --key key-3 --raw");
    all.await_lines(100);
    world.put(70);
    world.stream.split(SHARD).unwrap();
    world.put(170);
    all.await_lines(340);
    one.await_lines(20);
    run.stop();

    world.check(&all.finish().failed(&["fanlog"]).data());
    let wanted: Vec<_> = world.sent.iter().filter(|data| data.starts_with("key-3 ")).collect();
    assert_eq!(one.finish().failed(&["fanlog"]).stdout.lines().collect::<Vec<_>>(), wanted);
    world.check(&world.ok("read --follow").data());
}
