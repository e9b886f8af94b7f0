//! What a processor that is started again takes over from the last: the records that were given up
//! while earlier ones were unfinished, as in a pause, and that the cursor has therefore not passed.

use std::collections::BTreeMap;

use fanlog_storage::{CursorName, ShardId};
use parking_lot::Mutex;

use crate::cursor::Claim;
use crate::record::RecordId;

/// Each record has the index at which its cursor was.
type Records = Vec<(u64, RecordId)>;

#[derive(Debug, Default)]
pub(crate) struct Handover(Mutex<BTreeMap<(CursorName, ShardId), Records>>);

impl Handover {
    pub(super) fn leave(&self, name: &CursorName, claim: &Claim, records: Vec<RecordId>) {
        if !records.is_empty() && !claim.is_replay() {
            let (key, index) = ((name.clone(), claim.shard.clone()), claim.acked().index);
            self.0.lock().entry(key).or_default().extend(records.into_iter().map(|it| (index, it)));
        }
    }

    /// Its cursor was moved or deleted.
    pub fn forget(&self, name: &CursorName) {
        self.0.lock().retain(|(cursor, _), _| cursor != name);
    }

    /// A cursor that another worker has moved back meanwhile gets them like any others.
    pub(super) fn take(&self, name: &CursorName, claim: &Claim) -> Vec<RecordId> {
        let key = (!claim.is_replay()).then(|| (name.clone(), claim.shard.clone()));
        let records = key.and_then(|key| self.0.lock().remove(&key)).into_iter().flatten();
        records.filter(|(index, _)| *index <= claim.acked().index).map(|(_, id)| id).collect()
    }
}
