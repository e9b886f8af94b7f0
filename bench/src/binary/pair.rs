//! A fleet of two workers, each with both listeners.

use std::path::Path;
use std::time::Duration;

use super::Daemon;
use crate::external::{Installed, Moto};
use crate::outcome::Outcome;
use crate::server::Server;
use crate::{child, clock};

#[derive(Debug)]
pub struct Pair {
    /// It was alone at first, so it holds a stream's only shard.
    pub first: Option<Daemon>,
    pub second: Daemon,
    _moto: Moto,
}

impl Pair {
    /// Returns once the shards are shared and being ingested, and the logs have `records`.
    pub fn start(
        (program, installed): (&Path, &Installed),
        server: &Server,
        dir: &Path,
        records: u64,
    ) -> Outcome<Self> {
        let moto = Moto::start(installed, dir)?;
        let config = format!(
            "lease_table = 'leases'\nlease_endpoint_url = '{}'\nallow_anonymous = true\n\
             listen = '127.0.0.1:0'\nkinesis_listen = '127.0.0.1:0'\n[cursor.bench]",
            moto.url
        );
        let start = |name: &str, workers: usize| {
            std::fs::create_dir(dir.join(name))?;
            let worker = Daemon::start(program, &[], server, &dir.join(name), &config)?;
            let look = || Ok(is_settled(&worker.fleet_status()?, workers, records).then_some(()));
            child::wait_every(Duration::from_millis(100), "the fleet to settle", look)?;
            Outcome::Ok(worker)
        };
        Ok(Self { first: Some(start("first", 1)?), second: start("second", 2)?, _moto: moto })
    }

    /// What each has used so far.
    pub fn cpu(&self) -> Outcome<[Duration; 2]> {
        let first = self.first.as_ref().map(|first| clock::cpu_of(first.pid)).transpose()?;
        Ok([first.unwrap_or_default(), clock::cpu_of(self.second.pid)?])
    }

    pub fn stop(self) -> Outcome {
        self.first.map(Daemon::stop).transpose()?;
        self.second.stop()
    }
}

fn is_settled(status: &fanlog::Status, workers: usize, records: u64) -> bool {
    let Some(fleet) = status.fleet.as_ref().filter(|it| it.workers.len() == workers) else {
        return false;
    };
    fleet.left_out.is_empty()
        && fleet.workers.iter().all(|it| it.open_shards >= status.shards.len() / workers)
        && status.shards.iter().all(|shard| shard.delivering)
        && status.log.records - status.log.unsynced_records >= records
}
