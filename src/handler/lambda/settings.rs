//! The keys of a `lambda` processor.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::pool::SharedPool;
use super::{Lambda, Limits, describe_limit};
use crate::Result;
use crate::handler::child::Program;
use crate::handler::child::settings::{INTERVALS, ProgramSettings, Words};
use crate::handler::invoker::{Invoker, InvokerSettings};
use crate::handler::kind::{
    CommonSettings, HandlerConfig, HandlerContext, HandlerSettings, Running,
};
use crate::processor::{FdLimit, Processor};
use crate::settings::values::TimeSpan;
use crate::settings::{Mistake, settings};

/// Two pipes, one that tells of its exit, its port, two connections, and two to check those.
const DESCRIPTORS_PER_CHILD: usize = 8;
const CONCURRENCY: usize = 16;
const MAX_IDLE: TimeSpan = TimeSpan(Duration::from_secs(300));

settings! {
    pub(crate) struct LambdaSettings {
        lambda: Words;
        concurrency: usize, default CONCURRENCY, within 1..=1000 => "must be from 1 to 1000";
        max_idle: TimeSpan, default MAX_IDLE, within INTERVALS => "must be from 100ms to 1 day";
        shared_tmp: bool, default false;
    }
    with program: ProgramSettings;
    with invoker: InvokerSettings;
}

impl HandlerSettings for LambdaSettings {
    fn check(&self, processor: &CommonSettings<'_>) -> Result<Arc<dyn HandlerConfig>, Mistake> {
        Ok(Arc::new(LambdaConfig {
            program: self.program.find("lambda", self.lambda.as_ref(), processor)?,
            limits: Limits {
                concurrency: self.concurrency.unwrap_or(CONCURRENCY),
                timeout: processor.options.timeout,
                max_idle: self.max_idle.unwrap_or(MAX_IDLE).0,
                shared_tmp: self.shared_tmp.unwrap_or_default(),
            },
            window: self.invoker.window(processor)?,
            pool: SharedPool::default(),
        }))
    }
}

#[derive(Debug)]
struct LambdaConfig {
    program: Program,
    limits: Limits,
    window: Option<Duration>,
    pool: SharedPool,
}

impl HandlerConfig for LambdaConfig {
    fn identity(&self) -> Vec<String> {
        self.program.identity()
    }

    fn program(&self) -> Option<&Program> {
        Some(&self.program)
    }

    fn fd_limit(&self, _: usize) -> Option<FdLimit> {
        None
    }

    fn warning<'a>(&'a self, data_dir: &'a Path) -> BoxFuture<'a, Option<(&'static str, String)>> {
        let tmp = self.limits.tmp(&self.program, data_dir);
        tmp.map(|tmp| Some(("/tmp", describe_limit(&tmp)?))).boxed()
    }

    fn start<'a>(
        &'a self,
        mut processor: Processor,
        context: &'a HandlerContext,
    ) -> BoxFuture<'a, Result<Running>> {
        let HandlerContext { stream_arn, function_arn, data_dir, descriptors, .. } = context;
        let concurrency = self.limits.concurrency.min(descriptors / DESCRIPTORS_PER_CHILD).max(1);
        let limits = Limits { concurrency, ..self.limits };
        let new = move |program| {
            let lambda = Lambda::new(program, limits, function_arn.clone(), data_dir, &self.pool);
            lambda.map(|lambda| Invoker::new(lambda, stream_arn, self.window))
        };
        async move {
            // A lone child may count on having `/tmp`, or anything else, to itself.
            if concurrency == 1 || self.warning(data_dir).await.is_some() {
                processor.made_way = None;
            }
            context.run_children(processor, &self.program, new).await
        }
        .boxed()
    }
}
