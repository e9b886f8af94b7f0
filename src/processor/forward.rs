//! Handing dead letters on, to a place that outlives the disk.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::call::Failure;
use super::dead_letters::DeadLetter;
use super::session::guarded;

/// A place that takes longer than this is named in status.
const PATIENCE: Duration = Duration::from_secs(2);

type Sending = BoxFuture<'static, Result<(), Failure>>;

pub(crate) struct Forward {
    /// What messages call the place.
    name: String,
    send: Box<dyn Fn(DeadLetter) -> Sending + Send + Sync>,
}

impl Forward {
    pub fn new<Done>(
        name: String,
        send: impl Fn(DeadLetter) -> Done + Send + Sync + 'static,
    ) -> Self
    where
        Done: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        Self { name, send: Box::new(move |letter| send(letter).boxed()) }
    }

    /// Tries once, for at most `limit`. `is_slow` is told if no answer comes soon.
    pub(super) async fn try_once(
        &self,
        letter: &DeadLetter,
        limit: Duration,
        is_slow: impl FnOnce(Failure),
    ) -> Result<(), Failure> {
        let about = |failure: Failure| {
            failure.about(format_args!("cannot forward its dead letter to {}", self.name))
        };
        let mut sending =
            std::pin::pin!(guarded(limit, async { (self.send)(letter.clone()).await }));
        let sent = match tokio::time::timeout(PATIENCE, &mut sending).await {
            Ok(sent) => sent,
            Err(_) => {
                is_slow(about(Failure::new("it has not answered yet")));
                sending.await
            }
        };
        sent.map_err(about)
    }
}
