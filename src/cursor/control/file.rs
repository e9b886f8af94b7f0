//! `controls.json` in the data directory. Later releases must read it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Controls;
use crate::error::blocking;
use crate::{Error, ErrorKind, Result, durable, text};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Content {
    format: u32,
    cursors: Controls,
}

#[derive(Debug)]
pub(crate) struct ControlFile(PathBuf);

impl ControlFile {
    pub fn of(data_dir: &Path) -> Self {
        Self(Path::new(".").join(data_dir).join("controls.json"))
    }

    /// One that cannot be read is an error, since going on would lift its pauses.
    pub async fn read(&self) -> Result<Controls> {
        let path = self.0.clone();
        blocking(move || {
            let failed = |kind, why: &dyn std::fmt::Display| {
                let why = text::printable(&why.to_string());
                let remedy =
                    "deleting it lifts every pause and limit, and forgets the cursors' owners";
                Error::new(kind, format_args!("cannot read {path:?}: {why}; {remedy}"))
            };
            let json = match std::fs::read(&path) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                    return Ok(Controls::new());
                }
                json => json.map_err(|error| failed(ErrorKind::Storage, &error))?,
            };
            match serde_json::from_slice(&json)
                .map_err(|error| failed(ErrorKind::Damaged, &error))?
            {
                Content { format: ..=FORMAT, cursors } => Ok(cursors),
                _ => Err(failed(ErrorKind::NewerFormat, &"a later release wrote it")),
            }
        })
        .await
    }

    pub async fn write(&self, cursors: Controls) -> Result<()> {
        let (path, json) = (self.0.clone(), serde_json::json!(Content { format: FORMAT, cursors }));
        blocking(move || {
            durable::replace(&path, format!("{json}\n").as_bytes()).map_err(|error| {
                let message = format_args!(
                    "cannot write {path:?}: {error}; the change holds only until a restart"
                );
                Error::new(ErrorKind::Storage, message)
            })
        })
        .await
    }
}
