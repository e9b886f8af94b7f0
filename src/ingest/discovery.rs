//! Looking at the stream as a whole, now and then and whenever a shard has doubts: is it still
//! the same stream, is our consumer there, and which shards does it have?

use std::sync::Arc;
use std::sync::atomic::Ordering;

use fanlog_storage::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use super::listing::Listing;
use super::{Ingest, listing};
use crate::aws::{Cause, RetryDelays};
use crate::kinesis::Listed;
use crate::position::place::needs_history;
use crate::{Error, ErrorKind, Mode, Result};

/// A new log gives up on reaching Kinesis after this many tries.
const TRIES_AT_START: u32 = 3;

impl Ingest {
    /// Waits for a discovery that begins after this call, and gives its listing. That vouches for the
    /// stream's identity too. Gives `None` if that discovery fails, or takes too long.
    pub(crate) async fn rediscover(&self) -> Option<Arc<Listing>> {
        let begun = self.discovery.begun.load(Ordering::SeqCst);
        let mut views = self.discovery.subscribe();
        self.discovery.request();
        let over = views.wait_for(|view| view.finished.max(view.failed) > begun);
        // A discovery is many calls, and another may have to finish first.
        let view = timeout(self.api.timing.longest_pause(), over).await.ok()?.ok()?;
        view.listing.clone().filter(|_| view.finished > begun)
    }

    pub(super) async fn keep_discovering(&self) -> Result<()> {
        let window = self.api.timing.takeover_window;
        let (mut backoff, mut tries) = (RetryDelays::new(window), 0);
        let patient_until = Instant::now() + self.api.timing.start_patience();
        loop {
            let began = Instant::now();
            let error = match self.discover().await {
                Ok(()) => {
                    backoff.reset();
                    self.health.clear_stream();
                    let every = self.settings.list_shards_every;
                    let every = every.mul_f64(1.0 - fastrand::f64() / 10.0);
                    let _ = timeout(every, self.discovery.requested.notified()).await;
                    // A thousand shards can ask at once, and these calls have low limits.
                    sleep((window / 5).saturating_sub(began.elapsed())).await;
                    continue;
                }
                Err(error) => error,
            };
            tries += u32::from(!error.is_busy() || Instant::now() > patient_until);
            let number = self.discovery.begun.load(Ordering::SeqCst);
            self.discovery.view.send_modify(|view| view.failed = number);
            let cause = match error.kind() {
                ErrorKind::Unavailable => Cause::Transient,
                ErrorKind::AccessDenied | ErrorKind::InvalidInput => Cause::Denied,
                ErrorKind::Credentials => Cause::Credentials,
                _ => return Err(error),
            };
            let gives_up = self.settings.is_new && tries >= TRIES_AT_START;
            if (cause != Cause::Transient || gives_up) && self.announce(Err(error.clone())) {
                return Err(error);
            }
            if !self.settings.is_new {
                self.announce(Ok(()));
            }
            self.meters.failures(cause).increment(1);
            match (self.health.fail_stream(error.to_string()), self.is_starting()) {
                (true, false) => tracing::warn!("{error}; retrying"),
                (true, true) if error.is_busy() => tracing::warn!("waiting to start: {error}"),
                _ => {}
            }
            sleep(backoff.after(cause).saturating_sub(began.elapsed())).await;
        }
    }

    async fn discover(&self) -> Result<()> {
        let number = self.discovery.begun.fetch_add(1, Ordering::SeqCst) + 1;
        let stream = self.log.state(|state| state.stream.clone());
        let listing = self.api.list_shards().await;
        // This comes second so that it vouches for the listing: a stream that is created again has
        // the same name and the same shard ids.
        let description = self.api.describe().await?;
        description.check(&stream)?;
        self.log.set_retention(description.retention)?;
        if self.is_starting() {
            // Without shards to read, a consumer would only cost money.
            listing.as_ref().map_err(Clone::clone)?;
            let is_unused =
                self.log.state(|state| state.shards.values().all(|it| it.tip.index == 0));
            if self.settings.makes_up_consumer && self.settings.mode == Mode::FanOut && is_unused {
                let (name, count) = (&stream.consumer_name, description.consumers);
                self.api.check_room_for(&stream.arn, name, count).await?;
            }
        }

        let consumer_arn = match self.settings.mode {
            Mode::FanOut => {
                Some(self.api.active_consumer(&stream.arn, &self.settings.consumer).await?)
            }
            Mode::Polling => None,
        };
        let consumer_arn = consumer_arn.map(Arc::from);
        if consumer_arn.is_some() && consumer_arn != self.consumer_arn() {
            // Registering takes time, and would work on a stream that was created meanwhile.
            self.api.describe().await?.check(&stream)?;
        }
        self.discovery
            .view
            .send_modify(|view| (view.attached, view.consumer_arn) = (true, consumer_arn));

        let listing: Listing = listing?.into_iter().map(|it| (it.id.clone(), it)).collect();
        if listing.is_empty() {
            return Err(Error::new(ErrorKind::Unavailable, "Kinesis lists no shards"));
        }
        self.reconcile(&listing)?;
        let listing = Some(Arc::new(listing));
        self.discovery.view.send_modify(|view| (view.listing, view.finished) = (listing, number));
        match self.log.state(listing::childless) {
            None => Ok(()),
            Some(shard) => Err(Error::new(
                ErrorKind::Unavailable,
                format_args!("{shard} has ended, and Kinesis does not list its children yet"),
            )),
        }
    }

    /// Adds the shards that the log lacks, and forgets those that have left it and Kinesis.
    fn reconcile(&self, listing: &Listing) -> Result<()> {
        let _adopting = self.discovery.adding.lock();
        for listed in self.log.state(|state| listing::missing(state, listing)) {
            self.add_shard(listing, listed)?;
        }
        let gone: Vec<_> = self.log.state(|state| {
            let ended = state.shards.iter().filter(|(_, it)| it.ended && !it.has_records());
            let gone = ended.filter(|(id, _)| listing::has_expired(state, listing, id));
            // A cursor that still wanted its records must meet their loss as a gap.
            let is_wanted = |id| state.cursors.keys().any(|name| needs_history(state, name, id));
            gone.map(|(id, _)| id).filter(|id| !is_wanted(id)).cloned().collect()
        });
        for shard in gone {
            if self.log.forget_shard(&shard)? {
                tracing::debug!(%shard, "forgot a shard that has left Kinesis and the log");
            }
        }
        Ok(())
    }

    /// Adds the children that a shard's end announces. One with a parent that the log does not
    /// know is left to the listing, which has that parent too.
    pub(super) fn add_children(&self, children: &[Listed]) -> Result<()> {
        let _adopting = self.discovery.adding.lock();
        for child in children.iter().filter(|child| !child.parents.is_empty()) {
            if self.log.state(|state| child.parents.iter().all(|id| state.shards.contains_key(id)))
            {
                self.add_shard(&Listing::new(), child)?;
            }
        }
        Ok(())
    }

    fn add_shard(&self, listing: &Listing, listed: &Listed) -> Result<()> {
        let shard = self.log.state(|it| listing::new_shard(it, listing, listed, Timestamp::now()));
        Ok(self.log.add_shard(&listed.id, shard)?)
    }
}
