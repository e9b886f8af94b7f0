//! Records that the Kinesis Producer Library has aggregated.

use fanlog::Aggregates;
use md5::{Digest, Md5};

use super::rig::*;

/// Made by the Python package aws-kinesis-agg, from the records in the JSON file.
const SAMPLE: &[u8] = include_bytes!("../../data/kpl-aggregate.bin");
const SAMPLE_INPUT: &str = include_str!("../../data/kpl-aggregate-input.json");

#[tokio::test]
async fn another_projects_aggregate_expands_to_what_went_in() {
    let rig = Rig::new(1).await;
    let stored = rig.stream.put("a", SAMPLE).unwrap();
    let (consumer, mut cursor) = rig.start().await;
    let input: Vec<serde_json::Value> = serde_json::from_str(SAMPLE_INPUT).unwrap();

    let batch = next(&mut cursor).await;
    assert_eq!(batch.len(), input.len());
    for ((index, record), input) in (0..).zip(batch.records()).zip(&input) {
        assert_eq!(record.partition_key(), input["partitionKey"].as_str());
        assert_eq!(base64_simd::STANDARD.encode_to_string(record.data()), input["data"]);
        assert_eq!(record.sequence_number(), stored.sequence_number());
        assert_eq!(record.sub_sequence_number(), index);
    }
    let hash_key = batch.get(1).unwrap().explicit_hash_key().unwrap();
    assert!(hash_key.parse::<u128>().is_ok(), "{hash_key}");

    let mut raw = consumer.cursor("raw").aggregates(Aggregates::Raw).open().await.unwrap();
    assert!(next(&mut raw).await.records().map(|record| record.data()).eq([SAMPLE]));
}

#[tokio::test]
async fn a_cursor_that_stopped_after_40_of_100_goes_on_at_the_41st() {
    let rig = Rig::new(1).await;
    rig.stream.put("a", counting_aggregate(100)).unwrap();
    let (consumer, mut cursor) = rig.start().await;
    next(&mut cursor).await.ack_first(40);
    consumer.shutdown().await.unwrap();

    let (consumer, _) = rig.start().await;
    let mut cursor = consumer.cursor("c").max_batch_records(7).open().await.unwrap();
    assert_eq!(take(&mut cursor, 60).await, numbers(40..100));
    rig.expect_no_more(&mut cursor, FIRST).await;
}

#[tokio::test]
async fn a_record_that_only_looks_like_an_aggregate_comes_as_it_is() {
    let mut wrong_digest = SAMPLE.to_vec();
    *wrong_digest.last_mut().unwrap() ^= 1;
    let sealed = |message: &[u8]| [&SAMPLE[..4], message, &Md5::digest(message)].concat();
    let key_without_table = sealed(&[0x1a, 4, 0x08, 0, 0x1a, 0]);
    let lookalikes =
        [wrong_digest, SAMPLE[..4].into(), sealed(&[]), sealed(&[0xff]), key_without_table];

    let rig = Rig::new(1).await;
    lookalikes.iter().for_each(|data| drop(rig.stream.put("a", data.clone()).unwrap()));
    let batch = next(&mut rig.start().await.1).await;
    assert!(batch.records().map(|record| record.data()).eq(&lookalikes));
}

#[tokio::test]
async fn inner_keys_of_other_shards_are_dropped_only_on_request() {
    // The MD5 of "a" is in the lower half of the keys, and that of "b" in the upper.
    let rig = Rig::new(2).await;
    for inner in [&[("b", 0), ("a", 1), ("b", 2)][..], &[("b", 3)]] {
        rig.stream.put_to(FIRST, Some("a"), aggregate(inner.iter().copied())).unwrap();
    }
    let (consumer, mut all) = rig.start().await;
    assert_eq!(take(&mut all, 4).await, numbers(0..4));

    let in_range = consumer.cursor("in-range").aggregates(Aggregates::ExpandInRange);
    let mut in_range = in_range.open().await.unwrap();
    expect(&mut in_range, &["1"]).await;
    rig.expect_no_more(&mut in_range, FIRST).await;
}

#[tokio::test]
async fn nothing_is_out_of_range_once_the_stream_does_not_place_records_by_key() {
    let rig = Rig::new(2).await;
    let (consumer, _) = rig.start().await;
    let in_range = consumer.cursor("in-range").aggregates(Aggregates::ExpandInRange);
    let mut in_range = in_range.open().await.unwrap();
    rig.stream.report_auto_distribution(true);
    tokio::time::sleep(WINDOW / 10).await;
    rig.stream.put_to(FIRST, Some("a"), aggregate([("b", 0), ("a", 1), ("b", 2)])).unwrap();
    assert_eq!(texts(&next(&mut in_range).await), numbers(0..3));
}

#[tokio::test]
async fn a_batchs_limit_counts_a_shared_key_for_each_record() {
    use prost::encoding::{bytes, string};
    let (rig, mut message) = (Rig::new(1).await, Vec::new());
    string::encode(1, &"k".repeat(50_000), &mut message);
    // The first key, and no data.
    (0..10_000).for_each(|_| bytes::encode(3, &vec![8, 0, 26, 0], &mut message));
    let digest = <md5::Md5 as md5::Digest>::digest(&message);
    rig.stream.put("k", [&[0xf3, 0x89, 0x9a, 0xc2], &message[..], &digest].concat()).unwrap();
    let (_consumer, mut cursor) = rig.start().await;
    let mut taken = 0;
    while taken < 10_000 {
        let batch = next(&mut cursor).await;
        assert!(batch.len() <= 4 * MIB / 50_000, "{batch:?}");
        assert_eq!(batch.get(0).unwrap().sub_sequence_number() as usize, taken);
        taken += batch.len();
        batch.ack();
    }
}

#[tokio::test]
async fn a_stream_that_once_was_auto_is_remembered_through_a_restart() {
    let rig = Rig::new(2).await;
    rig.stream.report_auto_distribution(true);
    rig.stream.put_to(FIRST, Some("a"), aggregate([("b", 0), ("a", 1), ("b", 2)])).unwrap();
    let (consumer, _) = rig.start().await;
    until(|| rig.dir.path().join("was-auto").exists()).await;
    consumer.shutdown().await.unwrap();

    rig.stream.report_auto_distribution(false);
    let (consumer, _) = rig.start().await;
    let in_range = consumer.cursor("in-range").aggregates(Aggregates::ExpandInRange);
    assert_eq!(texts(&next(&mut in_range.open().await.unwrap()).await), numbers(0..3));
}
