//! What a worker does so that any worker can serve any shard: it says where it listens, keeps the
//! secret, and draws the [map](crate::fleet_map).

use std::collections::BTreeMap;
use std::net::SocketAddr;

use fanlog_storage::ShardId;

use super::Fleet;
use super::balance::Class;
use super::rows::{Key, Row};
use super::table::When;
use super::worker::Worker;
use crate::fleet_map::{Contact, MappedWorker, Whereabouts};
use crate::{Error, ErrorKind, Result, text};

impl Fleet {
    /// A listener on all addresses goes by the one from which this machine reaches DynamoDB.
    pub(super) fn contact(&self) -> Option<Contact> {
        let listening = self.map().listening.borrow().clone();
        let bound = listening.address?;
        let ip = if bound.ip().is_unspecified() { self.table.local_ip() } else { Some(bound.ip()) };
        let found = ip.map(|ip| SocketAddr::new(ip.to_canonical(), bound.port()).to_string());
        let address = listening.advertised.or(found)?;
        Some(Contact { address, fingerprint: listening.fingerprint })
    }
}

impl Worker<'_> {
    /// The first worker with a listener makes the secret, and so does the next after it is deleted.
    pub async fn make_secret(&self) -> Result<()> {
        if self.view.secret.is_some() || self.fleet.contact().is_none() {
            return Ok(());
        }
        let mut secret = [0; 32];
        aws_lc_rs::rand::fill(&mut secret)
            .map_err(|_| Error::new(ErrorKind::Internal, "the system gives no random bytes"))?;
        let row = Row::new(1, text::hex(&secret));
        self.fleet.table.put(&Key::Secret, &row, When::Absent).await?;
        self.fleet.poke.notify_one();
        Ok(())
    }

    pub fn draw_map(&self, classes: &BTreeMap<ShardId, Class>) {
        let view = &self.view;
        let mut counts = BTreeMap::<_, usize>::new();
        classes.keys().for_each(|shard| *counts.entry(view.owner(shard)).or_default() += 1);
        let others = view.workers.iter().filter(|(id, _)| **id != self.member.id);
        let workers = others.map(|(id, Row { data, .. })| {
            let shards = counts.get(&Some(id.as_str())).copied().unwrap_or(0);
            let (contact, serves) = (data.contact.clone(), data.serves.clone());
            (id.as_str().into(), MappedWorker { contact, shards, serves })
        });
        let whereabouts = |shard: &ShardId| match view.owner(shard) {
            _ if !classes.contains_key(shard) => Whereabouts::Finished,
            Some(owner) => Whereabouts::On(owner.into()),
            None => Whereabouts::BetweenWorkers,
        };
        self.fleet.map().update(|map| {
            map.me = Some(self.member.id.as_str().into());
            map.secret.clone_from(&view.secret);
            map.workers = workers.collect();
            map.shards = view.shards.keys().map(|id| (id.clone(), whereabouts(id))).collect();
        });
    }
}
