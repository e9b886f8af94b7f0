//! The flags that several commands share with `run`.

use super::DataDir;
use crate::config::Settings;
use crate::outcome::Outcome;
use crate::secret::{Secret, SecretUrl};
use crate::tools::client::{Client, Purpose};
use crate::tools::visit::Visit;

/// These of `run`'s settings, for a command that takes few others.
#[derive(Clone, Debug, clap::Args)]
pub(super) struct Reach {
    /// The AWS region [default: the ARN's, or the usual AWS settings]
    #[arg(long, env = "FANLOG_REGION")]
    region: Option<String>,
    /// Kinesis's URL [default: the usual AWS settings]
    #[arg(long, env = "FANLOG_ENDPOINT_URL", value_name = "URL")]
    endpoint_url: Option<SecretUrl>,
    /// The AWS profile [default: the standard chain of credentials]
    #[arg(long, env = "FANLOG_PROFILE", value_name = "NAME")]
    profile: Option<String>,
    /// A role to assume
    #[arg(long, env = "FANLOG_ROLE_ARN", value_name = "ARN")]
    role_arn: Option<String>,
    /// The external id that the role asks for
    #[arg(long, env = "FANLOG_EXTERNAL_ID", value_name = "ID")]
    external_id: Option<Secret>,
    /// DynamoDB's region [default: the stream's]
    #[arg(long, env = "FANLOG_LEASE_REGION", value_name = "REGION")]
    lease_region: Option<String>,
    /// DynamoDB's URL [default: the usual AWS settings]
    #[arg(long, env = "FANLOG_LEASE_ENDPOINT_URL", value_name = "URL")]
    lease_endpoint_url: Option<SecretUrl>,
    /// The profile for DynamoDB [default: the credentials for Kinesis]
    #[arg(long, env = "FANLOG_LEASE_PROFILE", value_name = "NAME")]
    lease_profile: Option<String>,
    /// The role for DynamoDB, or none [default: the credentials for Kinesis]
    #[arg(long, env = "FANLOG_LEASE_ROLE_ARN", value_name = "ARN")]
    lease_role_arn: Option<String>,
    /// The external id that DynamoDB's role asks for
    #[arg(long, env = "FANLOG_LEASE_EXTERNAL_ID", value_name = "ID")]
    lease_external_id: Option<Secret>,
}

impl From<Reach> for Settings {
    fn from(reach: Reach) -> Self {
        let mut it = Self::default();
        Reach {
            region: it.region,
            endpoint_url: it.endpoint_url,
            profile: it.profile,
            role_arn: it.role_arn,
            external_id: it.external_id,
            lease_region: it.lease_region,
            lease_endpoint_url: it.lease_endpoint_url,
            lease_profile: it.lease_profile,
            lease_role_arn: it.lease_role_arn,
            lease_external_id: it.lease_external_id,
        } = reach;
        it
    }
}

/// The settings of `run` that say which stream and which consumer are meant.
#[derive(Debug, clap::Args)]
pub(super) struct Which {
    #[command(flatten)]
    dir: DataDir,
    /// The stream; needed only if the directory is gone
    #[arg(long, env = "FANLOG_STREAM", value_name = "NAME_OR_ARN")]
    stream: Option<String>,
    /// The consumer, if `run` was given its name or the directory is gone
    #[arg(long, env = "FANLOG_CONSUMER_NAME", value_name = "NAME")]
    consumer_name: Option<String>,
    /// The fleet's lease table, if the directory is gone
    #[arg(long, env = "FANLOG_LEASE_TABLE", value_name = "TABLE")]
    lease_table: Option<String>,
    #[command(flatten)]
    reach: Reach,
}

impl Which {
    pub fn settings(self) -> Outcome<Settings> {
        let mut given = Settings::from(self.reach);
        (given.stream, given.lease_table, given.consumer_name) =
            (self.stream, self.lease_table, self.consumer_name);
        self.dir.settings(given)
    }
}

/// The settings of `run` that say where a cursor is kept.
#[derive(Debug, clap::Args)]
pub(super) struct Kept {
    #[command(flatten)]
    dir: DataDir,
    #[command(flatten, next_help_heading = "For a fleet, if no worker is up here")]
    fleet: Box<Fleet>,
}

#[derive(Debug, clap::Args)]
struct Fleet {
    /// The stream; needed only if the directory is gone
    #[arg(long, env = "FANLOG_STREAM", value_name = "NAME_OR_ARN")]
    stream: Option<String>,
    /// The lease table; needed only if the directory is gone
    #[arg(long, env = "FANLOG_LEASE_TABLE", value_name = "TABLE")]
    lease_table: Option<String>,
    #[command(flatten)]
    reach: Reach,
}

impl Kept {
    /// Runs `work` with a client that can change cursors.
    pub async fn change<T>(self, work: impl AsyncFnOnce(&mut Client) -> Outcome<T>) -> Outcome<T> {
        let mut given = Settings::from(self.fleet.reach);
        (given.stream, given.lease_table) = (self.fleet.stream, self.fleet.lease_table);
        let dir = self.dir.path()?;
        match Visit::unless_local(&dir, || self.dir.settings(given)).await? {
            Some(visit) => visit.change(work).await,
            None => Client::with(&dir, Purpose::Change, work).await,
        }
    }
}
