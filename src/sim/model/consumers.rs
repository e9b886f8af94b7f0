//! The consumers registered with one stream.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::sim::clock::Millis;
use crate::sim::error::{Result, SimError};

const MAX_CONSUMERS: usize = 20;
const MAX_CREATING: usize = 5;

pub(in crate::sim) struct Consumer {
    pub name: String,
    pub arn: String,
    pub created: Millis,
    active_from: Instant,
}

impl Consumer {
    pub fn is_active(&self) -> bool {
        Instant::now() >= self.active_from
    }
}

#[derive(Default)]
pub(in crate::sim) struct Consumers(Mutex<BTreeMap<String, Arc<Consumer>>>);

impl Consumers {
    pub fn register(
        &self,
        stream_arn: &str,
        name: &str,
        activation: Duration,
        creation_time: impl FnOnce() -> Millis,
    ) -> Result<Arc<Consumer>> {
        super::check_name("consumer", name)?;
        let mut consumers = self.0.lock();
        if consumers.contains_key(name) {
            return Err(SimError::in_use(format!(
                "Consumer {name} of {stream_arn} already exists."
            )));
        }
        if consumers.len() >= MAX_CONSUMERS {
            return Err(SimError::limit(format!(
                "Stream {stream_arn} already has {MAX_CONSUMERS} consumers."
            )));
        }
        if consumers.values().filter(|consumer| !consumer.is_active()).count() >= MAX_CREATING {
            return Err(SimError::limit(format!("{MAX_CREATING} consumers are already CREATING.")));
        }
        let created = creation_time();
        let consumer = Arc::new(Consumer {
            name: name.to_owned(),
            arn: format!("{stream_arn}/consumer/{name}:{}", created / 1000),
            created,
            active_from: Instant::now() + activation,
        });
        consumers.insert(name.to_owned(), Arc::clone(&consumer));
        Ok(consumer)
    }

    pub fn named(&self, name: &str) -> Result<Arc<Consumer>> {
        self.0.lock().get(name).cloned().ok_or_else(|| no_consumer(name))
    }

    pub fn with_arn(&self, arn: &str) -> Result<Arc<Consumer>> {
        let consumers = self.0.lock();
        consumers.values().find(|one| one.arn == arn).cloned().ok_or_else(|| no_consumer(arn))
    }

    /// In order of name.
    pub fn all(&self) -> Vec<Arc<Consumer>> {
        self.0.lock().values().cloned().collect()
    }

    pub(super) fn remove(&self, name: &str) -> Option<Arc<Consumer>> {
        self.0.lock().remove(name)
    }

    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }
}

pub(super) fn no_consumer(which: &str) -> SimError {
    SimError::not_found(format!("Consumer {which} not found."))
}
