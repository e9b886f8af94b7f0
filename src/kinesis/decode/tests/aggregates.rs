//! The aggregate decoder against prost, and against any bytes.

use md5::{Digest, Md5};
use proptest::prelude::*;
use proptest::sample::Index;
use prost::Message;

use super::hostile::{assert_in_proportion, mangle};
use crate::kinesis::aggregate::{Form, Inner, expand, form_of};

#[derive(Clone, PartialEq, Message)]
struct Aggregated {
    #[prost(string, repeated, tag = "1")]
    keys: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    hash_keys: Vec<String>,
    #[prost(message, repeated, tag = "3")]
    records: Vec<Entry>,
}

#[derive(Clone, PartialEq, Message)]
struct Entry {
    #[prost(uint64, required, tag = "1")]
    key: u64,
    #[prost(uint64, optional, tag = "2")]
    hash_key: Option<u64>,
    #[prost(bytes, required, tag = "3")]
    data: Vec<u8>,
    #[prost(bytes, repeated, tag = "4")]
    tags: Vec<Vec<u8>>,
}

fn wrap(message: &[u8]) -> Vec<u8> {
    [&[0xf3, 0x89, 0x9a, 0xc2], message, &Md5::digest(message)].concat()
}

fn aggregated() -> impl Strategy<Value = Aggregated> {
    let table = || prop::collection::vec(".{0,8}", 1..5);
    let entries = prop::collection::vec(any::<(Index, Option<Index>, Vec<u8>, bool)>(), 1..8);
    (table(), table(), entries).prop_map(|(keys, hash_keys, entries)| {
        let entry = |(key, hash_key, data, tagged): (Index, Option<Index>, _, bool)| Entry {
            key: key.index(keys.len()) as u64,
            hash_key: hash_key.map(|index| index.index(hash_keys.len()) as u64),
            data,
            tags: vec![b"\x0a\x01k".into(); tagged.into()],
        };
        Aggregated { records: entries.into_iter().map(entry).collect(), keys, hash_keys }
    })
}

fn assert_expands_to(data: &[u8], aggregated: &Aggregated) {
    let expected = aggregated.records.iter().map(|entry| Inner {
        key: aggregated.keys[entry.key as usize].as_bytes(),
        hash_key: entry.hash_key.map(|index| aggregated.hash_keys[index as usize].as_bytes()),
        data: &entry.data,
    });
    assert_eq!(expand(data).collect::<Vec<_>>(), expected.collect::<Vec<_>>());
}

proptest! {
    #[test]
    fn what_prost_encodes_is_expanded_whole(aggregated in aggregated()) {
        let data = wrap(&aggregated.encode_to_vec());
        assert_eq!(form_of(&data), Form::Aggregate);
        assert_expands_to(&data, &aggregated);
    }

    #[test]
    fn a_wrong_digest_or_index_leaves_the_record_as_it_is(mut aggregated in aggregated(), at: Index) {
        let mut data = wrap(&aggregated.encode_to_vec());
        let flipped = 4 + at.index(data.len() - 4);
        data[flipped] ^= 1;
        assert_eq!(form_of(&data), Form::Lookalike);

        let entry = at.get_mut(&mut aggregated.records);
        match &mut entry.hash_key {
            Some(index) => *index = aggregated.hash_keys.len() as u64,
            None => entry.key = aggregated.keys.len() as u64,
        }
        assert_eq!(form_of(&wrap(&aggregated.encode_to_vec())), Form::Lookalike);
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn any_message_under_a_right_digest_is_expanded_as_prost_reads_it_or_not_at_all(
        aggregated in aggregated(),
        edits in prop::collection::vec(any::<(Index, u8, u8)>(), 1..4),
    ) {
        let message = mangle(aggregated.encode_to_vec(), &edits);
        let data = wrap(&message);
        assert_in_proportion(&data, || _ = (form_of(&data), expand(&data).count()));
        if let (Form::Aggregate, Ok(aggregated)) = (form_of(&data), Aggregated::decode(&message[..])) {
            assert_expands_to(&data, &aggregated);
        }
    }
}

#[test]
fn an_aggregate_of_nothing_is_delivered_as_it_is() {
    assert_eq!(form_of(&wrap(b"")), Form::Lookalike);
    assert_eq!(form_of(&wrap(b"\x0a\x01k")), Form::Lookalike);
    assert_eq!(form_of(b"\xf3\x89\x9a"), Form::Plain);
}
