//! The keys of a `kcl` processor.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::Kcl;
use super::child::Timing;
use crate::Result;
use crate::handler::child::Program;
use crate::handler::child::settings::{INTERVALS, ProgramSettings, Words};
use crate::handler::kind::{
    CommonSettings, HandlerConfig, HandlerContext, HandlerSettings, Running,
};
use crate::processor::{FdLimit, Processor};
use crate::settings::values::TimeSpan;
use crate::settings::{Mistake, mistake, settings};

/// Three pipes, and one that tells of its exit.
const DESCRIPTORS_PER_CHILD: usize = 4;
/// KCL has no timeout by default. This still bounds a redrive, and a child that makes way for
/// another.
pub(crate) const TIMEOUT_UNDER_KCL: Duration = Duration::from_secs(900);

settings! {
    pub(crate) struct KclSettings {
        kcl: Words;
        empty_calls: TimeSpan, within INTERVALS => "must be from 100ms to 1 day";
    }
    with program: ProgramSettings;
}

impl HandlerSettings for KclSettings {
    fn check(&self, processor: &CommonSettings<'_>) -> Result<Arc<dyn HandlerConfig>, Mistake> {
        let program = self.program.find("kcl", self.kcl.as_ref(), processor)?;
        if processor.options.parallelism > 1 {
            return Err(mistake("parallelism", "must be 1 with kcl, where one child has a shard"));
        }
        let has_timeout = processor.has_timeout || !processor.is_from_kcl;
        let timing = Timing {
            timeout: has_timeout.then_some(processor.options.timeout),
            exit_grace: processor.options.shutdown_grace,
            empty_calls: self.empty_calls.map(|interval| interval.0),
        };
        Ok(Arc::new(KclConfig { program, timing }))
    }
}

#[derive(Debug)]
struct KclConfig {
    program: Program,
    timing: Timing,
}

impl HandlerConfig for KclConfig {
    fn identity(&self) -> Vec<String> {
        self.program.identity()
    }

    fn program(&self) -> Option<&Program> {
        Some(&self.program)
    }

    fn has_timeout(&self) -> bool {
        self.timing.timeout.is_some()
    }

    fn fd_limit(&self, descriptors: usize) -> Option<FdLimit> {
        Some(FdLimit::States((descriptors / DESCRIPTORS_PER_CHILD).max(1)))
    }

    fn start<'a>(
        &'a self,
        processor: Processor,
        context: &'a HandlerContext,
    ) -> BoxFuture<'a, Result<Running>> {
        let new = |mut program: Program| {
            // KCL's protocol has no word for the stream.
            program.set_default("FANLOG_STREAM_NAME", &context.stream_name);
            program.set_default("FANLOG_STREAM_ARN", &context.stream_arn);
            std::future::ready(Kcl::new(program, self.timing))
        };
        context.run_children(processor, &self.program, new).boxed()
    }
}
