//! `fanlog read`: prints records from the log, and moves no cursor.

use bytes::BytesMut;
use fanlog_storage::{SequenceNumber, ShardId, Timestamp};
use http::Method;
use http_body_util::BodyExt;

use super::client::{Client, Lost, sift};
use super::output::Stdout;
use super::values::{self, Choice, Time};
use super::{DataDir, Outcome};
use crate::server::wire::{OnExhausted, Read};
use crate::{Aggregates, Decode};

#[derive(Debug, clap::Args)]
#[command(after_help = "Prints one shard after another, parents before children.

Examples:
  fanlog read --data-dir ./orders --since '10m ago' --key user-7
  fanlog read --data-dir ./orders --shard 3 --from-sequence 4968147139 --limit 5")]
pub(super) struct Args {
    #[command(flatten)]
    dir: DataDir,
    /// Only this shard, by its id or its number
    #[arg(long, value_parser = values::shard)]
    shard: Option<ShardId>,
    /// Only records with this partition key
    #[arg(long, allow_hyphen_values = true)]
    key: Option<String>,
    /// Start at this sequence number, or the next above it
    #[arg(long, value_name = "NUMBER", requires = "shard")]
    from_sequence: Option<SequenceNumber>,
    /// Only records that arrived at this time or later
    #[arg(long, value_name = "TIME")]
    since: Option<Time>,
    /// Only records that arrived before this time
    #[arg(long, value_name = "TIME")]
    until: Option<Time>,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Wait for new records, while `fanlog run` is running
    #[arg(long, short)]
    follow: bool,
    /// Print all data as base64, not only what is not UTF-8
    #[arg(long)]
    base64: bool,
    /// What to do with KPL aggregates: expand, expand-in-range or raw
    #[arg(long, value_name = "HOW", default_value = "expand")]
    aggregates: Choice<Aggregates>,
    #[command(flatten)]
    decoding: Decoding,
}

#[derive(Debug, clap::Args)]
pub(super) struct Decoding {
    /// Decode each record's data: gzip
    #[arg(long, value_name = "FORMAT")]
    pub decode: Option<Choice<Decode>>,
    /// What to do at a record that does not decode: stop (the default), or skip with a warning
    #[arg(long, value_name = "HOW", requires = "decode")]
    pub on_exhausted: Option<Choice<OnExhausted>>,
}

pub(super) async fn run(args: Args) -> Outcome {
    let millis = |time: Time| Timestamp::from(time.0).as_millis();
    let request = Read {
        shard: args.shard.map(|shard| shard.to_string()),
        key: args.key,
        from_sequence: args.from_sequence.map(|number| number.to_string()),
        since_ms: args.since.map(millis),
        until_ms: args.until.map(millis),
        limit: args.limit,
        follow: args.follow,
        base64: args.base64,
        aggregates: args.aggregates.0,
        decode: args.decoding.decode.map(|choice| choice.0),
        on_exhausted: args.decoding.on_exhausted.map(|choice| choice.0),
    };
    Client::with(&args.dir.data_dir, async |client| {
        let mut body = client.send(Method::POST, "read", Some(&request)).await?.into_body();
        let (stdout, mut pending) = (Stdout::new()?, BytesMut::new());
        while let Some(frame) = body.frame().await {
            let chunk = frame.or(Err(Lost))?.into_data().unwrap_or_default();
            let whole = memchr::memrchr(b'\n', &chunk).map(|last| pending.len() + last + 1);
            pending.extend_from_slice(&chunk);
            let mut records = Vec::new();
            let sifted = sift(&pending.split_to(whole.unwrap_or(0)), &mut records);
            stdout.write(records).await?;
            sifted?;
        }
        Ok(())
    })
    .await
}
