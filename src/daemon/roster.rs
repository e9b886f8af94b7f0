//! The processors that the daemon runs: starting, stopping and replacing each by itself.

use std::collections::BTreeMap;

use fanlog_storage::CursorName;
use futures_util::future::try_join_all;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::descriptors;
use super::supervisor::Supervisor;
use crate::aws::AwsSettings;
use crate::config::processor::{HandlerConfig, ProcessorConfig};
use crate::config::secrets::Named;
use crate::handler::child::tmp;
use crate::{Consumer, Result, ShardState};

pub(super) struct Roster {
    consumer: Consumer,
    aws: AwsSettings,
    /// How many files the process may have open, and how many a processor that starts now may.
    descriptors: (usize, usize),
    /// A secret stays in the environment when its processor or token is taken out.
    named: Named,
    /// The last under each name, until it has ended.
    lives: BTreeMap<CursorName, Life>,
    /// They stop by themselves when the consumer does.
    tasks: JoinSet<()>,
}

#[derive(Clone, Default)]
struct Life {
    stop: CancellationToken,
    ended: CancellationToken,
}

impl Roster {
    pub fn new(consumer: Consumer, aws: AwsSettings, descriptors: usize) -> Self {
        tmp::remove_all(consumer.data_dir());
        let (named, lives, tasks) = Default::default();
        Self { consumer, aws, descriptors: (descriptors, 0), named, lives, tasks }
    }

    /// Notes what the processors that start from now on share.
    pub fn prepare(&mut self, named: &Named, processors: usize) {
        let unended =
            self.consumer.status().shards.iter().filter(|it| it.state != ShardState::Ended).count();
        self.descriptors.1 =
            descriptors::for_each_processor(self.descriptors.0, unended, processors);
        self.named.add(named);
        self.lives.retain(|_, life| !life.ended.is_cancelled());
        while self.tasks.try_join_next().is_some() {}
    }

    fn enrol(&mut self, mut processor: ProcessorConfig) -> (Supervisor, Life) {
        if let HandlerConfig::Kcl(program, _) | HandlerConfig::Lambda(program, _) =
            &mut processor.handler
        {
            program.hidden = self.named.hidden_from(&processor.named);
        }
        if let Some(hidden) = processor.describe_hidden(&self.named) {
            tracing::info!("{hidden}");
        }
        let (life, (_, descriptors)) = (Life::default(), self.descriptors);
        self.lives.insert(processor.name.clone(), life.clone());
        let supervisor = Supervisor {
            consumer: self.consumer.clone(),
            aws: processor.role.aws(&self.aws),
            processor,
            descriptors,
            stop: life.stop.clone(),
            signed: Default::default(),
        };
        (supervisor, life)
    }

    fn spawn(&mut self, life: Life, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(async move {
            let _ends = life.ended.drop_guard();
            work.await;
        });
    }

    /// All cursors exist before any reads, so that none starts after records were deleted.
    pub async fn start(&mut self, processors: Vec<ProcessorConfig>) -> Result<()> {
        let (supervisors, lives): (Vec<_>, Vec<_>) =
            processors.into_iter().map(|it| self.enrol(it)).unzip();
        let opened = try_join_all(supervisors.into_iter().map(Supervisor::open)).await?;
        lives.into_iter().zip(opened).for_each(|(life, work)| self.spawn(life, work));
        Ok(())
    }

    /// Has it finish its calls. The token is cancelled once it has, or at once if there is none.
    pub fn stop(&self, name: &CursorName) -> CancellationToken {
        let life = self.lives.get(name).cloned().unwrap_or_else(|| {
            let life = Life::default();
            life.ended.cancel();
            life
        });
        life.stop.cancel();
        life.ended
    }

    /// Starts it once any other of its name has stopped, which the token says.
    pub fn replace(&mut self, processor: ProcessorConfig) -> CancellationToken {
        let stopped = self.stop(&processor.name);
        let ((supervisor, life), before) = (self.enrol(processor), stopped.clone());
        self.spawn(life, async move {
            before.cancelled().await;
            supervisor.run().await;
        });
        stopped
    }

    pub async fn shutdown(&mut self) {
        self.tasks.shutdown().await;
    }
}
