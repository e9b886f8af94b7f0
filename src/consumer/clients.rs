//! The clients of the Kinesis endpoint, as status shows them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fanlog_storage::{ShardId, State, Timestamp};
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::{ClientStatus, Trouble};

/// A shard that a client has not read for this long no longer counts as its own.
const FORGOTTEN: Duration = Duration::from_secs(300);

#[derive(Debug, Default)]
pub(crate) struct Clients(Mutex<BTreeMap<ClientName, Client>>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ClientName {
    /// A subscriber's consumer, or a poller's application and address.
    pub name: String,
    pub token: Option<Arc<str>>,
}

#[derive(Debug, Default)]
struct Client {
    records: u64,
    shards: HashMap<ShardId, InShard>,
}

/// How a client's last read of a shard went.
#[derive(Debug)]
pub(crate) struct Seen {
    /// Its index, unless it was reading from Kinesis.
    pub index: Option<u64>,
    pub behind: Duration,
    pub failure: Option<String>,
}

#[derive(Debug)]
struct InShard {
    at: Timestamp,
    seen: Seen,
    trouble: Option<Trouble>,
}

impl Clients {
    /// A client has been given so many records.
    #[cfg(feature = "server")]
    pub fn note(&self, name: &ClientName, shard: &ShardId, mut seen: Seen, records: usize) {
        /// Further ones are served, and not shown.
        const MAX_CLIENTS: usize = 1000;
        let mut clients = self.0.lock();
        if !clients.contains_key(name) {
            forget_old(&mut clients);
            if clients.len() < MAX_CLIENTS {
                clients.insert(name.clone(), Client::default());
            }
        }
        if let Some(client) = clients.get_mut(name) {
            client.records += records as u64;
            let trouble = seen.failure.take().and_then(|reason| {
                let mut trouble = client.shards.remove(shard).and_then(|last| last.trouble);
                if Trouble::note(&mut trouble, reason.clone()) {
                    tracing::warn!(client = name.name, %shard, "a Kinesis client gets no records: {reason}");
                }
                trouble
            });
            client.shards.insert(shard.clone(), InShard { at: Timestamp::now(), seen, trouble });
        }
    }

    /// The client goes on with the shard on another worker.
    #[cfg(feature = "server")]
    pub fn note_left(&self, name: &ClientName, shard: &ShardId) {
        self.0.lock().get_mut(name).map(|client| client.shards.remove(shard));
    }

    pub(super) fn statuses(&self, state: &State) -> Vec<ClientStatus> {
        let (mut clients, now) = (self.0.lock(), Timestamp::now());
        forget_old(&mut clients);
        // One that has stopped asking falls behind as soon as the log has more.
        let lag = |(id, InShard { at, seen, .. }): (&ShardId, &InShard)| {
            let tip = state.shards.get(id).map(|it| it.tip.index);
            let has_more =
                seen.index.zip(tip).map_or(!seen.behind.is_zero(), |(index, tip)| index < tip);
            seen.behind + if has_more { now.since(*at) } else { Duration::ZERO }
        };
        let status = |(name, client): (&ClientName, &Client)| ClientStatus {
            name: name.name.clone(),
            token: name.token.as_deref().map(Into::into),
            shards: client.shards.len(),
            records: client.records,
            lag_ms: client.shards.iter().map(lag).max().unwrap_or_default().as_millis() as u64,
            trouble: client
                .shards
                .values()
                .filter_map(|it| it.trouble.clone())
                .min_by_key(|it| it.since),
        };
        clients.iter().map(status).collect()
    }
}

fn forget_old(clients: &mut BTreeMap<ClientName, Client>) {
    let since = Timestamp::now() - FORGOTTEN;
    clients.retain(|_, client| {
        client.shards.retain(|_, shard| shard.at > since);
        !client.shards.is_empty()
    });
}
