//! The processors that run on one stream: starting, stopping and replacing each by itself.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use fanlog_storage::CursorName;
use futures_util::future::try_join_all;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::consumer::note_cursors;
use super::plan::Plan;
use super::supervisor::Supervisor;
use crate::aws::{Arn, AwsSettings};
use crate::budget::descriptors;
use crate::config::processor::ProcessorConfig;
use crate::config::secrets::EnvRefs;
use crate::handler::kind::{HandlerConfig, HandlerContext};
use crate::{Consumer, Result};

pub(super) struct ProcessorSet {
    pub consumer: Consumer,
    aws: AwsSettings,
    /// The directory in which children get their scratch space.
    scratch_in: PathBuf,
    /// How many files the process may have open, and how many a processor that starts now may.
    descriptors: usize,
    descriptors_each: usize,
    /// A secret stays in the environment when its processor or token is taken out.
    env_refs: EnvRefs,
    /// The last under each name, until it has ended.
    handles: BTreeMap<CursorName, TaskHandle>,
    /// They stop by themselves when the consumer does.
    tasks: JoinSet<()>,
}

#[derive(Clone)]
struct TaskHandle {
    /// A reload keeps it for as long as the processor's settings stay the same.
    handler: Arc<dyn HandlerConfig>,
    stop: CancellationToken,
    /// A successor can start: it has ended, or is only finishing calls that take long.
    made_way: CancellationToken,
    ended: CancellationToken,
}

/// A processor that is being stopped, started, or both.
pub(super) struct Replaced {
    pub consumer: Consumer,
    pub name: CursorName,
    /// It is cancelled once the old one has ended, if there was one.
    pub ended: Option<CancellationToken>,
    pub has_successor: bool,
}

impl TaskHandle {
    fn new(handler: Arc<dyn HandlerConfig>) -> Self {
        let ended = CancellationToken::new();
        Self { handler, stop: CancellationToken::new(), made_way: ended.child_token(), ended }
    }
}

impl ProcessorSet {
    pub fn new(
        consumer: Consumer,
        aws: AwsSettings,
        scratch_in: PathBuf,
        descriptors: usize,
    ) -> Self {
        Self {
            consumer,
            aws,
            scratch_in,
            descriptors,
            descriptors_each: 0,
            env_refs: EnvRefs::default(),
            handles: BTreeMap::new(),
            tasks: JoinSet::new(),
        }
    }

    /// Notes what the processors that start from now on share.
    fn prepare(&mut self, Plan { config, .. }: &Plan) {
        let processors = config.processors.iter().map(|it| it.streams.len().max(1)).sum();
        let (streams, shards) =
            (config.tables.names().len(), self.consumer.host().unended_shards());
        self.descriptors_each =
            descriptors::for_each_processor(self.descriptors, streams, shards, processors);
        self.env_refs.add(&config.env_refs);
        self.handles
            .retain(|_, handle| !(handle.stop.is_cancelled() && handle.ended.is_cancelled()));
        while self.tasks.try_join_next().is_some() {}
    }

    fn register(&mut self, processor: ProcessorConfig) -> (Supervisor, TaskHandle) {
        if let Some(hidden) = processor.describe_hidden(&self.env_refs) {
            tracing::info!("{hidden}");
        }
        let handle = TaskHandle::new(processor.handler.clone());
        self.handles.insert(processor.name.clone(), handle.clone());
        let stream_arn = self.consumer.stream().arn.clone();
        let context = HandlerContext {
            function_arn: processor.function_arn(Arn::of(&stream_arn)),
            stream_name: self.consumer.name().into(),
            stream_arn,
            data_dir: self.scratch_in.clone(),
            descriptors: self.descriptors_each,
            hidden: self.env_refs.hidden_from(&processor.env_refs),
            aws: processor.role.aws(&self.aws),
            assumes_role: processor.role.assumed().is_some(),
            signed: Default::default(),
        };
        let consumer = self.consumer.clone();
        let TaskHandle { stop, made_way, .. } = handle.clone();
        (Supervisor { processor, consumer, context, stop, made_way }, handle)
    }

    fn spawn(&mut self, handle: TaskHandle, work: impl Future<Output = ()> + Send + 'static) {
        let work = async move {
            let _ends = handle.ended.drop_guard();
            work.await;
        };
        self.tasks.spawn(work.instrument(self.consumer.span().clone()));
    }

    /// All cursors exist before any reads, so that none starts after records were deleted.
    pub async fn start(&mut self, plan: &Plan) -> Result<()> {
        self.prepare(plan);
        let (supervisors, handles): (Vec<_>, Vec<_>) =
            plan.stream.processors.iter().map(|it| self.register(it.clone())).unzip();
        let opened = try_join_all(supervisors.into_iter().map(Supervisor::open)).await?;
        handles.into_iter().zip(opened).for_each(|(handle, work)| self.spawn(handle, work));
        Ok(())
    }

    /// Those that run, or are about to.
    pub fn names(&self) -> BTreeSet<CursorName> {
        let wanted = self.handles.iter().filter(|(_, handle)| !handle.stop.is_cancelled());
        wanted.map(|(name, _)| name.clone()).collect()
    }

    /// Stops the processors that the plan lacks, and starts those that are new or have changed.
    pub fn follow(&mut self, plan: &Plan) -> Vec<Replaced> {
        note_cursors(&self.consumer, &plan.stream);
        self.prepare(plan);
        let unwanted = &self.names() - &plan.stream.processor_names();
        let mut replaced = Vec::from_iter(unwanted.iter().map(|name| self.stop(name)));
        for processor in &plan.stream.processors {
            let running = self.handles.get(&processor.name).filter(|it| !it.stop.is_cancelled());
            if running.is_none_or(|it| !Arc::ptr_eq(&it.handler, &processor.handler)) {
                replaced.push(self.replace(processor.clone()));
            }
        }
        replaced
    }

    /// Has it finish its calls.
    pub fn stop(&self, name: &CursorName) -> Replaced {
        let handle = self.handles.get(name).inspect(|handle| handle.stop.cancel());
        let ended = handle.map(|handle| handle.ended.clone());
        Replaced {
            consumer: self.consumer.clone(),
            name: name.clone(),
            ended,
            has_successor: false,
        }
    }

    /// Starts it once any other of its name has made way.
    fn replace(&mut self, processor: ProcessorConfig) -> Replaced {
        let made_way = self.handles.get(&processor.name).map(|old| old.made_way.clone());
        let replaced = Replaced { has_successor: true, ..self.stop(&processor.name) };
        let (supervisor, handle) = self.register(processor);
        self.spawn(handle, async move {
            if let Some(made_way) = made_way {
                made_way.cancelled().await;
            }
            supervisor.run().await;
        });
        replaced
    }

    pub async fn shutdown(mut self) {
        self.tasks.shutdown().await;
    }
}
