//! The fanlog that a command is for.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use fanlog_storage::fs::{Disk, FileSystem};
use tokio::net::UnixStream;

use super::remote::Remote;
use crate::config::directories::Root;
use crate::server::socket;

#[derive(Clone, Debug)]
pub(crate) struct Instance {
    pub address: Address,
    /// The name or the ARN of the stream that is meant there, unless that goes without saying.
    pub stream: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) enum Address {
    /// One stream's directory.
    Dir(PathBuf),
    /// The process that runs several streams in this directory.
    Shared(PathBuf),
    Url(Remote),
}

impl Instance {
    pub fn in_dir(dir: impl Into<PathBuf>) -> Self {
        Self { address: Address::Dir(dir.into()), stream: None }
    }

    pub fn dir(&self) -> Option<&Path> {
        match &self.address {
            Address::Dir(dir) | Address::Shared(dir) => Some(dir),
            Address::Url(_) => None,
        }
    }

    /// Whether a process may be there to ask.
    pub async fn may_be_running(&self) -> bool {
        match &self.address {
            Address::Dir(dir) => connect_to_stream(dir).await.is_ok(),
            Address::Shared(dir) => socket::connect(dir).await.is_ok(),
            Address::Url(_) => true,
        }
    }

    /// What its paths start with.
    pub(super) fn prefix(&self) -> String {
        let encode =
            |name| percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC);
        let of_stream = self.stream.as_deref().map(|name| format!("streams/{}/", encode(name)));
        format!("/v1/{}", of_stream.unwrap_or_default())
    }
}

impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.address {
            Address::Dir(dir) | Address::Shared(dir) => write!(f, "{dir:?}"),
            Address::Url(remote) => remote.fmt(f),
        }
    }
}

/// Connects to the process that has the log in `dir` open. A socket that several streams share stays
/// when the stream whose log is beside it stops.
pub(super) async fn connect_to_stream(dir: &Path) -> io::Result<UnixStream> {
    let connection = socket::connect(dir).await?;
    match Root(dir.into()).streams().is_dir() && Disk.lock(dir)?.is_some() {
        true => Err(io::ErrorKind::ConnectionRefused.into()),
        false => Ok(connection),
    }
}
