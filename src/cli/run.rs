//! `fanlog run`: ingests, serves the HTTP API, and runs the configured processors.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::pin::pin;

use clap::parser::ValueSource;
use clap::{ArgMatches, Command, FromArgMatches};
use tokio::signal::unix::{SignalKind, signal};

use super::logging;
use crate::config::{Config, Settings, Sources};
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
    #[arg(long, env = "FANLOG_CONFIG", value_name = "FILE", value_parser = crate::config::values::path())]
    config: Option<PathBuf>,
    /// The properties file of KCL's MultiLang daemon, whose handler is run as a processor
    #[arg(long, env = "FANLOG_KCL_PROPERTIES", value_name = "FILE", value_parser = crate::config::values::path())]
    kcl_properties: Option<PathBuf>,
    // It comes first, because the settings take their values out of the matches.
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    settings: Settings,
}

/// Which settings were on the command line, and so not in variables. It adds no argument.
#[derive(Debug)]
struct Flags(BTreeSet<String>);

impl FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let ids = matches
            .ids()
            .filter(|id| matches.value_source(id.as_str()) == Some(ValueSource::CommandLine));
        Ok(Self(ids.map(ToString::to_string).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

impl clap::Args for Flags {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}

impl Args {
    pub fn sources(self) -> Sources {
        Sources {
            given: self.settings,
            flags: self.flags.0,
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
