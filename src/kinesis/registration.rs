//! Finding or registering the consumer that subscriptions are made as.

use std::time::Duration;

use aws_sdk_kinesis::types::{ConsumerDescription, ConsumerStatus};
use tokio::time::Instant;

use super::stream_ref::is_name;
use super::{Api, StreamRef};
use crate::aws::{CallError, Cause};
use crate::{Error, ErrorKind, Result, text};

const DESCRIBE: &str = "DescribeStreamConsumer";
/// After this long the wait for ACTIVE is reported as a failure, and starts again.
const ACTIVATION_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ConsumerRef {
    /// Ours: registered whenever it is missing.
    Name(String),
    /// Someone else's, and never registered by us.
    Arn(String),
}

impl ConsumerRef {
    pub fn check(&self) -> Result<()> {
        let (text, rule) = match self {
            Self::Name(name) if !is_name(name) => {
                (name, "name: use 1 to 128 letters, digits, '_', '.' or '-'")
            }
            Self::Arn(arn) if stream_of(arn).is_none() => {
                (arn, "ARN: it has the form arn:aws:kinesis:…:stream/STREAM/consumer/NAME:TIME")
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(format_args!("{:?} is not a consumer {rule}", text::printable(text))))
    }

    /// Fails if this is another stream's consumer.
    pub fn check_stream(&self, stream_arn: &str) -> Result<()> {
        match self {
            Self::Arn(arn) if stream_of(arn) != Some(stream_arn) => {
                let remedy = "give one of that stream's consumers";
                Err(Error::invalid(format_args!("{arn} is not on {stream_arn}; {remedy}")))
            }
            _ => Ok(()),
        }
    }
}

fn stream_of(consumer_arn: &str) -> Option<&str> {
    let (stream, consumer) = consumer_arn.split_once("/consumer/")?;
    let valid = matches!(StreamRef::parse(stream), Ok(StreamRef::Arn(_)));
    (valid && consumer.split(':').all(is_name)).then_some(stream)
}

impl Api {
    /// The consumer's ARN, once it is active.
    pub async fn active_consumer(
        &self,
        stream_arn: &str,
        consumer: &ConsumerRef,
    ) -> Result<String> {
        consumer.check_stream(stream_arn)?;
        self.activate(stream_arn, consumer).await.map_err(|error| match (error.kind(), consumer) {
            // No resource policy can allow a consumer to be registered, or looked up by its name.
            (ErrorKind::AccessDenied, ConsumerRef::Name(_)) => {
                let other = "a stream in another account needs --consumer-arn, --role-arn or --mode polling";
                Error::new(error.kind(), format_args!("{error}; {other}"))
            }
            _ => error,
        })
    }

    async fn activate(&self, stream_arn: &str, consumer: &ConsumerRef) -> Result<String> {
        let (started, mut delay) = (Instant::now(), self.timing.takeover_window / 50);
        while started.elapsed() < ACTIVATION_TIMEOUT {
            match (self.find_consumer(stream_arn, consumer).await?, consumer) {
                (Some(found), _) if found.consumer_status == ConsumerStatus::Active => {
                    return Ok(found.consumer_arn);
                }
                // One that is being deleted is registered again once it is gone.
                (Some(_), _) => {}
                (None, ConsumerRef::Name(name)) => self.register(stream_arn, name).await?,
                (None, ConsumerRef::Arn(arn)) => {
                    let remedy = "one that is registered again has a new ARN, so give that";
                    let message = format_args!("consumer {arn} does not exist; {remedy}");
                    return Err(Error::new(ErrorKind::NotFound, message));
                }
            }
            tokio::time::sleep(delay).await;
            delay = delay.mul_f32(1.5).min(Duration::from_secs(1));
        }
        Err(CallError::new(DESCRIBE, Cause::InUse, "the consumer is still not active").into())
    }

    /// Gives `None` if there is no such consumer, or no such stream.
    pub async fn find_consumer(
        &self,
        stream_arn: &str,
        consumer: &ConsumerRef,
    ) -> Result<Option<ConsumerDescription>, CallError> {
        let described = self.call(DESCRIBE, |client| {
            let request = client.describe_stream_consumer();
            match consumer {
                ConsumerRef::Name(name) => request.stream_arn(stream_arn).consumer_name(name),
                ConsumerRef::Arn(arn) => request.consumer_arn(arn),
            }
            .send()
        });
        let empty = || CallError::transient(DESCRIBE, "the reply describes no consumer");
        match described.await {
            Err(failure) if failure.cause == Cause::NotFound => Ok(None),
            output => output?.consumer_description.ok_or_else(empty).map(Some),
        }
    }

    async fn register(&self, stream_arn: &str, name: &str) -> Result<(), CallError> {
        let registered = self.call("RegisterStreamConsumer", |client| {
            client.register_stream_consumer().stream_arn(stream_arn).consumer_name(name).send()
        });
        match registered.await {
            Ok(output) => {
                *self.registered.lock() = output.consumer.map(|it| it.consumer_arn);
                tracing::info!(consumer = name, "registered a consumer");
            }
            // Another process won the race to register it.
            Err(failure) if failure.cause == Cause::InUse => {}
            Err(failure) => return Err(failure),
        }
        Ok(())
    }

    /// Takes away the consumer that we registered, if any, for a start that has failed.
    pub async fn undo_registration(&self) {
        let Some(arn) = self.registered.lock().take() else { return };
        if let Err(failure) = self.deregister(&arn).await {
            tracing::warn!("{arn} stays registered, and costs money, because {failure}");
        }
    }

    pub async fn deregister(&self, arn: &str) -> Result<(), CallError> {
        let deregistered = self.call("DeregisterStreamConsumer", |client| {
            client.deregister_stream_consumer().consumer_arn(arn).send()
        });
        deregistered.await.map(drop)
    }
}
