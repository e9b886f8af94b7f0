//! Keeping the records of a stream that KMS encrypts from landing in the clear unnoticed. fanlog
//! encrypts nothing itself, and cannot see whether a disk is encrypted, so the user has to say so.

use std::sync::Arc;

use crate::kinesis::{Api, Description};

const REMEDY: &str = "put the directory on an encrypted volume, and say so with \
    encrypted_volume = true or --encrypted-volume";

/// What the user has said, or the lease table shows, of where records are stored.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stores {
    pub is_volume_encrypted: bool,
    /// Whether dead letters go to a lease table that has no KMS key.
    pub has_plain_table: bool,
}

impl Stores {
    /// A new directory is refused for this, and one that exists gets a warning.
    pub fn volume_complaint(self, stream: &Description) -> Option<String> {
        (stream.kms_key.is_some() && !self.is_volume_encrypted).then(|| {
            format!("KMS encrypts the stream, and fanlog stores its records unencrypted; {REMEDY}")
        })
    }

    pub fn table_complaint(self, stream: &Description) -> Option<String> {
        (stream.customer_key().is_some() && self.has_plain_table).then(|| {
            "the stream has a KMS key of its own, and its dead letters go to a lease table that has \
             none; give lease_kms_key for a new table, or set a key with `aws dynamodb update-table`"
                .into()
        })
    }

    /// Waits until the stream is seen to be encrypted, which can begin at any time.
    pub(super) async fn warn(self, api: Arc<Api>) {
        let stream = api.until_encrypted().await;
        for complaint in [self.volume_complaint(&stream), self.table_complaint(&stream)] {
            complaint.inspect(|complaint| tracing::warn!("{complaint}"));
        }
    }
}
