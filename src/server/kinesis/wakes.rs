//! Waking the clients that wait for a shard. They share one watch on the log, so that an append
//! costs the same however many there are.

use std::task::Poll;

use fanlog_storage::{ShardId, Watch};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;

pub(super) struct Wakes {
    watch: Watch,
    shards: Mutex<HashMap<ShardId, watch::Sender<()>>>,
}

impl Wakes {
    pub fn new(watch: Watch) -> Self {
        // A client can come at any moment, as to a standby replica, so a full log always moves on.
        watch.serve_clients();
        watch.note_waiting();
        Self { watch, shards: Mutex::default() }
    }

    /// It is told of each later change to the shard.
    pub fn subscribe(&self, shard: &ShardId) -> watch::Receiver<()> {
        let mut shards = self.shards.lock();
        if shards.len() == shards.capacity() {
            shards.retain(|_, sender| !sender.is_closed());
        }
        shards.entry(shard.clone()).or_default().subscribe()
    }

    /// It never returns.
    pub async fn pass_on(&self) {
        let mut changed = Vec::new();
        std::future::poll_fn(|cx| {
            self.watch.take(cx.waker(), &mut changed);
            let shards = self.shards.lock();
            changed.drain(..).filter_map(|id| shards.get(&id)).for_each(|it| it.send_replace(()));
            Poll::Pending
        })
        .await
    }
}
