//! Three cursors read one simulated stream at different speeds, over one subscription a shard.
//!
//! ```sh
//! cargo run --example several_cursors
//! ```

use std::time::{Duration, Instant};

use fanlog::sim::Simulator;
use fanlog::{Consumer, Cursor};

const RECORDS: usize = 3000;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let kinesis = Simulator::builder().start().await?;
    let stream = kinesis.create_stream("orders", 4)?;
    for number in 0..RECORDS {
        stream.put(&format!("user-{}", number % 50), format!("order {number}"))?;
    }

    let dir = tempfile::tempdir()?;
    let builder = Consumer::builder("orders", dir.path()).aws_config(&kinesis.sdk_config());
    let consumer = builder.start().await?;
    let fraud = consumer.cursor("fraud").open().await?;
    let billing = consumer.cursor("billing").max_batch_records(100).open().await?;
    let archive = consumer.cursor("archive").max_batch_records(100).open().await?;
    tokio::try_join!(
        work(fraud, Duration::ZERO),
        work(billing, Duration::from_millis(10)),
        work(archive, Duration::from_millis(50)),
    )?;
    Ok(consumer.shutdown().await?)
}

async fn work(mut cursor: Cursor, per_batch: Duration) -> fanlog::Result<()> {
    let (started, mut count) = (Instant::now(), 0);
    while count < RECORDS
        && let Some(batch) = cursor.recv().await?
    {
        tokio::time::sleep(per_batch).await;
        count += batch.len();
        batch.ack();
    }
    println!("{}: {count} records in {:.0?}", cursor.name(), started.elapsed());
    Ok(())
}
