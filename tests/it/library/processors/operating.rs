//! What an operator does to a running processor: isolating, setting aside and limiting.

use std::time::Instant;

use fanlog::processor::DeadLetter;

use super::*;

async fn set_aside(consumer: &Consumer, stall: &Stall) -> fanlog::Result<DeadLetter> {
    let (letters, number) = (consumer.dead_letters("p")?, stall.sequence_number.as_ref().unwrap());
    soon(letters.set_aside(&stall.shard_id, number, stall.sub_sequence_number)).await
}

async fn isolate(consumer: &Consumer) -> Vec<Stall> {
    soon(consumer.dead_letters("p").unwrap().isolate()).await.unwrap()
}

#[tokio::test]
async fn any_record_of_a_failing_call_can_be_set_aside_and_the_rest_is_handled() {
    let rig = Rig::new(1).await;
    let stored = ["a", "b", "c", "d"].map(|text| rig.stream.put("key", text).unwrap());
    let (consumer, builder) = ready(&rig, 4).await;
    let calls = run(builder.first_backoff(HOUR).max_backoff(HOUR), refuse("c")).await;
    stall_when(&consumer, |stall| stall.records == 4).await;

    let store = consumer.dead_letters("p").unwrap();
    let letter = soon(store.set_aside(FIRST, stored[2].sequence_number(), None)).await.unwrap();
    assert_eq!((letter.data(), letter.error()), (&b"c"[..], "set aside after: no"));
    until_lag(&consumer, 0).await;
    assert_eq!(calls.summary(), "abcd:1 ab:1 d:1");
    assert_eq!(store.ids().await.unwrap(), [letter.id()]);
    let status = consumer.status().processors.remove(0);
    assert_eq!((status.dead_letters, status.stalls.len()), (1, 0));
}

#[tokio::test]
async fn a_stopped_processor_isolates_each_bad_record_of_an_aggregate_and_goes_on() {
    let rig = Rig::new(1).await;
    let stored = rig.stream.put_to(FIRST, Some("a"), counting_aggregate(8)).unwrap();
    let (consumer, builder) = ready(&rig, 1).await;
    let judge = |texts: &[String]| refuse("2")(texts).and(refuse("5")(texts));
    run(builder.max_attempts(1), judge).await;
    stall_when(&consumer, |stall| stall.kind == StallKind::Stopped).await;

    let store = consumer.dead_letters("p").unwrap();
    let error = store.set_aside(FIRST, stored.sequence_number(), None).await.unwrap_err();
    assert!(error.to_string().contains("give a sub-sequence number"), "{error}");
    for bad in [2, 5] {
        stall_when(&consumer, |_| true).await;
        let found = isolate(&consumer).await.remove(0);
        assert_eq!((found.sub_sequence_number, found.records), (Some(bad), 1));
        set_aside(&consumer, &found).await.unwrap();
    }
    until_lag(&consumer, 0).await;
    let letters = letters(&consumer).await;
    assert_eq!(letters.iter().map(DeadLetter::data).collect::<Vec<_>>(), [b"2", b"5"]);
    assert_eq!(consumer.status().processors[0].handled_records, 6);
}

#[tokio::test]
async fn isolating_finds_nothing_if_only_the_whole_call_fails() {
    let rig = Rig::new(1).await;
    rig.put(FIRST, &["a", "b", "c", "d"]);
    let (consumer, builder) = ready(&rig, 4).await;
    run(builder, |texts| if texts.len() > 1 { Err("too many".into()) } else { Ok(()) }).await;
    stall_when(&consumer, |stall| stall.records == 4).await;
    assert!(isolate(&consumer).await.is_empty());
    until_lag(&consumer, 0).await;
}

#[tokio::test]
async fn setting_aside_cuts_short_a_retry_that_hangs() {
    let rig = Rig::new(1).await;
    rig.put(FIRST, &["a"]);
    let (consumer, builder) = ready(&rig, 1).await;
    let (calls, processor) = (Calls::default(), builder.timeout(HOUR).open().await.unwrap());
    let noted = calls.clone();
    tokio::spawn(
        processor.run(move |call: Call| {
            noted.note(&call);
            async move {
                if call.attempt() == 1 { Err("no".into()) } else { std::future::pending().await }
            }
        }),
    );
    until(|| calls.summary() == "a:1 a:2").await;
    set_aside(&consumer, &stall_when(&consumer, |_| true).await).await.unwrap();
    until_lag(&consumer, 0).await;
}

#[tokio::test]
async fn a_record_stays_if_it_is_not_stuck_or_its_letter_cannot_be_forwarded() {
    let rig = Rig::new(1).await;
    let stored = ["a", "b", "c"].map(|text| rig.stream.put("key", text).unwrap());
    let (consumer, builder) = ready(&rig, 3).await;
    let store = consumer.dead_letters("p").unwrap();
    let refusal = async |shard, index: usize| {
        soon(store.set_aside(shard, stored[index].sequence_number(), None)).await.unwrap_err()
    };
    assert!(refusal(FIRST, 1).await.to_string().contains("no cursor p"));
    drop(open(&consumer, "p").await);
    assert!(refusal(FIRST, 1).await.to_string().contains("not running"));

    let builder =
        builder.max_batch_records(1).first_backoff(HOUR).max_backoff(HOUR).max_attempts(2);
    let builder = builder.on_exhausted(OnExhausted::DeadLetter);
    let calls =
        run(builder.forward_dead_letters(|_| async { Err("down".into()) }), refuse("b")).await;
    stall_when(&consumer, |_| true).await;
    for (shard, index) in [(FIRST, 0), (FIRST, 2), (SECOND, 1)] {
        let error = refusal(shard, index).await;
        assert_eq!(error.kind(), ErrorKind::NotFound);
        assert!(error.to_string().contains(stored[1].sequence_number()), "{error}");
    }
    assert!(
        refusal(FIRST, 1)
            .await
            .to_string()
            .contains("cannot forward its dead letter to its destination: down")
    );
    assert_eq!((letters(&consumer).await.len(), calls.summary()), (0, "a:1 b:1".into()));
    until_lag(&consumer, 2).await;
}

#[tokio::test]
async fn the_rate_limit_holds_over_all_shards_and_cuts_calls() {
    let rig = Rig::new(2).await;
    for shard in [FIRST, SECOND] {
        rig.stream.put_to(shard, Some("a"), counting_aggregate(150)).unwrap();
    }
    let (consumer, builder) = ready(&rig, 2).await;
    let started = Instant::now();
    let calls = run(builder.max_batch_records(500).max_records_per_second(100), |_| Ok(())).await;
    until_lag(&consumer, 0).await;
    assert!(started.elapsed() >= Duration::from_secs(2), "{:?}", started.elapsed());
    assert!(calls.0.lock().iter().all(|(texts, _)| texts.len() <= 100));
    assert_eq!(calls.texts().len(), 300);
}

#[tokio::test]
async fn the_rate_limit_can_be_lifted_while_the_processor_runs() {
    let rig = Rig::new(1).await;
    rig.stream.put_to(FIRST, Some("a"), counting_aggregate(1000)).unwrap();
    let (consumer, builder) = ready(&rig, 1).await;
    let calls = run(builder.max_records_per_second(1), |_| Ok(())).await;
    until(|| calls.summary().starts_with("0:1")).await;
    consumer.limit_processor("p", None).unwrap();
    until_lag(&consumer, 0).await;
    assert_eq!(calls.texts(), numbers(0..1000));
}
