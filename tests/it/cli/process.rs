//! A child process whose output is collected as it comes, and which never outlives its test.

use std::io::Read;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::until;

pub struct Process {
    child: Child,
    output: [Arc<Mutex<Vec<u8>>>; 2],
    readers: Vec<JoinHandle<()>>,
    /// Its stdout, if that is a file.
    file: Option<NamedTempFile>,
}

fn collect(mut pipe: impl Read + Send + 'static, into: Arc<Mutex<Vec<u8>>>) -> JoinHandle<()> {
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(len @ 1..) = pipe.read(&mut buffer) {
            into.lock().extend(&buffer[..len]);
        }
    })
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        Self::start_into(command, Stdio::piped())
    }

    pub fn start_into_file(command: &mut Command) -> Self {
        let file = NamedTempFile::new().unwrap();
        let mut process = Self::start_into(command, file.reopen().unwrap());
        process.file = Some(file);
        process
    }

    pub fn start_into(command: &mut Command, stdout: impl Into<Stdio>) -> Self {
        let command = command.stdin(Stdio::null()).stdout(stdout).stderr(Stdio::piped());
        let (mut child, output) =
            (command.spawn().unwrap(), [Arc::<Mutex<_>>::default(), Arc::default()]);
        let stdout = child.stdout.take().map(|pipe| collect(pipe, output[0].clone()));
        let stderr = child.stderr.take().map(|pipe| collect(pipe, output[1].clone()));
        Self { child, output, readers: stdout.into_iter().chain(stderr).collect(), file: None }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn stdout(&self) -> String {
        let written = self.file.as_ref().map(|file| std::fs::read(file).unwrap());
        String::from_utf8_lossy(&written.unwrap_or_else(|| self.output[0].lock().clone())).into()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.output[1].lock()).into()
    }

    #[track_caller]
    /// Waits until a processor has been told to stop, and so begins no more calls.
    pub fn await_stopping(&self) {
        until("a processor to begin stopping", || {
            self.stderr().contains("stopping once the calls")
        });
    }

    pub fn await_lines(&self, count: usize) {
        until("lines on stdout", || self.stdout().matches('\n').count() >= count);
    }

    #[track_caller]
    pub fn finish(mut self) -> Finished {
        until("a process to exit", || self.has_exited());
        self.readers.drain(..).for_each(|reader| reader.join().unwrap());
        Finished {
            status: self.child.wait().unwrap(),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    pub fn send(&mut self, signal: Signal) {
        if !self.has_exited() {
            kill_process(self.pid(), signal).unwrap();
        }
    }

    #[track_caller]
    pub fn signal(mut self, signal: Signal) -> Finished {
        self.send(signal);
        self.finish()
    }

    #[track_caller]
    pub fn stop(self) -> Finished {
        self.signal(Signal::TERM).ok()
    }

    pub fn kill(self) -> Finished {
        self.signal(Signal::KILL)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("a child's stderr:\n{}", self.stderr());
        }
    }
}

pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert!(self.status.success(), "{}: {}", self.status, self.stderr);
        self
    }

    /// It exited with 1, and its last words name each of `causes`.
    #[track_caller]
    pub fn failed(self, causes: &[&str]) -> Self {
        let message = self.stderr.lines().last().unwrap_or_default();
        assert_eq!(self.status.code(), Some(1), "{}", self.stderr);
        assert!(causes.iter().all(|cause| message.contains(cause)), "{}", self.stderr);
        self
    }

    /// The whole lines of JSON on stdout.
    pub fn records(&self) -> Vec<Value> {
        let lines = self.stdout.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn data(&self) -> Vec<String> {
        self.records().iter().map(|record| record["data"].as_str().unwrap().into()).collect()
    }
}
