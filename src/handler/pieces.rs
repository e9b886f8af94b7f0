//! A call's records as JSON, made a piece at a time while it is sent.

use std::io;

use crate::processor::Call;
use crate::record::list_writer::{ListWriter, RecordFormat, rough_len};

const PIECE: usize = 256 << 10;

/// A message that ends with a list of records.
pub(super) trait Format: RecordFormat {
    /// What follows the last record.
    const END: &'static [u8];
}

pub(super) struct Pieces<F> {
    format: F,
    /// All before the first record.
    start: Vec<u8>,
    call: Call,
    list: ListWriter,
    has_ended: bool,
}

impl<F: Format> Pieces<F> {
    pub fn new(start: Vec<u8>, format: F, call: Call) -> Self {
        Self { format, start, call, list: ListWriter::default(), has_ended: false }
    }

    /// Its length in bytes if it ended after each record. This is asked before the first piece.
    pub fn lengths(&self) -> impl Iterator<Item = usize> {
        let mut len = self.start.len() + F::END.len();
        self.call.records().enumerate().map(move |(index, record)| {
            len += self.format.len_of(&record, index == 0);
            len
        })
    }

    /// Its length in bytes. This is asked before the first piece.
    pub fn len(&self) -> usize {
        self.lengths().last().unwrap_or(self.start.len() + F::END.len())
    }

    /// Quicker to find than its length, and never below half of that.
    fn rough_len(&self) -> usize {
        rough_len(self.call.records()) + self.start.len()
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
        let records = (self.list.finished()..).map_while(|index| self.call.get(index));
        self.list.write(&self.format, records, &mut out, most)?;
        if self.call.get(self.list.finished()).is_none() {
            out.extend(F::END);
            self.has_ended = true;
        }
        Ok(out)
    }
}

impl<F: Format> Iterator for Pieces<F> {
    type Item = io::Result<Vec<u8>>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.has_ended {
            return None;
        }
        let is_first = !self.start.is_empty();
        let whole = is_first.then(|| self.whole()).flatten();
        whole.or_else(|| Some(self.write(PIECE / 4 + 1024, PIECE / 4)))
    }
}
