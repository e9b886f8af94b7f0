//! `fanlog run`: ingests, and serves the socket.

use std::path::PathBuf;
use std::pin::pin;

use super::Outcome;
use super::config::Settings;
use crate::server::Server;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  fanlog run --stream orders --data-dir /var/lib/orders
  fanlog run --stream orders --data-dir ./orders --from '15m ago' --max-disk 2GiB
  fanlog run --config fanlog.toml")]
pub(super) struct Args {
    /// A TOML file that can set any of these flags; a flag or a variable wins
    #[arg(long, env = "FANLOG_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
}

pub(super) async fn run(args: Args, stop: impl Future<Output = ()>) -> Outcome {
    let file = args.config.as_deref().map(Settings::load).transpose()?.unwrap_or_default();
    let settings = args.settings.or(file);
    let listen = settings.listen()?;
    let builder = settings.builder()?;
    let mut stop = pin!(stop);
    let launch = tokio::select! {
        launch = builder.prepare() => launch?,
        () = &mut stop => return Ok(()),
    };

    let consumer = launch.consumer.clone();
    let mut server = match Server::start(&consumer) {
        Ok(server) => Some(server),
        Err(error) => return Err(launch.abandon(error).await.into()),
    };
    if let (Some(server), Some(listen)) = (&mut server, listen) {
        server.listen(listen);
    }
    let running = async {
        launch.launch_or(|| server = None).await?;
        let status = consumer.status();
        tracing::info!(stream = %status.stream_arn, shards = status.shards.len(), "running");
        consumer.stopped().await
    };
    let result = tokio::select! {
        result = running => result,
        () = stop => Ok(()),
    };
    let closed = match server {
        Some(server) => server.shutdown().await,
        None => Ok(()),
    };
    Ok(result.and(closed)?)
}
