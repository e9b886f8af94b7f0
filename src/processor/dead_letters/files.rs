//! Dead letters on disk: `dead-letters/CURSOR/ID.json`, a file each.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use fanlog_storage::CursorName;
use tokio::sync::Mutex;

use super::DeadLetter;
use crate::error::blocking;
use crate::{Error, ErrorKind, Result, durable, text};

const FOLDER: &str = "dead-letters";
/// A file takes whole blocks.
const BLOCK: u64 = 4096;
/// A directory's time of change is coarse, so it is not trusted for longer than this.
const MEASURE_AGAIN: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub(super) struct Files {
    dir: Arc<Path>,
    measure: Arc<Mutex<Option<Measure>>>,
}

/// What the letters take at most. Others may delete some, so they are measured again before one is
/// refused, unless the directory has not changed since the last refusal.
#[derive(Clone, Copy, Debug)]
struct Measure {
    size: u64,
    /// When the last refusal was, and the directory's time of change then.
    refused: Option<(Instant, Option<SystemTime>)>,
}

fn failed(action: &str, path: &Path, error: io::Error) -> Error {
    Error::new(ErrorKind::Storage, format_args!("cannot {action} {path:?}: {error}"))
}

pub(super) fn full(limit: u64) -> Error {
    let message = format_args!(
        "its dead letters have reached their limit of {limit} bytes; make room with \
         `fanlog dead-letters redrive` or `purge`"
    );
    Error::new(ErrorKind::Storage, message)
}

/// A directory that is missing has none.
fn entries_of(dir: &Path) -> Result<Vec<fs::DirEntry>> {
    match fs::read_dir(dir).and_then(Iterator::collect) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries.map_err(|error| failed("list", dir, error)),
    }
}

pub(crate) fn is_id(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
    text.len() <= 230
        && text.starts_with(|it: char| it.is_ascii_digit())
        && text.bytes().all(is_plain)
}

impl Files {
    pub fn new(data_dir: &Path, cursor: &CursorName) -> Self {
        Self { dir: data_dir.join(FOLDER).join(cursor.as_str()).into(), measure: Arc::default() }
    }

    /// Runs `work` on a letter's file, if there is one.
    async fn with_file<T: Send + 'static>(
        &self,
        id: &str,
        action: &'static str,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        if !is_id(id) {
            return Ok(None);
        }
        let path = self.path(id);
        blocking(move || match work(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            result => result.map(Some).map_err(|error| failed(action, &path, error)),
        })
        .await
    }

    fn path(&self, id: &str) -> PathBuf {
        self.dir.join(format!("{id}.json"))
    }

    pub async fn get(&self, id: &str) -> Result<Option<DeadLetter>> {
        let named = id.to_owned();
        self.with_file(id, "read", move |path| {
            let unreadable = |why: String| io::Error::other(text::printable(&why));
            let letter = serde_json::from_slice::<DeadLetter>(&fs::read(path)?);
            let letter = letter.map_err(|error| unreadable(text::json_fault(&error)))?;
            if letter.id() == named {
                Ok(letter)
            } else {
                Err(unreadable("it holds another id".into()))
            }
        })
        .await
    }

    /// Says whether there was such a file. If a crash brings it back, it is only handled again.
    pub async fn remove(&self, id: &str) -> Result<bool> {
        Ok(self.with_file(id, "delete", |path| fs::remove_file(path)).await?.is_some())
    }

    pub async fn ids(&self) -> Result<Vec<String>> {
        let files = self.clone();
        blocking(move || files.list_ids()).await
    }

    fn list_ids(&self) -> Result<Vec<String>> {
        Ok(self.list()?.into_iter().map(|(id, _)| id).collect())
    }

    /// Each letter's id, and its file.
    fn list(&self) -> Result<Vec<(String, fs::DirEntry)>> {
        let describe = |entry: fs::DirEntry| {
            let id =
                entry.file_name().to_str()?.strip_suffix(".json").filter(|id| is_id(id))?.into();
            Some((id, entry))
        };
        Ok(entries_of(&self.dir)?.into_iter().filter_map(describe).collect())
    }

    /// What the letters take on disk.
    fn size(&self) -> Result<u64> {
        let files = self.list()?.into_iter().filter_map(|(_, entry)| entry.metadata().ok());
        Ok(files.map(|file| file.len().next_multiple_of(BLOCK)).sum())
    }

    /// The ids of each cursor that has a folder. This blocks.
    pub fn all_ids(data_dir: &Path) -> Result<std::collections::HashMap<CursorName, Vec<String>>> {
        let cursors =
            entries_of(&data_dir.join(FOLDER))?.into_iter().filter(|it| it.path().is_dir());
        let cursors = cursors.filter_map(|it| it.file_name().to_str()?.parse::<CursorName>().ok());
        cursors.map(|it| Self::new(data_dir, &it).list_ids().map(|ids| (it, ids))).collect()
    }

    /// Stores a letter durably, unless that takes the letters past `limit`. The first always fits.
    pub async fn add(&self, letter: &DeadLetter, limit: u64) -> Result<()> {
        // Lanes wait here, and not each on a thread.
        let mut measure = self.measure.clone().lock_owned().await;
        let (files, letter) = (self.clone(), letter.clone());
        blocking(move || {
            let json = serde_json::to_vec(&letter);
            let mut json = json.map_err(|error| Error::new(ErrorKind::Internal, error))?;
            json.push(b'\n');
            let (path, needed) =
                (files.path(letter.id()), (json.len() as u64).next_multiple_of(BLOCK));
            let changed = files.dir.metadata().and_then(|dir| dir.modified()).ok();
            let is_current =
                |(at, then): (Instant, _)| then == changed && at.elapsed() < MEASURE_AGAIN;
            let known = measure
                .filter(|it| it.size + needed <= limit || it.refused.is_some_and(is_current));
            let size = match known {
                Some(known) => known.size,
                None => files.size()?,
            };
            if size > 0 && size + needed > limit && !path.exists() {
                *measure =
                    known.or(Some(Measure { size, refused: Some((Instant::now(), changed)) }));
                return Err(full(limit));
            }
            files
                .write(&path, &json, known.is_none_or(|it| it.refused.is_some()))
                .map_err(|error| failed("write", &path, error))?;
            *measure = Some(Measure { size: size + needed, refused: None });
            Ok(())
        })
        .await
    }

    fn write(&self, path: &Path, json: &[u8], is_first: bool) -> io::Result<()> {
        // An earlier process may have made the directories, and died before it synced them.
        let levels = if is_first || !self.dir.is_dir() { 2 } else { 0 };
        DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
        durable::replace(path, json)?;
        self.dir.ancestors().skip(1).take(levels).try_for_each(|dir| File::open(dir)?.sync_all())
    }
}
