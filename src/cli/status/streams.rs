//! The screen for several streams.

use std::cmp::Reverse;

use bytesize::ByteSize;

use super::layout::{self, Section, Size, is_late, wrap};
use super::{cursor_rows, millis, problems};
use crate::cli::output::{Line, Tone, count};
use crate::status::overview::{Overview, StreamOverview};
use crate::status::problems::{in_turns, of_configuration, troubled};
use crate::{Problem, ShardStatus, Status};

fn statuses(overview: &Overview) -> impl Iterator<Item = (&String, &Status)> {
    overview.streams.iter().filter_map(|it| Some((&it.name, it.status.as_ref()?)))
}

pub(in crate::cli) fn summary(overview: &Overview, width: usize) -> Vec<Line> {
    let (all, reading) =
        (overview.streams.len(), statuses(overview).filter(|it| it.1.mode.is_some()).count());
    let bytes = ByteSize(statuses(overview).map(|(_, status)| status.log.bytes).sum());
    let text =
        format!("{reading} of {all} running, {bytes} on disk; --stream NAME shows one in full");
    wrap("streams ", &text, if reading < all { Tone::Warning } else { Tone::Plain }, width)
}

/// As much of the streams, their problems and their cursors as fits, the worst of each first.
pub(in crate::cli) fn details(overview: &Overview, size: Size) -> Vec<Line> {
    layout::fit(
        [streams(overview, size.width), attention(overview, size), cursors(overview, size.width)],
        size,
    )
}

fn severity(tone: Tone) -> Reverse<u8> {
    Reverse(u8::from(tone == Tone::Warning) + 2 * u8::from(tone == Tone::Alarm))
}

fn state_of(stream: &StreamOverview) -> (Tone, &'static str) {
    let is_amiss = |shard: &ShardStatus| shard.state.is_due() && !shard.delivering;
    match (&stream.status, &stream.trouble) {
        (status, Some(_)) if status.as_ref().is_none_or(|it| it.mode.is_none()) => {
            (Tone::Alarm, "down")
        }
        (None, _) => (Tone::Warning, "starting"),
        (Some(status), _) if status.mode.is_none() => (Tone::Warning, "stopped"),
        (Some(status), _) if status.log.paused.is_some() => (Tone::Alarm, "paused"),
        (Some(status), _) if status.trouble.is_some() || status.shards.iter().any(is_amiss) => {
            (Tone::Warning, "trying")
        }
        (Some(status), _) if is_late(status.log.lag_ms) => (Tone::Warning, "reading"),
        _ => (Tone::Plain, "reading"),
    }
}

fn streams(overview: &Overview, width: usize) -> Section {
    let row = |stream: &StreamOverview| {
        let (tone, state) = state_of(stream);
        let cell = |of: fn(&Status) -> Option<String>| {
            stream.status.as_ref().and_then(of).unwrap_or("-".into())
        };
        let cells = [
            stream.name.clone(),
            state.into(),
            cell(|it| Some(count(it.shards.iter().filter(|it| it.state.is_due()).count() as u64))),
            cell(|it| it.log.lag_ms.map(millis)),
            cell(|it| Some(count(it.log.records))),
            cell(|it| Some(ByteSize(it.log.bytes).to_string())),
            cell(|it| Some(ByteSize(it.log.max_bytes?).to_string())),
        ];
        (tone, cells)
    };
    let mut rows = Vec::from_iter(overview.streams.iter().map(row));
    rows.sort_by_key(|(tone, _)| severity(*tone));
    let header = ["STREAM", "STATE", "SHARDS", "BEHIND", "RECORDS", "DISK", "LIMIT"];
    Section::table("streams", header, rows.into_iter(), width).reserving(6)
}

fn attention(overview: &Overview, size: Size) -> Section {
    let of_stream = |StreamOverview { name, trouble, status }: &StreamOverview| {
        let mut problems =
            Vec::from_iter(trouble.iter().map(|it| Problem::new(troubled(name, it))));
        if let Some(mut status) = status.clone() {
            // These are told once.
            status.configuration = None;
            status.trouble.take_if(|_| trouble.is_some());
            let named = |it: Problem| Problem { summary: format!("{name}: {}", it.summary), ..it };
            problems.extend(in_turns(problems::of_status(&status, size)).into_iter().map(named));
        }
        problems
    };
    let of_process = overview.configuration.iter().map(of_configuration);
    problems::section(overview.streams.iter().map(of_stream).chain(of_process).collect(), size)
}

fn cursors(overview: &Overview, width: usize) -> Section {
    let mut rows = Vec::new();
    // What a stopped worker's log remembers of its cursors counts for nothing.
    for (stream, status) in
        statuses(overview).filter(|(_, it)| it.fleet.is_none() || it.mode.is_some())
    {
        for (tone, [name, state, unread, behind, expires, _]) in cursor_rows(status) {
            rows.push((tone, [format!("{stream}/{name}"), state, unread, behind, expires]));
        }
    }
    rows.sort_by_key(|(tone, _)| severity(*tone));
    let is_part =
        statuses(overview).any(|(_, it)| it.fleet.as_ref().is_some_and(|it| !it.combined));
    let header =
        ["CURSOR", "STATE", if is_part { "UNREAD HERE" } else { "UNREAD" }, "BEHIND", "EXPIRES IN"];
    Section::table("cursors", header, rows.into_iter(), width).reserving(2)
}
