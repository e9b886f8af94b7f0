//! The memory of replies that are being made or sent.
//!
//! Pages get shorter as it runs out. Once it has, each client can still have one page on its way, so
//! a client that does not read holds up only itself.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::memory::{MemoryBudget, MemoryGuard, Use};

/// A page is never cut shorter than this.
const LEAST_PAGE: usize = 16 << 10;

pub(super) struct Replies {
    all: Arc<MemoryBudget>,
    clients: Mutex<HashMap<String, Weak<MemoryBudget>>>,
}

/// What is set aside for one page: against its client, and against all.
pub(super) struct Room([MemoryGuard; 2]);

impl Replies {
    pub fn new(all: Arc<MemoryBudget>) -> Self {
        Self { all, clients: Mutex::default() }
    }

    fn of(&self, client: &str) -> Arc<MemoryBudget> {
        let mut clients = self.clients.lock();
        clients.get(client).and_then(Weak::upgrade).unwrap_or_else(|| {
            if clients.len() == clients.capacity() {
                clients.retain(|_, it| it.strong_count() > 0);
            }
            let own = MemoryBudget::unlimited();
            clients.insert(client.into(), Arc::downgrade(&own));
            own
        })
    }

    /// Waits for room for a page of up to `most` bytes.
    pub async fn reserve(&self, client: &str, most: usize) -> Room {
        let (all, own) = (&self.all, self.of(client));
        all.until(|| all.has_room(Use::InFlight) || own.used(Use::InFlight) == 0).await;
        let free = all.limit(Use::InFlight).saturating_sub(all.used(Use::InFlight));
        let bytes = (free / 16).clamp(LEAST_PAGE, most);
        Room([&own, all].map(|it| it.charge(Use::InFlight, bytes)))
    }
}

impl Room {
    pub fn bytes(&self) -> usize {
        self.0[0].bytes()
    }

    /// The reply counts until it has been sent.
    pub fn hold(mut self, reply: Vec<u8>) -> Bytes {
        struct Counted(Vec<u8>, #[expect(dead_code)] Room);

        impl AsRef<[u8]> for Counted {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }

        self.0.iter_mut().for_each(|charge| charge.set(reply.capacity()));
        Bytes::from_owner(Counted(reply, self))
    }
}
