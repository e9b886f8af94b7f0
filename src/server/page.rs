//! Turning as many records as one reply may hold into JSON lines, decoding them on request.

use super::limits::BATCH_BYTES;
use super::lines::{self, RecordWriter};
use super::packed;
use super::problem::{ApiError, Reply};
use super::wire::{Aside, BatchFields, Undecodable};
use crate::processor::OnExhausted;
use crate::record::{Limit, Slice};
use crate::transform::{MAX_DECODED, Selection, Transform};
use crate::{Decode, Filter, Record, Result};

/// How a request wants its records.
#[derive(Clone, Copy, Debug)]
pub(super) struct Form {
    base64: bool,
    is_packed: bool,
    transform: Option<Transform>,
}

#[derive(Debug, Default)]
pub(super) struct Page {
    /// A line for each record, unless they are packed.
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
                Err(ApiError::invalid(format_args!("count is {count}, but the batch has {sent}")))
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
            return Err(ApiError::invalid("on_exhausted has no meaning without decode"));
        }
        let skips = match on_exhausted.unwrap_or_default() {
            OnExhausted::Stop => false,
            OnExhausted::Skip => true,
            OnExhausted::DeadLetter => {
                return Err(ApiError::invalid(
                    "only a processor's on_exhausted can be dead-letter; use stop or skip",
                ));
            }
        };
        let max_decoded_bytes = MAX_DECODED;
        Ok(Self {
            base64,
            is_packed: false,
            transform: decode.map(|decode| Transform { decode, max_decoded_bytes, skips }),
        })
    }

    /// Has the records [packed](super::packed), or not.
    pub fn packed(self, is_packed: bool) -> Self {
        Self { is_packed, ..self }
    }

    /// Which records there are to make pages of.
    pub fn selection(self, filters: Vec<Filter>) -> Result<Selection> {
        Selection::new(filters, self.transform.map(|it| (it.decode, it.max_decoded_bytes)))
    }

    /// Whether a page of these records can take long to make, and much memory.
    pub fn is_heavy(self, records: &Slice) -> bool {
        self.transform.is_some() || records.size() > 4 * BATCH_BYTES
    }

    /// Takes records, each with its index, until `most` are sent or the page is full.
    pub fn page<'a>(
        self,
        records: impl Iterator<Item = (usize, Record<'a>)> + Clone,
        most: usize,
    ) -> Page {
        let mut page = Page::default();
        let Some(transform) = self.transform else {
            let records = records.take(most);
            page.extent.end = records.clone().last().map_or(0, |(index, _)| index + 1);
            self.write(&mut page, records.map(|(_, record)| record));
            return page;
        };
        let result = transform.apply(records.clone(), Limit { records: most, bytes: BATCH_BYTES });
        self.write(&mut page, result.records.iter().flat_map(Slice::records));
        let mut records = records;
        for (index, reason) in result.failures {
            let failed = records.find(|(at, _)| *at == index);
            let failure = failed.map(|(_, record)| Undecodable::new(&record, reason));
            if transform.skips {
                page.skipped.extend(failure);
                page.extent.skipped.push(index);
            } else {
                page.failure = failure;
            }
        }
        page.extent.end = result.end;
        page
    }

    fn write<'a>(self, page: &mut Page, records: impl Iterator<Item = Record<'a>> + Clone) {
        if self.is_packed {
            page.extent.sent = records.clone().count();
            return packed::write_records(&mut page.lines, records);
        }
        let mut writer = RecordWriter::default();
        page.lines.reserve(records.clone().map(|record| lines::usual_len(&record)).sum());
        for record in records {
            writer.write(&mut page.lines, &record, self.base64);
            page.extent.sent += 1;
        }
    }
}

/// The records' lines, then a line for each record that was skipped.
pub(super) fn as_lines(mut lines: Vec<u8>, skipped: Vec<Undecodable>) -> Vec<u8> {
    skipped.into_iter().for_each(|it| lines::write_json(&mut lines, &Aside::Skipped(it)));
    lines
}

/// A batch as one JSON object.
pub(super) fn as_json(fields: &BatchFields<'_>, lines: &[u8]) -> Vec<u8> {
    let (mut out, records) = (Vec::with_capacity(lines.len() + 512), lines.trim_ascii_end());
    lines::write_value(&mut out, fields);
    // The records are one more field of that object.
    out.pop();
    out.extend(br#","records":["#);
    let start = out.len();
    out.extend_from_slice(records);
    memchr::memchr_iter(b'\n', records).for_each(|at| out[start + at] = b',');
    out.extend(b"]}\n");
    out
}
