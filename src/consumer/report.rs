//! Putting a [`Status`] together, in time that grows with shards times cursors and no faster. The
//! log's lock is taken for a few shards, or one cursor, at a time.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use fanlog_storage::{Counts, CursorName, Log, Shard, ShardId, State, Timestamp, Usage};

use super::arrivals::{Reach, Search, Unread};
use super::inner::{Inner, Online};
use crate::cursor::control::Control;
use crate::host::HostedStream;
use crate::ingest::Reading;
use crate::position::place::is_before_log;
use crate::reader::Phase;
use crate::{
    CursorStatus, FleetStatus, LogStatus, ShardState, ShardStatus, Status, Trouble, WhenFull,
};

/// One look at the log, which all parts of a status share.
struct Look<'a> {
    inner: &'a Inner,
    /// Set while ingest is running.
    online: Option<&'a Online>,
    state: &'a State,
    usage: Usage,
    counts: Counts<'a>,
    /// In a fleet, the shards that this worker holds.
    held: Option<HashSet<&'a str>>,
    now: Timestamp,
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

impl HostedStream for Inner {
    fn log(&self) -> &Log {
        &self.log
    }

    fn status(&self) -> Status {
        status(self, Reach::Memory)
    }
}

pub(super) fn status(inner: &Inner, reach: Reach) -> Status {
    let (state, phase) = (&inner.log.outline(), inner.registry.phase());
    let online = inner.online.as_ref().filter(|_| matches!(phase, Phase::Running));
    let fleet = state.lease_table.clone().map(|table| {
        #[cfg(feature = "fleet")]
        if let Some(fleet) = inner.online.as_ref().and_then(|online| online.fleet.upgrade()) {
            return fleet.status();
        }
        FleetStatus::new(table)
    });
    let held = fleet.as_ref().map(|fleet| {
        let ours =
            fleet.leases.iter().filter(|it| it.worker.is_some() && it.worker == fleet.worker);
        ours.map(|lease| lease.shard_id.as_str()).collect()
    });
    let (usage, now) = (inner.log.usage(), Timestamp::now());
    let look = Look { inner, online, state, usage, counts: state.counts(), held, now };

    let mut readings = online.map(|it| it.ingest.health.shards()).unwrap_or_default();
    let shards = state.shards.iter().map(|(id, shard)| look.shard(id, shard, readings.remove(id)));
    let shards: Vec<_> = shards.collect();
    let mut arrivals = inner.arrivals.search(&inner.log, state, reach);
    let cursors =
        state.cursors.iter().map(|(name, it)| look.cursor(name, it.when_full, &mut arrivals));
    let cursors: Vec<_> = cursors.collect();
    arrivals.finish();

    let trouble = match phase {
        Phase::Failed(error) => Some(Trouble::new(error.to_string())),
        _ => online.and_then(|online| online.ingest.health.stream()),
    };
    let trouble = trouble.or_else(|| fleet.as_ref()?.trouble.clone());
    Status {
        name: inner.log.name().into(),
        stream_arn: state.stream.arn.clone(),
        start: state.stream.start.map(Into::into),
        mode: online.map(|online| online.ingest.settings.mode),
        consumer_arn: online.and_then(|it| it.ingest.consumer_arn()).map(|arn| arn.to_string()),
        trouble,
        warnings: inner.registry.source.warnings.current(),
        log: look.log(&shards, &cursors),
        shards,
        cursors,
        processors: inner.processors.statuses(),
        clients: inner.clients.statuses(state),
        reads: inner.reads.statuses(),
        gaps: state.gaps.values().map(Into::into).collect(),
        fleet: fleet.clone(),
        configuration: inner.host.configuration(),
    }
}

impl<'a> Look<'a> {
    fn is_elsewhere(&self, id: &ShardId) -> bool {
        self.held.as_ref().is_some_and(|held| !held.contains(id.as_str()))
    }

    /// How long Kinesis will still hold a record of this age.
    fn expires_in_ms(&self, age_ms: u64) -> u64 {
        millis(self.state.retention).saturating_sub(age_ms)
    }

    /// The time since the log was last known to have all of a shard.
    fn unread_for(&self, shard: &Shard) -> Duration {
        let time = self.now.since(self.state.whole_until(shard));
        // One that has had nothing is wanted from the trim horizon, however old the stream is.
        if shard.tip.index == 0 { time.min(self.state.retention) } else { time }
    }

    fn shard(&self, id: &ShardId, shard: &Shard, reading: Option<Reading>) -> ShardStatus {
        let (ids, appended_records) =
            (shard.parents.iter(), self.counts.records_in(id, 0..shard.tip.index));
        let mut status = ShardStatus {
            shard_id: id.to_string(),
            parents: ids.clone().map(ToString::to_string).collect(),
            starting_hash_key: shard.hash_range.low.to_string(),
            ending_hash_key: shard.hash_range.high.to_string(),
            state: ShardState::Stopped,
            delivering: false,
            silent_ms: None,
            lag_ms: None,
            trouble: None,
            records: appended_records
                .saturating_sub(self.counts.missing_in(id, 0..shard.tip.index)),
            appended_records,
            appended_bytes: reading.as_ref().map_or(0, |it| it.bytes),
            last_sequence_number: shard.tip.last.as_ref().map(ToString::to_string),
        };
        let waits = !shard.ended && crate::lineage::lacks_an_end(self.state, &shard.parents);
        // Each arm says what lag and health a shard in that state has.
        match self.online {
            _ if shard.ended => status.state = ShardState::Ended,
            _ if self.is_elsewhere(id) => status.state = ShardState::Elsewhere,
            Some(Online { ingest, .. }) if ingest.is_withheld(id) => {
                status.state = ShardState::Waiting
            }
            None => status.lag_ms = (!waits).then(|| millis(self.unread_for(shard))),
            Some(_) if waits && reading.is_none() => status.state = ShardState::Waiting,
            Some(Online { ingest, .. }) => {
                let reading = reading.unwrap_or_else(|| ingest.health.unstarted());
                let (timing, now) = (&ingest.api.timing, Instant::now());
                status.state = match reading.state(timing, now) {
                    ShardState::Retrying => ShardState::Retrying,
                    _ if self.usage.paused.is_some() => ShardState::Paused,
                    state => state,
                };
                status.delivering =
                    self.usage.paused.is_none() && reading.is_delivering(timing, now);
                status.silent_ms = Some(millis(now.duration_since(reading.heard)));
                let told = reading.behind.filter(|_| status.delivering);
                status.lag_ms = Some(millis(told.unwrap_or_else(|| self.unread_for(shard))));
                status.trouble = reading.trouble;
            }
        }
        status
    }

    /// A cursor's index and time in each of the shards, in their order, and whether it is before the
    /// log's start there.
    fn positions(&self, name: &CursorName) -> Vec<(u64, Timestamp, bool)> {
        self.inner.log.state(|state| {
            let mut stored =
                state.cursors.get(name).into_iter().flat_map(|it| &it.positions).peekable();
            let position = |id| {
                while stored.next_if(|(other, _)| *other < id).is_some() {}
                let position = stored.next_if(|(other, _)| *other == id);
                position
                    .map(|(_, it)| (it.index, it.time, is_before_log(state, id, it)))
                    .unwrap_or_default()
            };
            self.state.shards.keys().map(position).collect()
        })
    }

    fn cursor(
        &self,
        name: &CursorName,
        when_full: WhenFull,
        arrivals: &mut Search<'a>,
    ) -> CursorStatus {
        let (mut lag_records, mut missing_records, mut unread) = (0, 0, Vec::new());
        let mut before_log = Vec::new();
        for ((id, shard), (position, time, is_early)) in
            self.state.shards.iter().zip(self.positions(name))
        {
            if is_early && !self.is_elsewhere(id) {
                before_log.push((
                    time.max(self.state.stream.created).max(self.now - self.state.retention),
                    id,
                ));
            }
            let records = self.counts.records_in(id, position..shard.tip.index);
            if records > 0 && !self.is_elsewhere(id) {
                lag_records += records;
                missing_records += self.counts.missing_in(id, position..shard.tip.index);
                let gaps = self.counts.gaps_in(id).iter();
                let index = gaps.fold(position, |index, &gap| index + u64::from(gap == index));
                let bound = (time != Timestamp::default()).then_some(time);
                unread.push(Unread { shard: id, position, index, bound });
            }
        }
        let oldest = arrivals.earliest(unread).into_iter().chain(before_log).min();
        let age = oldest.map(|(arrival, _)| self.now.since(arrival));
        let is_kept = when_full == WhenFull::Block && missing_records == 0;
        let is_at_risk = !is_kept && age > Some(self.state.retention / 4 * 3);
        let Control { paused, max_records_per_second, .. } =
            self.inner.registry.table.control(name);
        CursorStatus {
            name: name.to_string(),
            paused,
            max_records_per_second,
            in_use: self.inner.registry.table.is_held(name),
            unused: self.online.is_some() && !self.inner.registry.table.was_used(name),
            lag_records,
            missing_records,
            filtered_records: self.inner.registry.table.filtered(name),
            lag_ms: age.map(millis).or((lag_records == 0).then_some(0)),
            expires_in_ms: age.map(|age| self.expires_in_ms(millis(age))),
            at_risk_shard_id: oldest.filter(|_| is_at_risk).map(|(_, shard)| shard.to_string()),
            when_full,
            trouble: self.inner.registry.table.trouble(name),
        }
    }

    fn log(&self, shards: &[ShardStatus], cursors: &[CursorStatus]) -> LogStatus {
        let lag_ms = shards.iter().filter_map(|shard| shard.lag_ms).max();
        let needy = cursors.iter().filter(|it| it.lag_records > it.missing_records);
        // A lag is unknown if its record has left memory, so that cursor ranks as the oldest.
        let pinned_by = needy.max_by_key(|it| (it.lag_ms.unwrap_or(u64::MAX), it.lag_records));
        let paused = self.usage.paused.as_ref();
        let records = shards.iter().map(|shard| shard.records).sum();
        LogStatus {
            records,
            // The usage is the later look, so no record that it leaves out is unsynced.
            unsynced_records: self.usage.unsynced_records.min(records),
            unsynced_ms: millis(self.usage.unsynced_for),
            syncs: self.usage.syncs,
            appended_records: shards.iter().map(|shard| shard.appended_records).sum(),
            bytes: self.usage.bytes,
            max_bytes: self.online.map(|_| self.inner.log.limits().max_disk),
            pinned_by: pinned_by.map(|cursor| cursor.name.clone()),
            paused: paused.map(ToString::to_string),
            paused_by: paused.iter().flat_map(|it| &it.cursors).map(ToString::to_string).collect(),
            lag_ms,
            expires_in_ms: lag_ms.map(|behind| self.expires_in_ms(behind)),
        }
    }
}
