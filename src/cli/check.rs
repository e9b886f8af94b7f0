//! `fanlog check`: tests a configuration and its permissions, and changes nothing.

use std::path::Path;

use fanlog_storage::Stream;
use serde_json::json;

use super::config::{Settings, Tables};
use super::policy::Needs;
use super::target::{self, Found};
use super::{Outcome, leases, monitoring, output, run};
use crate::cli::client::Access;
use crate::kinesis::consumers::make_up_name;
use crate::kinesis::probe::{Finding, Verdict};
use crate::kinesis::{Api, ConsumerRef, StreamRef};
use crate::{Error, ErrorKind, Mode, text};

/// A start would wait for minutes if Kinesis throttled it.
const REHEARSAL: std::time::Duration = std::time::Duration::from_secs(5);

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(after_help = "Takes the settings of `run`, and is safe beside one that is running. \
Exits with 1 if anything is wrong or missing.

Examples:
  fanlog check --config fanlog.toml
  fanlog check --stream orders --mode polling --json
  fanlog check --data-dir ./orders --policy > policy.json")]
pub(super) struct Args {
    /// Only print the least IAM policy for this configuration
    #[arg(long)]
    policy: bool,
    /// Print the report as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    run: run::Args,
}

pub(super) async fn run(args: Args) -> Outcome {
    if args.policy {
        let (settings, tables) = args.run.resolve()?;
        return print_policy(settings, tables.application.map(|it| it.table)).await;
    }
    let mut findings = Vec::new();
    if let Err(error) = examine(args.run, &mut findings).await {
        findings.push(("settings", Verdict::Failed(error.to_string())));
    }
    let printed = match args.json {
        true => output::print_json([to_json(&findings)]).await,
        false => output::print(render(&findings)).await,
    };
    // The verdict stands even if nobody reads the report.
    complaint(&findings).map_or(printed, |complaint| Err(complaint.into()))
}

/// The consumer that the settings call for, if any. `own` is the name for the directory's own.
fn consumer(settings: &Settings, own: String) -> Outcome<Option<ConsumerRef>> {
    let given = settings.consumer()?;
    let polls = settings.mode.is_some_and(|mode| mode.0 == Mode::Polling);
    Ok((!polls).then(|| given.unwrap_or(ConsumerRef::Name(own))))
}

async fn print_policy(settings: Settings, kcl_table: Option<String>) -> Outcome {
    let found = Found::in_dir(settings.data_dir.as_deref(), Access::Look).await?;
    let api = target::api(found.stream(&settings)?, &settings).await?;
    let table = leases::table(&found, &settings, &api).await?;
    let own = match &table {
        Some(table) => {
            let fixed = match leases::fixed(table, &api).await {
                Err(error) if error.kind() == ErrorKind::WrongStream => return Err(error.into()),
                fixed => fixed.unwrap_or_else(|error| {
                    output::warn(format_args!("the fleet's consumer is a guess, because {error}"));
                    None
                }),
            };
            leases::consumer_name(table, fixed, &found)
        }
        // A directory that replaces a lost one makes a new name.
        None => "fanlog-*".into(),
    };
    drop(found);
    let (consumer, lease_table) = (consumer(&settings, own)?, table.map(|table| table.name));
    let (stream_arn, key) = match api.describe().await {
        Ok(description) => (description.arn, api.customer_key().await.map_err(Error::from)?),
        // The policy is wanted most by those who may not call Kinesis yet.
        Err(error) => {
            let arn = api.likely_arn();
            output::warn(format_args!(
                "the policy is for {arn}, and lacks kms:Decrypt if the stream has a key of its \
                 own, because {error}"
            ));
            (arn, None)
        }
    };
    let lease_region = settings.lease_region;
    let policy = Needs { stream_arn, consumer, key, lease_table, kcl_table, lease_region }.policy();
    output::print(serde_json::to_string_pretty(&policy)? + "\n").await
}

/// Fails where the settings leave nothing more to look at.
async fn examine(args: run::Args, findings: &mut Vec<Finding>) -> Outcome {
    let (mut settings, mut tables) = args.resolve()?;
    let taken_over = run::take_over(&mut settings, &mut tables).await.transpose();
    let verdict =
        |it: Outcome<_>| it.map_or_else(|why| Verdict::Failed(why.to_string()), Verdict::Ok);
    findings.extend(taken_over.map(|it| ("KCL's checkpoints", verdict(it))));
    let found = Found::in_dir(settings.data_dir.as_deref(), Access::Look).await;
    let directory = match &found {
        Ok(found) => judge_directory(found, settings.data_dir.as_deref()),
        Err(error) => Verdict::Failed(error.to_string()),
    };
    findings.push(("directory", directory));
    let found = found.unwrap_or(Found::Nothing);
    let api = target::api(found.stream(&settings)?, &settings).await?;
    let table = leases::table(&found, &settings, &api).await?;
    let (own, fixed) = match &table {
        Some(table) => {
            let fixed = leases::fixed(table, &api).await;
            (leases::consumer_name(table, fixed.clone().ok().flatten(), &found), fixed)
        }
        None => (found.consumer_name().unwrap_or_else(make_up_name), Ok(None)),
    };
    let consumer = consumer(&settings, own)?;
    let is_new = matches!(found, Found::Nothing) && !matches!(fixed, Ok(Some(_)));
    let (is_running, held) = match found {
        Found::Stopped(log) => (false, Some(log.stream())),
        found => (matches!(found, Found::Running(_)), None),
    };

    let verdict = match rehearse(settings, &tables, &api.stream, is_new, is_running).await {
        Ok(Verdict::Ok(_)) => Verdict::Ok(format!("processors: {}", tables.processors.len())),
        Ok(verdict) => verdict,
        Err(error) => Verdict::Failed(error.to_string()),
    };
    findings.push(("settings", verdict));
    findings.extend(probe_kinesis(&api, held.as_ref(), consumer.as_ref()).await);
    if let Some(table) = &table {
        findings.extend(leases::probe(table).await);
        findings.push(("fleet", leases::judge(&fixed, held.as_ref())));
    }
    Ok(())
}

fn judge_directory(found: &Found, dir: Option<&Path>) -> Verdict {
    let dir = match (found, dir) {
        (Found::Running(_), _) => return Verdict::Ok("`fanlog run` is using it".into()),
        (Found::Stopped(_), _) => return Verdict::Ok("it holds a log".into()),
        (_, None) => return Verdict::Untried("no --data-dir was given".into()),
        (_, Some(dir)) => Path::new(".").join(dir),
    };
    match tempfile::tempfile_in(dir.ancestors().find(|it| it.exists()).unwrap_or(&dir)) {
        Ok(_) => Verdict::Ok("`run` will make a new log".into()),
        Err(error) => Verdict::Failed(format!("cannot create a log in {dir:?}: {error}")),
    }
}

/// Starts as `run` does, up to where it would read. It does so in a scratch directory, because a
/// log that is opened under these limits would be cut down to them.
async fn rehearse(
    mut settings: Settings,
    tables: &Tables,
    stream: &StreamRef,
    is_new: bool,
    is_running: bool,
) -> Outcome<Verdict> {
    // Both are bound at once, as they will be.
    let bound =
        (settings.listen(tables), settings.metrics_listen.map(monitoring::bind).transpose());
    for error in [bound.0.err(), bound.1.err()].into_iter().flatten() {
        let in_use = error.downcast_ref::<Error>().is_some_and(|it| it.kind() == ErrorKind::InUse);
        if !(in_use && is_running) {
            return Err(error);
        }
    }
    let scratch = match tempfile::tempdir() {
        Ok(scratch) => scratch,
        Err(error) => return Ok(Verdict::Untried(format!("there is no scratch space: {error}"))),
    };
    (settings.data_dir, settings.stream) = (Some(scratch.path().into()), Some(stream.to_string()));
    settings.lease_table = None;
    settings.from = settings.from.filter(|_| is_new);
    match tokio::time::timeout(REHEARSAL, settings.builder()?.prepare()).await {
        Ok(Err(error)) if error.kind() == ErrorKind::InvalidInput => Err(error.into()),
        // The settings are judged before the disk or Kinesis is asked, and probes speak for those.
        _ => Ok(Verdict::ok()),
    }
}

async fn probe_kinesis(
    api: &Api,
    held: Option<&Stream>,
    consumer: Option<&ConsumerRef>,
) -> Vec<Finding> {
    const DESCRIBE: &str = "kinesis:DescribeStreamSummary";
    let described = api.describe().await.and_then(|description| {
        held.map_or(Ok(()), |held| description.check(held)).map(|()| description.arn)
    });
    let (verdict, arn) = match (described, &api.stream) {
        (Ok(arn), _) => (Verdict::Ok(arn.clone()), Some(arn)),
        (Err(error), stream) if error.kind() == ErrorKind::AccessDenied => {
            (Verdict::Missing(error.to_string()), stream.arn())
        }
        (Err(error), _) => {
            let rest = Verdict::Untried("they would fail for the same reason".into());
            return vec![(DESCRIBE, Verdict::Failed(error.to_string())), ("other calls", rest)];
        }
    };
    let mut findings = vec![(DESCRIBE, verdict)];
    let encrypted = api.customer_key().await.is_ok_and(|key| key.is_some());
    findings.extend(api.probe_polling(encrypted).await);
    match (consumer, arn) {
        (None, _) => {}
        (Some(consumer), Some(arn)) => match consumer.check_stream(&arn) {
            Ok(()) => findings.extend(api.probe_fan_out(&arn, consumer).await),
            Err(error) => findings.push(("consumer", Verdict::Failed(error.to_string()))),
        },
        (Some(_), None) => {
            let why = "they need the stream's ARN; give that as --stream";
            findings.push(("the consumer's calls", Verdict::Untried(why.into())));
        }
    }
    findings
}

fn parts(verdict: &Verdict) -> (&'static str, &str) {
    match verdict {
        Verdict::Ok(detail) => ("ok", detail),
        Verdict::Missing(detail) => ("missing", detail),
        Verdict::Failed(detail) => ("failed", detail),
        Verdict::Untried(detail) => ("untried", detail),
    }
}

/// The subjects that had this result.
fn with_result(findings: &[Finding], result: &str) -> Vec<&'static str> {
    findings.iter().filter(|(_, verdict)| parts(verdict).0 == result).map(|it| it.0).collect()
}

/// The first failure, and every permission that is missing.
fn complaint(findings: &[Finding]) -> Option<String> {
    let failed = findings.iter().find_map(|(_, verdict)| match verdict {
        Verdict::Failed(why) => Some(text::printable(why)),
        _ => None,
    });
    let missing = Some(with_result(findings, "missing")).filter(|it| !it.is_empty());
    let missing = missing.map(|it| {
        format!("missing: {}; `fanlog check --policy` prints what to allow", it.join(", "))
    });
    [failed, missing].into_iter().flatten().reduce(|one, other| format!("{one}; {other}"))
}

fn render(findings: &[Finding]) -> String {
    let line = |(subject, verdict): &Finding| {
        let (result, detail) = parts(verdict);
        let line = format!("{result:8} {subject:33} {}", text::printable(detail));
        format!("{}\n", line.trim_end())
    };
    findings.iter().map(line).collect()
}

fn to_json(findings: &[Finding]) -> serde_json::Value {
    let checks = findings.iter().map(|(subject, verdict)| {
        let (result, detail) = parts(verdict);
        json!({ "subject": subject, "result": result, "detail": detail })
    });
    json!({
        "ok": complaint(findings).is_none(),
        "missing": with_result(findings, "missing"),
        "untried": with_result(findings, "untried"),
        "checks": checks.collect::<Vec<_>>(),
    })
}
