//! Which of a shard's records a reader gives: log events in place of their envelopes, and only
//! what its filters admit.
//!
//! A record that does not decode is always given, as it came, and fails where it is decoded.

use super::Decode;
use super::cloudwatch::Envelope;
use super::filter::{Filter, Matcher};
use crate::Result;
use crate::record::{Record, Slice};

#[derive(Debug, Default)]
pub(crate) struct Selection {
    filters: Vec<Filter>,
    matcher: Matcher,
    /// With the most that a record may expand to.
    decode: Option<(Decode, usize)>,
}

/// What came of one record.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Evaluated {
    /// The bytes that were looked at.
    pub bytes: usize,
    /// The records or log events that no filter admitted.
    pub filtered: u64,
}

impl Selection {
    pub fn new(filters: Vec<Filter>, decode: Option<(Decode, usize)>) -> Result<Self> {
        Filter::check_count(&filters)?;
        let decode = decode.filter(|it| it.0 == Decode::CloudwatchLogs || !filters.is_empty());
        Ok(Self { matcher: Matcher::new(&filters), filters, decode })
    }

    pub fn changes_nothing(&self) -> bool {
        self.filters.is_empty() && self.decode.is_none()
    }

    /// If so, a small record can take tens of milliseconds, which is not for an async thread.
    pub fn decodes(&self) -> bool {
        self.decode.is_some()
    }

    /// About how many times longer a record can take than with one simple pattern.
    pub fn weight(&self) -> usize {
        self.matcher.weight()
    }

    pub fn splits(&self) -> bool {
        matches!(self.decode, Some((Decode::CloudwatchLogs, _)))
    }

    /// Adds what is given of `record` to `kept`, which shares its buffers. Log events are numbered
    /// from 1, and those before `first_event` are left out.
    pub fn apply(&self, record: &Record<'_>, first_event: u32, kept: &mut Slice) -> Evaluated {
        let Some((_, limit)) = self.decode else {
            return self.keep_if_admitted(record, record.data(), kept);
        };
        match super::decode::gunzip(record.data(), limit) {
            Ok(data) if !self.splits() => return self.keep_if_admitted(record, &data, kept),
            Ok(json) => {
                if let Ok(envelope) = Envelope::parse(&json, limit) {
                    let filtered = self.split(record, &envelope, first_event, kept);
                    return Evaluated { bytes: json.len(), filtered };
                }
            }
            Err(_) => {}
        }
        kept.push_shared(record);
        // How far it got is not known. Deflate expands at most about a thousand times.
        Evaluated { bytes: limit.min(record.data().len() * 1000), filtered: 0 }
    }

    fn keep_if_admitted(&self, record: &Record<'_>, data: &[u8], kept: &mut Slice) -> Evaluated {
        let is_admitted = self.matcher.admits(record.partition_key(), data);
        if is_admitted {
            kept.push_shared(record);
        }
        Evaluated { bytes: data.len(), filtered: (!is_admitted).into() }
    }

    fn split(
        &self,
        record: &Record<'_>,
        envelope: &Envelope<'_>,
        first: u32,
        kept: &mut Slice,
    ) -> u64 {
        let (mut buffer, mut events, mut filtered) = (Vec::new(), Vec::new(), 0);
        for index in first.saturating_sub(1) as usize..envelope.len() {
            let start = buffer.len();
            envelope.write(index, &mut buffer);
            if self.matcher.admits(record.partition_key(), &buffer[start..]) {
                events.push((index as u32 + 1, start..buffer.len()));
            } else {
                buffer.truncate(start);
                filtered += 1;
            }
        }
        kept.push_log_events(record, buffer, events, envelope.len() as u32);
        filtered
    }
}

impl PartialEq for Selection {
    fn eq(&self, other: &Self) -> bool {
        (&self.filters, self.decode) == (&other.filters, other.decode)
    }
}
