//! What a stream is to do.

use std::sync::Arc;

use crate::config::{Config, StreamConfig};

pub(super) struct Plan {
    pub config: Arc<Config>,
    pub stream: StreamConfig,
}

impl Plan {
    /// One for each of the configuration's streams.
    pub fn all(config: &Arc<Config>) -> Vec<Self> {
        config.streams().into_iter().map(|stream| Self { config: config.clone(), stream }).collect()
    }
}
