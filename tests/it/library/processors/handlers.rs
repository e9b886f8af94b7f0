//! Handlers that keep state for each shard, and checkpoint by themselves.

use fanlog::processor::{Checkpointer, Handled, Handler};

use super::*;

/// Buffers records, and stores them at "flush" and at a shard's end. It fails once at "bad".
#[derive(Clone, Default)]
struct Buffering {
    stored: Arc<Mutex<Vec<String>>>,
    has_failed: Arc<AtomicBool>,
    checkpointers: Arc<Mutex<Vec<Checkpointer>>>,
}

impl Handler for Buffering {
    type State = (Vec<String>, Checkpointer);

    async fn start(&self, checkpointer: Checkpointer) -> Result<Self::State, Failure> {
        self.checkpointers.lock().push(checkpointer.clone());
        Ok((Vec::new(), checkpointer))
    }

    async fn handle(&self, state: &mut Self::State, call: Call) -> Result<Handled, Failure> {
        let texts = Calls::default().note(&call);
        if texts == ["bad"] && !self.has_failed.swap(true, SeqCst) {
            return Err("no".into());
        }
        state.0.extend(texts.clone());
        if texts == ["flush"] {
            self.end(state).await?;
        }
        Ok(Handled::Pending)
    }

    async fn end(&self, (buffer, checkpointer): &mut Self::State) -> Result<(), Failure> {
        self.stored.lock().append(buffer);
        Ok(checkpointer.checkpoint().await?)
    }
}

#[tokio::test]
async fn what_is_pending_comes_again_after_a_failure_and_holds_up_the_children() {
    let rig = Rig::new(1).await;
    rig.put(FIRST, &["a", "flush", "b", "bad", "c"]);
    let (consumer, builder) = ready(&rig, 5).await;
    let (handler, processor) = (Buffering::default(), builder.max_batch_records(1).open().await);
    tokio::spawn(processor.unwrap().run_handler(handler.clone()));
    status_when(&consumer, |it| it.processors.iter().any(|it| it.handled_records == 6)).await;
    assert_eq!(consumer.status().cursors[0].lag_records, 3);
    let discarded = handler.checkpointers.lock()[0].clone();
    assert_eq!(discarded.checkpoint().await.unwrap_err().kind(), ErrorKind::Closed);

    let [child, _] = rig.stream.split(FIRST).unwrap();
    rig.put(&child, &["d", "flush"]);
    until(|| handler.stored.lock().len() >= 7).await;
    assert_eq!(*handler.stored.lock(), ["a", "flush", "b", "bad", "c", "d", "flush"]);
    until_lag(&consumer, 0).await;
}

#[tokio::test]
async fn several_lanes_cannot_leave_records_pending() {
    let rig = Rig::new(1).await;
    rig.put(FIRST, &["a"]);
    let (consumer, builder) = ready(&rig, 1).await;
    let running = builder.parallelism(2).open().await.unwrap().run_handler(Buffering::default());
    assert_eq!(soon(running).await.unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(consumer.status().cursors[0].lag_records, 1);
}

/// Counts its states.
struct Stateless(Arc<()>, Calls);

impl Handler for Stateless {
    type State = Arc<()>;

    async fn start(&self, _: Checkpointer) -> Result<Arc<()>, Failure> {
        Ok(self.0.clone())
    }

    async fn handle(&self, _: &mut Arc<()>, call: Call) -> Result<Handled, Failure> {
        self.1.note(&call);
        Ok(Handled::Done)
    }

    fn is_stateless(&self) -> bool {
        true
    }
}

#[tokio::test]
async fn a_stateless_handler_is_stopped_in_a_quiet_shard_and_goes_on_from_there() {
    let rig = Rig::new(1).await;
    rig.put(FIRST, &["a"]);
    let (consumer, builder) = ready(&rig, 1).await;
    let (states, calls) = (Arc::new(()), Calls::default());
    let handler = Stateless(states.clone(), calls.clone());
    tokio::spawn(builder.parallelism(2).open().await.unwrap().run_handler(handler));
    until_lag(&consumer, 0).await;
    assert_eq!(Arc::strong_count(&states), 3);
    until(|| Arc::strong_count(&states) == 2).await;

    rig.put(FIRST, &["b"]);
    let [child, _] = rig.stream.split(FIRST).unwrap();
    rig.put(&child, &["c"]);
    until(|| calls.texts().len() >= 3).await;
    assert_eq!(calls.texts(), ["a", "b", "c"]);
}
