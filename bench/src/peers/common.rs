//! What every peer does: its runtime, its consumer's name, and saying that it is ready.

use tokio::runtime::Runtime;

use crate::child;
use crate::load::Load;
use crate::outcome::Outcome;

/// The name under which a peer registers with Kinesis.
pub(super) const CONSUMER: &str = "bench";

/// Runs `work` on a runtime's own threads, where a program's tasks would be.
pub(super) fn run<T: Send + 'static>(
    work: impl Future<Output = Outcome<T>> + Send + 'static,
) -> Outcome<T> {
    let runtime = Runtime::new()?;
    runtime.block_on(runtime.spawn(work))?
}

/// Tells the parent that the live records may come, if there are any.
pub(super) fn ready(load: Load) -> Outcome {
    if load.live > 0 { child::reply(Ok("ready")) } else { Ok(()) }
}
