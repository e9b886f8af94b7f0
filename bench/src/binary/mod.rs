//! The `fanlog` binary as a peer. The suite runs it as a user would, measures it from outside, and
//! checks the records that it hands on or, if there is no reader, the log that it leaves.

mod daemon;
pub mod function;
pub mod kcl_handler;
mod pair;
mod reloader;
mod webhook;

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::Path;
use std::process::Stdio;
use std::thread::JoinHandle;
use std::time::Duration;

pub use daemon::Daemon;
pub use pair::Pair;
pub use reloader::RELOAD_EVERY;
use reloader::Reloader;
use serde::Deserialize;
use webhook::Webhook;

use crate::child::Process;
use crate::clock::Usage;
use crate::load::Load;
use crate::outcome::Outcome;
use crate::tally::Tally;
use crate::{child, clock, server};

/// The least `max_memory`, in MiB.
pub const LEAST_MEMORY: u64 = 64;

/// Who reads the binary's log.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Readers {
    None,
    /// So many processors, each with a webhook on loopback.
    Webhooks(usize),
    /// The same, with the webhooks' own CPU and memory counted.
    Applications(usize),
    /// Two webhooks, of which the second is changed and reloaded again and again.
    Reloading,
    /// One webhook beside another that never answers, in the least memory that is allowed.
    Squeezed,
    /// A KCL handler that checkpoints after every call.
    Checkpointing,
    /// A Lambda function's children.
    Lambda,
    /// A processor whose filter passes over every record, for its last two fields.
    Filtering,
    /// `fanlog consume`, into a pipe.
    Consume,
    /// The Python client, with batches of at most so many records.
    Python(usize),
}

/// `fanlog run` and its readers.
#[derive(Debug)]
pub struct Deployment {
    pub daemon: Daemon,
    load: Load,
    readers: Readers,
    webhooks: Vec<Webhook>,
    /// The port of a webhook that never answers.
    _silent: Option<TcpListener>,
    reloader: Option<Reloader>,
    consume: Option<(Process, JoinHandle<Outcome>)>,
}

impl Deployment {
    /// `start` is given the configuration file's text.
    pub fn start(
        readers: Readers,
        load: Load,
        start: impl FnOnce(&str) -> Outcome<Daemon>,
    ) -> Outcome<Self> {
        let (mut config, mut webhooks, mut silent) = (String::new(), Vec::new(), None);
        match readers {
            Readers::None | Readers::Consume | Readers::Python(_) => {}
            Readers::Webhooks(count) | Readers::Applications(count) => {
                webhooks = (0..count).map(|_| Webhook::start(load)).collect::<Outcome<_>>()?;
            }
            Readers::Reloading => webhooks = vec![Webhook::start(load)?, Webhook::start(load)?],
            Readers::Squeezed => {
                let address = silent.insert(TcpListener::bind("127.0.0.1:0")?).local_addr()?;
                config += &format!(
                    "max_memory = '{LEAST_MEMORY}MiB'\nmax_disk = '256MiB'\n\
                     [processor.stuck]\nwebhook = 'http://{address}/'\nshutdown_grace = '10ms'\n"
                );
                webhooks.push(Webhook::start(load)?);
            }
            Readers::Checkpointing | Readers::Lambda => {
                let (key, role) = match readers {
                    Readers::Lambda => ("lambda", "function"),
                    _ => ("kcl", "kcl-handler"),
                };
                let (program, load) = (std::env::current_exe()?, serde_json::to_string(&load)?);
                let words = serde_json::json!([program, role, load]);
                config += &format!("[processor.{key}]\n{key} = {words}\n");
            }
            Readers::Filtering => {
                let address = silent.insert(TcpListener::bind("127.0.0.1:0")?).local_addr()?;
                let filter = r#"{"data":{"type":["order"],"total":[{"numeric":[">",100]}]}}"#;
                config += &format!(
                    "[processor.p]\nwebhook = 'http://{address}/'\nfilters = ['{filter}']\n"
                );
            }
        }
        let mut of_streams = String::new();
        if load.streams > 1 {
            config.extend(server::streams(load).map(|name| format!("[streams.{name}]\n")));
            of_streams = format!("streams = {:?}\n", Vec::from_iter(server::streams(load)));
        }
        for (number, Webhook { url, .. }) in webhooks.iter().enumerate() {
            config += &format!("[processor.p{number}]\nwebhook = '{url}'\n{of_streams}");
        }
        let daemon = start(&config)?;
        let consume = match readers {
            Readers::Consume => Some(consume(&daemon, load)?),
            Readers::Python(max_records) => Some(python(&daemon, load, max_records)?),
            _ => None,
        };
        let reloader = (readers == Readers::Reloading).then(|| Reloader::start(&daemon, config));
        Ok(Self { daemon, load, readers, webhooks, _silent: silent, reloader, consume })
    }

    /// Whether the readers have had `records` each, and the log has synced them.
    fn has_had(&self, records: u64) -> Outcome<bool> {
        // These are asked first, because that costs the daemon nothing.
        for webhook in &self.webhooks {
            if webhook.received()? < records {
                return Ok(false);
            }
        }
        if self.consume.as_ref().is_some_and(|(_, reader)| !reader.is_finished()) {
            return Ok(false);
        }
        // Their logs sync rarely, and asking for their status all that while would count as their cost.
        if self.load.streams > 1 {
            return Ok(true);
        }
        let status = self.daemon.status()?;
        if let Some(failing) = status.processors.iter().find(|it| it.failures > 0) {
            return Err(
                format!("processor {} has failed: {:?}", failing.name, failing.stalls).into()
            );
        }
        let is_handled = match self.readers {
            Readers::Checkpointing | Readers::Lambda => {
                status.processors.first().is_some_and(|it| it.handled_records == records)
            }
            Readers::Filtering => {
                status.cursors.first().is_some_and(|it| it.filtered_records == records)
            }
            _ => true,
        };
        Ok(is_handled && status.log.appended_records - status.log.unsynced_records >= records)
    }

    pub fn wait_for(&self, records: u64) -> Outcome {
        let look = || Ok(self.has_had(records)?.then_some(()));
        child::wait_every(Duration::from_millis(50), "every record", look)
    }

    /// This process, if the webhooks in it count. It does little else during a turn.
    fn counted_handlers(&self) -> Option<u32> {
        matches!(self.readers, Readers::Applications(_)).then(std::process::id)
    }

    pub fn peak_rss(&self) -> Option<f64> {
        self.counted_handlers().into_iter().chain([self.daemon.pid]).map(clock::peak_rss).sum()
    }

    /// What `run` and any client have used so far.
    pub fn usage(&self) -> Outcome<Usage> {
        let consume = self.consume.iter().map(|(process, _)| process.0.id());
        let cpu = consume
            .chain(self.counted_handlers())
            .chain([self.daemon.pid])
            .map(clock::cpu_of)
            .sum::<Outcome<_>>()?;
        let syncs = self.daemon.statuses()?.iter().map(|status| status.log.syncs).sum();
        Ok(Usage { wall: clock::now(), cpu, syncs })
    }

    /// From put to the first webhook, for each timed record.
    pub fn latencies(&self) -> Vec<Duration> {
        self.webhooks.first().map(Webhook::latencies).unwrap_or_default()
    }

    /// Stops it, and fails unless the readers have had every record once and in order.
    pub fn finish(self) -> Outcome {
        if let Some((mut process, reader)) = self.consume {
            reader.join().or(Err("the pipe's reader panicked"))??;
            process.0.wait()?.success().then_some(()).ok_or("the client has failed")?;
        }
        if self.reloader.map(Reloader::finish).transpose()? == Some(0) {
            return Err("the turn was over before the first reload".into());
        }
        self.daemon.stop()?;
        let all = |webhook: &Webhook| Ok(webhook.received()? == self.load.total());
        match self.webhooks.iter().map(all).collect::<Outcome<Vec<_>>>()?.contains(&false) {
            true => Err("a webhook lacks records".into()),
            false => Ok(()),
        }
    }
}

/// Why the binary cannot be run, if it cannot.
pub fn find(program: &Path) -> Result<(), String> {
    let remedy = "build it with `cargo build --release`, or name it with --fanlog";
    program.is_file().then_some(()).ok_or_else(|| format!("there is no fanlog binary; {remedy}"))
}

/// Starts `fanlog consume`, and a thread that checks what it prints.
fn consume(daemon: &Daemon, load: Load) -> Outcome<(Process, JoinHandle<Outcome>)> {
    #[derive(Deserialize)]
    struct Line<'a> {
        data_base64: &'a str,
    }

    let mut command = daemon.command("consume");
    command.args(["--cursor", "bench", "--ack-on-write", "--limit", &load.total().to_string()]);
    let mut process = Process::start(command.stdout(Stdio::piped()))?;
    let pipe = process.0.stdout.take().ok_or("no pipe")?;
    let reader = std::thread::spawn(move || {
        let mut tally = Tally::new(load);
        for line in BufReader::with_capacity(64 << 10, pipe).lines() {
            tally.note_base64([serde_json::from_str::<Line<'_>>(&line?)?.data_base64])?;
        }
        tally.check_complete()
    });
    Ok((process, reader))
}

/// Starts the Python client, and a thread that waits for it to have checked every record.
fn python(daemon: &Daemon, load: Load, most: usize) -> Outcome<(Process, JoinHandle<Outcome>)> {
    const SOURCE: &str = include_str!("../../python/client_peer.py");
    let mut command = child::command(&[], "python3");
    command.env("PYTHONPATH", Path::new(env!("CARGO_MANIFEST_DIR")).join("../python"));
    command.args(["-B", "-c", SOURCE]).arg(daemon.data_dir());
    command.args([serde_json::to_string(&load)?, most.to_string()]);
    let mut process = Process::start(command.stderr(Stdio::piped()))?;
    let errors = process.0.stderr.take().ok_or("no pipe")?;
    let reader = std::thread::spawn(move || match std::io::read_to_string(errors)?.as_str() {
        "" => Ok(()),
        error => Err(format!("the Python client says: {error}").into()),
    });
    Ok((process, reader))
}
