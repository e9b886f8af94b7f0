//! The Kinesis Producer Library's aggregates: a magic number, a protobuf message and its MD5.
//!
//! The message is walked by hand so that inner records stay slices of the log's buffer, and so
//! that checking one at ingest allocates nothing.

use std::ops::Range;

use md5::{Digest, Md5};

const MAGIC: &[u8] = &[0xf3, 0x89, 0x9a, 0xc2];
const DIGEST_LEN: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Plain,
    Aggregate,
    /// It starts like an aggregate, but expanding it would lose or invent something.
    Lookalike,
}

/// Checks a payload in full. This is done once, at ingest: MD5 is slower than all else there.
#[inline]
pub(crate) fn form_of(data: &[u8]) -> Form {
    if !data.starts_with(MAGIC) {
        return Form::Plain;
    }
    let valid = |(message, digest): (&[u8], &[u8])| {
        Md5::digest(message)[..] == *digest && check(message).is_some()
    };
    if split(data).is_some_and(valid) { Form::Aggregate } else { Form::Lookalike }
}

fn split(data: &[u8]) -> Option<(&[u8], &[u8])> {
    let rest = data.strip_prefix(MAGIC)?;
    rest.split_at_checked(rest.len().checked_sub(DIGEST_LEN)?)
}

/// Succeeds if there is an inner record, and each has its keys.
fn check(mut message: &[u8]) -> Option<()> {
    let (mut tables, mut highest) = ([0; 2], [None; 2]);
    while !message.is_empty() {
        match field(&mut message)? {
            (table @ (1 | 2), Value::Bytes(key)) => {
                str::from_utf8(key).ok()?;
                tables[table as usize - 1] += 1;
            }
            (3, Value::Bytes(entry)) => {
                let (key, hash_key, _) = inner(entry)?;
                highest = [highest[0].max(Some(key)), highest[1].max(hash_key)];
            }
            (1..=3, _) => return None,
            _ => {}
        }
    }
    (highest[0]? < tables[0] && highest[1] < Some(tables[1])).then_some(())
}

/// One of an aggregate's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Inner<'a> {
    pub key: &'a [u8],
    pub hash_key: Option<&'a [u8]>,
    pub data: &'a [u8],
}

impl Inner<'_> {
    /// The hash key that places it, unless its explicit one is not a number.
    pub fn hash(&self) -> Option<u128> {
        match self.hash_key {
            Some(digits) => str::from_utf8(digits).ok()?.parse().ok(),
            None => Some(u128::from_be_bytes(Md5::digest(self.key).into())),
        }
    }
}

/// The records in a payload whose form is [`Form::Aggregate`].
pub(crate) fn expand(data: &[u8]) -> impl Iterator<Item = Inner<'_>> {
    let mut keys = Keys::default();
    let mut rest = keys.read(data);
    std::iter::from_fn(move || rest.next(&keys, data))
}

/// Where an aggregate's partition keys and explicit hash keys lie in its message.
#[derive(Debug, Default)]
pub(crate) struct Keys([Vec<Range<u32>>; 2]);

/// What is left of an aggregate. With the [`Keys`], a later batch goes on where the last stopped.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rest {
    offset: usize,
    pub records: usize,
}

impl Keys {
    /// Takes the keys of this aggregate in place of the last one's.
    pub fn read(&mut self, data: &[u8]) -> Rest {
        let message = split(data).unwrap_or_default().0;
        let (mut unread, mut rest) = (message, Rest::default());
        self.0.iter_mut().for_each(Vec::clear);
        while let Some(field) = field(&mut unread) {
            match field {
                (table @ (1 | 2), Value::Bytes(key)) => {
                    let end = (message.len() - unread.len()) as u32;
                    self.0[table as usize - 1].push(end - key.len() as u32..end);
                }
                (3, _) => rest.records += 1,
                _ => {}
            }
        }
        rest
    }

    pub fn size(&self) -> usize {
        (self.0[0].len() + self.0[1].len()) * size_of::<Range<u32>>()
    }
}

impl Rest {
    #[inline]
    pub fn next<'a>(&mut self, keys: &Keys, data: &'a [u8]) -> Option<Inner<'a>> {
        let message = split(data)?.0;
        let mut unread = message.get(self.offset..)?;
        let entry = loop {
            if let (3, Value::Bytes(entry)) = field(&mut unread)? {
                break entry;
            }
        };
        (self.offset, self.records) = (message.len() - unread.len(), self.records - 1);
        let look_up = |table: usize, index| {
            let range: &Range<u32> = keys.0[table].get(index)?;
            message.get(range.start as usize..range.end as usize)
        };
        let (key, hash_key, data) = inner(entry)?;
        Some(Inner {
            key: look_up(0, key)?,
            hash_key: hash_key.and_then(|it| look_up(1, it)),
            data,
        })
    }
}

/// An inner record's key index, hash key index and data.
#[inline]
fn inner(mut entry: &[u8]) -> Option<(usize, Option<usize>, &[u8])> {
    let (mut key, mut hash_key, mut data) = (None, None, None);
    while !entry.is_empty() {
        match field(&mut entry)? {
            (1, Value::Number(index)) => key = Some(index.try_into().ok()?),
            (2, Value::Number(index)) => hash_key = Some(index.try_into().ok()?),
            (3, Value::Bytes(bytes)) => data = Some(bytes),
            (1..=3, _) => return None,
            _ => {}
        }
    }
    Some((key?, hash_key, data?))
}

enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    Fixed,
}

// As a call it passes its result through memory, which takes longer than the parsing.
#[inline(always)]
fn field<'a>(rest: &mut &'a [u8]) -> Option<(u64, Value<'a>)> {
    let tag = varint(rest)?;
    let value = match tag & 7 {
        0 => Value::Number(varint(rest)?),
        2 => {
            let len = usize::try_from(varint(rest)?).ok()?;
            Value::Bytes(rest.split_off(..len)?)
        }
        1 => rest.split_off(..8).map(|_| Value::Fixed)?,
        5 => rest.split_off(..4).map(|_| Value::Fixed)?,
        _ => return None,
    };
    Some((tag >> 3, value))
}

#[inline]
fn varint(rest: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *rest.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
