//! Running ingest: discovery, a task for each shard, and the watch on the log.

use std::sync::Arc;

use fanlog_storage::ShardId;
use tokio::task::JoinSet;

use super::{Ingest, listing, readers};
use crate::{Error, Result};

impl Ingest {
    /// Reads the stream until `stop` or an error that no retry can mend. All tasks have ended when
    /// this returns.
    pub async fn run(self: Arc<Self>, stop: impl Future<Output = ()>) -> Result<()> {
        let mut tasks = JoinSet::new();
        let result = tokio::select! {
            () = stop => Ok(()),
            result = self.keep_discovering() => result,
            result = self.dispatch(&mut tasks) => result,
            result = self.watch_log() => result,
        };
        tasks.shutdown().await;
        self.announce(result.clone());
        result
    }

    /// Starts each shard as soon as it may be read, and sees each task end.
    async fn dispatch(self: &Arc<Self>, tasks: &mut JoinSet<Result<()>>) -> Result<()> {
        let mut discoveries = self.discovery.subscribe();
        loop {
            let (attached, listed) = {
                let view = discoveries.borrow_and_update();
                (view.attached, view.listing.is_some())
            };
            let spawn = |shard: &ShardId| {
                let span = tracing::info_span!("shard", id = %shard);
                tasks.spawn(readers::read(self.clone(), shard.clone(), span))
            };
            if attached {
                self.assignment.start(&self.log, spawn);
            }
            if listed && self.assignment.is_idle() {
                self.announce(Ok(()));
            }
            tokio::select! {
                _ = discoveries.changed() => {}
                () = self.assignment.changed.notified() => {}
                Some(ended) = tasks.join_next_with_id() => {
                    self.assignment.note_ended(match ended {
                        Ok((task, result)) => result.map(|()| task)?,
                        Err(error) if error.is_cancelled() => error.id(),
                        Err(error) => return Err(Error::task(error)),
                    });
                    if self.log.state(listing::childless).is_some() {
                        self.discovery.request();
                    }
                }
            }
        }
    }

    /// Ends with the log's error if it stops, even while no shard has anything to append.
    async fn watch_log(&self) -> Result<()> {
        let mut changes = self.log.condition();
        loop {
            let condition = *changes.borrow_and_update();
            self.log.check()?;
            self.health.set_log_paused(condition.is_paused());
            // The sender lives as long as the log does.
            let _ = changes.changed().await;
        }
    }
}
