//! What the writer, the readers and the handle share, behind one lock that is never held over I/O.

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use crate::patient_fs::PatientFs;
use crate::read::{Catalog, Loaded, Tables};
use crate::segment::Active;
use crate::tip::Tip;
use crate::watchers::{Wakers, Watchers};
use crate::write::{Admission, Queue};
use crate::{
    Assignments, Condition, Directory, Error, Limits, Result, ShardId, State, Usage, Visibility,
};

#[derive(Debug)]
pub(crate) struct Shared {
    pub name: String,
    pub dir: Directory,
    /// The directory's file system.
    pub fs: Arc<PatientFs>,
    pub inner: Mutex<Inner>,
    pub wake_writer: Condvar,
    pub condition: watch::Sender<Condition>,
    pub tables: Tables,
    pub loaded: Loaded,
    pub catalog: Catalog,
}

#[derive(Debug)]
pub(crate) struct Inner {
    /// The state with every accepted change applied, whether or not it is written yet.
    pub head: State,
    /// For each shard, the index below which its entries are synced.
    pub synced: HashMap<ShardId, u64>,
    pub active: Active,
    pub tip: Tip,
    pub queue: Queue,
    pub admission: Admission,
    pub watchers: Watchers,
    pub assignments: Assignments,
    pub usage: Usage,
    pub limits: Limits,
    /// The limit on the disk has been lowered, and the writer has yet to look at it.
    pub must_shrink: bool,
    /// While the writer is at work, since when the oldest of that work has waited.
    pub writing_since: Option<Instant>,
    pub is_read_only: bool,
    /// Why nothing more is accepted.
    pub stopped: Option<Error>,
}

impl Inner {
    pub fn check_open(&self) -> Result<()> {
        self.stopped.clone().map_or(Ok(()), Err)
    }

    /// Sets the room for unsynced records, and shows cursors any that this admits.
    pub fn admit(&mut self, room: u64, wakers: &mut Wakers) {
        for shard in self.admission.set_room(room) {
            self.watchers.tell(&shard, Visibility::Admitted..=Visibility::Admitted, wakers);
        }
    }
}
