//! The streams of one host, and each one's part of its limits.
//!
//! 1. A host has one stream of each name.
//! 2. A stream has its part while it runs, and also while `fanlog run` is trying to start it.
//! 3. The parts are worked out again whenever a stream comes or goes, and as the logs grow.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use fanlog_storage::{Limits, Log};
use parking_lot::Mutex;

use crate::budget::{Budgets, DiskUse};
use crate::{Error, ErrorKind, Result, Status, Trouble};

/// How often the disk is shared out again.
pub(super) const SHARE_EVERY: Duration = Duration::from_secs(2);

/// A consumer, as its host sees it.
pub(crate) trait HostedStream: Debug + Send + Sync {
    fn log(&self) -> &Log;

    fn status(&self) -> Status;
}

#[derive(Debug)]
pub(super) struct Places {
    pub budgets: Budgets,
    /// The least disk that a log can work with.
    pub least_disk: u64,
    places: Mutex<BTreeMap<String, Place>>,
    shared_at: Mutex<Instant>,
}

#[derive(Debug, Default)]
struct Place {
    /// A consumer has the name, though it may still be starting.
    is_taken: bool,
    /// A stream that is started again is expected twice, until the old one has stopped.
    expected: usize,
    stream: Option<Weak<dyn HostedStream>>,
    /// What its log took on disk, and kept free, when it was last seen.
    bytes: u64,
    /// Why an expected stream is not running.
    trouble: Option<Trouble>,
}

impl Place {
    fn stream(&self) -> Option<Arc<dyn HostedStream>> {
        self.stream.as_ref()?.upgrade()
    }

    fn has_a_part(&self) -> bool {
        self.expected > 0 || self.stream.is_some()
    }

    fn disk_use(&mut self, stream: Option<&dyn HostedStream>) -> DiskUse {
        let log = stream.map(HostedStream::log);
        if let Some(usage) = log.map(|log| log.usage()) {
            self.bytes = usage.bytes + usage.kept_free;
        }
        DiskUse { bytes: self.bytes, limit: log.map_or(0, |log| log.limits().max_disk) }
    }
}

impl Places {
    pub fn new(budgets: Budgets, least_disk: u64) -> Arc<Self> {
        let (places, shared_at) = (Mutex::default(), Instant::now().into());
        Arc::new(Self { budgets, least_disk, places, shared_at })
    }

    pub fn running(&self) -> Vec<Arc<dyn HostedStream>> {
        self.places.lock().values().filter_map(Place::stream).collect()
    }

    /// Each stream that is expected, with why it is not running if it has failed.
    pub fn expected(&self) -> Vec<(String, Option<Trouble>)> {
        let places = self.places.lock();
        let expected = places.iter().filter(|(_, place)| place.expected > 0);
        expected.map(|(name, place)| (name.clone(), place.trouble.clone())).collect()
    }

    pub fn check_room(&self, streams: usize) -> Result<()> {
        if streams > 1 && self.budgets.max_disk / (streams as u64) < self.least_disk {
            let least = self.least_disk.div_ceil(1 << 20);
            return Err(Error::invalid(format_args!(
                "max_disk is too small for {streams} streams, which need {least} MiB each"
            )));
        }
        Ok(())
    }

    /// The limits for a log of so many `bytes` that is about to be opened.
    pub fn limits_for(&self, name: Option<&str>, bytes: u64) -> Result<Limits> {
        // The last handle on a stream must be dropped outside the lock, since that comes back here.
        let mut streams = Vec::new();
        let mut logs = vec![DiskUse { bytes, limit: 0 }];
        for (other, place) in self.places.lock().iter_mut() {
            if place.has_a_part() && Some(other.as_str()) != name {
                streams.push(place.stream());
                logs.push(place.disk_use(streams.last().and_then(Option::as_deref)));
            }
        }
        self.check_room(logs.len())?;
        Ok(self.budgets.for_logs(&logs, self.least_disk)[0])
    }

    /// Takes a stream's name, until the result is dropped.
    pub fn admit(self: &Arc<Self>, name: &str) -> Result<Membership> {
        let mut places = self.places.lock();
        if std::mem::replace(&mut places.entry(name.into()).or_default().is_taken, true) {
            let remedy = "give one of them another name";
            let message = format_args!("the host has a stream called {name} already; {remedy}");
            return Err(Error::new(ErrorKind::InUse, message));
        }
        Ok(Membership { places: self.clone(), name: name.into() })
    }

    /// Keeps a part for a stream whose log takes so many `bytes`, until the result is dropped.
    pub fn expect(self: &Arc<Self>, name: &str, bytes: u64) -> Expected {
        self.change(name, |place| {
            place.expected += 1;
            (place.bytes, place.trouble) = (bytes, None);
        });
        Expected { places: self.clone(), name: name.into() }
    }

    /// Every stream calls this, and only the first in each interval has work to do.
    pub fn share_if_due(&self) {
        let mut shared_at = self.shared_at.lock();
        if shared_at.elapsed() >= SHARE_EVERY / 2 {
            *shared_at = Instant::now();
            drop(shared_at);
            self.share();
        }
    }

    fn change(&self, name: &str, change: impl FnOnce(&mut Place)) {
        let mut places = self.places.lock();
        change(places.entry(name.into()).or_default());
        places.retain(|_, place| place.is_taken || place.expected > 0);
        drop(places);
        self.share();
    }

    fn share(&self) {
        // The last handle on a stream must be dropped outside the lock, since that comes back here.
        let mut streams = Vec::new();
        let (mut places, mut logs) = (self.places.lock(), Vec::new());
        for place in places.values_mut().filter(|place| place.has_a_part()) {
            streams.push(place.stream());
            logs.push(place.disk_use(streams.last().and_then(Option::as_deref)));
        }
        for (stream, limits) in streams.iter().zip(self.budgets.for_logs(&logs, self.least_disk)) {
            let log = stream.as_deref().map(HostedStream::log);
            log.filter(|log| log.limits() != limits).inspect(|log| log.set_limits(limits));
        }
    }
}

/// A consumer's place on its host.
#[derive(Debug)]
pub(crate) struct Membership {
    places: Arc<Places>,
    name: String,
}

impl Membership {
    /// The stream has started.
    pub fn attach(&self, stream: Weak<dyn HostedStream>) {
        self.places.change(&self.name, |place| place.stream = Some(stream));
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.places.change(&self.name, |place| (place.is_taken, place.stream) = (false, None));
    }
}

/// The place of a stream that `fanlog run` keeps running.
#[derive(Debug)]
pub(crate) struct Expected {
    places: Arc<Places>,
    name: String,
}

impl Expected {
    pub fn set_trouble(&self, trouble: Option<Trouble>) {
        self.places.change(&self.name, |place| place.trouble = trouble);
    }
}

impl Drop for Expected {
    fn drop(&mut self) {
        self.places.change(&self.name, |place| place.expected -= 1);
    }
}

#[cfg(test)]
mod tests {
    use fanlog_storage::{Directory, HashRange, Options, RecordsBuilder, Shard, Stream};

    use super::*;

    const TOTAL: u64 = 8 << 20;

    #[derive(Debug)]
    struct BareLog(Log);

    impl HostedStream for BareLog {
        fn log(&self) -> &Log {
            &self.0
        }

        fn status(&self) -> Status {
            unreachable!("sharing the disk asks for no status")
        }
    }

    /// A log of so many shards, with sixteen cursors and one record that is longer than a segment.
    async fn log_of(dir: &std::path::Path, shards: usize) -> Arc<dyn HostedStream> {
        let options = Options { max_disk: TOTAL / 4, ..Options::default() };
        let (arn, consumer_name, created) = Default::default();
        let stream = Stream { arn, created, consumer_name, start: None };
        let directory = Directory::lock_or_create(dir, options).unwrap();
        let log = directory.create(stream, Duration::from_secs(86_400)).unwrap();
        for number in 0..shards {
            let id = format!("shard-{number}").parse().unwrap();
            log.add_shard(&id, Shard::new(Vec::new(), HashRange::ALL, created)).unwrap();
        }
        for number in 0..16 {
            log.create_cursor(&format!("cursor-{number}").parse().unwrap(), None).unwrap();
        }
        let mut records = RecordsBuilder::default();
        records.push("1", None, created, &[0; 200 << 10]).unwrap();
        log.append(&"shard-0".parse().unwrap(), records.finish(), None).unwrap();
        log.sync().await.unwrap();
        Arc::new(BareLog(log))
    }

    #[tokio::test]
    async fn the_room_that_a_log_keeps_for_positions_counts_towards_its_part() {
        let dirs = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let many = log_of(dirs[0].path(), 300).await;
        let few = log_of(dirs[1].path(), 1).await;
        // By their files alone, neither would want more than its floor.
        assert!([&many, &few].iter().all(|stream| stream.log().usage().bytes < TOTAL / 8));
        let places = Places::new(Budgets::new(64 << 20, TOTAL), 0);
        let _members = [("many", &many), ("few", &few)].map(|(name, stream)| {
            let member = places.admit(name).unwrap();
            member.attach(Arc::downgrade(stream));
            member
        });
        let [many, few] = [&many, &few].map(|stream| stream.log().limits().max_disk);
        assert!(many > few && many + few <= TOTAL, "{many} and {few}");
    }
}
