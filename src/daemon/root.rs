//! Taking the directory that several streams share.

use std::path::Path;
use std::time::{Duration, Instant};

use fanlog_storage::fs::{Disk, FileSystem, Lock};
use fanlog_storage::{Directory, Options};

use crate::config::Config;
use crate::config::directories::Root;
use crate::handler::child::scratch;
use crate::outcome::Outcome;
use crate::server::Server;

/// How long another process gets to leave the directory.
const LOCK_WAIT: Duration = Duration::from_secs(5);

/// Has the server answer in the directory, which no other process can take while the lock lives.
pub(super) async fn take(root: &Root, config: &Config, server: &mut Server) -> Outcome<Lock> {
    let streams = root.streams();
    std::fs::create_dir_all(&streams).map_err(|it| format!("cannot create {streams:?}: {it}"))?;
    let ours = lock(&streams, root).await?;
    // A process with one stream locks the directory itself, and so will a stream of ours that is there.
    let _not_in_use = lock(&root.0, root).await?;
    scratch::remove_all(&root.0);
    for name in config.tables.names() {
        if config.tables.dir_of(&name).ok().flatten().is_some_and(|dir| root.is(&dir)) {
            server.share_socket_with(&name);
        }
    }
    server.serve_shared_socket(&root.0)?;
    Ok(ours)
}

async fn lock(dir: &Path, root: &Root) -> Outcome<Lock> {
    let started = Instant::now();
    while started.elapsed() < LOCK_WAIT {
        match Disk.lock(dir).map_err(|error| format!("cannot lock {dir:?}: {error}"))? {
            Some(lock) => return Ok(lock),
            None => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
    Err(fanlog_storage::Error::Locked(root.0.clone()).into())
}

/// Fails if one stream would start anew in a directory that has its log among those of several.
pub(super) fn check_unshared(dir: &Path) -> Outcome {
    match Root::at(dir) {
        Some(root) if Directory::stream_in(dir, Options::default())?.is_none() => {
            let (names, home) = (root.names().join(", "), root.home_of("NAME"));
            let remedy = format_args!("give them [streams.NAME] tables, or run one in {home:?}");
            Err(format!("{dir:?} is shared by several streams: {names}; {remedy}").into())
        }
        _ => Ok(()),
    }
}
