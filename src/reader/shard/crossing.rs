//! How a shard's reader gets past records that the log lacks: it refetches them, or skips them.

use fanlog_storage::{Hole, LogPosition, Timestamp, WhenFull};
use tracing::Instrument;

use super::{Loaded, Origin, Read, ShardReader};
use crate::reader::hole::{self, Missing, OnHole};
use crate::reader::refetch::{Ending, Found, Lost, Refetch};
use crate::record::Limit;
use crate::{Error, ErrorKind, Result, Trouble};

impl ShardReader {
    /// Takes the next step through records that the log lacks. Gives `None` if the reader is to be
    /// polled again.
    pub(super) fn cross(&mut self, missing: Missing, limit: Limit) -> Result<Option<Read>> {
        // A hole can have grown since its refetch began. The rest is then met as a hole of its own.
        let finished = self.refetch.as_ref().and_then(|refetch| refetch.finished());
        let (missing, ending) = match finished {
            Some((refetched, ending)) => (refetched.clone(), Some(ending)),
            None => (missing, None),
        };
        match (missing, ending) {
            (Missing::InLog(hole), _)
                if ending.is_some() || hole::is_read(&hole, &self.position) =>
            {
                Ok(Some(self.leave(&hole, None)))
            }
            (Missing::InLog(hole), _) if let Some(until) = self.skips_until(&hole) => {
                Ok(Some(self.leave(&hole, Some(until))))
            }
            (missing, None) => self.refetch(missing, limit).map(|()| None),
            (Missing::UnknownShard | Missing::PastLog, Some(Ending::Tip))
                if self.group.options.until.is_none() =>
            {
                self.refetch.iter_mut().for_each(|refetch| refetch.resume());
                Ok(Some(Read::CaughtUp))
            }
            (Missing::UnknownShard, Some(Ending::Left)) => {
                let message = format_args!("neither Kinesis nor the log has {}", self.shard);
                Err(Error::new(ErrorKind::NotFound, message))
            }
            (Missing::BeforeLog { .. }, Some(_)) => {
                self.wants_oldest = self.position.sought_time() == Some(Timestamp::EPOCH);
                // With this time the position no longer lies before the log, even after a restart.
                self.position.time = self.group.source.stream.start.unwrap_or_default();
                (self.refetch, self.origin) = (None, Origin::Memory);
                Ok(Some(self.no_records()))
            }
            (_, Some(_)) => Ok(Some(Read::End)),
        }
    }

    /// If the hole is to be skipped, the time by which its records had arrived.
    fn skips_until(&self, hole: &Hole) -> Option<Timestamp> {
        self.group.source.log.state(|state| {
            let trimmed = &state.shards.get(&self.shard)?.trimmed;
            let skips = match &self.group.options.on_hole {
                OnHole::Refetch => false,
                OnHole::Report => true,
                OnHole::AsStored(cursor) => {
                    state.cursors.get(cursor)?.when_full == WhenFull::Skip
                        && hole.indexes.end <= trimmed.index
                }
            };
            skips.then_some(trimmed.latest.max(self.position.time))
        })
    }

    /// Moves past a hole, once each gap inside it has been passed.
    fn leave(&mut self, hole: &Hole, skipped_until: Option<Timestamp>) -> Read {
        let gap = self.group.source.log.state(|state| {
            hole::next_gap(state, &self.shard, hole, &self.position, self.passed_gap)
        });
        if let Some(gap) = gap {
            return Read::Gap(gap);
        }
        let mut after = hole::after(hole, &self.position);
        let skipped = skipped_until.map(|until| (std::mem::replace(&mut after.time, until), until));
        self.seek(after);
        self.origin = Origin::Memory;
        skipped.map_or_else(|| self.no_records(), Read::Skipped)
    }

    /// Begins to read the next part of what is missing from Kinesis.
    fn refetch(&mut self, missing: Missing, limit: Limit) -> Result<()> {
        let (group, shard) = (self.group.clone(), self.shard.clone());
        let cursor = match &self.group.options.on_hole {
            OnHole::AsStored(cursor) => Some(cursor),
            OnHole::Refetch | OnHole::Report => None,
        };
        let Some(api) = group.source.api.clone() else {
            let error = Error::new(
                ErrorKind::Unavailable,
                format_args!(
                    "it needs records of {shard} that the log no longer holds; start `fanlog run`, \
                     which fetches them again from Kinesis"
                ),
            );
            return Err(cursor
                .into_iter()
                .fold(error, |it, name| it.context(format_args!("cursor {name}"))));
        };
        // Heartbeats move a cursor's stored time on, and not its reader's.
        let stored = group
            .source
            .log
            .state(|state| state.cursors.get(cursor?)?.positions.get(&shard).cloned());
        let is_same = |stored: &LogPosition| {
            stored.mark == self.position.mark && self.position.sought_time().is_none()
        };
        let since = stored.filter(is_same).unwrap_or_default().time;
        let from = LogPosition { time: self.position.time.max(since), ..self.position.clone() };

        let _in_cursor = cursor.map(|name| tracing::info_span!("cursor", id = %name).entered());
        let span = tracing::info_span!("refetch", %shard);
        let new = || Box::new(Refetch::new(group, api, shard, missing.clone()));
        let mut refetch = self.refetch.take().unwrap_or_else(new);
        let step = async move {
            let (found, charge) = refetch.step(missing, from, limit).await?;
            Ok(Loaded::Refetched(refetch, found, charge))
        };
        self.origin = Origin::Kinesis;
        self.spawn(step.instrument(span));
        Ok(())
    }

    pub(super) fn take_refetched(&mut self, refetch: Box<Refetch>, found: Result<Found>) {
        self.refetch = Some(refetch);
        match found {
            Ok(Found { records, lost }) => {
                self.group.refetched.increment(records.len() as u64);
                // Whoever asks for the oldest record that there is expects none before it.
                let sought = self.position.sought_time();
                let wants_oldest =
                    sought.is_some_and(|it| self.wants_oldest || it == Timestamp::EPOCH);
                let is_wanted = |(from, _): &Lost| {
                    !wants_oldest && self.group.options.until.is_none_or(|until| *from < until)
                };
                (self.news, self.trouble) = (lost.filter(is_wanted).map(Read::Expired), None);
                self.push(records);
                self.charge.set(self.buffer.size());
                self.ask_placement();
            }
            Err(error) => {
                let reason = format!("refetching {}: {error}", self.shard);
                if Trouble::note(&mut self.trouble, reason.clone()) {
                    tracing::warn!("{reason}; retrying");
                }
                self.news = Some(Read::Retrying(error));
            }
        }
    }
}
