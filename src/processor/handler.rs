//! What a processor calls.

use super::{Call, Checkpointer, Failure, Handled};

/// A handler with state for each shard, like KCL's record processor; see
/// [`Processor::run_handler`](super::Processor::run_handler).
///
/// Each lane of a shard has a state of its own, which is started before its first call. After any
/// failure, panic or timeout the state is discarded, and a new one goes on from the last checkpoint,
/// unless the handler [accumulates](Self::accumulates).
///
/// ```
/// use fanlog::processor::{Call, Checkpointer, Failure, Handled, Handler};
///
/// # async fn upload(_: &str, _: &[u8]) -> std::io::Result<()> { Ok(()) }
/// struct Archiver;
///
/// async fn flush((buffer, checkpointer): &mut (Vec<u8>, Checkpointer)) -> Result<(), Failure> {
///     upload(checkpointer.shard_id(), &std::mem::take(buffer)).await?;
///     Ok(checkpointer.checkpoint().await?)
/// }
///
/// impl Handler for Archiver {
///     type State = (Vec<u8>, Checkpointer);
///
///     async fn start(&self, checkpointer: Checkpointer) -> Result<Self::State, Failure> {
///         Ok((Vec::new(), checkpointer))
///     }
///
///     async fn handle(&self, state: &mut Self::State, call: Call) -> Result<Handled, Failure> {
///         call.records().for_each(|record| state.0.extend(record.data()));
///         if state.0.len() > 8 << 20 {
///             flush(state).await?;
///         }
///         Ok(Handled::Pending)
///     }
///
///     async fn end(&self, state: &mut Self::State) -> Result<(), Failure> {
///         flush(state).await
///     }
/// }
/// ```
pub trait Handler: Send + Sync + 'static {
    /// What it keeps for one shard.
    type State: Send + 'static;

    /// Gets ready for a shard. A failure is no record's, and is retried without end.
    fn start(
        &self,
        checkpointer: Checkpointer,
    ) -> impl Future<Output = Result<Self::State, Failure>> + Send;

    /// Waits for what the next call needs, such as one of a pool's connections. No call begins
    /// after a pause or a stop that comes meanwhile, so this is to be cancel-safe. A failure is no
    /// record's.
    fn reserve(
        &self,
        _state: &mut Self::State,
    ) -> impl Future<Output = Result<(), Failure>> + Send {
        async { Ok(()) }
    }

    /// Gives back what was [reserved](Self::reserve), since the call is not made after all.
    fn unreserve(&self, _state: &mut Self::State) {}

    /// Takes the shard's next records.
    fn handle(
        &self,
        state: &mut Self::State,
        call: Call,
    ) -> impl Future<Output = Result<Handled, Failure>> + Send;

    /// How many of these records it can take in one call, if there is a limit that settings cannot
    /// express. It gets at least one, and the rest in later calls.
    fn fit(&self, call: &Call) -> usize {
        call.len()
    }

    /// The shard has ended, which its first lane is told. Its children start once this has succeeded
    /// with no record left pending.
    fn end(&self, _state: &mut Self::State) -> impl Future<Output = Result<(), Failure>> + Send {
        async { Ok(()) }
    }

    /// The processor is stopping, or the shard is going elsewhere. This is the last chance to
    /// checkpoint.
    fn stop(&self, _state: &mut Self::State) -> impl Future<Output = Result<(), Failure>> + Send {
        async { Ok(()) }
    }

    /// Runs between calls, and is dropped when the next is due. It fails if the state has broken,
    /// and succeeds to ask for a [`tick`](Self::tick). By default it does neither.
    fn idle(&self, _state: &mut Self::State) -> impl Future<Output = Result<(), Failure>> + Send {
        std::future::pending()
    }

    /// A call with no records, such as to flush on a timer.
    fn tick(&self, _state: &mut Self::State) -> impl Future<Output = Result<(), Failure>> + Send {
        async { Ok(()) }
    }

    /// Whether it must have a [`tick`](Self::tick) before it can take this call.
    fn needs_tick(&self, _state: &Self::State, _call: &Call) -> bool {
        false
    }

    /// Says that its state is a result in the making, such as a window's total, which a call that
    /// fails leaves as it was. The state then outlives failures. It is not [stopped](Self::stop):
    /// where it cannot go on it is discarded, and its pending records come again.
    fn accumulates(&self) -> bool {
        false
    }

    /// Says that it never checkpoints, and that its state keeps nothing from one call to the next.
    /// Its calls are then cheaper, and its state is stopped in a shard that has been quiet for a while.
    fn is_stateless(&self) -> bool {
        false
    }

    /// Cleans up after a state that will not be called again. It can no longer checkpoint.
    fn discard(&self, _state: Self::State) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// What an operator should know, though it holds nothing up. Status shows these.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// If so, the processor's timeout does not apply, and a call that is long shows in status.
    fn keeps_own_deadlines(&self) -> bool {
        false
    }
}

/// An async function as a handler.
pub(super) struct Function<F>(pub F);

impl<F, Done> Handler for Function<F>
where
    F: Fn(Call) -> Done + Send + Sync + 'static,
    Done: Future<Output = Result<(), Failure>> + Send,
{
    type State = ();

    async fn start(&self, _: Checkpointer) -> Result<(), Failure> {
        Ok(())
    }

    async fn handle(&self, (): &mut (), call: Call) -> Result<Handled, Failure> {
        self.0(call).await.map(|()| Handled::Done)
    }

    fn is_stateless(&self) -> bool {
        true
    }
}
