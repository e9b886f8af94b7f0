//! Reports as Markdown.

use super::Report;
use super::numbers::{Spread, rounded};
use super::table::{AGAIN, Absence, Row};
use super::target::{Target, Verdict};
use crate::figures::{BUSY, P99, SAMPLES, SERVER_BUSY, SERVER_LATE, SUBSCRIPTIONS};

/// From this share of a core on, in %, it counts as full.
const FULL: f64 = 80.0;
/// With this share of the cores' time stolen, in %, a p99 is the host's and not the peer's.
const DISTURBING: f64 = 1.0;

pub(super) const TITLE: &str = "# Benchmark results";

const PREFACE: &str = "\
`fanlog-bench` wrote this page, from the JSON files beside it. The figures are each consumer's own \
added cost over loopback, against a simulated Kinesis; they say nothing of AWS's latency or \
throughput.

A figure is the median of its rounds, with the least and the most in brackets. A ratio compares \
turns of the same round. *Noise* is the range of the baseline's ratio to itself, from two turns in \
each round. A target is judged by its median, and the last column counts the rounds that met it.";

/// The whole of a folder's `README.md`.
pub fn page(reports: &[Report]) -> String {
    let mut parts = vec![TITLE.to_owned(), PREFACE.into()];
    let machine = reports.first().map(|report| &report.machine);
    let shared = machine.filter(|&it| reports.iter().all(|report| report.machine == *it));
    parts.extend(shared.map(|machine| format!("Machine: {}", plain(&machine.to_string()))));
    parts.push(targets(reports));
    if super::plot::has_targets(reports) {
        parts.push("![How much of its allowance each target takes](targets.svg)".into());
    }
    for report in reports {
        parts.push(section(report));
        if shared.is_none() {
            parts.push(format!("Machine: {}", plain(&report.machine.to_string())));
        }
        if report.failure.is_none() {
            parts.push(format!("![Each round of {0}]({0}.svg)", report.scenario));
        }
    }
    paragraphs(parts)
}

fn paragraphs(parts: Vec<String>) -> String {
    let parts = parts.iter().map(|part| part.trim_end()).filter(|part| !part.is_empty());
    parts.collect::<Vec<_>>().join("\n\n") + "\n"
}

fn grid(header: &[impl AsRef<str>], rows: Vec<Vec<String>>) -> String {
    let header: Vec<_> = header.iter().map(AsRef::as_ref).collect();
    let rows: String = rows.iter().map(|cells| format!("| {} |\n", cells.join(" | "))).collect();
    format!("| {} |\n|{}\n{rows}", header.join(" | "), "---|".repeat(header.len()))
}

/// Text from another program, on one line and with no meaning to Markdown or a terminal.
fn plain(text: &str) -> String {
    let escape = |it: char| match it {
        '\\' | '`' | '*' | '[' | '<' | '|' => format!("\\{it}"),
        _ if it.is_control() => " ".into(),
        _ => it.into(),
    };
    text.chars().map(escape).collect()
}

fn or_dash(text: Option<impl ToString>) -> String {
    text.map_or("-".into(), |text| text.to_string())
}

/// Each target, and whether it is met.
pub fn targets(reports: &[Report]) -> String {
    let mut rows = Vec::new();
    for report in reports {
        let name = format!("[`{0}`](#{0})", report.scenario);
        if report.failure.is_some() {
            let cells = [&name, "All", "-", "-", "-", "**failed**"];
            rows.push(cells.map(String::from).into());
        }
        for target in &report.table.targets {
            rows.push(vec![
                name.clone(),
                target.text.clone(),
                target.bound.to_string(),
                or_dash(Spread::of(&target.measured)),
                or_dash(report.table.noise(&target.figure).map(Spread::range)),
                verdict(target),
            ]);
        }
    }
    if rows.is_empty() {
        return String::new();
    }
    format!(
        "## Targets\n\n{}",
        grid(&["Scenario", "Figure", "Target", "Measured", "Noise", "Met"], rows)
    )
}

fn verdict(target: &Target) -> String {
    let met = target.measured.iter().filter(|&&value| target.bound.admits(value)).count();
    let rounds = format!("{met} of {}", target.measured.len());
    match target.verdict {
        Verdict::Met => format!("yes ({rounds})"),
        Verdict::Missed => format!("**no** ({rounds})"),
        Verdict::NotRun => "not run".into(),
        Verdict::Failed => "**failed**".into(),
        Verdict::NotJudged => "not judged".into(),
    }
}

/// One scenario's table, and what a reader has to know about it.
pub fn section(report: &Report) -> String {
    let (table, mut parts) = (&report.table, vec![format!("## `{}`", report.scenario)]);
    if let Some(failure) = &report.failure {
        parts.push(format!("**Failed:** {}", plain(failure)));
        return paragraphs(parts);
    }
    let rounds = table.rows.iter().map(|row| row.rounds.len()).max().unwrap_or(0);
    parts.push(match (report.smoke, rounds) {
        (true, _) => format!("{} **This was a smoke run, which measures nothing.**", table.about),
        (_, 1) => format!("{} One round.", table.about),
        _ => format!("{} {rounds} rounds.", table.about),
    });

    let mut header = vec![String::new()];
    for figure in &table.compared {
        let noise = or_dash(table.noise(figure).map(Spread::range));
        header.extend([figure.clone(), format!("Ratio (noise {noise})")]);
    }
    header.extend(table.others.iter().cloned());
    parts.push(grid(&header, table.rows.iter().map(|row| cells(report, row)).collect()));

    parts.extend(table.rows.iter().filter_map(|row| match row.absence.as_ref()? {
        Absence::NotRun(why) => Some(format!("{} was not run: {}.", row.label, plain(why))),
        Absence::Failed(why) => Some(format!("**{} failed:** {}", plain(&row.label), plain(why))),
    }));
    parts.push(limits(report));
    parts.extend(report.stolen.filter(|&stolen| stolen >= DISTURBING).map(|stolen| {
        format!("The host gave {stolen:.1}% of the cores' time to others, which adds noise.")
    }));
    paragraphs(parts)
}

fn cells(report: &Report, row: &Row) -> Vec<String> {
    let (table, mut cells) = (&report.table, vec![plain(&row.label)]);
    let spread = |figure| or_dash(Spread::of(&row.samples(figure)));
    for figure in &table.compared {
        let is_baseline = table.rows.first().is_some_and(|first| first.name == row.name);
        let ratio = or_dash(Spread::of(&table.ratios(row, figure)));
        cells.extend([spread(figure), if is_baseline { "1".into() } else { ratio }]);
    }
    cells.extend(table.others.iter().map(|figure| match figure.as_str() {
        SAMPLES | SUBSCRIPTIONS => or_dash(row.median(figure).map(|it| super::grouped(it as u64))),
        _ if table.has_ratios() => or_dash(row.median(figure).map(rounded)),
        _ => spread(figure),
    }));
    if let Some((absence, cell)) = row.absence.as_ref().zip(cells.get_mut(1)) {
        *cell = if matches!(absence, Absence::NotRun(_)) { "not run" } else { "failed" }.into();
    }
    cells
}

/// Says for whom the simulator was the limit, if it took part.
fn limits(report: &Report) -> String {
    let rows = || report.table.rows.iter().filter(|row| row.name != AGAIN);
    let Some(busiest) = rows().filter_map(|row| row.median(SERVER_BUSY)).reduce(f64::max) else {
        return String::new();
    };
    let say = |what: &str, holds: &dyn Fn(&Row) -> Option<bool>| {
        let labels = rows().filter(|row| holds(row) == Some(true)).map(|row| plain(&row.label));
        let labels = labels.collect::<Vec<_>>().join("; ");
        (!labels.is_empty()).then(|| format!("{what}: {labels}."))
    };
    let all_cores = FULL * report.machine.cores as f64;
    let shows_p99 = report.table.compared.iter().any(|figure| figure.starts_with("p99"));
    let notes = [
        say("The simulator had a core full, and was the limit, for", &|row| {
            Some(row.median(SERVER_BUSY)? >= FULL)
        }),
        say(
            "Compare CPU and not the rate where a peer and the simulator filled the cores",
            &|row| Some(row.median(SERVER_BUSY)? + row.median(BUSY)? >= all_cores),
        ),
        say("The sender's own delay was half of the p99 or more for", &|row| {
            Some(shows_p99 && 2.0 * row.median(SERVER_LATE)? >= row.median(P99)?)
        }),
    ];
    let notes: Vec<_> = notes.into_iter().flatten().collect();
    match notes.is_empty() {
        true => format!("The simulator was not the limit: it took up to {busiest:.0}% of a core."),
        false => notes.join(" "),
    }
}
