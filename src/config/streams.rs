//! The `[streams.NAME]` tables, and what the configuration says of one stream.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;

use fanlog_storage::CursorName;

use super::Settings;
use super::declared::Declared;
use super::directories::Root;
use super::processor::ProcessorConfig;
use super::settings::StreamSettings;
use crate::outcome::Outcome;
use crate::settings::{Slot, Table};
use crate::{SeekTo, text};

/// The streams of a configuration that has tables for them. It is empty for any other.
#[derive(Clone, Debug, Default)]
pub(crate) struct StreamTables {
    /// The top-level `data_dir`.
    pub root: Option<Root>,
    tables: BTreeMap<String, StreamTable>,
}

#[derive(Clone, Debug)]
pub(crate) struct StreamTable {
    /// With the top-level settings for what it leaves unset, but for `data_dir`.
    pub settings: Settings,
    /// Its `lease_table` is the top-level one, and so only the start of its table's name.
    pub shares_lease_table: bool,
}

impl StreamTables {
    pub(super) fn new(typed: BTreeMap<String, StreamSettings>, top: &Settings) -> Outcome<Self> {
        let of_one_stream = ["stream", "consumer_arn"].into_iter().find(|key| top.is_set(key));
        if let Some(key) = of_one_stream.filter(|_| !typed.is_empty()) {
            let (flag, variable) = (key.replace('_', "-"), key.to_uppercase());
            return Err(format!(
                "the configuration has [streams.NAME] tables, so {key} goes in one of those, and \
                 not at the top, in --{flag} or in FANLOG_{variable}"
            )
            .into());
        }
        let layer = |(name, own): (String, StreamSettings)| {
            let table = StreamTable::new(&name, own, top.clone());
            (name, table)
        };
        let tables = BTreeMap::from_iter(typed.into_iter().map(layer));
        let root = top.stream.data_dir.clone().filter(|_| !tables.is_empty()).map(Root);
        Ok(Self { root, tables })
    }

    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    pub fn names(&self) -> Vec<String> {
        self.tables.keys().cloned().collect()
    }

    pub fn get(&self, name: &str) -> Option<&StreamTable> {
        self.tables.get(name)
    }

    /// Puts `settings` over those of a stream's table.
    pub fn overrule(&mut self, name: &str, settings: Settings) {
        if let Some(table) = self.tables.get_mut(name) {
            table.shares_lease_table &= settings.stream.lease_table.is_none();
            table.settings = settings.or(table.settings.clone());
        }
    }

    /// Fails for two tables of one stream, since its ARN would not say which of them is meant.
    pub(super) fn check_distinct(&self) -> Outcome {
        let mut seen = HashMap::new();
        for (name, StreamTable { settings: Settings { stream, .. }, .. }) in &self.tables {
            let is_arn = stream.name.as_ref().is_some_and(|it| it.starts_with("arn:"));
            let place = (!is_arn).then_some([&stream.region, &stream.profile, &stream.role_arn]);
            if let Some(other) =
                seen.insert((&stream.name, place, stream.endpoint_url.shown()), name)
            {
                let remedy = "keep one of them, since any number of readers can share it";
                return Err(
                    format!("streams {other} and {name} are the same stream; {remedy}").into()
                );
            }
        }
        Ok(())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&String, &StreamTable)> + Clone {
        self.tables.iter()
    }

    /// Where the stream's log is now, or will be made. It is `None` if no directory is given.
    pub fn dir_of(&self, name: &str) -> Outcome<Option<PathBuf>> {
        let own = self.get(name).and_then(|table| table.settings.stream.data_dir.clone());
        match (own, &self.root) {
            (None, Some(root)) => {
                let all = self.iter().map(|(name, table)| (name.as_str(), &table.settings.stream));
                root.find(name, &all.collect()).map(Some)
            }
            (own, _) => Ok(own),
        }
    }
}

impl StreamTable {
    fn new(name: &str, mut own: StreamSettings, mut top: Settings) -> Self {
        own.name.get_or_insert_with(|| name.into());
        top.stream.data_dir = None;
        // An external id is a secret that is agreed for one role.
        top.stream.external_id.take_if(|_| own.role_arn.is_some());
        top.stream.lease_external_id.take_if(|_| own.lease_role_arn.is_some());
        let shares_lease_table = own.lease_table.is_none() && top.stream.lease_table.is_some();
        Self {
            settings: Settings { stream: own, ..Settings::default() }.or(top),
            shares_lease_table,
        }
    }

    /// Whether a stream that runs with these settings could go on running with `other`'s.
    pub fn runs_as(&self, other: &Self) -> bool {
        let fields = self.settings.stream.fields().into_iter().zip(other.settings.stream.fields());
        let mut fields = fields.filter(|((declared, _), _)| declared.key != "from");
        self.shares_lease_table == other.shares_lease_table
            && fields.all(|((_, a), (_, b))| (a.shown(), a.secret()) == (b.shown(), b.secret()))
    }
}

/// The streams that a table's key `streams` stands for. There are none if no stream has a table.
pub(super) fn chosen(typed: Option<Vec<String>>, known: &[String]) -> Result<Vec<String>, String> {
    let typed = match (typed, known) {
        (None, [] | [_]) => return Ok(known.into()),
        (Some(_), []) => return Err("streams has no meaning without [streams.NAME] tables".into()),
        (typed, _) => BTreeSet::from_iter(typed.unwrap_or_default()),
    };
    match typed.iter().find(|name| !known.contains(name)) {
        None if typed.is_empty() => {
            Err(format!("say which streams it is for, as in streams = {:?}", &known[..1]))
        }
        None => Ok(typed.into_iter().collect()),
        Some(name) => {
            let hint = text::suggestion(name, known);
            Err(format!("streams has {name:?}, and there is no such [streams.NAME] table{hint}"))
        }
    }
}

/// All that the configuration says of one stream.
#[derive(Clone, Debug)]
pub(crate) struct StreamConfig {
    /// Its table's, if it has one.
    pub name: Option<String>,
    pub settings: Settings,
    pub processors: Vec<ProcessorConfig>,
    pub cursors: Vec<Declared>,
}

impl StreamConfig {
    /// Where it has new cursors start.
    pub fn starts(&self) -> BTreeMap<CursorName, SeekTo> {
        let processors = self.processors.iter();
        let processors = processors.filter_map(|it| Some((it.name.clone(), it.from.clone()?)));
        processors.chain(self.cursors.iter().map(|it| (it.name.clone(), it.from.clone()))).collect()
    }

    pub fn processor_names(&self) -> BTreeSet<CursorName> {
        self.processors.iter().map(|processor| processor.name.clone()).collect()
    }

    /// A message, with the stream's name if there can be others.
    pub fn about(&self, message: impl std::fmt::Display) -> String {
        match &self.name {
            Some(name) => format!("stream {name}: {message}"),
            None => message.to_string(),
        }
    }
}
