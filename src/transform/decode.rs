//! Decoding payloads on request.

use std::io::Read;

use super::cloudwatch::Envelope;
use crate::Record;

/// How records' data is encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Decode {
    /// A record that is not gzip does not decode.
    Gzip,
    /// Each log event in a record from CloudWatch Logs becomes a record, with a sub-sequence number
    /// from 1. Its data is a JSON object with `owner`, `logGroup`, `logStream`, `id`, `timestamp`
    /// and `message`. Control messages are dropped, and any other record does not decode.
    CloudwatchLogs,
}

impl Decode {
    /// The record's decoded data, or why there is none. Work and memory stop at `limit` bytes.
    pub(super) fn apply(self, record: &Record<'_>, limit: usize) -> Result<Vec<u8>, String> {
        match self {
            _ if record.is_log_event() => Ok(record.data().into()),
            Self::Gzip => gunzip(record.data(), limit),
            // A reader splits every envelope that it can, so only the reason is left to find.
            Self::CloudwatchLogs => Err(Envelope::parse(&gunzip(record.data(), limit)?, limit)
                .map_or_else(|why| why, |_| "the record was not split into log events".into())),
        }
    }
}

/// This can take tens of milliseconds, so it is not for an async thread.
pub(super) fn gunzip(data: &[u8], limit: usize) -> Result<Vec<u8>, String> {
    let mut decoded = Vec::new();
    let mut reader =
        flate2::bufread::MultiGzDecoder::new(data).take((limit as u64).saturating_add(1));
    match reader.read_to_end(&mut decoded) {
        Err(error) => Err(format!("the record is not valid gzip: {error}")),
        Ok(len) if len > limit => Err(format!("the record expands to more than {limit} bytes")),
        Ok(_) => Ok(decoded),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gzip(data: &[u8]) -> Vec<u8> {
        let mut gzip = Vec::new();
        flate2::bufread::GzEncoder::new(data, flate2::Compression::fast())
            .read_to_end(&mut gzip)
            .unwrap();
        gzip
    }

    #[test]
    fn every_member_is_decoded_up_to_the_limit_and_no_further() {
        let two = [gzip(b"ab"), gzip(b"cd")].concat();
        assert_eq!(gunzip(&two, 4).unwrap(), b"abcd");
        assert!(gunzip(&two, 3).unwrap_err().contains("more than 3 bytes"));
    }

    #[test]
    fn data_that_is_cut_changed_or_followed_by_more_is_refused() {
        let whole = gzip(b"hello");
        let mut changed = whole.clone();
        changed[whole.len() - 5] ^= 1;
        for bad in
            [&b""[..], b"plain", &whole[..whole.len() - 1], &changed, &[&whole[..], b"x"].concat()]
        {
            assert!(gunzip(bad, 100).is_err(), "{bad:?}");
        }
    }
}
