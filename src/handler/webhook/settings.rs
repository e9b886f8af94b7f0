//! The keys of a `webhook` processor.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue, header};

use super::Endpoint;
use crate::Result;
use crate::handler::invoker::{Invoker, InvokerSettings};
use crate::handler::kind::{
    CommonSettings, HandlerConfig, HandlerContext, HandlerSettings, Running,
};
use crate::processor::Processor;
use crate::secret::{Secret, SecretUrl};
use crate::settings::{Mistake, mistake, settings};

settings! {
    pub(crate) struct WebhookSettings {
        webhook: SecretUrl;
        headers: BTreeMap<String, Secret>;
    }
    with invoker: InvokerSettings;
}

impl HandlerSettings for WebhookSettings {
    fn calls_aws(&self) -> bool {
        false
    }

    fn has_url(&self) -> bool {
        true
    }

    fn check(&self, processor: &CommonSettings<'_>) -> Result<Arc<dyn HandlerConfig>, Mistake> {
        let url = self.webhook.as_ref().ok_or_else(|| mistake("webhook", "must be set"))?;
        Ok(Arc::new(WebhookConfig {
            endpoint: endpoint(
                ["webhook", "headers"],
                url,
                self.headers.as_ref(),
                processor.ca_pem,
            )?,
            window: self.invoker.window(processor)?,
        }))
    }
}

#[derive(Debug)]
struct WebhookConfig {
    endpoint: Endpoint,
    window: Option<Duration>,
}

impl HandlerConfig for WebhookConfig {
    fn identity(&self) -> Vec<String> {
        vec![self.endpoint.url().expose().into()]
    }

    fn start<'a>(
        &'a self,
        processor: Processor,
        context: &'a HandlerContext,
    ) -> BoxFuture<'a, Result<Running>> {
        let invoker = Invoker::new(self.endpoint.clone(), &context.stream_arn, self.window);
        std::future::ready(Ok(processor.run_handler(invoker).boxed())).boxed()
    }
}

/// The endpoint that a URL and its headers stand for, which have these two keys.
pub(crate) fn endpoint(
    [url_key, headers_key]: [&'static str; 2],
    url: &SecretUrl,
    headers: Option<&BTreeMap<String, Secret>>,
    ca_pem: Option<&[u8]>,
) -> Result<Endpoint, Mistake> {
    let headers = headers.map(read_headers).transpose().map_err(|why| mistake(headers_key, why))?;
    Endpoint::new(url, headers.unwrap_or_default(), ca_pem.map(Into::into))
        .map_err(|why| mistake(url_key, why))
}

fn read_headers(typed: &BTreeMap<String, Secret>) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    for (name, text) in typed {
        let text = text.expose();
        let ours = [header::CONTENT_LENGTH, header::TRANSFER_ENCODING];
        let parsed = HeaderName::try_from(name).ok().filter(|name| !ours.contains(name));
        let parsed = parsed.ok_or_else(|| format!("cannot have one called {name:?}"))?;
        let mut value =
            HeaderValue::try_from(text).map_err(|_| match text.contains(char::is_control) {
                true => format!("has a control character in the value of {name}"),
                false => format!(
                    "has a character that is not ASCII in the value of {name}; percent-encode it"
                ),
            })?;
        value.set_sensitive(true);
        headers.try_insert(parsed, value).map_err(|_| "has too many entries")?;
    }
    Ok(headers)
}
