//! The Unix socket in the data directory.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tokio::net::{UnixListener, UnixStream};

use super::listen::Peer;
use crate::net::serve::Accept;
use crate::{Error, ErrorKind, Result, sys};

const NAME: &str = "fanlog.sock";
/// A socket's address holds little more than this.
const MAX_PATH: usize = 100;

/// A path to the socket that fits an address, for as long as the second value lives.
fn address(dir: &Path) -> io::Result<(PathBuf, Option<impl Send + use<>>)> {
    let path = dir.join(NAME);
    if path.as_os_str().len() <= MAX_PATH {
        return Ok((path, None));
    }
    let (short, guard) = sys::short_path(dir)?;
    Ok((short.join(NAME), Some(guard)))
}

#[cfg(feature = "cli")]
pub(crate) async fn connect(dir: &Path) -> io::Result<UnixStream> {
    let (address, _dir) = address(dir)?;
    UnixStream::connect(address).await
}

/// Removes the socket's file when dropped.
#[derive(Debug)]
pub(super) struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

#[derive(Debug)]
pub(super) struct Listener {
    listener: UnixListener,
    owner: u32,
}

/// The caller holds the directory's lock, so a socket that is there was left by a crash.
pub(super) fn bind(dir: &Path) -> Result<(Listener, SocketFile)> {
    let path = dir.join(NAME);
    let bound = (|| {
        if path.symlink_metadata().is_ok_and(|it| it.file_type().is_socket()) {
            std::fs::remove_file(&path)?;
        }
        let (address, _dir) = address(dir)?;
        let (listener, file) = (UnixListener::bind(address)?, SocketFile(path.clone()));
        std::fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        io::Result::Ok((Listener { listener, owner: path.metadata()?.uid() }, file))
    })();
    bound.map_err(|error| {
        let remedy = "choose a directory on a local disk that this user can write to";
        Error::new(ErrorKind::Storage, format_args!("cannot create {path:?}: {error}; {remedy}"))
    })
}

impl Accept for Listener {
    type Client = (UnixStream, Peer);

    async fn accept(&self) -> io::Result<(UnixStream, Peer)> {
        loop {
            let (client, _) = self.listener.accept().await?;
            // Anyone could connect in the moment before the socket's mode was set.
            match client.peer_cred() {
                Ok(peer) if [0, self.owner].contains(&peer.uid()) => {
                    let process =
                        peer.pid().map(|id| format!(", process {id}")).unwrap_or_default();
                    return Ok((client, Peer::local(&format!("user {}{process}", peer.uid()))));
                }
                _ => tracing::warn!("refused a connection from another user"),
            }
        }
    }
}
