//! The simulator's process, which also puts the records.

use std::path::Path;
use std::time::Duration;

use fanlog::sim::{SimStream, Simulator};
use serde::{Deserialize, Serialize};

use crate::child::{self, Child};
use crate::{Outcome, clock, payload};

pub const STREAM: &str = "bench";
pub const KEYS: u64 = 1000;

/// The records of one turn.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Load {
    pub shards: usize,
    pub records: u64,
    pub size: usize,
    /// Records a second, sent whether or not earlier ones have arrived. `None` is a backlog.
    pub rate: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
enum Order {
    /// Makes the stream anew, with its backlog if it has one.
    Create(Load),
    /// Waits until every shard has a subscription, then sends at the load's rate.
    Send(Load),
    /// Deregisters every consumer, and tells the CPU time so far.
    EndTurn,
}

/// The parent's handle on the simulator.
#[derive(Debug)]
pub struct Server {
    child: Child,
    /// What an AWS SDK needs to reach it, and nothing else.
    pub environment: Vec<(&'static str, String)>,
}

impl Server {
    pub fn start(dir: &Path) -> Outcome<Self> {
        let mut child = Child::start("server", &[])?;
        let (endpoint, ca_pem): (String, String) = child.receive()?;
        let ca_file = dir.join("ca.pem");
        std::fs::write(&ca_file, ca_pem)?;
        let environment = vec![
            ("AWS_ENDPOINT_URL", endpoint),
            ("SSL_CERT_FILE", ca_file.to_string_lossy().into()),
            ("AWS_REGION", "us-east-1".into()),
            ("AWS_ACCESS_KEY_ID", "bench".into()),
            ("AWS_SECRET_ACCESS_KEY", "bench".into()),
            ("AWS_EC2_METADATA_DISABLED", "true".into()),
            ("AWS_CONFIG_FILE", "/dev/null".into()),
            ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null".into()),
        ];
        Ok(Self { child, environment })
    }

    pub fn create(&mut self, load: Load) -> Outcome {
        self.child.ask::<Duration>(&Order::Create(load)).map(drop)
    }

    pub fn send(&mut self, load: Load) -> Outcome {
        self.child.ask::<Duration>(&Order::Send(load)).map(drop)
    }

    /// Gives the CPU time that the simulator has used so far.
    pub fn end_turn(&mut self) -> Outcome<Duration> {
        self.child.ask(&Order::EndTurn)
    }
}

pub fn serve() -> Outcome {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let builder = Simulator::builder().tls(true).max_stream_bytes(u64::MAX);
    let kinesis = runtime.block_on(builder.consumer_activation(Duration::ZERO).start())?;
    child::reply(&(kinesis.endpoint(), kinesis.ca_pem()))?;
    while let Some(order) = child::listen()? {
        let stream = || kinesis.stream(STREAM).ok_or("there is no stream yet");
        match order {
            Order::Create(load) => {
                kinesis.delete_stream(STREAM);
                let stream = kinesis.create_stream(STREAM, load.shards)?;
                for number in (0..load.records).filter(|_| load.rate.is_none()) {
                    put(&stream, number, Duration::ZERO, load)?;
                }
            }
            Order::Send(load) => send(&stream()?, load)?,
            Order::EndTurn => {
                let stream = stream()?;
                stream.consumers().iter().for_each(|name| _ = stream.deregister(name));
            }
        }
        child::reply(&clock::cpu())?;
    }
    Ok(())
}

fn put(stream: &SimStream, number: u64, intended: Duration, load: Load) -> Outcome {
    stream.put(&format!("key-{}", number % KEYS), payload::make(number, intended, load.size))?;
    Ok(())
}

fn send(stream: &SimStream, load: Load) -> Outcome {
    let give_up = clock::now() + Duration::from_secs(60);
    while stream.subscriptions().len() < load.shards {
        if clock::now() > give_up {
            return Err("the peer did not subscribe to every shard".into());
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    let (start, rate) = (clock::now(), load.rate.ok_or("the load has no rate")?);
    for number in 0..load.records {
        let intended = start + Duration::from_secs_f64(number as f64 / rate as f64);
        std::thread::sleep(intended.saturating_sub(clock::now()));
        put(stream, number, intended, load)?;
    }
    Ok(())
}
