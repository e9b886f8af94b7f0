//! Where a KCL application starts under fanlog: where KCL itself would, or nowhere.
//!
//! KCL's table is looked at on every start. The cursor keeps a [`KclMark`] of the table, by which a
//! later start sees whether KCL has run since.

use fanlog_storage::Timestamp;

use super::client::Purpose;
use super::leases;
use super::target::{Found, Target};
use crate::config::kcl::Application;
use crate::config::values::Start;
use crate::config::{Config, Settings, credentials};
use crate::cursor::control::{KclMark, LeasesId};
use crate::fleet::kcl::{self, Migration, WhichStream};
use crate::kinesis::{Api, ConsumerRef};
use crate::outcome::Outcome;
use crate::{Error, Mode, Position, SeekTo, StartFrom, text};

const AFRESH: &str = "to start afresh, give --from";

/// Sets where the log and the cursor of a KCL application start, if there is one, and says how.
pub(crate) async fn apply(config: &mut Config) -> Outcome<Option<&'static str>> {
    let Config { application: Some(application), settings, processors, .. } = config else {
        return Ok(None);
    };
    let (takeover, mark) = plan(application, settings).await?;
    let (log, cursor, words) = match takeover {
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
    application.mark = mark;
    settings.stream.from = log.map(Start).or(settings.stream.from);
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

/// Gives the mark to store too, unless that is to stay as it is.
async fn plan(
    application: &Application,
    settings: &Settings,
) -> Outcome<(Takeover, Option<KclMark>)> {
    let found = Found::in_dir(settings.stream.data_dir.as_deref(), Purpose::Look).await?;
    if matches!(found, Found::Nothing) && settings.stream.name.is_none() {
        return Err(
            "the properties file has no streamName or streamArn; add one, or give --stream".into(),
        );
    }
    let target = Target::new(found, settings).await?;
    let stream = match &target.found {
        Found::Stopped(consumer) => {
            let held = consumer.stream().clone();
            WhichStream { arn: held.arn, created: held.created }
        }
        _ => (&target.api.describe_with_retry().await?).into(),
    };
    let table =
        kcl::Table::connect(&application.table, credentials::dynamo(settings)?, &target.api);
    let old = OldApplication { application, settings, stream, table: table.await? };
    if target.has_cursor(&application.cursor).await? {
        let controls = target.controls(settings.stream.data_dir.as_deref()).await?;
        let mark = controls.get(&application.cursor).and_then(|control| control.kcl);
        return Ok((Takeover::Done, old.check_restart(mark).await?));
    }
    let (takeover, mark) = old.plan_first_start(target).await?;
    Ok((takeover, Some(mark)))
}

/// The application as it is, or was, under KCL.
struct OldApplication<'a> {
    application: &'a Application,
    settings: &'a Settings,
    stream: WhichStream,
    table: kcl::Table,
}

impl OldApplication<'_> {
    fn table_name(&self) -> String {
        text::printable(&self.application.table)
    }

    /// The consumer that fanlog is to subscribe as, unless it polls.
    fn consumer(&self) -> Outcome<Option<ConsumerRef>> {
        let fans_out = self.settings.stream.mode.is_none_or(|mode| mode.0 == Mode::FanOut);
        Ok(self.settings.consumer()?.filter(|_| fans_out))
    }

    async fn read(&self) -> crate::Result<Option<kcl::Found>> {
        self.table.read(&self.stream, self.application.watch).await
    }

    async fn plan_first_start(&self, target: Target) -> Outcome<(Takeover, KclMark)> {
        let Target { found, api, table: ours } = target;
        let (application, name) = (self.application, self.table_name());
        let has_log = !matches!(found, Found::Nothing);
        drop(found);
        let has_fleet = match &ours {
            Some(table) => leases::fixed(table, &api).await?.is_some(),
            None => false,
        };
        let afresh = |start| match start {
            StartFrom::Latest if has_log || has_fleet => {
                Takeover::Afresh(None, Some(SeekTo::Latest))
            }
            StartFrom::Time(time) if has_log || has_fleet => {
                Takeover::Afresh(None, Some(SeekTo::Time(time)))
            }
            StartFrom::TrimHorizon if has_log || has_fleet => {
                Takeover::Afresh(None, Some(SeekTo::TrimHorizon))
            }
            start => Takeover::Afresh(Some(start), None),
        };
        if let Some(from) = self.settings.stream.from {
            return Ok((afresh(from.0), self.leave_aside().await?));
        }

        let found = self.read().await.map_err(|error| {
            format!("cannot tell where KCL stopped, from its table {name}: {error}; {AFRESH}")
        })?;
        let Some(found) = found else {
            if !has_log && ours.is_none() && application.initial == StartFrom::Latest {
                self.check_has_never_run(&api).await?;
            }
            return Ok((afresh(application.initial), KclMark::TakenOver(LeasesId::default())));
        };
        if let Some(workers) = &found.live {
            let trial = "to run beside it, give --from and --consumer-name";
            return Err(format!("{workers}; stop it first, or {trial}").into());
        }
        let at_timestamp = match application.initial {
            StartFrom::Time(time) => Some(Timestamp::from(time)),
            _ => None,
        };
        let description = api.describe_with_retry().await?;
        let Migration { warnings, positions, has_expired, earliest, .. } =
            kcl::migrate(api, description, &found.leases, at_timestamp).await?;
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        if has_expired {
            return Err(format!(
                "Kinesis does not go back to every checkpoint in KCL's table {name}; go on with \
                 what is left by `fanlog cursor import {} --from-kcl {name} --accept-expired`, or \
                 {AFRESH}",
                application.cursor
            )
            .into());
        }
        let start = earliest.map(StartFrom::Time).unwrap_or_default();
        Ok((Takeover::From(positions, start), KclMark::TakenOver(kcl::id_of(&found.leases))))
    }

    /// For a start at LATEST on an empty disk, which after a redeploy would skip records.
    async fn check_has_never_run(&self, api: &Api) -> Outcome {
        let why = match self.consumer()? {
            None => "an application that polls leaves no sign of whether it has run before",
            Some(consumer) => {
                let find = async || api.find_consumer(&self.stream.arn, &consumer).await;
                match kcl::with_retry(api, find).await.map_err(Error::from)? {
                    Some(_) => "the application's consumer is registered, so it has run before",
                    None => return Ok(()),
                }
            }
        };
        Err(format!(
            "{why}, and starting at LATEST on an empty disk would pass what came since; keep its \
             checkpoints with --lease-table, or {AFRESH}"
        )
        .into())
    }

    fn has_other_consumer(&self) -> Outcome<bool> {
        let ours =
            (self.settings.stream.consumer_name.clone(), self.settings.stream.consumer_arn.clone());
        Ok(self.consumer()?.is_some() && self.application.consumer != ours)
    }

    /// With `--from`, fanlog may run beside KCL, but not on the same consumer.
    async fn leave_aside(&self) -> Outcome<KclMark> {
        let is_trial = self.has_other_consumer()?;
        let has_leases = if self.consumer()?.is_some() && !is_trial {
            let found = self.read().await;
            if let Ok(Some(kcl::Found { live: Some(workers), .. })) = found {
                let remedy = "to run beside it, give another --consumer-name";
                return Err(format!("{workers}, and would lose its subscriptions; {remedy}").into());
            }
            found.map(|found| found.is_some())
        } else {
            self.table.scan(&self.stream).await.map(|leases| leases.is_some())
        };
        Ok(match has_leases {
            Ok(false) => KclMark::TakenOver(LeasesId::default()),
            _ if is_trial => KclMark::Trial,
            _ => KclMark::LeftAside,
        })
    }

    /// `mark` is `None` for a cursor that is older than marks, or was disowned.
    async fn check_restart(&self, mark: Option<KclMark>) -> Outcome<Option<KclMark>> {
        let known = match mark {
            None | Some(KclMark::LeftAside) if self.settings.stream.from.is_some() => {
                return Ok(Some(self.leave_aside().await?));
            }
            Some(KclMark::Trial)
                if self.settings.stream.from.is_some() && self.has_other_consumer()? =>
            {
                return Ok(Some(self.leave_aside().await?));
            }
            Some(KclMark::TakenOver(id) | KclMark::HandedBack(id)) => Some(id),
            None | Some(KclMark::LeftAside | KclMark::Trial) => None,
        };
        let (cursor, name) = (&self.application.cursor, self.table_name());
        let keep = format!("to go on from the cursor, run `fanlog cursor disown {cursor}`");
        let found = match self.read_unless(known).await {
            Ok(Some(found)) => found,
            Ok(None) => return Ok(Some(KclMark::TakenOver(LeasesId::default()))),
            Err(error)
                if matches!(
                    mark,
                    Some(KclMark::LeftAside | KclMark::Trial | KclMark::HandedBack(_))
                ) =>
            {
                return Err(format!(
                    "cannot tell whether KCL is ahead of cursor {cursor}, from its table {name}: \
                     {error}; {keep}"
                )
                .into());
            }
            // KCL was last seen stopped, so its table's outage is no reason to stay down.
            Err(error) => {
                tracing::warn!("cannot look at KCL's table {name}: {error}");
                return Ok(None);
            }
        };
        if let Some(workers) = &found.live {
            return Err(format!("{workers}; stop it first").into());
        }
        let now = kcl::id_of(&found.leases);
        let why = match known {
            Some(known) if known.checkpoints != now.checkpoints => {
                format!("KCL's table {name} has moved on since fanlog last saw it")
            }
            None if mark.is_some() => format!(
                "cursor {cursor} was started with --from, as for a trial, and not from the \
                 checkpoints in KCL's table {name}"
            ),
            _ => return Ok(Some(KclMark::TakenOver(now))),
        };
        Err(format!(
            "{why}. To go on from KCL's checkpoints, run `fanlog cursor import {cursor} --from-kcl \
             {name}`, or start on a new directory and lease table; {keep}"
        )
        .into())
    }

    /// Stopped workers stay in the table as owners. If it is as `known`, none needs to be watched.
    async fn read_unless(&self, known: Option<LeasesId>) -> crate::Result<Option<kcl::Found>> {
        match self.table.scan(&self.stream).await? {
            None => Ok(None),
            Some(leases) if Some(kcl::id_of(&leases)) == known => {
                Ok(Some(kcl::Found { leases, live: None }))
            }
            Some(_) => self.read().await,
        }
    }
}
