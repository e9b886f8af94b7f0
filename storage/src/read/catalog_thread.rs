//! The thread that keeps the catalogue up to date.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::Key;
use super::catalog::{
    Catalog, NEXT_SEGMENT, Outcome, RETRY_DELAY, close, encode, open, segment_of,
};
use crate::shared::Shared;

impl Catalog {
    /// The thread's work.
    pub fn keep(shared: &Shared) {
        let (catalog, path) = (&shared.catalog, &shared.dir.catalog);
        let (mut pruned_at, mut failed_at) = (0, None::<Instant>);
        while catalog.wait() {
            if failed_at.is_some_and(|at| at.elapsed() < RETRY_DELAY) {
                continue;
            }
            let update = catch_unwind(AssertUnwindSafe(|| catalog.update(shared, &mut pruned_at)));
            if let Err(error) = update.unwrap_or_else(|_| Err("sled panicked".into())) {
                tracing::warn!(?path, %error, "look-ups are slower until the catalogue is rebuilt");
                catalog.db.write().take();
                failed_at = Some(Instant::now());
            }
        }
        if let Some(db) = catalog.db.write().take()
            && let Err(error) = close(db, path)
        {
            tracing::debug!(?path, %error, "the catalogue will be rebuilt");
        }
    }

    fn update(&self, shared: &Shared, pruned_at: &mut u64) -> Outcome {
        let ids = shared.sealed_ids();
        let opened = self.db.read().clone();
        let db = opened.map_or_else(|| open(&shared.dir.catalog), Ok)?;
        let mut next = db.get(NEXT_SEGMENT)?.map_or(0, |value| segment_of(&value));
        if next > ids.end {
            db.clear()?;
            next = 0;
        }
        self.next_segment.store(next, Ordering::Release);
        *self.db.write() = Some(db.clone());

        for id in next.max(ids.start)..ids.end {
            if self.signal.lock().stopped {
                return Ok(());
            }
            // Readers meet a segment that cannot be read, and report it, by themselves.
            let summary = shared.open_segment(id).and_then(|segment| segment.read_summary());
            for (shard, span) in summary.iter().flat_map(|summary| &summary.spans) {
                let index = Key::Index(span.to.index.saturating_sub(1));
                let number = span.to.highest.as_ref().map(Key::Sequence);
                for key in [index, Key::Time(span.to.latest)].into_iter().chain(number) {
                    db.insert([&encode(shard, key).0[..], &id.to_be_bytes()].concat(), &[])?;
                }
            }
            db.insert(NEXT_SEGMENT, &(id + 1).to_be_bytes())?;
            self.next_segment.store(id + 1, Ordering::Release);
        }

        // Pruning reads every entry, so it waits until a fair share of them is stale.
        if ids.start.saturating_sub(*pruned_at) > ids.end.saturating_sub(ids.start) / 4 {
            for entry in db.range(&[1u8][..]..).keys() {
                let entry = entry?;
                if segment_of(&entry) < ids.start {
                    db.remove(entry)?;
                }
            }
            *pruned_at = ids.start;
        }
        Ok(())
    }
}
