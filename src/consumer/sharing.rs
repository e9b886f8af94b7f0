//! What a consumer does for its fleet beside reading shards.

use std::sync::Arc;

use serde_json::Value;

use super::arrivals::Reach;
use super::{Inner, report};
use crate::fleet::Fleet;
use crate::{Result, processor};

/// Ends when the consumer stops, or at once outside a fleet.
pub(super) async fn run(consumer: Arc<Inner>) {
    let Some(fleet) = consumer.online.as_ref().and_then(|online| online.fleet.upgrade()) else {
        return;
    };
    let processors = &consumer.processors;
    let work = async {
        tokio::join!(
            processors.dead_letters.clone().move_to_table(),
            fleet.rpc.serve(|request| handle_command(&consumer, request)),
            tell_problems(&consumer, &fleet),
            fleet.sweep_dead_letters(),
        )
    };
    consumer.stop.run_until_cancelled(work).await;
}

async fn handle_command(consumer: &Inner, request: Value) -> Result<Value> {
    #[cfg(feature = "server")]
    if let Some(reload) = request.get(super::reload::KEY) {
        return consumer.reloads.handle_worker_request(reload.clone()).await;
    }
    processor::handle_worker_request(&consumer.processors, request).await
}

async fn tell_problems(consumer: &Inner, fleet: &Fleet) {
    loop {
        tokio::time::sleep(fleet.report_every()).await;
        fleet.tell(&report::status(consumer, Reach::Memory));
    }
}
