//! The `[processor.NAME]` tables of the configuration: as typed and as checked.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fanlog_storage::CursorName;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use serde::Deserialize;

use super::declared;
use super::secrets::Named;
use super::values::{Choice, Size, TimeSpan, UserPath, typed};
use crate::handler::kcl::Program;
use crate::handler::webhook::Endpoint;
use crate::net::load_roots;
use crate::processor::{OnExhausted, Rules};
use crate::{Aggregates, Decode, OnGap, SeekTo, WhenFull};

/// One table as it was typed.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ProcessorTable {
    pub kcl: Option<Vec<String>>,
    env: BTreeMap<String, String>,
    webhook: Option<String>,
    headers: BTreeMap<String, String>,
    ca_file: Option<UserPath>,
    #[serde(deserialize_with = "typed")]
    from: Option<String>,
    #[serde(deserialize_with = "typed")]
    from_shard: Option<String>,
    pub max_batch_records: Option<usize>,
    #[serde(deserialize_with = "typed")]
    max_batch_bytes: Option<Size>,
    #[serde(deserialize_with = "typed")]
    batch_window: Option<TimeSpan>,
    #[serde(deserialize_with = "typed")]
    pub timeout: Option<TimeSpan>,
    #[serde(deserialize_with = "typed")]
    first_backoff: Option<TimeSpan>,
    #[serde(deserialize_with = "typed")]
    max_backoff: Option<TimeSpan>,
    max_attempts: Option<u32>,
    #[serde(deserialize_with = "typed")]
    max_record_age: Option<TimeSpan>,
    bisect: bool,
    #[serde(deserialize_with = "typed")]
    on_exhausted: Option<Choice<OnExhausted>>,
    parallelism: Option<usize>,
    max_records_per_second: Option<u32>,
    #[serde(deserialize_with = "typed")]
    decode: Option<Choice<Decode>>,
    #[serde(deserialize_with = "typed")]
    max_decoded_bytes: Option<Size>,
    #[serde(deserialize_with = "typed")]
    max_dead_letter_bytes: Option<Size>,
    dead_letter_url: Option<String>,
    dead_letter_headers: BTreeMap<String, String>,
    #[serde(deserialize_with = "typed")]
    pub shutdown_grace: Option<TimeSpan>,
    #[serde(deserialize_with = "typed")]
    aggregates: Option<Choice<Aggregates>>,
    #[serde(deserialize_with = "typed")]
    on_gap: Option<Choice<OnGap>>,
    #[serde(deserialize_with = "typed")]
    when_full: Option<Choice<WhenFull>>,
    unsynced: Option<bool>,
    #[serde(deserialize_with = "typed")]
    pub empty_calls: Option<TimeSpan>,
    /// Its child runs where fanlog was started, and by default has no timeout.
    #[serde(skip)]
    pub as_under_kcl: bool,
}

/// The key that is wrong, and a sentence about it that starts with the key's name.
pub(crate) type Mistake = (&'static str, String);

fn mistake(key: &'static str, why: impl std::fmt::Display) -> Mistake {
    (key, format!("{key} {why}"))
}

/// A processor whose settings are right.
#[derive(Debug)]
pub(crate) struct ProcessorConfig {
    pub name: CursorName,
    /// The variables that its settings name.
    pub named: Named,
    pub handler: HandlerConfig,
    pub from: Option<SeekTo>,
    pub rules: Rules,
    pub forward: Option<Endpoint>,
    pub aggregates: Aggregates,
    pub on_gap: OnGap,
    pub when_full: WhenFull,
    pub unsynced: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum HandlerConfig {
    Kcl(Program),
    Webhook(Endpoint),
}

impl ProcessorTable {
    /// `dir` is the directory of the file that the table is in.
    pub fn check(self, name: CursorName, dir: &Path) -> Result<ProcessorConfig, Mistake> {
        let rules = self.rules();
        rules.check(self.dead_letter_url.is_some()).map_err(|(key, why)| mistake(key, why))?;
        let has_url = self.webhook.is_some() || self.dead_letter_url.is_some();
        let needs = [
            ("env", !self.env.is_empty(), self.kcl.is_some(), "kcl"),
            ("empty_calls", self.empty_calls.is_some(), self.kcl.is_some(), "kcl"),
            ("headers", !self.headers.is_empty(), self.webhook.is_some(), "webhook"),
            ("ca_file", self.ca_file.is_some(), has_url, "webhook or dead_letter_url"),
            (
                "max_decoded_bytes",
                self.max_decoded_bytes.is_some(),
                self.decode.is_some(),
                "decode",
            ),
            (
                "dead_letter_headers",
                !self.dead_letter_headers.is_empty(),
                self.dead_letter_url.is_some(),
                "dead_letter_url",
            ),
        ];
        if let Some((key, .., other)) = needs.iter().find(|(_, is_set, has, _)| *is_set && !has) {
            return Err(mistake(key, format_args!("has no meaning without {other}")));
        }

        let ca_pem = self.ca_file.as_ref().map(|file| read_certificates(file, dir)).transpose()?;
        let from = declared::start(self.from.as_deref(), self.from_shard.as_deref());
        let from = from.map_err(|why| mistake("from", format_args!("is not valid: {why}")))?;
        let mut named = Named::default();
        let env = read_env(&self.env, &mut named).map_err(|why| mistake("env", why))?;
        let mut endpoint = |[url_key, headers_key]: [&'static str; 2], url: &str, headers| {
            let headers =
                read_headers(headers, &mut named).map_err(|why| mistake(headers_key, why))?;
            let url = named.expand(url).map_err(|why| mistake(url_key, why))?;
            Endpoint::new(&url, headers, ca_pem.clone()).map_err(|why| mistake(url_key, why))
        };
        let handler = match (&self.kcl, &self.webhook) {
            (None, None) => return Err(mistake("kcl", "or webhook must be set")),
            (Some(_), Some(_)) => return Err(mistake("webhook", "and kcl cannot both be set")),
            (Some(_), None) if rules.parallelism > 1 => {
                return Err(mistake(
                    "parallelism",
                    "must be 1 with kcl, where one child has a shard",
                ));
            }
            (Some(words), None) => HandlerConfig::Kcl(self.program(words, env, dir)?),
            (None, Some(url)) => {
                HandlerConfig::Webhook(endpoint(["webhook", "headers"], url, &self.headers)?)
            }
        };
        let forward = self.dead_letter_url.as_ref().map(|url| {
            endpoint(["dead_letter_url", "dead_letter_headers"], url, &self.dead_letter_headers)
        });
        Ok(ProcessorConfig {
            name,
            named,
            handler,
            from,
            rules,
            forward: forward.transpose()?,
            aggregates: self.aggregates.map(|it| it.0).unwrap_or_default(),
            on_gap: self.on_gap.map(|it| it.0).unwrap_or_default(),
            when_full: self.when_full.map(|it| it.0).unwrap_or_default(),
            unsynced: self.unsynced.unwrap_or(true),
        })
    }

    fn program(
        &self,
        words: &[String],
        env: BTreeMap<String, String>,
        beside: &Path,
    ) -> Result<Program, Mistake> {
        let wrong = |why: String| mistake("kcl", why);
        let empty = || wrong("is empty; give a program and its arguments".into());
        let (name, args) = words.split_first().ok_or_else(empty)?;
        let absolute = |dir: &Path| {
            let dir = std::path::absolute(dir.join("."));
            dir.map_err(|error| wrong(format!("has no directory to run in: {error}")))
        };
        let dir = absolute(if self.as_under_kcl { Path::new("") } else { beside })?;
        let path = find_program(name, &env, &dir, &absolute(beside)?).map_err(wrong)?;
        let empty_calls = self.empty_calls.map(|it| it.0);
        if empty_calls.is_some_and(|it| {
            !(Duration::from_millis(100)..=Duration::from_secs(86_400)).contains(&it)
        }) {
            return Err(mistake("empty_calls", "must be from 100ms to 1 day"));
        }
        let Rules { timeout, shutdown_grace: exit_grace, .. } = self.rules();
        let timeout = (self.timeout.is_some() || !self.as_under_kcl).then_some(timeout);
        Ok(Program {
            path,
            args: args.into(),
            dir,
            hidden: Vec::new(),
            env,
            timeout,
            exit_grace,
            empty_calls,
        })
    }

    fn rules(&self) -> Rules {
        let mut usual = Rules::default();
        if self.as_under_kcl {
            // This still bounds a redrive, and a child that makes way for another.
            usual.timeout = Duration::from_secs(900);
        }
        let bytes = |size: Size| usize::try_from(size.0).unwrap_or(usize::MAX);
        Rules {
            max_batch_records: self.max_batch_records.unwrap_or(usual.max_batch_records),
            max_batch_bytes: self.max_batch_bytes.map_or(usual.max_batch_bytes, bytes),
            batch_window: self.batch_window.map_or(usual.batch_window, |it| it.0),
            timeout: self.timeout.map_or(usual.timeout, |it| it.0),
            first_backoff: self.first_backoff.map_or(usual.first_backoff, |it| it.0),
            max_backoff: self.max_backoff.map_or(usual.max_backoff, |it| it.0),
            max_attempts: self.max_attempts,
            max_record_age: self.max_record_age.map(|it| it.0),
            bisect: self.bisect,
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
}

fn read_certificates(file: &UserPath, dir: &Path) -> Result<Vec<u8>, Mistake> {
    let pem = (file.within(dir).map_err(Into::into).and_then(|path| super::file::read_text(&path)))
        .map_err(|error| mistake("ca_file", format_args!("is of no use: {error}")))?;
    load_roots(Some(pem.clone().into()), None)
        .map_err(|_| mistake("ca_file", "holds no certificates in PEM form"))?;
    Ok(pem.into())
}

fn read_env(
    typed: &BTreeMap<String, String>,
    named: &mut Named,
) -> Result<BTreeMap<String, String>, String> {
    let read = |(name, template): (&String, &String)| {
        let value = named.expand(template)?;
        match name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
            true => Err(format!("cannot set {name:?} to that")),
            false => Ok((name.clone(), value)),
        }
    };
    typed.iter().map(read).collect()
}

fn read_headers(typed: &BTreeMap<String, String>, named: &mut Named) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    for (name, template) in typed {
        let ours = [header::CONTENT_LENGTH, header::TRANSFER_ENCODING];
        let parsed = HeaderName::try_from(name).ok().filter(|name| !ours.contains(name));
        let parsed = parsed.ok_or_else(|| format!("cannot have one called {name:?}"))?;
        let value = HeaderValue::try_from(named.expand(template)?);
        let mut value =
            value.map_err(|_| format!("has a control character in the value of {name}"))?;
        value.set_sensitive(true);
        headers.try_insert(parsed, value).map_err(|_| "has too many entries")?;
    }
    Ok(headers)
}

/// Looks for a program as a shell in `dir` would, then in `dir` itself, and then `beside` the file
/// that names it.
fn find_program(
    name: &str,
    env: &BTreeMap<String, String>,
    dir: &Path,
    beside: &Path,
) -> Result<PathBuf, String> {
    let typed = UserPath(name.into());
    let file = if name.starts_with("~/") { typed.within(dir)? } else { typed.0 };
    let search_path = env.get("PATH").map(Into::into).or(std::env::var_os("PATH"));
    let search_path = search_path.unwrap_or_default();
    let places = std::env::split_paths(&search_path).map(|place| dir.join(place));
    let places = std::env::join_paths(places.chain([dir.into(), beside.into()])).ok();
    let find = |from| which::which_in(&file, places.as_ref(), from);
    find(dir).or_else(|_| find(beside)).map_err(|_| {
        match [dir, beside].map(|it| it.join(&file)).into_iter().find(|path| path.is_file()) {
            Some(path) => format!("names {path:?}, which is not executable; use chmod +x"),
            None => format!("names the program {name:?}, which is not in PATH or in {dir:?}"),
        }
    })
}
