//! Building the SDK's client on our transport, and building it again when credentials go stale.

use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::config::{IdentityCache, StalledStreamProtectionConfig};
use parking_lot::Mutex;

use super::transport::{Dialer, Protocols, Transport};
use crate::{Error, ErrorKind, Result};

/// Refused credentials are loaded again no more often than this.
const RELOAD_INTERVAL: Duration = Duration::from_millis(500);

/// What the user has said about reaching AWS.
#[derive(Clone, Debug, Default)]
pub(crate) struct AwsSettings {
    /// `None` takes the standard chain.
    pub config: Option<SdkConfig>,
    pub ca_pem: Option<Vec<u8>>,
    /// These win over `config` and the chain.
    pub region: Option<String>,
    pub endpoint_url: Option<String>,
}

#[derive(Debug)]
pub(super) struct Clients {
    given: Option<SdkConfig>,
    region: Option<Region>,
    endpoint_url: Option<String>,
    dialer: Arc<Dialer>,
    transport: Transport,
    /// The client, when it was built, and whether its credentials have been refused since.
    current: Mutex<Option<(Client, Instant, bool)>>,
    building: tokio::sync::Mutex<()>,
}

impl Clients {
    /// `region` is the stream's, if its ARN was given.
    pub async fn new(settings: AwsSettings, region: Option<&str>) -> Result<Self> {
        if settings.config.as_ref().is_some_and(|config| config.credentials_provider().is_none()) {
            let message = "the given AWS configuration has no credentials provider; set one";
            return Err(Error::new(ErrorKind::Credentials, message));
        }
        let dialer = Arc::new(Dialer::new(settings.ca_pem));
        let mut clients = Self {
            given: settings.config,
            region: region.map(String::from).or(settings.region).map(Region::new),
            endpoint_url: settings.endpoint_url,
            transport: Transport::new(dialer.clone(), Protocols::Any),
            dialer,
            current: Mutex::new(None),
            building: tokio::sync::Mutex::new(()),
        };
        let region = clients.get().await.config().region().cloned();
        clients.region = Some(region.filter(|it| !it.as_ref().is_empty()).ok_or_else(|| {
            Error::invalid("no AWS region is set; set AWS_REGION, or give the stream's ARN")
        })?);
        Ok(clients)
    }

    pub fn region(&self) -> &str {
        self.region.as_ref().map_or("", Region::as_ref)
    }

    pub async fn get(&self) -> Client {
        let usable = || {
            let (client, built, refused) = self.current.lock().clone()?;
            (!refused || built.elapsed() < RELOAD_INTERVAL).then_some(client)
        };
        if let Some(client) = usable() {
            return client;
        }
        let _building = self.building.lock().await;
        if let Some(client) = usable() {
            return client;
        }
        let client = self.build().await;
        *self.current.lock() = Some((client.clone(), Instant::now(), false));
        client
    }

    /// The SDK keeps credentials without an expiry for 15 minutes, and reads a profile only once,
    /// so rotated ones are seen only by a new client.
    pub fn distrust_credentials(&self) {
        if let Some((_, _, refused)) = &mut *self.current.lock() {
            *refused = true;
        }
    }

    async fn build(&self) -> Client {
        let shared = match &self.given {
            Some(config) => config.clone(),
            None => {
                let transport = Transport::new(self.dialer.clone(), Protocols::Http1);
                let loader = aws_config::defaults(BehaviorVersion::latest()).http_client(transport);
                match self.region.clone() {
                    Some(region) => loader.region(region).load().await,
                    None => loader.load().await,
                }
            }
        };
        // Retries and deadlines are ours, so that the calls on a shard can be counted.
        let config = aws_sdk_kinesis::config::Builder::from(&shared)
            .behavior_version(shared.behavior_version().unwrap_or_else(BehaviorVersion::latest))
            .region(self.region.clone().or(shared.region().cloned()))
            .http_client(self.transport.clone())
            // Left alone, it would take a short deadline of its own from the two settings below.
            .identity_cache(IdentityCache::lazy().load_timeout(Duration::from_secs(300)).build())
            .retry_config(RetryConfig::disabled())
            .timeout_config(TimeoutConfig::disabled())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
        let config = self.endpoint_url.iter().fold(config, |config, url| config.endpoint_url(url));
        Client::from_conf(config.build())
    }
}
