//! A shard that waits to retry gives its memory back.

use super::*;

#[tokio::test]
async fn a_large_stuck_record_stops_no_other_shard_and_can_still_be_set_aside() {
    for lanes in [1, 3] {
        let rig = Rig::new(2).await;
        rig.put(FIRST, &["before"]);
        rig.stream.put_to(FIRST, Some("poison"), padded("bad", 10_000_000)).unwrap();
        rig.stream.put_to(FIRST, Some("poison"), "after").unwrap();
        let (consumer, builder) = ready(&rig, 3).await;
        // They leave each cursor less memory than that record takes.
        let _others = [open(&consumer, "q").await, open(&consumer, "r").await];
        let calls = run(builder.parallelism(lanes).max_attempts(3), refuse("bad")).await;
        let stall = stall_when(&consumer, |stall| stall.kind == StallKind::Stopped).await;
        rig.put(SECOND, &["healthy"]);
        until(|| calls.texts().contains(&"healthy".into())).await;

        let (letters, number) =
            (consumer.dead_letters("p").unwrap(), stall.sequence_number.unwrap());
        let letter = letters.set_aside(FIRST, &number, None).await.unwrap();
        assert!(letter.data() == padded("bad", 10_000_000));
        until_lag(&consumer, 0).await;
        let summary = calls.summary().replace("before:1 ", "");
        assert_eq!(summary, "bad:1 bad:2 bad:3 healthy:1 after:1");
    }
}

#[tokio::test]
async fn what_other_lanes_have_finished_is_not_handled_again() {
    let rig = Rig::new(2).await;
    rig.stream.put_to(FIRST, None, "bad").unwrap();
    rig.put(FIRST, &["overtakes"]);
    let (consumer, builder) = ready(&rig, 2).await;
    let _others = [open(&consumer, "q").await, open(&consumer, "r").await];
    let calls = run(builder.parallelism(2).max_attempts(1), refuse("bad")).await;
    let stall = stall_when(&consumer, |stall| stall.kind == StallKind::Stopped).await;
    until(|| calls.texts().len() == 2).await;
    // This leaves no room, so the first shard gives its batch back.
    rig.stream.put_to(SECOND, None, padded("large", 10_000_000)).unwrap();
    until(|| calls.texts().len() == 3).await;

    let letters = consumer.dead_letters("p").unwrap();
    letters.set_aside(FIRST, &stall.sequence_number.unwrap(), None).await.unwrap();
    until_lag(&consumer, 0).await;
    assert_eq!(calls.texts().len(), 3, "{}", calls.summary());
}
