//! One shard's way into the log, whether its pages are pushed or polled: where to resume, what is
//! new, whether something was lost on the way, and whether the shard has ended.

use std::sync::Arc;
use std::time::Duration;

use fanlog_storage::{Edge, Gap, GapReason, Progress, SequenceNumber, ShardId, Timestamp};

use super::{Ingest, horizon, listing, repeats};
use crate::aws::{CallError, Cause};
use crate::error::blocking;
use crate::kinesis::{Event, Start};
use crate::{Mode, Result, ShardState};

/// When Kinesis still gives a shard's end, its children are whole, and stay so for at least as
/// long as it takes to subscribe to them.
const CHILDREN_ARE_WHOLE_FOR: Duration = Duration::from_secs(60);

/// How far our clock may have been ahead when it timed an empty page.
const QUIET_MARGIN: Duration = Duration::from_secs(3600);

/// What one stream of pages has yet to show.
#[derive(Debug, Default)]
pub(super) struct Resumption {
    /// Whether it is still unknown if the stream goes on from where the log stops.
    unproven: bool,
    /// Whether it has had a page.
    has_begun: bool,
    /// The log's last record, if the stream should start with it.
    starts_with: Option<SequenceNumber>,
    /// See [`repeats::sift`].
    expected: u64,
}

#[derive(Debug)]
pub(super) enum Outcome {
    More,
    Ended,
    /// Resume from the log's place again.
    Doubt(CallError),
}

/// The log's view of the shard.
struct LogEnd {
    tip: Edge,
    progress: Progress,
    /// Kinesis has dropped what arrived before this.
    horizon: Timestamp,
}

pub(super) struct Appender {
    pub ingest: Arc<Ingest>,
    pub shard: ShardId,
    /// Kinesis has refused the log's place, so the shard is read from its start and repeats are
    /// dropped. That is where an expired place would have led in any case. This is how far that
    /// replay has come, so that one which outlasts a subscription still ends.
    detour: Option<Start>,
    /// The last stream stopped without a continuation and without children.
    doubted_end: bool,
    lag: metrics::Gauge,
    /// The parent of what is logged. Entering it for each event would cost 2% of the CPU.
    pub span: tracing::Span,
}

impl Appender {
    pub fn new(ingest: Arc<Ingest>, shard: ShardId, span: tracing::Span) -> Self {
        ingest.health.set(&shard, ShardState::Connecting);
        let lag = ingest.meters.lag(shard.as_str());
        Self { ingest, shard, detour: None, doubted_end: false, lag, span }
    }

    fn log_end(&self) -> Result<LogEnd> {
        let place = self.ingest.log.state(|state| {
            let shard = state.shards.get(&self.shard)?;
            let horizon = Timestamp::now() - state.retention;
            let time = state.whole_until(shard);
            let progress = Progress { time, ..shard.progress.clone() };
            Some(LogEnd { tip: shard.tip.clone(), progress, horizon })
        });
        Ok(place.ok_or_else(|| fanlog_storage::Error::UnknownShard(self.shard.clone()))?)
    }

    /// Where the next stream starts: AT the last record, or AT the continuation of a later empty
    /// event. AT loses nothing whether a continuation is its event's last number or lies past it.
    pub fn resume(&self) -> Result<(Start, Resumption)> {
        let LogEnd { tip, progress, .. } = self.log_end()?;
        let quiet_since = progress.continuation.is_some() || progress.time > tip.latest;
        // A stream that starts with the last record is compared with the log from that record on.
        // Looking its number up would read the shard's whole part of a segment.
        let expected = tip.index.saturating_sub(progress.continuation.is_none().into());
        let place = progress.continuation.or(tip.last.clone()).map(Start::At);
        let later = self.past_the_quiet(&tip, progress.time);
        let start = self.detour.clone().or(later).or(place).unwrap_or_else(|| self.origin());
        let starts_with = tip.last.filter(|_| !quiet_since);
        Ok((start, Resumption { unproven: true, has_begun: false, starts_with, expected }))
    }

    /// Polling has no continuations, and crossing a quiet day takes hundreds of calls. So a shard
    /// that was seen to be quiet until `time` goes on from shortly before that.
    fn past_the_quiet(&self, tip: &Edge, time: Timestamp) -> Option<Start> {
        // Until a shard has had a record, its time can be that at which it was first listed.
        let start = self.ingest.log.state(|it| Some(it.stream.start?.max(it.stream.created)));
        let last = tip.last.as_ref().map(|_| tip.latest).or(start)?;
        let time = time - QUIET_MARGIN - self.ingest.api.clock_lead();
        (self.ingest.settings.mode == Mode::Polling && time > last).then_some(Start::Time(time))
    }

    fn origin(&self) -> Start {
        self.ingest.log.state(|state| Start::origin(&state.stream))
    }

    /// Appends what is new in `page`.
    pub async fn accept(&mut self, stream: &mut Resumption, mut page: Event) -> Result<Outcome> {
        let had_records = !page.records.is_empty();
        if let Some(detour) = &mut self.detour
            && let Some(last) = page.records.iter().last()
        {
            *detour = Start::At(last.sequence());
        }
        // These waits are rare, and boxed so that each event's future is small.
        let (are_all_new, is_past_horizon) = self.glance(&page);
        let starts_with_repeat =
            !are_all_new && Box::pin(self.drop_repeats(stream, &mut page)).await?;
        if stream.unproven {
            self.look_for_gap(stream, &self.log_end()?, &page, starts_with_repeat, had_records)?;
        } else if is_past_horizon && !starts_with_repeat {
            Box::pin(self.look_for_skip(&page)).await?;
        }

        let (Ingest { log, meters, .. }, shard) = (&*self.ingest, &self.shard);
        let records = std::mem::take(&mut page.records);
        let bytes = records.bytes().len();
        if !records.is_empty() {
            meters.records.increment(records.len() as u64);
            meters.bytes.increment(bytes as u64);
            meters.lookalikes.increment(page.lookalikes);
            log.append(shard, records, std::mem::take(&mut page.reservation).into_permit())?;
            (self.detour, self.doubted_end) = (None, false);
        } else if !had_records && !stream.unproven && page.goes_on() {
            self.note_heartbeat(&page)?;
        }
        if let Some(behind) = page.behind {
            self.lag.set(behind);
        }
        let (state, health) = (ShardState::reading(self.ingest.settings.mode), &self.ingest.health);
        let first = !std::mem::replace(&mut stream.has_begun, true);
        if !self.doubted_end && health.heard(&self.shard, state, page.behind, bytes, first) {
            tracing::info!(parent: &self.span, "reading again");
        }
        if had_records && page.goes_on() {
            return Ok(Outcome::More);
        }
        Box::pin(self.look_for_end(page, had_records)).await
    }

    /// Whether the page's records are all new, and whether the log's place has left Kinesis.
    fn glance(&self, page: &Event) -> (bool, bool) {
        let now = Timestamp::now();
        let seen = self.ingest.log.state(|state| {
            let shard = state.shards.get(&self.shard)?;
            Some((shard.tip.highest.clone(), state.whole_until(shard) + state.retention < now))
        });
        let (highest, is_past_horizon) = seen.unwrap_or_default();
        (repeats::are_all_new(&page.records, highest.as_ref()), is_past_horizon)
    }

    /// Leaves only the new records in the page. Says whether the first was a repeat.
    async fn drop_repeats(&self, stream: &mut Resumption, page: &mut Event) -> Result<bool> {
        let (log, shard, tip) = (self.ingest.log.clone(), self.shard.clone(), self.log_end()?.tip);
        let (records, expected) = (std::mem::take(&mut page.records), stream.expected);
        let count = records.len();
        let sifted =
            blocking(move || repeats::sift(&log, &shard, &tip, &records, expected)).await?;
        stream.expected = sifted.expected;
        self.ingest.meters.repeats.increment((count - sifted.kept.len()) as u64);
        self.ingest.meters.out_of_order.increment(sifted.out_of_order);
        page.records = sifted.kept;
        Ok(sifted.starts_with_repeat)
    }

    /// Kinesis silently starts at its trim horizon when asked for a place that has expired. A
    /// repeat proves that this did not happen; otherwise the place's age, or the absence of the
    /// record that was asked for, shows that it may have.
    fn look_for_gap(
        &self,
        stream: &mut Resumption,
        place: &LogEnd,
        page: &Event,
        starts_with_repeat: bool,
        had_records: bool,
    ) -> Result<()> {
        let passed_over = stream.starts_with.as_ref().is_some_and(|wanted| {
            let ends = !page.goes_on() && !page.children.is_empty();
            had_records || ends || page.real_continuation().is_some_and(|it| it > wanted)
        });
        // An endpoint that gives a stand-in has yet to reach our place.
        let may_yet_come = stream.starts_with.is_some()
            && !passed_over
            && page.goes_on()
            && (page.behind != Some(Duration::ZERO) || page.has_stand_in());
        stream.unproven = may_yet_come;
        let is_whole = !passed_over && place.progress.time >= place.horizon;
        // An end that is doubted is asked for again, and has had its gap the first time.
        let is_asked_again = self.doubted_end && !had_records && !page.goes_on();
        if starts_with_repeat || may_yet_come || is_whole || is_asked_again {
            return Ok(());
        }
        let first = page.records.iter().next().map(|record| record.arrival());
        self.record_gap(place, first.unwrap_or(place.horizon))
    }

    /// Records a gap unless a later page of a stream is known to go on from the one before it.
    async fn look_for_skip(&self, page: &Event) -> Result<()> {
        let (place, first) = (self.log_end()?, page.records.iter().next().map(|it| it.arrival()));
        let behind = if page.goes_on() { page.behind } else { Some(Duration::ZERO) };
        let Some(next) = first.or(behind.map(|it| Timestamp::now() - it)) else { return Ok(()) };
        if !horizon::may_have_skipped(place.progress.time, next, place.horizon) {
            return Ok(());
        }
        match &place.tip.last {
            Some(last) if self.ingest.still_holds(&self.shard, last).await => Ok(()),
            _ => self.record_gap(&place, first.unwrap_or(next.min(place.horizon))),
        }
    }

    fn record_gap(&self, place: &LogEnd, to: Timestamp) -> Result<()> {
        let from = place.progress.time;
        let gap = self.ingest.log.add_gap(Gap {
            id: 0,
            shard: self.shard.clone(),
            index: None,
            cursor: None,
            after: place.tip.last.clone(),
            from,
            to: to.max(from),
            reason: GapReason::Expired,
            accepted: false,
        })?;
        self.ingest.meters.gaps.increment(1);
        tracing::error!(parent: &self.span, "{}", crate::Gap::from(&gap));
        Ok(())
    }

    fn note_heartbeat(&mut self, page: &Event) -> Result<()> {
        let LogEnd { tip, mut progress, .. } = self.log_end()?;
        if let Some(continuation) = page.real_continuation() {
            // A stream that is still replaying must not move the place back.
            if Some(continuation) < tip.highest.as_ref() {
                return Ok(());
            }
            progress.continuation = Some(continuation.clone());
            self.detour = None;
        }
        if let Some(behind) = page.behind {
            progress.time = progress.time.max(Timestamp::now() - behind);
        }
        Ok(self.ingest.log.advance(&self.shard, progress)?)
    }

    async fn look_for_end(&mut self, page: Event, had_records: bool) -> Result<Outcome> {
        let caught_up = page.behind == Some(Duration::ZERO);
        let (drained, has_lag) = (caught_up && !had_records, page.behind.is_some());
        let continuation = page.real_continuation().cloned();
        // The page's memory is given back before anything here waits.
        let (goes_on, Event { children, reservation, .. }) = (page.goes_on(), page);
        drop(reservation);
        let ended = match (goes_on, children.is_empty()) {
            (false, false) => true,
            // Some emulators announce children early, and never take the continuation away.
            (true, false) => drained,
            // The announcement may never come; the listing says where a closed shard stops.
            (true, true) => {
                // The repeats that lead up to a doubted end say nothing against it.
                self.doubted_end &= !drained;
                drained && self.is_past_listed_end(continuation)?
            }
            // One malformed event must not end a shard. It has to say so twice, and be closed.
            (false, true) => {
                if self.listed_end().is_none() {
                    self.ingest.rediscover().await;
                }
                let closed = self.listed_end().is_some();
                // The last poll of a closed shard can give the time since it was closed as its lag.
                let is_last = caught_up || (has_lag && self.ingest.settings.mode == Mode::Polling);
                if !(std::mem::replace(&mut self.doubted_end, is_last) && is_last && closed) {
                    let doubt = "an event has neither a continuation nor child shards";
                    return Ok(Outcome::Doubt(CallError::transient("Reading", doubt)));
                }
                true
            }
        };
        if !ended {
            return Ok(Outcome::More);
        }
        let LogEnd { progress, horizon, .. } = self.log_end()?;
        self.ingest.add_children(&children)?;
        self.end(progress.time.max(horizon + CHILDREN_ARE_WHOLE_FOR), progress)
    }

    /// Any listing will do for this, because a closed shard stays closed.
    fn listed_end(&self) -> Option<SequenceNumber> {
        self.ingest.discovery.view().listing.as_ref()?.get(&self.shard)?.ending.clone()
    }

    fn is_past_listed_end(&self, continuation: Option<SequenceNumber>) -> Result<bool> {
        let ending = self.listed_end();
        Ok(ending.is_some() && (continuation > ending || self.log_end()?.tip.highest >= ending))
    }

    /// `time` is the time from which the shard's children are known to be whole.
    fn end(&self, time: Timestamp, progress: Progress) -> Result<Outcome> {
        self.ingest.log.advance(&self.shard, Progress { time, ..progress })?;
        self.ingest.log.end_shard(&self.shard)?;
        self.lag.set(0);
        tracing::info!(parent: &self.span, "the shard has ended");
        Ok(Outcome::Ended)
    }

    /// Reports a failure that will be retried, and looks into one that a retry alone cannot mend.
    /// A shard that is `live` has only failed to renew.
    pub async fn fail(&mut self, failure: CallError, live: bool) -> Result<Outcome> {
        let ingest = &self.ingest;
        let refused = matches!(failure.cause, Cause::Denied | Cause::Credentials);
        if refused && ingest.announce(Err(failure.clone().into())) {
            return Err(failure.into());
        }
        ingest.announce(Ok(()));
        ingest.meters.failures(failure.cause).increment(1);
        match ingest.health.fail(&self.shard, failure.to_string(), live) {
            true if failure.cause.needs_attention() => {
                tracing::error!(parent: &self.span, "{failure}; retrying slowly")
            }
            true if failure.cause != Cause::InUse => {
                tracing::warn!(parent: &self.span, "{failure}; retrying")
            }
            _ => tracing::debug!(parent: &self.span, "{failure}; retrying"),
        }

        // Discovery ends ingest if the stream is gone, and registers a missing consumer again.
        if matches!(failure.cause, Cause::NotFound | Cause::Invalid)
            && let Some(listing) = ingest.rediscover().await
        {
            if failure.cause == Cause::Invalid {
                self.detour = Some(self.origin());
            }
            if ingest.log.state(|state| listing::has_expired(state, &listing, &self.shard)) {
                let place = self.log_end()?;
                let aged_out = place.progress.time < place.horizon;
                self.record_gap(&place, if aged_out { place.horizon } else { Timestamp::now() })?;
                return self.end(place.progress.time, place.progress);
            }
        }
        Ok(Outcome::More)
    }
}

impl Drop for Appender {
    fn drop(&mut self) {
        self.ingest.health.remove(&self.shard);
    }
}
