//! What the process uses, and whether that stays flat.
//!
//! A backlog or a reshard makes peaks, while a leak raises the floor. So the lower quartile of the
//! last third of the samples is held against that of the first third.

use std::fs::{read_dir, read_to_string};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::super::http::Api;
use super::Process;

/// Each third then spans a split and a merge.
pub const FEWEST_SAMPLES: usize = 90;

/// Each measure, and how far its floor may rise for each stream. In 30 minutes some 300,000
/// records, 200 shards, 250 faults and 300 segments lie between the two thirds. One descriptor,
/// thread, task or series for each of any of these is far over its tolerance, as are 11 bytes of
/// memory for each record.
/// An allocator whose heaps fragment has risen by 8 to 12 MiB, and jemalloc by 1.
const MEASURES: [(&str, u64); 8] = [
    ("resident heap, KiB", 3 << 10),
    ("file descriptors", 16),
    ("threads", 8),
    ("async tasks", 24),
    ("segments, KiB", 2 << 10),
    // sled takes 3 KiB more for each segment, until it starts to reuse its file at about 520 KiB.
    ("catalogue, KiB", 640),
    // They are forgotten at a listing, and this many are made between two.
    ("outlived shards", 12),
    ("metric series", 12),
];

/// A value for each of `MEASURES`.
pub type Sample = [u64; MEASURES.len()];

pub struct Probe {
    proc: PathBuf,
    metrics: Api,
    max_disk: u64,
}

impl Probe {
    pub fn new(run: &Process, max_disk: u64) -> Self {
        let log = run.stderr();
        let address = log.split_once("url=http://").unwrap().1.split('/').next().unwrap();
        let proc = Path::new("/proc").join(run.pid().as_raw_nonzero().to_string());
        Self { proc, metrics: Api(address.into()), max_disk }
    }

    fn scrape(&self) -> String {
        self.metrics.connect().send("GET /metrics", "Host: x\r\n", "").rest()
    }

    pub fn total(&self, metric: &str) -> u64 {
        total(&self.scrape(), metric)
    }

    /// `streams` has the directory and the status of each.
    pub fn sample(&self, streams: &[(PathBuf, Value)]) -> Sample {
        let (process, scrape) = (read_to_string(self.proc.join("status")).unwrap(), self.scrape());
        let field = |name: &str| {
            process.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
        };
        let size_of = |name| streams.iter().map(|(dir, _)| size(&dir.join(name))).sum::<u64>();
        let segments = size_of("segments");
        // Files come and go while they are added up, so one may count twice.
        assert!(
            segments <= self.max_disk + self.max_disk / 8,
            "the segments take {segments} bytes"
        );
        [
            // The rest of what is resident is the program's own file.
            field("RssAnon:"),
            read_dir(self.proc.join("fd")).unwrap().count() as u64,
            field("Threads:"),
            total(&scrape, "fanlog_runtime_tasks"),
            segments >> 10,
            size_of("catalog") >> 10,
            streams.iter().map(|(_, it)| outlived_shards(it)).sum(),
            scrape.lines().filter(|line| line.starts_with("fanlog_")).count() as u64,
        ]
    }
}

/// How many known shards are older than each one that has records in the log. The newer ones have to
/// be known, and their number swings with the reshards that chance puts within the log's reach.
fn outlived_shards(status: &Value) -> u64 {
    let shards = status["shards"].as_array().unwrap();
    let id = |shard: &Value| shard["shard_id"].as_str().unwrap().to_owned();
    let oldest_held = shards.iter().filter(|shard| shard["records"] != 0).map(id).min();
    shards.iter().filter(|shard| Some(id(shard)) < oldest_held).count() as u64
}

/// The sum of a metric's series, of which there must be one.
fn total(scrape: &str, metric: &str) -> u64 {
    let series = scrape.lines().filter(|line| line.split('{').next() == Some(metric));
    let values = series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap() as u64);
    values.reduce(|sum, value| sum + value).unwrap_or_else(|| panic!("{metric} is not served"))
}

fn size(dir: &Path) -> u64 {
    let entries = read_dir(dir).unwrap().map(Result::unwrap);
    let sizes = entries.map(|entry| match entry.metadata() {
        Ok(found) if found.is_dir() => size(&entry.path()),
        found => found.map_or(0, |found| found.len()),
    });
    sizes.sum()
}

/// Prints a table, and gives the measures that grew by more than they may.
pub fn report(samples: &[Sample], streams: u64) -> Vec<&'static str> {
    let row = |name: &str, cells: [String; 5]| {
        println!("{name:<20}{}", cells.map(|cell| format!("{cell:>10}")).concat());
    };
    row("floor of each third", ["first", "middle", "last", "may rise", "peak"].map(String::from));
    let mut grown = Vec::new();
    for (at, (name, tolerance)) in MEASURES.into_iter().enumerate() {
        let tolerance = tolerance * streams;
        let [first, middle, last] = [0, 1, 2].map(|third| {
            let part = &samples[samples.len() * third / 3..samples.len() * (third + 1) / 3];
            let mut values: Vec<_> = part.iter().map(|sample| sample[at]).collect();
            values.sort_unstable();
            values[values.len() / 4]
        });
        let peak = samples.iter().map(|sample| sample[at]).max().unwrap();
        row(name, [first, middle, last, tolerance, peak].map(|it| it.to_string()));
        grown.extend((last > first + tolerance).then_some(name));
    }
    grown
}

#[test]
fn a_slow_leak_counts_as_growth_and_a_late_burst_does_not() {
    let sample = |at: u64| [if at > 260 { 1 << 20 } else { 0 }, at / 10, 0, 0, 0, 0, 0, 0];
    assert_eq!(report(&Vec::from_iter((0..300).map(sample)), 1), ["file descriptors"]);
}
