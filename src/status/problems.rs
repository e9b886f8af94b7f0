//! What needs an operator's attention in one process, in words. A fleet's workers tell each other.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use crate::text::{count, millis, span};
use crate::{
    ClientStatus, Configuration, CursorStatus, Problem, ProcessorStatus, ShardState, ShardStatus,
    Stall, Status, Trouble,
};

impl Problem {
    pub(crate) fn new(summary: String) -> Self {
        Self { summary, detail: None }
    }
}

impl Status {
    pub(crate) fn is_failing(&self, cursor: &CursorStatus) -> bool {
        let mut processors = self.processors.iter().filter(|it| it.name == cursor.name);
        cursor.trouble.is_some()
            || processors.any(|it| !it.stalls.is_empty() || it.trouble.is_some())
    }

    pub(crate) fn worst_shards_first(&self) -> Vec<&ShardStatus> {
        let mut shards: Vec<_> = self.shards.iter().collect();
        shards.sort_by_key(|it| {
            (!it.state.is_due(), it.delivering, it.trouble.is_none(), it.state, Reverse(it.lag_ms))
        });
        shards
    }

    /// The problems of each kind. With `merge`, shards that fail alike are one.
    pub(crate) fn problems(&self, merge: bool) -> Vec<Vec<Problem>> {
        let mut kinds =
            vec![of_stream(self), of_shards(&self.worst_shards_first(), merge), of_gaps(self)];
        kinds.extend(self.processors.iter().map(of_processor));
        kinds.extend([of_cursors(self), of_clients(self)]);
        kinds.extend(self.configuration.iter().map(of_configuration));
        kinds
    }
}

/// The kinds take turns, so that a thousand of one leave room for the first of each other.
pub(crate) fn in_turns(kinds: Vec<Vec<Problem>>) -> Vec<Problem> {
    let mut problems: Vec<_> =
        kinds.into_iter().flat_map(|it| it.into_iter().enumerate()).collect();
    problems.sort_by_key(|(turn, _)| *turn);
    problems.into_iter().map(|(_, problem)| problem).collect()
}

fn lasted(since: SystemTime) -> String {
    span(Duration::from_secs(since.elapsed().unwrap_or_default().as_secs()))
}

pub(crate) fn troubled(who: &str, trouble: &Trouble) -> String {
    let Trouble { reason, attempts, since } = trouble;
    format!("{who}, for {}: {reason} (attempts: {attempts})", lasted(*since))
}

fn of_stream(status: &Status) -> Vec<Problem> {
    let paused = status.log.paused.iter().map(|why| {
        let left = status.log.expires_in_ms.map(millis);
        let left = left.map(|left| format!("; Kinesis holds the backlog for another {left}"));
        format!("ingest is paused: {why}{}", left.unwrap_or_default())
    });
    let trouble = status.own_trouble().map(|trouble| troubled("the stream", trouble));
    let hung = status.log.is_disk_hung().then(|| {
        format!(
            "the disk does not answer: the log has waited {} for it",
            millis(status.log.unsynced_ms)
        )
    });
    let warnings = status.warnings.iter().map(|warning| warning.reason.clone());
    hung.into_iter().chain(paused).chain(trouble).chain(warnings).map(Problem::new).collect()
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
        let last = shard.last_sequence_number.as_ref().filter(|_| others == 0);
        Problem { summary: what, detail: last.map(|number| format!("after record {number}")) }
    };
    groups.into_iter().map(describe).collect()
}

fn of_gaps(status: &Status) -> Vec<Problem> {
    let gaps = status.gaps.iter().filter(|gap| !gap.accepted);
    gaps.map(|gap| {
        let worker = gap.worker.as_ref().map(|it| format!(" --worker {it}")).unwrap_or_default();
        Problem::new(format!("{gap}; `fanlog gaps accept {}{worker}` lets cursors go on", gap.id))
    })
    .collect()
}

fn of_processor(processor: &ProcessorStatus) -> Vec<Problem> {
    let mut stalls: Vec<_> = processor.stalls.iter().collect();
    stalls.sort_by_key(|stall| stall.since);
    let describe = |stall: &Stall| {
        let place = format!("{}, for {}: {}", processor.name, lasted(stall.since), stall.place());
        Problem {
            summary: place,
            detail: Some(format!("(attempts: {}): {}", stall.attempts, stall.error)),
        }
    };
    let damage = processor.trouble.iter().map(|it| Problem::new(troubled(&processor.name, it)));
    let warn = |warning| Problem::new(format!("{}: {warning}", processor.name));
    let warnings = processor.warnings.iter().map(warn);
    let replay = processor.replay.iter().filter_map(|replay| replay.trouble.as_ref());
    let replay =
        replay.map(|it| Problem::new(troubled(&format!("{}'s replay", processor.name), it)));
    damage.chain(replay).chain(stalls.into_iter().map(describe)).chain(warnings).collect()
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
    troubles.chain(behind).chain(unused).map(Problem::new).collect()
}

fn of_clients(status: &Status) -> Vec<Problem> {
    let describe = |client: &ClientStatus| {
        Some(troubled(&format!("client {}", client.name), client.trouble.as_ref()?))
    };
    status.clients.iter().filter_map(describe).map(Problem::new).collect()
}

pub(crate) fn of_configuration(
    Configuration { trouble, needs_restart, .. }: &Configuration,
) -> Vec<Problem> {
    let refused = trouble.iter().map(|it| Problem {
        summary: format!("a reload was refused {} ago, and changed nothing", lasted(it.since)),
        detail: Some(it.reason.clone()),
    });
    let waiting = (!needs_restart.is_empty()).then(|| {
        Problem::new(format!(
            "these settings have changed, and need a restart: {}",
            needs_restart.join(", ")
        ))
    });
    refused.chain(waiting).collect()
}
