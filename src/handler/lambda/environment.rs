//! The variables that Lambda gives a function.

use crate::aws::Arn;
use crate::handler::child::Program;

/// Sets each of them, unless the processor's `env` does.
pub(super) fn add(program: &mut Program, function: Arn<'_>) {
    let name = function.resource.trim_start_matches("function:");
    let region = program.variable("AWS_REGION").unwrap_or(function.region.into());
    for (variable, value) in [
        ("AWS_REGION", region.clone()),
        ("AWS_DEFAULT_REGION", region),
        ("AWS_LAMBDA_FUNCTION_NAME", name.into()),
        ("AWS_LAMBDA_FUNCTION_VERSION", "$LATEST".into()),
        ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "1024".into()),
        ("AWS_LAMBDA_INITIALIZATION_TYPE", "on-demand".into()),
        ("AWS_LAMBDA_LOG_GROUP_NAME", format!("/aws/lambda/{name}")),
        ("AWS_LAMBDA_LOG_STREAM_NAME", "fanlog".into()),
        ("LAMBDA_TASK_ROOT", program.dir.to_string_lossy().into()),
        ("TZ", "UTC".into()),
        ("_HANDLER", program.args.last().cloned().unwrap_or("bootstrap".into())),
    ] {
        program.set_default(variable, value);
    }
    program.bypass_proxy();
    // This would have a client ask for several events at once.
    program.env.remove("AWS_LAMBDA_MAX_CONCURRENCY");
    program.hidden.push("AWS_LAMBDA_MAX_CONCURRENCY".into());
}
