//! Large batches that have been read from disk and are still in use, so that their readers share them.

use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::Result;
use crate::records::Stored;
use crate::segment::Batch;

/// A copy of a smaller batch for each reader is within that reader's budget.
const SHARED_FROM: u32 = 1 << 20;

type Slot = OnceLock<Result<Stored>>;

/// By their segments and offsets.
#[derive(Debug, Default)]
pub(crate) struct Loaded(Mutex<HashMap<(u64, u64), Weak<Slot>>>);

/// Keeps a batch to be found for as long as any of its bytes are in use.
struct Owner {
    bytes: Bytes,
    _slot: Arc<Slot>,
}

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Loaded {
    /// Calls `load`, unless another reader has the batch or is loading it.
    pub fn get(
        &self,
        segment: u64,
        batch: &Batch,
        load: impl FnOnce() -> Result<Stored>,
    ) -> Result<Stored> {
        if batch.len < SHARED_FROM {
            return load();
        }
        let slot = self.slot((segment, batch.offset));
        let Stored { index, records } = slot.get_or_init(load).clone()?;
        let owner = Owner { bytes: records.bytes().clone(), _slot: slot };
        Ok(Stored { index, records: records.in_buffer(Bytes::from_owner(owner)) })
    }

    fn slot(&self, key: (u64, u64)) -> Arc<Slot> {
        let mut slots = self.0.lock();
        slots.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            slots.retain(|_, slot| slot.strong_count() > 0);
            let slot = Arc::default();
            slots.insert(key, Arc::downgrade(&slot));
            slot
        })
    }
}
