//! Prints a stream's records through one cursor, until Ctrl-C.
//!
//! ```sh
//! cargo run --example one_cursor -- STREAM DATA_DIR
//! ```

use fanlog::Consumer;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut args = std::env::args().skip(1);
    let (stream, dir) = args.next().zip(args.next()).ok_or("usage: one_cursor STREAM DATA_DIR")?;

    let consumer = Consumer::builder(stream, dir).start().await?;
    let mut cursor = consumer.cursor("printer").open().await?;
    let mut interrupted = std::pin::pin!(tokio::signal::ctrl_c());
    loop {
        // `recv` is cancel-safe, so it can wait beside anything else.
        let batch = tokio::select! {
            // Ctrl-C is caught only once its future has been polled, so that comes first.
            biased;
            _ = &mut interrupted => None,
            batch = cursor.recv() => batch?,
        };
        let Some(batch) = batch else { break };
        for record in batch.records() {
            let text = String::from_utf8_lossy(record.data());
            println!("{} {:?} {text:?}", record.shard_id(), record.partition_key());
        }
        batch.ack();
    }
    Ok(consumer.shutdown().await?)
}
