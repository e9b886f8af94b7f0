//! Turning as many records as one reply may hold into JSON lines, decoding them on request.

use super::limits::BATCH_BYTES;
use super::lines::{self, RecordWriter};
use super::problem::{Refusal, Reply};
use super::wire::{Aside, OnExhausted, Undecodable};
use crate::decode::MAX_DECODED;
use crate::error::blocking;
use crate::{Decode, Record, Result};

/// How a request wants its records.
#[derive(Clone, Copy, Debug)]
pub(super) struct Form {
    base64: bool,
    decode: Option<Decode>,
    on_exhausted: OnExhausted,
}

#[derive(Debug, Default)]
pub(super) struct Page {
    /// A line for each record.
    pub lines: Vec<u8>,
    pub skipped: Vec<Undecodable>,
    /// The record that the page stops before, if that is because it did not decode.
    pub failure: Option<Undecodable>,
    pub extent: Extent,
}

/// Which of a batch's records a page stands for.
#[derive(Debug, Default)]
pub(super) struct Extent {
    /// How many lines it has.
    pub sent: usize,
    /// The index after the last record that was sent or skipped.
    pub end: usize,
    /// The indexes of those that were skipped, in order.
    skipped: Vec<usize>,
}

impl Extent {
    /// How many of the batch's records go with the first `count` that were sent, or with all.
    pub fn covered_by(&self, count: Option<usize>) -> Reply<usize> {
        let sent = self.sent;
        match count.unwrap_or(sent) {
            count if count > sent => {
                Err(Refusal::invalid(format_args!("count is {count}, but the batch has {sent}")))
            }
            count if count == sent => Ok(self.end),
            count => Ok(self.skipped.iter().fold(count, |end, &at| end + usize::from(at < end))),
        }
    }
}

impl Form {
    pub fn new(
        base64: bool,
        decode: Option<Decode>,
        on_exhausted: Option<OnExhausted>,
    ) -> Reply<Self> {
        if on_exhausted.is_some() && decode.is_none() {
            return Err(Refusal::invalid("on_exhausted has no meaning without decode"));
        }
        Ok(Self { base64, decode, on_exhausted: on_exhausted.unwrap_or_default() })
    }

    /// Runs `work`, which makes a page: away from the async threads if that means decoding.
    pub async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        match self.decode {
            Some(_) => blocking(move || Ok(work())).await,
            None => Ok(work()),
        }
    }

    /// Takes records, each with its index, until `most` are sent or the page is full.
    pub fn page<'a>(
        self,
        records: impl Iterator<Item = (usize, Record<'a>)> + Clone,
        most: usize,
    ) -> Page {
        let (mut page, mut writer, mut bytes) = (Page::default(), RecordWriter::default(), 0);
        let usual_len = |(_, record): (_, Record<'_>)| lines::usual_len(&record);
        page.lines.reserve(records.clone().take(most).map(usual_len).sum());
        for (index, record) in records {
            if page.extent.sent >= most || bytes > BATCH_BYTES {
                break;
            }
            let decoded = self.decode.map(|decode| decode.apply(record.data(), MAX_DECODED));
            match (decoded.transpose(), self.on_exhausted) {
                (Ok(decoded), _) => {
                    let data = decoded.as_deref().unwrap_or(record.data());
                    writer.write(&mut page.lines, &record, data, self.base64);
                    bytes += data.len();
                    page.extent.sent += 1;
                }
                (Err(reason), OnExhausted::Skip) => {
                    page.skipped.push(Undecodable::new(&record, reason));
                    page.extent.skipped.push(index);
                }
                (Err(reason), OnExhausted::Stop) => {
                    page.failure = Some(Undecodable::new(&record, reason));
                    break;
                }
            }
            page.extent.end = index + 1;
        }
        page
    }
}

/// The records' lines, then a line for each record that was skipped.
pub(super) fn as_lines(mut lines: Vec<u8>, skipped: Vec<Undecodable>) -> Vec<u8> {
    skipped.into_iter().for_each(|it| lines::write_json(&mut lines, &Aside::Skipped(it)));
    lines
}

/// A batch as one JSON object. Neither id has a character that JSON escapes.
pub(super) fn as_json(id: &str, shard: &str, lines: &[u8], skipped: &[Undecodable]) -> Vec<u8> {
    let mut out = format!(r#"{{"batch_id":"{id}","shard_id":"{shard}","records":["#).into_bytes();
    let records = lines.trim_ascii_end().iter();
    out.extend(records.map(|&byte| if byte == b'\n' { b',' } else { byte }));
    out.extend(br#"],"skipped":"#);
    lines::write_json(&mut out, &skipped);
    out.insert(out.len() - 1, b'}');
    out
}
