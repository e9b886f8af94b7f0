//! Text that must reach no log, no status and no terminal.
//!
//! Every way to format or serialise these types hides the text. Only `expose` gives it, so a search
//! for that word finds each place where a secret is used.

use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize, Serializer};

pub(crate) const HIDDEN: &str = "(hidden)";

/// A token, an external id, or the value of a header or a variable.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(transparent)]
pub(crate) struct Secret(String);

/// A URL whose path, query or user name can be a secret. It is shown as its scheme and host.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(transparent)]
pub(crate) struct SecretUrl(String);

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HIDDEN)
    }
}

impl fmt::Display for SecretUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, rest) = match self.0.split_once("://") {
            Some((scheme, rest)) if scheme.chars().all(char::is_alphabetic) => {
                (&self.0[..scheme.len() + 3], rest)
            }
            _ => ("", self.0.as_str()),
        };
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let host = authority.rsplit('@').next().unwrap_or_default();
        // With a slash left out, a token runs on from the port.
        let is_port = |text: &str| text.ends_with(']') || text.parse::<u16>().is_ok();
        match host.rsplit_once(':') {
            Some((host, port)) if !is_port(port) => write!(f, "{scheme}{host}:…"),
            _ => write!(f, "{scheme}{host}{}", if path.len() > 1 { "/…" } else { "" }),
        }
    }
}

macro_rules! secret_text {
    ($($name:ident),*) => {$(
        impl $name {
            pub fn expose(&self) -> &str {
                &self.0
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text)
            }
        }

        /// It never fails, because the parser of flags would quote the text in its error.
        impl FromStr for $name {
            type Err = Infallible;

            fn from_str(text: &str) -> Result<Self, Infallible> {
                Ok(Self(text.into()))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    )*};
}

secret_text!(Secret, SecretUrl);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_shows_no_more_than_its_host_however_it_is_mistyped() {
        for (url, shown) in [
            ("https://me:s3cret@hooks.test:8/s3cret?a=s3cret", "https://hooks.test:8/…"),
            ("http://localhost:4567/", "http://localhost:4567"),
            ("http://[::1]/s3cret", "http://[::1]/…"),
            ("http://localhost:4567s3cret", "http://localhost:…"),
            ("localhost:4567/s3cret?next=http://a", "localhost:4567/…"),
            ("http:/localhost/s3cret", "http:…"),
        ] {
            let url = SecretUrl(url.into());
            assert_eq!(format!("{url} {url:?}"), format!("{shown} {shown}"));
            assert_eq!(serde_json::json!(url), shown);
        }
    }
}
