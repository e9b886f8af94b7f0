//! What an operator can do about a lane that is stuck on records: have it find the one at fault,
//! and set one aside.
//!
//! A lane posts the records that it fails on, and carries out orders itself. So a record is never
//! set aside while a call that has it is under way.

use std::collections::HashMap;
use std::sync::Arc;

use fanlog_storage::{SequenceNumber, ShardId};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::attempt::guarded;
use super::call::Item;
use super::plan::{Plan, RecordId, id_of};
use super::{DeadLetter, Failure, Running};
use crate::{Error, ErrorKind, Result, Stall, StallKind};

/// An order whose reply is dropped has found its lane moving again.
pub(super) enum Order {
    Isolate(oneshot::Sender<Stall>),
    SetAside(RecordId, oneshot::Sender<Result<DeadLetter>>),
}

struct Post {
    stall: Stall,
    items: Vec<Item>,
    orders: mpsc::Sender<Order>,
}

/// The lanes of one processor that are stuck on records, by the numbers of their desks.
#[derive(Default)]
pub(super) struct Board(Mutex<(u64, HashMap<u64, Arc<Post>>)>);

fn not_stuck(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::NotFound, message)
}

impl Running {
    /// Fails if there are none.
    fn posts(&self) -> Result<Vec<Arc<Post>>> {
        let mut posts: Vec<_> = self.board.0.lock().1.values().cloned().collect();
        posts.sort_by(|a, b| a.stall.shard_id.cmp(&b.stall.shard_id));
        if posts.is_empty() {
            return Err(not_stuck(format_args!(
                "processor {} is not stuck on a record; `fanlog status` shows what it is doing",
                self.name
            )));
        }
        Ok(posts)
    }

    pub async fn isolate(&self) -> Result<Vec<Stall>> {
        let ask = |post: Arc<Post>| async move {
            if post.items.len() == 1 {
                return Some(post.stall.clone());
            }
            let (reply, answer) = oneshot::channel();
            post.orders.send(Order::Isolate(reply)).await.ok()?;
            answer.await.ok()
        };
        let found = futures_util::future::join_all(self.posts()?.into_iter().map(ask)).await;
        Ok(found.into_iter().flatten().collect())
    }

    pub async fn set_aside(
        &self,
        shard: &ShardId,
        number: &SequenceNumber,
        sub: Option<u32>,
    ) -> Result<DeadLetter> {
        let (name, posts) = (&self.name, self.posts()?);
        let is_named = |id: &RecordId| id.0 == *number && sub.is_none_or(|sub| sub == id.1);
        let in_shard = || posts.iter().filter(|post| post.stall.shard_id == shard.as_str());
        let mut named = Vec::new();
        for post in in_shard() {
            named.extend(post.items.iter().filter_map(id_of).filter(is_named).map(|id| (post, id)));
        }
        if named.len() > 1 {
            return Err(Error::invalid(format_args!(
                "{} of the records that {name} is stuck on are in the aggregate {number}; give a \
                 sub-sequence number, which `fanlog dead-letters isolate` finds",
                named.len()
            )));
        }
        let Some((post, id)) = named.pop() else {
            let stall = &in_shard().next().unwrap_or(&posts[0]).stall;
            return Err(not_stuck(format_args!("{name} is not stuck on that record: {stall}")));
        };
        if post.stall.kind == StallKind::DeadLettering {
            let message =
                format_args!("{name} is making that record a dead letter already: {}", post.stall);
            return Err(Error::new(ErrorKind::InUse, message));
        }
        let (reply, answer) = oneshot::channel();
        let _ = post.orders.send(Order::SetAside(id, reply)).await;
        let moved = |_| not_stuck(format_args!("{name} is no longer stuck on that record"));
        answer.await.map_err(moved)?
    }
}

/// One lane's side of the board.
pub(super) struct Desk {
    running: Arc<Running>,
    number: u64,
    post: Option<Arc<Post>>,
    orders: (mpsc::Sender<Order>, mpsc::Receiver<Order>),
    /// While it isolates, those who wait for the result.
    askers: Option<Vec<oneshot::Sender<Stall>>>,
}

impl Desk {
    pub fn new(running: Arc<Running>) -> Self {
        let number = {
            let (last, _) = &mut *running.board.0.lock();
            *last += 1;
            *last
        };
        Self { running, number, post: None, orders: mpsc::channel(1), askers: None }
    }

    pub fn post(&mut self, stall: &Stall, items: &[Item]) {
        if let ([_], Some(askers)) = (items, &mut self.askers) {
            askers.drain(..).for_each(|asker| drop(asker.send(stall.clone())));
        }
        if items.is_empty() {
            return self.withdraw();
        }
        let (stall, orders) = (stall.clone(), self.orders.0.clone());
        let post = self.post.insert(Arc::new(Post { stall, items: items.into(), orders }));
        self.running.board.0.lock().1.insert(self.number, post.clone());
    }

    pub fn withdraw(&mut self) {
        if self.post.take().is_some() {
            self.running.board.0.lock().1.remove(&self.number);
        }
    }

    /// Withdraws the post if the handler has now succeeded on its first record.
    pub fn note_handled(&mut self, items: &[Item]) {
        let first = self.post.as_ref().and_then(|post| id_of(post.items.first()?));
        if first.is_some() && items.iter().any(|item| id_of(item) == first) {
            self.withdraw();
        }
    }

    pub fn is_isolating(&self) -> bool {
        self.askers.is_some()
    }

    /// Isolating goes on until no part of the call that failed is left.
    pub fn review(&mut self, plan: &Plan) {
        self.askers.take_if(|_| plan.is_settled());
    }

    /// Waits for an order that still applies. It is cancel-safe.
    pub async fn order(&mut self) -> Order {
        while let Some(order) = self.orders.1.recv().await {
            let applies = match &order {
                Order::Isolate(_) => self.post.is_some(),
                Order::SetAside(id, reply) => !reply.is_closed() && self.find(id).is_some(),
            };
            if applies {
                return order;
            }
        }
        std::future::pending().await
    }

    fn find(&self, id: &RecordId) -> Option<&Item> {
        self.post.as_ref()?.items.iter().find(|item| id_of(item).as_ref() == Some(id))
    }

    /// Says whether the lane has something new to try.
    pub async fn obey(&mut self, order: Order, plan: &mut Plan) -> bool {
        let Some(post) = self.post.clone() else { return false };
        match order {
            Order::Isolate(reply) => {
                self.askers.get_or_insert_default().push(reply);
                let (left, right) = post.items.split_at(post.items.len() / 2);
                plan.set(left, 0);
                plan.set(right, 0);
            }
            Order::SetAside(id, reply) => {
                let Some(item) = self.find(&id) else { return false };
                let letter = match keep(&self.running, item, &post.stall).await {
                    Ok(letter) => letter,
                    Err(error) => {
                        let _ = reply.send(Err(error));
                        return false;
                    }
                };
                // The others start with fresh attempts: the failures were this record's.
                plan.remove(&post.items[0]);
                plan.pass(item);
                self.withdraw();
                let _ = reply.send(Ok(letter));
            }
        }
        true
    }
}

impl Drop for Desk {
    fn drop(&mut self) {
        self.withdraw();
    }
}

/// Stores the record as a dead letter and forwards it, with one try: someone waits for the answer.
async fn keep(running: &Running, item: &Item, stall: &Stall) -> Result<DeadLetter> {
    let Running { name, rules, store, forward, .. } = running;
    let failure = Failure::new(format_args!("set aside after: {}", stall.error));
    let letter = DeadLetter::new(name, &item.record(), &failure, stall.attempts);
    store.add(&letter, rules.max_dead_letter_bytes).await?;
    if let Some(forward) = forward
        && let Err(failure) = guarded(rules.timeout, async { forward(letter.clone()).await }).await
    {
        store.remove(letter.id()).await?;
        let message =
            format_args!("the record stays, because its dead letter was not forwarded: {failure}");
        return Err(Error::new(ErrorKind::Unavailable, message));
    }
    let (sequence, sub_sequence) = (letter.sequence_number(), letter.sub_sequence_number());
    tracing::warn!(sequence, sub_sequence, "set a record aside as a dead letter");
    running.dead_lettered.add(1);
    Ok(letter)
}
