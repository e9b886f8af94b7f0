//! Making the state agree with the records that are sound.

use super::Survey;
use super::replay::{pull_back, roll_back};
use crate::{Edge, Hole, HoleEnd, Shard, ShardId, State};

pub(super) fn mend(survey: &Survey) -> State {
    let mut state = survey.state.clone();
    state.first_segment = survey.segments.first().map_or(1, |(id, _)| *id);
    for (id, found) in &survey.state.shards {
        let trimmed = freed(survey, id, found).unwrap_or(&found.trimmed);
        let cover = survey.covers.get(id);
        let sound = cover.and_then(|cover| cover.runs.last()).map_or(trimmed, |run| &run.end);
        let (mut holes, mut refetch_from) = (Vec::new(), None);
        for lost in survey.losses(id, trimmed).into_iter().map(|loss| loss.records) {
            match lost.before.map(HoleEnd::Before).or_else(|| last_hole_end(survey, id, sound)) {
                Some(end) => holes.push(Hole { indexes: lost.indexes, end }),
                None => refetch_from = refetch_from.or(Some(lost.indexes.start)),
            }
        }
        if let Some(shard) = state.shards.get_mut(id) {
            (shard.trimmed, shard.holes) = (trimmed.clone(), holes);
        }
        if let Some(index) = refetch_from {
            let began = cover.and_then(|cover| cover.began).or(state.stream.start);
            let read = if sound.last.is_some() { sound.latest } else { began.unwrap_or_default() };
            // The gaps between the last sound record and the loss stay, and are not raised again.
            let gaps = state.gaps.values().filter(|gap| gap.shard == *id);
            let kept = gaps.filter(|gap| gap.index.is_some_and(|at| at < index));
            let time = kept.map(|gap| gap.to).fold(read, Ord::max);
            roll_back(&mut state, id, Edge { index, ..sound.clone() }, time);
        }
        pull_back(&mut state, id);
    }
    state
}

/// The end of what retention has deleted, if the frame that said so is lost. Records that no
/// cursor has read were not deleted by retention, and stay a loss.
fn freed<'a>(survey: &'a Survey, id: &ShardId, shard: &Shard) -> Option<&'a Edge> {
    let edge = &survey.oldest.as_ref()?.shards.get(id)?.tip;
    let next = survey.covers.get(id)?.runs.first().map_or(shard.tip.index, |run| run.start);
    let read = survey.state.cursors.values().any(|cursor| cursor.index(id) >= edge.index);
    let more = edge.last != shard.trimmed.last && edge.index > shard.trimmed.index;
    (read && more && edge.index <= next).then_some(edge)
}

/// Where a loss after a shard's last sound record ends, if the shard must not be rolled back.
/// Ingest would put a parent's records behind its children's, which no cursor can read first: a
/// log full of those would never have room for them.
fn last_hole_end(survey: &Survey, id: &ShardId, sound: &Edge) -> Option<HoleEnd> {
    let shard = survey.state.shards.get(id)?;
    let mut others = survey.state.shards.values();
    let child_begun = others.any(|it| it.parents.contains(id) && (it.tip.index > 0 || it.ended));
    let (last, highest) = shard.tip.last.clone().zip(shard.tip.highest.clone())?;
    let known = shard.ended && shard.tip.last != sound.last;
    (child_begun && known).then_some(HoleEnd::After { last, highest })
}
