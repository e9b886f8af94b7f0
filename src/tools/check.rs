//! Testing a configuration and its permissions, with no change to anything.

use std::path::Path;

use fanlog_storage::Stream;
use futures_util::future::{join_all, try_join_all};

use super::client::Purpose;
use super::policy::{Needs, Policies};
use super::target::{Found, Target};
use super::{handlers, leases, takeover};
use crate::aws::AwsSettings;
use crate::config::effective::Key;
use crate::config::{Config, Facts, Settings, StreamConfig, credentials};
use crate::consumer::encryption::Stores;
use crate::daemon::{self, monitoring};
use crate::fleet::Table;
use crate::kinesis::consumers::make_up_name;
use crate::kinesis::probe::{Finding, Verdict};
use crate::kinesis::{Api, ConsumerRef, Description, StreamRef};
use crate::outcome::Outcome;
use crate::server::socket;
use crate::{ErrorKind, Mode};

/// A start would wait for minutes if Kinesis throttled it.
const REHEARSAL: std::time::Duration = std::time::Duration::from_secs(5);

/// The consumer that the settings call for, if any. `own` is the name for the directory's own.
fn consumer(settings: &Settings, own: String) -> Outcome<Option<ConsumerRef>> {
    let given = settings.consumer()?;
    let polls = settings.stream.mode.is_some_and(|mode| mode.0 == Mode::Polling);
    Ok((!polls).then(|| given.unwrap_or(ConsumerRef::Name(own))))
}

/// `warn` is told of each guess.
pub(crate) async fn policy(config: Config, warn: impl Fn(String)) -> Outcome<Policies> {
    let needs = config.streams().into_iter().map(async |stream| {
        let warn = |guess| warn(stream.about(guess));
        match needs(&config, &stream, warn).await {
            Err(error) if stream.name.is_some() => Err(stream.about(error).into()),
            needs => needs,
        }
    });
    Ok(Policies::of(&try_join_all(needs).await?))
}

async fn needs(config: &Config, stream: &StreamConfig, warn: impl Fn(String)) -> Outcome<Needs> {
    let table = stream.name.as_ref().and_then(|name| config.tables.get(name));
    let shared_table = stream.settings.stream.lease_table.clone();
    let shared_table = shared_table.filter(|_| table.is_some_and(|it| it.shares_lease_table));
    let settings = match daemon::locate(&config.tables, stream).await {
        Err(error) if shared_table.is_some() => {
            warn(format!("its lease table is a guess, because {error}"));
            let mut settings = stream.settings.clone();
            settings.stream.lease_table = daemon::own_table(&settings);
            settings
        }
        located => located?,
    };
    let kcl_table = config.application.as_ref().map(|it| it.table.clone());
    let target = Target::of(&settings, Purpose::Look).await?;
    let fixed = match target.fixed().await {
        Err(error) if error.kind() == ErrorKind::WrongStream => return Err(error.into()),
        fixed => fixed
            .inspect_err(|error| warn(format!("the fleet's consumer is a guess, because {error}"))),
    };
    // A directory that replaces a lost one makes a new name.
    let own = target.own_consumer(fixed.ok().flatten()).filter(|_| target.table.is_some());
    let consumer = consumer(&settings, own.unwrap_or("fanlog-*".into()))?;
    let (api, lease_table) = (target.api, target.table.map(|table| table.name));
    let (stream_arn, key) = match api.describe().await {
        Ok(description) => (description.arn.clone(), description.customer_key().map(Into::into)),
        // The policy is wanted most by those who may not call Kinesis yet.
        Err(error) => {
            let arn = api.likely_arn();
            warn(format!(
                "the policy is for {arn}, and lacks kms:Decrypt if the stream has a key of its \
                 own, because {error}"
            ));
            (arn, None)
        }
    };
    let role_of = |aws: AwsSettings| aws.identity.role_arn().map(String::from);
    let (stream_role, lease_role) =
        (role_of(credentials::kinesis(&settings)?), role_of(credentials::dynamo(&settings)?));
    let (lease_region, lease_key) = (settings.stream.lease_region, settings.stream.lease_kms_key);
    Ok(Needs {
        stream_arn,
        consumer,
        key,
        shared_table: shared_table.filter(|shared| Some(shared) != lease_table.as_ref()),
        lease_table,
        kcl_table,
        lease_region,
        lease_key,
        stream_role,
        lease_role,
        processors: stream.processors.clone(),
    })
}

/// What was found of one stream, or of the process.
#[derive(Debug, Default)]
pub(crate) struct Report {
    /// Set for one of several streams.
    pub stream: Option<String>,
    pub findings: Vec<Finding>,
    pub ignored: Vec<(Key, &'static str)>,
}

impl Report {
    pub fn of_failure(error: impl ToString) -> Self {
        Self { findings: vec![("settings", Verdict::Failed(error.to_string()))], ..Self::default() }
    }
}

/// The first report is of the process.
pub(crate) async fn examine(mut config: Config) -> Vec<Report> {
    let mut findings = Vec::from_iter(takeover::apply(&mut config).await.transpose().map(|how| {
        let verdict =
            how.map_or_else(|why| Verdict::Failed(why.to_string()), |it| Verdict::Ok(it.into()));
        ("KCL's checkpoints", verdict)
    }));
    let warnings = config.warnings.iter().cloned().map(|it| ("token", Verdict::Warning(it)));
    let hidden = config.processors.iter().filter_map(|it| it.describe_hidden(&config.env_refs));
    findings.extend(warnings.chain(hidden.map(|it| ("variables", Verdict::Ok(it)))));
    let failure = rehearse_process(&config).await.err();
    let is_sound = failure.is_none();
    findings.extend(failure.map(|error| ("settings", Verdict::Failed(error.to_string()))));

    let of_streams = config.streams().into_iter().map(async |stream| {
        let mut report = Report { stream: stream.name.clone(), ..Report::default() };
        if let Err(error) = examine_stream(&config, stream, &mut report).await {
            report.findings.extend(Report::of_failure(error).findings);
        }
        report.findings.retain(|(subject, verdict)| {
            is_sound || *subject != "settings" || !matches!(verdict, Verdict::Ok(_))
        });
        report
    });
    let of_process = Report { findings, ..Report::default() };
    [of_process].into_iter().chain(join_all(of_streams).await).collect()
}

/// Fails where the settings leave nothing more to look at.
async fn examine_stream(config: &Config, mut stream: StreamConfig, report: &mut Report) -> Outcome {
    stream.settings = daemon::locate(&config.tables, &stream).await?;
    let (settings, findings) = (&stream.settings, &mut report.findings);
    let found = Found::in_dir(settings.stream.data_dir.as_deref(), Purpose::Look).await;
    let directory = match &found {
        Ok(found) => evaluate_directory(found, settings.stream.data_dir.as_deref()),
        Err(error) => Verdict::Failed(error.to_string()),
    };
    findings.push(("directory", directory));
    let target = Target::new(found.unwrap_or(Found::Nothing), settings).await?;
    findings.extend(evaluate_names(&target, &stream).await);
    let fixed = target.fixed().await;
    let own = target.own_consumer(fixed.clone().ok().flatten()).unwrap_or_else(make_up_name);
    let (consumer, Target { found, api, table }) = (consumer(settings, own)?, target);
    let is_new = matches!(found, Found::Nothing) && !matches!(fixed, Ok(Some(_)));
    let has_cursor = &|name: &str| name.parse().is_ok_and(|name| found.has_cursor(&name));
    report.ignored =
        config.ignored(&stream, &Facts { is_new, has_table: table.is_some(), has_cursor });
    let described = api.describe().await;
    if let Ok(stream) = &described {
        let has_log = !matches!(found, Found::Nothing);
        findings.extend(evaluate_encryption(stream, settings, has_log, table.as_ref()).await);
    }
    let held = match found {
        Found::Stopped(log) => Some(log.stream().clone()),
        _ => None,
    };

    let (processors, of_processors) =
        (stream.processors.len(), handlers::probe(&stream, api.region()).await?);
    let verdict = match rehearse(settings.clone(), &api.stream, is_new).await {
        Ok(Verdict::Ok(_)) => Verdict::Ok(format!("processors: {processors}")),
        Ok(verdict) => verdict,
        Err(error) => Verdict::Failed(error.to_string()),
    };
    findings.push(("settings", verdict));
    findings.extend(probe_kinesis(&api, described, held.as_ref(), consumer.as_ref()).await);
    if let Some(table) = &table {
        findings.extend(leases::probe(table).await);
        findings.push(("fleet", leases::evaluate(&fixed, held.as_ref())));
    }
    findings.extend(of_processors);
    Ok(())
}

/// A finding, if a processor has only changed its name. A store that fails has findings of its own.
async fn evaluate_names(target: &Target, config: &StreamConfig) -> Option<Finding> {
    let controls = target.controls(config.settings.stream.data_dir.as_deref()).await.ok()?;
    let mut new = Vec::new();
    for name in config.processors.iter().map(|it| &it.name).filter(|_| !controls.is_empty()) {
        if !controls.contains_key(name) && !target.has_cursor(name).await.ok()? {
            new.push(name.as_str());
        }
    }
    let refusal = daemon::renames::check_against(&controls, config, |name| new.contains(&name));
    Some(("processors' names", Verdict::Failed(refusal.err()?.to_string())))
}

/// What a start would refuse, or warn of.
async fn evaluate_encryption(
    stream: &Description,
    settings: &Settings,
    has_log: bool,
    table: Option<&Table>,
) -> Vec<Finding> {
    let (wanted, mut verdicts) = (settings.stream.lease_kms_key.as_deref(), Vec::new());
    let has_plain_table = match table {
        Some(table) if matches!(table.is_ready().await, Ok(Some(_))) => {
            verdicts
                .extend(table.check_key(wanted).err().map(|it| Verdict::Failed(it.to_string())));
            table.kms_key().is_none()
        }
        table => table.is_some() && wanted.is_none(),
    };
    let stores = Stores {
        is_volume_encrypted: settings.stream.encrypted_volume == Some(true),
        has_plain_table,
    };
    let of_volume = if has_log { Verdict::Warning } else { Verdict::Failed };
    verdicts.extend(stores.volume_complaint(stream).map(of_volume));
    verdicts.extend(stores.table_complaint(stream).map(Verdict::Warning));
    verdicts.into_iter().map(|verdict| ("encryption", verdict)).collect()
}

fn evaluate_directory(found: &Found, dir: Option<&Path>) -> Verdict {
    let dir = match (found, dir) {
        (Found::Running(_), _) => return Verdict::Ok("`fanlog run` is using it".into()),
        (Found::Stopped(_), _) => return Verdict::Ok("it holds a log".into()),
        (_, None) => return Verdict::Untried("no --data-dir was given".into()),
        (_, Some(dir)) => Path::new(".").join(dir),
    };
    match tempfile::tempfile_in(dir.ancestors().find(|it| it.exists()).unwrap_or(&dir)) {
        Ok(_) => Verdict::Ok("`run` will make a new log".into()),
        Err(error) => Verdict::Failed(format!("cannot create a log in {dir:?}: {error}")),
    }
}

/// Fails for limits or addresses that a start would fail for.
async fn rehearse_process(config: &Config) -> Outcome {
    daemon::host(config)?;
    let is_running = match &config.settings.stream.data_dir {
        Some(dir) => socket::connect(dir).await.is_ok(),
        None => false,
    };
    // Both are bound at once, as they will be.
    let metrics = config.settings.host.metrics_listen;
    let bound =
        (daemon::Addresses::bind(config), metrics.map(|it| monitoring::bind(it.0)).transpose());
    let mut errors = [bound.0.err(), bound.1.err()].into_iter().flatten();
    errors.find(|error| !(error.is(ErrorKind::InUse) && is_running)).map_or(Ok(()), Err)
}

/// Starts as `run` does, up to where it would read. It does so in a scratch directory, because a
/// log that is opened under these limits would be cut down to them.
async fn rehearse(mut settings: Settings, stream: &StreamRef, is_new: bool) -> Outcome<Verdict> {
    let scratch = match tempfile::tempdir() {
        Ok(scratch) => scratch,
        Err(error) => return Ok(Verdict::Untried(format!("there is no scratch space: {error}"))),
    };
    (settings.stream.data_dir, settings.stream.name) =
        (Some(scratch.path().into()), Some(stream.to_string()));
    (settings.stream.lease_table, settings.stream.encrypted_volume) = (None, Some(true));
    (settings.host.max_memory, settings.host.max_disk) = (None, None);
    settings.stream.from = settings.stream.from.filter(|_| is_new);
    match tokio::time::timeout(REHEARSAL, daemon::builder(settings)?.prepare()).await {
        Ok(Err(error)) if error.kind() == ErrorKind::InvalidInput => Err(error.into()),
        // The settings are judged before the disk or Kinesis is asked, and probes speak for those.
        _ => Ok(Verdict::ok()),
    }
}

async fn probe_kinesis(
    api: &Api,
    described: crate::Result<Description>,
    held: Option<&Stream>,
    consumer: Option<&ConsumerRef>,
) -> Vec<Finding> {
    const DESCRIBE: &str = "kinesis:DescribeStreamSummary";
    let encrypted = described.as_ref().is_ok_and(|stream| stream.customer_key().is_some());
    let described = described.and_then(|description| {
        held.map_or(Ok(()), |held| description.check(held)).map(|()| description.arn)
    });
    let (verdict, arn) = match (described, &api.stream) {
        (Ok(arn), _) => (Verdict::Ok(arn.clone()), Some(arn)),
        (Err(error), stream) if error.kind() == ErrorKind::AccessDenied => {
            (Verdict::Missing(error.to_string()), stream.arn())
        }
        (Err(error), _) => {
            let rest = Verdict::Untried("they would fail for the same reason".into());
            return vec![(DESCRIBE, Verdict::Failed(error.to_string())), ("other calls", rest)];
        }
    };
    let mut findings = vec![(DESCRIBE, verdict)];
    findings.extend(api.probe_polling(encrypted).await);
    match (consumer, arn) {
        (None, _) => {}
        (Some(consumer), Some(arn)) => match consumer.check_stream(&arn) {
            Ok(()) => findings.extend(api.probe_fan_out(&arn, consumer).await),
            Err(error) => findings.push(("consumer", Verdict::Failed(error.to_string()))),
        },
        (Some(_), None) => {
            let why = "they need the stream's ARN; give that as --stream";
            findings.push(("the consumer's calls", Verdict::Untried(why.into())));
        }
    }
    findings
}
