//! Building an SDK client on our transport, and building it again when credentials go stale.

use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, ConfigLoader, Region, SdkConfig};
use aws_runtime::static_stability::StaticStabilityCache;
use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::config::StalledStreamProtectionConfig;
use aws_sdk_kinesis::error::{ProvideErrorMetadata, SdkError};
use parking_lot::Mutex;

use super::deadline::Deadlines;
use super::identity::Identity;
use super::{CallError, Cause};
use crate::net::{Dialer, Protocols, Transport};
use crate::secret::SecretUrl;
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
    pub endpoint_url: Option<SecretUrl>,
    /// This counts only without `config`.
    pub identity: Identity,
}

/// One service's client.
pub(crate) trait Service: Clone {
    const PROTOCOLS: Protocols;

    fn build(shared: &SdkConfig, endpoint_url: Option<&str>) -> Self;
    fn region(&self) -> Option<&Region>;
}

impl Service for Client {
    const PROTOCOLS: Protocols = Protocols::Any;

    fn build(shared: &SdkConfig, endpoint_url: Option<&str>) -> Self {
        let config = aws_sdk_kinesis::config::Builder::from(shared);
        Self::from_conf(
            endpoint_url.into_iter().fold(config, |it, url| it.endpoint_url(url)).build(),
        )
    }

    fn region(&self) -> Option<&Region> {
        self.config().region()
    }
}

#[derive(Debug)]
pub(crate) struct Clients<C = Client> {
    given: Option<SdkConfig>,
    region: Option<Region>,
    endpoint_url: Option<SecretUrl>,
    identity: Identity,
    limit: Duration,
    deadlines: Deadlines,
    dialer: Arc<Dialer>,
    pub(super) transport: Transport,
    /// The client, when it was built, and whether its credentials have been refused since.
    current: Mutex<Option<(C, Instant, bool)>>,
    building: tokio::sync::Mutex<()>,
}

impl<C: Service> Clients<C> {
    /// `region` is the stream's, if its ARN was given. A call gets `limit` at first.
    pub async fn new(settings: AwsSettings, region: Option<&str>, limit: Duration) -> Result<Self> {
        if settings.config.as_ref().is_some_and(|config| config.credentials_provider().is_none()) {
            let message = "the given AWS configuration has no credentials provider; set one";
            return Err(Error::new(ErrorKind::Credentials, message));
        }
        let dialer = Arc::new(Dialer::new(settings.ca_pem));
        let mut clients = Self {
            given: settings.config,
            region: region.map(String::from).or(settings.region).map(Region::new),
            endpoint_url: settings.endpoint_url,
            identity: settings.identity,
            limit,
            deadlines: Deadlines::new(limit),
            transport: Transport::new(dialer.clone(), C::PROTOCOLS),
            dialer,
            current: Mutex::new(None),
            building: tokio::sync::Mutex::new(()),
        };
        let region = clients.get().await.region().cloned();
        clients.region = Some(region.filter(|it| !it.as_ref().is_empty()).ok_or_else(|| {
            Error::invalid("no AWS region is set; set AWS_REGION, or give the stream's ARN")
        })?);
        Ok(clients)
    }

    pub fn region(&self) -> &str {
        self.region.as_ref().map_or("", Region::as_ref)
    }

    /// The address from which the service was last connected to.
    #[cfg(feature = "fleet")]
    pub fn local_ip(&self) -> Option<std::net::IpAddr> {
        self.transport.local_ip()
    }

    pub async fn get(&self) -> C {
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
    pub(super) fn distrust_credentials(&self) {
        if let Some((_, _, refused)) = &mut *self.current.lock() {
            *refused = true;
        }
    }

    async fn build(&self) -> C {
        let shared = match &self.given {
            Some(config) => config.clone(),
            None => {
                let transport = Transport::new(self.dialer.clone(), Protocols::Http1);
                let loader = aws_config::defaults(BehaviorVersion::latest()).http_client(transport);
                let loader =
                    self.identity.profile().into_iter().fold(loader, ConfigLoader::profile_name);
                let standard = self.region.clone().into_iter().fold(loader, ConfigLoader::region);
                let standard = standard.load().await;
                let mut chosen = standard.to_builder();
                chosen.set_credentials_provider(self.identity.provider(&standard).await);
                chosen.build()
            }
        };
        // This cache goes on with a role's last credentials while their source is down. It has to
        // give up on a source that hangs before we give up on the call.
        let cache = StaticStabilityCache::builder().load_timeout(self.limit * 4 / 5).build();
        // Retries and deadlines are ours, so that the calls on a shard can be counted.
        let config = shared
            .to_builder()
            .behavior_version(shared.behavior_version().unwrap_or_else(BehaviorVersion::latest))
            .region(self.region.clone().or(shared.region().cloned()))
            .http_client(self.transport.clone())
            .identity_cache(cache)
            .retry_config(RetryConfig::disabled())
            .timeout_config(TimeoutConfig::disabled())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
        C::build(&config.build(), self.endpoint_url.as_ref().map(SecretUrl::expose))
    }

    /// Makes one call, within its deadline.
    pub async fn call<T, E, F>(
        &self,
        operation: &'static str,
        send: impl FnOnce(C) -> F,
    ) -> Result<T, CallError>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        E: std::error::Error + ProvideErrorMetadata + 'static,
    {
        // The SDK's futures are large, and a shard's task would keep their room for good.
        let sent = Box::pin(async { send(self.get().await).await });
        let began = Instant::now();
        let limit = self.deadlines.of(operation, began);
        let answer = tokio::time::timeout(limit, sent).await;
        self.deadlines.note(operation, limit, began.elapsed(), Instant::now());
        let failure = match answer {
            Ok(Ok(output)) => return Ok(output),
            Ok(Err(error)) => CallError::from_sdk(operation, &error),
            Err(_) => CallError::transient(operation, format_args!("no answer within {limit:?}")),
        };
        if failure.cause == Cause::Credentials {
            self.distrust_credentials();
        }
        Err(failure)
    }
}
