//! What is done to records between the log and whoever gets them, a handler or an HTTP client.
//!
//! A [`Selection`] says which records there are, so a reader applies it before positions are
//! given out. A [`Transform`] then decodes them one for one, so a dead letter has what came.

mod cloudwatch;
mod decode;
mod filter;
mod selection;

pub use decode::Decode;
pub use filter::Filter;
pub(crate) use selection::Selection;

use crate::record::{Limit, Record, Slice};

/// The most that one record may expand to, unless another limit is given.
pub(crate) const MAX_DECODED: usize = 16 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Transform {
    pub decode: Decode,
    pub max_decoded_bytes: usize,
    /// Whether to go on past a record that fails.
    pub skips: bool,
}

/// Records are named here by the indexes that they were given with.
#[derive(Debug, Default)]
pub(crate) struct Transformed {
    /// `None` if there are none.
    pub records: Option<Slice>,
    /// Each record that failed, and why.
    pub failures: Vec<(usize, String)>,
    /// The index after the last record that was taken or skipped.
    pub end: usize,
}

impl Transform {
    /// Takes records until the result reaches `limit`. This can take tens of milliseconds, so it is
    /// not for an async thread.
    pub fn apply<'a>(
        &self,
        records: impl Iterator<Item = (usize, Record<'a>)>,
        limit: Limit,
    ) -> Transformed {
        let (mut result, mut bytes) = (Transformed::default(), 0);
        for (index, record) in records {
            match self.decode.apply(&record, self.max_decoded_bytes) {
                Ok(data) => {
                    bytes += record.size() - record.data().len() + data.len();
                    if bytes > limit.bytes && result.records.is_some() {
                        break;
                    }
                    let slice = result.records.get_or_insert_with(|| record.empty_slice());
                    slice.push_copy(&record, data);
                }
                Err(why) => {
                    result.failures.push((index, why));
                    if !self.skips {
                        break;
                    }
                }
            }
            result.end = index + 1;
            if result.records.as_ref().is_some_and(|it| it.len() >= limit.records) {
                break;
            }
        }
        result
    }
}
