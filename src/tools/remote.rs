//! Reaching a running fanlog at a URL.

use std::error::Error;
use std::path::Path;
use std::{fmt, io};

use aws_smithy_types::body::SdkBody;
use http::{HeaderValue, Request, Response, Uri, header};

use crate::config::file::read_text;
use crate::net::{Dialer, Protocols, Transport};
use crate::outcome::{CommandError, Outcome};
use crate::secret::SecretUrl;

#[derive(Clone, Debug)]
pub(crate) struct Remote {
    /// With no slash at its end.
    url: SecretUrl,
    authorization: Option<HeaderValue>,
    transport: Transport,
}

impl Remote {
    /// Without a file, the token is `FANLOG_TOKEN`, if that is set.
    pub fn new(
        url: &SecretUrl,
        token_file: Option<&Path>,
        ca_file: Option<&Path>,
    ) -> Outcome<Self> {
        let base = url.expose().trim().trim_end_matches('/');
        let is_plain = |uri: Uri| {
            matches!(uri.scheme_str(), Some("http" | "https"))
                && uri.query().is_none()
                && uri.authority().is_some_and(|it| !it.as_str().contains('@'))
        };
        if !base.parse().is_ok_and(is_plain) {
            return Err(CommandError::Usage(
                "--url must be of the form http://HOST:PORT or https://HOST",
            ));
        }
        let token = match token_file {
            Some(file) => Some(read_text(file)?),
            None => std::env::var("FANLOG_TOKEN").ok().filter(|it| !it.trim().is_empty()),
        };
        let authorization = token.map(|token| {
            let mut value = HeaderValue::try_from(format!("Bearer {}", token.trim()))
                .or(Err("a token is one line of ASCII characters"))?;
            value.set_sensitive(true);
            Outcome::Ok(value)
        });
        let ca_pem = ca_file.map(read_text).transpose()?.map(String::into_bytes);
        Ok(Self {
            url: base.to_owned().into(),
            authorization: authorization.transpose()?,
            transport: Transport::new(Dialer::for_others(ca_pem).into(), Protocols::Http1),
        })
    }

    /// The request has only a path for its URL.
    pub async fn send(&self, mut request: Request<SdkBody>) -> Outcome<Response<SdkBody>> {
        let url = format!("{}{}", self.url.expose(), request.uri());
        *request.uri_mut() = url.try_into().map_err(http::Error::from)?;
        request
            .headers_mut()
            .extend(self.authorization.clone().map(|it| (header::AUTHORIZATION, it)));
        self.transport.request(request).await.map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &(dyn Error + 'static)) -> CommandError {
        let cause = std::iter::successors(Some(error), |&it| it.source()).last().unwrap_or(error);
        let why = crate::text::printable(&cause.to_string());
        let inner = cause.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
        match inner.and_then(|it| it.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => {
                CommandError::Untrusted(format!("cannot trust fanlog at {self}: {why}"))
            }
            _ => CommandError::Unavailable(format!("cannot reach fanlog at {self}: {why}")),
        }
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url.fmt(f)
    }
}
