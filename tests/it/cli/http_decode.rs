//! Decoding, in `consume`, `read` and the API.

use serde_json::json;

use super::World;
use super::http::{Api, SHARDS, gzip};

/// Puts "1", "2", a plain record, "3", another and "4", and gives the first plain one's number.
fn put_mixed(world: &World) -> String {
    let records = [gzip("1"), gzip("2"), "plain".into(), gzip("3"), "plain".into(), gzip("4")];
    let stored = records.map(|data| world.stream.put_to(SHARDS[0], None, data).unwrap());
    stored[2].sequence_number().into()
}

#[test]
fn the_commands_stop_at_a_record_that_does_not_decode_or_skip_it_aloud() {
    let world = World::new(1);
    let bad = put_mixed(&world);
    let run = world.run("");
    world.await_records(6);
    let causes = [SHARDS[0], &bad, "not valid gzip"];
    let stopped = |words: &str| world.start(words).finish().failed(&causes).data();
    assert_eq!(stopped("read --decode gzip"), ["1", "2"]);
    assert_eq!(stopped("consume --cursor a --decode gzip"), ["1", "2"]);
    run.stop();
    assert!(stopped("consume --cursor a --decode gzip").is_empty());

    let skip = "--decode gzip --on-exhausted skip";
    for (words, data, skips) in [
        ("read --limit 2", &["1", "2"][..], 0),
        ("read --limit 3", &["1", "2", "3"], 1),
        ("consume --cursor a --limit 1", &["3"], 1),
        ("consume --cursor a", &["4"], 1),
    ] {
        let printed = world.ok(&format!("{words} {skip}"));
        assert_eq!(printed.data(), data, "{words}");
        assert_eq!(printed.stderr.matches("skipped record").count(), skips, "{words}");
    }
    world
        .start("read --decode gzip --on-exhausted dead-letter")
        .finish()
        .failed(&["use stop or skip"]);
    assert_eq!(world.start("read --on-exhausted skip").finish().status.code(), Some(2));
}

#[test]
fn a_record_that_does_not_decode_stops_only_its_shard_and_counts_leave_out_skipped_ones() {
    let world = World::new(2);
    let bad = put_mixed(&world);
    let (_run, api) = Api::start(&world);
    world.ok("consume --cursor z --limit 6");
    let batch = api.fetch(json!({"decode": "gzip"}));
    assert_eq!(batch.data(), ["1", "2"]);
    api.settle(&batch, "ack", json!({})).is(204);
    let fetch = || api.post("cursors/a/fetch", json!({"decode": "gzip"}));
    let message = fetch().refused(422, "undecodable");
    assert!(message.contains(&bad) && message.contains(SHARDS[0]), "{message}");

    world.stream.put_to(SHARDS[1], None, gzip("other")).unwrap();
    world.ok("consume --cursor z --limit 1");
    let other = std::iter::repeat_with(fetch).take(60).find(|it| it.status != 422).unwrap();
    assert_eq!(other.data(), ["other"]);
    api.settle(&other, "ack", json!({})).is(204);

    let skip = json!({"decode": "gzip", "on_exhausted": "skip"});
    let batch = api.fetch(skip.clone());
    assert_eq!(batch.data(), ["3", "4"]);
    assert_eq!(batch.body["skipped"][0]["sequence_number"], bad);
    api.settle(&batch, "ack", json!({"count": 1})).is(204);
    let batch = api.fetch(skip);
    assert_eq!(batch.data(), ["4"]);
    assert_eq!(batch.body["skipped"].as_array().unwrap().len(), 1);
}

#[test]
fn a_batch_ends_before_decoded_data_passes_the_limit_and_a_huge_record_fails_alone() {
    let world = World::new(1);
    let sent: Vec<_> = (0..5).map(|digit| digit.to_string().repeat(400_000)).collect();
    sent.iter().for_each(|data| _ = world.stream.put("key", gzip(data)).unwrap());
    world.stream.put("key", gzip(vec![0; 1 << 20]).repeat(17)).unwrap();
    let (_run, api) = Api::start(&world);
    world.ok("consume --cursor z --limit 6");

    let batch = api.fetch(json!({"decode": "gzip"}));
    assert!(batch.data() == sent[..2]);
    api.settle(&batch, "ack", json!({})).is(204);
    let stopped = |words: &str| world.start(words).finish().failed(&["expands to more"]).data();
    assert!(stopped("consume --cursor a --decode gzip") == sent[2..]);
    assert!(stopped("read --decode gzip") == sent);
}
