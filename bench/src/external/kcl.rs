//! The Java KCL or kcl-rs, in one process for a whole scenario, with moto as its DynamoDB.

use std::ffi::OsString;
use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde::Deserialize;
use tempfile::TempDir;

use super::installed::{Installed, Jars};
use super::moto::Moto;
use super::programs::{probe, tail};
use crate::child::Child;
use crate::clock::Usage;
use crate::figures::{Figures, RSS};
use crate::load::Load;
use crate::outcome::Outcome;
use crate::server::Server;
use crate::{child, clock};

const JAVA_SOURCE: &str = include_str!("../../java/KclPeer.java");
const PYTHON_SOURCE: &str = include_str!("../../python/kcl_rs_peer.py");
const LOGGING: &str = include_str!("../../java/logging.xml");

/// In nanoseconds.
#[derive(Debug, Deserialize)]
struct Measured {
    wall: u64,
    cpu: u64,
    latencies: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flavour {
    Java,
    /// kcl-rs, through its Python package.
    Rust,
}

impl Flavour {
    /// Its name and version, or why it cannot be run.
    pub fn find(self, installed: &Installed) -> Result<String, String> {
        let name = match self {
            Self::Java => {
                let jars = installed.kcl_jars.as_ref().ok_or("--kcl-jars was not given")?;
                let java = probe("java".as_ref(), &["--version"])?;
                probe("javac".as_ref(), &["--version"])?;
                format!("KCL {} on Java {}", jars.version, java.split(' ').nth(1).unwrap_or("?"))
            }
            Self::Rust => {
                let python = installed.kcl_rs_python.as_ref();
                let python = python.ok_or("--kcl-rs-python was not given")?;
                let script = "from importlib.metadata import version; print(version('kcl-rs'))";
                format!("kcl-rs {}, from Python", probe(python, &["-c", script])?.trim())
            }
        };
        Moto::find(installed).map(|()| name)
    }

    /// The peer's command, which takes DynamoDB's URL as one more argument.
    fn command(
        self,
        installed: &Installed,
        wrapper: &[String],
        server: &Server,
        dir: &Path,
    ) -> Outcome<Command> {
        if self == Self::Rust {
            let python = installed.kcl_rs_python.as_ref().ok_or("no Python")?;
            let mut python = child::command(wrapper, python);
            python.args(["-c", PYTHON_SOURCE]).envs(server.environment());
            return Ok(python);
        }
        let class_path = compile(installed.kcl_jars.as_ref().ok_or("no jars")?, dir)?;
        let mut java = child::command(wrapper, "java");
        java.arg("-Dlogback.configurationFile=logging.xml");
        java.args(["-Daws.disableEc2Metadata=true", "-Daws.cborEnabled=false", "-cp"]);
        java.arg(class_path).args(["KclPeer", &server.endpoint]).arg(server.ca_file());
        Ok(java)
    }
}

#[derive(Debug)]
pub struct Kcl {
    peer: Child,
    /// Whether the process that we started is a wrapper, and not the peer.
    is_wrapped: bool,
    _moto: Moto,
    dir: TempDir,
}

impl Kcl {
    pub fn start(
        flavour: Flavour,
        installed: &Installed,
        wrapper: &[String],
        server: &Server,
        dir: &Path,
    ) -> Outcome<Self> {
        let dir = tempfile::tempdir_in(dir)?;
        let mut command = flavour.command(installed, wrapper, server, dir.path())?;

        let moto = Moto::start(installed, dir.path())?;
        command.arg(&moto.url);
        let peer = Child::start("KCL", command.stderr(File::create(dir.path().join("kcl.log"))?))?;
        Ok(Self { peer, is_wrapped: !wrapper.is_empty(), _moto: moto, dir })
    }

    /// Starts a worker of each on `load`. If that is live, waits until all are ready.
    pub fn begin(all: &mut [Self], load: Load) -> Outcome {
        for kcl in all.iter_mut() {
            kcl.peer.send(&load).map_err(|error| kcl.explain(&*error))?;
        }
        for kcl in all.iter_mut().filter(|_| load.live > 0) {
            kcl.peer.receive::<String>().map_err(|error| kcl.explain(&*error))?;
        }
        Ok(())
    }

    /// What they have used together.
    pub fn finish(all: &mut [Self], load: Load) -> Outcome<Figures> {
        let (mut used, mut all_latencies, mut rss) = (Usage::default(), Vec::new(), Some(0.0));
        for kcl in all {
            let Measured { wall, cpu, latencies } =
                kcl.peer.receive().map_err(|error| kcl.explain(&*error))?;
            used.wall = used.wall.max(Duration::from_nanos(wall));
            used.cpu += Duration::from_nanos(cpu);
            all_latencies.extend(latencies.into_iter().map(Duration::from_nanos));
            let own = clock::peak_rss(kcl.peer.id()).filter(|_| !kcl.is_wrapped);
            rss = rss.zip(own).map(|(others, own)| others + own);
        }
        Ok(Figures::of_cost(load, used).with_latencies(all_latencies).with(RSS, rss))
    }

    fn explain(&self, error: &dyn std::error::Error) -> String {
        format!("{error}; its log ends: {}", tail(&self.dir.path().join("kcl.log")))
    }
}

/// Gives the class path.
fn compile(jars: &Jars, dir: &Path) -> Outcome<OsString> {
    let class_path = std::env::join_paths([dir, &jars.dir.join("*")])?;
    std::fs::write(dir.join("KclPeer.java"), JAVA_SOURCE)?;
    std::fs::write(dir.join("logging.xml"), LOGGING)?;
    let mut javac = child::command(&[], "javac");
    javac.args(["-proc:none", "-cp"]).arg(&class_path).arg(dir.join("KclPeer.java"));
    let output = javac.output()?;
    if !output.status.success() {
        return Err(
            format!("javac failed: {:.400}", String::from_utf8_lossy(&output.stderr)).into()
        );
    }
    Ok(class_path)
}
