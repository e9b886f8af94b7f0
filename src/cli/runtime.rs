//! The threads that every command runs on.

use std::io;

use tokio::runtime::{Builder, Runtime};

/// Has a worker for every two cores, unless `TOKIO_WORKER_THREADS` says otherwise.
///
/// The other cores are for the log's writer, reads from disk, filters and handlers. An event costs
/// less than waking a second worker for it does, so on a small machine one thread takes it all the
/// way from Kinesis's socket to its readers'.
pub(super) fn start() -> io::Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    if std::env::var_os("TOKIO_WORKER_THREADS").is_none() {
        builder.worker_threads(std::thread::available_parallelism()?.get().div_ceil(2));
    }
    builder.enable_all().build()
}
