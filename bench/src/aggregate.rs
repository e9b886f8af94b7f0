//! KPL aggregates: a magic number, a protobuf message and its MD5.
//!
//! The bare loop expands them without a copy, so that fanlog is held to the cheapest way.

use md5::{Digest, Md5};

const MAGIC: &[u8] = &[0xf3, 0x89, 0x9a, 0xc2];
/// Protobuf tags: a key and a record in the message, and a key's index and data in a record.
const KEY: u8 = 0x0a;
const RECORD: u8 = 0x1a;
const INDEX: u8 = 0x08;
const DATA: u8 = 0x1a;

/// A key like `key` that hashes to this one of so many equal shards. KCL drops an inner record
/// whose key belongs elsewhere.
pub fn key_within(key: &str, shard: u64, shards: u64) -> String {
    let width = u128::MAX / u128::from(shards);
    let fits = |key: &String| u128::from_be_bytes(Md5::digest(key).into()) / width == shard.into();
    (0..u64::MAX).map(|attempt| format!("{key}-{attempt}")).find(fits).unwrap_or_default()
}

/// Packs keys and data.
pub fn pack<'a>(records: impl Iterator<Item = (&'a String, Vec<u8>)>) -> Vec<u8> {
    let (mut message, mut entries) = (Vec::new(), Vec::new());
    for (index, (key, data)) in records.enumerate() {
        put_bytes(&mut message, KEY, key.as_bytes());
        let mut entry = vec![INDEX];
        put_number(&mut entry, index);
        put_bytes(&mut entry, DATA, &data);
        put_bytes(&mut entries, RECORD, &entry);
    }
    message.append(&mut entries);
    [MAGIC, &message, &Md5::digest(&message)[..]].concat()
}

fn put_number(out: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn put_bytes(out: &mut Vec<u8>, tag: u8, bytes: &[u8]) {
    out.push(tag);
    put_number(out, bytes.len());
    out.extend_from_slice(bytes);
}

/// The data of the inner records, if this is an aggregate with the right digest.
pub fn expand(data: &[u8]) -> Option<Vec<&[u8]>> {
    let (mut message, digest) = data.strip_prefix(MAGIC)?.split_last_chunk::<16>()?;
    (Md5::digest(message)[..] == *digest).then_some(())?;
    let mut records = Vec::new();
    while !message.is_empty() {
        if let (RECORD, mut entry) = field(&mut message)? {
            let mut fields = std::iter::from_fn(|| field(&mut entry));
            records.push(fields.find(|(tag, _)| *tag == DATA)?.1);
        }
    }
    Some(records)
}

/// A field's tag and its bytes, of which a number has none.
fn field<'a>(rest: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let tag = *rest.split_off_first()?;
    let number = rest.split_off(..=rest.iter().take(8).position(|byte| *byte < 0x80)?)?;
    let number = number.iter().rev().fold(0, |high, byte| high << 7 | usize::from(byte & 0x7f));
    Some((tag, rest.split_off(..if tag & 7 == 2 { number } else { 0 })?))
}
