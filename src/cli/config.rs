//! The settings of `run`: flags, then `FANLOG_*` variables, then the configuration file.

use std::collections::BTreeMap;
use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use clap::builder::BoolishValueParser;
use fanlog_storage::CursorName;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use toml::Spanned;

use super::declared::{CursorTable, Declared, TokenTable};
use super::kcl::Application;
use super::logging::Format;
use super::processors::{Checked, Table};
use super::secrets::Named;
use super::values::{self, Choice, Size, Span, Start, UserPath, reword, typed};
use super::{Outcome, reach};
use crate::aws::identity::Identity;
use crate::kinesis::ConsumerRef;
use crate::server::{Access, Listen};
use crate::{ConsumerBuilder, Mode, text};

pub(super) const MAX_FILE: u64 = 1 << 20;

#[derive(Debug, Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Settings {
    /// The stream to read; needed only for a new directory
    #[arg(long, env = "FANLOG_STREAM", value_name = "NAME_OR_ARN")]
    pub stream: Option<String>,
    /// The directory that holds the log
    #[arg(long, env = "FANLOG_DATA_DIR", value_name = "DIR", value_parser = values::path())]
    #[serde(alias = "data-dir")]
    pub data_dir: Option<PathBuf>,
    /// The AWS region [default: the ARN's, or the usual AWS settings]
    #[arg(long, env = "FANLOG_REGION")]
    pub region: Option<String>,
    /// Kinesis's URL [default: the usual AWS settings]
    #[arg(long, env = "FANLOG_ENDPOINT_URL", value_name = "URL")]
    #[serde(alias = "endpoint-url")]
    pub endpoint_url: Option<String>,
    /// The AWS profile [default: the standard chain of credentials]
    #[arg(long, env = "FANLOG_PROFILE", value_name = "NAME")]
    pub profile: Option<String>,
    /// A role to assume
    #[arg(long, env = "FANLOG_ROLE_ARN", value_name = "ARN")]
    #[serde(alias = "role-arn")]
    pub role_arn: Option<String>,
    /// The external id that the role asks for
    #[arg(long, env = "FANLOG_EXTERNAL_ID", value_name = "ID")]
    #[serde(alias = "external-id")]
    pub external_id: Option<String>,
    /// Where a new directory starts: trim-horizon (the default), latest, or a time
    #[arg(long, env = "FANLOG_FROM", value_name = "WHERE")]
    #[serde(deserialize_with = "typed")]
    pub from: Option<Start>,
    /// How to read: fan-out (the default), or polling, which needs no registered consumer
    #[arg(long, env = "FANLOG_MODE")]
    #[serde(deserialize_with = "typed")]
    pub mode: Option<Choice<Mode>>,
    /// When polling, how often a shard is read at its tip [default: 1s]
    #[arg(long, env = "FANLOG_POLL_INTERVAL", value_name = "DURATION")]
    #[serde(alias = "poll-interval", deserialize_with = "typed")]
    pub poll_interval: Option<Span>,
    /// The Kinesis consumer to use, registered if missing [default: from the lease table,
    /// or else a name kept in the directory]
    #[arg(long, env = "FANLOG_CONSUMER_NAME", value_name = "NAME")]
    #[serde(alias = "consumer-name")]
    pub consumer_name: Option<String>,
    /// A Kinesis consumer that someone else has registered
    #[arg(long, env = "FANLOG_CONSUMER_ARN", value_name = "ARN")]
    #[serde(alias = "consumer-arn")]
    pub consumer_arn: Option<String>,
    /// The age at which a subscription is replaced [default: 4m30s]
    #[arg(long, env = "FANLOG_RENEW_AFTER", value_name = "DURATION")]
    #[serde(alias = "renew-after", deserialize_with = "typed")]
    renew_after: Option<Span>,
    /// How long a subscription may be silent before it is replaced [default: 15s]
    #[arg(long, env = "FANLOG_SILENCE_TIMEOUT", value_name = "DURATION")]
    #[serde(alias = "silence-timeout", deserialize_with = "typed")]
    silence_timeout: Option<Span>,
    /// The limit on records in memory, at least 64MiB [default: 256MiB]
    #[arg(long, env = "FANLOG_MAX_MEMORY", value_name = "SIZE")]
    #[serde(alias = "max-memory", deserialize_with = "typed")]
    max_memory: Option<Size>,
    /// The limit on the log's size, at least 32MiB [default: 10GiB]
    #[arg(long, env = "FANLOG_MAX_DISK", value_name = "SIZE")]
    #[serde(alias = "max-disk", deserialize_with = "typed")]
    max_disk: Option<Size>,
    /// Delete records this old once every cursor has read them [default: no limit]
    #[arg(long, env = "FANLOG_MAX_AGE", value_name = "DURATION")]
    #[serde(alias = "max-age", deserialize_with = "typed")]
    max_age: Option<Span>,
    /// Share shards with other workers, and keep checkpoints, in this DynamoDB table
    #[arg(long, env = "FANLOG_LEASE_TABLE", value_name = "TABLE")]
    #[serde(alias = "lease-table")]
    pub lease_table: Option<String>,
    /// DynamoDB's URL [default: the usual AWS settings]
    #[arg(long, env = "FANLOG_LEASE_ENDPOINT_URL", value_name = "URL")]
    #[serde(alias = "lease-endpoint-url")]
    pub lease_endpoint_url: Option<String>,
    /// DynamoDB's region [default: the stream's]
    #[arg(long, env = "FANLOG_LEASE_REGION", value_name = "REGION")]
    #[serde(alias = "lease-region")]
    pub lease_region: Option<String>,
    /// The profile for DynamoDB [default: the credentials for Kinesis]
    #[arg(long, env = "FANLOG_LEASE_PROFILE", value_name = "NAME")]
    #[serde(alias = "lease-profile")]
    pub lease_profile: Option<String>,
    /// The role for DynamoDB, or none [default: the credentials for Kinesis]
    #[arg(long, env = "FANLOG_LEASE_ROLE_ARN", value_name = "ARN")]
    #[serde(alias = "lease-role-arn")]
    pub lease_role_arn: Option<String>,
    /// The external id that DynamoDB's role asks for
    #[arg(long, env = "FANLOG_LEASE_EXTERNAL_ID", value_name = "ID")]
    #[serde(alias = "lease-external-id")]
    pub lease_external_id: Option<String>,
    /// How long after its last renewal a worker's shards go to others [default: 10s]
    #[arg(long, env = "FANLOG_LEASE_TIME", value_name = "DURATION")]
    #[serde(alias = "lease-time", deserialize_with = "typed")]
    lease_time: Option<Span>,
    /// Also serve the HTTP API on TCP, such as 127.0.0.1:7070, to clients with a token
    #[arg(long, env = "FANLOG_LISTEN", value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// A file with the bearer token for --listen; or put the token itself in FANLOG_TOKEN
    #[arg(long, env = "FANLOG_TOKEN_FILE", value_name = "FILE", value_parser = values::path())]
    #[serde(alias = "token-file")]
    token_file: Option<PathBuf>,
    /// Let any user of this machine read and pull with no token, if --listen is loopback
    #[arg(long, env = "FANLOG_ALLOW_ANONYMOUS", value_name = "BOOL", require_equals = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    #[serde(alias = "allow-anonymous")]
    allow_anonymous: Option<bool>,
    /// Serve /metrics, /healthz and /readyz on this address, such as 0.0.0.0:9464, with no token
    #[arg(long, env = "FANLOG_METRICS_LISTEN", value_name = "ADDR")]
    #[serde(alias = "metrics-listen")]
    pub metrics_listen: Option<SocketAddr>,
    /// The form of the logs on stderr: text (the default) or json
    #[arg(long, env = "FANLOG_LOG_FORMAT", value_name = "FORMAT")]
    #[serde(alias = "log-format", deserialize_with = "typed")]
    pub log_format: Option<Choice<Format>>,
    /// Only KCL's properties have these.
    #[arg(skip)]
    #[serde(skip)]
    pub identity: Option<Identity>,
    #[arg(skip)]
    #[serde(skip)]
    pub lease_identity: Option<Identity>,
    /// Only a file has these, and [`Settings::load`] takes them out.
    #[arg(skip)]
    processor: BTreeMap<Spanned<CursorName>, Table>,
    #[arg(skip)]
    cursor: BTreeMap<Spanned<CursorName>, CursorTable>,
    #[arg(skip)]
    token: BTreeMap<Spanned<String>, TokenTable>,
}

/// A file's tables, checked.
#[derive(Debug, Default)]
pub(super) struct Tables {
    pub processors: Vec<Checked>,
    pub cursors: Vec<Declared>,
    /// Set if it has tokens.
    access: Option<Access>,
    /// The variables that its tokens name.
    pub named: Named,
    /// Set if KCL's properties gave one of the processors.
    pub application: Option<Application>,
}

/// Where each processor's keys are in the file.
#[derive(Default, Deserialize)]
#[serde(default)]
struct KeyLines {
    processor: BTreeMap<CursorName, BTreeMap<Spanned<String>, IgnoredAny>>,
}

struct File<'a> {
    path: &'a Path,
    text: String,
}

impl<'a> File<'a> {
    fn read(path: &'a Path) -> Outcome<Self> {
        Ok(Self { path, text: read_text(path)? })
    }

    /// Where a relative path in the file is taken from.
    fn base(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    fn at(&self, offset: usize, message: &str) -> String {
        let line = self.text.get(..offset).unwrap_or_default().matches('\n').count() + 1;
        format!("{:?}, line {line}: {}", self.path, text::printable(message))
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<T, String> {
        toml::from_str(&self.text).map_err(|error| {
            let offset = error.span().map_or(0, |it| it.start);
            let start =
                self.text.get(..offset).and_then(|it| it.rfind('\n')).map_or(0, |at| at + 1);
            let line = self.text.get(start..).and_then(|it| it.lines().next()).unwrap_or_default();
            // Text that is copied from a page or a document has these, and they are hard to see.
            let hint =
                match line.contains(['\u{a0}', '\u{201c}', '\u{201d}', '\u{2018}', '\u{2019}']) {
                    true => "; this line has a no-break space or a curly quote, so type it again",
                    false => "",
                };
            self.at(offset, &(reword(error.message()) + hint))
        })
    }

    fn settings(&self) -> Outcome<Settings> {
        let mut settings: Settings = self.parse()?;
        for path in [&mut settings.data_dir, &mut settings.token_file].into_iter().flatten() {
            let found = UserPath(path.clone()).within(self.base());
            *path = found.map_err(|why| format!("{:?}: {why}", self.path))?;
        }
        Ok(settings)
    }
}

impl Settings {
    /// Reads a file, and leaves its tables unchecked.
    pub fn read(path: &Path) -> Outcome<Self> {
        File::read(path)?.settings()
    }

    /// Reads a file, and checks its tables.
    pub fn load(path: &Path) -> Outcome<(Self, Tables)> {
        let file = File::read(path)?;
        let (mut settings, places, base) =
            (file.settings()?, file.parse::<KeyLines>()?, file.base());
        let check = |(name, table): (Spanned<CursorName>, Table)| {
            table.check(name.get_ref().clone(), base).map_err(|(key, why)| {
                let keys = places.processor.get(name.get_ref());
                let place = keys.and_then(|keys| keys.keys().find(|it| it.get_ref() == key));
                let offset = place.map_or(name.span(), Spanned::span).start;
                file.at(offset, &format!("processor {}: {why}", name.get_ref()))
            })
        };
        let processors = std::mem::take(&mut settings.processor).into_iter().map(check);
        let mut tables =
            Tables { processors: processors.collect::<Result<_, _>>()?, ..Tables::default() };
        for (name, table) in std::mem::take(&mut settings.cursor) {
            let cursor = match tables.processors.iter().any(|it| it.name == *name.get_ref()) {
                true => Err("a processor has this name; put these keys in its table".into()),
                false => table.check(name.get_ref().clone()),
            };
            let at = |why| file.at(name.span().start, &format!("cursor {}: {why}", name.get_ref()));
            tables.cursors.push(cursor.map_err(at)?);
        }
        for (name, table) in std::mem::take(&mut settings.token) {
            let access = tables.access.take().unwrap_or_default();
            let access = table.add_to(access, name.get_ref(), base, &mut tables.named);
            let at = |why| file.at(name.span().start, &format!("token {}: {why}", name.get_ref()));
            tables.access = Some(access.map_err(at)?);
        }
        Ok((settings, tables))
    }

    /// Fills what is unset from `file`.
    pub fn or(self, file: Self) -> Self {
        // The two ways to give a consumer are one setting.
        let (consumer_name, consumer_arn) = match (self.consumer_name, self.consumer_arn) {
            (None, None) => (file.consumer_name, file.consumer_arn),
            given => given,
        };
        Self {
            stream: self.stream.or(file.stream),
            data_dir: self.data_dir.or(file.data_dir),
            region: self.region.or(file.region),
            endpoint_url: self.endpoint_url.or(file.endpoint_url),
            from: self.from.or(file.from),
            mode: self.mode.or(file.mode),
            consumer_name,
            consumer_arn,
            renew_after: self.renew_after.or(file.renew_after),
            silence_timeout: self.silence_timeout.or(file.silence_timeout),
            max_memory: self.max_memory.or(file.max_memory),
            max_disk: self.max_disk.or(file.max_disk),
            max_age: self.max_age.or(file.max_age),
            lease_table: self.lease_table.or(file.lease_table),
            lease_endpoint_url: self.lease_endpoint_url.or(file.lease_endpoint_url),
            lease_time: self.lease_time.or(file.lease_time),
            listen: self.listen.or(file.listen),
            token_file: self.token_file.or(file.token_file),
            allow_anonymous: self.allow_anonymous.or(file.allow_anonymous),
            metrics_listen: self.metrics_listen.or(file.metrics_listen),
            log_format: self.log_format.or(file.log_format),
            profile: self.profile.or(file.profile),
            role_arn: self.role_arn.or(file.role_arn),
            external_id: self.external_id.or(file.external_id),
            lease_region: self.lease_region.or(file.lease_region),
            lease_profile: self.lease_profile.or(file.lease_profile),
            lease_role_arn: self.lease_role_arn.or(file.lease_role_arn),
            lease_external_id: self.lease_external_id.or(file.lease_external_id),
            poll_interval: self.poll_interval.or(file.poll_interval),
            identity: self.identity.or(file.identity),
            lease_identity: self.lease_identity.or(file.lease_identity),
            ..Self::default()
        }
    }

    /// The consumer that is given, if any.
    pub fn consumer(&self) -> Outcome<Option<ConsumerRef>> {
        let consumer = match (self.consumer_name.clone(), self.consumer_arn.clone()) {
            (Some(_), Some(_)) => {
                return Err("give --consumer-name or --consumer-arn, not both".into());
            }
            (name, arn) => name.map(ConsumerRef::Name).or(arn.map(ConsumerRef::Arn)),
        };
        consumer.as_ref().map(ConsumerRef::check).transpose()?;
        Ok(consumer)
    }

    /// Binds the TCP address, if there is one.
    pub fn listen(&self, tables: &Tables) -> Outcome<Option<Listen>> {
        let allows_anonymous = self.allow_anonymous == Some(true);
        let Some(address) = self.listen else {
            let given = [
                ("--token-file", self.token_file.is_some()),
                ("--allow-anonymous", allows_anonymous),
                ("a token", tables.access.is_some()),
            ];
            return match given.iter().find(|(_, is_given)| *is_given) {
                Some((what, _)) => Err(format!("{what} has no meaning without --listen").into()),
                None => Ok(None),
            };
        };
        let token = match (
            &self.token_file,
            std::env::var_os("FANLOG_TOKEN").filter(|it| !it.is_empty()),
        ) {
            (Some(_), Some(_)) => return Err("give --token-file or FANLOG_TOKEN, not both".into()),
            (Some(file), None) => Some(read_text(file)?),
            (None, token) => token.map(|token| token.to_string_lossy().into()),
        };
        // A processor's cursor is free for a moment when it starts.
        let access = tables.access.clone().unwrap_or_default();
        let mut access = access.reserve(tables.processors.iter().map(|it| it.name.clone()));
        if let Some(token) = token {
            access = access.admin_token("default", token.trim())?;
        }
        let access = if allows_anonymous { access.allow_anonymous() } else { access };
        Ok(Some(Listen::bind_with(address, access)?))
    }

    pub fn builder(self) -> Outcome<ConsumerBuilder> {
        type Builder = ConsumerBuilder;
        fn set<T>(builder: Builder, value: Option<T>, set: fn(Builder, T) -> Builder) -> Builder {
            value.into_iter().fold(builder, set)
        }
        self.consumer()?;
        let (kinesis, dynamo) = (reach::kinesis(&self)?, reach::dynamo(&self)?);
        let data_dir = self.data_dir.ok_or("say where to keep the log with --data-dir")?;
        let mut builder = Builder::new(self.stream, data_dir);
        (builder.aws, builder.leases.aws) = (kinesis, dynamo);
        builder = set(builder, self.poll_interval.map(|it| it.0), Builder::poll_interval);
        builder = set(builder, self.from.map(|it| it.0), Builder::start_from);
        builder = set(builder, self.mode.map(|it| it.0), Builder::mode);
        builder = set(builder, self.consumer_name, Builder::consumer_name);
        builder = set(builder, self.consumer_arn, Builder::consumer_arn);
        builder = set(builder, self.renew_after.map(|it| it.0), Builder::renew_after);
        builder = set(builder, self.silence_timeout.map(|it| it.0), Builder::silence_timeout);
        builder = set(builder, self.max_memory.map(|it| it.0), Builder::max_memory);
        builder = set(builder, self.max_disk.map(|it| it.0), Builder::max_disk);
        builder = set(builder, self.lease_table, Builder::lease_table);
        builder = set(builder, self.lease_time.map(|it| it.0), Builder::lease_time);
        Ok(set(builder, self.max_age.map(|it| it.0), Builder::max_age))
    }
}

/// A small text file, without any byte-order mark.
pub(super) fn read_text(path: &Path) -> Outcome<String> {
    read_text_from(std::fs::File::open(path), path, MAX_FILE)
}

/// As [`read_text`], of at most `longest` bytes from `source`, which errors call `path`.
pub(super) fn read_text_from(
    source: std::io::Result<impl Read>,
    path: &Path,
    longest: u64,
) -> Outcome<String> {
    match String::from_utf8(read_bytes(source, path, longest)?) {
        Ok(text) if !text.contains('\0') => Ok(text.trim_start_matches('\u{feff}').into()),
        _ => Err(format!("{path:?} is not UTF-8 text; save it as UTF-8").into()),
    }
}

pub(super) fn read_bytes(
    source: std::io::Result<impl Read>,
    path: &Path,
    longest: u64,
) -> Outcome<Vec<u8>> {
    let mut bytes = Vec::new();
    source
        .and_then(|source| source.take(longest + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {path:?}: {error}"))?;
    if bytes.len() as u64 > longest {
        return Err(format!(
            "{path:?} is longer than {} MiB, the limit for such a file",
            longest >> 20
        )
        .into());
    }
    Ok(bytes)
}
