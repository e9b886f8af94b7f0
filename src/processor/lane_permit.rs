//! One lane's permit, and when its handler's state has to give up its permit.

use std::time::{Duration, Instant};

use super::fd_permits::FdPermit;
use super::state::ProcessorState;

/// How long a child keeps its permit at first, though another shard waits. Starting one can take
/// seconds.
const FIRST_TURN: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TurnEnd {
    Wanted,
    /// A child that checkpoints only in a call would otherwise keep the cursor where it is for as
    /// long as the filters admit nothing.
    CheckpointDue,
}

pub(super) struct LanePermit {
    fd_permit: Option<FdPermit>,
    /// How long the state keeps a permit that another shard wants.
    turn: Duration,
    /// When the last call ended, if it left records pending.
    pub pending_since: Option<Instant>,
}

impl Default for LanePermit {
    fn default() -> Self {
        Self { fd_permit: None, turn: FIRST_TURN, pending_since: None }
    }
}

impl LanePermit {
    pub fn lacks_kept_permit(&self, processor: &ProcessorState) -> bool {
        self.fd_permit.is_none()
            && processor.fd_permits.as_ref().is_some_and(|fd_permits| fd_permits.are_kept)
    }

    /// Says whether it has a permit, or needs none. It is cancel-safe.
    pub async fn take(&mut self, processor: &ProcessorState) -> bool {
        let Some(fd_permits) = processor.fd_permits.as_ref().filter(|_| self.fd_permit.is_none())
        else {
            return true;
        };
        self.fd_permit = fd_permits.take(self.turn).await;
        self.fd_permit.is_some()
    }

    /// The permit, unless it is kept between calls.
    pub fn for_one_call(&mut self, processor: &ProcessorState) -> Option<FdPermit> {
        self.fd_permit.take_if(|_| processor.fd_permits.iter().all(|it| !it.are_kept))
    }

    pub fn leave(&mut self) {
        self.fd_permit = None;
    }

    /// A handler that checkpoints only on a timer gets nowhere in turns shorter than that.
    pub fn lengthen_turn(&mut self) -> Duration {
        self.turn = (self.turn * 2).min(Duration::from_secs(3600));
        self.turn
    }

    /// It is cancel-safe.
    pub async fn turn_ends(&mut self, processor: &ProcessorState) -> TurnEnd {
        let Some((fd_permits, fd_permit)) =
            processor.fd_permits.as_ref().zip(self.fd_permit.as_ref())
        else {
            return std::future::pending().await;
        };
        let since = self.pending_since.filter(|_| processor.selection.is_some());
        match since.map(|since| since + self.turn.max(processor.options.timeout)) {
            None => fd_permits.wanted_back(fd_permit).await,
            Some(due) => {
                if tokio::time::timeout_at(due.into(), fd_permits.wanted_back(fd_permit))
                    .await
                    .is_err()
                {
                    self.pending_since = None;
                    return TurnEnd::CheckpointDue;
                }
            }
        }
        TurnEnd::Wanted
    }
}
