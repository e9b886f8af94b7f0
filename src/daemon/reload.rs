//! Reading the configuration again, and applying what differs.
//!
//! 1. All that can be wrong with it is found before any processor is stopped or token replaced.
//! 2. A processor whose settings are the same is not touched, and neither is a stream.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fanlog_storage::CursorName;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::changes::Changes;
use super::plan::Plan;
use super::processor_set::Replaced;
use super::stream_set::StreamSet;
use super::stream_task::declare;
use crate::config::declared::Declared;
use crate::config::effective::{EffectiveConfig, Section};
use crate::config::listener_auth::ListenerAuth;
use crate::config::{Config, Sources, StreamConfig};
use crate::host::reload::{Reload, Reloaded};
use crate::outcome::Outcome;
use crate::reader::Phase;
use crate::server::ReloadHandle;
use crate::{Configuration, Consumer, Error, Host, Trouble};

/// How long the answer waits for processors to finish their calls, and for the next to start.
const PATIENCE: Duration = Duration::from_secs(15);

pub(super) struct Reloader {
    host: Host,
    sources: Sources,
    reload_handles: Vec<(SocketAddr, ReloadHandle)>,
    /// The settings at the start.
    first: EffectiveConfig,
    last: Arc<Config>,
    status: Configuration,
}

/// What a reload has set going.
#[derive(Default)]
struct Pending {
    processors: Vec<Replaced>,
    removed_streams: Vec<CancellationToken>,
}

impl Reloader {
    pub fn new(
        host: Host,
        sources: Sources,
        reload_handles: Vec<(SocketAddr, ReloadHandle)>,
        config: Arc<Config>,
    ) -> Self {
        let status =
            Configuration { loaded: SystemTime::now(), trouble: None, needs_restart: Vec::new() };
        host.set_configuration(status.clone());
        Self {
            host,
            sources,
            reload_handles,
            first: config.effective.clone(),
            last: config,
            status,
        }
    }

    pub async fn reload(
        &mut self,
        request: &Reload,
        streams: &mut StreamSet,
    ) -> crate::Result<Reloaded> {
        if !request.stop.is_empty() {
            return Ok(stop_processors(request, streams).await);
        }
        let result = self.try_reload(request, streams).await;
        if !request.dry_run {
            if let Err(error) = &result {
                tracing::error!("a reload was refused, and changed nothing: {error}");
                self.status.trouble = Some(Trouble::new(error.to_string()));
            }
            self.host.set_configuration(self.status.clone());
        }
        result.map_err(Error::invalid)
    }

    async fn try_reload(&mut self, request: &Reload, streams: &mut StreamSet) -> Outcome<Reloaded> {
        let sources = self.sources.clone();
        let mut new = tokio::task::spawn_blocking(move || Config::load(&sources, drop)).await??;
        let changes = Changes { first: &self.first, last: &self.last, new: &new, request };
        let (reloaded, changed) = (changes.describe(streams)?, changes.sections());
        self.check(&new, streams).await?;
        if request.dry_run {
            return Ok(reloaded);
        }
        for (consumer, stream) in running(&new, streams) {
            let has_changed =
                |it: &&Declared| changed.contains(&Section::Cursor(it.name.to_string()));
            declare(&consumer, Vec::from_iter(stream.cursors.iter().filter(has_changed))).await?;
        }
        new.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));

        let ListenerAuth { access, certificate } =
            new.listener_auth.as_ref().map_err(String::clone)?;
        for (_, handle) in &self.reload_handles {
            handle.set_access(access.clone());
            certificate.iter().for_each(|it| handle.set_certificate(it.clone()));
        }
        self.keep_handlers(&mut new, &changed);
        self.last = new.into();
        let pending = self.apply(&reloaded, streams);
        log(&reloaded);
        self.status = Configuration {
            loaded: SystemTime::now(),
            trouble: None,
            needs_restart: reloaded.needs_restart.clone(),
        };
        Ok(finish(reloaded, pending, streams).await)
    }

    /// A processor that has not changed keeps its handler, which is how its streams know that.
    fn keep_handlers(&self, new: &mut Config, changed: &BTreeSet<Section>) {
        for processor in &mut new.processors {
            let old = self.last.processors.iter().find(|old| old.name == processor.name);
            let is_same = !changed.contains(&Section::Processor(processor.name.to_string()));
            if let Some(old) = old.filter(|_| is_same) {
                processor.handler = old.handler.clone();
            }
        }
    }

    fn apply(&self, reloaded: &Reloaded, streams: &mut StreamSet) -> Pending {
        let (mut pending, mut starting) = (Pending::default(), Vec::new());
        let running = Vec::from_iter(streams.iter().flat_map(|(name, _)| name.clone()));
        for name in running.into_iter().filter(|name| self.last.tables.get(name).is_none()) {
            pending.removed_streams.extend(streams.stop(&Some(name)));
        }
        for plan in Plan::all(&self.last) {
            let name = &plan.stream.name;
            let restarts = name.as_ref().is_some_and(|it| reloaded.streams.restarted.contains(it));
            match streams.get(name).filter(|_| !restarts) {
                Some(task) => pending.processors.extend(task.follow(plan)),
                None => starting.push(plan),
            }
        }
        streams.start(starting);
        pending
    }

    /// Fails for what a start would fail for, so that the next one does not.
    async fn check(&self, config: &Config, streams: &StreamSet) -> Outcome {
        super::consumer::check_settings(config)?;
        let names = config.tables.names();
        self.host.check_room(names.len())?;
        let mut added = names.iter().filter(|name| self.last.tables.get(name).is_none());
        added.try_for_each(|name| config.tables.dir_of(name).map(drop))?;
        let (settings, listener_auth) =
            (&config.settings, config.listener_auth.as_ref().map_err(String::clone)?);
        let wanted =
            settings.host.listen.into_iter().chain(settings.host.kinesis_listen).map(|it| it.0);
        if wanted.clone().next().is_some() {
            wanted
                .chain(self.reload_handles.iter().map(|it| it.0))
                .try_for_each(|it| listener_auth.access.check(it))?;
        }
        for (consumer, stream) in running(config, streams) {
            check_cursors(&consumer, &stream).await.map_err(|error| stream.about(error))?;
        }
        Ok(())
    }
}

/// Those of the configuration's streams that are being read. Each other one is checked when it starts.
fn running(config: &Config, streams: &StreamSet) -> Vec<(Consumer, StreamConfig)> {
    let with_consumer = |stream: StreamConfig| {
        let consumer = streams.get(&stream.name)?.consumer()?;
        matches!(consumer.registry().phase(), Phase::Running).then_some((consumer, stream))
    };
    config.streams().into_iter().filter_map(with_consumer).collect()
}

async fn check_cursors(consumer: &Consumer, stream: &StreamConfig) -> crate::Result<()> {
    super::renames::check(consumer, stream).await?;
    for (name, from) in stream.starts() {
        let registry = consumer.registry();
        if !registry.has(&name) && !registry.store()?.has(&name).await? {
            let plan = consumer.plan_seek(name.as_str(), from).await;
            plan.map_err(|error| error.context(format_args!("cannot create cursor {name}")))?;
        }
    }
    Ok(())
}

/// The next reload starts them again, if it has them.
async fn stop_processors(request: &Reload, streams: &StreamSet) -> Reloaded {
    let (mut stopped, mut pending) = (BTreeSet::new(), Pending::default());
    let is_meant = |name: &Option<String>| {
        name.as_ref().zip(request.stream.as_ref()).is_none_or(|(name, meant)| name == meant)
    };
    for (_, task) in streams.iter().filter(|(name, _)| is_meant(name)) {
        for name in task.processors().into_iter().filter(|it| request.stop.contains(it)) {
            if !request.dry_run {
                let stream = request.stream.as_deref();
                tracing::info!(processor = %name, stream, "stopping a processor until the next reload");
                pending.processors.extend(task.stop_processor(&name));
            }
            stopped.insert(name);
        }
    }
    let reloaded = Reloaded { stopped: stopped.into_iter().collect(), ..Reloaded::default() };
    if request.dry_run { reloaded } else { finish(reloaded, pending, streams).await }
}

fn log(Reloaded { changes, started, stopped, restarted, needs_restart, streams, .. }: &Reloaded) {
    let [started, stopped, restarted] = [started, stopped, restarted]
        .map(|it| Vec::from_iter(it.iter().map(CursorName::as_str)).join(" "));
    tracing::info!(changes = changes.len(), started, stopped, restarted, "reloaded");
    for removed in &streams.removed {
        tracing::warn!(
            stream = removed.name,
            "the stream is no longer read: {}",
            removed.leftovers()
        );
    }
    if !needs_restart.is_empty() {
        tracing::warn!(
            "these settings take effect only at a restart: {}",
            needs_restart.join(", ")
        );
    }
}

/// Waits for what is stopping to stop, and for what is starting to start.
async fn finish(mut reloaded: Reloaded, pending: Pending, streams: &StreamSet) -> Reloaded {
    let deadline = Instant::now() + PATIENCE;
    for Replaced { consumer, name, ended, has_successor } in pending.processors {
        if let Some(ended) = ended
            && timeout_at(deadline, ended.cancelled()).await.is_err()
        {
            reloaded.finishing.extend((!reloaded.finishing.contains(&name)).then_some(name));
        } else if has_successor
            && let Some(Trouble { reason, .. }) =
                consumer.processors().until_running(&name, deadline).await
        {
            let on = consumer.host().is_shared().then(|| format!(" on {}", consumer.name()));
            let on = on.unwrap_or_default();
            reloaded.failures.push(format!("processor {name} has not started{on}: {reason}"));
        }
    }
    for ended in pending.removed_streams {
        let _ = timeout_at(deadline, ended.cancelled()).await;
    }
    for name in reloaded.streams.added.iter().chain(&reloaded.streams.restarted) {
        let Some(task) = streams.get(&Some(name.clone())) else { continue };
        let still_starting = |_| Err("it is still starting".into());
        if let Err(why) =
            timeout_at(deadline, task.until_tried()).await.unwrap_or_else(still_starting)
        {
            reloaded.failures.push(format!("stream {name} has not started: {why}"));
        }
    }
    Reloaded { applied: true, ..reloaded }
}
