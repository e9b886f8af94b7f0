//! The forms of S3's, SQS's and SNS's requests, and asking after a destination without writing to it.

use http::request::Builder;
use http::response::Parts;
use http::{HeaderMap, Request, StatusCode, header};
use serde_json::json;

use super::{Destination, is_made_of, is_region};
use crate::aws::signed::Signed;
use crate::aws::{Arn, CallError, Cause};

const HEAD_BUCKET: &str = "s3:HeadBucket";

pub(super) async fn bucket_url(aws: &Signed, name: &str, region: &str) -> String {
    match aws.given_endpoint("s3").await {
        Some(url) => format!("{url}/{name}"),
        // AWS's certificate covers one label before its own.
        None if is_made_of(name, "-") => format!("https://{name}.{}", aws.host("s3", region).await),
        None => format!("https://{}/{name}", aws.host("s3", region).await),
    }
}

/// S3 names the bucket's region even when it redirects or denies this.
pub(super) async fn head_bucket(
    aws: &Signed,
    name: &str,
    region: &str,
) -> Result<Parts, CallError> {
    let request = Request::head(bucket_url(aws, name, region).await);
    Ok(aws.send(HEAD_BUCKET, region, request, Vec::new().into()).await?.into_parts().0)
}

pub(super) fn bucket_region_in(headers: &HeaderMap) -> Option<String> {
    let region = headers.get("x-amz-bucket-region")?.to_str().ok()?;
    is_region(region).then(|| region.into())
}

pub(super) fn queue_request(endpoint: &str, action: &str) -> Builder {
    let request = Request::post(format!("{endpoint}/"));
    let request = request.header("x-amz-target", format!("AmazonSQS.{action}"));
    request.header(header::CONTENT_TYPE, "application/x-amz-json-1.0")
}

pub(super) fn topic_request(endpoint: &str) -> Builder {
    let request = Request::post(format!("{endpoint}/"));
    request.header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
}

pub(super) fn topic_form(action: &str, arn: &str) -> form_urlencoded::Serializer<'static, String> {
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.extend_pairs([("Action", action), ("Version", "2010-03-31"), ("TopicArn", arn)]);
    form
}

impl Destination {
    /// Asks whether it exists. A denial proves nothing, since writing needs no right to ask.
    pub async fn probe(&self, aws: &Signed) -> Result<(), CallError> {
        match self {
            Self::Bucket { name, .. } => {
                let (cause, why) = match head_bucket(aws, name, aws.region()).await? {
                    head if head.status.is_success()
                        || bucket_region_in(&head.headers).is_some() =>
                    {
                        return Ok(());
                    }
                    Parts { status: StatusCode::NOT_FOUND, .. } => {
                        (Cause::NotFound, "there is no such bucket".into())
                    }
                    Parts { status: StatusCode::FORBIDDEN, .. } => {
                        (Cause::Denied, "HTTP status 403".into())
                    }
                    Parts { status, .. } => (Cause::Transient, format!("HTTP status {status}")),
                };
                Err(CallError::new(HEAD_BUCKET, cause, why))
            }
            Self::Queue { region, account, name } => {
                let endpoint = aws.endpoint("sqs", region).await;
                let body = json!({ "QueueUrl": format!("{endpoint}/{account}/{name}") });
                let request = || queue_request(&endpoint, "GetQueueAttributes");
                aws.ask("sqs:GetQueueAttributes", region, request, body.to_string().into())
                    .await
                    .map(drop)
            }
            Self::Topic { arn } => {
                let region = Arn::of(arn).region;
                let endpoint = aws.endpoint("sns", region).await;
                let body = topic_form("GetTopicAttributes", arn).finish();
                aws.ask("sns:GetTopicAttributes", region, || topic_request(&endpoint), body.into())
                    .await
                    .map(drop)
            }
        }
    }
}
