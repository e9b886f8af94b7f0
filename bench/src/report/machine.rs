//! What the figures were taken on.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::clock;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    cpu: String,
    pub cores: usize,
    memory_gib: u64,
    kernel: String,
    file_system: String,
    disk: String,
    sync: String,
}

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap_or_default().trim().into()
}

impl Machine {
    /// The disk is the one that holds `dir`.
    pub fn describe(dir: &Path) -> Self {
        let (cpus, mounts) = (read("/proc/cpuinfo"), read("/proc/mounts"));
        let cpu = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split(": ").nth(1));
        let dir = dir.canonicalize().unwrap_or_default();
        let mounts = mounts.lines().filter_map(|line| {
            let mut fields = line.split(' ');
            Some((fields.next()?, fields.next().filter(|at| dir.starts_with(at))?, fields.next()?))
        });
        let (device, _, file_system) =
            mounts.max_by_key(|(_, at, _)| at.len()).unwrap_or(("", "", "an unknown file system"));
        let memory = clock::proc_number("/proc/meminfo", "MemTotal:").unwrap_or_default();
        Self {
            cpu: cpu.unwrap_or("an unknown CPU").into(),
            cores: std::thread::available_parallelism().map_or(0, usize::from),
            memory_gib: (memory / f64::from(1 << 20)).round() as u64,
            kernel: read("/proc/sys/kernel/osrelease").split('-').next().unwrap_or("").into(),
            file_system: file_system.into(),
            disk: disk(device).unwrap_or("no disk that is known".into()),
            sync: "fdatasync".into(),
        }
    }
}

/// Its model or else its name, and whether a sync has a cache to flush.
fn disk(device: &str) -> Option<String> {
    let device = Path::new(device).canonicalize().ok()?;
    let entry = Path::new("/sys/class/block").join(device.file_name()?).canonicalize().ok()?;
    // A partition's entry lies within its disk's.
    let disk = entry.ancestors().take(2).find(|entry| entry.join("queue").exists())?;
    let model = Some(read(disk.join("device/model"))).filter(|model| !model.is_empty());
    let name = model.unwrap_or(disk.file_name()?.display().to_string());
    Some(format!("disk {name} (cache: {})", read(disk.join("queue/write_cache"))))
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cpu, cores, memory_gib, kernel, file_system, disk, sync } = self;
        write!(f, "{cores} cores of {cpu}, {memory_gib} GiB, Linux {kernel}, ")?;
        write!(f, "{file_system} on {disk}, syncing with {sync}.")
    }
}
