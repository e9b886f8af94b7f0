//! What needs an operator's attention, in words.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use super::layout::{Section, Size, clip, wrap};
use super::millis;
use crate::cli::output::{Line, Tone, count, span};
use crate::{
    CursorStatus, FleetStatus, ProcessorStatus, ShardState, ShardStatus, Stall, Status, Trouble,
};

/// On one screen, no paragraph takes more rows than this.
const MAX_ROWS: usize = 3;

/// Paragraphs, each of which starts a row.
type Problem = Vec<String>;

/// `shards` has the worst first.
pub(super) fn section(status: &Status, shards: &[&ShardStatus], size: Size) -> Section {
    let is_brief = size.height.is_some();
    let mut kinds = vec![of_stream(status), of_shards(shards, is_brief), of_gaps(status)];
    kinds.extend(status.processors.iter().map(of_processor));
    kinds.push(of_cursors(status));
    kinds.extend(status.fleet.iter().map(of_fleet));
    // The kinds take turns, so that a thousand of one leave room for the first of each other.
    let mut problems: Vec<_> =
        kinds.into_iter().flat_map(|it| it.into_iter().enumerate()).collect();
    problems.sort_by_key(|(turn, _)| *turn);

    let paragraph = |(index, text): (usize, &String)| {
        let (label, tone) = if index == 0 { ("- ", Tone::Alarm) } else { ("  ", Tone::Plain) };
        let mut lines = wrap(label, text, tone, size.width);
        if is_brief && lines.len() > MAX_ROWS {
            let last = format!("{}…", lines[MAX_ROWS - 1].text());
            lines.splice(MAX_ROWS - 1.., [Line::new(tone, &clip(&last, size.width))]);
        }
        lines
    };
    let items = problems.iter().map(|(_, it)| it.iter().enumerate().flat_map(paragraph).collect());
    let heading = Line::new(Tone::Heading, "Needs attention:");
    Section::new("problems", Some(heading), items.collect()).reserving(1)
}

fn lasted(since: SystemTime) -> String {
    span(Duration::from_secs(since.elapsed().unwrap_or_default().as_secs()))
}

fn troubled(who: &str, trouble: &Trouble) -> String {
    let Trouble { reason, attempts, since } = trouble;
    format!("{who}, for {}: {reason} (attempts: {attempts})", lasted(*since))
}

fn of_stream(status: &Status) -> Vec<Problem> {
    let paused = status.log.paused.iter().map(|why| {
        let left = status.log.expires_in_ms.map(millis);
        let left = left.map(|left| format!("; Kinesis holds the backlog for another {left}"));
        format!("ingest is paused: {why}{}", left.unwrap_or_default())
    });
    let of_table = status.fleet.iter().filter_map(|fleet| fleet.trouble.as_ref());
    let of_table = of_table.map(|trouble| troubled("this worker", trouble));
    let trouble = status.own_trouble().map(|trouble| troubled("the stream", trouble));
    let hung = status.log.is_disk_hung().then(|| {
        format!(
            "the disk does not answer: the log has waited {} for it",
            millis(status.log.unsynced_ms)
        )
    });
    hung.into_iter().chain(of_table).chain(paused).chain(trouble).map(|text| vec![text]).collect()
}

/// A shard that is between two workers is unserved for every cursor, and the summary has those.
fn of_fleet(fleet: &FleetStatus) -> Vec<Problem> {
    let unowned = fleet.unowned_shards();
    let unserved =
        fleet.cursors.iter().filter(|it| fleet.has_lease && it.unserved_shards > unowned);
    let describe = unserved.map(|cursor| {
        let (name, shards) = (&cursor.name, count(cursor.unserved_shards as u64));
        format!("{name}: nothing reads it in {shards} of the shards; use it on every worker")
    });
    describe.map(|text| vec![text]).collect()
}

/// With `merge`, shards that fail alike are one problem.
fn of_shards(shards: &[&ShardStatus], merge: bool) -> Vec<Problem> {
    let (mut groups, mut places) = (Vec::<(&ShardStatus, u64)>::new(), HashMap::new());
    for &shard in shards {
        let reason = match &shard.trouble {
            _ if shard.state == ShardState::Stalled => None,
            Some(trouble) => Some(&trouble.reason),
            None => continue,
        };
        let place =
            if merge { *places.entry(reason).or_insert(groups.len()) } else { groups.len() };
        match groups.get_mut(place) {
            Some((_, others)) => *others += 1,
            None => groups.push((shard, 0)),
        }
    }
    let describe = |(shard, others): (&ShardStatus, u64)| {
        let who = match others {
            0 => shard.shard_id.clone(),
            _ => format!("{} and {} more", shard.shard_id, count(others)),
        };
        let what = match &shard.trouble {
            Some(trouble) if shard.state != ShardState::Stalled => troubled(&who, trouble),
            _ => format!(
                "{who}, for {}: no event and no failure; restart `fanlog run`",
                millis(shard.silent_ms.unwrap_or(0))
            ),
        };
        let last = shard.last_sequence_number.iter().filter(|_| others == 0);
        [what].into_iter().chain(last.map(|number| format!("after record {number}"))).collect()
    };
    groups.into_iter().map(describe).collect()
}

fn of_gaps(status: &Status) -> Vec<Problem> {
    let gaps = status.gaps.iter().filter(|gap| !gap.accepted);
    gaps.map(|gap| vec![format!("{gap}; `fanlog gaps accept {}` lets cursors go on", gap.id)])
        .collect()
}

fn of_processor(processor: &ProcessorStatus) -> Vec<Problem> {
    let mut stalls: Vec<_> = processor.stalls.iter().collect();
    stalls.sort_by_key(|stall| stall.since);
    let describe = |stall: &Stall| {
        let place = format!("{}, for {}: {}", processor.name, lasted(stall.since), stall.place());
        vec![place, format!("(attempts: {}): {}", stall.attempts, stall.error)]
    };
    let damage = processor.trouble.iter().map(|it| vec![troubled(&processor.name, it)]);
    damage.chain(stalls.into_iter().map(describe)).collect()
}

fn of_cursors(status: &Status) -> Vec<Problem> {
    let troubles =
        status.cursors.iter().filter_map(|it| Some(troubled(&it.name, it.trouble.as_ref()?)));
    let behind = status.cursors.iter().filter_map(|cursor| {
        let left =
            cursor.expires_in_ms.map(|it| format!("its oldest leaves Kinesis in {}", millis(it)));
        let missing = (cursor.missing_records > 0)
            .then(|| format!("{} unread records have left the log", count(cursor.missing_records)));
        let left = cursor.risk().or(left.filter(|_| missing.is_some()));
        let parts: Vec<_> = missing.into_iter().chain(left).collect();
        (!parts.is_empty()).then(|| format!("{}: {}", cursor.name, parts.join("; ")))
    });
    // In a fleet, the shards in which nothing reads a cursor are counted instead.
    let unused = status.cursors.iter().filter(|it| it.unused && status.fleet.is_none());
    let unused = unused.map(|CursorStatus { name, .. }| {
        format!("{name}: no processor or client has used it since the start; if none will, `fanlog cursor delete {name}`")
    });
    troubles.chain(behind).chain(unused).map(|text| vec![text]).collect()
}
