//! The memory of replies that are being made or sent.
//!
//! Pages get shorter as it runs out, so that a client which does not read holds up no other.

use std::sync::Arc;

use bytes::Bytes;

use crate::budget::{MemoryBudget, MemoryGuard, Use};

/// A page is never cut shorter than this.
const LEAST_PAGE: usize = 16 << 10;

pub(super) struct Replies(Arc<MemoryBudget>);

/// What is set aside for one page.
pub(super) struct Room(MemoryGuard);

impl Replies {
    pub fn new(budget: Arc<MemoryBudget>) -> Self {
        Self(budget)
    }

    /// Room for a page of up to `most` bytes.
    pub fn reserve(&self, most: usize) -> Room {
        let free = self.0.limit(Use::InFlight).saturating_sub(self.0.used(Use::InFlight));
        Room(self.0.charge(Use::InFlight, (free / 8).clamp(LEAST_PAGE, most)))
    }
}

impl Room {
    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }

    /// The reply counts until it has been sent.
    pub fn hold(mut self, reply: Vec<u8>) -> Bytes {
        struct Counted(Vec<u8>, #[expect(dead_code)] Room);

        impl AsRef<[u8]> for Counted {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }

        self.0.set(reply.capacity());
        Bytes::from_owner(Counted(reply, self))
    }
}
