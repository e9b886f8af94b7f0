//! A function that is deployed in Lambda, and is invoked with each call's event.

use std::time::Duration;

use aws_smithy_types::body::SdkBody;
use http::{Request, Response, StatusCode, header};
use sha2::{Digest, Sha256};

use super::lambda_event::EventWriter;
use super::reply::{self, MAX_RETURNED};
use crate::aws::signed::{Payload, Signed, escape};
use crate::aws::{Arn, CallError};
use crate::processor::{Call, Checkpointer, Failure, Handled, Handler};

pub(crate) const INVOKE: &str = "lambda:InvokeFunction";

/// A function's ARN or its name, with any version or alias.
#[derive(Clone, Debug)]
pub(crate) struct FunctionName(String);

impl FunctionName {
    pub fn new(text: &str) -> Result<Self, &'static str> {
        let (text, arn) = (text.trim(), Arn::of(text.trim()));
        let name = match arn.service {
            "lambda" if super::destination::is_region(arn.region) => {
                arn.resource.strip_prefix("function:").unwrap_or_default()
            }
            _ => text,
        };
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_.$".contains(it);
        let is_part = |it: &str| it.starts_with(|it| it != '.') && it.chars().all(is_plain);
        match name.split(':').count() <= 2 && name.split(':').all(is_part) {
            true => Ok(Self(text.into())),
            false => Err("is not a function's name or ARN"),
        }
    }

    /// A name alone is taken to be in the stream's region and account.
    pub fn arn(&self, stream: Arn<'_>) -> String {
        if Arn::of(&self.0).service.is_empty() { stream.function(&self.0) } else { self.0.clone() }
    }

    /// Asks whether it could be invoked, and does not invoke it.
    pub async fn probe(&self, aws: &Signed) -> Result<(), CallError> {
        let (head, body) = self.invoke(aws, "DryRun", Vec::new().into()).await?.into_parts();
        let (body, _) = reply::read(body, MAX_RETURNED).await;
        if head.status.is_success() { Ok(()) } else { Err(aws.refusal(INVOKE, &head, &body)) }
    }

    async fn invoke(
        &self,
        aws: &Signed,
        how: &str,
        payload: Payload,
    ) -> Result<Response<SdkBody>, CallError> {
        let region = Some(Arn::of(&self.0).region).filter(|it| !it.is_empty());
        let region = region.unwrap_or(aws.region());
        let (endpoint, name) = (aws.endpoint("lambda", region).await, escape(&self.0));
        let request = Request::post(format!("{endpoint}/2015-03-31/functions/{name}/invocations"));
        let request = request.header(header::CONTENT_TYPE, "application/json");
        aws.send(INVOKE, region, request.header("x-amz-invocation-type", how), payload).await
    }
}

impl std::fmt::Display for FunctionName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Debug)]
pub(crate) struct Function {
    name: FunctionName,
    aws: Signed,
    events: EventWriter,
    timeout: Duration,
}

impl Function {
    pub fn new(name: FunctionName, aws: Signed, stream_arn: &str, timeout: Duration) -> Self {
        Self { name, aws, events: EventWriter::new(stream_arn), timeout }
    }

    /// Only the function's own errors are attempts. Throttling, a missing permission and a fault of
    /// the network or of Lambda say nothing of the records.
    async fn invoke(&self, call: &Call) -> Result<Handled, Failure> {
        // The event is written twice, so that it is never in memory whole.
        let mut hash = Sha256::new();
        for piece in self.events.event(call.clone()) {
            hash.update(piece?);
            tokio::task::coop::consume_budget().await;
        }
        let (body, len) = self.events.body(call.clone())?;
        let response = self.name.invoke(&self.aws, "RequestResponse", Payload { body, len, hash });
        let (head, body) = response.await.map_err(|it| Failure::new(it).unsent())?.into_parts();
        let (body, read) = reply::read(body, MAX_RETURNED).await;
        let refusal = || Failure::new(self.aws.refusal(INVOKE, &head, &body));
        match (head.status, head.headers.get("x-amz-function-error"), read) {
            (StatusCode::OK, None, Ok(())) => reply::judge_returned(&body, call),
            (StatusCode::OK, None, Err(error)) => {
                Err(Failure::new(format_args!("Lambda's reply broke off: {error}")).unsent())
            }
            (StatusCode::OK, kind, _) => Err(Failure::new(reply::describe_error(kind, &body))),
            (StatusCode::PAYLOAD_TOO_LARGE, ..) => Err(refusal().too_large()),
            _ => Err(refusal().unsent()),
        }
    }
}

impl Handler for Function {
    type State = ();

    async fn start(&self, _: Checkpointer) -> Result<(), Failure> {
        Ok(())
    }

    async fn handle(&self, (): &mut (), call: Call) -> Result<Handled, Failure> {
        let answer = tokio::time::timeout(self.timeout, self.invoke(&call)).await;
        answer.unwrap_or_else(|_| Err(Failure::late(self.timeout)))
    }

    fn fit(&self, call: &Call) -> usize {
        self.events.fit(call)
    }

    /// Its timeout is long by default, so a call that hangs should show in status.
    fn keeps_own_deadlines(&self) -> bool {
        true
    }
}
