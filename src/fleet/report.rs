//! What a worker tells the others, and what status shows of them all.

use std::collections::BTreeMap;
use std::time::Duration;

use fanlog_storage::{CursorName, ShardId};

use super::Fleet;
use super::balance::Class;
use super::rows::{TroubleData, WorkerData};
use super::view::Unfinished;
use super::worker::Worker;
use crate::cursor::Assignment;
use crate::position::ShardPosition;
use crate::position::place::{lag_at_tip, needs_history};
use crate::status::problems;
use crate::{FleetStatus, Problem, Status, Trouble, WorkerStatus};

/// Every worker reads every row each second, so one stops adding problems at this many bytes.
const PROBLEM_BYTES: usize = 1500;

impl Fleet {
    pub fn status(&self) -> FleetStatus {
        let (mut status, troubles) = (self.status.lock().clone(), self.troubles.lock());
        let mut all = [&troubles.renewing, &troubles.reading, &troubles.writing].into_iter();
        let has_run_out = status.worker.is_some() && !self.grants.is_valid();
        status.has_lease = status.worker.is_some() && !has_run_out;
        let run_out =
            || Trouble::new(format!("the lease in table {} has run out", self.table.name));
        status.trouble = all.find_map(Clone::clone).or(has_run_out.then(run_out));
        status
    }

    /// The other workers, as last seen.
    pub fn others(&self) -> Vec<WorkerStatus> {
        let status = self.status.lock();
        status
            .workers
            .iter()
            .filter(|it| Some(&it.name) != status.worker.as_ref())
            .cloned()
            .collect()
    }

    pub fn report_every(&self) -> Duration {
        self.intervals.renew_every().min(Duration::from_secs(2))
    }

    /// Has the next renewal carry this worker's problems, or the first of them.
    pub fn tell(&self, status: &Status) {
        let failing =
            status.cursors.iter().filter(|it| status.is_failing(it)).map(|it| it.name.clone());
        let all = problems::in_turns(status.problems(true));
        let (count, clip, mut room) =
            (all.len(), |text: String| format!("{text:.400}"), PROBLEM_BYTES);
        let clipped = all
            .into_iter()
            .map(|it| Problem { summary: clip(it.summary), detail: it.detail.map(clip) });
        let fits = |problem: &Problem| {
            let had_room = room > 0;
            room = room.saturating_sub(
                problem.summary.len() + problem.detail.as_ref().map_or(0, String::len),
            );
            had_room
        };
        let problems: Vec<_> = clipped.take_while(fits).collect();
        *self.told.lock() = (count > 0).then(|| TroubleData {
            failing: failing.collect(),
            more_problems: count - problems.len(),
            problems,
        });
    }
}

#[cfg(feature = "cli")]
impl super::Table {
    /// The stream, and the fleet as someone outside it sees it. The last workers to die leave rows that
    /// nobody evicts, so this waits until each worker has renewed its lease or has let it run out.
    pub async fn survey(&self) -> crate::Result<Option<(String, FleetStatus)>> {
        if self.is_ready().await? != Some(true) {
            return Ok(None);
        }
        let (first, began) = (self.fleet_rows().await?.workers, std::time::Instant::now());
        let mut rows = loop {
            let (waited, mut rows) = (began.elapsed(), self.fleet_rows().await?);
            let is_silent =
                |id: &String, counter| first.get(id).is_some_and(|it| it.counter == counter);
            rows.workers.retain(|id, row| {
                !is_silent(id, row.counter) || waited < Duration::from_millis(row.data.lease_ms)
            });
            if !rows.workers.iter().any(|(id, row)| is_silent(id, row.counter)) {
                break rows;
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        };
        let Some(stream) = rows.stream.take() else { return Ok(None) };
        // Only Kinesis knows its retention, and this is the least that it can be.
        let (shards, retention) = (self.shards().await?, Duration::from_secs(86_400));
        let view = super::view::View {
            workers: rows.workers,
            cursors: rows.cursors,
            controls: rows.controls,
            shards,
            retention,
            start: stream.data.stream.start,
            secret: None,
        };
        let unfinished = view.unfinished();
        Ok(Some((
            stream.data.stream.arn,
            view.status(&self.name, &view.classes(&unfinished), &unfinished),
        )))
    }
}

impl Worker<'_> {
    /// How long the next record that the cursor wants of a shard has waited, at the most.
    fn lag_ms(&self, cursor: &CursorName, id: &ShardId) -> Option<u64> {
        let is_placed = self.owned.get(id).is_some_and(|owned| owned.placed.contains_key(cursor));
        let local = self.fleet.log.state(|state| {
            let is_at_tip = state.index_of(cursor, id) >= state.shards.get(id)?.tip.index
                && !needs_history(state, cursor, id);
            Some((ShardPosition::of(state, cursor, id)?, is_at_tip)).filter(|_| is_placed)
        });
        let (place, is_at_tip) =
            local.or_else(|| Some((self.view.checkpoint(cursor, id)?.place, false)))?;
        let lag = if is_at_tip { lag_at_tip(place.time) } else { place.age(self.view.retention) };
        Some(lag.as_millis() as u64)
    }

    pub fn report(&mut self, classes: &BTreeMap<ShardId, Class>, unfinished: &Unfinished) {
        let (cursors, registry) = (&self.cursors.0, &self.fleet.registry);
        let pins = self.fleet.log.state(|state| {
            let is_pinned =
                |id: &&ShardId| cursors.iter().any(|it| self.relies_on_log(state, it, id));
            classes.keys().filter(is_pinned).cloned().collect()
        });
        let lag = |it: &CursorName| {
            let due = self.owned.keys().filter(|id| self.view.is_due(it, id, unfinished));
            Some((it.clone(), due.filter_map(|id| self.lag_ms(it, id)).max()?))
        };
        let old = self.member.data.borrow().clone();
        let new = WorkerData {
            lease_ms: old.lease_ms,
            version: old.version + u64::from(self.has_news),
            leaving: self.is_leaving(),
            serves: cursors
                .iter()
                .filter(|it| self.held.contains(*it) || registry.table.is_held(it))
                .cloned()
                .collect(),
            pins,
            lag_ms: self.view.cursors.keys().filter_map(lag).collect(),
            trouble: self.fleet.told.lock().clone(),
            contact: self.fleet.contact(),
            has_endpoint: self.fleet.map().listening.borrow().has_endpoint,
        };
        self.has_news = false;
        let is_urgent =
            WorkerData { lag_ms: old.lag_ms.clone(), trouble: old.trouble.clone(), ..new.clone() }
                != old;
        self.member.data.send_if_modified(|data| {
            data.clone_from(&new);
            is_urgent
        });
        if let Some(row) = self.view.workers.get_mut(&self.member.id) {
            row.data = new;
        }
        self.draw_map(classes);
        let status = self.view.status(&self.fleet.table.name, classes, unfinished);
        *self.fleet.status.lock() = FleetStatus { worker: Some(self.member.id.clone()), ..status };
    }
}
