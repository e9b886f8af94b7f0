//! Opening, creating and erasing the log in a directory that is locked.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use crate::directory::{MIN_VOLUME, create_spare, remove_spare};
use crate::error::Context;
use crate::read::Catalog;
use crate::recovery::Recovered;
use crate::segment::Active;
use crate::{Directory, Error, Log, Result, State, Stream, recovery, segment};

impl Directory {
    /// Opens the log, cutting off a torn tail.
    pub fn open(self) -> Result<Log> {
        self.start(recovery::recover)
    }

    fn start(mut self, recover: impl FnOnce(&Self) -> Result<Recovered>) -> Result<Log> {
        if let Some(room) = self.fit_volume()?.filter(|&room| room < self.options.max_disk) {
            let mebibytes = (room - self.headroom) >> 20;
            tracing::info!(
                "the volume is smaller than max_disk, so the log keeps within {mebibytes} MiB"
            );
        }
        let recovered = recover(&self)?;
        Log::start(self, recovered)
    }

    /// Creates a log for `stream`, or opens the one that is there.
    pub fn create(mut self, stream: Stream, retention: Duration) -> Result<Log> {
        if self.has_log()? {
            return self.open();
        }
        if let Some(free) = self.fit_volume()?.filter(|&room| room < MIN_VOLUME) {
            return Err(Error::NoRoom { path: self.path().into(), free, needed: MIN_VOLUME });
        }
        // An earlier process may have made any of these and died before it synced them.
        for parent in self.segments.ancestors().skip(1) {
            use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
            let parent = if parent.as_os_str().is_empty() { Path::new(".") } else { parent };
            let synced = self.options.fs.sync_dir(parent);
            match synced.as_ref().map_err(std::io::Error::kind) {
                // One that cannot be read or synced at all was not written to by us either.
                Err(PermissionDenied | ReadOnlyFilesystem | InvalidInput) => {}
                _ => synced.context("sync", parent)?,
            }
        }
        create_spare(&self)?;
        let state = State::new(stream, retention);
        let open = segment::begin_segment(&self, 1, &state)?;
        // Recovery would read all of the segment's reserved room, only to find it blank.
        self.start(|_| Ok(Recovered { state, open, active: Active::new(1), sealed: [].into() }))
    }

    /// Deletes the log's files and the directories that locking made.
    pub(crate) fn erase(&self) -> Result<()> {
        let fs = &self.options.fs;
        // Without a log beside it, the catalogue would be taken for someone else's.
        if self.options.catalog {
            Catalog::erase(&self.catalog).context("delete", &self.catalog)?;
        }
        let names = self.list_segments()?.into_iter().rev().map(|(id, _)| segment::file_name(id));
        for path in names.map(|name| self.segments.join(name)) {
            fs.remove(&path).context("delete", &path)?;
        }
        remove_spare(self)?;
        self.unmake();
        Ok(())
    }
}
