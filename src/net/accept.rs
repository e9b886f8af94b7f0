//! Accepting a connection, for each of our listeners.

use std::time::Duration;

/// Tries until there is one. A failure most often means that descriptors have run out, and the
/// connection still waits. It is cancel-safe.
pub(crate) async fn accept<T, F: Future<Output = std::io::Result<T>>>(
    try_once: impl Fn() -> F,
) -> T {
    loop {
        match try_once().await {
            Ok(connection) => return connection,
            Err(error) => tracing::warn!(%error, "cannot accept a connection"),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
