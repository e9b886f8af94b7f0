//! `fanlog check`: tests a configuration and its permissions, and changes nothing.

use serde_json::json;

use super::{output, run};
use crate::config::Config;
use crate::config::effective::Origin;
use crate::kinesis::probe::Verdict;
use crate::outcome::Outcome;
use crate::settings::values::Choice;
use crate::text;
use crate::tools::check::{self, Report};

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(
    after_help = "Takes the settings of `run`, and is safe beside one that is running. It shows each \
setting that was given and where it came from, with secrets hidden. Exits with 1 if anything is wrong or missing.

Examples:
  fanlog check --config fanlog.toml
  fanlog check --stream orders --mode polling --json
  fanlog check --data-dir ./orders --policy > policy.json"
)]
pub(super) struct Args {
    /// Only print the least IAM policy for this configuration
    #[arg(long)]
    policy: bool,
    /// Also show the settings that are at their defaults
    #[arg(long)]
    all: bool,
    /// Print the report as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    run: run::Args,
}

pub(super) async fn run(args: Args) -> Outcome {
    let config = Config::load(&args.run.sources(), drop);
    if args.policy {
        let policy = check::policy(config?, output::warn).await?;
        return output::print(serde_json::to_string_pretty(&policy)? + "\n").await;
    }
    let effective = config.as_ref().map(|it| it.effective.clone()).unwrap_or_default();
    let reports = match config {
        Ok(config) => check::examine(config).await,
        Err(error) => vec![Report::of_failure(error)],
    };
    let ignored = Vec::from_iter(reports.iter().flat_map(|report| &report.ignored));
    let settings = effective.entries().map(|(key, entry)| Setting {
        setting: key.to_string(),
        value: &entry.shown,
        from: entry.origin,
        ignored: ignored.iter().find(|it| it.0 == *key).map(|it| it.1),
    });
    let settings: Vec<_> = settings.collect();
    let printed = match args.json {
        true => output::print_json([to_json(&settings, &reports)]).await,
        false => output::print(render_settings(&settings, args.all) + &render(&reports)).await,
    };
    // The verdict stands even if nobody reads the report.
    complaint(&reports).map_or(printed, |complaint| Err(complaint.into()))
}

#[derive(serde::Serialize)]
struct Setting<'a> {
    setting: String,
    value: &'a str,
    from: Origin,
    /// Why it has no effect, if so.
    ignored: Option<&'static str>,
}

fn render_settings(settings: &[Setting<'_>], all: bool) -> String {
    let settings = Vec::from_iter(settings.iter().filter(|it| all || it.from != Origin::Default));
    let row = |Setting { setting, value, from, ignored }: &Setting<'_>| {
        let note = ignored.map(|why| format!(" (ignored: {why})")).unwrap_or_default();
        [setting.clone(), Choice(from).to_string(), format!("{value}{note}")]
    };
    if settings.is_empty() {
        String::new()
    } else {
        output::table(["SETTING", "FROM", "VALUE"], settings.into_iter().map(row)) + "\n"
    }
}

fn parts(verdict: &Verdict) -> (&'static str, &str) {
    match verdict {
        Verdict::Ok(detail) => ("ok", detail),
        Verdict::Missing(detail) => ("missing", detail),
        Verdict::Failed(detail) => ("failed", detail),
        Verdict::Warning(detail) => ("warning", detail),
        Verdict::Untried(detail) => ("untried", detail),
    }
}

/// Each finding, with its stream if that is one of several.
fn findings(reports: &[Report]) -> impl Iterator<Item = (Option<&str>, &'static str, &Verdict)> {
    reports.iter().flat_map(|report| {
        report
            .findings
            .iter()
            .map(|(subject, verdict)| (report.stream.as_deref(), *subject, verdict))
    })
}

/// The subjects that had this result.
fn with_result(reports: &[Report], result: &str) -> Vec<String> {
    let alike = findings(reports).filter(|(.., verdict)| parts(verdict).0 == result);
    let name = |(stream, subject, _): (Option<&str>, &str, _)| match stream {
        Some(stream) => format!("{subject} for {stream}"),
        None => subject.into(),
    };
    alike.map(name).collect()
}

/// The first failure, and every permission that is missing.
fn complaint(reports: &[Report]) -> Option<String> {
    let failed = findings(reports).find_map(|(stream, _, verdict)| match (stream, verdict) {
        (Some(stream), Verdict::Failed(why)) => Some(format!("stream {stream}: {why}")),
        (None, Verdict::Failed(why)) => Some(why.clone()),
        _ => None,
    });
    let missing = Some(with_result(reports, "missing")).filter(|it| !it.is_empty());
    let missing = missing.map(|it| {
        format!("missing: {}; `fanlog check --policy` prints what to allow", it.join(", "))
    });
    let failed = failed.as_deref().map(text::printable);
    [failed, missing].into_iter().flatten().reduce(|one, other| format!("{one}; {other}"))
}

fn render(reports: &[Report]) -> String {
    let mut text = String::new();
    for Report { stream, findings, .. } in reports {
        let gap = if text.is_empty() { "" } else { "\n" };
        text.extend(stream.iter().map(|name| format!("{gap}Stream {name}:\n")));
        for (subject, verdict) in findings {
            let (result, detail) = parts(verdict);
            text += format!("{result:8} {subject:33} {}", text::printable(detail)).trim_end();
            text += "\n";
        }
    }
    text
}

fn to_json(settings: &[Setting<'_>], reports: &[Report]) -> serde_json::Value {
    let checks = findings(reports).map(|(stream, subject, verdict)| {
        let (result, detail) = parts(verdict);
        json!({ "stream": stream, "subject": subject, "result": result, "detail": detail })
    });
    json!({
        "ok": complaint(reports).is_none(),
        "missing": with_result(reports, "missing"),
        "untried": with_result(reports, "untried"),
        "settings": settings,
        "checks": checks.collect::<Vec<_>>(),
    })
}
