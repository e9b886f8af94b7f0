//! One shard's tumbling windows, as Lambda keeps them.
//!
//! 1. Windows go by arrival time, and start at whole multiples of their length since 1970.
//! 2. A window's state is only in memory, and its records are checkpointed only after its final
//!    call. So after a crash, a pause or a handover the whole window comes again, from an empty state.
//! 3. The state changes only when a call succeeds, so no record is ever in it twice.
//! 4. A window that has closed is not opened again. Arrival times can go back a little within a
//!    shard, and such a record counts in the window that is open.

use std::time::{Duration, SystemTime};

use fanlog_storage::Timestamp;
use serde_json::value::RawValue;

use crate::Result;
use crate::processor::{Call, Checkpointer};

/// Lambda ends a window early once its state is longer.
const MAX_STATE: usize = 1 << 20;
/// How long after its end a window waits for records that arrived in it and are still on their way.
/// A heartbeat is dated when it gets here, and by default a subscription may be silent this long.
const MARGIN: Duration = Duration::from_secs(15);
/// Nothing tells of a quiet shard's heartbeats, so a window that is over looks this often.
const LOOK_EVERY: Duration = Duration::from_millis(500);

pub(super) struct Windows {
    length: Duration,
    checkpointer: Checkpointer,
    open: Option<Open>,
    /// No window starts before this.
    earliest: Timestamp,
}

struct Open {
    start: Timestamp,
    state: Box<RawValue>,
}

impl Open {
    fn is_overfull(&self) -> bool {
        self.state.get().len() > MAX_STATE
    }
}

/// What an event has beside its records.
pub(super) struct Fields<'a> {
    pub shard_id: &'a str,
    pub start: Timestamp,
    pub end: Timestamp,
    /// A JSON object.
    pub state: &'a str,
    pub is_final: bool,
    pub is_early: bool,
}

fn start_of(time: Timestamp, length: Duration) -> Timestamp {
    (time.as_millis() - time.as_millis() % length.as_millis() as u64).into()
}

fn first_arrival(call: &Call) -> Timestamp {
    call.get(0).map(|record| record.arrival()).unwrap_or_default()
}

impl Windows {
    /// The most that these fields take of an event that has records.
    pub const ROOM: usize = MAX_STATE + 1024;

    pub fn new(length: Duration, checkpointer: Checkpointer) -> Self {
        Self { length, checkpointer, open: None, earliest: Timestamp::default() }
    }

    /// How many of the call's records come before the end of the first one's window.
    pub fn fit(length: Duration, call: &Call) -> usize {
        let end = start_of(first_arrival(call), length) + length;
        call.records().take_while(|record| record.arrival() < end).count()
    }

    /// Whether the open window must have its final call before this one.
    pub fn closes_before(&self, call: &Call) -> bool {
        let is_past = |open: &Open| first_arrival(call) >= open.start + self.length;
        self.open.as_ref().is_some_and(|open| open.is_overfull() || is_past(open))
    }

    /// Resolves once the open window can get no more records. The clock alone cannot say so: on a
    /// backlog, or while Kinesis is out of reach, its records are yet to come.
    pub async fn until_due(&self) {
        let Some(open) = &self.open else { return std::future::pending().await };
        if open.is_overfull() {
            return;
        }
        let due = open.start + self.length + MARGIN;
        let left = SystemTime::from(due).duration_since(SystemTime::now()).unwrap_or_default();
        // On a backlog the next call comes sooner than this, and the log is not asked at all.
        tokio::time::sleep(left.min(self.length + MARGIN).max(LOOK_EVERY)).await;
        // After ingest was held up, the records behind an old heartbeat come before the second look.
        let mut looks = 0;
        loop {
            let is_past = self.checkpointer.delivered_until().is_some_and(|time| time >= due);
            looks = if is_past { looks + 1 } else { 0 };
            if looks == 2 {
                return;
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    fn start_for(&self, call: &Call) -> Timestamp {
        let own = || start_of(first_arrival(call), self.length).max(self.earliest);
        self.open.as_ref().map_or_else(own, |open| open.start)
    }

    fn fields(&self, start: Timestamp) -> Fields<'_> {
        Fields {
            shard_id: self.checkpointer.shard_id(),
            start,
            end: start + self.length,
            state: self.open.as_ref().map_or("{}", |open| open.state.get()),
            is_final: false,
            is_early: false,
        }
    }

    pub fn fields_for(&self, call: &Call) -> Fields<'_> {
        self.fields(self.start_for(call))
    }

    /// `None` if no window is open.
    pub fn final_fields(&self) -> Option<Fields<'_>> {
        let open = self.open.as_ref()?;
        Some(Fields { is_final: true, is_early: open.is_overfull(), ..self.fields(open.start) })
    }

    /// The call has succeeded, and returned this state.
    pub fn add(&mut self, call: &Call, state: Box<RawValue>) {
        self.open = Some(Open { start: self.start_for(call), state });
    }

    /// The final call has succeeded.
    pub async fn close(&mut self) -> Result<()> {
        if let Some(open) = self.open.take() {
            // After an early end, the same window goes on with an empty state.
            self.earliest = if open.is_overfull() { open.start } else { open.start + self.length };
        }
        self.checkpointer.checkpoint().await
    }
}
