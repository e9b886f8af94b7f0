//! Verifying a whole directory, and repairing it.
//!
//! 1. The state comes from the newest snapshot that can be read and the sound frames after it.
//! 2. What is lost is whatever that state counts and no sound frame holds, so nothing depends on
//!    knowing what the damaged bytes were.
//! 3. No segment is changed in place, and all the new ones take effect at once or not at all.
//! 4. Memory holds one segment's table, a few states, and an entry for each loss.

mod mend;
mod replay;
mod report;
mod rewrite;
mod staging;
mod survey;
mod walk;

use std::ops::Range;

use replay::Replay;
pub use report::Report;
pub(crate) use staging::{finish, unfinished};
use survey::Survey;

use crate::{Affected, Damage, Directory, Result, State};

pub(crate) const INTERRUPTED: &str = "a repair was interrupted";

impl Directory {
    /// Checks every segment, and changes nothing. `progress` is given the bytes done and the total.
    pub fn verify(&self, mut progress: impl FnMut(u64, u64)) -> Result<Report> {
        if let Some(path) = unfinished(self)? {
            let damage = vec![Damage { path, offset: 0, what: INTERRUPTED, affected: Vec::new() }];
            return Ok(Report { damage, ..Report::default() });
        }
        Ok(Survey::take(self, &mut progress)?.report)
    }

    /// Mends what [`Self::verify`] finds, and reports it. Every sound record stays, and the damaged
    /// bytes are copied to `damaged/`. Lost records become [holes](crate::Shard::holes), or, if
    /// they were a shard's newest, the shard is rolled back so that they are fetched again.
    ///
    /// The total that `progress` is given grows once it is known what must be rewritten.
    pub fn repair(&self, mut progress: impl FnMut(u64, u64)) -> Result<Report> {
        finish(self)?;
        let survey = Survey::take(self, &mut progress)?;
        if survey.report.damage.is_empty() {
            return Ok(survey.report);
        }
        let staged = staging::set_aside(self, &survey).and_then(|set_aside| {
            rewrite::stage(self, &survey, &mend::mend(&survey), &mut progress)?;
            staging::commit(self).map(|()| set_aside)
        });
        // Without the commit, this takes the staged files away again.
        let finished = finish(self);
        Ok(Report { set_aside: staged.and_then(|it| finished.map(|()| it))?, ..survey.report })
    }
}

/// What the `missing` segments held, as far as their neighbours tell.
pub(crate) fn held_by(dir: &Directory, missing: Range<u64>, state: &State) -> Vec<Affected> {
    let Ok(Some(after)) = walk::snapshot(dir, missing.end) else { return Vec::new() };
    let before = (missing.start > state.first_segment)
        .then(|| Replay::of(dir, missing.start - 1).ok().flatten())
        .flatten();
    let affected = after.shards.into_iter().filter_map(|(id, shard)| {
        let start = before.as_ref().and_then(|before| before.state.shards.get(&id));
        let start = start.map(|it| &it.tip).or(state.shards.get(&id).map(|it| &it.trimmed))?;
        let indexes = start.index..shard.tip.index;
        (!indexes.is_empty()).then(|| Affected { indexes, ..Affected::past(&id, start) })
    });
    affected.collect()
}
