//! The handle that owns a running simulator.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_kinesis::config::{AsyncSleep, Credentials, SharedCredentialsProvider, Sleep};

use super::net::Server;
use super::options::{Options, REGION};
use super::service::Service;
use super::{Call, Fault, SimError, SimStream};

const RETENTION_SWEEP: Duration = Duration::from_secs(1);

/// A running Kinesis endpoint. Dropping it stops its tasks and closes its sockets.
pub struct Simulator {
    server: Arc<Server>,
}

impl Simulator {
    pub(super) async fn start(options: Options) -> io::Result<Self> {
        let service = Arc::new(Service::new(options));
        let server = Server::start(Arc::clone(&service)).await?;
        server.spawn(async move {
            loop {
                tokio::time::sleep(RETENTION_SWEEP).await;
                service.streams().iter().for_each(|stream| stream.apply_retention());
            }
        });
        Ok(Self { server })
    }

    /// The URL to give to an SDK, such as `http://127.0.0.1:4567`.
    pub fn endpoint_url(&self) -> &str {
        &self.server.endpoint
    }

    /// The region in the simulator's ARNs.
    pub fn region(&self) -> &str {
        REGION
    }

    /// The certificate that a client must trust, if TLS is on.
    pub fn ca_pem(&self) -> Option<&str> {
        self.server.ca_pem.as_deref()
    }

    /// An SDK configuration for this endpoint, with the dummy access key `simulator`.
    ///
    /// It reads nothing from the environment. It sets no HTTP client, so with TLS the caller must
    /// supply one that trusts [`ca_pem`](Self::ca_pem).
    pub fn sdk_config(&self) -> SdkConfig {
        let credentials = Credentials::new("simulator", "simulator", None, None, "simulator");
        let mut builder = SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::from_static(REGION))
            .endpoint_url(self.endpoint_url())
            .credentials_provider(SharedCredentialsProvider::new(credentials))
            .sleep_impl(TokioSleep);
        builder.set_time_source(Some(Default::default()));
        builder.build()
    }

    /// Creates a stream whose shards divide the hash space evenly. It is active at once.
    ///
    /// # Errors
    ///
    /// The name is invalid or taken, or `shards` is not from 1 to 10,000.
    pub fn create_stream(&self, name: &str, shards: usize) -> Result<SimStream, SimError> {
        self.server.service.create_stream(name, shards).map(SimStream::new)
    }

    /// Finds a stream, whether it was created here or through the API.
    pub fn stream(&self, name: &str) -> Option<SimStream> {
        self.server.service.stream(name).ok().map(SimStream::new)
    }

    /// Deletes a stream and its consumers, and returns whether it existed. Its subscriptions end
    /// with `ResourceNotFoundException`.
    pub fn delete_stream(&self, name: &str) -> bool {
        self.server.service.delete_stream(name).is_ok()
    }

    /// The latest 20,000 API calls, oldest first.
    pub fn calls(&self) -> Vec<Call> {
        self.server.service.history.snapshot()
    }

    /// How many connections are open now.
    pub fn connections(&self) -> usize {
        self.server.connections()
    }

    /// Makes matching calls go wrong from now on.
    pub fn inject(&self, fault: Fault) {
        self.server.service.faults.add(fault);
    }

    /// Removes every injected fault.
    pub fn clear_faults(&self) {
        self.server.service.faults.clear();
    }

    /// Sends GOAWAY on every HTTP/2 connection. Calls and subscriptions under way carry on.
    pub fn go_away(&self) {
        self.server.go_away();
    }

    /// Closes every connection without warning.
    pub fn drop_connections(&self) {
        self.server.drop_connections();
    }

    /// Starts or ends an outage, which drops every connection and closes new ones unanswered.
    pub fn set_outage(&self, on: bool) {
        self.server.set_outage(on);
    }

    /// Stops as dropping does, and waits until the port is free and every task has ended.
    pub async fn shutdown(self) {
        self.server.stop();
        self.server.stopped().await;
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        self.server.stop();
    }
}

impl fmt::Debug for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulator").field("endpoint", &self.endpoint_url()).finish_non_exhaustive()
    }
}

#[derive(Debug)]
struct TokioSleep;

impl AsyncSleep for TokioSleep {
    fn sleep(&self, duration: Duration) -> Sleep {
        Sleep::new(tokio::time::sleep(duration))
    }
}
