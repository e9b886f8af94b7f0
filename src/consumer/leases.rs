//! A consumer's settings for a fleet, and its way into one.

use std::time::Duration;

use super::builder::ConsumerBuilder;
use crate::aws::AwsSettings;

impl ConsumerBuilder {
    /// Shares the stream's shards with the other consumers that name this DynamoDB table, and keeps
    /// the cursors' positions there, so that the directory can be lost. The table is created if it
    /// is missing, in the stream's region. The directory remembers it.
    ///
    /// Each cursor then delivers this worker's shards only, so open the same cursors on every
    /// worker. The first worker's [`start_from`](Self::start_from) holds for all.
    ///
    /// ```no_run
    /// # async fn example() -> Result<(), fanlog::Error> {
    /// let builder = fanlog::Consumer::builder("orders", "/tmp/orders");
    /// let consumer = builder.lease_table("orders-leases").start().await?;
    /// # Ok(()) }
    /// ```
    pub fn lease_table(mut self, name: impl Into<String>) -> Self {
        self.leases.table = Some(name.into());
        self
    }

    /// DynamoDB's URL, in place of the configured or the region's one.
    pub fn lease_endpoint_url(mut self, url: impl Into<String>) -> Self {
        self.leases.aws.endpoint_url = Some(url.into().into());
        self
    }

    /// How long after its last renewal a worker's shards go to others; 10 s by default. A worker
    /// that cannot renew stops delivering at four fifths of this.
    pub fn lease_time(mut self, time: Duration) -> Self {
        self.leases.time = time;
        self
    }

    /// The KMS key that a new lease table is encrypted with, since it holds the dead letters: its id,
    /// its ARN or `alias/NAME`. A table that exists is refused unless it has a key.
    pub fn lease_kms_key(mut self, key: impl Into<String>) -> Self {
        self.leases.kms_key = Some(key.into());
        self
    }

    /// Opens the table, and creates it if need be.
    pub(super) async fn joining(
        &self,
        table: &str,
        region: &str,
    ) -> crate::Result<crate::fleet::Joining> {
        let AwsSettings { config, ca_pem, .. } = self.aws.clone();
        let aws = AwsSettings { config, ca_pem, ..self.leases.aws.clone() };
        crate::fleet::Joining::new(
            table,
            aws,
            region,
            self.leases.time,
            self.leases.kms_key.as_deref(),
        )
        .await
    }
}
