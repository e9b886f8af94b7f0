//! The list of what needs an operator's attention.

use super::layout::{Section, Size, clip, wrap};
use crate::cli::output::{Line, Tone, count};
use crate::status::problems::{in_turns, troubled};
use crate::{FleetStatus, Problem, Status};

/// On one screen, no paragraph takes more rows than this.
const MAX_ROWS: usize = 4;

/// The problems of each kind.
pub(super) fn of_status(status: &Status, size: Size) -> Vec<Vec<Problem>> {
    let of_table = status.fleet.iter().filter_map(|fleet| fleet.trouble.as_ref());
    let mut kinds = vec![of_table.map(|it| Problem::new(troubled("this worker", it))).collect()];
    if status.fleet.as_ref().is_none_or(|fleet| !fleet.combined) {
        kinds.extend(status.problems(size.height.is_some()));
    }
    match &status.fleet {
        None => kinds.push(
            status.cursors.iter().filter(|it| it.paused).map(|it| paused(&it.name)).collect(),
        ),
        // Without a lease, what it last saw of the others may be long past.
        Some(fleet) => kinds.extend(fleet.has_lease.then(|| of_fleet(fleet)).into_iter().flatten()),
    }
    kinds
}

pub(super) fn section(kinds: Vec<Vec<Problem>>, size: Size) -> Section {
    let paragraph = |label, tone, text: &String| {
        let mut lines = wrap(label, text, tone, size.width);
        if size.height.is_some() && lines.len() > MAX_ROWS {
            let last = format!("{}…", lines[MAX_ROWS - 1].text());
            lines.splice(MAX_ROWS - 1.., [Line::new(tone, &clip(&last, size.width))]);
        }
        lines
    };
    let lines = |Problem { summary, detail }: Problem| {
        let detail = detail.iter().flat_map(|it| paragraph("  ", Tone::Plain, it));
        paragraph("- ", Tone::Alarm, &summary).into_iter().chain(detail).collect()
    };
    let heading = Line::new(Tone::Heading, "Needs attention:");
    Section::new("problems", Some(heading), in_turns(kinds).into_iter().map(lines).collect())
        .reserving(1)
}

fn paused(name: &str) -> Problem {
    Problem::new(format!("{name} is paused, until `fanlog cursor resume {name}`"))
}

/// The other workers' problems, or in a combined status all workers', and those of no one worker.
pub(super) fn of_fleet(fleet: &FleetStatus) -> Vec<Vec<Problem>> {
    let others =
        fleet.workers.iter().filter(|it| fleet.combined || Some(&it.name) != fleet.worker.as_ref());
    let of_workers = others.map(|worker| {
        let more = format!(
            "more problems, which its own status shows: {}",
            count(worker.more_problems as u64)
        );
        let problems = worker
            .problems
            .iter()
            .cloned()
            .chain((worker.more_problems > 0).then(|| Problem::new(more)));
        problems
            .map(|it| Problem {
                summary: format!("on worker {}: {}", worker.name, it.summary),
                ..it
            })
            .collect()
    });
    // A shard that is between two workers is unserved for every cursor, and the summary has those.
    let unowned = fleet.unowned_shards();
    let unserved = fleet.cursors.iter().filter(|it| it.unserved_shards > unowned).map(|cursor| {
        let (name, shards) = (&cursor.name, count(cursor.unserved_shards as u64));
        Problem::new(format!(
            "{name}: nothing reads it in {shards} of the shards; use it on every worker, or give each a --listen for pull clients"
        ))
    });
    let paused = fleet.cursors.iter().filter(|it| it.paused).map(|it| paused(&it.name));
    vec![in_turns(of_workers.collect()), unserved.collect(), paused.collect()]
}
