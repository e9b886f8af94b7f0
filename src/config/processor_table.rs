//! A `[processor.NAME]` table as it was typed, and checking it.

use std::collections::BTreeMap;
use std::path::Path;

use fanlog_storage::CursorName;

use super::declared;
use super::processor::ProcessorConfig;
use super::role::ProcessorRole;
use super::secrets::EnvRefs;
use super::values::AnyText;
use crate::handler::destination::Destination;
use crate::handler::kcl::settings::TIMEOUT_UNDER_KCL;
use crate::handler::kind::{CommonSettings, HandlerSettings};
use crate::handler::webhook::Endpoint;
use crate::handler::webhook::settings::endpoint;
use crate::net::load_roots;
use crate::processor::{OnExhausted, ProcessorOptions};
use crate::secret::{Secret, SecretUrl};
use crate::settings::values::{Choice, Size, TimeSpan, UserPath};
use crate::settings::{Mistake, Slot, Table, mistake, settings};
use crate::{Aggregates, Decode, Filter, OnGap, WhenFull, handler};

settings! {
    /// The keys that every processor has. [`ProcessorOptions::check`] has the ranges, since the
    /// library's builder takes the same values.
    pub(super) struct ProcessorSettings {
        streams: Vec<String>;
        role_arn: String;
        external_id: Secret;
        ca_file: UserPath;
        from: AnyText;
        from_shard: AnyText;
        max_batch_records: usize, default library().max_batch_records;
        max_batch_bytes: Size, default Size(library().max_batch_bytes as u64);
        batch_window: TimeSpan, default TimeSpan(library().batch_window);
        timeout: TimeSpan;
        first_backoff: TimeSpan, default TimeSpan(library().first_backoff);
        max_backoff: TimeSpan, default TimeSpan(library().max_backoff);
        max_attempts: u32;
        max_record_age: TimeSpan;
        bisect: bool, default library().bisect;
        on_exhausted: Choice<OnExhausted>, default Choice(library().on_exhausted);
        parallelism: usize, default library().parallelism;
        max_records_per_second: u32;
        filters: Vec<Filter>;
        decode: Choice<Decode>;
        max_decoded_bytes: Size;
        max_dead_letter_bytes: Size, default Size(library().max_dead_letter_bytes);
        dead_letter_url: SecretUrl;
        dead_letter_headers: BTreeMap<String, Secret>;
        dead_letter_destination: String;
        shutdown_grace: TimeSpan, default TimeSpan(library().shutdown_grace);
        aggregates: Choice<Aggregates>, default Choice(Aggregates::default());
        on_gap: Choice<OnGap>, default Choice(OnGap::default());
        when_full: Choice<WhenFull>, default Choice(WhenFull::default());
        unsynced: bool, default true;
    }
}

/// The library's defaults.
fn library() -> ProcessorOptions {
    ProcessorOptions::default()
}

impl ProcessorSettings {
    fn options(&self, usual: ProcessorOptions) -> ProcessorOptions {
        let bytes = |size: Size| usize::try_from(size.0).unwrap_or(usize::MAX);
        ProcessorOptions {
            max_batch_records: self.max_batch_records.unwrap_or(usual.max_batch_records),
            max_batch_bytes: self.max_batch_bytes.map_or(usual.max_batch_bytes, bytes),
            batch_window: self.batch_window.map_or(usual.batch_window, |it| it.0),
            timeout: self.timeout.map_or(usual.timeout, |it| it.0),
            first_backoff: self.first_backoff.map_or(usual.first_backoff, |it| it.0),
            max_backoff: self.max_backoff.map_or(usual.max_backoff, |it| it.0),
            max_attempts: self.max_attempts,
            max_record_age: self.max_record_age.map(|it| it.0),
            bisect: self.bisect.unwrap_or(usual.bisect),
            on_exhausted: self.on_exhausted.map_or(usual.on_exhausted, |it| it.0),
            parallelism: self.parallelism.unwrap_or(usual.parallelism),
            max_records_per_second: self.max_records_per_second,
            decode: self.decode.map(|it| it.0),
            max_decoded_bytes: self.max_decoded_bytes.map_or(usual.max_decoded_bytes, bytes),
            max_dead_letter_bytes: self
                .max_dead_letter_bytes
                .map_or(usual.max_dead_letter_bytes, |it| it.0),
            shutdown_grace: self.shutdown_grace.map_or(usual.shutdown_grace, |it| it.0),
            ..usual
        }
    }

    fn forward(&self, ca_pem: Option<&[u8]>) -> Result<Option<Endpoint>, Mistake> {
        let Some(url) = &self.dead_letter_url else { return Ok(None) };
        let keys = ["dead_letter_url", "dead_letter_headers"];
        let forward = endpoint(keys, url, self.dead_letter_headers.as_ref(), ca_pem)?;
        if forward.is_a_queue() {
            let why =
                "is an SQS queue's, which takes no plain POST; give it as dead_letter_destination";
            return Err(mistake("dead_letter_url", why));
        }
        Ok(Some(forward))
    }
}

/// One table as it was typed.
pub(super) struct ProcessorTable {
    pub common: ProcessorSettings,
    /// Each kind of handler, with those of the table's keys that it has.
    pub kinds: Vec<Box<dyn HandlerSettings>>,
    /// Whether it stands for KCL's properties.
    pub is_from_kcl: bool,
}

/// The key that chooses a kind.
fn key_of(kind: &dyn HandlerSettings) -> &'static str {
    kind.keys()[0]
}

/// As in "kcl, lambda or webhook".
fn one_of(mut keys: Vec<&str>) -> String {
    let last = keys.pop().unwrap_or_default();
    if keys.is_empty() { last.into() } else { format!("{} or {last}", keys.join(", ")) }
}

impl ProcessorTable {
    pub fn new() -> Self {
        Self { common: ProcessorSettings::default(), kinds: handler::kinds(), is_from_kcl: false }
    }

    /// Every key that a table can have.
    pub fn keys(&self) -> Vec<&'static str> {
        let mut keys = Vec::new();
        for key in self.kinds.iter().flat_map(|kind| kind.keys()).chain(self.common.keys()) {
            keys.extend((!keys.contains(&key)).then_some(key));
        }
        keys
    }

    /// Where a key's value goes. Several kinds can have the same key.
    pub fn slots(&mut self, key: &str) -> Vec<&mut dyn Slot> {
        let of_kinds = self.kinds.iter_mut().filter_map(|kind| kind.slot(key));
        of_kinds.chain(self.common.slot(key)).collect()
    }

    /// `dir` is the directory of the file that the table is in.
    pub fn check(self, name: CursorName, dir: &Path) -> Result<ProcessorConfig, Mistake> {
        let (common, kind) = (&self.common, self.kind()?);
        let timeout = self.is_from_kcl.then_some(TIMEOUT_UNDER_KCL).or(kind.default_timeout());
        let options = common.options(ProcessorOptions {
            timeout: timeout.unwrap_or(library().timeout),
            ..library()
        });
        let forwards = common.dead_letter_url.is_some() || common.dead_letter_destination.is_some();
        options.check(forwards).map_err(|(key, why)| mistake(key, why))?;
        let filters = common.filters.clone().unwrap_or_default();
        Filter::check_count(&filters).map_err(|error| ("filters", error.to_string()))?;
        let role =
            ProcessorRole::new(&name, common.role_arn.as_deref(), common.external_id.clone());
        let role = role.map_err(|why| mistake("role_arn", why))?;
        self.check_meanings(kind, &role)?;
        kind.check_ranges()?;

        let ca_pem =
            common.ca_file.as_ref().map(|file| read_certificates(file, dir)).transpose()?;
        let from = declared::start(common.from.as_ref(), common.from_shard.as_ref());
        let from = from.map_err(|why| mistake("from", format_args!("is not valid: {why}")))?;
        let handler = kind.check(&CommonSettings {
            options,
            has_timeout: common.timeout.is_some(),
            assumes_role: role.assumed().is_some(),
            ca_pem: ca_pem.as_deref(),
            dir,
            is_from_kcl: self.is_from_kcl,
        })?;
        let destination = common.dead_letter_destination.as_deref().map(Destination::new);
        let fields = kind.fields().into_iter().chain(common.fields());
        Ok(ProcessorConfig {
            name,
            streams: Vec::new(),
            env_refs: EnvRefs::default(),
            listed: fields.map(|(declared, slot)| (declared, slot.shown())).collect(),
            forward: common.forward(ca_pem.as_deref())?,
            ca_pem,
            handler,
            from,
            options,
            role,
            filters,
            destination: destination
                .transpose()
                .map_err(|why| mistake("dead_letter_destination", why))?,
            aggregates: common.aggregates.map(|it| it.0).unwrap_or_default(),
            on_gap: common.on_gap.map(|it| it.0).unwrap_or_default(),
            when_full: common.when_full.map(|it| it.0).unwrap_or_default(),
            unsynced: common.unsynced.unwrap_or(true),
        })
    }

    fn keys_of(&self, is_wanted: impl Fn(&dyn HandlerSettings) -> bool) -> Vec<&'static str> {
        self.kinds.iter().map(|kind| &**kind).filter(|kind| is_wanted(*kind)).map(key_of).collect()
    }

    /// The one kind of handler whose key is set.
    fn kind(&self) -> Result<&dyn HandlerSettings, Mistake> {
        let mut chosen =
            self.kinds.iter().map(|kind| &**kind).filter(|kind| kind.is_set(key_of(*kind)));
        match (chosen.next(), chosen.next()) {
            (Some(kind), None) => Ok(kind),
            (Some(one), Some(other)) => {
                Err(mistake(key_of(other), format_args!("and {} cannot both be set", key_of(one))))
            }
            (None, _) => {
                let mut keys = self.keys_of(|_| true);
                let first = keys.remove(0);
                Err(mistake(first, format_args!("or {} must be set", one_of(keys))))
            }
        }
    }

    /// Fails for a key that is set, and would have no effect.
    fn check_meanings(
        &self,
        kind: &dyn HandlerSettings,
        role: &ProcessorRole,
    ) -> Result<(), Mistake> {
        let without = |key, needed| {
            Err(mistake(key, format_args!("has no meaning without {}", one_of(needed))))
        };
        let is_stray = |key: &&str| !kind.is_set(key) && self.kinds.iter().any(|it| it.is_set(key));
        if let Some(key) = self.keys().into_iter().find(is_stray) {
            return without(key, self.keys_of(|other| other.keys().contains(&key)));
        }
        let common = &self.common;
        let needs = [
            (
                "role_arn",
                kind.calls_aws() || common.dead_letter_destination.is_some(),
                [self.keys_of(|it| it.calls_aws()), vec!["dead_letter_destination"]].concat(),
            ),
            ("external_id", role.assumed().is_some(), vec!["role_arn"]),
            (
                "ca_file",
                kind.has_url() || common.dead_letter_url.is_some(),
                [self.keys_of(|it| it.has_url()), vec!["dead_letter_url"]].concat(),
            ),
            ("max_decoded_bytes", common.decode.is_some(), vec!["decode"]),
            ("dead_letter_headers", common.dead_letter_url.is_some(), vec!["dead_letter_url"]),
        ];
        match needs.into_iter().find(|(key, has_meaning, _)| common.is_set(key) && !has_meaning) {
            Some((key, _, needed)) => without(key, needed),
            None => Ok(()),
        }
    }
}

fn read_certificates(file: &UserPath, dir: &Path) -> Result<Vec<u8>, Mistake> {
    let useless =
        |why: &dyn std::fmt::Display| mistake("ca_file", format_args!("is of no use: {why}"));
    let path = file.within(dir).map_err(|why| useless(&why))?;
    let pem = super::file::read_text(&path).map_err(|why| useless(&why))?;
    load_roots(Some(pem.clone().into()), None).map_err(|_| {
        mistake("ca_file", format_args!("{path:?} holds no certificates in PEM form"))
    })?;
    Ok(pem.into())
}
