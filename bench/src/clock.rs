//! What a process can measure of itself and of its machine's time.

use std::fmt::Display;
use std::ops::Sub;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};
use nix::unistd::Pid;
use rustix::time::{ClockId, clock_gettime};

use crate::outcome::Outcome;

static SYNCS: AtomicU64 = AtomicU64::new(0);

fn read(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

/// A monotonic time that all processes on the machine share.
pub fn now() -> Duration {
    read(ClockId::Monotonic)
}

pub fn sleep_until(time: Duration) {
    std::thread::sleep(time.saturating_sub(now()));
}

/// What this process has used so far or, as a difference, between two moments.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub wall: Duration,
    /// The user and system time of all its threads.
    pub cpu: Duration,
    /// How often its log has synced.
    pub syncs: u64,
}

impl Usage {
    pub fn now() -> Self {
        let syncs = SYNCS.load(Ordering::Relaxed);
        Self { wall: now(), cpu: read(ClockId::ProcessCPUTime), syncs }
    }

    /// The CPU time as a percentage of one core.
    pub fn busy(self) -> f64 {
        100.0 * self.cpu.div_duration_f64(self.wall)
    }
}

impl Sub for Usage {
    type Output = Self;

    fn sub(self, from: Self) -> Self {
        Self {
            wall: self.wall.saturating_sub(from.wall),
            cpu: self.cpu.saturating_sub(from.cpu),
            syncs: self.syncs.saturating_sub(from.syncs),
        }
    }
}

/// The user and system time of another process, which may have ended but has not been waited for.
pub fn cpu_of(process: u32) -> Outcome<Duration> {
    Ok(nix::time::clock_getcpuclockid(Pid::from_raw(process.try_into()?))?.now()?.into())
}

/// The writes that the device under `dir` has completed, for any process.
pub fn device_writes(dir: &Path) -> Option<f64> {
    let device = std::fs::metadata(dir).ok()?.dev();
    let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
    let counts = std::fs::read_to_string(format!("/sys/dev/block/{major}:{minor}/stat")).ok()?;
    counts.split_whitespace().nth(4)?.parse().ok()
}

/// The time of all the machine's cores so far, and the part that its host gave to others.
#[derive(Clone, Copy, Debug)]
pub struct Cores {
    ticks: f64,
    stolen: f64,
}

impl Cores {
    pub fn now() -> Option<Self> {
        let stat = std::fs::read_to_string("/proc/stat").ok()?;
        // The eighth is the stolen time, and those after it are counted twice.
        let kinds = stat.split_whitespace().skip(1).take(8).map(|ticks| ticks.parse().ok());
        let kinds: Vec<f64> = kinds.collect::<Option<_>>()?;
        Some(Self { ticks: kinds.iter().sum(), stolen: *kinds.get(7)? })
    }

    /// The percentage that has been stolen since.
    pub fn stolen_since(self) -> Option<f64> {
        let now = Self::now().filter(|now| now.ticks > self.ticks)?;
        Some(100.0 * (now.stolen - self.stolen) / (now.ticks - self.ticks))
    }
}

/// The number after `name` in a file of `/proc`.
pub fn proc_number(path: &str, name: &str) -> Option<f64> {
    let text = std::fs::read_to_string(path).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

/// The most memory that a process has had resident, in MiB.
pub fn peak_rss(process: impl Display) -> Option<f64> {
    Some(proc_number(&format!("/proc/{process}/status"), "VmHWM:")? / 1024.0)
}

/// The bytes that this process has had read from a disk, and not from the page cache.
pub fn disk_reads() -> Option<f64> {
    proc_number("/proc/self/io", "read_bytes:")
}

/// From now on, counts the syncs that a log reports. Its other metrics stay off.
pub fn count_syncs() -> Outcome {
    Ok(metrics::set_global_recorder(SyncCounter).or(Err("there is a recorder already"))?)
}

struct SyncCounter;

impl metrics::HistogramFn for SyncCounter {
    fn record(&self, _: f64) {
        SYNCS.fetch_add(1, Ordering::Relaxed);
    }
}

impl metrics::Recorder for SyncCounter {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
        Counter::noop()
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        match key.name() {
            "fanlog_log_sync_duration_seconds" => Histogram::from_arc(Arc::new(Self)),
            _ => Histogram::noop(),
        }
    }
}
