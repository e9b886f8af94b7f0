//! What a fetch gets: a batch of the cursor's own, or records of a replay or a redrive.

use std::sync::Arc;
use std::time::Duration;

use super::open::OpenCursor;
use crate::cursor::failures::Attempt;
use crate::processor::{Cause, Resent};
use crate::record::Slice;
use crate::{Batch, Record};

/// If it is dropped, its records come again.
#[derive(Debug)]
pub(super) enum Taken {
    Own(Batch, Attempt),
    /// Nothing that is done with these moves the cursor.
    Resent(Resent),
}

impl Taken {
    pub fn slice(&self) -> &Arc<Slice> {
        match self {
            Self::Own(batch, _) => &batch.slice,
            Self::Resent(resent) => &resent.slice,
        }
    }

    /// How many of the slice's records it has.
    pub fn len(&self) -> usize {
        match self {
            Self::Own(batch, _) => batch.len(),
            Self::Resent(resent) => resent.len,
        }
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> + Clone {
        self.slice().records().take(self.len())
    }

    /// Which try this is, from 1.
    pub fn attempt(&self) -> u32 {
        match self {
            Self::Own(_, attempt) => attempt.number(),
            Self::Resent(resent) => resent.attempt,
        }
    }

    pub fn is_void(&self) -> bool {
        match self {
            Self::Own(batch, _) => batch.is_void(),
            Self::Resent(resent) => resent.is_void(),
        }
    }

    /// Its first `count` records are being sent, in a reply that keeps `bytes` in memory.
    pub fn hand_out(self, count: usize, bytes: usize) -> Self {
        match self {
            Self::Own(mut batch, attempt) => {
                batch.truncate(count);
                batch.charge(bytes);
                Self::Own(batch.hand_out(), attempt)
            }
            Self::Resent(mut resent) => {
                resent.len = count;
                Self::Resent(resent)
            }
        }
    }

    /// Its first record cannot be sent. The shard sits out for `rest`, so that the others go on at
    /// full speed.
    pub fn fail_first(self, cursor: &OpenCursor, why: &str, rest: Duration) {
        match self {
            Self::Own(mut batch, attempt) => {
                batch.truncate(1);
                cursor.pulled.note_returned(&batch, 0, attempt, Cause::Failed(why));
                tokio::spawn(async move {
                    tokio::time::sleep(rest).await;
                    drop(batch);
                });
            }
            // Its lane backs off by itself.
            Self::Resent(mut resent) => {
                resent.len = 1;
                resent.end(0, Some(why));
            }
        }
    }

    /// A client that has had it for `time` is done with the first `count` records. Any others come
    /// again, for `cause`.
    pub fn end(self, cursor: &OpenCursor, count: usize, time: Duration, cause: Cause<'_>) {
        match self {
            Self::Own(mut batch, attempt) => {
                cursor.pulled.note_done(&batch, count, time);
                if count < batch.len() {
                    cursor.pulled.note_returned(&batch, count, attempt.after(count), cause);
                }
                if count > 0 {
                    batch.truncate(count);
                    cursor.ack(batch);
                }
            }
            Self::Resent(resent) => match cause {
                Cause::Other(_) if count > 0 => resent.end(count, None),
                Cause::Other(why) | Cause::Failed(why) => resent.end(count, Some(why)),
            },
        }
    }
}
