//! What a handler that checkpoints by itself, as KCL's do, needs of its cursor.

use std::time::Duration;

use fanlog_storage::{LogPosition, Lookup, Mark, Next, SequenceNumber, Timestamp, Visibility};

use super::Reins;
use crate::Result;
use crate::error::blocking;
use crate::record::Record;

impl Reins {
    /// About how far `record` is from the shard's tip in Kinesis.
    pub fn behind(&self, record: &Record<'_>) -> Duration {
        /// Heartbeats keep a shard that is caught up fresher than this.
        const FRESH: Duration = Duration::from_secs(10);
        let (now, index) = (Timestamp::now(), record.log_position().index);
        self.core.registry.log.state(|state| match state.shards.get(&self.shard) {
            Some(shard) if index >= shard.tip.index && now.since(shard.progress.time) < FRESH => {
                Duration::ZERO
            }
            _ => now.since(record.arrival_time().into()),
        })
    }

    /// Acknowledges up to a record that was delivered and is no longer at hand.
    pub async fn ack_number(&self, sequence: SequenceNumber, inner: u32) -> Result<()> {
        let (log, shard, acked) =
            (self.core.registry.log.clone(), self.shard.clone(), self.acked());
        let position = blocking(move || {
            let (index, time) = match log.find(&shard, &sequence)? {
                Lookup::Found(index) => match log.read(&shard, index, Visibility::Received, 0)? {
                    Next::Records(batches) => {
                        let mut records =
                            batches.iter().flat_map(|it| (it.index..).zip(it.records.iter()));
                        (index, records.find(|(at, _)| *at == index).map(|(_, it)| it.arrival()))
                    }
                    _ => (index, None),
                },
                Lookup::Absent(index) | Lookup::Missing(index) => (index, None),
            };
            let (index, time) = (index.max(acked.index), time.unwrap_or(acked.time));
            let mark = Some(Mark { sequence, done: Some(inner.saturating_add(1)) });
            Ok(LogPosition { index, mark, time, seeking: false })
        });
        self.ack_at(position.await?);
        Ok(())
    }

    pub async fn flush(&self) -> Result<()> {
        Ok(self.core.registry.log.sync_checkpoint(&self.core.name, &self.shard).await?)
    }
}
