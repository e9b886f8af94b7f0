//! Shard iterators and page tokens. They carry their own state, so the simulator keeps none.

use std::time::Duration;

use base64_simd::STANDARD;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sim::clock;
use crate::sim::error::{Result, SimError};
use crate::sim::service::Service;

pub(super) fn seal(service: &Service, content: &impl Serialize) -> String {
    let issued = clock::millis(service.started.elapsed());
    STANDARD.encode_to_string(serde_json::to_vec(&(issued, content)).unwrap_or_default())
}

/// The content, and when it was issued, counted from the simulator's start.
pub(super) fn peek<T: DeserializeOwned>(token: &str) -> Option<(u64, T)> {
    serde_json::from_slice(&STANDARD.decode_to_vec(token).ok()?).ok()
}

pub(super) fn open_iterator<T: DeserializeOwned>(service: &Service, token: &str) -> Result<T> {
    open(service, token, "ShardIterator", service.options.iterator_life, "ExpiredIteratorException")
}

pub(super) fn open_page<T: DeserializeOwned>(service: &Service, token: &str) -> Result<T> {
    open(service, token, "NextToken", service.options.token_life, "ExpiredNextTokenException")
}

fn open<T: DeserializeOwned>(
    service: &Service,
    token: &str,
    member: &str,
    life: Duration,
    expired: &'static str,
) -> Result<T> {
    let (issued, content) =
        peek(token).ok_or_else(|| SimError::invalid(format!("Invalid {member}.")))?;
    if service.started.elapsed().saturating_sub(Duration::from_millis(issued)) >= life {
        return Err(SimError::new(expired, format!("The {member} has expired.")));
    }
    Ok(content)
}

/// Takes one page of `items`, and says whether more follow.
pub(super) fn page<T>(mut items: impl Iterator<Item = T>, size: usize) -> (Vec<T>, bool) {
    let page = items.by_ref().take(size).collect();
    (page, items.next().is_some())
}
