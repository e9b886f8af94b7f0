//! A processor in Rust, on a simulated stream: four lanes a shard, and one bad record that becomes
//! a dead letter while the rest go on.
//!
//! ```sh
//! cargo run --example processor
//! ```

use std::time::Duration;

use fanlog::Consumer;
use fanlog::processor::{Call, Failure, OnExhausted};
use fanlog::sim::Simulator;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let kinesis = Simulator::builder().start().await?;
    let stream = kinesis.create_stream("orders", 2)?;
    for number in 0..1000 {
        let amount = if number == 777 { "seven".into() } else { number.to_string() };
        stream.put(&format!("user-{}", number % 50), amount)?;
    }

    let dir = tempfile::tempdir()?;
    let builder = Consumer::builder("orders", dir.path()).aws_config(&kinesis.sdk_config());
    let consumer = builder.start().await?;
    let billing = consumer.processor("billing").parallelism(4).max_attempts(3).bisect(true);
    let billing = billing.on_exhausted(OnExhausted::DeadLetter).open().await?;
    let running = tokio::spawn(billing.run(bill));

    while !consumer
        .status()
        .processors
        .iter()
        .any(|it| it.handled_records + it.dead_letters == 1000)
    {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let letters = consumer.dead_letters("billing")?;
    for id in letters.ids().await? {
        let letter = letters.get(&id).await?;
        println!("dead letter {:?}: {}", str::from_utf8(letter.data())?, letter.error());
    }
    consumer.shutdown().await?;
    Ok(running.await??)
}

async fn bill(call: Call) -> Result<(), Failure> {
    for record in call.records() {
        let _amount: u64 = str::from_utf8(record.data())?.parse()?;
    }
    Ok(())
}
