//! A `/tmp` for each child, as each of Lambda's environments has.
//!
//! The [reaper](super::reaper) makes a directory, and runs the hidden command here. That enters a
//! mount namespace, puts the directory over `/tmp`, and becomes the child. The reaper stays outside,
//! so when it removes the directory it cannot reach the code that was mounted inside.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::{fs, io};

use super::reaper;
use super::reaper::CANNOT_START;
use super::scratch::parent_in;
use crate::sys::mounts::{bind, enter_namespace, make_read_only};
use crate::sys::processes::own_program;

/// The hidden command that runs [`main`].
pub(crate) const COMMAND: &str = "private-tmp";
pub(super) const TMP: &str = "/tmp";
/// Where a child finds its code if that lies directly in `/tmp`.
const TASK: &str = ".task";

/// What a program's children have as `/tmp`.
#[derive(Clone, Debug, Default)]
pub(crate) enum Tmp {
    /// The machine's.
    #[default]
    Shared,
    /// Each has a directory in `parent`, with these entries of the machine's `/tmp` in it.
    Private { parent: PathBuf, kept: BTreeSet<OsString> },
    /// The machine's, because the system allows no other. `TMPDIR` names a directory in `parent`.
    Unavailable { parent: PathBuf, why: String },
}

impl Tmp {
    /// Finds out by trying whether children can have their own, in which the entries `kept` stay.
    pub async fn for_each_child(kept: BTreeSet<OsString>, data_dir: &Path) -> Self {
        let parent = parent_in(data_dir);
        match try_it(&parent).await {
            Ok(()) => Self::Private { parent, kept },
            Err(error) => Self::Unavailable { parent, why: error.to_string() },
        }
    }

    /// The reaper's command, up to where the child's program and arguments go.
    pub(super) fn launcher(&self) -> Command {
        let mut command = reaper::own_command(reaper::COMMAND);
        let scratch_in = |parent: &Path| parent.join(format!("{:016x}", fastrand::u64(..)));
        match self {
            Self::Shared => {}
            Self::Private { parent, kept } => {
                let scratch = scratch_in(parent);
                command.env_remove("TMPDIR").arg("--scratch").arg(&scratch);
                command.arg("--").arg(own_program()).arg(COMMAND).arg(&scratch);
                command.args(kept.iter().map(|name| Path::new(TMP).join(name)));
            }
            Self::Unavailable { parent, .. } => {
                let scratch = scratch_in(parent);
                command.env("TMPDIR", &scratch).arg("--scratch").arg(&scratch);
            }
        }
        command.arg("--");
        command
    }
}

async fn try_it(parent: &Path) -> io::Result<()> {
    // Nothing is written, and the mount ends with the trial's process.
    let existing = parent.ancestors().find(|dir| dir.is_dir()).unwrap_or(parent);
    let mut trial = tokio::process::Command::from(reaper::own_command(COMMAND));
    let output = trial.arg(existing).stdin(Stdio::null()).output().await?;
    match output.status.success() {
        true => Ok(()),
        false if output.stderr.is_empty() => {
            Err(io::Error::other(format!("trying ended with {}", output.status)))
        }
        false => Err(io::Error::other(String::from_utf8_lossy(output.stderr.trim_ascii()))),
    }
}

#[derive(Debug, clap::Parser)]
pub(crate) struct Args {
    /// The directory that becomes /tmp
    scratch: PathBuf,
    /// The entries of /tmp that stay visible
    kept: Vec<PathBuf>,
    /// With none, it only tries
    #[arg(last = true)]
    command: Vec<OsString>,
}

/// The process must have one thread, or it cannot enter a user namespace.
pub(crate) fn main(Args { scratch, kept, command }: Args) -> ExitCode {
    let Some((program, arguments)) = command.split_first() else {
        let tried = enter_namespace().and_then(|()| bind(&scratch, Path::new(TMP)));
        return tried
            .inspect_err(|error| eprintln!("{error}"))
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    };
    let mut child = Command::new(program);
    let error = match enter_namespace().and_then(|()| replace_tmp(&scratch, &kept, &mut child)) {
        Ok(()) => child.args(arguments).exec(),
        Err(error) => error,
    };
    eprintln!("cannot start {program:?}: {error}");
    CANNOT_START.into()
}

fn replace_tmp(scratch: &Path, kept: &[PathBuf], child: &mut Command) -> io::Result<()> {
    let (tmp, working_dir) = (Path::new(TMP), std::env::current_dir()?);
    protect_data_dir(scratch)?;
    for path in kept.iter().filter(|path| path.exists()) {
        let place = scratch.join(path.file_name().unwrap_or_default());
        if path.is_dir() { fs::create_dir(&place) } else { fs::write(&place, "") }?;
        bind(path, &place)?;
        // Functions often empty their `/tmp`, but may well write in their own folder.
        if !working_dir.starts_with(path.canonicalize()?) {
            make_read_only(&place)?;
        }
    }
    if working_dir == tmp {
        fs::create_dir(scratch.join(TASK))?;
        bind(tmp, &scratch.join(TASK))?;
        child.current_dir(tmp.join(TASK)).env("LAMBDA_TASK_ROOT", tmp.join(TASK));
    }
    bind(scratch, tmp)
}

/// A data directory under the machine's `/tmp` can show in the child's, inside its working folder. So
/// it is made read-only.
fn protect_data_dir(scratch: &Path) -> io::Result<()> {
    let real = scratch.canonicalize()?;
    let Some(data_dir) =
        real.ancestors().nth(2).filter(|dir| dir.parent().is_some_and(|it| it.starts_with(TMP)))
    else {
        return Ok(());
    };
    // As a mount of its own, the scratch directory stays writable.
    bind(&real, &real)?;
    make_read_only(data_dir)
}
