//! Applying a [`Config`]: one consumer, its HTTP API, its metrics and its processors.

mod addresses;
mod descriptors;
pub(crate) mod monitoring;
mod supervisor;

use std::pin::pin;
use std::sync::Arc;

pub(crate) use addresses::Addresses;
pub(crate) use monitoring::DROPPED_LINES;
use monitoring::Monitor;
use supervisor::Supervisor;
use tokio::task::JoinSet;

use crate::aws::AwsSettings;
use crate::config::processor::HandlerConfig;
use crate::config::{Config, Settings, reach};
use crate::outcome::Outcome;
use crate::server::Server;
use crate::{Consumer, ConsumerBuilder, Result, ShardState};

/// A daemon that has its addresses, and answers probes with "starting".
pub(crate) struct Daemon {
    addresses: Addresses,
    monitor: Option<Monitor>,
    /// How many files it may have open.
    descriptors: usize,
    /// The processors, which stop by themselves when the consumer does.
    processors: JoinSet<()>,
}

impl Daemon {
    pub fn bind(config: &Config) -> Outcome<Self> {
        Ok(Self {
            descriptors: descriptors::raise_limit(),
            addresses: Addresses::bind(config)?,
            monitor: config.settings.metrics_listen.map(Monitor::start).transpose()?,
            processors: JoinSet::new(),
        })
    }

    /// Runs until `stop`, or until ingest fails for good.
    pub async fn run(mut self, mut config: Config, stop: impl Future<Output = ()>) -> Outcome {
        let (mut stop, aws) = (pin!(stop), reach::kinesis(&config.settings)?);
        let launch = tokio::select! {
            launch = builder(std::mem::take(&mut config.settings))?.prepare() => launch?,
            () = &mut stop => return Ok(()),
        };
        let consumer = launch.consumer.clone();
        let starts =
            config.processors.iter().filter_map(|it| Some((it.name.clone(), it.from.clone()?)));
        let starts =
            starts.chain(config.cursors.iter().map(|it| (it.name.clone(), it.from.clone())));
        consumer.registry().starts.lock().extend(starts);
        self.monitor.iter().for_each(|monitor| monitor.watch(&consumer));
        let addresses = std::mem::take(&mut self.addresses);
        let mut server = match Server::start(&consumer).and_then(|it| addresses.serve(it)) {
            Ok(server) => Some(server),
            Err(error) => return Err(launch.abandon(error).await.into()),
        };
        let running = async {
            launch.launch_or(|| server = None).await?;
            self.apply(&consumer, config, aws).await?;
            consumer.stopped().await
        };
        let result = tokio::select! {
            result = running => result,
            () = stop => Ok(()),
        };
        let closed = match server {
            Some(server) => server.shutdown().await,
            None => Ok(()),
        };
        self.processors.shutdown().await;
        Ok(result.and(closed)?)
    }

    /// Creates the cursors, and starts the processors.
    async fn apply(&mut self, consumer: &Consumer, config: Config, aws: AwsSettings) -> Result<()> {
        for cursor in config.cursors {
            consumer.registry().declare(&cursor.name, cursor.from, cursor.when_full).await?;
        }
        let (status, reaper) = (consumer.status(), Arc::default());
        let unended = status.shards.iter().filter(|it| it.state != ShardState::Ended).count();
        let descriptors =
            descriptors::for_each_processor(self.descriptors, unended, config.processors.len());
        let opening = config.processors.into_iter().map(|mut processor| {
            if let HandlerConfig::Kcl(program, _) | HandlerConfig::Lambda(program, _) =
                &mut processor.handler
            {
                program.hidden = config.named.hidden_from(&processor.named);
            }
            let (consumer, reaper) = (consumer.clone(), Arc::clone(&reaper));
            Supervisor { processor, consumer, reaper, aws: aws.clone(), descriptors }.open()
        });
        // All cursors exist before any reads, so that none starts after records were deleted.
        self.processors.extend(futures_util::future::try_join_all(opening).await?);
        tracing::info!(stream = %status.stream_arn, shards = status.shards.len(), "running");
        Ok(())
    }
}

pub(crate) fn builder(settings: Settings) -> Outcome<ConsumerBuilder> {
    type Builder = ConsumerBuilder;
    fn set<T>(builder: Builder, value: Option<T>, set: fn(Builder, T) -> Builder) -> Builder {
        value.into_iter().fold(builder, set)
    }
    settings.consumer()?;
    let (kinesis, dynamo) = (reach::kinesis(&settings)?, reach::dynamo(&settings)?);
    let data_dir = settings.data_dir.ok_or("say where to keep the log with --data-dir")?;
    let mut builder = Builder::new(settings.stream, data_dir);
    (builder.aws, builder.leases.aws) = (kinesis, dynamo);
    builder = set(builder, settings.poll_interval.map(|it| it.0), Builder::poll_interval);
    builder = set(builder, settings.from.map(|it| it.0), Builder::start_from);
    builder = set(builder, settings.mode.map(|it| it.0), Builder::mode);
    builder = set(builder, settings.consumer_name, Builder::consumer_name);
    builder = set(builder, settings.consumer_arn, Builder::consumer_arn);
    builder = set(builder, settings.renew_after.map(|it| it.0), Builder::renew_after);
    builder = set(builder, settings.silence_timeout.map(|it| it.0), Builder::silence_timeout);
    builder = set(builder, settings.max_memory.map(|it| it.0), Builder::max_memory);
    builder = set(builder, settings.max_disk.map(|it| it.0), Builder::max_disk);
    builder = set(builder, settings.lease_table, Builder::lease_table);
    builder = set(builder, settings.lease_time.map(|it| it.0), Builder::lease_time);
    Ok(set(builder, settings.max_age.map(|it| it.0), Builder::max_age))
}
