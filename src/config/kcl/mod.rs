//! The properties file of KCL's MultiLang daemon, read as KCL would read it.

mod credentials;
mod file;
mod keys;

use std::path::Path;
use std::time::Duration;

use credentials::Providers;
use fanlog_storage::CursorName;
use file::Properties;

use super::Settings;
use super::processor::ProcessorConfig;
use super::processor_table::{ProcessorSettings, ProcessorTable};
use super::values::Time;
use crate::aws::Arn;
use crate::cursor::control::KclMark;
use crate::fleet::kcl::WATCH;
use crate::handler::child::settings::Words;
use crate::handler::kcl::settings::KclSettings;
use crate::kinesis::StreamRef;
use crate::outcome::Outcome;
use crate::settings::values::{Choice, TimeSpan, keyword};
use crate::{Mode, StartFrom};

/// KCL's own defaults.
const BATCH_RECORDS: usize = 10_000;
const IDLE_MILLIS: u64 = 1500;
/// How often Kinesis pushes an empty event.
const HEARTBEAT: Duration = Duration::from_secs(5);

/// What a properties file says of the KCL application that fanlog takes over from.
#[derive(Debug)]
pub(crate) struct Application {
    pub cursor: CursorName,
    pub table: String,
    /// Where it starts if it has no checkpoints.
    pub initial: StartFrom,
    /// How long it takes to see that a lease is renewed.
    pub watch: Duration,
    /// The consumer that KCL would subscribe as.
    pub consumer: (Option<String>, Option<String>),
    /// What is to be stored with the cursor, once KCL's table has been looked at.
    pub mark: Option<KclMark>,
}

/// The settings leave out the start, which depends on KCL's checkpoints.
pub(crate) fn load(path: &Path) -> Outcome<(Settings, ProcessorConfig, Application)> {
    let file = &mut Properties::read(path)?;
    let name = file.require("applicationName")?;
    let mut settings = whereabouts(file)?;
    let Reading { mode, max_records, idle } = reading(file)?;
    (settings.stream.mode, settings.stream.poll_interval) =
        (mode.map(Choice), Some(TimeSpan(idle)));
    settings.stream.consumer_arn = file.take("fanoutConfig.consumerArn")?;
    let consumer_name = file.take("fanoutConfig.consumerName")?.unwrap_or(name.clone());
    let needs_name = settings.stream.consumer_arn.is_none() && mode != Some(Mode::Polling);
    settings.stream.consumer_name = needs_name.then_some(consumer_name);

    let failover = Duration::from_millis(file.take("failoverTimeMillis")?.unwrap_or(0));
    let application = Application {
        cursor: cursor_name(&name)?,
        table: file.take("tableName")?.unwrap_or(name),
        initial: initial_position(file)?,
        watch: (failover / 2).clamp(WATCH, Duration::from_secs(600)),
        consumer: (settings.stream.consumer_name.clone(), settings.stream.consumer_arn.clone()),
        mark: None,
    };
    let pace = if mode == Some(Mode::Polling) { idle } else { HEARTBEAT };
    let beside = path.parent().unwrap_or(Path::new(""));
    let processor = processor(file, application.cursor.clone(), beside, max_records, pace)?;
    keys::evaluate_rest(file)?;
    Ok((settings, processor, application))
}

/// Which stream and which table, and whose.
fn whereabouts(file: &mut Properties<'_>) -> Outcome<Settings> {
    let mut it = Settings::default();
    let (name, arn) = (file.take("streamName")?, file.take::<String>("streamArn")?);
    if let Some(Err(_) | Ok(StreamRef::Name(_))) = arn.as_deref().map(StreamRef::parse) {
        return Err(file.about("streamArn", "it is not a stream's ARN").into());
    }
    // KCL takes only the name from an ARN, and AWS's samples have placeholders for the rest.
    it.stream.name = arn.as_ref().and_then(|arn| Some(arn.rsplit_once('/')?.1.into())).or(name);

    let (both, ambient) = (file.take("regionName")?, std::env::var("AWS_REGION").ok());
    let in_arn = arn.map(|arn| Arn::of(&arn).region.into());
    let (own, lease) = (file.take("kinesisClient.region")?, file.take("dynamoDbClient.region")?);
    it.stream.lease_region = lease.or(own.as_ref().and(both.clone().or(ambient.clone())));
    it.stream.region = own.or(both).or(in_arn.filter(|_| ambient.is_none()));

    it.stream.endpoint_url = file.either("kinesisEndpoint", "kinesisClient.endpointOverride")?;
    it.stream.lease_endpoint_url =
        file.either("dynamoDBEndpoint", "dynamoDbClient.endpointOverride")?;
    let mut identity = |key| file.take(key).map(|it| it.map(|Providers(identity)| identity));
    it.identity = identity("AwsCredentialsProvider")?;
    it.lease_identity = identity("AwsCredentialsProviderDynamoDB")?;
    Ok(it)
}

struct Reading {
    mode: Option<Mode>,
    max_records: usize,
    /// The time between polls.
    idle: Duration,
}

/// Any of KCL's polling keys means polling, so that moving brings no consumer that was not paid
/// for before.
fn reading(file: &mut Properties<'_>) -> Outcome<Reading> {
    const KEY: &str = "retrievalMode";
    let mut number = |key: &str| file.either::<u64>(key, &format!("pollingConfig.{key}"));
    let pools = [number("retryGetRecordsInSeconds")?, number("maxGetRecordsThreadPool")?];
    // Of these, KCL takes 0 for not set.
    let [max_records, idle, threshold] = [
        number("maxRecords")?,
        number("idleTimeBetweenReadsInMillis")?,
        number("millisBehindLatestThresholdForReducedTps")?,
    ]
    .map(|value| value.filter(|&value| value > 0));
    let polls = pools.iter().chain([&max_records, &idle, &threshold]).any(Option::is_some);
    let mode = match file.take_text(KEY).as_deref().map(keyword).as_deref() {
        None | Some("default") => polls.then_some(Mode::Polling),
        Some("fanout" | "fan-out") => Some(Mode::FanOut),
        Some("polling") => Some(Mode::Polling),
        _ => return Err(file.about(KEY, "use FANOUT or POLLING").into()),
    };
    // A shard that is silent for much longer counts as failing.
    let idle = Duration::from_millis(idle.unwrap_or(IDLE_MILLIS).clamp(200, 15_000));
    Ok(Reading { mode, max_records: max_records.map_or(BATCH_RECORDS, |it| it as usize), idle })
}

fn initial_position(file: &mut Properties<'_>) -> Outcome<StartFrom> {
    const KEY: &str = "initialPositionInStream";
    let mut times = Vec::new();
    for key in ["initialPositionInStreamExtended", "timestampAtInitialPositionInStream"] {
        let time = file.take_text(key).map(|text| text.parse::<Time>()).transpose();
        times.extend(time.map_err(|why| file.about(key, why))?.map(|time| time.0));
    }
    times.dedup();
    let word = file.take_text(KEY).as_deref().map(keyword);
    match (word.as_deref(), &times[..]) {
        (None | Some("at-timestamp" | "latest" | "trim-horizon"), &[time]) => {
            Ok(StartFrom::Time(time))
        }
        (None | Some("latest"), []) => Ok(StartFrom::Latest),
        (Some("trim-horizon"), []) => Ok(StartFrom::TrimHorizon),
        _ => {
            let why = "use TRIM_HORIZON or LATEST, or one time in initialPositionInStreamExtended";
            Err(file.about(KEY, why).into())
        }
    }
}

/// An application's name can be longer than a cursor's, and start with punctuation.
fn cursor_name(application: &str) -> Outcome<CursorName> {
    let shortened = || {
        let usable =
            application.chars().filter(|&it| it.is_ascii_alphanumeric() || "_.-".contains(it));
        let start: String = usable.skip_while(char::is_ascii_punctuation).take(55).collect();
        let name = format!("{start}-{:08x}", crc32fast::hash(application.as_bytes()));
        tracing::info!("the application's cursor is called {}", name.trim_start_matches('-'));
        name.trim_start_matches('-').parse()
    };
    Ok(application.parse().or_else(|_| shortened())?)
}

/// `pace` is how often KCL would hear of a quiet shard.
fn processor(
    file: &mut Properties<'_>,
    name: CursorName,
    beside: &Path,
    max_records: usize,
    pace: Duration,
) -> Outcome<ProcessorConfig> {
    const EMPTY_CALLS: &str = "callProcessRecordsEvenForEmptyRecordList";
    let (mut common, mut kcl) = (ProcessorSettings::default(), KclSettings::default());
    kcl.kcl =
        Some(Words(file.require("executableName")?.split_whitespace().map(Into::into).collect()));
    common.max_batch_records = Some(max_records);
    common.timeout = file.take("timeoutInSeconds")?.map(|it| TimeSpan(Duration::from_secs(it)));
    common.shutdown_grace = file
        .take("shutdownGraceMillis")?
        .filter(|&it| it > 0)
        .map(|it| TimeSpan(Duration::from_millis(it)));
    kcl.empty_calls = match file.take::<String>(EMPTY_CALLS)?.as_deref().map(keyword).as_deref() {
        Some("true" | "yes" | "y" | "on" | "1") => Some(TimeSpan(pace)),
        None | Some("false" | "no" | "n" | "off" | "0") => None,
        _ => return Err(file.about(EMPTY_CALLS, "use true or false").into()),
    };
    let table = ProcessorTable { common, kinds: vec![Box::new(kcl)], is_from_kcl: true };
    table.check(name, beside).map_err(|(ours, why)| {
        let theirs = match ours {
            "max_batch_records" => "maxRecords",
            "timeout" => "timeoutInSeconds",
            "shutdown_grace" => "shutdownGraceMillis",
            _ => "executableName",
        };
        file.about(theirs, why.replacen(ours, "it", 1)).into()
    })
}
