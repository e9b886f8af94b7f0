//! `fanlog run`: ingests, serves the HTTP API, and runs the configured processors.

use std::path::PathBuf;
use std::pin::pin;

use super::logging;
use crate::config::{Config, Settings};
use crate::daemon::Daemon;
use crate::outcome::Outcome;
use crate::tools::takeover;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  fanlog run --stream orders --data-dir /var/lib/orders
  fanlog run --stream orders --data-dir ./orders --from '15m ago' --max-disk 2GiB
  fanlog run --config fanlog.toml
  fanlog run --kcl-properties app.properties --data-dir ./app")]
pub(super) struct Args {
    /// A TOML file with the processors, and any of these flags; a flag or a variable wins
    #[arg(long, env = "FANLOG_CONFIG", value_name = "FILE", value_parser = crate::config::values::path())]
    config: Option<PathBuf>,
    /// The properties file of KCL's MultiLang daemon, whose handler is run as a processor
    #[arg(long, env = "FANLOG_KCL_PROPERTIES", value_name = "FILE", value_parser = crate::config::values::path())]
    kcl_properties: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
}

impl Args {
    pub fn resolve(self) -> Outcome<Config> {
        let mut config = Config::load(self.config.as_deref(), self.settings)?;
        logging::start_for_daemon(config.settings.log_format.map(|it| it.0).unwrap_or_default());
        self.kcl_properties.map(|path| config.add_kcl(&path)).transpose()?;
        Ok(config)
    }
}

pub(super) async fn run(args: Args, stop: impl Future<Output = ()>) -> Outcome {
    let mut config = args.resolve()?;
    let (daemon, mut stop) = (Daemon::bind(&config)?, pin!(stop));
    tokio::select! {
        how = takeover::apply(&mut config) => how?.inspect(|how| tracing::info!("{how}")),
        () = &mut stop => return Ok(()),
    };
    daemon.run(config, stop).await
}
