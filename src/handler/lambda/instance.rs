//! One child of the pool, from its start through its events.

use std::net::Ipv4Addr;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use aws_smithy_types::body::SdkBody;
use fanlog_storage::Timestamp;
use http::{Response, header};
use tokio::io::AsyncRead;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span};

use super::api;
use super::api::{Answer, Message};
use crate::handler::child::{self, Lines, Process, Program};
use crate::processor::Failure;

/// The least time that a child gets to ask for an event, however short the function's timeout.
const READY_TIME: Duration = Duration::from_secs(60);

/// Dropping it kills the child.
pub(super) struct Instance {
    pub template: Arc<Template>,
    process: Process,
    messages: mpsc::Receiver<Message>,
    /// Its request for an event, if one is open.
    asking: Option<oneshot::Sender<Response<SdkBody>>>,
    output: AbortOnDropHandle<()>,
    _api: AbortOnDropHandle<()>,
}

impl Instance {
    /// Returns once it has asked for its first event.
    pub async fn start(template: &Arc<Template>, limit: Duration) -> Result<Self, Failure> {
        // A request for an event does not say who asks, so each child has its own port.
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?.to_string();
        let (process, stdout, stderr) = template
            .program
            .start(|command| command.env("AWS_LAMBDA_RUNTIME_API", address).stdin(Stdio::null()))?;
        let pid = process.reaper.id().unwrap_or_default();
        // It outlives the call that starts it, and serves other shards.
        let name = template.function_arn.rsplit(':').next().unwrap_or_default();
        let span = tracing::info_span!(parent: Span::none(), "processor", id = %name, pid);
        let output = async { _ = tokio::join!(copy("stdout", stdout), copy("stderr", stderr)) };
        let (sender, messages) = mpsc::channel(4);
        let api = api::serve(listener, pid, sender);
        let mut instance = Self {
            template: template.clone(),
            process,
            messages,
            asking: None,
            output: AbortOnDropHandle::new(tokio::spawn(output.instrument(span.clone()))),
            _api: AbortOnDropHandle::new(tokio::spawn(api.instrument(span))),
        };
        match instance.ready(limit).await {
            Ok(()) => Ok(instance),
            Err(why) => {
                instance.kill().await;
                Err(Failure::new(why))
            }
        }
    }

    /// Waits until it asks for an event, or says why it will not.
    pub async fn ready(&mut self, limit: Duration) -> Result<(), String> {
        let waiting = async {
            while self.asking.as_ref().is_none_or(oneshot::Sender::is_closed) {
                self.receive().await?;
            }
            // If it has died since it asked, that is no record's fault.
            match self.process.reaper.try_wait() {
                Ok(None) => Ok(()),
                _ => Err(self.process.exited().await),
            }
        };
        let limit = limit.max(READY_TIME);
        let late = |_| format!("it asked for no event within {}", crate::text::duration(limit));
        timeout(limit, waiting).await.map_err(late)?
    }

    /// Gives an answer and its request's id, if that is what comes next.
    async fn receive(&mut self) -> Result<Option<(String, Answer)>, String> {
        let message = tokio::select! {
            biased;
            Some(message) = self.messages.recv() => message,
            how = self.process.exited() => return Err(format!("Runtime.ExitError: {how}")),
        };
        match message {
            Message::Next(reply) => self.asking = Some(reply),
            Message::Answer(id, answer) => return Ok(Some((id, answer))),
            Message::InitError(why) => return Err(why),
        }
        Ok(None)
    }

    /// It must be ready. After a failure it is of no more use.
    pub async fn invoke(
        &mut self,
        (event, len): (SdkBody, usize),
        function_arn: &str,
        limit: Duration,
    ) -> Result<Answer, Failure> {
        let random = || fastrand::u128(..);
        let id = uuid::Builder::from_random_bytes(random().to_le_bytes()).into_uuid().to_string();
        let now = Timestamp::now();
        let (second, root, parent) = (now.as_millis() / 1000, random() >> 32, random() >> 64);
        let trace = format!("Root=1-{second:08x}-{root:024x};Parent={parent:016x};Sampled=0");
        let response = Response::builder()
            .header("Lambda-Runtime-Aws-Request-Id", &id)
            .header("Lambda-Runtime-Deadline-Ms", (now + limit).as_millis())
            .header("Lambda-Runtime-Invoked-Function-Arn", function_arn)
            .header("Lambda-Runtime-Trace-Id", trace)
            // AWS's Python and Node clients crash without this.
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::CONTENT_LENGTH, len)
            .body(event)?;
        if self.asking.take().is_none_or(|asking| asking.send(response).is_err()) {
            return Err(Failure::new("the child hung up before it had its event").unsent());
        }
        let answering = async {
            loop {
                match self.receive().await.map_err(Failure::new)? {
                    Some((answered, answer)) if answered == id => return Ok(answer),
                    _ => {}
                }
            }
        };
        let late = |_| Failure::new(format_args!("Sandbox.Timedout: {}", Failure::late(limit)));
        timeout(limit, answering).await.map_err(late)?
    }

    /// Returns once it is gone and its last output is logged.
    pub async fn kill(mut self) {
        self.process.kill(&mut self.output).await;
    }
}

async fn copy(name: &str, pipe: impl AsyncRead + Unpin) {
    let mut lines = Lines::new(pipe);
    while let Some(line) = lines.next().await {
        child::log(name, &line);
    }
}

/// What every child is started with.
#[derive(Debug)]
pub(super) struct Template {
    pub program: Program,
    pub function_arn: String,
}
