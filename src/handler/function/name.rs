//! A deployed function's name, and asking Lambda about it.

use std::time::Duration;

use http::Request;

use crate::aws::signed::{Signed, escape};
use crate::aws::{Arn, CallError};

pub(crate) const INVOKE: &str = "lambda:InvokeFunction";
pub(crate) const DESCRIBE: &str = "lambda:GetFunctionConfiguration";
pub(super) const INVOCATION_TYPE: &str = "x-amz-invocation-type";

/// A function's ARN, its name, or `ACCOUNT:function:NAME`, with any version or alias.
#[derive(Clone, Debug)]
pub(crate) struct FunctionName(String);

/// The account and the name, if it has that form.
fn in_account(text: &str) -> Option<(&str, &str)> {
    let is_account =
        |account: &str| account.len() == 12 && account.bytes().all(|it| it.is_ascii_digit());
    text.split_once(":function:").filter(|(account, _)| is_account(account))
}

impl FunctionName {
    pub fn new(text: &str) -> Result<Self, &'static str> {
        let (text, arn) = (text.trim(), Arn::of(text.trim()));
        let name = match arn.service {
            "lambda" if crate::handler::destination::is_region(arn.region) => {
                arn.resource.strip_prefix("function:").unwrap_or_default()
            }
            _ => in_account(text).map_or(text, |(_, name)| name),
        };
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_.$".contains(it);
        let is_part = |it: &str| it.starts_with(|it| it != '.') && it.chars().all(is_plain);
        match name.split(':').count() <= 2 && name.split(':').all(is_part) {
            true => Ok(Self(text.into())),
            false => Err("is not a function's name or ARN"),
        }
    }

    /// Lambda looks for a name in the region and the account of its `caller`.
    pub fn arn(&self, caller: Arn<'_>) -> String {
        match in_account(&self.0) {
            Some((account, name)) => Arn { account, ..caller }.function(name),
            None if Arn::of(&self.0).service.is_empty() => caller.function(&self.0),
            None => self.0.clone(),
        }
    }

    /// Asks whether it could be invoked, and does not invoke it.
    pub async fn probe(&self, aws: &Signed) -> Result<(), CallError> {
        let (region, url) = self.url(aws, "invocations").await;
        let request = || Request::post(&url).header(INVOCATION_TYPE, "DryRun");
        aws.ask(INVOKE, region, request, Vec::new()).await.map(drop)
    }

    /// How long Lambda lets it run.
    pub async fn timeout(&self, aws: &Signed) -> Result<Duration, CallError> {
        let (region, url) = self.url(aws, "configuration").await;
        let body = aws.ask(DESCRIBE, region, || Request::get(&url), Vec::new()).await?;
        let configuration: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        let missing = || CallError::transient(DESCRIBE, "the reply has no timeout");
        configuration["Timeout"].as_u64().map(Duration::from_secs).ok_or_else(missing)
    }

    /// Its region, and the URL of one of its resources.
    pub(super) async fn url<'a>(&'a self, aws: &'a Signed, resource: &str) -> (&'a str, String) {
        let region = Some(Arn::of(&self.0).region).filter(|it| !it.is_empty());
        let region = region.unwrap_or(aws.region());
        let (endpoint, name) = (aws.endpoint("lambda", region).await, escape(&self.0));
        (region, format!("{endpoint}/2015-03-31/functions/{name}/{resource}"))
    }
}

impl std::fmt::Display for FunctionName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_named_in_each_form_that_invoke_takes() {
        let caller = Arn::of("arn:aws:kinesis:eu-west-1:111111111111:stream/s");
        for (name, arn) in [
            ("f:live", "arn:aws:lambda:eu-west-1:111111111111:function:f:live"),
            ("222222222222:function:f", "arn:aws:lambda:eu-west-1:222222222222:function:f"),
            ("arn:aws:lambda:us-east-1:3:function:f", "arn:aws:lambda:us-east-1:3:function:f"),
        ] {
            assert_eq!(FunctionName::new(name).unwrap().arn(caller), arn);
        }
        assert!(FunctionName::new("someone:function:f").is_err());
    }
}
