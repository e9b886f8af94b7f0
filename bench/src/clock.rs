//! What a process can measure of itself.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

fn read(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

/// A monotonic time that all processes on the machine share.
pub fn now() -> Duration {
    read(ClockId::Monotonic)
}

/// The user and system time of all this process's threads.
pub fn cpu() -> Duration {
    read(ClockId::ProcessCPUTime)
}

/// The most memory that this process has had resident, in MiB.
pub fn peak_rss() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(kib.trim().strip_suffix("kB")?.trim().parse::<f64>().ok()? / 1024.0)
}
