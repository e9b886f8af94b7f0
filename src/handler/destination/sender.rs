//! Writing a dead letter's failure document to a destination.

use std::sync::Arc;
use std::time::Duration;

use fanlog_storage::Stream;
use http::{Request, header};
use md5::{Digest, Md5};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Destination;
use super::requests::{self, bucket_url, queue_request, topic_request};
use crate::aws::Arn;
use crate::aws::signed::{Signed, escape};
use crate::handler::lambda_event::EventWriter;
use crate::handler::reply;
use crate::processor::{DeadLetter, Failure};
use crate::text;

const MAX_REPLY: usize = 64 << 10;

/// Sends one processor's dead letters to a destination.
#[derive(Debug)]
pub(crate) struct Sender {
    pub destination: Destination,
    pub aws: Arc<Signed>,
    pub stream: Arc<Stream>,
    pub function_arn: String,
    pub max_attempts: Option<u32>,
    pub max_record_age: Option<Duration>,
    /// Set once S3 has been asked where the bucket is.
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

    /// The document with the letter's event as a string in `payload`. The event can be 14 MB long, so
    /// it is escaped a piece at a time, and never held beside the result.
    fn with_payload(&self, document: &Value, letter: &DeadLetter) -> Result<Vec<u8>, Failure> {
        let mut body = serde_json::to_vec(document)?;
        body.pop();
        body.reserve(letter.data().len() / 3 * 4 + 4096);
        body.extend_from_slice(br#","payload":""#);
        let event = EventWriter::new(&self.stream.arn).event(letter.to_call(self.stream.clone()));
        for piece in event.pieces() {
            // A piece ends only in base64 or between records, so never inside a character.
            let quoted = serde_json::to_vec(str::from_utf8(&piece?)?)?;
            body.extend_from_slice(&quoted[1..quoted.len() - 1]);
        }
        body.extend_from_slice(br#""}"#);
        Ok(body)
    }

    /// Succeeds once the destination has taken it.
    pub async fn send(&self, letter: &DeadLetter) -> Result<(), Failure> {
        let (region, request, body) = self.request(letter).await?;
        let action = self.destination.action();
        let response = self.aws.send(action, &region, request, body.into()).await;
        let (head, body) = response.map_err(Failure::new)?.into_parts();
        let (body, read) = reply::read(body, MAX_REPLY).await;
        if head.status.is_success() {
            return Ok(read.map(drop)?);
        }
        if let Some(moved) = requests::bucket_region_in(&head.headers) {
            *self.bucket_region.lock() = Some(moved);
        }
        Err(Failure::new(self.aws.refusal(action, &head, &body)))
    }

    /// S3 redirects a long upload by hanging up on it, so the bucket's region is asked for first.
    async fn region_of(&self, bucket: &str) -> Result<String, Failure> {
        let known = self.bucket_region.lock().clone();
        if let Some(known) = known {
            return Ok(known);
        }
        let head = requests::head_bucket(&self.aws, bucket, self.aws.region()).await;
        let told = requests::bucket_region_in(&head.map_err(Failure::new)?.headers);
        Ok(self.bucket_region.lock().insert(told.unwrap_or(self.aws.region().into())).clone())
    }

    /// Its region, its head and its body.
    async fn request(
        &self,
        letter: &DeadLetter,
    ) -> Result<(String, http::request::Builder, Vec<u8>), Failure> {
        let (aws, document) = (&*self.aws, self.document(letter));
        Ok(match &self.destination {
            Destination::Bucket { name, prefix } => {
                let region = self.region_of(name).await?;
                let body = self.with_payload(&document, letter)?;
                let key = format!("{prefix}{}", self.key(letter));
                let key: String = key.split('/').map(|part| format!("/{}", escape(part))).collect();
                let request = Request::put(bucket_url(aws, name, &region).await + &key);
                // A bucket with Object Lock takes nothing without this.
                let sum = base64_simd::STANDARD.encode_to_string(Md5::digest(&body));
                let request = request
                    .header("content-md5", sum)
                    .header(header::CONTENT_TYPE, "application/json");
                (region, request, body)
            }
            Destination::Queue { region, account, name } => {
                let endpoint = aws.endpoint("sqs", region).await;
                let url = format!("{endpoint}/{account}/{name}");
                let body = json!({ "QueueUrl": url, "MessageBody": document.to_string() });
                (region.clone(), queue_request(&endpoint, "SendMessage"), body.to_string().into())
            }
            Destination::Topic { arn } => {
                let region = Arn::of(arn).region;
                let body = requests::topic_form("Publish", arn)
                    .append_pair("Message", &document.to_string())
                    .finish();
                (region.into(), topic_request(&aws.endpoint("sns", region).await), body.into())
            }
        })
    }
}
