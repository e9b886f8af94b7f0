//! `fanlog check`: tests a configuration and its permissions, and changes nothing.

use serde_json::json;

use super::{output, run};
use crate::config::Config;
use crate::config::effective::Origin;
use crate::kinesis::probe::{Finding, Verdict};
use crate::outcome::Outcome;
use crate::settings::values::Choice;
use crate::text;
use crate::tools::check;

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(
    after_help = "Takes the settings of `run`, and is safe beside one that is running. It shows each \
setting in effect and where it came from, with secrets hidden. Exits with 1 if anything is wrong or missing.

Examples:
  fanlog check --config fanlog.toml
  fanlog check --stream orders --mode polling --json
  fanlog check --data-dir ./orders --policy > policy.json"
)]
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
    let config = Config::load(&args.run.sources(), drop);
    if args.policy {
        let policy = check::policy(config?, output::warn).await?;
        return output::print(serde_json::to_string_pretty(&policy)? + "\n").await;
    }
    let effective = config.as_ref().map(|it| it.effective.clone()).unwrap_or_default();
    let (mut findings, mut ignored) = (Vec::new(), Vec::new());
    if let Err(error) = async { check::examine(config?, &mut findings, &mut ignored).await }.await {
        findings.push(("settings", Verdict::Failed(error.to_string())));
    }
    let settings = effective.entries().map(|(key, entry)| Setting {
        setting: key.to_string(),
        value: &entry.shown,
        from: entry.origin,
        ignored: ignored.iter().find(|it| it.0 == *key).map(|it| it.1),
    });
    let settings: Vec<_> = settings.collect();
    let printed = match args.json {
        true => output::print_json([to_json(&settings, &findings)]).await,
        false => output::print(render_settings(&settings) + &render(&findings)).await,
    };
    // The verdict stands even if nobody reads the report.
    complaint(&findings).map_or(printed, |complaint| Err(complaint.into()))
}

#[derive(serde::Serialize)]
struct Setting<'a> {
    setting: String,
    value: &'a str,
    from: Origin,
    /// Why it has no effect, if so.
    ignored: Option<&'static str>,
}

fn render_settings(settings: &[Setting<'_>]) -> String {
    let row = |Setting { setting, value, from, ignored }: &Setting<'_>| {
        let note = ignored.map(|why| format!(" (ignored: {why})")).unwrap_or_default();
        [setting.clone(), Choice(from).to_string(), format!("{value}{note}")]
    };
    if settings.is_empty() {
        String::new()
    } else {
        output::table(["SETTING", "FROM", "VALUE"], settings.iter().map(row)) + "\n"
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

fn to_json(settings: &[Setting<'_>], findings: &[Finding]) -> serde_json::Value {
    let checks = findings.iter().map(|(subject, verdict)| {
        let (result, detail) = parts(verdict);
        json!({ "subject": subject, "result": result, "detail": detail })
    });
    json!({
        "ok": complaint(findings).is_none(),
        "missing": with_result(findings, "missing"),
        "untried": with_result(findings, "untried"),
        "settings": settings,
        "checks": checks.collect::<Vec<_>>(),
    })
}
