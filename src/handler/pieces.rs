//! A call's records as JSON, made a piece at a time while it is sent. It is longer than the records,
//! and would otherwise be a second copy of them outside the memory limit.

use std::io::{self, Write};

use crate::Record;
use crate::processor::Call;

const PIECE: usize = 256 << 10;

/// A list of records, each of which ends with its data as base64.
pub(super) trait Format {
    /// What follows a record's data, and the list.
    const AFTER_DATA: &'static [u8];
    const END: &'static [u8];

    fn before_data(&self, record: &Record<'_>, out: &mut impl Write) -> io::Result<()>;
}

pub(super) struct Pieces<F> {
    format: F,
    /// All before the first record.
    start: Vec<u8>,
    call: Call,
    /// The next record, and how much of its data is written if it is begun.
    next: Option<(usize, Option<usize>)>,
}

impl<F: Format> Pieces<F> {
    pub fn new(start: Vec<u8>, format: F, call: Call) -> Self {
        Self { format, start, call, next: Some((0, None)) }
    }

    /// Its length in bytes if it ended after each record. This is asked before the first piece.
    pub fn lengths(&self) -> impl Iterator<Item = usize> {
        let mut len = Count(self.start.len() + F::END.len() - 1);
        self.call.records().map(move |record| {
            // Counting cannot fail.
            let _ = self.format.before_data(&record, &mut len);
            len.0 += 1 + record.data().len().div_ceil(3) * 4 + F::AFTER_DATA.len();
            len.0
        })
    }

    /// Its length in bytes. This is asked before the first piece.
    pub fn len(&self) -> usize {
        self.lengths().last().unwrap_or(self.start.len() + F::END.len())
    }

    /// Quicker to find than its length, and never below half of that.
    pub fn rough_len(&self) -> usize {
        // JSON can take six bytes for each of a key's.
        let len =
            |it: Record<'_>| it.data().len() / 3 * 4 + (it.size() - it.data().len()) * 6 + 512;
        self.call.records().map(len).sum::<usize>() + self.start.len()
    }

    /// Gives it whole if it is sure to be short.
    pub fn whole(&mut self) -> Option<io::Result<Vec<u8>>> {
        let len = self.rough_len();
        (len <= PIECE).then(|| self.write(len, usize::MAX))
    }

    /// Writes until there are about `most` bytes.
    fn write(&mut self, capacity: usize, most: usize) -> io::Result<Vec<u8>> {
        let mut out = Vec::with_capacity(capacity);
        out.append(&mut self.start);
        while let Some((index, written)) = self.next.take() {
            let Some(record) = self.call.get(index) else {
                out.extend(F::END);
                break;
            };
            if written.is_none() {
                out.extend((index > 0).then_some(b','));
                self.format.before_data(&record, &mut out)?;
            }
            let rest = &record.data()[written.unwrap_or(0)..];
            let part = &rest[..rest.len().min(most.saturating_sub(out.len()) / 4 * 3)];
            base64_simd::STANDARD.encode_append(part, &mut out);
            if part.len() < rest.len() {
                self.next = Some((index, Some(written.unwrap_or(0) + part.len())));
                break;
            }
            out.extend(F::AFTER_DATA);
            self.next = Some((index + 1, None));
            if out.len() >= most {
                break;
            }
        }
        Ok(out)
    }
}

impl<F: Format> Iterator for Pieces<F> {
    type Item = io::Result<Vec<u8>>;

    fn next(&mut self) -> Option<Self::Item> {
        let is_first = self.next? == (0, None);
        is_first
            .then(|| self.whole())
            .flatten()
            .or_else(|| Some(self.write(PIECE / 4 + 1024, PIECE / 4)))
    }
}

struct Count(usize);

impl Write for Count {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
