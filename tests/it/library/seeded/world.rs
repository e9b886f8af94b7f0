//! One seed's run.

use std::time::{Duration, Instant};

use fanlog::sim::{
    Continuation, EarlyRepeat, Fault, Interruption, Simulator, SimulatorBuilder, Takeover,
};
use fanlog::{Consumer, ErrorKind, Host, Mode, ShardState};
use fastrand::Rng;
use futures_util::future::join_all;

use super::model::{Reader, Truth};
use crate::library::rig::{Rig, SUBSCRIBE, aggregate, soon};

const STEPS: usize = 120;
const WINDOW: Duration = Duration::from_millis(25);
/// With nothing acknowledged in this long, the run is stuck.
const PATIENCE: Duration = Duration::from_secs(90);
const ERRORS: [&str; 8] = [
    "ResourceInUseException",
    "LimitExceededException",
    "InternalFailureException",
    "KMSThrottlingException",
    "KMSDisabledException",
    "AccessDeniedException",
    "ExpiredTokenException",
    "InvalidArgumentException",
];

struct World {
    rng: Rng,
    rig: Rig,
    /// Set if there are several streams, with this one's name there.
    host: Option<(Host, String)>,
    truth: Truth,
    readers: Vec<Reader>,
    /// Some numbers are put out of order. A position does not name one place among those.
    disorder: bool,
    /// Read records soon leave the log, so a cursor that goes back has to refetch them.
    trims: bool,
    texts: u64,
}

pub fn run(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let disorder = rng.u8(..4) == 0;
    // On one thread no heartbeat can come between two records that are put out of order.
    let mut runtime = match disorder {
        true => tokio::runtime::Builder::new_current_thread(),
        false => tokio::runtime::Builder::new_multi_thread(),
    };
    runtime.worker_threads(2).enable_all().build().unwrap().block_on(async {
        // In Kinesis they all have one name, and the same shard ids.
        let streams = rng.choice([1, 1, 2, 3]).unwrap();
        let host = Host::builder().max_memory(64 << 20).max_disk(256 << 20).build().unwrap();
        let live = |number: u64| {
            let host = (streams > 1).then(|| (host.clone(), format!("stream-{number}")));
            let mut rng = rng.fork();
            async move {
                let rig = Rig::on(any_kinesis(&mut rng), rng.usize(1..=3)).await;
                let reader = |i| Reader::new(format!("reader-{i}"), i == 0 && !disorder);
                let readers = (0..rng.usize(2..=3)).map(reader).collect();
                let (trims, truth) = (!disorder && rng.bool(), Truth::default());
                let texts = number * 1_000_000;
                World { rng, rig, host, truth, readers, disorder, trims, texts }.live().await;
            }
        };
        join_all((0..streams).map(live)).await;
    });
}

fn any_kinesis(rng: &mut Rng) -> SimulatorBuilder {
    Simulator::builder()
        .takeover_window(WINDOW)
        .consumer_activation(WINDOW * rng.u32(..2))
        .heartbeat(WINDOW * rng.u32(1..5))
        .heartbeat_at_once(rng.bool())
        .subscription_life(WINDOW * rng.u32(6..40))
        .continuation(
            rng.choice([Continuation::AtLastRecord, Continuation::PastLastRecord]).unwrap(),
        )
        .early_repeat(rng.choice([EarlyRepeat::Refused, EarlyRepeat::FailBoth]).unwrap())
        .takeover(rng.choice([Takeover::Exception, Takeover::End]).unwrap())
        .reopen_at_once(rng.bool())
        .end_with_records(rng.bool())
        .event_records(rng.choice([1, 3, 1000]).unwrap())
        .empty_replies(rng.u32(..4) / 3)
        .page_size(rng.choice([3, 1000]).unwrap())
        .streams_per_connection(rng.choice([2, 5]).unwrap())
        .sequence_digits(rng.choice([1, 56, 129]).unwrap())
        .exponent_timestamps(rng.bool())
        .http2(rng.u8(..8) > 0)
}

impl World {
    async fn live(mut self) {
        let mut consumer = self.start().await;
        for _ in 0..STEPS {
            match self.rng.u8(..100) {
                0..35 => self.put(),
                35..39 => self.reshard(),
                39..51 => self.cause_trouble(&consumer).await,
                51..53 => consumer = self.restart(consumer).await,
                53..58 => {
                    let (shard, index) = (self.open_shard(), self.rng.usize(..self.readers.len()));
                    let reader = &mut self.readers[index];
                    reader.close();
                    reader.rewind(&shard, &mut self.rng);
                    reader.open(&consumer, &mut self.rng).await;
                }
                58..70 => tokio::time::sleep(WINDOW * self.rng.u32(1..4)).await,
                _ => self.read(&consumer).await,
            }
        }
        self.rig.sim.clear_faults();
        self.rig.stream.freeze_listing(false);
        self.drain(&consumer).await;
        // A repeat of a shard's last record shows only before a later one.
        for shard in self.rig.stream.open_shards() {
            let stored = self.rig.stream.put_to(&shard, None, "last").unwrap();
            self.truth.note(&stored, None, vec!["last".into()]);
        }
        self.drain(&consumer).await;

        let (status, open) = (consumer.status(), self.rig.stream.open_shards());
        assert!(status.gaps.is_empty(), "{status:#?}");
        assert!(self.trims || status.log.records == self.truth.records, "{status:#?}");
        for shard in &status.shards {
            assert_eq!(shard.state == ShardState::Ended, !open.contains(&shard.shard_id));
        }
        consumer.shutdown().await.unwrap();
    }

    async fn start(&mut self) -> Consumer {
        let builder = match &self.host {
            Some((host, name)) => (Consumer::builder("s", self.rig.dir.path()).name(name))
                .aws_config(&self.rig.sim.sdk_config())
                .host(host),
            None => self.rig.builder(),
        };
        let builder = (builder.takeover_window(WINDOW))
            .mode(if self.rng.u8(..5) == 0 { Mode::Polling } else { Mode::FanOut })
            .renew_after(WINDOW * self.rng.u32(2..12))
            .silence_timeout(Duration::from_secs(1))
            .list_shards_every(WINDOW * self.rng.choice([8, 10_000]).unwrap());
        let builder = if self.trims { builder.max_age(WINDOW) } else { builder };
        let began = Instant::now();
        let consumer = soon(async {
            loop {
                use ErrorKind::{AccessDenied, Credentials, InvalidInput, Unavailable};
                match builder.clone().start().await.map_err(|error| (error.kind(), error)) {
                    Ok(consumer) => break consumer,
                    // Lost directories leave their consumers, which their owner then removes.
                    Err((_, error)) if error.to_string().contains("fanlog deregister") => {
                        let stream = &self.rig.stream;
                        stream.consumers().iter().for_each(|name| _ = stream.deregister(name));
                    }
                    // A fault that is still armed can fail a start.
                    Err((AccessDenied | Credentials | InvalidInput | Unavailable, _))
                        if began.elapsed() < Duration::from_secs(100) => {}
                    Err((_, error)) => panic!("{error}"),
                }
            }
        });
        let consumer = consumer.await;
        // The first can start far ahead, and age would then delete what a cursor yet to be made is owed.
        for reader in self.readers.iter_mut().rev() {
            reader.open(&consumer, &mut self.rng).await;
        }
        consumer
    }

    async fn restart(&mut self, consumer: Consumer) -> Consumer {
        self.readers.iter_mut().for_each(Reader::close);
        if self.rng.bool() {
            consumer.shutdown().await.unwrap();
        }
        drop(consumer);
        for _ in 0..self.rng.u8(..3) {
            self.put();
            self.reshard();
        }
        if self.rng.u8(..4) == 0 {
            self.rig.lose_directory();
            self.readers.iter_mut().for_each(Reader::lose_directory);
        }
        self.start().await
    }

    fn open_shard(&mut self) -> String {
        self.rng.choice(self.rig.stream.open_shards()).unwrap()
    }

    fn text(&mut self) -> String {
        self.texts += 1;
        self.texts.to_string()
    }

    fn put(&mut self) {
        let stream = self.rig.stream.clone();
        for _ in 0..self.rng.u8(1..5) {
            let key = format!("key-{}", self.rng.u8(..12));
            match self.rng.u8(..8) {
                0 | 1 => {
                    let texts: Vec<_> = (0..self.rng.u8(1..9)).map(|_| self.text()).collect();
                    let data = aggregate(texts.iter().map(|text| (&key, text)));
                    self.truth.note(&stream.put(&key, data).unwrap(), Some(&key), texts);
                }
                2 if self.disorder => {
                    let shard = self.open_shard();
                    let numbers = [(); 2].map(|()| stream.reserve_sequence_number(&shard).unwrap());
                    for number in numbers.iter().rev() {
                        let text = self.text();
                        let stored = stream.put_numbered(&shard, number, None, text.clone());
                        self.truth.note(&stored.unwrap(), None, vec![text]);
                    }
                }
                _ => {
                    let text = self.text();
                    self.truth.note(
                        &stream.put(&key, text.clone()).unwrap(),
                        Some(&key),
                        vec![text],
                    );
                }
            }
        }
    }

    fn reshard(&mut self) {
        let (stream, open) = (&self.rig.stream, self.rig.stream.open_shards());
        let at = self.rng.usize(..open.len());
        match self.rng.u8(..5) {
            0 => stream.update_shard_count(self.rng.usize(1..=4)).unwrap(),
            1 | 2 if at > 0 => drop(stream.merge(&open[at - 1], &open[at]).unwrap()),
            _ if open.len() < 5 => drop(stream.split(&open[at]).unwrap()),
            _ => {}
        }
    }

    async fn cause_trouble(&mut self, consumer: &Consumer) {
        let shard = self.open_shard();
        let (rng, Rig { sim, stream, .. }) = (&mut self.rng, &self.rig);
        let error = rng.choice(ERRORS).unwrap();
        let on_shard =
            rng.choice([SUBSCRIBE, SUBSCRIBE, "GetRecords", "GetShardIterator"]).unwrap();
        let on_stream = ["ListShards", "DescribeStreamSummary", "DescribeStreamConsumer"];
        match rng.u8(..20) {
            0..3 => sim.inject(Fault::error(error).operation(on_shard).times(rng.usize(1..4))),
            3 => sim.inject(Fault::error("ResourceNotFoundException").operation(on_shard).times(1)),
            4 => sim.inject(Fault::error(error).operation(rng.choice(on_stream).unwrap()).times(1)),
            5 => sim.inject(Fault::delay(WINDOW * rng.u32(1..6)).times(3)),
            6 => sim.inject(Fault::hang().operation(on_shard).times(1)),
            7 => sim.go_away(),
            8 => sim.drop_connections(),
            9 => {
                sim.set_outage(true);
                tokio::time::sleep(WINDOW * rng.u32(1..6)).await;
                sim.set_outage(false);
            }
            10 => stream.hide_children(rng.bool()),
            11 => stream.freeze_listing(rng.bool()),
            12 if consumer.status().consumer_arn.is_some() => {
                stream.consumers().iter().for_each(|name| _ = stream.deregister(name));
            }
            _ => {
                use Interruption::*;
                let all = [
                    Exception(error.into()),
                    Reset,
                    End,
                    CutFrame,
                    BadChecksum,
                    UnknownEvent,
                    Silence,
                ];
                stream.interrupt(&shard, rng.choice(all).unwrap());
            }
        }
    }

    async fn read(&mut self, consumer: &Consumer) {
        for reader in &mut self.readers {
            for _ in 0..self.rng.u8(..30) {
                let received = reader.receive(consumer, &self.truth).await;
                reader.settle_some(&mut self.rng);
                if !received {
                    break;
                }
            }
        }
    }

    async fn drain(&mut self, consumer: &Consumer) {
        let (mut acked, mut moved) = (0, Instant::now());
        while let Some(late) = self.readers.iter().find(|reader| !reader.has_all(&self.truth)) {
            let now_acked = self.readers.iter().map(Reader::acked_in_all).sum();
            if std::mem::replace(&mut acked, now_acked) < now_acked {
                moved = Instant::now();
            }
            let is_stalled = moved.elapsed() > PATIENCE;
            assert!(!is_stalled, "{}: {:#?}", late.summary(&self.truth), consumer.status());
            self.read(consumer).await;
            tokio::time::sleep(WINDOW / 2).await;
        }
    }
}
