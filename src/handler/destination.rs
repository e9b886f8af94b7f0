//! Lambda's on-failure destinations: S3, SQS and SNS, each of which gets its failure document.

use std::sync::Arc;
use std::time::Duration;

use fanlog_storage::Stream;
use http::{Request, Uri, header};
use md5::{Digest, Md5};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::lambda_event::EventWriter;
use super::reply;
use crate::aws::Arn;
use crate::aws::signed::{Signed, escape};
use crate::processor::{DeadLetter, Failure};
use crate::text;

const MAX_REPLY: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Destination {
    /// The prefix is empty, or ends with a slash.
    Bucket {
        name: String,
        prefix: String,
    },
    Queue {
        region: String,
        account: String,
        name: String,
    },
    Topic {
        arn: String,
    },
}

/// It becomes part of a host's name.
pub(super) fn is_region(text: &str) -> bool {
    is_made_of(text, "-")
}

fn is_made_of(text: &str, marks: &str) -> bool {
    !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || marks.contains(it))
}

/// The region, if this is one of the hosts that SQS puts in a queue's URL.
pub(super) fn queue_region(host: &str) -> Option<&str> {
    let labels = host.strip_suffix(".cn").unwrap_or(host).strip_suffix(".amazonaws.com")?;
    match labels.split_once('.') {
        None if labels == "queue" => Some("us-east-1"),
        Some(("sqs" | "sqs-fips", region) | (region, "queue")) => Some(region),
        _ => None,
    }
}

impl Destination {
    pub fn new(text: &str) -> Result<Self, &'static str> {
        if text.trim_end().ends_with(".fifo") {
            return Err("cannot be a FIFO queue or topic, as it cannot in Lambda");
        }
        Self::parse(text.trim()).ok_or(
            "is not s3://BUCKET/PREFIX, a queue's URL, or a bucket's, queue's or topic's ARN",
        )
    }

    fn parse(text: &str) -> Option<Self> {
        let Arn { service, region, account, resource, .. } = Arn::of(text);
        let queue = |region: &str, account: &str, name: &str| {
            (is_region(region) && is_made_of(account, "") && is_made_of(name, "-_")).then(|| {
                Self::Queue { region: region.into(), account: account.into(), name: name.into() }
            })
        };
        if let Some(path) = text.strip_prefix("s3://").or((service == "s3").then_some(resource)) {
            let (name, prefix) = path.split_once('/').unwrap_or((path, ""));
            let prefix = prefix.split_terminator('/').flat_map(|it| [it, "/"]).collect();
            return (region.is_empty() && is_made_of(name, ".-_"))
                .then(|| Self::Bucket { name: name.into(), prefix });
        }
        match service {
            "sqs" => queue(region, account, resource),
            "sns" => (is_region(region) && is_made_of(resource, "-_"))
                .then(|| Self::Topic { arn: text.into() }),
            _ => {
                let url: Uri = text.parse().ok()?;
                let (account, name) = url.path().trim_matches('/').split_once('/')?;
                queue(queue_region(url.host()?)?, account, name)
            }
        }
    }

    /// What is called on it, as a policy names that.
    pub fn action(&self) -> &'static str {
        match self {
            Self::Bucket { .. } => "s3:PutObject",
            Self::Queue { .. } => "sqs:SendMessage",
            Self::Topic { .. } => "sns:Publish",
        }
    }

    pub fn resource(&self, partition: &str) -> String {
        match self {
            Self::Bucket { name, prefix } => {
                format!("arn:{partition}:s3:::{name}/{prefix}aws/lambda/*")
            }
            Self::Queue { region, account, name } => {
                Arn { partition, service: "sqs", region, account, resource: name }.to_string()
            }
            Self::Topic { arn } => arn.clone(),
        }
    }
}

/// Sends one processor's dead letters to a destination.
#[derive(Debug)]
pub(crate) struct Sender {
    pub destination: Destination,
    pub aws: Signed,
    pub stream: Arc<Stream>,
    pub function_arn: String,
    pub max_attempts: Option<u32>,
    pub max_record_age: Option<Duration>,
    /// Set once S3 has said that the bucket is not in the stream's region.
    pub bucket_region: Mutex<Option<String>>,
}

/// The same for the same words, so that a letter which is sent twice can be told by it.
fn uuid(words: [&str; 2]) -> uuid::Uuid {
    uuid::Builder::from_md5_bytes(Md5::digest(words.join(" ")).into()).into_uuid()
}

impl Sender {
    fn document(&self, letter: &DeadLetter) -> Value {
        let age = letter.failed_at().duration_since(letter.arrival_time()).unwrap_or_default();
        let is_old = self.max_record_age.is_some_and(|most| age >= most)
            && self.max_attempts.is_none_or(|most| letter.attempts() < most);
        let (number, arrival) =
            (letter.sequence_number(), text::time(letter.arrival_time()).to_string());
        json!({
            "requestContext": {
                "requestId": uuid([&self.function_arn, letter.id()]).to_string(),
                "functionArn": self.function_arn,
                "condition": if is_old { "RecordAgeExceeded" } else { "RetryAttemptsExhausted" },
                "approximateInvokeCount": letter.attempts(),
            },
            "responseContext": {
                "statusCode": 200,
                "executedVersion": "$LATEST",
                "functionError": "Unhandled",
            },
            "version": "1.0",
            "timestamp": text::time(letter.failed_at()).to_string(),
            "KinesisBatchInfo": {
                "shardId": letter.shard_id(),
                "startSequenceNumber": number,
                "endSequenceNumber": number,
                "approximateArrivalOfFirstRecord": arrival,
                "approximateArrivalOfLastRecord": arrival,
                "batchSize": 1,
                "streamArn": self.stream.arn,
            },
        })
    }

    /// Lambda's key, in which a processor stands for the event source mapping.
    fn key(&self, letter: &DeadLetter) -> String {
        let time = jiff::Timestamp::try_from(letter.failed_at()).unwrap_or_default();
        let (mapping, shard) = (uuid([&self.stream.arn, &self.function_arn]), letter.shard_id());
        let (time, id) =
            (time.strftime("%Y/%m/%d/%Y-%m-%dT%H.%M.%S"), uuid([&self.function_arn, letter.id()]));
        format!("aws/lambda/{mapping}/{shard}/{time}-{id}")
    }

    /// Succeeds once the destination has taken it.
    pub async fn send(&self, letter: &DeadLetter) -> Result<(), Failure> {
        let (action, mut is_first) = (self.destination.action(), true);
        loop {
            let (region, request, body) = self.request(letter).await?;
            let response = self.aws.send(action, &region, request, body.into()).await;
            let (head, body) = response.map_err(Failure::new)?.into_parts();
            let (body, read) = reply::read(body, MAX_REPLY).await;
            if head.status.is_success() {
                return Ok(read?);
            }
            let moved = head.headers.get("x-amz-bucket-region").and_then(|it| it.to_str().ok());
            match moved.filter(|&it| std::mem::take(&mut is_first) && it != region && is_region(it))
            {
                Some(moved) => *self.bucket_region.lock() = Some(moved.into()),
                None => return Err(Failure::new(self.aws.refusal(action, &head, &body))),
            }
        }
    }

    /// Its region, its head and its body.
    async fn request(
        &self,
        letter: &DeadLetter,
    ) -> Result<(String, http::request::Builder, Vec<u8>), Failure> {
        let (aws, mut document) = (&self.aws, self.document(letter));
        let (region, request, kind, body) = match &self.destination {
            Destination::Bucket { name, prefix } => {
                let event =
                    EventWriter::new(&self.stream.arn).event(letter.to_call(self.stream.clone()));
                let event = event.collect::<Result<Vec<_>, _>>()?.concat();
                document["payload"] = String::from_utf8(event)?.into();
                let region = self.bucket_region.lock().clone().unwrap_or(aws.region().into());
                let bucket = match aws.given_endpoint("s3").await {
                    Some(url) => format!("{url}/{name}"),
                    // AWS's certificate covers one label before its own.
                    None if is_made_of(name, "-") => {
                        format!("https://{name}.{}", aws.host("s3", &region).await)
                    }
                    None => format!("https://{}/{name}", aws.host("s3", &region).await),
                };
                let (key, body) = (format!("{prefix}{}", self.key(letter)), document.to_string());
                let key: String = key.split('/').map(|part| format!("/{}", escape(part))).collect();
                // A bucket with Object Lock takes nothing without this.
                let sum = base64_simd::STANDARD.encode_to_string(Md5::digest(&body));
                (
                    region,
                    Request::put(bucket + &key).header("content-md5", sum),
                    "application/json",
                    body,
                )
            }
            Destination::Queue { region, account, name } => {
                let endpoint = aws.endpoint("sqs", region).await;
                let request = Request::post(format!("{endpoint}/"));
                let url = format!("{endpoint}/{account}/{name}");
                let body = json!({ "QueueUrl": url, "MessageBody": document.to_string() });
                let request = request.header("x-amz-target", "AmazonSQS.SendMessage");
                (region.clone(), request, "application/x-amz-json-1.0", body.to_string())
            }
            Destination::Topic { arn } => {
                let region = Arn::of(arn).region;
                let request = Request::post(aws.endpoint("sns", region).await + "/");
                let mut form = form_urlencoded::Serializer::new(String::new());
                form.extend_pairs([
                    ("Action", "Publish"),
                    ("Version", "2010-03-31"),
                    ("TopicArn", arn),
                ]);
                let body = form.append_pair("Message", &document.to_string()).finish();
                (region.into(), request, "application/x-www-form-urlencoded", body)
            }
        };
        Ok((region, request.header(header::CONTENT_TYPE, kind), body.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_destination_is_taken_in_each_form_that_aws_shows() {
        for (text, resource) in [
            ("s3://failed", "arn:aws:s3:::failed/aws/lambda/*"),
            ("s3://failed/", "arn:aws:s3:::failed/aws/lambda/*"),
            (" s3://failed/a b/c ", "arn:aws:s3:::failed/a b/c/aws/lambda/*"),
            ("arn:aws:s3:::failed/a/", "arn:aws:s3:::failed/a/aws/lambda/*"),
            ("arn:aws:sqs:eu-west-1:1:q", "arn:aws:sqs:eu-west-1:1:q"),
            ("https://sqs.eu-west-1.amazonaws.com/1/q", "arn:aws:sqs:eu-west-1:1:q"),
            ("https://eu-west-1.queue.amazonaws.com/1/q", "arn:aws:sqs:eu-west-1:1:q"),
            ("https://queue.amazonaws.com/1/q", "arn:aws:sqs:us-east-1:1:q"),
            ("arn:aws:sns:eu-west-1:1:t", "arn:aws:sns:eu-west-1:1:t"),
        ] {
            assert_eq!(Destination::new(text).unwrap().resource("aws"), resource);
        }
        let others =
            ["", "failed", "s3://", "s3://a@b/", "arn:aws:sqs:x.org/:1:q", "https://x.org/1/q"];
        for text in others.into_iter().chain(["arn:aws:sqs:eu-west-1:1:q.fifo"]) {
            assert!(Destination::new(text).is_err(), "{text}");
        }
    }
}
