//! A `[processor.NAME]` table as it was typed, and checking it.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use fanlog_storage::CursorName;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use serde::Deserialize;

use super::processor::{HandlerConfig, ProcessorConfig};
use super::program::WorkingDir;
use super::role::ProcessorRole;
use super::secrets::EnvRefs;
use super::values::{Choice, Size, TimeSpan, UserPath, typed};
use super::{declared, program};
use crate::handler::child::credentials::OTHER_SOURCES;
use crate::handler::destination::Destination;
use crate::handler::function::FunctionName;
use crate::handler::webhook::Endpoint;
use crate::handler::{kcl, lambda};
use crate::net::load_roots;
use crate::processor::{OnExhausted, ProcessorOptions};
use crate::secret::{Secret, SecretUrl};
use crate::{Aggregates, Decode, Filter, OnGap, WhenFull};

/// One table as it was typed.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ProcessorTable {
    #[serde(deserialize_with = "program::words")]
    pub kcl: Option<Vec<String>>,
    #[serde(deserialize_with = "program::words")]
    lambda: Option<Vec<String>>,
    concurrency: Option<usize>,
    #[serde(deserialize_with = "typed")]
    max_idle: Option<TimeSpan>,
    shared_tmp: Option<bool>,
    function: Option<String>,
    working_dir: Option<UserPath>,
    role_arn: Option<String>,
    external_id: Option<Secret>,
    #[serde(deserialize_with = "typed")]
    tumbling_window: Option<TimeSpan>,
    env: BTreeMap<String, Secret>,
    webhook: Option<SecretUrl>,
    headers: BTreeMap<String, Secret>,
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
    filters: Vec<Filter>,
    #[serde(deserialize_with = "typed")]
    decode: Option<Choice<Decode>>,
    #[serde(deserialize_with = "typed")]
    max_decoded_bytes: Option<Size>,
    #[serde(deserialize_with = "typed")]
    max_dead_letter_bytes: Option<Size>,
    dead_letter_url: Option<SecretUrl>,
    dead_letter_headers: BTreeMap<String, Secret>,
    dead_letter_destination: Option<String>,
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

impl ProcessorTable {
    /// `dir` is the directory of the file that the table is in.
    pub fn check(self, name: CursorName, dir: &Path) -> Result<ProcessorConfig, Mistake> {
        let options = self.options();
        let forwards = self.dead_letter_url.is_some() || self.dead_letter_destination.is_some();
        options.check(forwards).map_err(|(key, why)| mistake(key, why))?;
        Filter::check_count(&self.filters).map_err(|error| ("filters", error.to_string()))?;
        let has_url = self.webhook.is_some() || self.dead_letter_url.is_some();
        let is_lambda = self.lambda.is_some();
        let has_children = self.kcl.is_some() || is_lambda;
        let calls_aws =
            has_children || self.function.is_some() || self.dead_letter_destination.is_some();
        let role = self.role(&name)?;
        let needs = [
            ("env", !self.env.is_empty(), has_children, "kcl or lambda"),
            ("working_dir", self.working_dir.is_some(), has_children, "kcl or lambda"),
            ("shared_tmp", self.shared_tmp.is_some(), is_lambda, "lambda"),
            (
                "tumbling_window",
                self.tumbling_window.is_some(),
                self.kcl.is_none(),
                "lambda, function or webhook",
            ),
            (
                "role_arn",
                self.role_arn.is_some(),
                calls_aws,
                "kcl, lambda, function or dead_letter_destination",
            ),
            ("external_id", self.external_id.is_some(), role.assumed().is_some(), "role_arn"),
            ("concurrency", self.concurrency.is_some(), is_lambda, "lambda"),
            ("max_idle", self.max_idle.is_some(), is_lambda, "lambda"),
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
        let handler = self.handler(dir, &ca_pem)?;
        let keys = ["dead_letter_url", "dead_letter_headers"];
        let forward = self
            .dead_letter_url
            .as_ref()
            .map(|url| endpoint(keys, url, &self.dead_letter_headers, &ca_pem));
        let forward = forward.transpose()?;
        if forward.as_ref().is_some_and(Endpoint::is_a_queue) {
            let why =
                "is an SQS queue's, which takes no plain POST; give it as dead_letter_destination";
            return Err(mistake("dead_letter_url", why));
        }
        let destination = self.dead_letter_destination.as_deref().map(Destination::new).transpose();
        Ok(ProcessorConfig {
            name,
            env_refs: EnvRefs::default(),
            ca_pem,
            handler,
            from,
            options,
            tumbling_window: self.tumbling_window()?,
            role,
            filters: self.filters,
            forward,
            destination: destination.map_err(|why| mistake("dead_letter_destination", why))?,
            aggregates: self.aggregates.map(|it| it.0).unwrap_or_default(),
            on_gap: self.on_gap.map(|it| it.0).unwrap_or_default(),
            when_full: self.when_full.map(|it| it.0).unwrap_or_default(),
            unsynced: self.unsynced.unwrap_or(true),
        })
    }

    fn handler(&self, dir: &Path, ca_pem: &Option<Vec<u8>>) -> Result<HandlerConfig, Mistake> {
        program::check_environment(&self.env).map_err(|why| mistake("env", why))?;
        let usual = if self.as_under_kcl { Path::new("") } else { dir };
        let place = WorkingDir::new(self.working_dir.as_ref(), usual, dir);
        let place = place.map_err(|why| mistake("working_dir", why))?;
        let program = |key, words: &[String]| {
            program::find(words, self.env.clone(), &place).map_err(|why| mistake(key, why))
        };
        Ok(match (&self.kcl, &self.lambda, &self.function, &self.webhook) {
            (Some(words), None, None, None) => {
                HandlerConfig::Kcl(program("kcl", words)?, self.timing()?)
            }
            (None, Some(words), None, None) => {
                HandlerConfig::Lambda(program("lambda", words)?, self.limits()?)
            }
            (None, None, Some(name), None) => HandlerConfig::Function(
                FunctionName::new(name).map_err(|why| mistake("function", why))?,
            ),
            (None, None, None, Some(url)) => HandlerConfig::Webhook(endpoint(
                ["webhook", "headers"],
                url,
                &self.headers,
                ca_pem,
            )?),
            (kcl, lambda, function, webhook) => {
                let set = [kcl.is_some(), lambda.is_some(), function.is_some(), webhook.is_some()];
                let keys = ["kcl", "lambda", "function", "webhook"].into_iter().zip(set);
                let mut keys = keys.filter_map(|(key, is_set)| is_set.then_some(key));
                return Err(match keys.next().zip(keys.next()) {
                    Some((one, other)) => {
                        mistake(other, format_args!("and {one} cannot both be set"))
                    }
                    None => mistake("kcl", "or lambda, function or webhook must be set"),
                });
            }
        })
    }

    fn role(&self, name: &CursorName) -> Result<ProcessorRole, Mistake> {
        let role = ProcessorRole::new(name, self.role_arn.as_deref(), self.external_id.clone());
        let role = role.map_err(|why| mistake("role_arn", why))?;
        let rival = OTHER_SOURCES.into_iter().find(|variable| self.env.contains_key(*variable));
        match role.assumed().and(rival) {
            Some(variable) => Err(mistake(
                "role_arn",
                format_args!(
                    "and env.{variable} both say whose credentials its children use; keep one"
                ),
            )),
            None => Ok(role),
        }
    }

    /// As in Lambda, 0 stands for none.
    fn tumbling_window(&self) -> Result<Option<Duration>, Mistake> {
        const KEY: &str = "tumbling_window";
        match self.tumbling_window.map(|it| it.0).filter(|it| !it.is_zero()) {
            Some(length) if length.subsec_nanos() > 0 || length.as_secs() > 900 => {
                Err(mistake(KEY, "must be whole seconds, and at most 15m"))
            }
            Some(_) if self.options().parallelism > 1 => Err(mistake(
                KEY,
                "needs a parallelism of 1, since each call takes the state of the last",
            )),
            length => Ok(length),
        }
    }

    fn timing(&self) -> Result<kcl::Timing, Mistake> {
        let ProcessorOptions { timeout, shutdown_grace: exit_grace, parallelism, .. } =
            self.options();
        if parallelism > 1 {
            return Err(mistake("parallelism", "must be 1 with kcl, where one child has a shard"));
        }
        let timeout = (self.timeout.is_some() || !self.as_under_kcl).then_some(timeout);
        Ok(kcl::Timing {
            timeout,
            exit_grace,
            empty_calls: interval("empty_calls", self.empty_calls)?,
        })
    }

    fn limits(&self) -> Result<lambda::Limits, Mistake> {
        let concurrency = self.concurrency.unwrap_or(16);
        if !(1..=1000).contains(&concurrency) {
            return Err(mistake("concurrency", "must be from 1 to 1000"));
        }
        let max_idle = interval("max_idle", self.max_idle)?.unwrap_or(Duration::from_secs(300));
        let (timeout, shared_tmp) = (self.options().timeout, self.shared_tmp.unwrap_or_default());
        Ok(lambda::Limits { concurrency, timeout, max_idle, shared_tmp })
    }

    fn options(&self) -> ProcessorOptions {
        let mut usual = ProcessorOptions::default();
        if self.as_under_kcl {
            // This still bounds a redrive, and a child that makes way for another.
            usual.timeout = Duration::from_secs(900);
        } else if self.function.is_some() {
            // Lambda ends an invocation by then. A retry beside one that still runs would break the order.
            usual.timeout = Duration::from_secs(31 * 60);
        }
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

fn interval(key: &'static str, span: Option<TimeSpan>) -> Result<Option<Duration>, Mistake> {
    let allowed = Duration::from_millis(100)..=Duration::from_secs(86_400);
    match span.map(|it| it.0) {
        Some(span) if !allowed.contains(&span) => Err(mistake(key, "must be from 100ms to 1 day")),
        span => Ok(span),
    }
}

fn endpoint(
    [url_key, headers_key]: [&'static str; 2],
    url: &SecretUrl,
    headers: &BTreeMap<String, Secret>,
    ca_pem: &Option<Vec<u8>>,
) -> Result<Endpoint, Mistake> {
    let headers = read_headers(headers).map_err(|why| mistake(headers_key, why))?;
    Endpoint::new(url, headers, ca_pem.clone()).map_err(|why| mistake(url_key, why))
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

fn read_headers(typed: &BTreeMap<String, Secret>) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    for (name, text) in typed {
        let text = text.expose();
        let ours = [header::CONTENT_LENGTH, header::TRANSFER_ENCODING];
        let parsed = HeaderName::try_from(name).ok().filter(|name| !ours.contains(name));
        let parsed = parsed.ok_or_else(|| format!("cannot have one called {name:?}"))?;
        let mut value =
            HeaderValue::try_from(text).map_err(|_| match text.contains(char::is_control) {
                true => format!("has a control character in the value of {name}"),
                false => format!(
                    "has a character that is not ASCII in the value of {name}; percent-encode it"
                ),
            })?;
        value.set_sensitive(true);
        headers.try_insert(parsed, value).map_err(|_| "has too many entries")?;
    }
    Ok(headers)
}
