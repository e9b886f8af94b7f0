//! `fanlog run`: ingests, serves the HTTP API, and runs the configured processors.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;

use tokio::task::JoinSet;

use super::config::{Settings, Tables};
use super::kcl::takeover::Takeover;
use super::monitoring::Monitor;
use super::supervisor::Supervisor;
use super::values::Start;
use super::{Outcome, descriptors, kcl, logging};
use crate::server::Server;
use crate::{SeekTo, ShardState};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  fanlog run --stream orders --data-dir /var/lib/orders
  fanlog run --stream orders --data-dir ./orders --from '15m ago' --max-disk 2GiB
  fanlog run --config fanlog.toml
  fanlog run --kcl-properties app.properties --data-dir ./app")]
pub(super) struct Args {
    /// A TOML file with the processors, and any of these flags; a flag or a variable wins
    #[arg(long, env = "FANLOG_CONFIG", value_name = "FILE", value_parser = super::values::path())]
    config: Option<PathBuf>,
    /// The properties file of KCL's MultiLang daemon, whose handler is run as a processor
    #[arg(long, env = "FANLOG_KCL_PROPERTIES", value_name = "FILE", value_parser = super::values::path())]
    kcl_properties: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
}

impl Args {
    pub fn resolve(self) -> Outcome<(Settings, Tables)> {
        let file = self.config.as_deref().map(Settings::load).transpose()?;
        let (file, mut tables) = file.unwrap_or_default();
        let mut settings = self.settings.or(file);
        logging::start_for_daemon(settings.log_format.map(|it| it.0).unwrap_or_default());
        if let Some(path) = self.kcl_properties {
            let (mut properties, processor, application) = kcl::load(&path)?;
            let names = tables.processors.iter().map(|it| &it.name);
            if names.chain(tables.cursors.iter().map(|it| &it.name)).any(|it| *it == processor.name)
            {
                let name = processor.name;
                return Err(
                    format!("{path:?} and the configuration both define processor {name}").into()
                );
            }
            tables.processors.push(processor);
            tables.application = Some(application);
            if settings.consumer()?.is_some() {
                (properties.consumer_name, properties.consumer_arn) = (None, None);
            }
            settings = settings.or(properties);
        }
        tables.processors.iter().for_each(|processor| tables.named.add(&processor.named));
        tables.processors.iter_mut().for_each(|processor| processor.hide(&tables.named));
        Ok((settings, tables))
    }
}

/// Sets where the log and the cursor of a KCL application start, if there is one.
pub(super) async fn take_over(
    settings: &mut Settings,
    tables: &mut Tables,
) -> Outcome<Option<String>> {
    let Some(application) = &tables.application else { return Ok(None) };
    let takeover = kcl::takeover::plan(application, settings).await?;
    let words = takeover.to_string();
    let (log, cursor) = match takeover {
        Takeover::Done => (None, None),
        Takeover::Afresh(start) => (Some(start), None),
        Takeover::Beside(at) => (None, Some(at)),
        Takeover::From(positions, start) => (Some(start), Some(SeekTo::Positions(positions))),
    };
    settings.from = log.map(Start).or(settings.from);
    if let Some(it) = tables.processors.iter_mut().find(|it| it.name == application.cursor) {
        it.from = cursor;
    }
    Ok(Some(words))
}

pub(super) async fn run(args: Args, stop: impl Future<Output = ()>) -> Outcome {
    let (mut settings, mut tables) = args.resolve()?;
    let limit = descriptors::raise_limit();
    let listen = settings.listen(&tables)?;
    let monitor = settings.metrics_listen.map(Monitor::start).transpose()?;
    let mut stop = pin!(stop);
    let preparing = async {
        if let Some(how) = take_over(&mut settings, &mut tables).await? {
            tracing::info!("{how}");
        }
        Outcome::Ok(settings.builder()?.prepare().await?)
    };
    let launch = tokio::select! {
        launch = preparing => launch?,
        () = &mut stop => return Ok(()),
    };

    let (consumer, Tables { processors, cursors, .. }) = (launch.consumer.clone(), tables);
    let starts = processors.iter().filter_map(|it| Some((it.name.clone(), it.from.clone()?)));
    let starts = starts.chain(cursors.iter().map(|it| (it.name.clone(), it.from.clone())));
    consumer.registry().starts.lock().extend(starts);
    monitor.iter().for_each(|monitor| monitor.watch(&consumer));
    let mut server = match Server::start(&consumer) {
        Ok(server) => Some(server),
        Err(error) => return Err(launch.abandon(error).await.into()),
    };
    if let (Some(server), Some(listen)) = (&mut server, listen) {
        server.listen(listen);
    }
    // These stop by themselves when the consumer does, which waits for them.
    let mut tasks = JoinSet::new();
    let running = async {
        launch.launch_or(|| server = None).await?;
        for cursor in cursors {
            cursor.create(&consumer).await?;
        }
        let (status, reaper) = (consumer.status(), Arc::default());
        let unended = status.shards.iter().filter(|it| it.state != ShardState::Ended).count();
        let descriptors = descriptors::for_each_processor(limit, unended, processors.len());
        let opening = processors.into_iter().map(|processor| {
            let (consumer, reaper) = (consumer.clone(), Arc::clone(&reaper));
            Supervisor { processor, consumer, reaper, descriptors }.open()
        });
        // All cursors exist before any reads, so that none starts after records were deleted.
        tasks.extend(futures_util::future::try_join_all(opening).await?);
        tracing::info!(stream = %status.stream_arn, shards = status.shards.len(), "running");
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
    tasks.shutdown().await;
    Ok(result.and(closed)?)
}
