//! A shard's task, in each mode. It runs until the shard ends.

use std::sync::Arc;

use fanlog_storage::ShardId;
use tokio::time::{Instant, sleep, sleep_until};

use super::Ingest;
use super::appender::{Appender, Outcome, Resumption};
use crate::aws::{CallError, Cause, RetryDelays};
use crate::kinesis::{Event, Poller, Step, Subscription};
use crate::{Mode, Result, ShardState};

pub(super) async fn read(ingest: Arc<Ingest>, shard: ShardId, span: tracing::Span) -> Result<()> {
    let mut appender = Appender::new(ingest, shard, span);
    appender.ingest.skip_ahead(&appender.shard).await?;
    match appender.ingest.settings.mode {
        Mode::FanOut => subscribe(&mut appender).await,
        Mode::Polling => poll(&mut appender).await,
    }
}

async fn subscribe(appender: &mut Appender) -> Result<()> {
    let ingest = appender.ingest.clone();
    let mut subscription = Subscription::new(
        ingest.api.clone(),
        appender.shard.clone(),
        ingest.memory.clone(),
        ingest.meters.unknown_events.clone(),
    );
    let (mut current, mut next) = (Resumption::default(), Resumption::default());
    loop {
        let mut outcome = Outcome::More;
        match subscription.step().await {
            Step::Open => {
                let start;
                (start, next) = appender.resume()?;
                tracing::debug!(parent: &appender.span, ?start, renewal = subscription.is_live(), "subscribing");
                subscription.open(ingest.consumer_arn().unwrap_or_default(), start);
            }
            Step::Accepted => {
                ingest.meters.subscriptions.increment(1);
                ingest.announce(Ok(()));
            }
            Step::Event { page, first } => {
                if first {
                    current = std::mem::take(&mut next);
                }
                outcome = appender.accept(&mut current, *page).await?;
                tokio::task::coop::consume_budget().await;
            }
            Step::Failed(failure) => {
                outcome = appender.fail(failure, subscription.is_live()).await?
            }
            Step::Paused => {
                tracing::debug!(parent: &appender.span, "dropped the subscription until there is room for records");
                ingest.health.set(&appender.shard, ShardState::Paused);
                wait_for_room(&ingest).await;
            }
        }
        if let Outcome::Doubt(failure) = outcome {
            subscription.abandon(failure.clone());
            outcome = appender.fail(failure, false).await?;
        }
        if matches!(outcome, Outcome::Ended) {
            return Ok(());
        }
    }
}

async fn wait_for_room(ingest: &Ingest) {
    let _ = ingest.log.condition().wait_for(|condition| !condition.is_paused()).await;
}

async fn poll(appender: &mut Appender) -> Result<()> {
    let ingest = appender.ingest.clone();
    let mut poller = Poller::new(ingest.api.clone(), appender.shard.clone(), ingest.memory.clone());
    let mut backoff = RetryDelays::new(ingest.api.timing.takeover_window);
    let (mut stream, mut just_expired, mut is_quiet) = (None, false, false);
    loop {
        let waited_from = Instant::now();
        // A full log has to keep hearing that a shard is quiet, or it would make room for it.
        if !std::mem::take(&mut is_quiet) {
            wait_for_room(&ingest).await;
        }
        let began = Instant::now();
        // An iterator that retention overtakes skips ahead without a word; a new one is checked.
        if began - waited_from > ingest.api.timing.longest_pause() {
            poller.forget_iterator();
        }
        let failure = match next_page(appender, &mut poller, &mut stream).await? {
            Err(failure) => failure,
            Ok(page) => {
                ingest.announce(Ok(()));
                just_expired = false;
                // Waiting at the tip leaves the shard's other calls to its other pollers.
                let interval = ingest.settings.poll_interval;
                let is_behind = poller.was_full() || page.behind > Some(interval);
                is_quiet = page.records.is_empty();
                match appender.accept(stream.get_or_insert_default(), page).await? {
                    Outcome::Ended => return Ok(()),
                    Outcome::Doubt(failure) => failure,
                    Outcome::More => {
                        backoff.reset();
                        sleep_until(if is_behind { began } else { began + interval }).await;
                        continue;
                    }
                }
            }
        };
        // An iterator that ran out during a pause is routine. Two in a row are not.
        if failure.cause != Cause::ExpiredIterator || std::mem::replace(&mut just_expired, true) {
            let delay = backoff.after(failure.cause);
            if matches!(appender.fail(failure, false).await?, Outcome::Ended) {
                return Ok(());
            }
            sleep(delay.saturating_sub(began.elapsed())).await;
        }
    }
}

/// Seeks first if the poller has lost its place.
async fn next_page(
    appender: &Appender,
    poller: &mut Poller,
    stream: &mut Option<Resumption>,
) -> Result<Result<Event, CallError>> {
    if !poller.has_iterator() {
        let (start, resumption) = appender.resume()?;
        let seeks_again = stream.replace(resumption).is_some();
        if let Err(failure) = poller.seek(&start).await {
            return Ok(Err(failure));
        }
        // Without a consumer, nothing ties an iterator to the stream that the log was made for.
        if seeks_again && appender.ingest.rediscover().await.is_none() {
            poller.forget_iterator();
            let doubt = "the stream's identity could not be confirmed";
            return Ok(Err(CallError::transient("GetShardIterator", doubt)));
        }
    }
    Ok(poller.next().await)
}
