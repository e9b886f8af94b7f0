//! Moving a cursor: where to, what that would do, and whether the user agrees.

use std::io::{self, Write};

use fanlog_storage::{CursorName, ShardId};
use serde::Serialize;

use crate::cli::confirm;
use crate::cli::output::{self, count, table};
use crate::config::values;
use crate::outcome::Outcome;
use crate::server::wire::{Seek, Target};
use crate::tools::client::{Client, Purpose};
use crate::tools::instance::Instance;
use crate::{SeekPlan, ShardSeek, text};

/// The text shows no more shards than this.
const SHOWN: usize = 20;

#[derive(Debug, clap::Args)]
pub(in crate::cli) struct Within {
    /// The shard of a sequence number, by its id or its number
    #[arg(long, value_parser = values::shard)]
    shard: Option<ShardId>,
}

impl Within {
    pub fn target(&self, to: &str) -> Outcome<Target> {
        Ok(values::target(to, self.shard.as_ref(), "--shard")?)
    }
}

#[derive(Debug, clap::Args)]
pub(in crate::cli) struct Consent {
    /// Go ahead without asking
    #[arg(long, short)]
    pub yes: bool,
    /// Only show what would happen
    #[arg(long, conflicts_with = "yes")]
    pub dry_run: bool,
    /// Print the outcome as one JSON object
    #[arg(long)]
    pub json: bool,
}

/// What `--json` prints.
#[derive(Serialize)]
struct Report<'a, T> {
    applied: bool,
    #[serde(flatten)]
    plan: Option<SeekPlan>,
    #[serde(flatten)]
    more: &'a T,
}

impl Consent {
    /// Shows `preface` and what would happen, asks, and does it. `work` is told whether it is a dry
    /// run. It connects each time, so that a question holds neither a connection nor the directory.
    /// It gives no plan for a new directory, which has no records to count.
    pub async fn carry_out(
        &self,
        mut preface: String,
        more: &impl Serialize,
        work: impl AsyncFn(bool) -> Outcome<Option<SeekPlan>>,
    ) -> Outcome {
        let describe = |plan: &Option<SeekPlan>, applied| match plan {
            Some(plan) => render(plan, applied),
            None if applied => "Created the directory and the cursor.\n".into(),
            None => String::new(),
        };
        if !self.yes {
            let plan = work(true).await?;
            let text = std::mem::take(&mut preface) + &describe(&plan, false);
            match self.json {
                false => output::print(text).await?,
                true if !self.dry_run => io::stderr().write_all(text.as_bytes())?,
                true => {}
            }
            let answer = if self.dry_run { Ok(()) } else { confirm::ask("Go ahead?".into()).await };
            if self.dry_run || answer.is_err() {
                output::print_json(self.json.then_some(Report { applied: false, plan, more }))
                    .await?;
                return answer;
            }
        }
        let plan = work(false).await?;
        match self.json {
            true => output::print_json([Report { applied: true, plan, more }]).await,
            false => output::print(preface + &describe(&plan, true)).await,
        }
    }
}

pub(super) async fn run(
    instance: &Instance,
    name: &CursorName,
    to: Target,
    consent: Consent,
) -> Outcome {
    let path = format!("cursors/{name}/seek");
    let seek = async |dry_run| {
        let request = Seek { to: to.clone(), dry_run };
        let access = if dry_run { Purpose::Look } else { Purpose::Change };
        Client::with(instance, access, async |client| client.post(&path, &request).await)
            .await
            .map(Some)
    };
    consent.carry_out(String::new(), &(), seek).await
}

/// The first rows of a table, and how many are left out.
pub(super) fn first_rows<const N: usize>(header: [&str; N], rows: Vec<[String; N]>) -> String {
    let more = match rows.len().saturating_sub(SHOWN) {
        0 => String::new(),
        more => format!("and {} more; --json has them all\n", count(more as u64)),
    };
    table(header, rows.into_iter().take(SHOWN)) + &more
}

pub(super) fn render(plan: &SeekPlan, is_applied: bool) -> String {
    let mut shards: Vec<_> = plan.shards.iter().collect();
    shards.retain(|shard| shard.replayed + shard.skipped > 0 || shard.uncounted);
    shards.sort_by_key(|shard| std::cmp::Reverse((shard.skipped, shard.replayed)));
    let row = |shard: &&ShardSeek| {
        let note = match &shard.worker {
            Some(worker) => format!("and more, on worker {}", text::printable(worker)),
            None if shard.uncounted => "and more, uncounted".into(),
            None => String::new(),
        };
        [shard.shard_id.clone(), count(shard.replayed), count(shard.skipped), note]
    };
    let mut text = match shards.is_empty() {
        true => String::new(),
        false => first_rows(["SHARD", "REPLAYED", "SKIPPED", ""], shards.iter().map(row).collect()),
    };
    let deed = match (is_applied, plan.exists) {
        (true, true) => "Moved",
        (true, false) => "Created",
        (false, true) => "This would move",
        (false, false) => "This would create",
    };
    let (cursor, scope) = (&plan.cursor, if plan.fleet { " on the whole fleet" } else { "" });
    let (replayed, skipped) = (count(plan.replayed), count(plan.skipped));
    text += &format!(
        "{deed} cursor {cursor}{scope}. Records replayed: {replayed}; skipped: {skipped}.\n"
    );
    if plan.refetched > 0 {
        text += &format!(
            "Fetched again from Kinesis, as the log lacks them: {}.\n",
            count(plan.refetched)
        );
    }
    let elsewhere = plan.shards.iter().filter(|shard| shard.worker.is_some()).count() as u64;
    if elsewhere > 0 {
        text += &format!(
            "Shards that other workers hold, and only they can count: {}.\n",
            count(elsewhere)
        );
    }
    if plan.shards.iter().any(|shard| shard.uncounted && shard.worker.is_none()) {
        text += "There can be more, which this log does not hold and cannot count.\n";
    }
    text
}
