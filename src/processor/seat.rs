//! One lane's slot, and when its handler's state has to make way.

use std::time::{Duration, Instant};

use super::running::Running;
use super::slots::Slot;

/// How long a child keeps its slot at first, though another shard waits. Starting one can take
/// seconds.
const FIRST_TURN: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TurnEnd {
    Wanted,
    /// A child that checkpoints only in a call would otherwise keep the cursor where it is for as
    /// long as the filters admit nothing.
    CheckpointDue,
}

pub(super) struct Seat {
    slot: Option<Slot>,
    /// How long the state keeps a slot that another shard wants.
    turn: Duration,
    /// When the last call ended, if it left records pending.
    pub pending_since: Option<Instant>,
}

impl Default for Seat {
    fn default() -> Self {
        Self { slot: None, turn: FIRST_TURN, pending_since: None }
    }
}

impl Seat {
    pub fn lacks_kept_slot(&self, running: &Running) -> bool {
        self.slot.is_none() && running.slots.as_ref().is_some_and(|slots| slots.are_kept)
    }

    /// Says whether it has a slot, or needs none. It is cancel-safe.
    pub async fn take(&mut self, running: &Running) -> bool {
        let Some(slots) = running.slots.as_ref().filter(|_| self.slot.is_none()) else {
            return true;
        };
        self.slot = slots.take(self.turn).await;
        self.slot.is_some()
    }

    /// The slot, unless it is kept between calls.
    pub fn for_one_call(&mut self, running: &Running) -> Option<Slot> {
        self.slot.take_if(|_| running.slots.iter().all(|it| !it.are_kept))
    }

    pub fn leave(&mut self) {
        self.slot = None;
    }

    /// A handler that checkpoints only on a timer gets nowhere in turns shorter than that.
    pub fn lengthen_turn(&mut self) -> Duration {
        self.turn = (self.turn * 2).min(Duration::from_secs(3600));
        self.turn
    }

    /// It is cancel-safe.
    pub async fn turn_ends(&mut self, running: &Running) -> TurnEnd {
        let Some((slots, slot)) = running.slots.as_ref().zip(self.slot.as_ref()) else {
            return std::future::pending().await;
        };
        let since = self.pending_since.filter(|_| running.selection.is_some());
        match since.map(|since| since + self.turn.max(running.rules.timeout)) {
            None => slots.wanted_back(slot).await,
            Some(due) => {
                if tokio::time::timeout_at(due.into(), slots.wanted_back(slot)).await.is_err() {
                    self.pending_since = None;
                    return TurnEnd::CheckpointDue;
                }
            }
        }
        TurnEnd::Wanted
    }
}
