//! Writing a list of records a piece at a time. Encoded, it is longer than the records, and written
//! at once it would be a second copy of them outside the memory limit.

use std::io::{self, Write};

use super::Record;

/// How to write one record. Its data comes last, so that it can be cut anywhere.
pub(crate) trait RecordFormat {
    fn before_data(&self, record: &Record<'_>, out: &mut impl Write) -> io::Result<()>;

    fn after_data(&self) -> &'static [u8];

    /// In JSON the data is base64, and commas part the records. Otherwise both are left as they are.
    fn is_json(&self) -> bool {
        true
    }

    /// The bytes that a record adds to a list, in which it `is_first` or not.
    fn len_of(&self, record: &Record<'_>, is_first: bool) -> usize {
        let mut len = Count(self.after_data().len());
        // Counting cannot fail.
        let _ = self.before_data(record, &mut len);
        let data = record.data().len();
        len.0 + if self.is_json() { usize::from(!is_first) + data.div_ceil(3) * 4 } else { data }
    }
}

/// Quicker to find than the records' length in any of our formats, and never below it.
pub(crate) fn rough_len<'a>(records: impl Iterator<Item = Record<'a>>) -> usize {
    // JSON can take six bytes for each of a key's.
    records.map(|it| it.data().len() / 3 * 4 + (it.size() - it.data().len()) * 6 + 512).sum()
}

/// How far a list has been written.
#[derive(Debug, Default)]
pub(crate) struct ListWriter {
    finished: usize,
    /// How much of the next record's data is written, if that record is begun.
    written: Option<usize>,
}

impl ListWriter {
    /// How many records are written in full.
    pub fn finished(&self) -> usize {
        self.finished
    }

    /// Writes until `out` has about `most` bytes. `records` start with the first unfinished one.
    pub fn write<'a>(
        &mut self,
        format: &impl RecordFormat,
        records: impl Iterator<Item = Record<'a>>,
        out: &mut Vec<u8>,
        most: usize,
    ) -> io::Result<()> {
        for record in records {
            if out.len() >= most {
                break;
            }
            if self.written.is_none() {
                out.extend((self.finished > 0 && format.is_json()).then_some(b','));
                format.before_data(&record, out)?;
            }
            let written = self.written.take().unwrap_or(0);
            let rest = &record.data()[written..];
            // Base64 can be cut only after every third byte.
            let part = &rest[..rest.len().min(most.saturating_sub(out.len()) / 4 * 3)];
            match format.is_json() {
                true => base64_simd::STANDARD.encode_append(part, out),
                false => out.extend_from_slice(part),
            }
            if part.len() < rest.len() {
                self.written = Some(written + part.len());
                break;
            }
            out.extend_from_slice(format.after_data());
            self.finished += 1;
        }
        Ok(())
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
