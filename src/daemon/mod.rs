//! Applying a [`Config`]: one consumer, its HTTP API, its metrics and its processors.

mod addresses;
mod consumer;
pub(crate) mod monitoring;
mod processor_set;
mod reload;
pub(crate) mod renames;
mod supervisor;

use std::pin::pin;

pub(crate) use addresses::Addresses;
pub(crate) use consumer::builder;
use consumer::note_cursors;
pub(crate) use monitoring::DROPPED_LINES;
use monitoring::Monitor;
use processor_set::ProcessorSet;
use reload::Reloader;
use tokio::signal::unix::Signal;
use tracing::Instrument;

use crate::Consumer;
use crate::budget::descriptors;
use crate::config::effective::Origin;
use crate::config::kcl::Application;
use crate::config::{Config, Facts, Sources, credentials};
use crate::cursor::control::Change;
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

    /// Runs until `stop`, or until ingest fails for good. Each `hangup` has `sources` read again.
    pub async fn run(
        self,
        config: Config,
        sources: Sources,
        mut hangup: Signal,
        stop: impl Future<Output = ()>,
    ) -> Outcome {
        let (mut stop, aws) = (pin!(stop), credentials::kinesis(&config.settings)?);
        let launch = tokio::select! {
            launch = builder(config.settings.clone())?.prepare() => launch?,
            () = &mut stop => return Ok(()),
        };
        let (consumer, is_new) = (launch.consumer.clone(), launch.chose_start);
        if let Err(error) = renames::check(&consumer, &config).await {
            launch.close().await;
            return Err(error.into());
        }
        note_cursors(&consumer, &config);
        self.monitor.iter().for_each(|monitor| monitor.watch(&consumer));
        let mut reloader =
            Reloader::new(consumer.clone(), sources, self.addresses.reload_handles(), &config);
        let mut requests = consumer.host().reloads().take_requests();
        let mut server = match Server::start(&consumer).and_then(|it| self.addresses.serve(it)) {
            Ok(server) => Some(server),
            Err(error) => {
                launch.close().await;
                return Err(error.into());
            }
        };
        let mut processor_set = ProcessorSet::new(consumer.clone(), aws, self.descriptors);
        let running = async {
            launch.launch_or(|| server = None).await?;
            log_ignored(&consumer, &config, is_new);
            for cursor in config.cursors {
                consumer.registry().declare(&cursor.name, cursor.from, cursor.when_full).await?;
            }
            processor_set.prepare(&config.env_refs, config.processors.len());
            processor_set.start(config.processors).await?;
            if let Some(Application { cursor, mark: Some(mark), .. }) = &config.application {
                consumer.registry().note_owner(cursor, Change::Kcl(*mark)).await;
            }
            let status = consumer.status();
            tracing::info!(stream = %status.stream_arn, shards = status.shards.len(), "running");
            loop {
                tokio::select! {
                    stopped = consumer.stopped() => return stopped,
                    Some(()) = hangup.recv() => drop(reloader.reload(&Reload::default(), &mut processor_set).await),
                    Some((request, span, reply)) = requests.recv() => {
                        drop(reply.send(reloader.reload(&request, &mut processor_set).instrument(span).await));
                    }
                }
            }
        };
        let result = tokio::select! {
            result = running => result,
            () = stop => Ok(()),
        };
        drop(requests);
        let closed = match server {
            Some(server) => server.shutdown().await,
            None => Ok(()),
        };
        processor_set.shutdown().await;
        Ok(result.and(closed)?)
    }
}

/// A file is read at every start, so what it has for the first is no cause for a warning.
fn log_ignored(consumer: &Consumer, config: &Config, is_new: bool) {
    let has_cursor = &|name: &str| name.parse().is_ok_and(|name| consumer.registry().has(&name));
    for (key, why) in
        config.ignored(&Facts { is_new, has_table: consumer.lease_table().is_some(), has_cursor })
    {
        match config.effective.get(&key).map(|entry| entry.origin) {
            Some(Origin::Flag) => tracing::warn!("--{} is ignored: {why}", key.1.replace('_', "-")),
            Some(Origin::Variable) => {
                tracing::warn!("FANLOG_{} is ignored: {why}", key.1.to_uppercase())
            }
            _ if key.1 == "from" => tracing::info!("{key} is ignored: {why}"),
            _ => tracing::warn!("{key} is ignored: {why}"),
        }
    }
}
