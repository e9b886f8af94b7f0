//! The streams that the daemon runs: starting, stopping and replacing each by itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use super::plan::Plan;
use super::stream_task::{Process, StreamTask};
use crate::outcome::Outcome;

/// A stream that has no table has no name here.
type Name = Option<String>;

pub(super) struct StreamSet {
    process: Process,
    /// Each with a token that is cancelled once it has ended.
    wanted: BTreeMap<Name, (Arc<StreamTask>, CancellationToken)>,
    leaving: Vec<(Name, CancellationToken)>,
    tasks: JoinSet<Outcome>,
}

impl StreamSet {
    pub fn new(process: Process) -> Self {
        Self { process, wanted: BTreeMap::new(), leaving: Vec::new(), tasks: JoinSet::new() }
    }

    pub fn get(&self, name: &Name) -> Option<&Arc<StreamTask>> {
        self.wanted.get(name).map(|(task, _)| task)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Arc<StreamTask>)> {
        self.wanted.iter().map(|(name, (task, _))| (name, task))
    }

    /// Starts the streams, each once any other that may have its directory has ended. All have their
    /// parts of the disk before any log is opened, or the first would be given all of it.
    pub fn start(&mut self, plans: Vec<Plan>) {
        let new = |plan| StreamTask::new(self.process.clone(), plan);
        for task in Vec::from_iter(plans.into_iter().map(new)) {
            let name = task.plan().stream.name.clone();
            self.stop(&name);
            let (before, ended) = (self.in_the_way_of(&task.plan()), CancellationToken::new());
            self.wanted.insert(name.clone(), (task.clone(), ended.clone()));
            let span = name.as_ref().map_or(
                Span::none(),
                |name| tracing::info_span!(parent: None, "stream", id = %name),
            );
            let work = async move {
                let _ends = ended.drop_guard();
                for other in before {
                    other.cancelled().await;
                }
                task.run().await
            };
            self.tasks.spawn(work.instrument(span));
        }
    }

    /// A stream that has no directory yet may be one that is leaving under another name.
    fn in_the_way_of(&self, Plan { config, stream }: &Plan) -> Vec<CancellationToken> {
        let (root, name) = (config.tables.root.as_ref(), stream.name.as_ref());
        let is_new = root.zip(name).is_some_and(|(root, name)| !root.home_of(name).exists());
        let in_the_way = self.leaving.iter().filter(|(other, _)| is_new || *other == stream.name);
        in_the_way.map(|(_, ended)| ended.clone()).collect()
    }

    /// The token is cancelled once it has ended.
    pub fn stop(&mut self, name: &Name) -> Option<CancellationToken> {
        let (task, ended) = self.wanted.remove(name)?;
        task.stop.cancel();
        self.leaving.retain(|(_, ended)| !ended.is_cancelled());
        self.leaving.push((name.clone(), ended.clone()));
        Some(ended)
    }

    /// Resolves if the only stream ends, or any one's task panics. It is cancel-safe.
    pub async fn ended(&mut self) -> Outcome {
        loop {
            let Some(joined) = self.tasks.join_next().await else { return Ok(()) };
            match joined? {
                ended if self.wanted.contains_key(&None) => return ended,
                Err(error) => {
                    tracing::error!("a stream that was stopped did not end well: {error}")
                }
                Ok(()) => {}
            }
        }
    }

    /// Stops all streams, and then the server. Until then a stream's clients are told to try again, and
    /// not that there is no such stream.
    pub async fn shutdown(mut self) -> Outcome {
        self.iter().for_each(|(_, task)| task.stop.cancel());
        let mut result = Ok(());
        while let Some(joined) = self.tasks.join_next().await {
            result = result.and(joined.map_err(Into::into).flatten());
        }
        result.and(self.process.server.close().await.map_err(Into::into))
    }
}
