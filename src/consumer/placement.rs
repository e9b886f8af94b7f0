//! Remembering that the stream has placed records by `AUTO`. Kinesis tells only how it places them
//! now, while `expand-in-range` must not leave out any record from that time.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::error::blocking;
use crate::kinesis::Api;
use crate::{Error, ErrorKind, Result, durable};

const RETRY: Duration = Duration::from_secs(5);

/// Only its presence counts. Later releases must honour it.
fn marker(data_dir: &Path) -> PathBuf {
    Path::new(".").join(data_dir).join("was-auto")
}

pub(super) async fn restore(data_dir: &Path, api: &Api) -> Result<()> {
    let path = marker(data_dir);
    let looking = blocking(move || {
        let failed = |error| Error::new(ErrorKind::Storage, format_args!("{path:?}: {error}"));
        path.try_exists().map_err(failed)
    });
    if looking.await? {
        api.note_was_auto();
    }
    Ok(())
}

/// Waits until the stream is seen as `AUTO`, and stores that.
pub(super) async fn store(data_dir: PathBuf, api: Arc<Api>) {
    const NOTE: &[u8] = b"This stream has placed records by AUTO.\n";
    api.until_auto().await;
    loop {
        let path = marker(&data_dir);
        match blocking(move || Ok(durable::replace(&path, NOTE))).await {
            Ok(Err(error)) => {
                tracing::warn!("cannot store that the stream is AUTO: {error}; retrying")
            }
            _ => return,
        }
        tokio::time::sleep(RETRY).await;
    }
}
