//! The flags that say where other people's programs are.

use std::path::PathBuf;

use crate::outcome::Outcome;

/// Where they are.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Peers")]
pub struct Installed {
    /// The folder with KCL 3's jars and those that it needs. Without it, KCL is not run
    #[arg(long, value_name = "DIR", value_parser = jars)]
    pub(super) kcl_jars: Option<Jars>,
    /// A Python that has the package kcl-rs. Without it, kcl-rs is not run
    #[arg(long, value_name = "PROGRAM")]
    pub(super) kcl_rs_python: Option<PathBuf>,
    /// moto's server, which stands in for DynamoDB
    #[arg(long, value_name = "PROGRAM", default_value = "moto_server")]
    pub(super) moto: PathBuf,
    /// Redis's server, version 6.2 or later
    #[arg(long, value_name = "PROGRAM", default_value = "redis-server")]
    pub(super) redis: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Jars {
    pub(super) dir: PathBuf,
    pub(super) version: String,
}

pub fn jars(dir: &str) -> Outcome<Jars> {
    let version = std::fs::read_dir(dir)?.flatten().find_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        let version = name.strip_prefix("amazon-kinesis-client-")?.strip_suffix(".jar")?;
        version.starts_with("3.").then(|| version.to_owned())
    });
    let version = version.ok_or("it has no amazon-kinesis-client-3.*.jar")?;
    Ok(Jars { dir: dir.into(), version })
}
