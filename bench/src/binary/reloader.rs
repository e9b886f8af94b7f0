//! A thread that keeps changing a daemon's last processor, and reloading it.

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use super::Daemon;
use crate::outcome::Outcome;

pub const RELOAD_EVERY: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub struct Reloader {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<Outcome<u64>>,
}

impl Reloader {
    /// `config` is the text that the daemon was started with.
    pub fn start(daemon: &Daemon, config: String) -> Self {
        let (stop, stopped) = mpsc::channel();
        let (file, mut reload) = (daemon.config_file(), daemon.command("reload"));
        let thread = std::thread::spawn(move || {
            let mut count = 0;
            while stopped.recv_timeout(RELOAD_EVERY) == Err(RecvTimeoutError::Timeout) {
                count += 1;
                write!(std::fs::File::create(&file)?, "{config}timeout = '{}s'", 100 + count)?;
                if !String::from_utf8(reload.output()?.stdout)?.contains("Restarted") {
                    return Err("a reload did not restart the processor".into());
                }
            }
            Ok(count)
        });
        Self { stop, thread }
    }

    /// Gives the number of reloads.
    pub fn finish(self) -> Outcome<u64> {
        drop(self.stop);
        self.thread.join().or(Err("the reloader panicked"))?
    }
}
