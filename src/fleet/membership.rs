//! A worker's lease: joining, renewing, running out, and leaving.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use fanlog_storage::Reason;
use tokio::sync::watch;
use tokio::time::{sleep, sleep_until, timeout, timeout_at};
use tracing::Instrument;

use super::member::Member;
use super::rows::{Key, Row, WorkerData};
use super::table::When;
use super::worker::Worker;
use super::{Fleet, note};
use crate::{Error, ErrorKind, LogStatus, Result};

/// How a member's life ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum End {
    HandedOver,
    /// Its lease has run out, or it was evicted.
    Lapsed,
    DiskHangs,
    VolumeIsFull,
}

fn new_id() -> String {
    let host = std::env::var("HOSTNAME").or_else(|_| std::fs::read_to_string("/etc/hostname"));
    let host = host.unwrap_or_default();
    let is_plain = |it: &char| it.is_ascii_alphanumeric() || *it == '-';
    let host: String = host.chars().take_while(is_plain).take(40).collect();
    let host = if host.is_empty() { "worker" } else { &host };
    format!("{host}-{:010x}", fastrand::u64(..1 << 40))
}

impl Fleet {
    /// Takes part until told to stop, and then hands its shards over. Fails if it could not.
    pub async fn run(self: Arc<Self>) -> Result<()> {
        loop {
            let Some(member) = self.stop.run_until_cancelled(self.join()).await else {
                return Ok(());
            };
            tracing::info!(table = self.table.name, worker = member.id, "joined the fleet");
            let span = tracing::info_span!("fleet", worker = member.id);
            let end = async {
                tokio::select! {
                    biased;
                    () = self.watch_lease(&member) => End::Lapsed,
                    () = self.renew(&member) => End::Lapsed,
                    () = self.overstay() => End::Lapsed,
                    () = self.until_disk_hangs(true) => End::DiskHangs,
                    () = self.until_volume_stays_full(&member) => End::VolumeIsFull,
                    () = Worker::new(&self, &member).work() => End::HandedOver,
                }
            };
            let end = end.instrument(span).await;
            self.stop_delivering();
            self.status.lock().worker = None;
            self.map().update(|map| map.me = None);
            if end != End::Lapsed {
                // If this fails, the others evict it.
                let key = Key::Worker(member.id.clone());
                let _ = self.table.delete(&key, member.counter.into_inner()).await;
            }
            match end {
                End::HandedOver => return Ok(()),
                _ if self.stop.is_cancelled() => {
                    let message = format_args!(
                        "the last checkpoints could not be stored in lease table {}; what was \
                         acknowledged since the ones before will come again",
                        self.table.name
                    );
                    return Err(Error::new(ErrorKind::Unavailable, message));
                }
                End::Lapsed => {
                    tracing::warn!(
                        worker = member.id,
                        "the other workers have taken over; joining again"
                    )
                }
                End::VolumeIsFull => {
                    tracing::error!(
                        worker = member.id,
                        "the volume is full; leaving the fleet until it has room"
                    );
                    let has_room = async {
                        while self.is_volume_full() {
                            sleep(self.intervals.refresh_every()).await;
                        }
                    };
                    self.stop.run_until_cancelled(has_room).await;
                }
                End::DiskHangs => {
                    tracing::error!(
                        worker = member.id,
                        "the disk does not answer; leaving the fleet until it does"
                    );
                    self.stop.run_until_cancelled(self.until_disk_hangs(false)).await;
                }
            }
        }
    }

    /// This is beside the worker's round, which can itself be waiting for the disk.
    async fn until_disk_hangs(&self, hangs: bool) {
        while (self.log.usage().unsynced_for > LogStatus::MAX_SYNC_WAIT) != hangs {
            sleep(self.intervals.refresh_every()).await;
        }
    }

    /// Whether ingest waits for room that no reader can free.
    fn is_volume_full(&self) -> bool {
        self.log.usage().paused.is_some_and(|pause| pause.reason == Reason::NoSpace)
    }

    /// Returns once the volume has been full for a lease or two. The last worker stays, since its
    /// cursors can still read what its log has.
    async fn until_volume_stays_full(&self, member: &Member) {
        let mut had_room = Instant::now();
        loop {
            sleep(self.intervals.refresh_every()).await;
            let others = self.others().into_iter().filter(|it| !it.leaving).map(|it| it.name).min();
            // When all volumes fill at once, the first worker sees the others go.
            let leases = if others.as_ref() < Some(&member.id) { 1 } else { 2 };
            if !self.is_volume_full() || others.is_none() {
                had_room = Instant::now();
            } else if had_room.elapsed() >= self.intervals.lease() * leases {
                return;
            }
        }
    }

    /// Each try has a new name, so that one which arrives late brings nobody back.
    async fn join(&self) -> Member {
        loop {
            let lease_ms = self.intervals.lease().as_millis() as u64;
            let (contact, has_endpoint) =
                (self.contact(), self.map().listening.borrow().has_endpoint);
            let row = Row::new(
                1,
                WorkerData { lease_ms, contact, has_endpoint, ..WorkerData::default() },
            );
            let (id, until) = (new_id(), Instant::now() + self.intervals.deliver_for());
            let joined = self.table.put(&Key::Worker(id.clone()), &row, When::Absent).await;
            note(&mut self.troubles.lock().renewing, &joined);
            if let Ok(true) = joined {
                self.grants.lease_until(Some(until));
                let (data, delivers_until) =
                    (watch::Sender::new(row.data), watch::Sender::new(until));
                return Member { id, counter: row.counter.into(), data, delivers_until };
            }
            sleep(self.intervals.renew_every()).await;
        }
    }

    /// Returns once the worker has been evicted.
    async fn renew(&self, member: &Member) {
        let (key, mut changes) = (Key::Worker(member.id.clone()), member.data.subscribe());
        let mut due = Instant::now() + self.intervals.renew_every();
        loop {
            let _ = timeout_at(due.into(), changes.changed()).await;
            let sent = Instant::now();
            due = sent + self.intervals.renew_every();
            // One that cannot see the table would miss seeks, and hand nothing over.
            let blind = self.troubles.lock().reading.as_ref().map(|it| it.since.elapsed());
            if blind.and_then(Result::ok) > Some(self.intervals.lease()) {
                continue;
            }
            let counter = member.counter.fetch_add(1, Relaxed) + 1;
            let row = Row::new(counter, changes.borrow_and_update().clone());
            // A call that hangs leaves time for more before the lease runs out.
            let limit = (self.intervals.lease() * 2 / 5).max(Duration::from_secs(2));
            let late = format!("lease table {}: no answer within {limit:?}", self.table.name);
            let renewed = timeout(limit, self.table.put(&key, &row, When::Ours(None))).await;
            let renewed = renewed.unwrap_or_else(|_| Err(Error::new(ErrorKind::Unavailable, late)));
            note(&mut self.troubles.lock().renewing, &renewed);
            match renewed {
                Ok(true) => {
                    let until = sent + self.intervals.deliver_for();
                    self.grants.lease_until(Some(until));
                    member.delivers_until.send_replace(until);
                }
                Ok(false) => return,
                Err(_) => due = sent + self.intervals.renew_every() / 4,
            }
        }
    }

    /// Stops all work whenever the lease runs out. Returns if it is out while the worker is leaving.
    async fn watch_lease(&self, member: &Member) {
        let mut ends = member.delivers_until.subscribe();
        loop {
            let until = *ends.borrow_and_update();
            tokio::select! {
                biased;
                _ = ends.changed() => continue,
                () = sleep_until(until.into()) => {}
            }
            tracing::error!("the lease has run out, so nothing is delivered until it is renewed");
            self.stop_delivering();
            if self.stop.run_until_cancelled(ends.changed()).await.is_none() {
                return;
            }
        }
    }

    /// Returns when leaving has taken so long that the table must be refusing the handover.
    async fn overstay(&self) {
        self.stop.cancelled().await;
        sleep((self.grace)().saturating_add(self.intervals.lease())).await;
    }

    fn stop_delivering(&self) {
        self.grants.lease_until(None);
        self.ingest_only([].into());
    }
}
