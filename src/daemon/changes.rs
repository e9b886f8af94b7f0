//! Working out what a reload would do.

use std::collections::BTreeSet;

use fanlog_storage::CursorName;

use super::stream_set::StreamSet;
use super::stream_task::StreamTask;
use crate::Mode;
use crate::config::directories::is_same;
use crate::config::effective::{EffectiveConfig, Key, Origin, Section};
use crate::config::{Config, Settings};
use crate::host::reload::{Changed, Reload, Reloaded, RemovedStream, StreamsReloaded};
use crate::outcome::Outcome;
use crate::settings::Table;
use crate::text;

/// The step from one configuration to the next.
pub(super) struct Changes<'a> {
    /// The settings that the process was started with.
    pub first: &'a EffectiveConfig,
    pub last: &'a Config,
    pub new: &'a Config,
    pub request: &'a Reload,
}

impl Changes<'_> {
    /// Fails for what only a restart can do.
    pub fn describe(&self, streams: &StreamSet) -> Outcome<Reloaded> {
        let Self { last, new, request, .. } = self;
        let names = Vec::from_iter(new.processors.iter().map(|it| it.name.as_str()));
        if let Some(name) = request.restart.iter().find(|it| !names.contains(&it.as_str())) {
            let hint = text::suggestion(name.as_str(), names);
            return Err(format!("the configuration has no processor {name}{hint}").into());
        }
        // Only a start looks at KCL's checkpoints.
        if self.differences().contains(&Key::top("applicationName")) {
            return Err("another applicationName needs a restart".into());
        }
        if last.tables.is_empty() != new.tables.is_empty() {
            return Err("to begin or end using [streams.NAME] tables needs a restart".into());
        }
        if last.tables.root != new.tables.root {
            return Err("another data_dir needs a restart".into());
        }
        let [started, stopped, restarted] = self.of_processors(streams);
        Ok(Reloaded {
            changes: self.of_settings(),
            started,
            stopped,
            restarted,
            needs_restart: self.needs_restart(),
            streams: self.of_streams(streams),
            ..Reloaded::default()
        })
    }

    fn differences(&self) -> BTreeSet<&Key> {
        self.last.effective.differences(&self.new.effective)
    }

    /// The tables in which anything differs.
    pub fn sections(&self) -> BTreeSet<Section> {
        let asked = self.request.restart.iter().map(|it| Section::Processor(it.to_string()));
        self.differences().into_iter().map(|key| key.0.clone()).chain(asked).collect()
    }

    fn of_settings(&self) -> Vec<Changed> {
        let (last, new) = (&self.last.effective, &self.new.effective);
        // Of a processor that comes or goes, the defaults say nothing.
        let is_telling = |key: &&Key| {
            let entries = [last, new].map(|it| it.get(key));
            entries.iter().all(Option::is_some)
                || entries.iter().flatten().any(|it| it.origin != Origin::Default)
        };
        let telling = self.differences().into_iter().filter(is_telling);
        telling.map(|key| last.describe_change(new, key)).collect()
    }

    /// Those that start, stop and restart, on any stream.
    fn of_processors(&self, streams: &StreamSet) -> [Vec<CursorName>; 3] {
        let running = BTreeSet::from_iter(streams.iter().flat_map(|(_, task)| task.processors()));
        let wanted = BTreeSet::from_iter(self.new.processors.iter().map(|it| it.name.clone()));
        let sections = self.sections();
        let has_changed =
            |name: &&CursorName| sections.contains(&Section::Processor(name.to_string()));
        let restarted = wanted.intersection(&running).filter(has_changed).cloned().collect();
        [&wanted - &running, &running - &wanted, restarted].map(Vec::from_iter)
    }

    fn of_streams(&self, streams: &StreamSet) -> StreamsReloaded {
        let (last, new, mut changes) =
            (&self.last.tables, &self.new.tables, StreamsReloaded::default());
        for name in new.names() {
            match last.get(&name).zip(new.get(&name)) {
                None => changes.added.push(name),
                Some((last, new)) if !last.runs_as(new) => changes.restarted.push(name),
                Some(_) => {}
            }
        }
        // A stream that goes on under another name leaves nothing behind.
        let taken_over = Vec::from_iter(changes.added.iter().flat_map(|it| new.dir_of(it).ok()?));
        let is_left = |it: &RemovedStream| !taken_over.iter().any(|dir| is_same(dir, &it.data_dir));
        for (name, task) in streams.iter() {
            let removed = name.as_ref().filter(|name| new.get(name).is_none());
            changes.removed.extend(removed.map(|name| self.removed(name, task)).filter(is_left));
        }
        changes
    }

    fn removed(&self, name: &str, task: &StreamTask) -> RemovedStream {
        let settings = &task.plan().stream.settings.stream;
        let polls = settings.mode.is_some_and(|mode| mode.0 == Mode::Polling);
        RemovedStream {
            name: name.into(),
            data_dir: self.last.tables.dir_of(name).ok().flatten().unwrap_or_default(),
            is_billed: !polls && settings.consumer_arn.is_none(),
        }
    }

    fn needs_restart(&self) -> Vec<String> {
        let (first, new) = (self.first, &self.new.effective);
        let has_tls = [first, new].iter().all(|it| it.get(&Key::top("tls_cert_file")).is_some());
        let of_streams = Settings::default().stream.keys();
        let needs_restart = |Key(section, key): &&Key| match key.as_str() {
            _ if *section != Section::Top => false,
            // FANLOG_TOKEN, which is no setting.
            "token" => false,
            // A certificate can be replaced, but TLS cannot be turned on or off.
            "tls_cert_file" | "tls_key_file" if !has_tls => true,
            // Each stream that has a table is started again by itself.
            key if !self.new.tables.is_empty() && of_streams.contains(&key) => false,
            key => !Settings::reloads(key),
        };
        first.differences(new).into_iter().filter(needs_restart).map(Key::to_string).collect()
    }
}
