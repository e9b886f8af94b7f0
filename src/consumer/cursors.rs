//! Opening, moving, pausing and deleting a consumer's cursors.

use std::num::NonZeroU32;

use super::Consumer;
use crate::cursor::Intent;
use crate::cursor::control::Change;
use crate::{CursorBuilder, Position, Result, SeekPlan, SeekTo, position};

impl Consumer {
    /// Sets up the cursor called `name`, which is created when it is first opened.
    pub fn cursor(&self, name: impl Into<String>) -> CursorBuilder {
        CursorBuilder::new(self.0.registry.clone(), self.0.clone(), name.into())
    }

    /// Creates a cursor at `at`, without opening it.
    ///
    /// # Errors
    ///
    /// It exists, or as for [`seek`](Self::seek).
    pub async fn create_cursor(&self, name: &str, at: SeekTo) -> Result<SeekPlan> {
        self.0.registry.seek(&name.parse()?, at, Intent::Create).await
    }

    /// Moves a cursor, and no other. It may be in use: batches that are out become
    /// [void](crate::Batch::is_void), and a processor's calls are cut short. The move is durable on
    /// return. In a fleet it reaches the other workers within about a second.
    ///
    /// What the log no longer holds is fetched again from Kinesis.
    ///
    /// ```
    /// # #[cfg(feature = "sim")]
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let kinesis = fanlog::sim::Simulator::builder().start().await?;
    /// # kinesis.create_stream("orders", 1)?.put("user-7", "2 apples")?;
    /// # let (config, dir) = (kinesis.sdk_config(), tempfile::tempdir()?);
    /// # let consumer = fanlog::Consumer::builder("orders", dir.path()).aws_config(&config).start().await?;
    /// # let mut billing = consumer.cursor("billing").open().await?;
    /// # let batch = billing.recv().await?.ok_or("no batch")?;
    /// # batch.ack();
    /// let done = consumer.seek("billing", fanlog::SeekTo::Oldest).await?;
    /// println!("{} records come again", done.replayed);
    /// # assert_eq!(done.replayed, 1);
    /// # Ok(()) }
    /// # #[cfg(not(feature = "sim"))] fn main() {}
    /// ```
    ///
    /// # Errors
    ///
    /// There is no such cursor, shard or record; the target has left both the log and Kinesis, or
    /// lies before the log's start time or in the future; or the log or the lease table has failed.
    pub async fn seek(&self, name: &str, to: SeekTo) -> Result<SeekPlan> {
        self.0.registry.seek(&name.parse()?, to, Intent::Move).await
    }

    /// What [`seek`](Self::seek) or [`create_cursor`](Self::create_cursor) would do now.
    ///
    /// # Errors
    ///
    /// As for those, except that the cursor may or may not exist.
    pub async fn plan_seek(&self, name: &str, to: SeekTo) -> Result<SeekPlan> {
        self.0.registry.seek(&name.parse()?, to, Intent::Plan).await
    }

    /// What a cursor has acknowledged, in a form that any directory of the stream can take. In a
    /// fleet these are the lease table's checkpoints.
    ///
    /// # Errors
    ///
    /// There is no such cursor, or the lease table cannot be read.
    pub async fn positions(&self, name: &str) -> Result<Vec<Position>> {
        let name = name.parse()?;
        let places = self.0.registry.store()?.checkpoints(&name).await?;
        let places = places.ok_or_else(|| self.0.registry.no_such_cursor(&name))?;
        Ok(position::export(&self.0.registry.source.stream, places))
    }

    /// Stops a cursor's deliveries, whoever reads it, until [`resume_cursor`](Self::resume_cursor).
    /// Calls and batches that are under way go on. The pause is stored, and in a fleet reaches the
    /// other workers within about a second.
    ///
    /// # Errors
    ///
    /// There is no such cursor, or the disk or the lease table has failed.
    pub async fn pause_cursor(&self, name: &str) -> Result<()> {
        self.0.registry.control(&name.parse()?, Change::Pause(true)).await
    }

    /// Ends a pause.
    ///
    /// # Errors
    ///
    /// As for [`pause_cursor`](Self::pause_cursor).
    pub async fn resume_cursor(&self, name: &str) -> Result<()> {
        self.0.registry.control(&name.parse()?, Change::Pause(false)).await
    }

    /// Limits the records a second that a cursor delivers, in place of any limit that its processor
    /// has. `None` lifts this limit. It is stored, and a fleet's workers share it by their numbers
    /// of shards.
    ///
    /// # Errors
    ///
    /// As for [`pause_cursor`](Self::pause_cursor).
    pub async fn limit_cursor(&self, name: &str, per_second: Option<NonZeroU32>) -> Result<()> {
        self.0.registry.control(&name.parse()?, Change::Limit(per_second)).await
    }

    /// Gives a cursor another name. Its checkpoints, its pause, its limit and its dead letters go
    /// with it. In a fleet it is renamed on every worker.
    ///
    /// # Errors
    ///
    /// There is no such cursor, it is in use, the new name is taken, or the log or the lease table
    /// has failed. After such a failure, call this again, unless the error says what is left.
    pub async fn rename_cursor(&self, name: &str, new_name: &str) -> Result<()> {
        let (name, new_name) = (name.parse()?, new_name.parse()?);
        let store = self.0.registry.store()?;
        self.0.registry.check_rename(&name, &new_name).await?;
        store.check_free(&name).await?;
        // The letters go first, so that a second try finds the cursor and moves the rest.
        self.0.processors.dead_letters.rename(&name, &new_name).await?;
        store.rename(&name, &new_name).await?;
        tracing::info!(cursor = %name, %new_name, "renamed a cursor");
        Ok(())
    }

    /// Forgets that a cursor is a processor's, so that clients and commands may take its records or
    /// delete it. It is the processor's again when that next starts.
    ///
    /// # Errors
    ///
    /// There is no such cursor, it is in use, or the disk or the lease table has failed.
    pub async fn disown_cursor(&self, name: &str) -> Result<()> {
        let name = name.parse()?;
        self.0.registry.store()?.check_free(&name).await?;
        self.0.registry.control(&name, Change::Disown).await
    }

    /// Deletes a cursor, so that it no longer holds records in the log. In a fleet it is deleted
    /// on every worker.
    ///
    /// # Errors
    ///
    /// There is no such cursor, it is in use, or the log or the lease table has failed.
    pub async fn delete_cursor(&self, name: &str) -> Result<()> {
        let name = name.parse()?;
        if !self.0.registry.store()?.delete(&name).await? {
            return Err(self.0.registry.no_such_cursor(&name));
        }
        tracing::info!(cursor = %name, "deleted a cursor");
        Ok(self.0.log.sync_cursor(&name).await?)
    }
}
