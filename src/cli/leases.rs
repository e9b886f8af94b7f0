//! The lease table, as commands that are not workers look at it. Nothing here changes it.

use std::time::{Duration, Instant};

use fanlog_storage::Stream;

use super::config::Settings;
use super::target::Found;
use super::{Outcome, output, reach};
use crate::fleet::Table;
use crate::kinesis::Api;
use crate::kinesis::probe::{Finding, Verdict};
use crate::{Error, ErrorKind, Result};

/// The table that the directory is tied to, or else the one that the settings name, if any.
pub(super) async fn table(found: &Found, settings: &Settings, api: &Api) -> Outcome<Option<Table>> {
    let name = match (found.lease_table(), settings.lease_table.clone()) {
        (Some(tied), Some(named)) if tied != named => {
            return Err(
                format!("the data directory belongs to lease table {tied}, not {named:?}").into()
            );
        }
        (tied, named) => tied.or(named),
    };
    let Some(name) = name else { return Ok(None) };
    Ok(Some(Table::connect(&name, reach::dynamo(settings)?, api.region()).await?))
}

/// What the fleet's first worker fixed, if there was one.
pub(super) async fn fixed(table: &Table, api: &Api) -> Result<Option<Stream>> {
    if table.is_ready().await? != Some(true) {
        return Ok(None);
    }
    let description = api.describe().await?;
    table.stream(&description.arn, description.created).await
}

/// The fleet's own consumer. A directory that starts a fleet brings its consumer along.
pub(super) fn consumer_name(table: &Table, fixed: Option<Stream>, found: &Found) -> String {
    let name = fixed.map(|stream| stream.consumer_name).or_else(|| found.consumer_name());
    name.unwrap_or_else(|| table.consumer_name())
}

/// A worker that is renewing its lease. The last workers to die leave rows that nobody evicts, and
/// it takes a lease's length to tell those from the living.
pub(super) async fn live_worker(table: &Table) -> Result<Option<String>> {
    if table.is_ready().await? != Some(true) {
        return Ok(None);
    }
    let (first, began) = (table.renewals().await?, Instant::now());
    let Some(lease) = first.values().map(|(_, lease)| *lease).max() else { return Ok(None) };
    let (name, span) = (&table.name, output::span(lease));
    output::warn(format_args!("watching the workers in lease table {name} for up to {span}"));
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let (is_over, now) = (began.elapsed() >= lease, table.renewals().await?);
        let live = now.iter().find(|(worker, renewal)| first.get(*worker) != Some(renewal));
        if live.is_some() || is_over || now.is_empty() {
            return Ok(live.map(|(worker, _)| worker.clone()));
        }
    }
}

fn verdict(error: &Error) -> Verdict {
    match error.kind() {
        ErrorKind::AccessDenied => Verdict::Missing(error.to_string()),
        ErrorKind::NotFound => Verdict::Untried("the table is not there yet".into()),
        _ => Verdict::Failed(error.to_string()),
    }
}

/// Tries each call that a worker makes, but for creating the table.
pub(super) async fn probe(table: &Table) -> Vec<Finding> {
    const DESCRIBE: &str = "dynamodb:DescribeTable";
    let name = &table.name;
    let rest = |why: &str| ("the table's other calls", Verdict::Untried(why.into()));
    let described = match table.is_ready().await {
        Ok(Some(true)) => Verdict::Ok(name.clone()),
        Ok(Some(false)) => {
            return vec![(DESCRIBE, Verdict::Ok(name.clone())), rest("it is not ready")];
        }
        Ok(None) => {
            let create = Verdict::Untried(format!("`run` will create {name}"));
            let found = [(DESCRIBE, Verdict::ok()), ("dynamodb:CreateTable", create)];
            return found.into_iter().chain([rest("the table is not there yet")]).collect();
        }
        Err(error) if error.kind() == ErrorKind::AccessDenied => verdict(&error),
        Err(error) => {
            let failed = Verdict::Failed(error.to_string());
            return vec![(DESCRIBE, failed), rest("they would fail for the same reason")];
        }
    };
    let judge = |(action, result): (_, Result<()>)| {
        (action, result.map_or_else(|error| verdict(&error), |()| Verdict::ok()))
    };
    [(DESCRIBE, described)].into_iter().chain(table.probe().await.map(judge)).collect()
}

/// Whether a worker with this directory, or with none, would be let into the fleet.
pub(super) fn judge(fixed: &Result<Option<Stream>>, held: Option<&Stream>) -> Verdict {
    match fixed {
        Ok(None) => Verdict::Ok("`run` will start a new fleet".into()),
        Ok(Some(fixed)) if held.is_some_and(|held| held != fixed) => Verdict::Failed(
            "the lease table was started without this directory; use a new directory".into(),
        ),
        Ok(Some(_)) => Verdict::Ok("the lease table is this stream's".into()),
        Err(error) if error.kind() == ErrorKind::WrongStream => Verdict::Failed(error.to_string()),
        // The call that failed has a finding of its own.
        Err(_) => Verdict::Untried("the lease table or the stream cannot be read".into()),
    }
}
