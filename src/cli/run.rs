//! `fanlog run`: ingests, serves the HTTP API, and runs the configured processors.

use std::path::PathBuf;
use std::pin::pin;

use tokio::signal::unix::{SignalKind, signal};

use super::flags::{All, Flags};
use super::logging;
use crate::config::{Config, Sources};
use crate::daemon::Daemon;
use crate::outcome::Outcome;
use crate::tools::takeover;

#[derive(Debug, clap::Args)]
#[command(after_help = "SIGHUP has it read its files again, as `fanlog reload` does.

Examples:
  fanlog run --stream orders --data-dir /var/lib/orders
  fanlog run --stream orders --data-dir ./orders --from '15m ago' --max-disk 2GiB
  fanlog run --config fanlog.toml
  fanlog run --kcl-properties app.properties --data-dir ./app")]
pub(super) struct Args {
    /// A TOML file with the processors, and any of these flags; a flag or a variable wins
    #[arg(long, env = "FANLOG_CONFIG", value_name = "FILE", value_parser = crate::settings::values::path())]
    config: Option<PathBuf>,
    /// The properties file of KCL's MultiLang daemon, whose handler is run as a processor
    #[arg(long, env = "FANLOG_KCL_PROPERTIES", value_name = "FILE", value_parser = crate::settings::values::path())]
    kcl_properties: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags<All>,
}

impl Args {
    pub fn sources(self) -> Sources {
        Sources {
            given: self.flags.settings,
            flags: self.flags.typed.0,
            file: self.config,
            kcl_properties: self.kcl_properties,
        }
    }
}

pub(super) async fn run(args: Args, stop: impl Future<Output = ()>) -> Outcome {
    let (sources, hangup) = (args.sources(), signal(SignalKind::hangup())?);
    let mut config = Config::load(&sources, logging::start_for_daemon)?;
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let (daemon, mut stop) = (Daemon::bind(&config)?, pin!(stop));
    tokio::select! {
        how = takeover::apply(&mut config) => how?.inspect(|how| tracing::info!("{how}")),
        () = &mut stop => return Ok(()),
    };
    daemon.run(config, sources, hangup, stop).await
}
