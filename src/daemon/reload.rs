//! Reading the configuration again, and applying what differs.
//!
//! 1. All that can be wrong with it is found before any processor is stopped or token replaced.
//! 2. A processor whose settings are the same is not touched, and neither is ingest.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use fanlog_storage::CursorName;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::processor_set::ProcessorSet;
use crate::config::effective::{EffectiveConfig, Key, Origin, Section};
use crate::config::listener_auth::ListenerAuth;
use crate::config::{Config, Settings, Sources};
use crate::host::reload::{Reload, Reloaded};
use crate::outcome::Outcome;
use crate::server::ReloadHandle;
use crate::{Configuration, Consumer, Error, Trouble, text};

/// How long the answer waits for processors to finish their calls, and for the next to start.
const PATIENCE: Duration = Duration::from_secs(15);

pub(super) struct Reloader {
    consumer: Consumer,
    sources: Sources,
    reload_handles: Vec<(SocketAddr, ReloadHandle)>,
    /// The settings at the start, and at the last reload.
    first: EffectiveConfig,
    last: EffectiveConfig,
    status: Configuration,
}

impl Reloader {
    pub fn new(
        consumer: Consumer,
        sources: Sources,
        reload_handles: Vec<(SocketAddr, ReloadHandle)>,
        config: &Config,
    ) -> Self {
        let status =
            Configuration { loaded: SystemTime::now(), trouble: None, needs_restart: Vec::new() };
        consumer.host().set_configuration(status.clone());
        let (first, last) = (config.effective.clone(), config.effective.clone());
        Self { consumer, sources, reload_handles, first, last, status }
    }

    pub async fn reload(
        &mut self,
        request: &Reload,
        processor_set: &mut ProcessorSet,
    ) -> crate::Result<Reloaded> {
        if !request.stop.is_empty() {
            return Ok(self.stop(request, processor_set).await);
        }
        let result = self.try_reload(request, processor_set).await;
        if !request.dry_run {
            if let Err(error) = &result {
                tracing::error!("a reload was refused, and changed nothing: {error}");
                self.status.trouble = Some(Trouble::new(error.to_string()));
            }
            self.consumer.host().set_configuration(self.status.clone());
        }
        result.map_err(Error::invalid)
    }

    /// The next reload starts them again, if it has them.
    async fn stop(&mut self, request: &Reload, processor_set: &ProcessorSet) -> Reloaded {
        let running = processor_set.names();
        let stopped = request.stop.iter().filter(|name| running.contains(*name)).cloned();
        let reloaded = Reloaded { stopped: stopped.collect(), ..Reloaded::default() };
        if request.dry_run {
            return reloaded;
        }
        let mut waits = Vec::new();
        for name in &reloaded.stopped {
            tracing::info!(processor = %name, "stopping a processor until the next reload");
            self.consumer.registry().table.unreserve(name);
            waits.push((name.clone(), processor_set.stop(name)));
        }
        self.finish(reloaded, waits).await
    }

    async fn try_reload(
        &mut self,
        request: &Reload,
        processor_set: &mut ProcessorSet,
    ) -> Outcome<Reloaded> {
        let sources = self.sources.clone();
        let config = tokio::task::spawn_blocking(move || Config::load(&sources, drop)).await??;
        let reloaded = self.plan(&config, request, &processor_set.names())?;
        self.check(&config).await?;
        if request.dry_run {
            return Ok(reloaded);
        }
        self.declare(&config).await?;
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));

        super::consumer::note_cursors(&self.consumer, &config);
        processor_set.prepare(&config.env_refs, config.processors.len());
        let Config { processors, listener_auth, effective, .. } = config;
        let ListenerAuth { access, certificate } = listener_auth?;
        for (_, handle) in &self.reload_handles {
            handle.set_access(access.clone());
            certificate.iter().for_each(|it| handle.set_certificate(it.clone()));
        }
        let mut waits = Vec::from_iter(
            reloaded.stopped.iter().map(|name| (name.clone(), processor_set.stop(name))),
        );
        let is_due = |name: &CursorName| {
            reloaded.started.contains(name) || reloaded.restarted.contains(name)
        };
        waits.extend(
            processors
                .into_iter()
                .filter(|it| is_due(&it.name))
                .map(|it| (it.name.clone(), processor_set.replace(it))),
        );

        let Reloaded { changes, started, stopped, restarted, needs_restart, .. } = &reloaded;
        let [started, stopped, restarted] = [started, stopped, restarted]
            .map(|it| Vec::from_iter(it.iter().map(CursorName::as_str)).join(" "));
        tracing::info!(changes = changes.len(), started, stopped, restarted, "reloaded");
        if !needs_restart.is_empty() {
            tracing::warn!(
                "these settings take effect only at a restart: {}",
                needs_restart.join(", ")
            );
        }
        self.last = effective;
        self.status = Configuration {
            loaded: SystemTime::now(),
            trouble: None,
            needs_restart: needs_restart.clone(),
        };

        Ok(self.finish(reloaded, waits).await)
    }

    /// Waits for each of these processors to stop, and for any successor to start.
    async fn finish(
        &self,
        mut reloaded: Reloaded,
        waits: Vec<(CursorName, CancellationToken)>,
    ) -> Reloaded {
        let deadline = Instant::now() + PATIENCE;
        for (name, stopped) in waits {
            if timeout_at(deadline, stopped.cancelled()).await.is_err() {
                reloaded.finishing.push(name);
            } else if !reloaded.stopped.contains(&name) {
                let failure = self.consumer.processors().until_running(&name, deadline).await;
                if let Some(Trouble { reason, .. }) = failure {
                    reloaded.failures.push(format!("processor {name} has not started: {reason}"));
                }
            }
        }
        Reloaded { applied: true, ..reloaded }
    }

    fn plan(
        &self,
        config: &Config,
        request: &Reload,
        running: &BTreeSet<CursorName>,
    ) -> Outcome<Reloaded> {
        let (new, after, differences) =
            (&config.effective, config.processor_names(), self.last.differences(&config.effective));
        if let Some(name) = request.restart.iter().find(|it| !after.contains(*it)) {
            let hint = text::suggestion(name.as_str(), after.iter().map(CursorName::as_str));
            return Err(format!("the configuration has no processor {name}{hint}").into());
        }
        // Only a start looks at KCL's checkpoints.
        if differences.contains(&Key::top("applicationName")) {
            return Err("another applicationName needs a restart".into());
        }
        let has_changed = |name: &&CursorName| {
            request.restart.contains(name)
                || differences.iter().any(|key| key.0 == Section::Processor(name.to_string()))
        };
        let has_tls =
            [&self.first, new].iter().all(|it| it.get(&Key::top("tls_cert_file")).is_some());
        let needs_restart = |Key(section, key): &&Key| match key.as_str() {
            _ if *section != Section::Top => false,
            // FANLOG_TOKEN, which is no setting.
            "token" => false,
            // A certificate can be replaced, but TLS cannot be turned on or off.
            "tls_cert_file" | "tls_key_file" if !has_tls => true,
            key => !Settings::reloads(key),
        };
        // Of a processor that comes or goes, the defaults say nothing.
        let is_telling = |key: &&&Key| {
            let entries = [&self.last, new].map(|it| it.get(key));
            entries.iter().all(Option::is_some)
                || entries.iter().flatten().any(|it| it.origin != Origin::Default)
        };
        Ok(Reloaded {
            changes: differences
                .iter()
                .filter(is_telling)
                .map(|key| self.last.describe_change(new, key))
                .collect(),
            started: after.difference(running).cloned().collect(),
            stopped: running.difference(&after).cloned().collect(),
            restarted: after.intersection(running).filter(has_changed).cloned().collect(),
            needs_restart: self
                .first
                .differences(new)
                .into_iter()
                .filter(needs_restart)
                .map(Key::to_string)
                .collect(),
            ..Reloaded::default()
        })
    }

    /// Fails for what a start would fail for, so that the next one does not.
    async fn check(&self, config: &Config) -> Outcome {
        super::consumer::builder(config.settings.clone())?.check()?;
        let (settings, listener_auth) =
            (&config.settings, config.listener_auth.as_ref().map_err(String::clone)?);
        let wanted =
            settings.host.listen.into_iter().chain(settings.host.kinesis_listen).map(|it| it.0);
        if wanted.clone().next().is_some() {
            wanted
                .chain(self.reload_handles.iter().map(|it| it.0))
                .try_for_each(|it| listener_auth.access.check(it))?;
        }
        super::renames::check(&self.consumer, config).await?;
        for (name, from) in config.starts() {
            let registry = self.consumer.registry();
            if !registry.has(&name) && !registry.store()?.has(&name).await? {
                let plan = self.consumer.plan_seek(name.as_str(), from).await;
                plan.map_err(|error| error.context(format_args!("cannot create cursor {name}")))?;
            }
        }
        Ok(())
    }

    async fn declare(&self, config: &Config) -> Outcome {
        let (registry, differences) =
            (self.consumer.registry(), self.last.differences(&config.effective));
        for cursor in &config.cursors {
            if differences.iter().any(|key| key.0 == Section::Cursor(cursor.name.to_string())) {
                registry.declare(&cursor.name, cursor.from.clone(), cursor.when_full).await?;
            }
        }
        Ok(())
    }
}
