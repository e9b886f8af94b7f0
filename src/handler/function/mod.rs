//! A function that is deployed in Lambda, and is invoked with each call's event.

pub(crate) mod name;
pub(crate) mod settings;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use aws_smithy_types::body::SdkBody;
use http::{Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use name::{FunctionName, INVOCATION_TYPE, INVOKE};
use sha2::{Digest, Sha256};

use super::invoker::Target;
use super::lambda_event::Event;
use super::reply::{self, Form, MAX_RETURNED};
use crate::aws::CallError;
use crate::aws::signed::{Payload, Signed};
use crate::processor::Failure;

/// Lambda can hang up on a longer event without a word, which would look like a fault of the network.
const MAX_PAYLOAD: usize = 6 << 20;
/// Lambda gives a function this long to start, before its timeout begins.
const INIT_TIME: Duration = Duration::from_secs(10);
const DESCRIBE_TIME: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(crate) struct Function {
    name: FunctionName,
    aws: Arc<Signed>,
    timeout: Duration,
}

impl Function {
    pub fn new(name: FunctionName, aws: Arc<Signed>, timeout: Duration) -> Self {
        Self { name, aws, timeout }
    }

    /// Only the function's own errors are attempts. Throttling, a missing permission and a fault of
    /// the network or of Lambda say nothing of the records.
    async fn call(&self, event: Event) -> Result<Vec<u8>, Failure> {
        let (head, body) = self.send(event).await?.into_parts();
        let (body, read) = reply::read(body, MAX_RETURNED).await;
        let refusal = || Failure::new(self.aws.refusal(INVOKE, &head, &body));
        match (head.status, head.headers.get("x-amz-function-error"), read) {
            (StatusCode::OK, None, Ok(_)) => Ok(body),
            (StatusCode::OK, None, Err(error)) => {
                Err(Failure::new(format_args!("Lambda's reply broke off: {error}")).unsent())
            }
            (StatusCode::OK, kind, _) => Err(Failure::new(reply::describe_error(kind, &body))),
            (StatusCode::PAYLOAD_TOO_LARGE, ..) => Err(refusal().too_large()),
            _ => Err(refusal().unsent()),
        }
    }

    async fn send(&self, event: Event) -> Result<Response<SdkBody>, Failure> {
        // The event is written twice, so that it is never in memory whole.
        let (body, len) = event.clone().body()?;
        if len > MAX_PAYLOAD {
            let why = format_args!("the event has {len} bytes, and Lambda takes {MAX_PAYLOAD}");
            return Err(Failure::new(why).too_large());
        }
        let mut hash = Sha256::new();
        for piece in event.pieces() {
            hash.update(piece?);
            tokio::task::coop::consume_budget().await;
        }
        let (body, sent) = counted(body);
        let (region, url) = self.name.url(&self.aws, "invocations").await;
        let request = Request::post(url).header(header::CONTENT_TYPE, "application/json");
        let request = request.header(INVOCATION_TYPE, "RequestResponse");
        let began = Instant::now();
        match self.aws.send(INVOKE, region, request, Payload { body, len, hash }).await {
            Ok(response) => Ok(response),
            Err(error) if sent.load(Relaxed) < len => Err(Failure::new(error).unsent()),
            Err(error) => Err(self.cut_off(&error, began).await),
        }
    }

    /// The function may have the event, and runs on. A retry beside it could end first, and the
    /// shard's later records would then be handled before these.
    async fn cut_off(&self, error: &CallError, began: Instant) -> Failure {
        let own = tokio::time::timeout(DESCRIBE_TIME, self.name.timeout(&self.aws)).await;
        let own = own.ok().and_then(Result::ok).map(|timeout| timeout + INIT_TIME);
        let longest = own.unwrap_or(self.timeout).min(self.timeout);
        let wait = crate::text::duration(longest);
        let why = format_args!(
            "{error}; the function may still be running, so the next try waits out {wait}"
        );
        Failure::new(why).unsent().not_before(began + longest)
    }
}

/// The same body, and how much of it has been taken to be sent.
fn counted(body: SdkBody) -> (SdkBody, Arc<AtomicUsize>) {
    let sent = Arc::<AtomicUsize>::default();
    let counter = sent.clone();
    let body = body.map_frame(move |frame| {
        counter.fetch_add(frame.data_ref().map_or(0, bytes::Bytes::len), Relaxed);
        frame
    });
    (SdkBody::from_body_1_x(body), sent)
}

impl Target for Function {
    type Reservation = ();
    const REPLY: Form = Form::Returned;
    /// Its timeout is long by default, so a call that hangs should show in status.
    const KEEPS_OWN_DEADLINES: bool = true;

    /// Getting credentials can take seconds, in which the cursor can be paused.
    async fn reserve(&self) -> Result<(), Failure> {
        self.aws.credentials(INVOKE).await.map(drop).map_err(Failure::new)
    }

    async fn invoke(&self, (): (), event: Event) -> Result<Vec<u8>, Failure> {
        let answer = tokio::time::timeout(self.timeout, self.call(event)).await;
        answer.unwrap_or_else(|_| Err(Failure::late(self.timeout)))
    }
}
