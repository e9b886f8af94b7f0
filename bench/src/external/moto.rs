//! moto's server, which stands in for DynamoDB.

use std::path::Path;

use super::installed::Installed;
use super::programs::{probe, start_server};
use crate::child::{self, Process};
use crate::outcome::Outcome;

#[derive(Debug)]
pub struct Moto {
    pub url: String,
    _process: Process,
}

impl Moto {
    /// Why it cannot be run, if it cannot.
    pub fn find(installed: &Installed) -> Result<(), String> {
        probe(&installed.moto, &["--help"]).map(drop)
    }

    pub fn start(installed: &Installed, dir: &Path) -> Outcome<Self> {
        let mut moto = child::command(&[], &installed.moto);
        moto.args(["--host", "127.0.0.1", "--port", "0"]);
        let (process, port) = start_server(&mut moto, &dir.join("moto.log"), |log| {
            let (_, rest) = log.split_once("Running on http://127.0.0.1:")?;
            rest.split_once('\n')?.0.parse::<u16>().ok()
        })?;
        Ok(Self { url: format!("http://127.0.0.1:{port}"), _process: process })
    }
}
