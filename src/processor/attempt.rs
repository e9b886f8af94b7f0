//! What every attempt at a call goes through, in a lane or as a redrive: decoding and a deadline.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;

use super::builder::Rules;
use super::call::Item;
use super::{Call, Failure, Worker};
use crate::Result;
use crate::error::blocking;

/// Turns a panic or a timeout into a failure.
pub(super) async fn guarded(
    limit: Duration,
    call: impl Future<Output = Result<(), Failure>>,
) -> Result<(), Failure> {
    match tokio::time::timeout(limit, AssertUnwindSafe(call).catch_unwind()).await {
        Ok(Ok(result)) => result,
        Ok(Err(panic)) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref().copied()).unwrap_or("no message");
            Err(Failure::new(format_args!("the handler panicked: {text}")))
        }
        Err(_) => Err(Failure::late(limit)),
    }
}

/// Decodes records until one fails or the call is full. Fails only if the first does.
pub(super) async fn decoded(items: Vec<Item>, rules: Rules) -> Result<Result<Vec<Item>, Failure>> {
    let Some(decode) = rules.decode else { return Ok(Ok(items)) };
    blocking(move || {
        let (mut decoded, mut bytes) = (Vec::new(), 0);
        for record in items.iter().map(Item::record) {
            match decode.apply(record.data(), rules.max_decoded_bytes) {
                Ok(data) if decoded.is_empty() || bytes + data.len() <= rules.max_batch_bytes => {
                    bytes += data.len();
                    decoded.push(record.with_data(data).into());
                }
                Err(why) if decoded.is_empty() => return Ok(Err(Failure::new(why))),
                _ => break,
            }
        }
        Ok(Ok(decoded))
    })
    .await
}

/// Gives a dead letter one more attempt, on a worker of its own.
pub(super) async fn redrive<W: Worker>(
    mut worker: W,
    call: Call,
    rules: Rules,
) -> Result<(), Failure> {
    let call = Call { items: decoded(call.items, rules).await??, ..call };
    let attempt = async {
        worker.handle(call).await?;
        worker.stop().await
    };
    let result =
        guarded(rules.timeout + rules.shutdown_grace * u32::from(W::CHECKPOINTS), attempt).await;
    worker.reset().await;
    result
}
