//! `fanlog sim`: serves a simulated Kinesis on loopback until stopped.

mod feed;

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use futures_util::future::OptionFuture;
use humantime::parse_duration;

use crate::outcome::Outcome;
use crate::sim::{
    Continuation, EarlyRepeat, SimStream, Simulator, SimulatorBuilder, Takeover, TrimmedStart,
};

#[derive(Debug, clap::Args)]
#[command(after_help = "Prints the variables that lead an AWS client to it.

Examples:
  fanlog sim --stream orders:4 --traffic 10
  fanlog sim --stream orders:4 --stdin --key-field customer < orders.jsonl
  fanlog sim --port 0 --stream orders --subscription-life 20s --quirk quiet-takeover")]
pub(super) struct Args {
    /// The port to listen on, at 127.0.0.1; 0 picks a free one
    #[arg(long, default_value_t = 4567)]
    port: u16,
    /// Create this stream, with one shard unless told; may be repeated
    #[arg(long = "stream", value_name = "NAME[:SHARDS]", value_parser = parse_stream)]
    streams: Vec<(String, usize)>,
    /// Put this many made-up orders and refunds a second into each stream
    #[arg(long, value_name = "N", requires = "streams", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    traffic: Option<u32>,
    /// Put each line of stdin into the first stream, as a record
    #[arg(long, requires = "streams")]
    stdin: bool,
    /// The field of each line's JSON that has its partition key [default: one key for all]
    #[arg(long, value_name = "NAME", requires = "stdin")]
    key_field: Option<String>,
    /// Serve TLS under a new certificate authority
    #[arg(long, requires = "ca_file")]
    tls: bool,
    /// Where to write the authority's certificate
    #[arg(long, value_name = "PATH", requires = "tls", value_parser = crate::settings::values::path())]
    ca_file: Option<PathBuf>,
    /// Speak HTTP/1.1 only
    #[arg(long)]
    no_http2: bool,
    /// How many requests one HTTP/2 connection carries at once
    #[arg(long, value_name = "N", default_value_t = 5)]
    streams_per_connection: u32,
    /// How long a subscription lasts
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = parse_duration)]
    subscription_life: Duration,
    /// The time between empty events on an idle subscription
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_duration)]
    heartbeat: Duration,
    /// How soon a consumer may subscribe to the same shard again
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_duration)]
    takeover_window: Duration,
    /// How long a new consumer stays CREATING
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = parse_duration)]
    consumer_activation: Duration,
    /// How long a shard iterator lasts
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = parse_duration)]
    iterator_life: Duration,
    /// Limit reading to 2 MiB/s for each shard and consumer
    #[arg(long)]
    throttle: bool,
    /// The most records in one event
    #[arg(long, value_name = "N", default_value_t = 1000)]
    event_records: usize,
    /// The most entries in one page of a listing
    #[arg(long, value_name = "N", default_value_t = 1000)]
    page_size: usize,
    /// The length of sequence numbers, up to 129
    #[arg(long, value_name = "N", default_value_t = 56)]
    sequence_digits: usize,
    /// The largest record that a new stream accepts, from 1024 to 10240
    #[arg(long, value_name = "KIB", default_value_t = 1024)]
    max_record_kib: usize,
    /// The memory that a stream may take before its oldest records are trimmed
    #[arg(long, value_name = "SIZE", default_value = "1GiB")]
    max_stream_bytes: ByteSize,
    /// Take the other reading where accounts of Kinesis disagree; may be repeated
    #[arg(long = "quirk", value_name = "QUIRK")]
    quirks: Vec<Quirk>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Quirk {
    /// A continuation number lies past its event's last record
    ContinuationPastLastRecord,
    /// An early repeat of SubscribeToShard is accepted, then both streams fail
    EarlyRepeatFailsBoth,
    /// A closed subscription can be reopened inside the takeover window
    ReopenAtOnce,
    /// A subscription that is taken over ends without an exception
    QuietTakeover,
    /// Starting at a trimmed sequence number is an error
    RefuseTrimmedStart,
}

pub(super) async fn run(args: Args, stop: impl Future<Output = ()>) -> Outcome {
    let simulator = builder(&args).start().await?;
    let create = |(name, shards): &(String, usize)| {
        let stream = simulator.create_stream(name, *shards);
        stream.map_err(|error| format!("cannot create stream {name}: {}", error.message()))
    };
    let streams: Vec<_> = args.streams.iter().map(create).collect::<Result<_, _>>()?;

    let mut exports = [
        export("AWS_ENDPOINT_URL", simulator.endpoint_url()),
        export("AWS_REGION", simulator.region()),
        export("AWS_DEFAULT_REGION", simulator.region()),
        export("AWS_ACCESS_KEY_ID", "simulator"),
        export("AWS_SECRET_ACCESS_KEY", "simulator"),
        export("AWS_EC2_METADATA_DISABLED", "true"),
    ]
    .concat();
    if let (Some(path), Some(pem)) = (&args.ca_file, simulator.ca_pem()) {
        // Absolute, as the lines may be pasted into a shell that is somewhere else.
        let path = std::path::absolute(path)?;
        let shown = path.to_str().ok_or("the path of --ca-file must be valid UTF-8")?;
        std::fs::write(&path, pem).map_err(|error| format!("cannot write {shown}: {error}"))?;
        exports += &export("AWS_CA_BUNDLE", shown);
    }
    // One write, so that a reader who takes the first line and leaves causes no error.
    std::io::stdout().write_all(exports.as_bytes())?;

    let result = tokio::select! {
        () = stop => Ok(()),
        Err(error) = put_records(args, &streams) => Err(error),
    };
    simulator.shutdown().await;
    result
}

async fn put_records(
    Args { traffic, stdin, key_field, .. }: Args,
    streams: &[SimStream],
) -> Outcome {
    let traffic = OptionFuture::from(traffic.map(|rate| feed::traffic(streams, rate)));
    let lines = OptionFuture::from(streams.first().filter(|_| stdin).cloned().map(|stream| {
        tokio::task::spawn_blocking(move || {
            feed::lines(std::io::stdin().lock(), &stream, key_field.as_deref())
        })
    }));
    let (traffic, lines) =
        (async { traffic.await.unwrap_or(Ok(())) }, async { lines.await.unwrap_or(Ok(Ok(())))? });
    tokio::try_join!(traffic, lines).map(drop)
}

fn builder(args: &Args) -> SimulatorBuilder {
    let builder = Simulator::builder()
        .port(args.port)
        .tls(args.tls)
        .http2(!args.no_http2)
        .streams_per_connection(args.streams_per_connection)
        .subscription_life(args.subscription_life)
        .heartbeat(args.heartbeat)
        .takeover_window(args.takeover_window)
        .consumer_activation(args.consumer_activation)
        .iterator_life(args.iterator_life)
        .throttle(args.throttle)
        .event_records(args.event_records)
        .page_size(args.page_size)
        .sequence_digits(args.sequence_digits)
        .max_record_kib(args.max_record_kib)
        .max_stream_bytes(args.max_stream_bytes.as_u64());
    args.quirks.iter().fold(builder, |builder, quirk| match quirk {
        Quirk::ContinuationPastLastRecord => builder.continuation(Continuation::PastLastRecord),
        Quirk::EarlyRepeatFailsBoth => builder.early_repeat(EarlyRepeat::FailBoth),
        Quirk::ReopenAtOnce => builder.reopen_at_once(true),
        Quirk::QuietTakeover => builder.takeover(Takeover::End),
        Quirk::RefuseTrimmedStart => builder.trimmed_start(TrimmedStart::InvalidArgument),
    })
}

fn parse_stream(text: &str) -> Result<(String, usize), String> {
    let (name, shards) = text.split_once(':').unwrap_or((text, "1"));
    let shards = shards.parse().map_err(|_| format!("{shards:?} is not a number of shards"))?;
    Ok((name.to_owned(), shards))
}

/// A line for a POSIX shell, quoted only where that is needed.
fn export(name: &str, value: &str) -> String {
    if value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./:".contains(&byte)) {
        format!("export {name}={value}\n")
    } else {
        format!("export {name}='{}'\n", value.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::export;

    #[test]
    fn exported_values_cannot_run_in_a_shell() {
        assert_eq!(export("A", "http://127.0.0.1:1"), "export A=http://127.0.0.1:1\n");
        assert_eq!(export("A", "/it's $(here)"), "export A='/it'\\''s $(here)'\n");
    }
}
