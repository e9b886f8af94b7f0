//! Applying a [`Config`]: its streams and their processors, the HTTP API and the metrics.

mod addresses;
mod changes;
mod consumer;
mod locate;
pub(crate) mod monitoring;
mod plan;
mod processor_set;
mod reload;
pub(crate) mod renames;
mod root;
mod stream_set;
mod stream_task;
mod supervisor;

use std::pin::pin;
use std::sync::Arc;

pub(crate) use addresses::Addresses;
pub(crate) use consumer::{builder, host};
pub(crate) use locate::{locate, own_table, settings_of};
pub(crate) use monitoring::DROPPED_LINES;
use monitoring::Monitor;
use plan::Plan;
use reload::Reloader;
use stream_set::StreamSet;
use stream_task::Process;
use tokio::signal::unix::Signal;
use tracing::Instrument;

use crate::budget::descriptors;
use crate::config::{Config, Sources};
use crate::host::reload::Reload;
use crate::outcome::Outcome;
use crate::server::Server;

/// A daemon that has its addresses, and answers probes with "starting".
pub(crate) struct Daemon {
    addresses: Addresses,
    monitor: Option<Monitor>,
    /// How many files it may have open.
    descriptors: usize,
}

impl Daemon {
    pub fn bind(config: &Config) -> Outcome<Self> {
        Ok(Self {
            descriptors: descriptors::raise_limit(),
            addresses: Addresses::bind(config)?,
            monitor: config
                .settings
                .host
                .metrics_listen
                .map(|it| Monitor::start(it.0))
                .transpose()?,
        })
    }

    /// Runs until `stop`, or until its only stream fails for good. Each `hangup` has `sources` read
    /// again.
    pub async fn run(
        self,
        config: Config,
        sources: Sources,
        mut hangup: Signal,
        stop: impl Future<Output = ()>,
    ) -> Outcome {
        let (mut stop, config) = (pin!(stop), Arc::new(config));
        consumer::check_settings(&config)?;
        let host = host(&config)?;
        let mut server = Server::new(&host);
        let _lock = match &config.tables.root {
            Some(root) => tokio::select! {
                lock = root::take(root, &config, &mut server) => Some(lock?),
                () = &mut stop => return Ok(()),
            },
            None => {
                config.settings.stream.data_dir.as_deref().map(root::check_unshared).transpose()?;
                None
            }
        };
        self.monitor.iter().for_each(|monitor| monitor.watch(server.streams()));
        let handles = self.addresses.reload_handles();
        let mut reloader = Reloader::new(host.clone(), sources, handles, config.clone());
        let mut requests = host.reloads().take_requests();
        let server = self.addresses.serve(server)?.into();
        let mut streams = StreamSet::new(Process { host, server, descriptors: self.descriptors });
        streams.start(Plan::all(&config));

        let running = async {
            loop {
                tokio::select! {
                    ended = streams.ended() => return ended,
                    Some(()) = hangup.recv() => drop(reloader.reload(&Reload::default(), &mut streams).await),
                    Some((request, span, reply)) = requests.recv() => {
                        drop(reply.send(reloader.reload(&request, &mut streams).instrument(span).await));
                    }
                }
            }
        };
        let result = tokio::select! {
            result = running => result,
            () = stop => Ok(()),
        };
        drop(requests);
        result.and(streams.shutdown().await)
    }
}
