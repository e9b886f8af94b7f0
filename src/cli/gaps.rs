//! `fanlog gaps`: lists gaps, and accepts them.

use http::Method;

use super::{Location, output};
use crate::outcome::Outcome;
use crate::server::wire::AcceptGap;
use crate::tools::client::{self, Client, FLEET_STATUS, Purpose};
use crate::{Gap, Status, text};

#[derive(Debug, clap::Subcommand)]
#[command(after_help = "Examples:
  fanlog gaps list --data-dir ./orders
  fanlog gaps accept --data-dir ./orders 1 2")]
pub(super) enum Command {
    /// Show each gap, with its shard and its range of time
    #[command(after_help = "Examples:
  fanlog gaps list --data-dir ./orders --json")]
    List {
        #[command(flatten)]
        location: Location,
        /// Print a JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Accept the loss, so that cursors go on
    #[command(after_help = "Examples:
  fanlog gaps accept --data-dir ./orders 1
  fanlog gaps accept --data-dir ./orders --all")]
    Accept {
        #[command(flatten)]
        location: Location,
        /// The gaps, by number
        #[arg(required_unless_present = "all", value_name = "GAP")]
        ids: Vec<u64>,
        /// In a fleet, the worker that has them, if several have gaps with those numbers
        #[arg(long, value_name = "NAME")]
        worker: Option<String>,
        /// Accept every gap that is recorded now
        #[arg(long, conflicts_with = "ids")]
        all: bool,
        /// Print a JSON object for each gap that is accepted
        #[arg(long)]
        json: bool,
    },
}

pub(super) async fn run(command: Command) -> Outcome {
    match command {
        Command::List { location, json } => {
            let status = client::fleet_status(&location.instance()?).await?;
            warn_of_left_out(&status);
            let line = |gap: &Gap| {
                let accepted = if gap.accepted { " (accepted)" } else { "" };
                format!("{gap}{}{accepted}\n", on(gap.worker.as_deref()))
            };
            match json {
                true => output::print_json(status.gaps).await,
                false if status.gaps.is_empty() => {
                    output::print("There are no gaps.\n".into()).await
                }
                false => output::print(status.gaps.iter().map(line).collect()).await,
            }
        }
        Command::Accept { location, ids, worker, all, json } => {
            Client::with(&location.instance()?, Purpose::Change, async |client| {
                let status: Status = client.get(FLEET_STATUS).await?;
                let chosen = match all {
                    true => {
                        warn_of_left_out(&status);
                        let open = status.gaps.iter().filter(|gap| !gap.accepted);
                        let open = open.filter(|gap| worker.is_none() || gap.worker == worker);
                        open.map(|gap| (gap.id, gap.worker.clone())).collect()
                    }
                    false => {
                        let find = |id| {
                            Ok((id, worker_of(id, worker.as_ref(), &status, client.is_remote())?))
                        };
                        ids.into_iter().map(find).collect::<Outcome<Vec<_>>>()?
                    }
                };
                for (id, worker) in chosen {
                    let request = AcceptGap { worker };
                    client.send(Method::POST, &format!("gaps/{id}/accept"), Some(&request)).await?;
                    let mut said = serde_json::json!(request);
                    (said["id"], said["accepted"]) = (id.into(), true.into());
                    match json {
                        true => output::print_json([said]).await?,
                        false => {
                            output::print(format!(
                                "Accepted gap {id}{}.\n",
                                on(request.worker.as_deref())
                            ))
                            .await?
                        }
                    }
                }
                Ok(())
            })
            .await
        }
    }
}

fn on(worker: Option<&str>) -> String {
    worker.map(|worker| format!(", on worker {}", text::printable(worker))).unwrap_or_default()
}

fn warn_of_left_out(status: &Status) {
    for worker in status.fleet.iter().flat_map(|fleet| &fleet.left_out) {
        let worker = text::printable(worker);
        output::warn(format_args!("worker {worker} cannot be asked, so its gaps are left out"));
    }
}

/// Whose gap a number means. In a worker's directory, that worker's own comes first.
fn worker_of(
    id: u64,
    named: Option<&String>,
    status: &Status,
    is_remote: bool,
) -> Outcome<Option<String>> {
    let own = status.fleet.as_ref().and_then(|fleet| fleet.worker.as_ref()).filter(|_| !is_remote);
    let having =
        status.gaps.iter().filter(|gap| gap.id == id).filter_map(|gap| gap.worker.as_ref());
    let having = Vec::from_iter(having);
    match having[..] {
        _ if named.is_some() => Ok(named.cloned()),
        _ if own.is_some_and(|own| having.contains(&own)) => Ok(own.cloned()),
        _ if status.fleet.as_ref().is_some_and(|fleet| !fleet.left_out.is_empty()) => {
            Err(format!("a worker that cannot be asked may have a gap {id} too; give --worker")
                .into())
        }
        [] => Ok(None),
        [only] => Ok(Some(only.clone())),
        _ => Err(format!(
            "several workers have a gap {id}; give --worker, as `fanlog gaps list` shows it"
        )
        .into()),
    }
}
