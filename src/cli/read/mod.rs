//! `fanlog read`: prints records from the log, and moves no cursor.

mod before;
mod raw;

use std::io::IsTerminal;
use std::ops::ControlFlow;

use fanlog_storage::{SequenceNumber, ShardId, Timestamp};
use http::Method;
use raw::{Delimiter, Raw};
use serde::Deserialize;

use super::Location;
use super::lines::{each_run, sift};
use super::output::Stdout;
use crate::config::values::{self, Since, Time};
use crate::outcome::Outcome;
use crate::processor::OnExhausted;
use crate::server::wire::{self, Read};
use crate::settings::values::Choice;
use crate::tools::client::{self, Client, Purpose};
use crate::{Aggregates, Decode, Filter};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Prints one shard after another, parents before children. While `fanlog run` is running, what the log \
lacks is read from the fleet's other workers, or from Kinesis.

Examples:
  fanlog read --data-dir ./orders --since '10m ago' --key user-7
  fanlog read --data-dir ./orders --since 2026-03-01T02:09:50Z --until 2026-03-01T02:10:10Z
  fanlog read --data-dir ./orders --shard 3 --from-sequence 4968147139 --limit 5
  fanlog read --data-dir ./orders --shard 3 --sequence 4968147139 --before 20
  fanlog read --data-dir ./orders --shard 3 --sequence 4968147139 --raw --delimiter none > record
  fanlog read --data-dir ./orders --filter '{\"data\":{\"type\":[\"refund\"]}}'
  fanlog read --data-dir ./orders --since now --follow --raw"
)]
pub(super) struct Args {
    #[command(flatten)]
    location: Location,
    /// Only this shard, by its id or its number
    #[arg(long, value_parser = values::shard)]
    shard: Option<ShardId>,
    /// Only records with this partition key
    #[arg(long, allow_hyphen_values = true)]
    key: Option<String>,
    /// Start at this sequence number, or the next above it
    #[arg(long, value_name = "NUMBER", requires = "shard", group = "record")]
    from_sequence: Option<SequenceNumber>,
    /// Only the record with this sequence number, or the records of that aggregate
    #[arg(long, value_name = "NUMBER", requires = "shard", group = "record")]
    #[arg(conflicts_with_all = ["from_sequence", "follow"])]
    sequence: Option<SequenceNumber>,
    /// Start this many records before that one
    #[arg(long, value_name = "N", requires = "record")]
    before: Option<u32>,
    /// Only records that arrived at this time or later; also oldest, trim-horizon or latest
    #[arg(long, value_name = "TIME")]
    since: Option<Since>,
    /// Only records that arrived before this time
    #[arg(long, value_name = "TIME", conflicts_with = "follow")]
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
    /// Print JSON lines, which is the default
    #[arg(long)]
    json: bool,
    /// Print only each record's data: exactly, or on a terminal with control characters spelled out
    #[arg(long, conflicts_with_all = ["json", "base64"])]
    raw: bool,
    /// What follows each raw record: newline (the default), nul or none
    #[arg(long, value_name = "WHAT", requires = "raw")]
    delimiter: Option<Choice<Delimiter>>,
    /// What to do with KPL aggregates: expand, expand-in-range or raw
    #[arg(long, value_name = "HOW", default_value = "expand")]
    aggregates: Choice<Aggregates>,
    #[command(flatten)]
    decoding: Decoding,
}

#[derive(Debug, clap::Args)]
pub(super) struct Decoding {
    /// Only records that this Lambda filter pattern admits, or any of up to ten
    #[arg(long = "filter", value_name = "PATTERN")]
    pub filters: Vec<Filter>,
    /// Decode each record's data: gzip, or cloudwatch-logs for a record for each log event
    #[arg(long, value_name = "FORMAT")]
    pub decode: Option<Choice<Decode>>,
    /// What to do at a record that does not decode: stop (the default), or skip with a warning
    #[arg(long, value_name = "HOW", requires = "decode")]
    pub on_exhausted: Option<Choice<OnExhausted>>,
}

pub(super) async fn run(args: Args) -> Outcome {
    let since = args.since.and_then(|since| since.0);
    if since.zip(args.until).is_some_and(|(since, until)| since.0 >= until.0) {
        return Err("--since must be earlier than --until".into());
    }
    let sent = |time: Time| wire::Time(Timestamp::from(time.0).into());
    let from = args.from_sequence.or(args.sequence.clone());
    let mut request = Read {
        shard_id: args.shard.as_ref().map(ToString::to_string),
        partition_key: args.key,
        from_sequence_number: from.as_ref().map(ToString::to_string),
        since: since.map(sent),
        until: args.until.map(sent),
        limit: args.limit,
        follow: args.follow,
        base64: args.base64 || args.raw,
        aggregates: args.aggregates.0,
        decode: args.decoding.decode.map(|choice| choice.0),
        on_exhausted: args.decoding.on_exhausted.map(|choice| choice.0),
        filters: args.decoding.filters,
    };
    let raw = args.raw.then(|| match std::io::stdout().is_terminal() {
        true => Raw::Escaped,
        false => Raw::Exact(args.delimiter.map(|choice| choice.0).unwrap_or_default()),
    });
    let mut view = View { raw, only: args.sequence, has_shown: false, is_past: false };
    let instance = args.location.instance()?;
    if let Some(shard) = &args.shard {
        let shards = client::status(&instance).await?.shards;
        values::known_shard(shard, shards.iter().map(|it| it.shard_id.as_str()))?;
    }
    if let Some((count, number)) = args.before.zip(from) {
        let start = before::start(&instance, &request, &number, count).await?;
        request.from_sequence_number = Some(start.unwrap_or(number).to_string());
    }
    Client::with(&instance, Purpose::Look, async |client| copy(client, &request, &mut view).await)
        .await?;
    match view.only {
        Some(number) if !view.has_shown && request.limit != Some(0) => {
            let remedy = "--from-sequence shows those after it";
            Err(format!("the log has no such record as {number} in that shard; {remedy}").into())
        }
        _ => Ok(()),
    }
}

async fn copy(client: &mut Client, request: &Read, view: &mut View) -> Outcome {
    let (response, stdout) =
        (client.send(Method::POST, "read", Some(request)).await?, Stdout::new()?);
    each_run(response, async |lines| {
        let mut records = Vec::new();
        let sifted = sift(lines, &mut records);
        stdout.write(view.show(records)?).await?;
        if view.is_past { Ok(ControlFlow::Break(())) } else { sifted.map(ControlFlow::Continue) }
    })
    .await
}

/// What is printed of the lines that the server sends.
struct View {
    raw: Option<Raw>,
    /// The number of the last records to print.
    only: Option<SequenceNumber>,
    has_shown: bool,
    is_past: bool,
}

impl View {
    fn show(&mut self, lines: Vec<u8>) -> Outcome<Vec<u8>> {
        #[derive(Deserialize)]
        struct Line<'a> {
            sequence_number: &'a str,
            #[serde(default)]
            data_base64: &'a str,
        }

        if self.raw.is_none() && self.only.is_none() {
            return Ok(lines);
        }
        let mut out = Vec::new();
        for line in lines.split_inclusive(|&byte| byte == b'\n') {
            let Line { sequence_number, data_base64 } = serde_json::from_slice(line)?;
            if let Some(only) = &self.only {
                let number: SequenceNumber = sequence_number.parse()?;
                self.is_past = number != *only && (self.has_shown || number > *only);
                if self.is_past {
                    break;
                }
                self.has_shown |= number == *only;
            }
            match self.raw {
                Some(raw) => {
                    raw.write(&base64_simd::STANDARD.decode_to_vec(data_base64)?, &mut out)?
                }
                None => out.extend_from_slice(line),
            }
        }
        Ok(out)
    }
}
