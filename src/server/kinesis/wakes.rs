//! Waking the clients that wait for a shard. They share one watch on the log, so that an append
//! costs the same however many there are.

use std::sync::Arc;
use std::task::Poll;

use fanlog_storage::{ShardId, Watch};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::fleet_map::FleetMap;

pub(super) struct Wakes {
    watch: Watch,
    shards: Mutex<HashMap<ShardId, Arc<Notify>>>,
}

impl Wakes {
    pub fn new(watch: Watch) -> Self {
        // A client can come at any moment, as to a standby replica, so a full log always moves on.
        watch.serve_clients();
        watch.note_waiting();
        Self { watch, shards: Mutex::default() }
    }

    /// Its waiters are told of each change to the shard.
    pub fn subscribe(&self, shard: &ShardId) -> Arc<Notify> {
        let mut shards = self.shards.lock();
        if shards.len() == shards.capacity() {
            shards.retain(|_, notify| Arc::strong_count(notify) > 1);
        }
        shards.entry(shard.clone()).or_default().clone()
    }

    /// Has all clients look whether their shards are still ingested here. It never returns.
    pub async fn tell_of_moves(&self, map: &FleetMap) {
        let mut maps = map.current.subscribe();
        while maps.changed().await.is_ok() {
            self.shards.lock().values().for_each(|clients| clients.notify_waiters());
        }
    }

    /// It never returns.
    pub async fn pass_on(&self) {
        let mut changed = Vec::new();
        std::future::poll_fn(|cx| {
            self.watch.take(cx.waker(), &mut changed);
            let shards = self.shards.lock();
            changed.drain(..).filter_map(|id| shards.get(&id)).for_each(|it| it.notify_waiters());
            Poll::Pending
        })
        .await
    }
}
