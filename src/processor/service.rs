//! What is asked of a running processor's handler beside its live records.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::call::{Call, Failure};
use super::handler::Handler;
use super::session::{Session, guarded};
use super::shards::{Ending, Shards};
use super::state::{ProcessorState, Throughput};
use crate::Result;
use crate::cursor::Cursor;

/// A handler, without its type.
pub(super) trait Service: Send + Sync {
    fn warnings(&self) -> Vec<String>;

    /// Gives it a dead letter, in a state of its own.
    fn redrive<'a>(
        self: Arc<Self>,
        processor: &'a ProcessorState,
        call: Call,
    ) -> BoxFuture<'a, Result<(), Failure>>;

    fn replay(
        self: Arc<Self>,
        processor: Arc<ProcessorState>,
        cursor: Cursor,
        throughput: Arc<Throughput>,
    ) -> BoxFuture<'static, Result<()>>;
}

impl<H: Handler> Service for H {
    fn warnings(&self) -> Vec<String> {
        Handler::warnings(self)
    }

    fn redrive<'a>(
        self: Arc<Self>,
        processor: &'a ProcessorState,
        call: Call,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        let (options, shard) = (processor.options, call.items[0].record().shard().clone());
        let mut session = Session::new(self, shard, None, &options, processor.long_calls.clone());
        async move {
            let attempt = async {
                session.start().await?;
                // An envelope's log events can take several calls.
                let mut left = &call.items[..];
                while !left.is_empty() {
                    let items = left[..left.len().min(options.max_batch_records)].into();
                    let mut part = Call { items, attempt: call.attempt };
                    session.fit(&mut part);
                    left = &left[part.len()..];
                    session.handle(&part.items.clone(), part).await?;
                }
                session.conclude().await
            };
            let result = guarded(options.timeout + options.shutdown_grace, attempt).await;
            session.discard().await;
            result
        }
        .boxed()
    }

    fn replay(
        self: Arc<Self>,
        processor: Arc<ProcessorState>,
        mut cursor: Cursor,
        throughput: Arc<Throughput>,
    ) -> BoxFuture<'static, Result<()>> {
        async move {
            match Shards::new(processor.clone(), self, throughput).run(&mut cursor, None).await? {
                Ending::Stopped => Err(processor.is_stopping()),
                Ending::Obstacle(error) => Err(error),
                Ending::Exhausted => Ok(()),
            }
        }
        .boxed()
    }
}
