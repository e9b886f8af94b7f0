//! The processors that the daemon runs: starting, stopping and replacing each by itself.

use std::collections::{BTreeMap, BTreeSet};

use fanlog_storage::CursorName;
use futures_util::future::try_join_all;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::supervisor::Supervisor;
use crate::aws::{Arn, AwsSettings};
use crate::budget::descriptors;
use crate::config::processor::ProcessorConfig;
use crate::config::secrets::EnvRefs;
use crate::handler::child::scratch;
use crate::handler::kind::HandlerContext;
use crate::{Consumer, Result, ShardState};

pub(super) struct ProcessorSet {
    consumer: Consumer,
    aws: AwsSettings,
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
    stop: CancellationToken,
    /// A successor can start: it has ended, or is only finishing calls that take long.
    made_way: CancellationToken,
    ended: CancellationToken,
}

impl TaskHandle {
    fn new() -> Self {
        let ended = CancellationToken::new();
        Self { stop: CancellationToken::new(), made_way: ended.child_token(), ended }
    }
}

impl ProcessorSet {
    pub fn new(consumer: Consumer, aws: AwsSettings, descriptors: usize) -> Self {
        scratch::remove_all(consumer.data_dir());
        Self {
            consumer,
            aws,
            descriptors,
            descriptors_each: 0,
            env_refs: EnvRefs::default(),
            handles: BTreeMap::new(),
            tasks: JoinSet::new(),
        }
    }

    /// Notes what the processors that start from now on share.
    pub fn prepare(&mut self, env_refs: &EnvRefs, processors: usize) {
        let unended =
            self.consumer.status().shards.iter().filter(|it| it.state != ShardState::Ended).count();
        self.descriptors_each =
            descriptors::for_each_processor(self.descriptors, unended, processors);
        self.env_refs.add(env_refs);
        self.handles
            .retain(|_, handle| !(handle.stop.is_cancelled() && handle.ended.is_cancelled()));
        while self.tasks.try_join_next().is_some() {}
    }

    fn register(&mut self, processor: ProcessorConfig) -> (Supervisor, TaskHandle) {
        if let Some(hidden) = processor.describe_hidden(&self.env_refs) {
            tracing::info!("{hidden}");
        }
        let handle = TaskHandle::new();
        self.handles.insert(processor.name.clone(), handle.clone());
        let stream_arn = self.consumer.stream().arn.clone();
        let context = HandlerContext {
            function_arn: processor.function_arn(Arn::of(&stream_arn)),
            stream_arn,
            data_dir: self.consumer.data_dir().into(),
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
        self.tasks.spawn(async move {
            let _ends = handle.ended.drop_guard();
            work.await;
        });
    }

    /// All cursors exist before any reads, so that none starts after records were deleted.
    pub async fn start(&mut self, processors: Vec<ProcessorConfig>) -> Result<()> {
        let (supervisors, handles): (Vec<_>, Vec<_>) =
            processors.into_iter().map(|it| self.register(it)).unzip();
        let opened = try_join_all(supervisors.into_iter().map(Supervisor::open)).await?;
        handles.into_iter().zip(opened).for_each(|(handle, work)| self.spawn(handle, work));
        Ok(())
    }

    /// Those that run, or are about to.
    pub fn names(&self) -> BTreeSet<CursorName> {
        let wanted = self.handles.iter().filter(|(_, handle)| !handle.stop.is_cancelled());
        wanted.map(|(name, _)| name.clone()).collect()
    }

    /// Has it finish its calls. The token is cancelled once it has, or at once if there is none.
    pub fn stop(&self, name: &CursorName) -> CancellationToken {
        self.ask_to_stop(name).ended
    }

    fn ask_to_stop(&self, name: &CursorName) -> TaskHandle {
        let handle = self.handles.get(name).cloned().unwrap_or_else(|| {
            let handle = TaskHandle::new();
            handle.ended.cancel();
            handle
        });
        handle.stop.cancel();
        handle
    }

    /// Starts it once any other of its name has made way. The token says when that one has ended.
    pub fn replace(&mut self, processor: ProcessorConfig) -> CancellationToken {
        let TaskHandle { made_way, ended, .. } = self.ask_to_stop(&processor.name);
        let (supervisor, handle) = self.register(processor);
        self.spawn(handle, async move {
            made_way.cancelled().await;
            supervisor.run().await;
        });
        ended
    }

    pub async fn shutdown(&mut self) {
        self.tasks.shutdown().await;
    }
}
