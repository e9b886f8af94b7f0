//! What a consumer does for its fleet beside reading shards.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::arrivals::Reach;
use super::inner::Inner;
use super::report;
use crate::fleet::Fleet;
use crate::host::reload::Reload;
use crate::processor::CursorRequest;
use crate::{Error, Result};

/// Ends at once outside a fleet.
pub(super) async fn run(consumer: Arc<Inner>) {
    let Some(fleet) = consumer.online.as_ref().and_then(|online| online.fleet.upgrade()) else {
        return;
    };
    let processors = &consumer.processors;
    tokio::join!(
        processors.dead_letters.clone().move_to_table(),
        fleet.rpc.serve(|request| handle_request(&consumer, request)),
        tell_problems(&consumer, &fleet),
        fleet.sweep_dead_letters(),
    );
}

/// What one worker asks of another. Workers of other releases read its JSON.
#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Request {
    Cursor(CursorRequest),
    Reload { reload: Reload },
}

async fn handle_request(consumer: &Inner, request: Value) -> Result<Value> {
    let unknown = |_| Error::invalid("its release does not know this command");
    match serde_json::from_value(request).map_err(unknown)? {
        Request::Cursor(request) => {
            Ok(serde_json::json!(consumer.processors.answer(request).await?))
        }
        Request::Reload { reload } => {
            let reload = Reload { stream: Some(consumer.log.name().into()), ..reload };
            Ok(serde_json::json!(consumer.host.reloads().answer_worker(reload).await?))
        }
    }
}

async fn tell_problems(consumer: &Inner, fleet: &Fleet) {
    loop {
        tokio::time::sleep(fleet.report_every()).await;
        fleet.tell(&report::status(consumer, Reach::Memory));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn requests_keep_the_json_that_other_releases_use() {
        for request in [
            json!(["billing", "isolate"]),
            json!(["billing", {"set_aside": ["shardId-000000000000", "7", null]}]),
            json!(["billing", {"redrive": ["1-a"]}]),
            json!({"reload": {"dry_run": true, "restart": ["billing"], "local": false}}),
        ] {
            assert_eq!(json!(serde_json::from_value::<Request>(request.clone()).unwrap()), request);
        }
    }
}
