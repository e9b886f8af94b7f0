//! Starting a consumer, in an order that leaves nothing behind if it fails.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fanlog_storage::{Directory, Log, Options, Stream, Timestamp};
use futures_util::future::BoxFuture;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use super::encryption::Stores;
use super::inner::{Inner, Online, ended};
use super::{Consumer, ConsumerBuilder, StartFrom};
use crate::cursor::Registry;
use crate::error::blocking;
use crate::ingest::{self, Ingest};
use crate::kinesis::consumers::make_up_name;
use crate::kinesis::{Api, ConsumerRef, Description, StreamRef};
use crate::processor::{DeadLetterStore, Processors};
use crate::reader::{Phase, Source};
use crate::{Error, ErrorKind, Host, Result, text};

/// A consumer whose log is open, and which has yet to subscribe.
pub(crate) struct Launch {
    pub consumer: Consumer,
    /// Whether the settings chose where it starts, and not the directory or the fleet.
    pub chose_start: bool,
    ingest: Arc<Ingest>,
    stores: Stores,
    verdict: oneshot::Receiver<Result<()>>,
    outcome: watch::Sender<Option<Result<()>>>,
    /// Its part in a fleet, and where to tell how that ended.
    worker: Option<BoxFuture<'static, Result<()>>>,
    left: watch::Sender<Option<Result<()>>>,
}

enum Found {
    Log(Log),
    Empty(Box<Directory>),
}

impl ConsumerBuilder {
    /// Opens or creates the log, and returns once Kinesis has answered for the first shard.
    ///
    /// If the log exists and Kinesis cannot be reached, this succeeds: cursors read what is there
    /// while ingest keeps trying. A new log waits up to 10 minutes for a service that throttles, or
    /// a stream that is being created.
    ///
    /// # Errors
    ///
    /// A setting is invalid; the stream, the credentials, the region or a permission is missing;
    /// or the directory is locked, unwritable, damaged, of a newer format or another stream's.
    /// The directory is then left as it was.
    pub async fn start(self) -> Result<Consumer> {
        self.prepare().await?.launch().await
    }

    pub(crate) async fn prepare(self) -> Result<Launch> {
        self.check()?;
        // Lines of the log need to say which stream they are about only if there can be several.
        let name =
            self.name.as_deref().or(self.stream.as_deref().and_then(|it| it.rsplit('/').next()));
        let span = match name.filter(|_| self.host.as_ref().is_some_and(Host::is_shared)) {
            Some(name) => tracing::info_span!(parent: None, "stream", id = %name),
            None => Span::none(),
        };
        Box::pin(prepare(self, span.clone()).instrument(span)).await
    }
}

async fn prepare(settings: ConsumerBuilder, span: Span) -> Result<Launch> {
    let named = settings.stream.as_deref().map(StreamRef::parse).transpose()?;
    let host = settings.host.clone().unwrap_or_else(|| Host::new(settings.limits, 1));
    let name = settings.name.clone().or(named.as_ref().map(|it| it.short_name().into()));
    let (given, limiting) = (settings.clone(), host.clone());
    let finding = blocking(move || {
        let options = Options {
            name: given.name,
            span,
            max_age: given.max_age,
            patience: given.timing.takeover_window * 12,
            lock_wait: given.lock_wait,
            fs: given.file_system,
            ..limiting.log_options(name.as_deref(), &given.data_dir)?
        };
        find(&given.data_dir, options, named)
    });
    let (found, stream) = finding.await?;

    let membership = host.admit(settings.name.as_deref().unwrap_or(stream.short_name()))?;
    let api = Arc::new(Api::new(stream, settings.aws.clone(), settings.timing).await?);
    super::placement::restore(&settings.data_dir, &api).await?;
    let is_new = matches!(found, Found::Empty(_));
    let table = settings.table_for(match &found {
        Found::Log(log) => log.state(|state| state.lease_table.clone()),
        Found::Empty(_) => None,
    })?;
    // The stream is looked for first, so that a mistyped name creates no table.
    let found = match found {
        Found::Log(log) => Ok(log),
        Found::Empty(directory) => Err((directory, api.describe_with_retry().await?)),
    };
    let stores =
        Stores { is_volume_encrypted: settings.is_volume_encrypted, has_plain_table: false };
    if let Some(complaint) = found.as_ref().err().and_then(|(_, new)| stores.volume_complaint(new))
    {
        return Err(Error::invalid(complaint));
    }
    #[cfg(feature = "fleet")]
    let joining = match &table {
        Some(table) => Some(settings.joining(table, api.region()).await?),
        None => None,
    };
    #[cfg(feature = "fleet")]
    let stores =
        Stores { has_plain_table: joining.as_ref().is_some_and(|it| !it.has_key()), ..stores };
    let mut chose_start = false;
    let log = Arc::new(match found {
        Ok(log) => log,
        Err((directory, description)) => {
            let chose = &mut chose_start;
            let mut first =
                || new_stream(&description, settings.start_from).inspect(|_| *chose = true);
            #[cfg(feature = "fleet")]
            let stream = match &joining {
                Some(it) => {
                    it.stream_for_new((&description.arn, description.created), first).await?
                }
                None => first()?,
            };
            #[cfg(not(feature = "fleet"))]
            let stream = first()?;
            blocking(move || Ok(directory.create(stream, description.retention)?)).await?
        }
    });
    #[cfg(feature = "fleet")]
    if let Some(joining) = &joining {
        joining.bind(&log, &settings.data_dir).await?;
    }

    let own_name = || ConsumerRef::Name(log.state(|state| state.stream.consumer_name.clone()));
    let ingest_settings = ingest::Settings {
        mode: settings.mode,
        poll_interval: settings.poll_interval_in_effect(),
        makes_up_consumer: settings.consumer.is_none() && table.is_none(),
        consumer: settings.consumer.unwrap_or_else(own_name),
        list_shards_every: settings.list_shards_every,
        is_new,
    };
    let (ingest, verdict) =
        Ingest::new(log.clone(), api.clone(), ingest_settings, host.budgets().ingest.pool());
    let (outcome, outcomes) = watch::channel(None);
    let (left, lefts) = watch::channel(None);
    let registry = Registry::new(Source::new(log.clone(), Some(api), host.budgets()));
    if table.is_none() {
        registry.store_in(&settings.data_dir).await?;
    }
    let dead_letters = DeadLetterStore {
        data_dir: settings.data_dir,
        #[cfg(feature = "fleet")]
        table: joining.as_ref().map(|joining| joining.dead_letters()),
        #[cfg(not(feature = "fleet"))]
        table: None,
    };
    let processors = Processors::new(registry.clone(), dead_letters);
    let stop = CancellationToken::new();
    #[cfg(feature = "fleet")]
    let fleet = joining.map(|joining| {
        let processors = processors.clone();
        let grace = move || processors.grace().max(super::inner::SHUTDOWN_GRACE);
        joining.into_fleet((log.clone(), registry.clone(), ingest.clone()), grace, stop.clone())
    });
    #[cfg(feature = "fleet")]
    if let Some(fleet) = &fleet {
        processors.peers.get_or_init(|| Arc::downgrade(fleet) as _);
    }
    let online = Some(Online {
        ingest: ingest.clone(),
        outcome: outcomes,
        left: lefts,
        #[cfg(feature = "fleet")]
        fleet: fleet.as_ref().map(Arc::downgrade).unwrap_or_default(),
    });
    #[cfg(feature = "fleet")]
    let worker = fleet.map(|fleet| Box::pin(fleet.run()) as BoxFuture<_>);
    #[cfg(not(feature = "fleet"))]
    let worker = None;
    let consumer = Consumer::from(Inner::new(host, registry, processors, online, stop));
    *consumer.0.membership.lock() = Some(membership);
    Ok(Launch { consumer, chose_start, ingest, stores, verdict, outcome, worker, left })
}

/// Locks the directory, and opens its log if it has one. Gives the stream to read.
fn find(dir: &Path, options: Options, named: Option<StreamRef>) -> Result<(Found, StreamRef)> {
    let directory = match &named {
        Some(stream) => match Directory::lock_or_create(dir, options)? {
            directory if directory.has_log()? => directory,
            directory => return Ok((Found::Empty(directory.into()), stream.clone())),
        },
        None => Directory::lock(dir, options).map_err(|error| match error {
            fanlog_storage::Error::NoLog(_) => Error::invalid(format_args!(
                "{dir:?} holds no log yet; name a stream with --stream"
            )),
            error => error.into(),
        })?,
    };
    let log = directory.open()?;
    let held = log.state(|state| state.stream.clone());
    match named {
        Some(stream) if !stream.may_be(&held) => {
            let remedy = "give each stream a directory of its own";
            let message = format_args!("{dir:?} holds {}, not {stream}; {remedy}", held.arn);
            Err(Error::new(ErrorKind::WrongStream, message))
        }
        named => Ok((Found::Log(log), named.unwrap_or(StreamRef::Arn(held.arn)))),
    }
}

fn new_stream(description: &Description, start_from: StartFrom) -> Result<Stream> {
    let Description { arn, created, retention, now, .. } = description.clone();
    let start = match start_from {
        StartFrom::TrimHorizon => None,
        StartFrom::Latest => Some(now),
        StartFrom::Time(time) => {
            let (time, horizon) = (Timestamp::from(time), now - retention);
            let problem = if time > now + Duration::from_secs(1) {
                Some("is in the future; use `latest` or an earlier time".into())
            } else if time.max(created) < horizon {
                let oldest = text::time(horizon);
                Some(format!("has left Kinesis; use `trim-horizon` or a time after {oldest}"))
            } else {
                None
            };
            if let Some(problem) = problem {
                return Err(Error::invalid(format_args!(
                    "the start, {}, {problem}",
                    text::time(time)
                )));
            }
            Some(time.min(now))
        }
    };
    Ok(Stream { arn, created, consumer_name: make_up_name(), start })
}

impl Launch {
    pub async fn launch(self) -> Result<Consumer> {
        self.launch_or(|| {}).await
    }

    /// Starts ingest and waits for its verdict. On failure `clean_up` runs while the directory is
    /// still locked.
    pub async fn launch_or(self, clean_up: impl FnOnce()) -> Result<Consumer> {
        let Self { consumer, ingest, stores, verdict, outcome, worker, left, .. } = self;
        let Inner { log, registry, stop, .. } = &*consumer.0.0;
        let span =
            tracing::info_span!(parent: consumer.span(), "ingest", stream = %ingest.api.stream);
        let running = ingest.clone().run(stop.clone().cancelled_owned());
        let mut running = tokio::spawn(running.instrument(span));
        let (log, registry, stop, leaving) =
            (log.clone(), registry.clone(), stop.clone(), left.subscribe());
        if let Some(working) = worker.map(|it| tokio::spawn(it.instrument(consumer.span().clone())))
        {
            tokio::spawn(async move {
                left.send_replace(Some(working.await.map_err(Error::task).flatten()));
            });
        } else {
            drop(left);
        }
        tokio::spawn(async move {
            let result = tokio::select! {
                result = &mut running => result.map_err(Error::task).flatten(),
                // Short of a shutdown, only a panic ends a worker with an error.
                Err(error) = ended(leaving) => {
                    let was_stopping = stop.is_cancelled();
                    stop.cancel();
                    let result = running.await.map_err(Error::task).flatten();
                    if was_stopping { result } else { Err(error) }
                }
            };
            if let Err(error) = &result {
                // Cursors get all that was received before they get the error.
                let _ = tokio::time::timeout(Duration::from_secs(1), log.sync()).await;
                registry.set_phase(Phase::Failed(error.clone()));
            }
            outcome.send_replace(Some(result));
        });

        #[cfg(feature = "fleet")]
        consumer.0.spawn(super::sharing::run(consumer.0.0.clone()));
        consumer.0.spawn(super::placement::store(consumer.data_dir().into(), ingest.api.clone()));
        consumer.0.spawn(stores.warn(ingest.api.clone()));
        let every = ingest.api.timing.takeover_window;
        consumer.0.spawn(super::risks::keep_warning(consumer.0.0.clone(), every));
        if consumer.host().is_shared() {
            consumer.0.spawn(consumer.host().clone().keep_sharing_disk());
        }

        let error = tokio::select! {
            Ok(Ok(())) = verdict => {
                // This shrinks the host's other logs, which a start that fails must not do.
                let stream = Arc::<Inner>::downgrade(&consumer.0.0);
                consumer.0.membership.lock().as_ref().inspect(|it| it.attach(stream));
                return Ok(consumer);
            }
            stopped = consumer.stopped() => match stopped {
                Ok(()) => return Ok(consumer),
                Err(error) => error,
            },
        };
        consumer.stop_tasks().await;
        let _ = consumer.left().await;
        clean_up();
        // Other processes may go by the same name, unless it is this directory's own.
        if ingest.settings.makes_up_consumer {
            ingest.api.undo_registration().await;
        }
        undo(&consumer, &ingest).await;
        Err(error)
    }

    /// Gives up before ingest has started.
    #[cfg(feature = "cli")]
    pub async fn close(self) {
        undo(&self.consumer, &self.ingest).await
    }
}

/// Closes the log, and takes it away if this start made it.
async fn undo(consumer: &Consumer, ingest: &Ingest) {
    let (log, is_new) = (consumer.0.log.clone(), ingest.settings.is_new);
    // The first error is the one to tell.
    let _ = blocking(move || Ok(if is_new { log.discard() } else { log.close() }?)).await;
    // A client's connection can keep the consumer, and must not keep its name from the next start.
    let membership = consumer.0.membership.lock().take();
    drop(membership);
}
