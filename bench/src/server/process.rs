//! The simulator's process.

use std::ops::Range;
use std::time::{Duration, Instant};

use fanlog::sim::{Fault, SimStream, Simulator};

use super::{BRIEF_LIFE, BRIEF_TAKEOVER, Order, Sent, Served, Settings, delay};
use crate::clock::Usage;
use crate::load::{KEYS, Load, key_of};
use crate::outcome::Outcome;
use crate::{aggregate, child, clock, figures};

pub fn serve() -> Outcome {
    let settings: Settings = child::listen()?;
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let mut builder = Simulator::builder().tls(true).max_stream_bytes(u64::MAX);
    if settings.brief_subscriptions {
        builder = builder.subscription_life(BRIEF_LIFE).takeover_window(BRIEF_TAKEOVER);
    }
    if settings.wide_connections {
        builder = builder.streams_per_connection(100);
    }
    let kinesis = runtime.block_on(builder.consumer_activation(Duration::ZERO).start())?;
    if !settings.poll_time.is_zero() {
        kinesis.inject(Fault::delay(settings.poll_time).operation("GetRecords"));
    }
    let mut address = kinesis.endpoint_url().trim_start_matches("https://").parse()?;
    if !settings.round_trip.is_zero() {
        address = delay::relay(address, settings.round_trip / 2)?;
    }
    child::reply(Ok((format!("https://{address}"), kinesis.ca_pem())))?;

    let mut streams = Vec::new();
    let mut turn = (Instant::now(), Usage::now());
    loop {
        match child::listen()? {
            Order::Create(load) => {
                child::reply(create(&kinesis, load).map(|created| streams = created))
            }
            Order::Put(load, numbers) => child::reply(put(&streams, load, numbers)),
            Order::Send(load) => child::reply(send(&streams, load)),
            Order::EndTurn => {
                let (since, usage) = turn;
                let cpu = (Usage::now() - usage).cpu;
                for stream in &streams {
                    stream.consumers().iter().for_each(|name| _ = stream.deregister(name));
                }
                let calls = kinesis
                    .calls()
                    .into_iter()
                    .filter(|call| call.at() >= since && call.operation() == "SubscribeToShard");
                let subscriptions = calls.filter(|call| call.error().is_none()).count();
                turn = (Instant::now(), Usage::now());
                child::reply(Ok(Served { cpu, subscriptions }))
            }
        }?;
    }
}

fn create(kinesis: &Simulator, load: Load) -> Outcome<Vec<SimStream>> {
    let create = |name: String| {
        kinesis.delete_stream(&name);
        kinesis.create_stream(&name, (load.shards / load.streams) as usize)
    };
    let streams = super::streams(load).map(create).collect::<Result<Vec<_>, _>>()?;
    put(&streams, load, 0..load.backlog).map(|()| streams)
}

fn put(streams: &[SimStream], load: Load, numbers: Range<u64>) -> Outcome {
    let record = |number| load.record(number, Duration::ZERO);
    let inner_key = |it| aggregate::key_within(&key_of(it), it % load.shards, load.shards);
    let keys: Vec<_> = (0..KEYS).filter(|_| load.aggregated.is_some()).map(inner_key).collect();
    for run in load.runs(numbers, load.aggregated.unwrap_or(1)) {
        let data = match load.aggregated {
            Some(_) => {
                aggregate::pack(run.iter().map(|&it| (&keys[(it % KEYS) as usize], record(it))))
            }
            None => record(run[0]),
        };
        streams[load.stream_of(run[0])].put_to(
            &load.shard_of(run[0]),
            Some(&key_of(run[0])),
            data,
        )?;
    }
    Ok(())
}

fn send(streams: &[SimStream], load: Load) -> Outcome<Sent> {
    let subscriptions = || streams.iter().map(|it| it.subscriptions().len() as u64).sum::<u64>();
    let subscribed = || Ok((subscriptions() >= load.shards).then_some(()));
    child::wait_for("a subscription to every shard", subscribed)?;
    let (start, mut delays) = (Usage::now(), Vec::new());
    for (numbers, intended) in load.schedule(start.wall) {
        let is_timed = numbers[0] >= load.timed_from();
        if is_timed && delays.is_empty() {
            child::reply(Ok(()))?;
        }
        let (stream, shard) = (&streams[load.stream_of(numbers[0])], load.shard_of(numbers[0]));
        let record = |number| (key_of(number), load.record(number, intended));
        let records: Vec<_> = numbers.into_iter().map(record).collect();
        clock::sleep_until(intended);
        for (key, data) in records {
            stream.put_to(&shard, Some(&key), data)?;
        }
        delays.extend(is_timed.then(|| clock::now().saturating_sub(intended)));
    }
    let busy = (Usage::now() - start).busy();
    Ok(Sent { busy, p99_delay: figures::percentile(&mut delays, 990) })
}
