//! A processor that has its handler, as status and commands reach it.

use std::sync::{Arc, Weak};

use fanlog_storage::Stream;
use parking_lot::Mutex;

use super::call::{Call, Failure, Item};
use super::replay_progress::ReplayProgress;
use super::service::Service;
use super::state::ProcessorState;
use crate::error::blocking;
use crate::record::Slice;
use crate::{ProcessorStatus, Result};

pub(super) struct RunningProcessor {
    pub state: Arc<ProcessorState>,
    pub service: Arc<dyn Service>,
    pub replay: Mutex<Weak<ReplayProgress>>,
    /// It is locked during a redrive, so that no letter is handled twice at once.
    redriving: tokio::sync::Mutex<()>,
}

impl RunningProcessor {
    pub fn new(state: Arc<ProcessorState>, service: Arc<dyn Service>) -> Self {
        Self { state, service, replay: Mutex::default(), redriving: Default::default() }
    }

    /// Gives a dead letter to the handler. It is deleted if that succeeds, and otherwise gets the
    /// new error.
    pub async fn redrive(&self, id: &str, stream: &Arc<Stream>) -> Result<Result<(), Failure>> {
        let state = &self.state;
        let _alone = self.redriving.lock().await;
        while !state.live.rate.admit(1).await {}
        let letter = state.store.get(id).await?;
        let records = self.split(letter.to_slice(stream.clone())).await?;
        let items = Item::all_of(records.into()).collect();
        let transformed = state.transform(&items, state.template.memory()).await?;
        let handling = async {
            let (items, _memory) = transformed?;
            if items.is_empty() {
                return Ok(());
            }
            let attempt = letter.attempts().saturating_add(1);
            self.service.clone().redrive(state, Call { items, attempt }).await
        };
        let result = state.stopping.run_until_cancelled(handling).await;
        let result = result.ok_or_else(|| state.is_stopping())?;
        match &result {
            Ok(()) => state.store.remove(id).await?,
            Err(failure) => {
                // It may have been purged meanwhile.
                let mut letter = state.store.get(id).await?;
                letter.fail_again(failure);
                state.store.add(&letter, u64::MAX).await?;
            }
        }
        Ok(result)
    }

    /// A dead letter's record or, if that is an envelope which now decodes, its log events.
    async fn split(&self, letter: Slice) -> Result<Slice> {
        let selection = self.state.selection.clone().filter(|_| !letter.record(0).is_log_event());
        let Some(selection) = selection.filter(|it| it.splits()) else { return Ok(letter) };
        blocking(move || {
            let mut events = letter.sharing();
            selection.apply(&letter.record(0), 0, &mut events);
            Ok(events)
        })
        .await
    }

    pub fn status(&self) -> ProcessorStatus {
        let replay = self.replay.lock().upgrade();
        ProcessorStatus {
            warnings: self.service.warnings(),
            replay: replay.map(|replay| replay.status()),
            ..self.state.status()
        }
    }
}
