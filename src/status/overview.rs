//! A look at all the streams of one process.

use serde::{Deserialize, Serialize};

use crate::{Configuration, Status, Trouble};

/// What `GET /v1/streams` gives, and `fanlog status --json` if there are several.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Overview {
    pub streams: Vec<StreamOverview>,
    pub configuration: Option<Configuration>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StreamOverview {
    pub name: String,
    /// Why it has stopped, or could not be started. It is tried again.
    pub trouble: Option<Trouble>,
    /// `None` while its log is not open.
    pub status: Option<Status>,
}

impl From<Status> for Overview {
    fn from(status: Status) -> Self {
        let (name, configuration) = (status.name.clone(), status.configuration.clone());
        let only = StreamOverview { name, trouble: None, status: Some(status) };
        Self { streams: vec![only], configuration }
    }
}

impl Overview {
    /// The status of its one stream, if that says all.
    pub fn only(&self) -> Option<&Status> {
        match &self.streams[..] {
            [only] => only.status.as_ref(),
            _ => None,
        }
    }
}
