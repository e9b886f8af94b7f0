//! Calls to DynamoDB: on our transport, within a deadline, and patient with throttling.

use std::collections::HashMap;
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::{Region, SdkConfig};
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::config::Builder;
use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_dynamodb::types::AttributeValue;

use crate::aws::client::{Clients, Service};
use crate::aws::{AwsSettings, CallError, Cause, retry};
use crate::net::Protocols;
use crate::{ErrorKind, Result};

pub(crate) type Item = HashMap<String, AttributeValue>;

const CALL_TIME: Duration = Duration::from_secs(10);
/// A throttled call is made again after about each of these. It was not applied, so that is safe.
const THROTTLED_WAITS: [u64; 5] = [50, 100, 200, 400, 800];

/// Gives work that can safely be repeated three tries while DynamoDB is out of reach.
pub(super) async fn with_retry<T, F: Future<Output = Result<T>>>(
    work: impl Fn() -> F,
) -> Result<T> {
    let mut waits = [200, 1000].into_iter().map(Duration::from_millis);
    retry(work, |error| waits.next().filter(|_| error.kind() == ErrorKind::Unavailable)).await
}

impl Service for Client {
    const PROTOCOLS: Protocols = Protocols::Http1;

    fn build(shared: &SdkConfig, endpoint_url: Option<&str>) -> Self {
        // This client turns the shared settings' one attempt into four. Its own retries would wait
        // for seconds, and make a write whose answer was lost look refused.
        let config = Builder::from(shared).retry_config(RetryConfig::disabled());
        Self::from_conf(
            endpoint_url.into_iter().fold(config, |it, url| it.endpoint_url(url)).build(),
        )
    }

    fn region(&self) -> Option<&Region> {
        self.config().region()
    }
}

#[derive(Debug)]
pub(crate) struct Dynamo {
    clients: Clients<Client>,
}

impl Dynamo {
    /// `settings` are for DynamoDB, which unless they say otherwise is in the stream's `region`.
    pub async fn new(settings: AwsSettings, region: Option<&str>) -> Result<Self> {
        let region = region.filter(|_| settings.region.is_none());
        Ok(Self { clients: Clients::new(settings, region, CALL_TIME).await? })
    }

    #[cfg(feature = "cli")]
    pub fn region(&self) -> &str {
        self.clients.region()
    }

    /// `operation` is named as in a policy.
    pub async fn call<T, E, F>(
        &self,
        operation: &'static str,
        send: impl Fn(Client) -> F,
    ) -> Result<T, CallError>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        E: std::error::Error + ProvideErrorMetadata + 'static,
    {
        let mut waits = THROTTLED_WAITS.into_iter();
        let delay = |error: &CallError| match (error.cause, waits.next()?) {
            (Cause::Throttled, wait) => Some(Duration::from_millis(fastrand::u64(wait / 2..=wait))),
            _ => error.is_for_the_clock().then_some(Duration::ZERO),
        };
        retry(|| self.clients.call(operation, &send), delay).await
    }

    /// Up to `limit` items after `start`, read consistently, and the key after which more may follow.
    pub async fn scan_page(
        &self,
        table: &str,
        start: Option<Item>,
        limit: Option<usize>,
    ) -> Result<(Vec<Item>, Option<Item>), CallError> {
        let page = self.call("dynamodb:Scan", |client| {
            let request = client.scan().table_name(table).consistent_read(true);
            let request = request.set_limit(limit.and_then(|limit| limit.try_into().ok()));
            request.set_exclusive_start_key(start.clone()).send()
        });
        let page = page.await?;
        Ok((page.items.unwrap_or_default(), page.last_evaluated_key.filter(|key| !key.is_empty())))
    }

    /// All the items of a table.
    #[cfg(feature = "cli")]
    pub async fn scan(&self, table: &str) -> Result<Vec<Item>, CallError> {
        let (mut items, mut start) = (Vec::new(), None);
        loop {
            let (page, last) = self.scan_page(table, start, None).await?;
            items.extend(page);
            start = last;
            if start.is_none() {
                return Ok(items);
            }
        }
    }

    pub fn local_ip(&self) -> Option<std::net::IpAddr> {
        self.clients.local_ip()
    }
}

#[cfg(test)]
mod tests {
    use aws_sdk_dynamodb::config::{Credentials, SharedCredentialsProvider};

    use super::*;

    #[tokio::test]
    async fn neither_sdk_client_retries_by_itself() {
        let credentials = Credentials::new("test", "test", None, None, "test");
        let config = SdkConfig::builder().region(Region::new("us-east-1"));
        let config = config.credentials_provider(SharedCredentialsProvider::new(credentials));
        let settings = AwsSettings {
            config: Some(config.endpoint_url("http://127.0.0.1:1").build()),
            ..AwsSettings::default()
        };
        let limit = Duration::from_secs(1);
        let dynamo = Clients::<Client>::new(settings.clone(), None, limit).await.unwrap();
        let kinesis = <Clients>::new(settings, None, limit).await.unwrap();
        let (dynamo, kinesis) = (dynamo.get().await, kinesis.get().await);
        for retries in [dynamo.config().retry_config(), kinesis.config().retry_config()] {
            assert_eq!(retries.map(RetryConfig::max_attempts), Some(1));
        }
    }
}
