//! Lambda's on-failure destinations: S3, SQS and SNS, each of which gets its failure document.

mod requests;
mod sender;

use std::fmt;

use http::Uri;
pub(crate) use sender::Sender;

use crate::aws::Arn;
use crate::aws::partition::Partition;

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
    let labels = Partition::labels(host)?;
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

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bucket { name, prefix } => write!(f, "s3://{name}/{prefix}"),
            Self::Queue { name, .. } => write!(f, "the queue {name}"),
            Self::Topic { arn } => write!(f, "the topic {}", Arn::of(arn).resource),
        }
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
