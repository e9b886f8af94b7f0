//! The state behind the endpoint: one account in one region.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use parking_lot::{Mutex, RwLock};

use super::calls::History;
use super::clock;
use super::clock::Millis;
use super::error::{Result, SimError, no_stream};
use super::fault::Faults;
use super::model::{Stream, check_name};
use super::options::{ACCOUNT, Options};

pub(super) struct Service {
    pub options: Arc<Options>,
    pub faults: Faults,
    pub history: History,
    pub started: Instant,
    streams: RwLock<BTreeMap<String, Arc<Stream>>>,
    incarnations: AtomicU32,
    last_created: Mutex<HashMap<String, Millis>>,
}

impl Service {
    pub fn new(options: Options) -> Self {
        Self {
            options: Arc::new(options),
            faults: Faults::default(),
            history: History::default(),
            started: Instant::now(),
            streams: RwLock::default(),
            // Random, so that a restarted simulator disowns its predecessor's sequence numbers.
            incarnations: AtomicU32::new(fastrand::u32(..)),
            last_created: Mutex::default(),
        }
    }

    pub fn create_stream(&self, name: &str, shards: usize) -> Result<Arc<Stream>> {
        check_name("stream", name)?;
        let mut streams = self.streams.write();
        if streams.contains_key(name) {
            return Err(SimError::in_use(format!(
                "Stream {name} under account {ACCOUNT} already exists."
            )));
        }
        let incarnation = self.incarnations.fetch_add(1, Ordering::Relaxed);
        let age = clock::millis(self.options.stream_age) / 1000 * 1000;
        let created = self.creation_time(name).saturating_sub(age);
        let stream = Arc::new(Stream::new(name, shards, incarnation, created, &self.options)?);
        streams.insert(name.to_owned(), Arc::clone(&stream));
        Ok(stream)
    }

    /// Whole seconds, and later than the last time for `resource`: its creation time is all that
    /// tells a re-created stream or consumer from the old one.
    pub fn creation_time(&self, resource: &str) -> Millis {
        let mut last_created = self.last_created.lock();
        let last = last_created.entry(resource.to_owned()).or_default();
        *last = (clock::now() / 1000 * 1000).max(*last + 1000);
        *last
    }

    pub fn delete_stream(&self, name: &str) -> Result<()> {
        let stream = self.streams.write().remove(name).ok_or_else(|| no_stream(name))?;
        stream.delete();
        Ok(())
    }

    pub fn stream(&self, name: &str) -> Result<Arc<Stream>> {
        self.streams.read().get(name).cloned().ok_or_else(|| no_stream(name))
    }

    pub fn stream_by_arn(&self, arn: &str) -> Result<Arc<Stream>> {
        let (_, name) = arn
            .split_once(":stream/")
            .ok_or_else(|| SimError::validation(format!("{arn} is not a stream's ARN")))?;
        let stream = self.stream(name)?;
        if stream.arn != arn {
            return Err(SimError::not_found(format!("Stream {arn} not found; try {}", stream.arn)));
        }
        Ok(stream)
    }

    /// In order of name.
    pub fn streams(&self) -> Vec<Arc<Stream>> {
        self.streams.read().values().cloned().collect()
    }
}
