//! The stretch of time for which a lane reads its shard without being moved from outside.

use tokio_util::sync::CancellationToken;

/// Each batch, receipt and lease holds the tenure that it was delivered in. A lane whose tenure
/// nothing else holds has nothing out.
#[derive(Debug, Default)]
pub(crate) struct Tenure {
    ending: CancellationToken,
    void: CancellationToken,
}

impl Tenure {
    /// Asks whoever has records out to settle them, and to start on no more.
    pub(super) fn begin_to_end(&self) {
        self.ending.cancel();
    }

    /// From now on acknowledgements count for nothing.
    pub(super) fn make_void(&self) {
        self.void.cancel();
        self.begin_to_end();
    }

    pub fn is_ending(&self) -> bool {
        self.ending.is_cancelled()
    }

    pub fn is_void(&self) -> bool {
        self.void.is_cancelled()
    }

    pub async fn ending(&self) {
        self.ending.cancelled().await;
    }

    pub async fn voided(&self) {
        self.void.cancelled().await;
    }
}
