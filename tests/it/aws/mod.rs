//! The one test that can reach real AWS. It runs only when asked for; `CONTRIBUTING.md` says how.

mod assumptions;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use aws_sdk_kinesis::Client;
use fanlog::{Consumer, StartFrom};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "puts records into the stream that FANLOG_AWS_STREAM names, and costs a few cents"]
async fn a_real_stream_is_read_whole_across_renewals_and_a_restart() -> Outcome {
    let stream =
        std::env::var("FANLOG_AWS_STREAM").or(Err("set FANLOG_AWS_STREAM to a stream's name"))?;
    let seconds = std::env::var("FANLOG_AWS_SECONDS").map_or(Ok(660), |text| text.parse())?;
    let config = aws_config::load_defaults(aws_config::BehaviorVersion::latest()).await;
    let (client, dir) = (Client::new(&config), tempfile::tempdir()?);
    let name = format!("fanlog-test-{:08x}", fastrand::u32(..));
    let builder = Consumer::builder(&stream, dir.path()).aws_config(&config).consumer_name(&name);
    let builder = builder.start_from(StartFrom::Latest);

    let mut run = Run { client, stream, name, sent: 0, received: HashMap::new() };
    let consumer = builder.clone().start().await?;
    let arn = consumer.status().consumer_arn;
    let result = async {
        run.exchange(&consumer, Duration::from_secs(seconds)).await?;
        consumer.shutdown().await?;
        let arn = arn.as_deref().ok_or("there is no consumer")?;
        assumptions::report(&config, &run.stream, arn)
            .await?
            .iter()
            .for_each(|it| println!("{it}"));
        run.put().await?;
        let consumer = builder.start().await?;
        run.exchange(&consumer, Duration::from_secs(10)).await?;
        Outcome::Ok(consumer.shutdown().await?)
    };
    let result = result.await;
    run.client.deregister_stream_consumer().set_consumer_arn(arn).send().await?;
    println!("{} records put and read, in {} keys", run.sent, run.received.len());
    result
}

struct Run {
    client: Client,
    stream: String,
    /// Marks this run's records, since the stream may have others.
    name: String,
    sent: u64,
    /// Each key's last number.
    received: HashMap<u64, u64>,
}

const KEYS: u64 = 64;

impl Run {
    async fn put(&mut self) -> Outcome {
        let request = self.client.put_record().stream_name(&self.stream);
        let request = request.partition_key((self.sent % KEYS).to_string());
        request.data(format!("{} {}", self.name, self.sent).into_bytes().into()).send().await?;
        self.sent += 1;
        Ok(())
    }

    /// Puts about ten records a second for `time`, and reads until all that was ever put has come.
    async fn exchange(&mut self, consumer: &Consumer, time: Duration) -> Outcome {
        let (mut cursor, started) = (consumer.cursor("test").open().await?, Instant::now());
        let mut ticks = tokio::time::interval(Duration::from_millis(100));
        let count = |received: &HashMap<u64, u64>| {
            received.values().map(|last| last / KEYS + 1).sum::<u64>()
        };
        while started.elapsed() < time || count(&self.received) < self.sent {
            let batch = tokio::select! {
                biased;
                batch = cursor.recv() => batch?.ok_or("the cursor ended")?,
                _ = ticks.tick() => {
                    match started.elapsed().checked_sub(time) {
                        None => self.put().await?,
                        Some(late) if late.as_secs() > 60 => return Err("records are missing".into()),
                        Some(_) => {}
                    }
                    continue;
                }
            };
            let texts = batch.records().map(|record| String::from_utf8_lossy(record.data()));
            let numbers =
                texts.filter_map(|text| text.strip_prefix(&self.name)?.trim().parse().ok());
            for number in numbers.collect::<Vec<u64>>() {
                let last = self.received.insert(number % KEYS, number);
                if last != number.checked_sub(KEYS) {
                    return Err(format!("record {number} came after {last:?}").into());
                }
            }
            batch.ack();
        }
        Ok(())
    }
}
