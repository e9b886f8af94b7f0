//! Where a KCL application starts under fanlog: where KCL itself would, or nowhere.

use fanlog_storage::Timestamp;

use super::client::Purpose;
use super::leases;
use super::target::{Found, Target};
use crate::config::kcl::Application;
use crate::config::values::Start;
use crate::config::{Config, Settings, reach};
use crate::fleet::kcl::{self, Migration};
use crate::kinesis::{Api, ConsumerRef};
use crate::outcome::Outcome;
use crate::{Error, Mode, Position, SeekTo, StartFrom, text};

const AFRESH: &str = "to start afresh, give --from";

/// Sets where the log and the cursor of a KCL application start, if there is one, and says how.
pub(crate) async fn apply(config: &mut Config) -> Outcome<Option<&'static str>> {
    let Config { application: Some(application), settings, processors, .. } = config else {
        return Ok(None);
    };
    let (log, cursor, words) = match plan(application, settings).await? {
        Takeover::Done => (None, None, "the application goes on from its cursor"),
        Takeover::Afresh(log, cursor) => {
            (log, cursor, "the application starts afresh, with no checkpoint of KCL's")
        }
        Takeover::From(positions, start) => {
            let words = "the application goes on from KCL's checkpoints; its own are kept by fanlog, \
                         and KCL's table is not written";
            (Some(start), Some(SeekTo::Positions(positions)), words)
        }
    };
    settings.from = log.map(Start).or(settings.from);
    if let Some(processor) = processors.iter_mut().find(|it| it.name == application.cursor) {
        processor.from = cursor;
    }
    Ok(Some(words))
}

enum Takeover {
    /// Its cursor is there already.
    Done,
    /// A new log starts there or, if the log or its fleet has a start already, the cursor.
    Afresh(Option<StartFrom>, Option<SeekTo>),
    /// From KCL's checkpoints, in a log that starts early enough for them.
    From(Vec<Position>, StartFrom),
}

async fn plan(application: &Application, settings: &Settings) -> Outcome<Takeover> {
    let Target { found, api, table: ours } = Target::of(settings, Purpose::Look).await?;
    let is_in_table = match &ours {
        // A directory that has joined a fleet need not wait for DynamoDB to start.
        _ if found.has_cursor(&application.cursor) => true,
        Some(table) => table.has_cursor(&application.cursor).await?,
        None => false,
    };
    if is_in_table {
        return Ok(Takeover::Done);
    }
    let is_on_empty_disk = matches!(found, Found::Nothing) && ours.is_none();
    let has_log = !matches!(found, Found::Nothing);
    drop(found);

    let description = api.describe_with_retry().await?;
    let has_fleet = match &ours {
        Some(table) => leases::fixed(table, &api).await?.is_some(),
        None => false,
    };
    let afresh = |start| match start {
        StartFrom::Latest if has_log || has_fleet => Takeover::Afresh(None, Some(SeekTo::Latest)),
        StartFrom::Time(time) if has_log || has_fleet => {
            Takeover::Afresh(None, Some(SeekTo::Time(time)))
        }
        start => Takeover::Afresh(Some(start), None),
    };
    let table = kcl::Table::connect(&application.table, reach::dynamo(settings)?, &api).await?;
    let name = text::printable(&application.table);
    let consumer =
        settings.consumer()?.filter(|_| settings.mode.is_none_or(|it| it.0 == Mode::FanOut));
    if let Some(from) = settings.from {
        let is_kcls =
            application.consumer == (settings.consumer_name.clone(), settings.consumer_arn.clone());
        if consumer.is_some()
            && is_kcls
            && let Ok(Some(found)) = table.read(&description, application.watch).await
            && let Some(workers) = found.live
        {
            let remedy = "to run beside it, give another --consumer-name";
            return Err(format!("{workers}, and would lose its subscriptions; {remedy}").into());
        }
        return Ok(afresh(from.0));
    }

    let found = table.read(&description, application.watch).await.map_err(|error| {
        format!("cannot tell where KCL stopped, from its table {name}: {error}; {AFRESH}")
    })?;
    let Some(found) = found else {
        let is_redeploy = is_on_empty_disk && application.initial == StartFrom::Latest;
        if is_redeploy && is_registered(&api, &description.arn, consumer).await? {
            return Err(format!(
                "the application's consumer is registered, so it has run before, and starting at \
                 LATEST on an empty disk would pass what came since; keep its checkpoints with \
                 --lease-table, or {AFRESH}"
            )
            .into());
        }
        return Ok(afresh(application.initial));
    };
    if let Some(workers) = &found.live {
        let trial = "to run beside it, give --from and --consumer-name";
        return Err(format!("{workers}; stop it first, or {trial}").into());
    }
    let at_timestamp = match application.initial {
        StartFrom::Time(time) => Some(Timestamp::from(time)),
        _ => None,
    };
    let Migration { warnings, positions, has_expired, earliest, .. } =
        kcl::migrate(api, description, &found.leases, at_timestamp).await?;
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    if has_expired {
        return Err(format!(
            "Kinesis does not go back to every checkpoint in KCL's table {name}; go on with what \
             is left by `fanlog cursor import {} --from-kcl {name} --accept-expired`, or {AFRESH}",
            application.cursor
        )
        .into());
    }
    Ok(Takeover::From(positions, earliest.map(StartFrom::Time).unwrap_or_default()))
}

async fn is_registered(
    api: &Api,
    stream_arn: &str,
    consumer: Option<ConsumerRef>,
) -> Outcome<bool> {
    let Some(consumer) = consumer else { return Ok(false) };
    let found = kcl::with_retry(api, async || api.find_consumer(stream_arn, &consumer).await).await;
    Ok(found.map_err(Error::from)?.is_some())
}
