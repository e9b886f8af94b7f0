//! The settings of `run`: flags, then `FANLOG_*` variables, then the configuration file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use fanlog_storage::CursorName;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::declared::{CursorTable, TokenTable};
use super::processor_table::ProcessorTable;
use super::values::{self, Address, Choice, Size, Start, TimeSpan, typed};
use crate::aws::identity::Identity;
use crate::kinesis::ConsumerRef;
use crate::outcome::Outcome;
use crate::secret::{Secret, SecretUrl};
use crate::{ConsumerBuilder, Mode};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    /// The stream to read; needed only for a new directory
    #[arg(long, env = "FANLOG_STREAM", value_name = "NAME_OR_ARN")]
    pub stream: Option<String>,
    /// The directory that holds the log
    #[arg(long, env = "FANLOG_DATA_DIR", value_name = "DIR", value_parser = values::path())]
    #[serde(alias = "data-dir", serialize_with = "values::lossy")]
    pub data_dir: Option<PathBuf>,
    /// The AWS region [default: the ARN's, or the usual AWS settings]
    #[arg(long, env = "FANLOG_REGION")]
    pub region: Option<String>,
    /// Kinesis's URL [default: the usual AWS settings]
    #[arg(long, env = "FANLOG_ENDPOINT_URL", value_name = "URL")]
    #[serde(alias = "endpoint-url")]
    pub endpoint_url: Option<SecretUrl>,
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
    pub external_id: Option<Secret>,
    /// Where a new directory starts: oldest or trim-horizon (the default), latest, or a time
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
    pub poll_interval: Option<TimeSpan>,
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
    pub renew_after: Option<TimeSpan>,
    /// How long a subscription may be silent before it is replaced [default: 15s]
    #[arg(long, env = "FANLOG_SILENCE_TIMEOUT", value_name = "DURATION")]
    #[serde(alias = "silence-timeout", deserialize_with = "typed")]
    pub silence_timeout: Option<TimeSpan>,
    /// The limit on records in memory, from 64MiB to 2GiB [default: 256MiB]
    #[arg(long, env = "FANLOG_MAX_MEMORY", value_name = "SIZE")]
    #[serde(alias = "max-memory", deserialize_with = "typed")]
    pub max_memory: Option<Size>,
    /// The limit on the log's size, at least 32MiB [default: 10GiB]
    #[arg(long, env = "FANLOG_MAX_DISK", value_name = "SIZE")]
    #[serde(alias = "max-disk", deserialize_with = "typed")]
    pub max_disk: Option<Size>,
    /// Delete records this old once every cursor has read them [default: no limit]
    #[arg(long, env = "FANLOG_MAX_AGE", value_name = "DURATION")]
    #[serde(alias = "max-age", deserialize_with = "typed")]
    pub max_age: Option<TimeSpan>,
    /// Say that the directory is on an encrypted volume, which a stream that KMS encrypts needs
    #[arg(long, env = "FANLOG_ENCRYPTED_VOLUME", value_name = "BOOL", require_equals = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    #[serde(alias = "encrypted-volume")]
    pub encrypted_volume: Option<bool>,
    /// Share shards with other workers, and keep checkpoints, in this DynamoDB table
    #[arg(long, env = "FANLOG_LEASE_TABLE", value_name = "TABLE")]
    #[serde(alias = "lease-table")]
    pub lease_table: Option<String>,
    /// DynamoDB's URL [default: the usual AWS settings]
    #[arg(long, env = "FANLOG_LEASE_ENDPOINT_URL", value_name = "URL")]
    #[serde(alias = "lease-endpoint-url")]
    pub lease_endpoint_url: Option<SecretUrl>,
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
    pub lease_external_id: Option<Secret>,
    /// The KMS key that a new lease table is encrypted with: its id, its ARN or alias/NAME
    #[arg(long, env = "FANLOG_LEASE_KMS_KEY", value_name = "KEY")]
    #[serde(alias = "lease-kms-key")]
    pub lease_kms_key: Option<String>,
    /// How long after its last renewal a worker's shards go to others [default: 10s]
    #[arg(long, env = "FANLOG_LEASE_TIME", value_name = "DURATION")]
    #[serde(alias = "lease-time", deserialize_with = "typed")]
    pub lease_time: Option<TimeSpan>,
    /// Also serve the HTTP API on TCP, such as 127.0.0.1:7070, to clients with a token
    #[arg(long, env = "FANLOG_LISTEN", value_name = "ADDR")]
    #[serde(deserialize_with = "typed")]
    pub listen: Option<Address>,
    /// Serve Kinesis's read API from the log, such as on 127.0.0.1:4567, to clients whose endpoint
    /// ends with a token
    #[arg(long, env = "FANLOG_KINESIS_LISTEN", value_name = "ADDR")]
    #[serde(alias = "kinesis-listen", deserialize_with = "typed")]
    pub kinesis_listen: Option<Address>,
    /// A certificate and its chain, as PEM, with which --listen and --kinesis-listen serve TLS
    #[arg(long, env = "FANLOG_TLS_CERT_FILE", value_name = "FILE", value_parser = values::path())]
    #[serde(alias = "tls-cert-file", serialize_with = "values::lossy")]
    pub tls_cert_file: Option<PathBuf>,
    /// That certificate's key, as PEM
    #[arg(long, env = "FANLOG_TLS_KEY_FILE", value_name = "FILE", value_parser = values::path())]
    #[serde(alias = "tls-key-file", serialize_with = "values::lossy")]
    pub tls_key_file: Option<PathBuf>,
    /// A file with the token for either address; or put the token itself in FANLOG_TOKEN
    #[arg(long, env = "FANLOG_TOKEN_FILE", value_name = "FILE", value_parser = values::path())]
    #[serde(alias = "token-file", serialize_with = "values::lossy")]
    pub token_file: Option<PathBuf>,
    /// Let any user of this machine read and pull with no token, on loopback
    #[arg(long, env = "FANLOG_ALLOW_ANONYMOUS", value_name = "BOOL", require_equals = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    #[serde(alias = "allow-anonymous")]
    pub allow_anonymous: Option<bool>,
    /// Serve /metrics, /healthz and /readyz on this address, such as 0.0.0.0:9464, with no token
    #[arg(long, env = "FANLOG_METRICS_LISTEN", value_name = "ADDR")]
    #[serde(alias = "metrics-listen", deserialize_with = "typed")]
    pub metrics_listen: Option<Address>,
    /// The form of the logs on stderr: text (the default) or json
    #[arg(long, env = "FANLOG_LOG_FORMAT", value_name = "FORMAT")]
    #[serde(alias = "log-format", deserialize_with = "typed")]
    pub log_format: Option<Choice<LogFormat>>,
    /// Only KCL's properties have these.
    #[arg(skip)]
    #[serde(skip)]
    pub identity: Option<Identity>,
    #[arg(skip)]
    #[serde(skip)]
    pub lease_identity: Option<Identity>,
    /// Only a file has these, and loading it takes them out.
    #[arg(skip)]
    #[serde(skip_serializing)]
    pub processor: BTreeMap<Spanned<CursorName>, ProcessorTable>,
    #[arg(skip)]
    #[serde(skip_serializing)]
    pub cursor: BTreeMap<Spanned<CursorName>, CursorTable>,
    #[arg(skip)]
    #[serde(skip_serializing)]
    pub token: BTreeMap<Spanned<String>, TokenTable>,
}

impl Settings {
    /// What holds for those that are unset, where that is one value.
    pub fn defaults() -> Self {
        let usual = ConsumerBuilder::new(None, PathBuf::new());
        Self {
            from: Some(Start(usual.start_from)),
            mode: Some(Choice(usual.mode)),
            poll_interval: Some(TimeSpan(usual.poll_interval_in_effect())),
            renew_after: Some(TimeSpan(usual.timing.renew_after)),
            silence_timeout: Some(TimeSpan(usual.timing.silence_timeout)),
            max_memory: Some(Size(crate::budget::DEFAULT_MEMORY)),
            max_disk: Some(Size(crate::budget::DEFAULT_DISK)),
            lease_time: Some(TimeSpan(usual.leases.time)),
            encrypted_volume: Some(false),
            allow_anonymous: Some(false),
            log_format: Some(Choice(LogFormat::default())),
            ..Self::default()
        }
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
            encrypted_volume: self.encrypted_volume.or(file.encrypted_volume),
            lease_kms_key: self.lease_kms_key.or(file.lease_kms_key),
            lease_table: self.lease_table.or(file.lease_table),
            lease_endpoint_url: self.lease_endpoint_url.or(file.lease_endpoint_url),
            lease_time: self.lease_time.or(file.lease_time),
            listen: self.listen.or(file.listen),
            kinesis_listen: self.kinesis_listen.or(file.kinesis_listen),
            tls_cert_file: self.tls_cert_file.or(file.tls_cert_file),
            tls_key_file: self.tls_key_file.or(file.tls_key_file),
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
}
