//! Trying what processors call, as far as that is possible without writing.

use std::path::Path;
use std::time::Duration;

use crate::aws::signed::Signed;
use crate::aws::{CallError, Cause};
use crate::config::processor::ProcessorConfig;
use crate::config::{StreamConfig, credentials};
use crate::handler::child::credentials::ASSUME;
use crate::handler::destination::Destination;
use crate::handler::function::name::{DESCRIBE, FunctionName, INVOKE};
use crate::handler::webhook::Endpoint;
use crate::kinesis::probe::{Finding, Verdict};
use crate::outcome::Outcome;

const PROBE_TIME: Duration = Duration::from_secs(15);

/// `region` is the stream's.
pub(super) async fn probe(config: &StreamConfig, region: &str) -> Outcome<Vec<Finding>> {
    let (kinesis, mut findings) = (credentials::kinesis(&config.settings)?, Vec::new());
    let data_dir = config.settings.stream.data_dir.as_deref().unwrap_or(Path::new("."));
    for processor in &config.processors {
        let ProcessorConfig { name, handler, role, forward, destination, .. } = processor;
        if let Some((subject, why)) = handler.warning(data_dir).await {
            findings.push((subject, Verdict::Warning(format!("processor {name}: {why}"))));
        }
        if let Some(endpoint) = forward {
            findings.push(("dead_letter_url", connect(endpoint).await));
        }
        let function = handler.function();
        if function.is_none() && destination.is_none() && role.assumed().is_none() {
            continue;
        }
        let aws = Signed::new(role.aws(&kinesis), region).await?;
        if let Some(role) = role.assumed() {
            let verdict = ask(&role.arn, aws.credentials(ASSUME), Verdict::of).await;
            let is_assumed = matches!(verdict, Verdict::Ok(_));
            findings.push((ASSUME, verdict));
            if !is_assumed {
                continue;
            }
        }
        if let Some(function) = function {
            findings.extend(probe_function(function, &aws).await);
        }
        if let Some(destination) = destination {
            findings.push((destination.action(), probe_destination(destination, &aws).await));
        }
    }
    Ok(findings)
}

/// Makes a call about `subject`, and has `evaluate` say what its failure means.
async fn ask<T>(
    subject: &impl std::fmt::Display,
    call: impl Future<Output = Result<T, CallError>>,
    evaluate: impl FnOnce(&CallError) -> Verdict,
) -> Verdict {
    match tokio::time::timeout(PROBE_TIME, call).await {
        Ok(Ok(_)) => Verdict::Ok(subject.to_string()),
        Ok(Err(failure)) => evaluate(&failure),
        Err(_) => Verdict::Failed(format!("AWS did not answer for {subject}")),
    }
}

async fn probe_function(function: &FunctionName, aws: &Signed) -> Vec<Finding> {
    let invoked = ask(function, function.probe(aws), Verdict::of).await;
    if !matches!(invoked, Verdict::Ok(_)) {
        return vec![(INVOKE, invoked)];
    }
    let unknown = |failure: &CallError| {
        Verdict::Warning(format!(
            "after a broken connection, a shard waits out the processor's timeout in place of {function}'s, because {failure}"
        ))
    };
    vec![(INVOKE, invoked), (DESCRIBE, ask(function, function.timeout(aws), unknown).await)]
}

async fn probe_destination(destination: &Destination, aws: &Signed) -> Verdict {
    let evaluate = |failure: &CallError| match failure.cause {
        Cause::Denied | Cause::Throttled => {
            Verdict::Untried(format!("AWS answers, but does not say whether {destination} exists"))
        }
        _ => Verdict::Failed(format!("{destination}: {failure}")),
    };
    match ask(destination, destination.probe(aws), evaluate).await {
        Verdict::Ok(_) => {
            Verdict::Untried(format!("{destination} exists; trying more would write to it"))
        }
        verdict => verdict,
    }
}

/// Its server may only start with the deployment, so a failure is a warning.
async fn connect(endpoint: &Endpoint) -> Verdict {
    let url = endpoint.url();
    match tokio::time::timeout(PROBE_TIME, endpoint.probe()).await {
        Ok(Ok(())) => Verdict::Ok(format!("{url} takes connections")),
        Ok(Err(failure)) => Verdict::Warning(format!("{url}: {failure}")),
        Err(_) => Verdict::Warning(format!("{url} did not answer")),
    }
}
