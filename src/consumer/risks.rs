//! Logging the cursors that are about to lose records, for those who watch neither status nor metrics.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::arrivals::Reach;
use super::inner::Inner;
use super::report;
use crate::Status;
use crate::error::blocking;

/// Looks after `tick`, and then every twelve.
pub(super) async fn keep_warning(consumer: Arc<Inner>, tick: Duration) {
    let (mut warned, mut delay) = (Warned::default(), tick);
    loop {
        tokio::time::sleep(delay).await;
        let inner = consumer.clone();
        if let Ok(status) = blocking(move || Ok(report::status(&inner, Reach::Disk))).await {
            warned.update(&status);
        }
        delay = tick * 12;
    }
}

/// The whole hours that each cursor had left when it was last warned of.
#[derive(Debug, Default)]
struct Warned(HashMap<String, u64>);

impl Warned {
    fn update(&mut self, status: &Status) {
        let before = std::mem::take(&mut self.0);
        for cursor in &status.cursors {
            let Some((risk, left)) = cursor.risk().zip(cursor.expires_in_ms) else { continue };
            let (hours, last) = (left.div_ceil(3_600_000), before.get(&cursor.name).copied());
            if last.is_none_or(|last| hours < last) {
                tracing::warn!(cursor = %cursor.name, "a cursor may lose records: {risk}");
            }
            self.0.insert(cursor.name.clone(), hours.min(last.unwrap_or(hours)));
        }
    }
}
