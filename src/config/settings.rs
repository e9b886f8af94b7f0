//! The settings of `run`: flags, then `FANLOG_*` variables, then the configuration file.
//!
//! The library checks the ranges, since its own builders take the same values.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::values::Start;
use crate::aws::identity::Identity;
use crate::budget::{DEFAULT_DISK, DEFAULT_MEMORY};
use crate::kinesis::ConsumerRef;
use crate::outcome::Outcome;
use crate::secret::{Secret, SecretUrl};
use crate::settings::values::{Address, Choice, Size, TimeSpan};
use crate::settings::{Field, FieldMut, Mistake, Table, settings};
use crate::{ConsumerBuilder, Mode};

settings! {
    /// Which stream is read, how, and into which directory.
    pub(crate) struct StreamSettings {
        /// The stream to read; needed only for a new directory
        name as "stream": String, "NAME_OR_ARN";
        /// The directory that holds the log
        data_dir: PathBuf, "DIR";
        /// The AWS region [default: the ARN's, or the usual AWS settings]
        region: String, "REGION";
        /// Kinesis's URL [default: the usual AWS settings]
        endpoint_url: SecretUrl, "URL";
        /// The AWS profile [default: the standard chain of credentials]
        profile: String, "NAME";
        /// A role to assume
        role_arn: String, "ARN";
        /// The external id that the role asks for
        external_id: Secret, "ID";
        /// Where a new directory starts: oldest or trim-horizon, latest, or a time
        from: Start, "WHERE", default Start(library().start_from);
        /// How to read: fan-out, or polling, which needs no registered consumer
        mode: Choice<Mode>, "MODE", default Choice(library().mode);
        /// When polling, how often a shard is read at its tip
        poll_interval: TimeSpan, "DURATION", default TimeSpan(library().poll_interval_in_effect());
        /// The Kinesis consumer to use, registered if missing [default: from the lease table, or
        /// else a name kept in the directory]
        consumer_name: String, "NAME";
        /// A Kinesis consumer that someone else has registered
        consumer_arn: String, "ARN";
        /// The age at which a subscription is replaced
        renew_after: TimeSpan, "DURATION", default TimeSpan(library().timing.renew_after);
        /// How long a subscription may be silent before it is replaced
        silence_timeout: TimeSpan, "DURATION", default TimeSpan(library().timing.silence_timeout);
        /// Delete records this old once every cursor has read them [default: no limit]
        max_age: TimeSpan, "DURATION";
        /// Say that the directory is on an encrypted volume, which a stream that KMS encrypts needs
        encrypted_volume: bool, default false;
        /// Share shards with other workers, and keep checkpoints, in this DynamoDB table
        lease_table: String, "TABLE";
        /// DynamoDB's URL [default: the usual AWS settings]
        lease_endpoint_url: SecretUrl, "URL";
        /// DynamoDB's region [default: the stream's]
        lease_region: String, "REGION";
        /// The profile for DynamoDB [default: the credentials for Kinesis]
        lease_profile: String, "NAME";
        /// The role for DynamoDB, or none [default: the credentials for Kinesis]
        lease_role_arn: String, "ARN";
        /// The external id that DynamoDB's role asks for
        lease_external_id: Secret, "ID";
        /// The KMS key that a new lease table is encrypted with: its id, its ARN or alias/NAME
        lease_kms_key: String, "KEY";
        /// How long after its last renewal a worker's shards go to others
        lease_time: TimeSpan, "DURATION", default TimeSpan(library().leases.time);
    }
}

settings! {
    /// The process's limits, listeners and logs.
    pub(crate) struct HostSettings {
        /// The limit on records in memory, from 64MiB to 2GiB
        max_memory: Size, "SIZE", default Size(DEFAULT_MEMORY);
        /// The limit on the log's size, at least 32MiB
        max_disk: Size, "SIZE", default Size(DEFAULT_DISK);
        /// Also serve the HTTP API on TCP, such as 127.0.0.1:7070, to clients with a token
        listen: Address, "ADDR";
        /// Serve Kinesis's read API from the log, such as on 127.0.0.1:4567, to clients whose
        /// endpoint ends with a token
        kinesis_listen: Address, "ADDR";
        /// Where a fleet's other workers reach this one [default: the address that it listens on, or
        /// that it reaches DynamoDB from]
        advertise: String, "HOST[:PORT]";
        /// A certificate and its chain, as PEM, with which --listen and --kinesis-listen serve TLS
        tls_cert_file: PathBuf, "FILE", reloads true;
        /// That certificate's key, as PEM
        tls_key_file: PathBuf, "FILE", reloads true;
        /// A file with the token for either address; or put the token itself in FANLOG_TOKEN
        token_file: PathBuf, "FILE", reloads true;
        /// Let any user of this machine read and pull with no token, on loopback
        allow_anonymous: bool, default false, reloads true;
        /// Serve /metrics, /healthz and /readyz on this address, such as 0.0.0.0:9464, with no token
        metrics_listen: Address, "ADDR";
        /// The form of the logs on stderr: text or json
        log_format: Choice<LogFormat>, "FORMAT", default Choice(LogFormat::default());
    }
}

/// The library's defaults.
fn library() -> ConsumerBuilder {
    ConsumerBuilder::new(None, PathBuf::new())
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum LogFormat {
    #[default]
    Text,
    Json,
}

/// One layer of the top-level settings, or several that are merged.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub stream: StreamSettings,
    pub host: HostSettings,
    /// Only KCL's properties have these two.
    pub identity: Option<Identity>,
    pub lease_identity: Option<Identity>,
}

impl Settings {
    /// Fills what is unset from a layer below.
    pub fn or(mut self, mut below: Self) -> Self {
        // The two ways to give a consumer are one setting.
        if self.stream.consumer_name.is_some() || self.stream.consumer_arn.is_some() {
            (below.stream.consumer_name, below.stream.consumer_arn) = (None, None);
        }
        self.fill(&below);
        self.identity = self.identity.or(below.identity);
        self.lease_identity = self.lease_identity.or(below.lease_identity);
        self
    }

    /// The consumer that is given, if any.
    pub fn consumer(&self) -> Outcome<Option<ConsumerRef>> {
        let consumer = match (self.stream.consumer_name.clone(), self.stream.consumer_arn.clone()) {
            (Some(_), Some(_)) => {
                return Err("give --consumer-name or --consumer-arn, not both".into());
            }
            (name, arn) => name.map(ConsumerRef::Name).or(arn.map(ConsumerRef::Arn)),
        };
        consumer.as_ref().map(ConsumerRef::check).transpose()?;
        Ok(consumer)
    }

    /// Whether a reload puts a new value of this key in force.
    pub fn reloads(key: &str) -> bool {
        Self::default().fields().iter().any(|(declared, _)| declared.key == key && declared.reloads)
    }
}

impl Table for Settings {
    fn fields(&self) -> Vec<Field<'_>> {
        self.stream.fields().into_iter().chain(self.host.fields()).collect()
    }

    fn fields_mut(&mut self) -> Vec<FieldMut<'_>> {
        self.stream.fields_mut().into_iter().chain(self.host.fields_mut()).collect()
    }

    fn check_ranges(&self) -> Result<(), Mistake> {
        self.stream.check_ranges().and(self.host.check_ranges())
    }
}
