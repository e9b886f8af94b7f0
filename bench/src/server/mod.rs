//! The parent's handle on the simulator, which runs in a process of its own and puts the records.

mod delay;
mod process;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use process::serve;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::child;
use crate::child::Child;
use crate::load::Load;
use crate::outcome::Outcome;

pub const STREAM: &str = "bench";

/// The names of a load's streams.
pub fn streams(load: Load) -> impl Iterator<Item = String> {
    [STREAM.into()].into_iter().chain((1..load.streams).map(|number| format!("{STREAM}-{number}")))
}

/// Where subscriptions are brief: how long one lasts, and how soon it may be replaced.
pub const BRIEF_LIFE: Duration = Duration::from_millis(600);
pub const BRIEF_TAKEOVER: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    pub round_trip: Duration,
    pub brief_subscriptions: bool,
    /// Whether a connection takes 100 subscriptions, and not 5.
    pub wide_connections: bool,
    /// How long GetRecords takes to answer.
    pub poll_time: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
enum Order {
    Create(Load),
    Put(Load, Range<u64>),
    Send(Load),
    EndTurn,
}

/// What the simulator did since the turn before.
#[derive(Debug, Serialize, Deserialize)]
pub struct Served {
    pub cpu: Duration,
    pub subscriptions: usize,
}

/// How sending the live records went.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sent {
    pub busy: f64,
    pub p99_delay: Option<f64>,
}

#[derive(Debug)]
pub struct Server {
    child: Child,
    pub endpoint: String,
    dir: TempDir,
}

impl Server {
    pub fn start(dir: &Path, settings: Settings) -> Outcome<Self> {
        let mut child = Child::start("the simulator", &mut child::own_command(&[], "server")?)?;
        let (endpoint, ca_pem): (String, String) = child.ask(&settings)?;
        let server = Self { child, endpoint, dir: tempfile::tempdir_in(dir)? };
        std::fs::write(server.ca_file(), ca_pem)?;
        Ok(server)
    }

    pub fn ca_file(&self) -> PathBuf {
        self.dir.path().join("ca.pem")
    }

    /// What an AWS SDK needs to reach it.
    pub fn environment(&self) -> [(&'static str, std::ffi::OsString); 5] {
        [
            ("AWS_ENDPOINT_URL", self.endpoint.as_str().into()),
            ("SSL_CERT_FILE", self.ca_file().into()),
            ("AWS_REGION", "us-east-1".into()),
            ("AWS_ACCESS_KEY_ID", "bench".into()),
            ("AWS_SECRET_ACCESS_KEY", "bench".into()),
        ]
    }

    /// Makes the stream anew, with the load's backlog.
    pub fn create(&mut self, load: Load) -> Outcome {
        self.child.ask(&Order::Create(load))
    }

    /// Adds these records to the backlog.
    pub fn put(&mut self, load: Load, numbers: Range<u64>) -> Outcome {
        self.child.ask(&Order::Put(load, numbers))
    }

    /// Waits until every shard has a subscription, then starts to send the live records. Returns
    /// when the warm-up is over.
    pub fn start_sending(&mut self, load: Load) -> Outcome {
        self.child.ask(&Order::Send(load))
    }

    /// Waits until the last live record is sent.
    pub fn finish_sending(&mut self) -> Outcome<Sent> {
        self.child.receive()
    }

    /// Deregisters every consumer, so that the next peer need not wait to subscribe.
    pub fn end_turn(&mut self) -> Outcome<Served> {
        self.child.ask(&Order::EndTurn)
    }
}
