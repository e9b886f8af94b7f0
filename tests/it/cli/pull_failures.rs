//! A pull client that fails is treated as a processor is.

use serde_json::{Value, json};

use super::http::{Api, SHARDS};
use super::{World, until};

fn stall(world: &World) -> Value {
    world.status()["processors"][0]["stalls"][0].clone()
}

#[test]
fn a_batch_says_its_attempt_and_one_that_keeps_coming_back_shows_in_status() {
    let mut world = World::new(1);
    world.put(3);
    let (_run, api) = Api::start(&world);
    world.await_records(3);
    let first = api.fetch(json!({ "lease_ms": 1 }));
    let second = api.fetch(json!({}));
    assert_eq!([&first, &second].map(|it| it.body["attempt"].as_u64()), [Some(1), Some(2)]);
    assert!(second.head.contains("fanlog-attempt: 2"));
    api.settle(&second, "return", json!({ "error": "no \u{1b}[2Jdatabase" })).is(204);
    assert_eq!((&stall(&world)["attempts"], &stall(&world)["records"]), (&json!(2), &json!(3)));
    let screen = world.ok("status").stdout;
    assert!(screen.contains("database") && !screen.contains('\u{1b}'), "{screen}");

    api.settle(&api.fetch(json!({})), "ack", json!({})).is(204);
    world.put(1);
    assert_eq!((&api.fetch(json!({})).body["attempt"], stall(&world)), (&json!(1), json!(null)));
}

#[test]
fn a_clients_poison_record_is_isolated_and_set_aside_and_the_rest_come_once() {
    let mut world = World::new(1);
    world.put(20);
    let poison = world.stream.put("key", "poison").unwrap();
    world.put(20);
    let (_run, api) = Api::start(&world);
    world.await_records(41);
    let got = std::thread::scope(|scope| {
        let client = scope.spawn(|| {
            let mut got = Vec::new();
            while got.len() < 40 {
                let batch = api.fetch(json!({}));
                if batch.data().contains(&"poison".into()) {
                    api.settle(&batch, "return", json!({ "error": "bad row" })).is(204);
                    std::thread::sleep(std::time::Duration::from_millis(20));
                } else {
                    api.settle(&batch, "ack", json!({})).is(204);
                    got.extend(batch.data());
                }
            }
            got
        });
        until("it to be stuck", || stall(&world).is_object());
        let number = poison.sequence_number();
        assert!(world.ok("dead-letters isolate --cursor a").stdout.contains(number));
        world.ok(&format!("dead-letters set-aside --cursor a --shard 0 --sequence {number}"));
        client.join().unwrap()
    });
    world.check(&got);
    let letter = world.ok("dead-letters list --json").records().remove(0);
    assert_eq!(
        (&letter["data"], &letter["error"]),
        (&json!("poison"), &json!("set aside after: bad row"))
    );
}

#[test]
fn a_client_sends_a_record_to_the_dead_letters_which_the_start_of_an_id_names() {
    let mut world = World::new(1);
    world.put_aggregate(SHARDS[0], 3);
    let (_run, api) = Api::start(&world);
    let batch = api.fetch(json!({}));
    let number = &batch.body["records"][0]["sequence_number"];
    let give_up = |body| api.settle(&batch, "dead-letter", body);
    assert!(give_up(json!({ "sequence_number": number, "error": "which?" })).status >= 400);
    assert!(give_up(json!({ "sequence_number": "1", "error": "not its own" })).status >= 400);
    let [id, _] = [1, 2].map(|sub| {
        let body = json!({ "sequence_number": number, "sub_sequence_number": sub, "error": "why" });
        give_up(body).is(200).body["id"].as_str().unwrap().to_owned()
    });
    api.settle(&batch, "ack", json!({})).is(204);
    assert_eq!(world.ok("dead-letters list --json").data(), world.sent[1..]);

    let purge = format!("dead-letters purge --cursor a {}", &id[..20]);
    world.start(&purge).finish().failed(&["2 ids start with"]);
    world.ok(&format!("dead-letters purge --cursor a {id}"));
    assert_eq!(world.ok("dead-letters list --json").data(), world.sent[2..]);
    world.ok(&purge);
    assert_eq!(world.ok("dead-letters list --json").stdout, "");
}

#[test]
fn a_command_under_consume_is_told_its_attempt() {
    let mut world = World::new(1);
    world.put(1);
    let _run = world.run("");
    world
        .file("handle", "echo $FANLOG_ATTEMPT >>attempts; cat >/dev/null; [ $FANLOG_ATTEMPT = 3 ]");
    let mut consume = world.command(super::FANLOG);
    consume.args(["consume", "--data-dir", "data", "--cursor", "a", "--limit", "1"]);
    consume.args(["--exec", "sh handle"]);
    until("it to succeed", || super::Process::start(&mut consume).finish().status.success());
    assert_eq!(world.lines("attempts"), ["1", "2", "3"]);
}

#[test]
fn one_cursors_long_polls_leave_connections_for_others() {
    let world = World::new(1);
    let (_run, api) = Api::start(&world);
    let poll = |_| {
        let mut connection = api.connect();
        connection.post("cursors/greedy/fetch", json!({ "wait_ms": 60_000 }));
        connection
    };
    let mut polls = Vec::from_iter((0..110).map(poll));
    until("a refusal", || {
        // The short fetch can have had a place that a long one was refused.
        polls.push(poll(0));
        api.post("cursors/greedy/fetch", json!({ "wait_ms": 0 })).status == 503
    });
    api.post("cursors/other/fetch", json!({ "wait_ms": 0 })).is(204);
}
