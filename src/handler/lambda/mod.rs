//! A Lambda function's code, run here: a pool of children, each with a Runtime API of its own.
//!
//! 1. A child takes one event at a time, from any shard of any stream. There are never more than
//!    `concurrency`.
//! 2. A child goes back to the pool only after it has answered, or if it was given nothing. Otherwise
//!    it is killed, so that it cannot still be at work on records that another has been given.
//! 3. No two children share a `/tmp`, unless the user has said that they may.

mod api;
mod environment;
mod instance;
mod pool;
pub(crate) mod settings;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use instance::{Instance, Template};
use parking_lot::Mutex;
use pool::{Pool, Reservation, SharedPool};

use super::child::Program;
use super::child::tmp::Tmp;
use super::invoker::Target;
use super::lambda_event::Event;
use super::reply::Form;
use crate::aws::Arn;
use crate::processor::Failure;

/// After a start has failed, calls fail for the same reason for this long. Otherwise each shard
/// would try one of its own.
const START_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub concurrency: usize,
    pub timeout: Duration,
    /// How long a child is kept without an event.
    pub max_idle: Duration,
    /// Whether children have the machine's `/tmp`.
    pub shared_tmp: bool,
}

impl Limits {
    /// What the children of `program` get as `/tmp` on this system.
    pub async fn tmp(&self, program: &Program, data_dir: &Path) -> Tmp {
        if self.shared_tmp {
            Tmp::Shared
        } else {
            Tmp::for_each_child(program.code_in_tmp(), data_dir).await
        }
    }
}

/// Says why a function has only one child, if that is for want of a `/tmp` for each.
pub(crate) fn describe_limit(tmp: &Tmp) -> Option<String> {
    let Tmp::Unavailable { why, .. } = tmp else { return None };
    Some(format!(
        "it runs only one child, because this system cannot give each a /tmp of its own ({why}); \
         if the function uses no fixed name in /tmp, set shared_tmp = true"
    ))
}

/// The function, for one stream.
pub(crate) struct Lambda {
    template: Arc<Template>,
    timeout: Duration,
    pool: Arc<Pool>,
    failed_start: Mutex<Option<(Failure, Instant)>>,
}

impl Lambda {
    pub async fn new(
        mut program: Program,
        limits: Limits,
        function_arn: String,
        data_dir: &Path,
        pool: &SharedPool,
    ) -> Self {
        environment::add(&mut program, Arn::of(&function_arn));
        program.tmp = limits.tmp(&program, data_dir).await;
        let mut concurrency = limits.concurrency;
        if let Some(why) = describe_limit(&program.tmp) {
            tracing::warn!(processor = function_arn.rsplit(':').next(), "{why}");
            concurrency = 1;
        }
        Self {
            template: Template { program, function_arn }.into(),
            timeout: limits.timeout,
            pool: pool.join(concurrency, limits.max_idle),
            failed_start: Mutex::default(),
        }
    }

    async fn start_child(&self) -> Result<Instance, Failure> {
        let failed = self.failed_start.lock().clone();
        if let Some((failure, _)) = failed.filter(|(_, at)| at.elapsed() < START_PAUSE) {
            return Err(failure);
        }
        Instance::start(&self.template, self.timeout).await.map_err(|failure| {
            let failure = failure.about("the function did not start").unsent();
            self.failed_start.lock().insert((failure, Instant::now())).0.clone()
        })
    }
}

impl Target for Lambda {
    type Reservation = Reservation;
    const REPLY: Form = Form::Returned;
    /// A wait for a free child, or for one to start, is no part of the function's time.
    const KEEPS_OWN_DEADLINES: bool = true;

    async fn reserve(&self) -> Result<Reservation, Failure> {
        let mut reservation = self.pool.reserve().await?;
        while let Some(instance) = self.pool.take_idle(&self.template.function_arn) {
            match reservation.instance.insert(instance).ready(self.timeout).await {
                Ok(()) => return Ok(reservation),
                Err(why) => tracing::info!("replacing a child: {why}"),
            }
            if let Some(instance) = reservation.instance.take() {
                instance.kill().await;
            }
        }
        if let Some(instance) = self.pool.take_surplus() {
            instance.kill().await;
        }
        reservation.instance = Some(self.start_child().await?);
        Ok(reservation)
    }

    async fn invoke(&self, mut reservation: Reservation, event: Event) -> Result<Vec<u8>, Failure> {
        let body = event.body()?;
        let mut instance = reservation.instance.take().ok_or("the reservation has no child")?;
        match instance.invoke(body, &self.template.function_arn, self.timeout).await {
            Ok(answer) => {
                reservation.instance = Some(instance);
                answer.map_err(Failure::new)
            }
            Err(failure) => {
                instance.kill().await;
                Err(failure)
            }
        }
    }

    fn warnings(&self) -> Vec<String> {
        describe_limit(&self.template.program.tmp).into_iter().collect()
    }
}
