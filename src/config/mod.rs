//! What `fanlog run` is to do, as plain data that has been checked. Nothing here starts anything.

pub(crate) mod credentials;
pub(crate) mod declared;
pub(crate) mod directories;
mod document;
pub(crate) mod effective;
pub(crate) mod file;
pub(crate) mod kcl;
pub(crate) mod listener_auth;
pub(crate) mod processor;
mod processor_table;
pub(crate) mod role;
pub(crate) mod secrets;
mod settings;
mod streams;
pub(crate) mod values;

use std::collections::BTreeSet;
use std::path::PathBuf;

use declared::Declared;
use document::Document;
pub(crate) use document::{read_directories, read_settings};
use effective::{EffectiveConfig, Key, Origin, Section};
use kcl::Application;
use listener_auth::ListenerAuth;
use processor::ProcessorConfig;
use secrets::EnvRefs;
pub(crate) use settings::{LogFormat, Settings};
pub(crate) use streams::{StreamConfig, StreamTables};

use crate::Mode;
use crate::aws::Arn;
use crate::outcome::Outcome;
use crate::secret::HIDDEN;
use crate::settings::Table;

/// Where a configuration comes from, so that it can be read again.
#[derive(Clone, Debug)]
pub(crate) struct Sources {
    /// The flags and the variables, which win over the files.
    pub given: Settings,
    /// Which of those are flags.
    pub flags: BTreeSet<String>,
    pub file: Option<PathBuf>,
    pub kcl_properties: Option<PathBuf>,
}

#[derive(Debug)]
pub(crate) struct Config {
    /// The top-level ones.
    pub settings: Settings,
    pub tables: StreamTables,
    pub processors: Vec<ProcessorConfig>,
    pub cursors: Vec<Declared>,
    /// Not every command needs these, or can read their files.
    pub listener_auth: Result<ListenerAuth, String>,
    /// The variables that its tokens, its processors and its other secrets name.
    pub env_refs: EnvRefs,
    /// What `run` logs and `check` reports, though neither stops for it.
    pub warnings: Vec<String>,
    /// Set if KCL's properties gave one of the processors.
    pub application: Option<Application>,
    pub effective: EffectiveConfig,
}

impl Config {
    /// `start_logging` is called before anything is logged.
    pub fn load(sources: &Sources, start_logging: impl FnOnce(LogFormat)) -> Outcome<Self> {
        let document = sources.file.as_deref().map(Document::read).transpose()?;
        let Document {
            settings: of_file,
            streams,
            mut processors,
            cursors,
            access,
            env_refs,
            mut warnings,
            mut effective,
        } = document.unwrap_or_default();
        let mut settings = sources.given.clone().or(of_file.clone());
        start_logging(settings.host.log_format.map(|it| it.0).unwrap_or_default());

        let mut application = None;
        let tables = StreamTables::new(streams, &settings)?;
        tables.check_distinct()?;
        if let Some(path) = &sources.kcl_properties {
            if !tables.is_empty() {
                return Err("KCL's properties are for one stream, and the configuration has \
                    [streams.NAME] tables; give the handler a [processor.NAME] table with kcl"
                    .into());
            }
            let (properties, processor, found) = kcl::load(path)?;
            let (name, names) = (&processor.name, processors.iter().map(|it| &it.name));
            if names.chain(cursors.iter().map(|it| &it.name)).any(|it| it == name) {
                return Err(
                    format!("{path:?} and the configuration both define processor {name}").into()
                );
            }
            processor.list(&mut effective, Origin::KclProperties);
            effective.add(Key::top("applicationName"), name.as_str(), Origin::KclProperties);
            let (key, identities) = (
                Key::top("AwsCredentialsProvider"),
                [&properties.identity, &properties.lease_identity],
            );
            if identities.iter().any(|it| it.is_some()) {
                effective.add(key.clone(), HIDDEN, Origin::KclProperties);
                effective.tie(&key, identities);
            }
            processors.push(processor);
            (application, settings) = (Some(found), settings.or(properties));
        }

        for (declared, slot) in settings.fields() {
            let key = declared.key;
            let (value, origin) = match slot.shown() {
                None => ((declared.default)(), Origin::Default),
                value if sources.flags.contains(key) => (value, Origin::Flag),
                value if sources.given.is_set(key) => (value, Origin::Variable),
                value if of_file.is_set(key) => (value, Origin::File),
                value => (value, Origin::KclProperties),
            };
            value.inspect(|value| effective.add(Key::top(key), value, origin));
            // A secret is listed in its hidden form, and a reload must see a change all the same.
            effective.tie(&Key::top(key), slot.secret());
        }
        // A processor's cursor is free for a moment when it starts.
        let reserve = |listener_auth: ListenerAuth| ListenerAuth {
            access: (processors.iter())
                .fold(listener_auth.access, |access, it| access.reserve(&it.name, &it.streams)),
            ..listener_auth
        };
        let listener_auth = ListenerAuth::read(&settings, access, &mut effective, &mut warnings)
            .map(reserve)
            .map_err(|error| error.to_string());
        Ok(Self {
            settings,
            tables,
            processors,
            cursors,
            listener_auth,
            env_refs,
            warnings,
            application,
            effective,
        })
    }

    /// What it says of each stream. There is one at least.
    pub fn streams(&self) -> Vec<StreamConfig> {
        let stream = |name: Option<&String>, settings: &Settings| {
            let has = |streams: &[String]| name.is_none_or(|name| streams.contains(name));
            StreamConfig {
                name: name.cloned(),
                settings: settings.clone(),
                processors: self.processors.iter().filter(|it| has(&it.streams)).cloned().collect(),
                cursors: self.cursors.iter().filter(|it| has(&it.streams)).cloned().collect(),
            }
        };
        match self.tables.is_empty() {
            true => vec![stream(None, &self.settings)],
            false => {
                self.tables.iter().map(|(name, it)| stream(Some(name), &it.settings)).collect()
            }
        }
    }

    /// Each of a stream's settings that was given and has no effect, and why. A default for several
    /// streams need not apply to each.
    pub fn ignored(&self, stream: &StreamConfig, facts: &Facts<'_>) -> Vec<(Key, &'static str)> {
        let (own, settings) =
            (stream.name.clone().map_or(Section::Top, Section::Stream), &stream.settings.stream);
        let polls = settings.mode.is_some_and(|mode| mode.0 == Mode::Polling);
        let is_taken_over = |it: &Application| !(facts.has_cursor)(it.cursor.as_str());
        let arn = settings.name.as_deref().filter(|it| it.starts_with("arn:"));
        let in_arn = arn.map(|it| Arn::of(it).region);
        let why = |Key(section, key): &Key| match (section, key.as_str()) {
            (Section::Processor(name) | Section::Cursor(name), "from")
                if (facts.has_cursor)(name) =>
            {
                Some("the cursor exists; `fanlog cursor seek` moves it")
            }
            _ if *section != own => None,
            (_, "from")
                if !facts.is_new && !self.application.as_ref().is_some_and(is_taken_over) =>
            {
                Some(
                    "the directory or its fleet has a start already; `fanlog cursor seek` moves a cursor",
                )
            }
            (_, "poll_interval") if !polls => Some("the mode is fan-out"),
            (_, "consumer_name" | "consumer_arn" | "renew_after") if polls => {
                Some("the mode is polling")
            }
            (_, "region") if in_arn.is_some() && in_arn != settings.region.as_deref() => {
                Some("the stream's ARN has another")
            }
            // KCL's table is reached with the others.
            (_, key)
                if key.starts_with("lease_")
                    && !facts.has_table
                    && (self.application.is_none() || key == "lease_time") =>
            {
                Some("there is no lease table")
            }
            _ => None,
        };
        let given = self
            .effective
            .entries()
            .filter(|(_, it)| !matches!(it.origin, Origin::Default | Origin::KclProperties));
        given.filter_map(|(key, _)| Some((key.clone(), why(key)?))).collect()
    }
}

/// What a configuration meets.
pub(crate) struct Facts<'a> {
    /// Neither the directory nor a fleet has a start.
    pub is_new: bool,
    pub has_table: bool,
    pub has_cursor: &'a dyn Fn(&str) -> bool,
}
