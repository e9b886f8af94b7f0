//! One stream's traffic and reshards, and its readers.

use std::time::{Duration, Instant};

use fanlog::sim::SimStream;

use super::super::Service;
use super::reader::Reader;

const KEYS: u64 = 23;
const RECORD_BYTES: usize = 2000;
/// A third of this many records is more than a worker's log holds.
const WARM_UP: u64 = 60_000;
/// By this time after a closed shard was read, each cursor's checkpoint at its end is in the table.
const EXPIRES_AFTER: Duration = Duration::from_secs(60);

pub struct Feed {
    pub stream: SimStream,
    readers: Vec<Reader>,
    sent: u64,
    /// The oldest shards, which were closed and wholly read by this time.
    spent: (Vec<String>, Instant),
    expired: usize,
}

impl Feed {
    pub fn new(service: &Service, stream: SimStream) -> Self {
        let readers = Reader::of_each_kind(service, stream.name());
        Self { stream, readers, sent: 0, spent: (Vec::new(), Instant::now()), expired: 0 }
    }

    pub fn put(&mut self) {
        let key = format!("{}-{}", self.stream.name(), self.sent % KEYS);
        let head = format!("{key} {}", self.sent / KEYS);
        self.stream.put(&key, format!("{head:.<RECORD_BYTES$}")).unwrap();
        self.sent += 1;
    }

    /// Whether each worker's log should be full by now, and so should have stopped growing.
    pub fn is_warm(&self) -> bool {
        self.sent > WARM_UP
    }

    pub fn reshard(&self) {
        let open = self.stream.open_shards().len();
        self.stream.update_shard_count(if open > 3 { open.div_ceil(2) } else { open + 1 }).unwrap();
    }

    /// Waits until each reader has had every record, and lets the shards of long ago expire.
    pub fn await_readers(&mut self) {
        self.readers.iter_mut().for_each(|reader| reader.await_records(self.sent));
        if self.spent.1.elapsed() > EXPIRES_AFTER {
            self.spent.0.iter().for_each(|shard| self.stream.expire_shard(shard).unwrap());
            self.expired += self.spent.0.len();
            let open = self.stream.open_shards();
            let closed = self.stream.shards().into_iter().take_while(|it| !open.contains(it));
            self.spent = (closed.collect(), Instant::now());
        }
    }

    pub fn finish(mut self) {
        self.await_readers();
        let repeats = Vec::from_iter(self.readers.into_iter().map(Reader::finish));
        let (name, sent, expired) = (self.stream.name(), self.sent, self.expired);
        println!("{name}: {sent} records, {expired} shards expired, and repeats of {repeats:?}");
    }
}
