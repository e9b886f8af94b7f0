//! The lease table, as commands that are not workers look at it.

use std::time::{Duration, Instant};

use fanlog_storage::Stream;

use crate::aws::Arn;
use crate::config::{Settings, credentials};
use crate::fleet::Table;
use crate::kinesis::Api;
use crate::kinesis::probe::{Finding, Verdict};
use crate::outcome::Outcome;
use crate::{Error, ErrorKind, FleetStatus, Result};

/// What the fleet's first worker fixed, if there was one.
pub(crate) async fn fixed(table: &Table, api: &Api) -> Result<Option<Stream>> {
    if table.is_ready().await? != Some(true) {
        return Ok(None);
    }
    let description = api.describe().await?;
    table.stream(&description.arn, description.created).await
}

/// A worker that is renewing its lease. The last workers to die leave rows that nobody evicts, and
/// it takes a lease's length to tell those from the living, which `watching` is told.
pub(crate) async fn live_worker(
    table: &Table,
    watching: impl FnOnce(Duration),
) -> Result<Option<String>> {
    if table.is_ready().await? != Some(true) {
        return Ok(None);
    }
    let (first, began) = (table.renewals().await?, Instant::now());
    let Some(lease) = first.values().map(|(_, lease)| *lease).max() else { return Ok(None) };
    watching(lease);
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let (is_over, now) = (began.elapsed() >= lease, table.renewals().await?);
        let live = now.iter().find(|(worker, renewal)| first.get(*worker) != Some(renewal));
        if live.is_some() || is_over || now.is_empty() {
            return Ok(live.map(|(worker, _)| worker.clone()));
        }
    }
}

/// Takes out the last workers if they have died, since their rows say that cursors are in use.
pub(crate) async fn evict_the_dead(table: &Table) -> Result<()> {
    let before = table.renewals().await?;
    if live_worker(table, drop).await?.is_none() {
        for (worker, (counter, _)) in before {
            table.evict(&worker, counter).await?;
        }
    }
    Ok(())
}

/// The stream and the fleet of the table that the settings name.
pub(crate) async fn survey(settings: &Settings) -> Outcome<(String, FleetStatus)> {
    let name = settings.stream.lease_table.as_deref().unwrap_or_default().trim();
    let in_arn = settings
        .stream
        .name
        .as_deref()
        .filter(|it| it.starts_with("arn:"))
        .map(|it| Arn::of(it).region);
    let table = Table::connect(
        name,
        credentials::dynamo(settings)?,
        in_arn.or(settings.stream.region.as_deref()),
    )
    .await?;
    Ok(table
        .survey()
        .await?
        .ok_or(format!("no fleet has a lease table {name} there; check the name and the region"))?)
}

fn verdict(error: &Error) -> Verdict {
    match error.kind() {
        ErrorKind::AccessDenied => Verdict::Missing(error.to_string()),
        ErrorKind::NotFound => Verdict::Untried("the table is not there yet".into()),
        _ => Verdict::Failed(error.to_string()),
    }
}

/// Tries each call that a worker makes, but for creating the table.
pub(crate) async fn probe(table: &Table) -> Vec<Finding> {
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
    let evaluate = |(action, result): (_, Result<()>)| {
        (action, result.map_or_else(|error| verdict(&error), |()| Verdict::ok()))
    };
    [(DESCRIBE, described)].into_iter().chain(table.probe().await.map(evaluate)).collect()
}

/// Whether a worker with this directory, or with none, would be let into the fleet.
pub(crate) fn evaluate(fixed: &Result<Option<Stream>>, held: Option<&Stream>) -> Verdict {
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
