//! What each kind of handler provides, on its way from a `[processor.NAME]` table to a running
//! processor.

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use tokio::sync::OnceCell;

use super::child::{Program, credentials};
use super::function::name::FunctionName;
use crate::Result;
use crate::aws::signed::Signed;
use crate::aws::{Arn, AwsSettings};
use crate::processor::{FdLimit, Handler, Processor, ProcessorOptions};
use crate::settings::{Mistake, Table};

/// A kind of handler's own keys in a processor's table, not yet checked. The key that is declared
/// first chooses the kind.
pub(crate) trait HandlerSettings: Table {
    /// Whether the processor's `role_arn` means anything to it.
    fn calls_aws(&self) -> bool {
        true
    }

    /// Whether the processor's `ca_file` means anything to it.
    fn has_url(&self) -> bool {
        false
    }

    /// The processor's `timeout` while that is unset, if it is not the usual one.
    fn default_timeout(&self) -> Option<Duration> {
        None
    }

    fn check(&self, processor: &CommonSettings<'_>) -> Result<Arc<dyn HandlerConfig>, Mistake>;
}

/// What the rest of a processor's table says.
pub(crate) struct CommonSettings<'a> {
    pub options: ProcessorOptions,
    /// Whether `timeout` was given.
    pub has_timeout: bool,
    pub assumes_role: bool,
    pub ca_pem: Option<&'a [u8]>,
    /// The directory of the file that the table is in.
    pub dir: &'a Path,
    /// Whether it stands for KCL's properties.
    pub is_from_kcl: bool,
}

/// A processor that has its handler. It ends as [`Processor::run_handler`] does.
pub(crate) type Running = BoxFuture<'static, Result<()>>;

/// A handler whose settings are right.
pub(crate) trait HandlerConfig: Debug + Send + Sync {
    /// Words that say what it calls. They are the same on every worker, wherever it is installed.
    fn identity(&self) -> Vec<String>;

    /// What it runs as children, if it runs any.
    fn program(&self) -> Option<&Program> {
        None
    }

    /// The deployed function that it invokes, if it invokes one.
    fn function(&self) -> Option<&FunctionName> {
        None
    }

    /// Whether the processor's `timeout` bounds each call.
    fn has_timeout(&self) -> bool {
        true
    }

    /// How the processor keeps it within so many file descriptors. `None` if it does that itself.
    fn fd_limit(&self, descriptors: usize) -> Option<FdLimit> {
        Some(FdLimit::Calls(descriptors.max(1)))
    }

    /// What `fanlog check` should say of it on this machine: the subject, and the warning.
    fn warning<'a>(&'a self, _data_dir: &'a Path) -> BoxFuture<'a, Option<(&'static str, String)>> {
        async { None }.boxed()
    }

    fn start<'a>(
        &'a self,
        processor: Processor,
        context: &'a HandlerContext,
    ) -> BoxFuture<'a, Result<Running>>;
}

/// What a handler needs of the process and the stream.
#[derive(Debug)]
pub(crate) struct HandlerContext {
    /// The stream's name here, and its ARN.
    pub stream_name: String,
    pub stream_arn: String,
    /// A handler that is not deployed passes for a function with the processor's name.
    pub function_arn: String,
    /// Where its children get their scratch space.
    pub data_dir: PathBuf,
    /// How many file descriptors the processor may use.
    pub descriptors: usize,
    /// The variables of ours that its children do not get.
    pub hidden: Vec<String>,
    /// For its function, its destination and its role.
    pub aws: AwsSettings,
    pub assumes_role: bool,
    /// Made from `aws` if anything needs it.
    pub signed: OnceCell<Arc<Signed>>,
}

impl HandlerContext {
    pub async fn signed(&self) -> Result<Arc<Signed>> {
        let new =
            || Signed::new(self.aws.clone(), Arn::of(&self.stream_arn).region).map_ok(Arc::new);
        self.signed.get_or_try_init(new).await.cloned()
    }

    /// Runs the handler that `new` makes of `program`. Its children get the processor's role, if it
    /// has one.
    pub async fn run_children<H: Handler, Made: Future<Output = H>>(
        &self,
        processor: Processor,
        program: &Program,
        new: impl FnOnce(Program) -> Made,
    ) -> Result<Running> {
        let mut program = Program { hidden: self.hidden.clone(), ..program.clone() };
        if self.assumes_role {
            let serving = credentials::serve(&mut program, self.signed().await?).await?;
            program.credentials = Some(serving.into());
        }
        Ok(processor.run_handler(new(program).await).boxed())
    }
}
