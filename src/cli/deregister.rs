//! `fanlog deregister`: removes our registered consumer from Kinesis.

use aws_sdk_kinesis::types::ConsumerStatus;
use serde_json::json;

use super::output;
use super::which::Which;
use crate::aws::Cause;
use crate::kinesis::ConsumerRef;
use crate::outcome::Outcome;
use crate::tools::client::Purpose;
use crate::tools::leases;
use crate::tools::target::{Found, Target};
use crate::{Error, text};

#[derive(Debug, clap::Args)]
#[command(after_help = "AWS charges for a registered consumer whether or not it is read. The log \
and its cursors stay, and the next `fanlog run` registers the consumer again.

Examples:
  fanlog deregister --data-dir ./orders
  fanlog deregister --config fanlog.toml --yes
  fanlog deregister --stream orders --consumer-name fanlog-5c1e09a7b3d2
  fanlog deregister --stream orders --lease-table orders-leases")]
pub(super) struct Args {
    #[command(flatten)]
    which: Which,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(args: Args) -> Outcome {
    let (yes, json) = (args.yes, args.json);
    let settings = args.which.settings().await?;
    // This keeps the directory locked, so that no `run` starts meanwhile.
    let target = Target::of(&settings, Purpose::Change).await?;
    if let Found::Running(_) = target.found {
        return Err(
            "`fanlog run` is up, and would register its consumer again; stop it first".into()
        );
    }
    let Target { api, table, .. } = &target;
    let given = settings.consumer()?;
    let name = match &given {
        Some(ConsumerRef::Name(name)) => name.clone(),
        Some(ConsumerRef::Arn(arn)) => {
            return Err(format!("{arn} is someone else's, so it is theirs to remove").into());
        }
        None => (target.own_consumer(target.fixed().await?))
            .ok_or("with no log, name the consumer with --consumer-name, or give --lease-table")?,
    };
    let watching = |lease| {
        let (name, span) = (table.as_ref().map_or("", |it| &it.name), output::span(lease));
        output::warn(format_args!("watching the workers in lease table {name} for up to {span}"));
    };
    if let Some(table) = table
        && let Some(worker) = leases::live_worker(table, watching).await?
    {
        let (worker, table) = (text::printable(&worker), &table.name);
        let why = "and would register its consumer again; stop every worker first";
        return Err(format!("worker {worker} of lease table {table} is up, {why}").into());
    }

    let stream_arn = match api.stream.arn() {
        Some(arn) => arn,
        None => api.describe().await?.arn,
    };
    let registered = api.find_consumer(&stream_arn, &ConsumerRef::Name(name.clone())).await;
    let registered = registered.map_err(Error::from)?;
    let registered = registered.filter(|it| it.consumer_status != ConsumerStatus::Deleting);
    let arn = registered.map(|it| it.consumer_arn);
    if let Some(arn) = &arn {
        if !yes {
            let name = text::printable(&name);
            let question =
                format!("Deregister {name} from {stream_arn}? Any reader of it is cut off.");
            super::confirm::ask(question).await?;
        }
        match api.deregister(arn).await {
            Err(failure) if failure.cause != Cause::NotFound => {
                return Err(Error::from(failure).into());
            }
            _ => {}
        }
    }

    if json {
        let report = json!({
            "stream_arn": stream_arn,
            "consumer_name": name,
            "consumer_arn": arn,
            "deregistered": arn.is_some(),
        });
        return output::print_json([report]).await;
    }
    let hint = if given.is_none() { " If `run` had a --consumer-name, give it here." } else { "" };
    output::print(match arn {
        Some(arn) => format!("Deregistered {}.\n", text::printable(&arn)),
        None => format!("{} is not registered on {stream_arn}.{hint}\n", text::printable(&name)),
    })
    .await
}
