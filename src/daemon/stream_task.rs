//! Keeping one stream running. If it is one of several, it is started again after any error, and the
//! others notice nothing. If it is the only one, its error ends the process.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanlog_storage::CursorName;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::consumer::{builder, note_cursors};
use super::plan::Plan;
use super::processor_set::{ProcessorSet, Replaced};
use super::{locate, renames};
use crate::backoff::Backoff;
use crate::config::declared::Declared;
use crate::config::effective::Origin;
use crate::config::kcl::Application;
use crate::config::{Facts, credentials};
use crate::consumer::Launch;
use crate::cursor::control::Change;
use crate::handler::child::scratch;
use crate::host::{Expected, HostLimits};
use crate::outcome::Outcome;
use crate::server::Server;
use crate::{Consumer, ErrorKind, Host, Trouble};

const RESTART: Backoff =
    Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(60) };
/// After running for this long, a stream's next error counts as its first.
const CALM: Duration = Duration::from_secs(120);

/// What all streams have of the process.
#[derive(Clone)]
pub(super) struct Process {
    pub host: Host,
    pub server: Arc<Server>,
    /// How many files it may have open.
    pub descriptors: usize,
}

pub(super) struct StreamTask {
    process: Process,
    /// Set if it is one of several.
    expected: Option<Expected>,
    state: Mutex<State>,
    pub stop: CancellationToken,
    /// How its first start went.
    first_start: watch::Sender<Option<Result<(), String>>>,
}

struct State {
    plan: Arc<Plan>,
    running: Option<ProcessorSet>,
    trouble: Option<Trouble>,
}

impl StreamTask {
    pub fn new(process: Process, plan: Plan) -> Arc<Self> {
        let expected = plan.stream.name.as_ref().map(|name| {
            let dir = plan.config.tables.dir_of(name).ok().flatten();
            process.host.expect(name, dir.as_deref())
        });
        Arc::new(Self {
            process,
            expected,
            state: State { plan: plan.into(), running: None, trouble: None }.into(),
            stop: CancellationToken::new(),
            first_start: watch::Sender::default(),
        })
    }

    pub fn plan(&self) -> Arc<Plan> {
        self.state.lock().plan.clone()
    }

    pub fn consumer(&self) -> Option<Consumer> {
        self.state.lock().running.as_ref().map(|running| running.consumer.clone())
    }

    /// The processors that run, or will once the stream does.
    pub fn processors(&self) -> BTreeSet<CursorName> {
        let State { plan, running, .. } = &*self.state.lock();
        running.as_ref().map_or_else(|| plan.stream.processor_names(), ProcessorSet::names)
    }

    /// Starts and stops processors as the plan says, now or when the stream starts.
    pub fn follow(&self, plan: Plan) -> Vec<Replaced> {
        let mut state = self.state.lock();
        let replaced = state.running.as_mut().map(|running| running.follow(&plan));
        state.plan = plan.into();
        replaced.unwrap_or_default()
    }

    /// The next plan starts it again, if it has it.
    pub fn stop_processor(&self, name: &CursorName) -> Option<Replaced> {
        let state = self.state.lock();
        let running = state.running.as_ref()?;
        running.consumer.registry().table.unreserve(name);
        Some(running.stop(name))
    }

    /// Waits until it has been started once, and says why if that has failed.
    pub async fn until_tried(&self) -> Result<(), String> {
        let mut tried = self.first_start.subscribe();
        let outcome = tried.wait_for(Option::is_some).await.map(|outcome| outcome.clone());
        outcome.ok().flatten().unwrap_or(Ok(()))
    }

    /// Returns once it has been stopped.
    pub async fn run(&self) -> Outcome {
        loop {
            let started = Instant::now();
            let error = match self.run_once().await {
                Err(error) if self.expected.is_some() && !self.stop.is_cancelled() => error,
                ended => return ended,
            };
            self.state.lock().trouble.take_if(|_| started.elapsed() > CALM);
            let delay = RESTART.jittered(self.note_failure(error.to_string()));
            if tokio::time::timeout(delay, self.stop.cancelled()).await.is_ok() {
                return Ok(());
            }
        }
    }

    /// Gives the number of failures in a row.
    fn note_failure(&self, reason: String) -> u32 {
        self.note_first_start(Err(reason.clone()));
        let trouble = &mut self.state.lock().trouble;
        if Trouble::note(trouble, reason.clone()) {
            tracing::error!("the stream is not being read, and will be tried again: {reason}");
        }
        self.expected.iter().for_each(|expected| expected.set_trouble(trouble.clone()));
        trouble.as_ref().map_or(1, |it| it.attempts)
    }

    fn note_first_start(&self, outcome: Result<(), String>) {
        self.first_start.send_modify(|first| _ = first.get_or_insert(outcome));
    }

    async fn run_once(&self) -> Outcome {
        let plan = self.plan();
        let Some(launch) = self.stop.run_until_cancelled(self.prepare(&plan)).await.transpose()?
        else {
            return Ok(());
        };
        let (consumer, server) = (launch.consumer.clone(), &self.process.server);
        let serving = async {
            renames::check(&consumer, &plan.stream).await?;
            note_cursors(&consumer, &plan.stream);
            server.serve_stream(&consumer, plan.stream.name.is_none())
        };
        if let Err(error) = serving.await {
            launch.close().await;
            return Err(error.into());
        }
        let running = async {
            let is_new = launch.chose_start;
            launch.launch_or(|| server.forget(consumer.name())).await?;
            log_ignored(&consumer, &plan, is_new);
            self.start_readers(&consumer, &plan).await?;
            Ok(self.until_failure(&consumer).await?)
        };
        let result: Outcome = self.stop.run_until_cancelled(running).await.unwrap_or(Ok(()));
        let processors = self.state.lock().running.take();
        let closed = server.remove(consumer.name()).await;
        if let Some(processors) = processors {
            processors.shutdown().await;
        }
        result.and(closed.map_err(Into::into))
    }

    async fn prepare(&self, Plan { config, stream }: &Plan) -> Outcome<Launch> {
        let mut settings = locate(&config.tables, stream).await?;
        if let (Some(root), Some(name)) = (&config.tables.root, &stream.name) {
            let is_named = stream.settings.stream.data_dir.is_some();
            let dir = root.settle(name, settings.stream.data_dir.unwrap_or_default(), is_named)?;
            if root.is(&dir) {
                self.process.server.share_socket_with(name);
            }
            settings.stream.data_dir = Some(dir);
        }
        let mut builder = builder(settings)?.host(&self.process.host);
        builder.limits = HostLimits::default();
        Ok(stream.name.iter().fold(builder, |it, name| it.name(name)).prepare().await?)
    }

    /// A reload can have changed the plan since the log was opened with `first`, and can at any await.
    async fn start_readers(&self, consumer: &Consumer, first: &Arc<Plan>) -> Outcome {
        let plan = self.plan();
        if !Arc::ptr_eq(&plan, first) {
            renames::check(consumer, &plan.stream).await?;
            note_cursors(consumer, &plan.stream);
        }
        declare(consumer, &plan.stream.cursors).await?;
        let scratch_in = plan.config.tables.root.as_ref().map(|root| root.0.clone());
        let scratch_in = scratch_in.unwrap_or_else(|| {
            scratch::remove_all(consumer.data_dir());
            consumer.data_dir().into()
        });
        let aws = credentials::kinesis(&plan.stream.settings)?;
        let mut processors =
            ProcessorSet::new(consumer.clone(), aws, scratch_in, self.process.descriptors);
        processors.start(&plan).await?;
        let latest = {
            let mut state = self.state.lock();
            processors.follow(&state.plan);
            state.running = Some(processors);
            state.plan.clone()
        };
        if !Arc::ptr_eq(&latest, &plan) {
            declare(consumer, &latest.stream.cursors).await?;
        }
        if let Some(Application { cursor, mark: Some(mark), .. }) = &plan.config.application {
            consumer.registry().note_owner(cursor, Change::Kcl(*mark)).await;
        }
        let status = consumer.status();
        tracing::info!(stream = %status.stream_arn, shards = status.shards.len(), "running");
        self.expected.iter().for_each(|expected| expected.set_trouble(None));
        self.note_first_start(Ok(()));
        Ok(())
    }

    /// The log of a stream that has been deleted stays open, since it has the only copy of its records.
    async fn until_failure(&self, consumer: &Consumer) -> crate::Result<()> {
        let Err(error) = consumer.stopped().await else { return Ok(()) };
        let is_gone = matches!(error.kind(), ErrorKind::NotFound | ErrorKind::WrongStream);
        if is_gone && self.expected.is_some() {
            self.note_failure(error.to_string());
            consumer.until_stream_exists(RESTART).await;
        }
        Err(error)
    }
}

pub(super) async fn declare(
    consumer: &Consumer,
    cursors: impl IntoIterator<Item = &Declared>,
) -> crate::Result<()> {
    for cursor in cursors {
        consumer.registry().declare(&cursor.name, cursor.from.clone(), cursor.when_full).await?;
    }
    Ok(())
}

/// A file is read at every start, so what it has for the first is no cause for a warning.
fn log_ignored(consumer: &Consumer, Plan { config, stream }: &Plan, is_new: bool) {
    let has_cursor = &|name: &str| name.parse().is_ok_and(|name| consumer.registry().has(&name));
    let facts = Facts { is_new, has_table: consumer.lease_table().is_some(), has_cursor };
    for (key, why) in config.ignored(stream, &facts) {
        match config.effective.get(&key).map(|entry| entry.origin) {
            Some(Origin::Flag) => tracing::warn!("--{} is ignored: {why}", key.1.replace('_', "-")),
            Some(Origin::Variable) => {
                tracing::warn!("FANLOG_{} is ignored: {why}", key.1.to_uppercase())
            }
            _ if key.1 == "from" => tracing::info!("{key} is ignored: {why}"),
            _ => tracing::warn!("{key} is ignored: {why}"),
        }
    }
}
