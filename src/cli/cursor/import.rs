//! `fanlog cursor import`: positions from a file or from KCL, into a directory that may be new.

use std::io::Read;
use std::path::{Path, PathBuf};

use clap::builder::BoolishValueParser;
use fanlog_storage::CursorName;
use serde::Serialize;

use super::seek::{Consent, first_rows};
use crate::cli::flags::{Aws, Flags};
use crate::cli::{Location, output};
use crate::config::file::read_text_from;
use crate::config::values::{Start, Time};
use crate::config::{Settings, credentials};
use crate::cursor::control::{Change, KclMark};
use crate::cursor::exists_already;
use crate::fleet::kcl::{self, Migration};
use crate::kinesis::StreamRef;
use crate::outcome::Outcome;
use crate::server::wire::{MAX_POSITIONS, Positions};
use crate::settings::values::TimeSpan;
use crate::tools::client::{self, Client, Purpose};
use crate::tools::instance::Instance;
use crate::tools::target::{self, held_stream};
use crate::tools::visit::Visit;
use crate::{
    ConsumerBuilder, ErrorKind, Mode, Position, SeekPlan, SeekTo, StartFrom, Status, daemon, text,
};

#[derive(Debug, clap::Args)]
#[command(after_help = "Creates the cursor if it is missing, and with --stream the directory too.

Examples:
  fanlog cursor import billing billing.json --data-dir ./orders
  fanlog cursor import billing --from-kcl billing-app --stream orders --data-dir ./orders")]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    location: Location,
    /// The cursor
    name: CursorName,
    /// What `fanlog cursor export` printed; - for stdin
    #[arg(required_unless_present = "from_kcl", conflicts_with = "kcl")]
    file: Option<PathBuf>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten, next_help_heading = "From KCL")]
    kcl: Kcl,
    #[command(flatten, next_help_heading = "For a new directory, or to reach AWS")]
    source: Source,
}

#[derive(Debug, clap::Args)]
#[group(id = "kcl")]
struct Kcl {
    /// Take the checkpoints from this lease table of KCL's, which is only read
    #[arg(long, value_name = "TABLE")]
    from_kcl: Option<String>,
    /// The time that the application was set to start at, if a lease still says AT_TIMESTAMP
    #[arg(long, value_name = "TIME")]
    at_timestamp: Option<Time>,
    /// Where a checkpoint has left Kinesis, go on with the oldest record that is still there
    #[arg(long)]
    accept_expired: bool,
    /// How long to watch whether leases are still being renewed [default: 5s]
    #[arg(long, value_name = "DURATION")]
    watch: Option<TimeSpan>,
}

#[derive(Debug, clap::Args)]
struct Source {
    /// Where a new directory starts: trim-horizon or a time [default: for KCL, just before the
    /// oldest record that it needs; else trim-horizon]
    #[arg(long, value_name = "WHERE")]
    from: Option<Start>,
    /// Keep the cursor in this lease table of fanlog's, for a fleet; it is created if it is missing
    #[arg(long, env = "FANLOG_LEASE_TABLE", value_name = "TABLE")]
    lease_table: Option<String>,
    /// The KMS key that a new lease table is encrypted with
    #[arg(long, env = "FANLOG_LEASE_KMS_KEY", value_name = "KEY")]
    lease_kms_key: Option<String>,
    /// Say that a new directory is on an encrypted volume, which a stream that KMS encrypts needs
    #[arg(long, env = "FANLOG_ENCRYPTED_VOLUME", value_name = "BOOL", require_equals = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    encrypted_volume: Option<bool>,
    #[command(flatten)]
    aws: Flags<Aws>,
}

/// What `--json` adds to the plan.
#[derive(Serialize)]
struct More<'a> {
    new_directory: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    kcl: Option<&'a Migration>,
}

pub(super) async fn run(args: Args) -> Outcome {
    let Args { location, name, file, consent, kcl, source } = args;
    let (mut given, instance) = (source.aws.settings, location.instance()?);
    given.stream.lease_table = source.lease_table;
    given.stream.from = source.from;
    given.stream.lease_kms_key = source.lease_kms_key;
    given.stream.encrypted_volume = source.encrypted_volume;
    let mut settings = location.settings(given).await?;
    let exported = file.as_deref().map(read_export).transpose()?;
    let (stream, new_directory) = find_stream(&instance, &settings).await?;
    if source.from.is_some() && !new_directory {
        output::warn("--from is ignored: the directory has a start already");
    }
    settings.stream.name = Some(stream.to_string());
    let migrated = match &kcl.from_kcl {
        Some(table) => Some(migrate(table, &stream, &kcl, &settings).await?),
        None => None,
    };
    let (migration, mark) = migrated.unzip();
    let positions =
        migration.as_ref().map(|it| it.positions.clone()).or(exported).unwrap_or_default();
    let needed = migration.as_ref().and_then(|it| it.earliest).map(StartFrom::Time);
    let start = source
        .from
        .map(|it| it.0)
        .or(needed)
        .or(settings.stream.from.map(|it| it.0))
        .unwrap_or_default();

    let mut preface = migration.as_ref().map(describe).unwrap_or_default();
    if new_directory && let Some(dir) = instance.dir() {
        let from = match start {
            StartFrom::Time(time) => text::time(time).to_string(),
            StartFrom::Latest => "now".into(),
            StartFrom::TrimHorizon => "its oldest record".into(),
        };
        preface += &match &settings.stream.lease_table {
            None => format!(
                "{dir:?} is new, and `fanlog run` will read {stream} into it from {from}.\n"
            ),
            Some(table) => format!(
                "The cursor goes in lease table {table:?}. If that is new, its fleet will read {stream} from {from}.\n"
            ),
        };
    }
    let visit = Visit::unless_running(&instance, async { Ok(settings.clone()) }).await?;
    if let Some(Visit { table, .. }) = &visit
        && table.has_cursor(&name).await?
    {
        // A worker's start script can import each time, and must not move the fleet back.
        let stored = table.controls().await?.get(&name).and_then(|control| control.kcl);
        if new_directory && !stored.zip(mark).is_some_and(|(stored, now)| stored.is_behind(now)) {
            return Err(exists_already(&name).into());
        }
        preface = migration.as_ref().map(describe).unwrap_or_default();
        preface += &format!(
            "Cursor {name} exists in lease table {:?}, and moves for the whole fleet. With no worker \
             up here, what it would skip or repeat cannot be counted first.\n",
            table.name
        );
    }
    let import = async |dry_run| {
        let positions = positions.clone();
        match (new_directory || visit.is_some(), dry_run) {
            (true, true) => Ok(None),
            (true, false) => {
                let (builder, _scratch) = match visit.as_ref().map(Visit::worker).transpose()? {
                    Some((builder, scratch)) => (builder, Some(scratch)),
                    None => (daemon::builder(settings.clone())?.start_from(start), None),
                };
                import_as_worker(builder, &name, positions, mark)
                    .await
                    .map(|plan| (plan.exists || !new_directory).then_some(plan))
            }
            (false, _) => {
                let path = format!("cursors/{name}/positions");
                let request = Positions { cursor: None, positions, dry_run, start_after: false };
                let access = if dry_run { Purpose::Look } else { Purpose::Change };
                let post = async |client: &mut Client| client.post(&path, &request).await;
                let plan = Client::with(&instance, access, post).await?;
                if let Some(mark) = mark.filter(|_| !dry_run) {
                    client::mark_kcl(&instance, &name, mark).await?;
                }
                Ok(Some(plan))
            }
        }
    };
    consent.carry_out(preface, &More { new_directory, kcl: migration.as_ref() }, import).await
}

fn read_export(path: &Path) -> Outcome<Vec<Position>> {
    let source: std::io::Result<Box<dyn Read>> = match path == Path::new("-") {
        true => Ok(Box::new(std::io::stdin())),
        false => std::fs::File::open(path).map(|file| Box::new(file) as _),
    };
    let json = read_text_from(source, path, MAX_POSITIONS as u64)?;
    let wrong = |why: &str| {
        format!("{path:?} is not what `fanlog cursor export` prints: {}", text::printable(why))
    };
    if !json.trim_start().starts_with('{') {
        return Err(wrong("it does not start with {").into());
    }
    let export: Positions =
        serde_json::from_str(&json).map_err(|error| wrong(&error.to_string()))?;
    Ok(export.positions)
}

/// The directory's stream, or else the named one; and whether the directory is new.
async fn find_stream(instance: &Instance, settings: &Settings) -> Outcome<(StreamRef, bool)> {
    let named = settings.stream.name.as_deref().map(StreamRef::parse).transpose()?;
    let Status { stream_arn: held, fleet, .. } = match client::status(instance).await {
        Ok(status) => status,
        Err(error) if error.is(ErrorKind::NotFound) => {
            let unnamed = || format!("{instance} holds no log yet; name a stream with --stream");
            return Ok((named.ok_or_else(unnamed)?, true));
        }
        Err(error) => return Err(error),
    };
    if let Some(table) = &settings.stream.lease_table
        && fleet.is_none_or(|fleet| fleet.table != *table)
    {
        let remedy = "import into a new directory, or into a running worker's";
        return Err(format!("{instance} does not belong to lease table {table:?}; {remedy}").into());
    }
    Ok((held_stream(held, named)?, false))
}

async fn migrate(
    name: &str,
    stream: &StreamRef,
    kcl: &Kcl,
    settings: &Settings,
) -> Outcome<(Migration, KclMark)> {
    let api = target::api(stream.clone(), settings).await?;
    let description = api.describe_with_retry().await?;
    let table = kcl::Table::connect(name, credentials::dynamo(settings)?, &api).await?;
    let found =
        table.read(&(&description).into(), kcl.watch.map_or(kcl::WATCH, |span| span.0)).await?;
    let found = found.ok_or_else(|| {
        let (name, region) = (text::printable(name), table.region());
        let remedy = "KCL names it after the application, unless told otherwise";
        format!("table {name} does not exist in {region}, or holds no leases of KCL's; {remedy}")
    })?;
    let at_timestamp = kcl.at_timestamp.map(|time| time.0.into());
    let mut migration = kcl::migrate(api, description, &found.leases, at_timestamp).await?;
    let remedy = "Stop it first, or what it handles from now on is delivered here too";
    migration.warnings.extend(found.live.map(|workers| format!("{workers}. {remedy}")));
    migration.warnings.iter().for_each(output::warn);
    if migration.has_expired && !kcl.accept_expired {
        return Err(
            "nothing was changed: Kinesis does not go back to every checkpoint. If the table \
             is this stream's, --accept-expired goes on with the records that are left"
                .into(),
        );
    }
    Ok((migration, KclMark::TakenOver(kcl::id_of(&found.leases))))
}

fn describe(migration: &Migration) -> String {
    let rows = migration.shards.iter().map(|it| [it.shard_id.to_string(), it.resumes.clone()]);
    first_rows(["SHARD", "RESUMES"], rows.collect()) + "\n"
}

/// Starts a log, and sets the cursor in it or in its fleet. The log has to learn the shards first,
/// and polling does that without registering a consumer.
async fn import_as_worker(
    builder: ConsumerBuilder,
    name: &CursorName,
    positions: Vec<Position>,
    mark: Option<KclMark>,
) -> Outcome<SeekPlan> {
    let consumer = builder.mode(Mode::Polling).start().await?;
    let to = SeekTo::Positions(positions);
    let placing = async {
        match consumer.registry().store()?.has(name).await? {
            true => consumer.seek(name.as_str(), to).await,
            false => consumer.create_cursor(name.as_str(), to).await,
        }
    };
    let plan = placing.await;
    if let Some(mark) = mark.filter(|_| plan.is_ok()) {
        consumer.registry().note_owner(name, Change::Kcl(mark)).await;
    }
    consumer.shutdown().await?;
    let dir = consumer.data_dir();
    Ok(plan.map_err(|error| match consumer.lease_table() {
        Some(_) => error.to_string(),
        None => format!("{error}. {dir:?} now has a log, and no cursor"),
    })?)
}
