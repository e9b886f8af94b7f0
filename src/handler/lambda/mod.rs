//! A Lambda function's code, run here: a pool of children, each with a Runtime API of its own.
//!
//! 1. A child takes one event at a time, from any shard. There are never more than `concurrency`.
//! 2. A child goes back to the pool only after it has answered. Otherwise it is killed, so that it
//!    cannot still be at work on records that another has been given.

mod api;
mod instance;
mod peer;

use std::sync::Arc;
use std::time::{Duration, Instant};

use instance::Instance;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::child::Program;
use super::child::reaper::Reaper;
use super::lambda_event::EventWriter;
use super::reply;
use crate::aws::Arn;
use crate::processor::{Call, Checkpointer, Failure, Handled, Handler};

/// After a start has failed, calls fail for the same reason for this long. Otherwise each shard
/// would try one of its own.
const START_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub concurrency: usize,
    pub timeout: Duration,
    /// How long a child is kept without an event.
    pub max_idle: Duration,
}

/// What every child is started with.
#[derive(Debug)]
struct Template {
    program: Program,
    reaper: Arc<Reaper>,
    function_arn: String,
}

/// Each with the time of its last answer, the earliest first.
type Idle = Mutex<Vec<(Instance, Instant)>>;

pub(crate) struct Lambda {
    template: Template,
    timeout: Duration,
    events: EventWriter,
    places: Semaphore,
    idle: Arc<Idle>,
    failed_start: Mutex<Option<(Failure, Instant)>>,
    _shrinking: AbortOnDropHandle<()>,
}

impl Lambda {
    pub fn new(
        mut program: Program,
        limits: Limits,
        reaper: Arc<Reaper>,
        stream_arn: &str,
        function_arn: String,
    ) -> Self {
        add_environment(&mut program, Arn::of(&function_arn));
        let idle = Arc::<Idle>::default();
        Self {
            template: Template { program, reaper, function_arn },
            timeout: limits.timeout,
            events: EventWriter::new(stream_arn),
            places: Semaphore::new(limits.concurrency),
            failed_start: Mutex::default(),
            _shrinking: AbortOnDropHandle::new(tokio::spawn(shrink(idle.clone(), limits.max_idle))),
            idle,
        }
    }

    /// A child that is waiting for an event. The last to have answered is taken, so that the
    /// others fall idle.
    async fn take(&self) -> Result<Instance, Failure> {
        loop {
            let Some((mut instance, _)) = self.idle.lock().pop() else { break };
            match instance.ready(self.timeout).await {
                Ok(()) => return Ok(instance),
                Err(why) => tracing::info!("replacing a child: {why}"),
            }
            instance.kill().await;
        }
        let failed = self.failed_start.lock().clone();
        if let Some((failure, _)) = failed.filter(|(_, at)| at.elapsed() < START_PAUSE) {
            return Err(failure);
        }
        Instance::start(&self.template, self.timeout).await.map_err(|failure| {
            let failure =
                Failure::new(format_args!("the function did not start: {failure}")).unsent();
            self.failed_start.lock().insert((failure, Instant::now())).0.clone()
        })
    }
}

impl Handler for Lambda {
    type State = ();

    async fn start(&self, _: Checkpointer) -> Result<(), Failure> {
        Ok(())
    }

    async fn handle(&self, (): &mut (), call: Call) -> Result<Handled, Failure> {
        let _place = self.places.acquire().await?;
        let mut instance = self.take().await?;
        let (event, arn) = (self.events.body(call.clone())?, &self.template.function_arn);
        match instance.invoke(event, arn, self.timeout).await {
            Ok(answer) => {
                self.idle.lock().push((instance, Instant::now()));
                reply::judge_returned(&answer.map_err(Failure::new)?, &call)
            }
            Err(failure) => {
                instance.kill().await;
                Err(failure)
            }
        }
    }

    fn fit(&self, call: &Call) -> usize {
        self.events.fit(call)
    }

    /// A wait for a free child, or for one to start, is no part of the function's time.
    fn keeps_own_deadlines(&self) -> bool {
        true
    }
}

async fn shrink(idle: Arc<Idle>, max_idle: Duration) {
    loop {
        tokio::time::sleep(max_idle / 4).await;
        idle.lock().retain(|(_, since)| since.elapsed() < max_idle);
    }
}

/// Sets what runtime clients read and Lambda would set, unless the processor's `env` does.
fn add_environment(program: &mut Program, function: Arn<'_>) {
    let Program { args, dir, hidden, env, .. } = program;
    let name = function.resource.trim_start_matches("function:");
    let inherited =
        |name: &str| std::env::var(name).ok().filter(|_| !hidden.iter().any(|it| it == name));
    let value = |name: &str| env.get(name).map(|it| it.expose().to_owned()).or(inherited(name));
    let region = value("AWS_REGION").unwrap_or(function.region.into());
    // Some clients would send their calls of the Runtime API to a proxy.
    let exempt = ["no_proxy", "NO_PROXY"].into_iter().find_map(value);
    let exempt = match exempt.filter(|it| !it.is_empty()) {
        Some(all) if all == "*" => all,
        Some(hosts) => hosts + ",127.0.0.1",
        None => "127.0.0.1".into(),
    };
    env.extend(["no_proxy", "NO_PROXY"].map(|name| (name.into(), exempt.clone().into())));
    for (variable, value) in [
        ("AWS_REGION", region.clone()),
        ("AWS_DEFAULT_REGION", region),
        ("AWS_LAMBDA_FUNCTION_NAME", name.into()),
        ("AWS_LAMBDA_FUNCTION_VERSION", "$LATEST".into()),
        ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "1024".into()),
        ("AWS_LAMBDA_LOG_GROUP_NAME", format!("/aws/lambda/{name}")),
        ("AWS_LAMBDA_LOG_STREAM_NAME", "fanlog".into()),
        ("LAMBDA_TASK_ROOT", dir.to_string_lossy().into()),
        ("_HANDLER", args.last().cloned().unwrap_or("bootstrap".into())),
    ] {
        env.entry(variable.into()).or_insert(value.into());
    }
    // These would switch a client to another way of working.
    for variable in ["AWS_LAMBDA_MAX_CONCURRENCY", "AWS_LAMBDA_INITIALIZATION_TYPE"] {
        env.remove(variable);
        hidden.push(variable.into());
    }
}
