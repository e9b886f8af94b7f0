//! A Redis server of our own, which listens only on a Unix socket and syncs before it answers.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::installed::Installed;
use super::programs::{probe, start_server};
use crate::child;
use crate::child::Process;
use crate::outcome::Outcome;

#[derive(Debug)]
pub struct Redis {
    pub socket: PathBuf,
    _process: Process,
    _socket_dir: TempDir,
}

impl Redis {
    /// Its name and version, or why it cannot be run.
    pub fn find(installed: &Installed) -> Result<String, String> {
        let about = probe(&installed.redis, &["--version"])?;
        let version = about.split(' ').find_map(|word| word.strip_prefix("v="));
        Ok(format!("Redis {}", version.ok_or("the Redis server gives no version")?))
    }

    pub fn start(installed: &Installed, dir: &Path) -> Outcome<Self> {
        // A socket's path has to be short, which `dir` may not be.
        let socket_dir = tempfile::tempdir()?;
        let socket = socket_dir.path().join("redis");
        let mut command = child::command(&[], &installed.redis);
        command.args(["--port", "0", "--unixsocket"]).arg(&socket).arg("--dir").arg(dir);
        command.args(["--appendonly", "yes", "--appendfsync", "always"]);
        // Snapshots and rewrites would only slow it down.
        command.args(["--save", "", "--auto-aof-rewrite-percentage", "0"]);
        let is_ready = |log: &str| log.to_lowercase().find("ready to accept connections");
        let (process, _) = start_server(&mut command, &dir.join("redis.log"), is_ready)?;
        Ok(Self { socket, _process: process, _socket_dir: socket_dir })
    }
}
