//! `fanlog cursor export`: a cursor's positions as JSON, or as KCL's lease table.

use std::path::PathBuf;

use fanlog_storage::{CursorName, Stream};
use serde_json::json;

use super::seek::{Consent, first_rows};
use crate::cli::flags::{Aws, Flags};
use crate::cli::{Location, confirm, output};
use crate::config::credentials;
use crate::cursor::control::{Change, KclMark};
use crate::fleet::Table;
use crate::fleet::kcl::{self, Handback};
use crate::kinesis::StreamRef;
use crate::outcome::Outcome;
use crate::server::wire::Positions;
use crate::settings::values::TimeSpan;
use crate::tools::client::{self, Client, Purpose};
use crate::tools::target;
use crate::{Position, position, text};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  fanlog cursor export billing --data-dir ./orders > billing.json
  fanlog cursor export billing --to-kcl billing-app --data-dir ./orders")]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    location: Location,
    /// The cursor
    name: CursorName,
    /// Write this lease table, from which KCL goes on where the cursor is; it is created if missing
    #[arg(long, value_name = "TABLE")]
    to_kcl: Option<String>,
    #[command(flatten)]
    consent: Consent,
    /// Write it though Kinesis has dropped records that the cursor has not read
    #[arg(long, requires = "to_kcl")]
    accept_expired: bool,
    /// How long to watch whether leases are still being renewed [default: 5s]
    #[arg(long, value_name = "DURATION", requires = "to_kcl")]
    watch: Option<TimeSpan>,
    /// The application's properties file, for its regions, endpoints and credentials
    #[arg(long, env = "FANLOG_KCL_PROPERTIES", value_name = "FILE", value_parser = crate::settings::values::path())]
    kcl_properties: Option<PathBuf>,
    #[command(flatten, next_help_heading = "To reach AWS")]
    aws: Flags<Aws>,
}

pub(super) async fn run(args: Args) -> Outcome {
    if let Some(table) = &args.to_kcl {
        return to_kcl(&args, table).await;
    }
    let export = positions(&args).await?;
    match args.consent.json {
        true => output::print_json([export]).await,
        false => output::print(serde_json::to_string_pretty(&export)? + "\n").await,
    }
}

async fn positions(args: &Args) -> Outcome<Positions> {
    let path = format!("cursors/{}/positions", args.name);
    Client::with(&args.location.instance()?, Purpose::Look, async |client| client.get(&path).await)
        .await
}

async fn to_kcl(args: &Args, name: &str) -> Outcome {
    let (mut settings, cursor) =
        (args.location.settings(args.aws.settings.clone()).await?, &args.name);
    if let Some(path) = &args.kcl_properties {
        settings = settings.or(crate::config::kcl::load(path)?.0);
    }
    let status = client::status(&args.location.instance()?).await?;
    let api = target::api(StreamRef::Arn(status.stream_arn.clone()), &settings).await?;
    let stream = api.describe_with_retry().await?;
    let mut fleets_table = None;
    let positions = match &status.fleet {
        // A fleet's checkpoints can be had while none of its workers runs.
        Some(fleet) => {
            let table =
                Table::connect(&fleet.table, credentials::dynamo(&settings)?, api.region()).await?;
            let fixed = table.stream(&stream.arn, stream.created).await?;
            let (fixed, places) = (fixed.zip(table.places(cursor, stream.retention).await?))
                .ok_or_else(|| format!("lease table {} has no cursor {cursor}", fleet.table))?;
            fleets_table = Some(table);
            position::export(&fixed, places)
        }
        None => positions(args).await?.positions,
    };
    let held: Option<Stream> = positions.first().map(Position::stream);
    held.map_or(Ok(()), |held| stream.check(&held))?;

    let table = kcl::Table::connect(name, credentials::dynamo(&settings)?, &api).await?;
    let exists = table.is_ready().await?.is_some();
    let found = table.read(&(&stream).into(), args.watch.map_or(kcl::WATCH, |it| it.0)).await?;
    if let Some(workers) = found.as_ref().and_then(|found| found.live.as_ref()) {
        return Err(format!("nothing was changed: {workers}; stop it first").into());
    }
    let handback = Handback::plan(api, &stream, &positions, status.start.map(Into::into)).await?;

    let here = status.cursors.iter().find(|it| it.name == cursor.as_str());
    let outlived =
        here.filter(|it| it.expires_in_ms == Some(0)).and_then(|it| it.at_risk_shard_id.clone());
    if let Some(shard) = handback.expired.first().map(ToString::to_string).or(outlived)
        && !args.accept_expired
    {
        return Err(format!(
            "nothing was changed: Kinesis may have dropped records of {shard} that {cursor} has \
             not read, and KCL would pass them. Let it catch up, or give --accept-expired"
        )
        .into());
    }
    if here.is_some_and(|it| it.in_use) {
        output::warn(format_args!(
            "{cursor} is in use, and KCL will repeat what it gets from now on"
        ));
    }

    let (Consent { yes, dry_run, json }, shown) = (&args.consent, text::printable(name));
    let plan = first_rows(["SHARD", "CHECKPOINT"], handback.shards().collect());
    let deed = if exists { "replace the stream's leases in" } else { "create" };
    let question = format!("This would {deed} table {shown}, in {}.", table.region());
    match (json, yes, dry_run) {
        (false, _, true) => output::print(format!("{plan}{question}\n")).await?,
        (false, _, false) => output::print(plan).await?,
        (true, false, false) => plan.lines().for_each(output::warn),
        (true, ..) => {}
    }
    if !yes && !dry_run {
        confirm::ask(format!("{question} Go ahead?")).await?;
    }
    if !dry_run {
        let written = handback.write(&table, &found.map(|it| it.leases).unwrap_or_default()).await;
        written.map_err(|error| format!("{error}. Export again before KCL starts"))?;
        let leases = table.scan(&(&stream).into()).await?.unwrap_or_default();
        let mark = KclMark::HandedBack(kcl::id_of(&leases));
        match fleets_table {
            Some(ours) => drop(ours.control(cursor, |it| it.with(Change::Kcl(mark))).await?),
            None => client::mark_kcl(&args.location.instance()?, cursor, mark).await?,
        }
    }
    let shards = handback.shards().map(|[id, at]| json!({"shard_id": id, "checkpoint": at}));
    let report = json!({"cursor": cursor, "table": name, "applied": !dry_run, "shards": Vec::from_iter(shards)});
    match (json, dry_run) {
        (true, _) => output::print_json([report]).await,
        (false, true) => Ok(()),
        (false, false) => output::print(format!("Wrote table {shown}. KCL can start.\n")).await,
    }
}
