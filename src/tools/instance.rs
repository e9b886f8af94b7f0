//! The fanlog that a command is for.

use std::fmt;
use std::path::{Path, PathBuf};

use super::remote::Remote;

#[derive(Clone, Debug)]
pub(crate) struct Instance {
    pub address: Address,
    /// The name or the ARN of the stream that is meant there, unless that goes without saying.
    pub stream: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) enum Address {
    Dir(PathBuf),
    Url(Remote),
}

impl Instance {
    pub fn in_dir(dir: impl Into<PathBuf>) -> Self {
        Self { address: Address::Dir(dir.into()), stream: None }
    }

    pub fn dir(&self) -> Option<&Path> {
        match &self.address {
            Address::Dir(dir) => Some(dir),
            Address::Url(_) => None,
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
            Address::Dir(dir) => write!(f, "{dir:?}"),
            Address::Url(remote) => remote.fmt(f),
        }
    }
}
