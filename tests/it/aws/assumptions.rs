//! Measuring what fanlog and its simulator only assume about Kinesis. Nothing here judges a result.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use aws_config::SdkConfig;
use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::error::ProvideErrorMetadata;
use aws_sdk_kinesis::operation::subscribe_to_shard::SubscribeToShardOutput as Subscription;
use aws_sdk_kinesis::types::builders::StartingPositionBuilder as Start;
use aws_sdk_kinesis::types::{Shard, ShardIteratorType, StartingPosition, SubscribeToShardEvent};
use futures_util::future::{Either, try_join_all};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{interval, sleep, timeout};
use tokio_rustls::client::TlsStream;

use super::Outcome;

/// Longer than any rule about subscribing again that is known.
const REST: Duration = Duration::from_secs(6);
const PATIENCE: Duration = Duration::from_secs(60);

/// Gives a line for each assumption. `consumer` must be active, and used by nobody else.
pub async fn report(config: &SdkConfig, stream: &str, consumer: &str) -> Outcome<Vec<String>> {
    let client = Client::new(config);
    let shards = client.list_shards().stream_name(stream).send().await?.shards.unwrap_or_default();
    let is_open = |it: &Shard| {
        it.sequence_number_range().is_some_and(|it| it.ending_sequence_number().is_none())
    };
    let shard = shards.into_iter().find(is_open).ok_or("the stream has no open shard")?;
    let probe = Probe { client, stream, consumer, shard };
    let line = |what, found: Outcome<String>| {
        format!("{what}: {}", found.unwrap_or_else(|error| format!("not measured ({error})")))
    };
    Ok(vec![
        line("streams a connection (assumed 5)", streams_a_connection(config).await),
        line("heartbeat (assumed 5 s)", probe.heartbeat().await),
        line("after a close (assumed refused for 5 s)", probe.after_a_close().await),
        line("an expired position (assumed the oldest record)", probe.expired().await),
        line("a busy shard (assumed 5 to 20 pushes a second)", probe.busy().await),
        line("the cipher (assumed AES-128-GCM)", cipher(config).await),
    ])
}

async fn streams_a_connection(config: &SdkConfig) -> Outcome<String> {
    async fn ask(io: impl AsyncRead + AsyncWrite + Unpin) -> Outcome<String> {
        let (_sender, mut connection) = h2::client::handshake(io).await?;
        let mut pings = connection.ping_pong().ok_or("no ping")?;
        // The server's settings come before its answer.
        tokio::select! {
            pong = timeout(PATIENCE, pings.ping(h2::Ping::opaque())) => { pong??; }
            closed = &mut connection => closed.map_err(Box::from).and(Outcome::Err("it was closed".into()))?,
        }
        Ok(connection.max_concurrent_send_streams().to_string())
    }

    match connect(config).await? {
        Either::Left(plain) => ask(plain).await,
        Either::Right(encrypted) => ask(encrypted).await,
    }
}

async fn cipher(config: &SdkConfig) -> Outcome<String> {
    let Either::Right(encrypted) = connect(config).await? else { return Ok("none".into()) };
    let suite = encrypted.get_ref().1.negotiated_cipher_suite().ok_or("no cipher was agreed")?;
    Ok(format!("{:?}", suite.suite()))
}

async fn connect(config: &SdkConfig) -> Outcome<Either<TcpStream, TlsStream<TcpStream>>> {
    let usual = format!("https://kinesis.{}.amazonaws.com", config.region().ok_or("no region")?);
    let url: http::Uri = config.endpoint_url().unwrap_or(&usual).parse()?;
    let host = url.host().ok_or("the endpoint has no host")?;
    let socket = TcpStream::connect((host, url.port_u16().unwrap_or(443))).await?;
    if url.scheme_str() == Some("http") {
        return Ok(Either::Left(socket));
    }
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let tls = rustls::ClientConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    );
    let mut tls = tls
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    tls.alpn_protocols = vec![b"h2".into()];
    let tls = tokio_rustls::TlsConnector::from(Arc::new(tls));
    Ok(Either::Right(tls.connect(host.to_owned().try_into()?, socket).await?))
}

struct Probe<'a> {
    client: Client,
    stream: &'a str,
    consumer: &'a str,
    shard: Shard,
}

fn start(kind: ShardIteratorType) -> Start {
    StartingPosition::builder().r#type(kind)
}

fn name_of(error: &impl ProvideErrorMetadata) -> String {
    format!("{}: {}", error.code().unwrap_or("no answer"), error.message().unwrap_or_default())
}

async fn next(subscription: &mut Subscription) -> Outcome<SubscribeToShardEvent> {
    let event = timeout(PATIENCE, subscription.event_stream.recv()).await?;
    let event = event.map_err(|error| format!("in mid-stream, {}", name_of(&error)))?;
    let event = event.ok_or("the subscription ended")?;
    Ok(event.as_subscribe_to_shard_event().or(Err("an unknown event"))?.clone())
}

impl Probe<'_> {
    /// With its first event.
    async fn subscribe(&self, start: Start) -> Outcome<(Subscription, SubscribeToShardEvent)> {
        let request = self.client.subscribe_to_shard().consumer_arn(self.consumer);
        let request = request.shard_id(self.shard.shard_id()).starting_position(start.build()?);
        let mut subscription = request.send().await.map_err(|error| name_of(&error))?;
        let first = next(&mut subscription).await?;
        Ok((subscription, first))
    }

    async fn heartbeat(&self) -> Outcome<String> {
        sleep(REST).await;
        let began = Instant::now();
        let (mut subscription, _) = self.subscribe(start(ShardIteratorType::Latest)).await?;
        let (first, mut last, mut waits) = (began.elapsed(), Instant::now(), Vec::new());
        while waits.len() < 3 && began.elapsed() < PATIENCE {
            let is_empty = next(&mut subscription).await?.records().is_empty();
            let wait = std::mem::replace(&mut last, Instant::now()).elapsed();
            waits.extend(is_empty.then_some(wait));
        }
        waits.sort();
        let median = waits.get(waits.len() / 2).ok_or("the shard was never idle")?;
        Ok(format!("{:.1} s, and the first event after {first:.1?}", median.as_secs_f64()))
    }

    async fn after_a_close(&self) -> Outcome<String> {
        sleep(REST).await;
        let (began, latest) = (Instant::now(), start(ShardIteratorType::Latest));
        drop(self.subscribe(latest.clone()).await?);
        let mut refusal = None;
        while began.elapsed() < PATIENCE {
            // Kinesis takes one call a second for a shard.
            sleep(Duration::from_millis(1100)).await;
            let after = began.elapsed().as_secs_f64();
            match self.subscribe(latest.clone()).await {
                Err(error) => refusal = Some(format!("refused at {after:.1} s with {error}; ")),
                Ok(_) => {
                    return Ok(format!("{}accepted at {after:.1} s", refusal.unwrap_or_default()));
                }
            }
        }
        Err(refusal.unwrap_or_default().into())
    }

    /// Puts about 200 records a second into the shard, each with the time at which it was sent.
    async fn busy(&self) -> Outcome<String> {
        const PRODUCERS: usize = 10;
        const EACH: usize = 60;
        sleep(REST).await;
        let (mut subscription, _) = self.subscribe(start(ShardIteratorType::Latest)).await?;
        let hash_key = self.shard.hash_key_range().ok_or("no range")?.starting_hash_key();
        let began = Instant::now();
        let produce = async |_| {
            let mut ticks = interval(Duration::from_millis(50));
            for _ in 0..EACH {
                ticks.tick().await;
                let request = self.client.put_record().stream_name(self.stream);
                let request = request.partition_key("probe").explicit_hash_key(hash_key);
                let data = format!("probe {}", began.elapsed().as_micros());
                request.data(data.into_bytes().into()).send().await.map_err(|it| name_of(&it))?;
            }
            Outcome::Ok(())
        };
        let receive = async {
            let (mut pushes, mut delays) = (0, Vec::new());
            while delays.len() < PRODUCERS * EACH {
                let event = next(&mut subscription).await?;
                let sent = event.records().iter().filter_map(|record| {
                    str::from_utf8(record.data().as_ref())
                        .ok()?
                        .strip_prefix("probe ")?
                        .parse()
                        .ok()
                });
                delays.extend(sent.map(|micros| began.elapsed() - Duration::from_micros(micros)));
                pushes += usize::from(!event.records().is_empty());
            }
            Outcome::Ok((pushes, delays))
        };
        let producing = try_join_all((0..PRODUCERS).map(produce));
        let (_, (pushes, mut delays)) = tokio::try_join!(producing, receive)?;
        delays.sort();
        let rate = |count: usize| count as f64 / began.elapsed().as_secs_f64();
        let [median, p99] = [50, 99].map(|percent| delays[delays.len() * percent / 100]);
        Ok(format!(
            "{:.1} pushes a second for {:.0} records; from put to push {median:.1?}, p99 {p99:.1?}",
            rate(pushes),
            rate(delays.len())
        ))
    }

    /// A shard's first number has expired if the shard is older than the retention.
    async fn expired(&self) -> Outcome<String> {
        let summary = self.client.describe_stream_summary().stream_name(self.stream).send().await?;
        let summary = summary.stream_description_summary.ok_or("no summary")?;
        let age =
            SystemTime::try_from(summary.stream_creation_timestamp)?.elapsed()?.as_secs() / 3600;
        if age <= summary.retention_period_hours.try_into()? {
            return Err("the stream is younger than its retention".into());
        }
        let number =
            self.shard.sequence_number_range().ok_or("no range")?.starting_sequence_number();
        let given = std::env::var("FANLOG_AWS_EXPIRED").ok();
        let number = given.as_deref().unwrap_or(number);

        sleep(REST).await;
        let from = start(ShardIteratorType::AtSequenceNumber).sequence_number(number);
        let pushed =
            self.subscribe(from).await.map(|(_, it)| (it.records.len(), it.millis_behind_latest));
        let polled = async {
            let request = self.client.get_shard_iterator().stream_name(self.stream);
            let request = request.shard_id(self.shard.shard_id()).starting_sequence_number(number);
            let request = request.shard_iterator_type(ShardIteratorType::AtSequenceNumber);
            let iterator = request.send().await.map_err(|error| name_of(&error))?.shard_iterator;
            let page = self.client.get_records().set_shard_iterator(iterator).send().await;
            let page = page.map_err(|error| name_of(&error))?;
            Outcome::Ok((page.records.len(), page.millis_behind_latest.unwrap_or_default()))
        };
        let [pushed, polled] = [pushed, polled.await].map(|result| match result {
            Ok((records, lag)) => format!("{records} records, {:.1} h behind", lag as f64 / 3.6e6),
            Err(error) => error.to_string(),
        });
        Ok(format!(
            "in {} at {number}, subscribing gives {pushed}; polling gives {polled}",
            self.shard.shard_id()
        ))
    }
}

#[tokio::test]
async fn a_simulator_that_differs_from_each_assumption_is_reported_as_it_is() -> Outcome {
    use fanlog::sim::{Simulator, TrimmedStart};
    let day = Duration::from_secs(24 * 3600);
    let kinesis = Simulator::builder().streams_per_connection(7).heartbeat(Duration::from_secs(1));
    let kinesis = kinesis.takeover_window(Duration::from_secs(4)).stream_age(day * 3);
    let kinesis = kinesis.trimmed_start(TrimmedStart::InvalidArgument).start().await?;
    let (stream, config) = (kinesis.create_stream("old", 1)?, kinesis.sdk_config());
    stream.put("key", "expires")?;
    stream.age(day * 2);
    let request = Client::new(&config).register_stream_consumer().stream_arn(stream.arn());
    let consumer = request.consumer_name("probe").send().await?.consumer.ok_or("no consumer")?;

    let lines = report(&config, "old", consumer.consumer_arn()).await?;
    assert!(lines[0].ends_with(": 7") && !lines.concat().contains("not measured"), "{lines:#?}");
    assert!(
        lines[2].contains("ResourceInUseException") && lines[2].contains("accepted at"),
        "{lines:#?}"
    );
    assert_eq!(lines[3].matches("InvalidArgumentException").count(), 2, "{lines:#?}");
    assert!(lines[4].contains("from put to push") && lines[5].ends_with("none"), "{lines:#?}");
    Ok(())
}
