//! The streams that a server has, and finding one by what a client calls it.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::StatusCode;
use parking_lot::Mutex;

use super::caller::Scope;
use super::holders::Holders;
use super::problem::{ApiError, Reply};
use crate::{Consumer, Error, ErrorKind, Host, Result, Trouble, text};

#[derive(Clone, Debug)]
pub(crate) struct Streams {
    served: Arc<Mutex<BTreeMap<Arc<str>, Served>>>,
    /// It knows of the streams that are starting or have failed.
    pub(super) host: Host,
}

#[derive(Clone, Debug)]
pub(super) struct Served {
    pub holders: Arc<Holders>,
    pub scope: Scope,
}

/// A stream that the process has, or is meant to have.
#[derive(Debug, Default)]
pub(crate) struct Listed {
    pub consumer: Option<Consumer>,
    pub trouble: Option<Trouble>,
}

impl Streams {
    pub(super) fn new(host: &Host) -> Self {
        Self { served: Arc::default(), host: host.clone() }
    }

    pub(super) fn add(&self, holders: Arc<Holders>, is_first: bool) -> Result<()> {
        let (stream, mut served) = (Arc::<str>::from(holders.consumer.name()), self.served.lock());
        if served.contains_key(&stream) {
            let message = format_args!("the server has a stream called {stream} already");
            return Err(Error::new(ErrorKind::InUse, message));
        }
        served.insert(stream.clone(), Served { holders, scope: Scope { stream, is_first } });
        Ok(())
    }

    pub(super) fn remove(&self, name: &str) -> Option<Served> {
        self.served.lock().remove(name)
    }

    pub(super) fn get(&self, name: &str) -> Option<Served> {
        self.served.lock().get(name).cloned()
    }

    pub(super) fn all(&self) -> Vec<Served> {
        self.served.lock().values().cloned().collect()
    }

    pub(super) fn first_that(&self, is_meant: impl Fn(&Served) -> bool) -> Option<Served> {
        self.served.lock().values().find(|it| is_meant(it)).cloned()
    }

    /// Those that are served and those that are not running, by their names.
    pub fn list(&self) -> BTreeMap<String, Listed> {
        let expected = self.host.expected().into_iter();
        let mut listed = BTreeMap::from_iter(
            expected.map(|(name, trouble)| (name, Listed { consumer: None, trouble })),
        );
        for Served { holders, scope } in self.all() {
            listed.entry(scope.stream.to_string()).or_default().consumer =
                Some(holders.consumer.clone());
        }
        listed
    }

    /// The one stream, unless there are others, running or not.
    pub(super) fn only(&self) -> Option<Served> {
        let only = Some(self.served.lock()).filter(|it| it.len() == 1)?.values().next().cloned()?;
        self.host.expected().iter().all(|(name, _)| *name == *only.scope.stream).then_some(only)
    }

    /// Says why not, if a stream that a client may be asking for is not running.
    pub(super) fn absence(&self, name: Option<&str>) -> Option<String> {
        let listed = self.list();
        let is_meant = |(other, it): &(&String, &Listed)| {
            it.consumer.is_none() && name.is_none_or(|name| name == *other)
        };
        match listed.iter().find(is_meant) {
            Some((name, Listed { trouble: Some(_), .. })) => {
                Some(format!("stream {name} is not running; `fanlog status` says why"))
            }
            Some((name, _)) => Some(format!("stream {name} is starting or stopping")),
            None => listed.is_empty().then(|| "fanlog is starting or stopping".into()),
        }
    }

    /// The stream with this name or ARN. With neither, it is the only one.
    pub(super) fn find(&self, name: Option<&str>) -> Reply<Served> {
        let found = match name {
            Some(arn) if arn.starts_with("arn:") => {
                self.first_that(|it| it.holders.consumer.stream().arn == arn)
            }
            Some(name) => self.get(name),
            None => self.only(),
        };
        found.ok_or_else(|| self.refusal(name))
    }

    fn refusal(&self, name: Option<&str>) -> ApiError {
        let names = Vec::from_iter(self.list().into_keys());
        if name.is_none() && names.len() > 1 {
            return ApiError::invalid(format_args!(
                "this fanlog has several streams: {}; name one with --stream, or start the path \
                 with /v1/streams/NAME/",
                names.join(", ")
            ));
        }
        // A stream that is not running has no ARN yet.
        if let Some(why) = self.absence(name.filter(|it| !it.starts_with("arn:"))) {
            return Error::new(ErrorKind::Unavailable, why).into();
        }
        let (name, names) = (text::printable(name.unwrap_or_default()), names.join(", "));
        let message = format_args!("this fanlog has no stream {name}; it has {names}");
        ApiError::new(StatusCode::NOT_FOUND, "not_found", message)
    }
}
