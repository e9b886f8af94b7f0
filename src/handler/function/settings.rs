//! The keys of a `function` processor.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::Function;
use super::name::FunctionName;
use crate::Result;
use crate::handler::invoker::{Invoker, InvokerSettings};
use crate::handler::kind::{
    CommonSettings, HandlerConfig, HandlerContext, HandlerSettings, Running,
};
use crate::processor::Processor;
use crate::settings::{Mistake, mistake, settings};

settings! {
    pub(crate) struct FunctionSettings {
        function: String;
    }
    with invoker: InvokerSettings;
}

impl HandlerSettings for FunctionSettings {
    /// A minute more than the longest timeout that a function can have outside Managed Instances.
    /// A retry beside an invocation that still runs would break the order.
    fn default_timeout(&self) -> Option<Duration> {
        Some(Duration::from_secs(31 * 60))
    }

    fn check(&self, processor: &CommonSettings<'_>) -> Result<Arc<dyn HandlerConfig>, Mistake> {
        let name = FunctionName::new(self.function.as_deref().unwrap_or_default());
        Ok(Arc::new(FunctionConfig {
            name: name.map_err(|why| mistake("function", why))?,
            timeout: processor.options.timeout,
            window: self.invoker.window(processor)?,
        }))
    }
}

#[derive(Debug)]
struct FunctionConfig {
    name: FunctionName,
    timeout: Duration,
    window: Option<Duration>,
}

impl HandlerConfig for FunctionConfig {
    fn identity(&self) -> Vec<String> {
        vec![self.name.to_string()]
    }

    fn function(&self) -> Option<&FunctionName> {
        Some(&self.name)
    }

    fn start<'a>(
        &'a self,
        processor: Processor,
        context: &'a HandlerContext,
    ) -> BoxFuture<'a, Result<Running>> {
        async move {
            let function = Function::new(self.name.clone(), context.signed().await?, self.timeout);
            let invoker = Invoker::new(function, &context.stream_arn, self.window);
            Ok(processor.run_handler(invoker).boxed())
        }
        .boxed()
    }
}
