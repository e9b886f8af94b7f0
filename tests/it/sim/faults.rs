//! Faults and interruptions.

use aws_sdk_kinesis::primitives::Blob;
use aws_sdk_kinesis::types::PutRecordsRequestEntry;
use fanlog::sim::{Fault, Interruption};

use super::*;

#[tokio::test]
async fn a_fault_hits_only_the_calls_that_it_names() {
    let rig = Rig::new(quick(), 2).await;
    let denied = || Fault::error("AccessDeniedException");
    rig.sim.inject(denied().access_key("someone else"));
    rig.sim.inject(denied().operation("ListShards"));
    rig.sim.inject(denied().shard(SHARD).access_key("simulator").times(2));

    rig.subscribe(&rig.stream.open_shards()[1], oldest()).await.unwrap();
    for _ in 0..2 {
        assert_eq!(rig.subscribe(SHARD, oldest()).await.unwrap_err(), "AccessDeniedException");
    }
    let call = rig.sim.calls().pop().unwrap();
    assert_eq!((call.operation(), call.shard_id()), ("SubscribeToShard", Some(SHARD)));
    assert_eq!(call.starting_position_type(), Some("TRIM_HORIZON"));
    assert_eq!(call.error(), Some("AccessDeniedException"));
    rig.subscribe(SHARD, oldest()).await.unwrap();
}

#[tokio::test]
async fn server_errors_have_their_http_status() {
    let rig = Rig::new(quick(), 1).await;
    for (name, status) in [("InternalFailure", 500), ("ServiceUnavailable", 503), ("Other", 400)] {
        rig.sim.inject(Fault::error(name));
        let error = rig.client.list_streams().send().await.unwrap_err();
        assert_eq!(error.raw_response().unwrap().status().as_u16(), status);
        assert_eq!(error.code(), Some(name));
        rig.sim.clear_faults();
    }
}

#[tokio::test]
async fn single_entries_of_a_batch_can_fail() {
    let rig = Rig::new(quick(), 1).await;
    rig.sim.inject(Fault::error("InternalFailure").operation("PutRecords").shard(SHARD).times(1));
    let entry = |data| {
        PutRecordsRequestEntry::builder().partition_key("k").data(Blob::new(data)).build().unwrap()
    };
    let put = rig.client.put_records().stream_name("s").records(entry("a")).records(entry("b"));
    assert_eq!(put.send().await.unwrap().failed_record_count, Some(1));
    assert_eq!(texts(&rig.first_event(oldest()).await.records), ["b"]);
}

#[tokio::test]
async fn a_hung_call_is_recorded_and_holds_up_no_other() {
    let rig = Rig::new(quick(), 1).await;
    rig.sim.inject(Fault::hang().times(1));
    rig.sim.inject(Fault::delay(Duration::from_millis(5)));
    let hung = tokio::spawn(rig.client.list_streams().send());
    until(|| rig.sim.calls().iter().any(|call| call.operation() == "ListStreams")).await;
    rig.client.list_streams().send().await.unwrap();
    assert!(!hung.is_finished());
    rig.sim.drop_connections();
    assert!(soon(hung).await.unwrap().is_err());
}

#[tokio::test]
async fn each_interruption_reaches_the_subscriber() {
    let rig = Rig::new(quick(), 1).await;
    assert!(!rig.stream.interrupt(SHARD, Interruption::End));
    let interrupted = async |interruption| {
        let events = rig.subscribe(SHARD, oldest()).await.unwrap();
        assert!(rig.stream.interrupt(SHARD, interruption));
        events
    };

    let exception = Interruption::Exception("KMSThrottlingException".into());
    interrupted(exception).await.fails_with("KMSThrottling").await;
    assert_eq!(interrupted(Interruption::End).await.next().await, Ok(None));
    let message = Interruption::ErrorMessage { code: "Oops".into(), message: "no".into() };
    for broken in [message, Interruption::Reset, Interruption::CutFrame, Interruption::BadChecksum]
    {
        interrupted(broken).await.fails_with("transport").await;
    }

    let mut events = interrupted(Interruption::UnknownEvent).await;
    assert!(soon(events.0.event_stream.recv()).await.unwrap().unwrap().is_unknown());
    rig.put("a");
    assert_eq!(texts(&events.event().await.records), ["a"]);
}

#[tokio::test]
async fn a_silenced_subscription_sends_nothing_and_stays_open() {
    let mut rig = Rig::new(quick(), 1).await;
    let mut silent = rig.subscribe(SHARD, oldest()).await.unwrap();
    assert!(rig.stream.interrupt(SHARD, Interruption::Silence));
    rig.put("a");
    rig.consumer = rig.register("witness").await.unwrap();
    assert_eq!(texts(&rig.first_event(oldest()).await.records), ["a"]);
    assert!(rig.stream.interrupt(SHARD, Interruption::End));
    assert_eq!(silent.next().await, Ok(None));
}

#[tokio::test]
async fn an_outage_drops_and_refuses_connections_until_it_ends() {
    let rig = Rig::new(quick(), 1).await;
    let mut events = rig.subscribe(SHARD, oldest()).await.unwrap();
    rig.sim.set_outage(true);
    events.fails_with("transport").await;
    assert!(rig.client.list_streams().send().await.is_err());
    until(|| rig.sim.connections() == 0).await;
    rig.sim.set_outage(false);
    rig.client.list_streams().send().await.unwrap();
}

#[tokio::test]
async fn dropping_the_simulator_closes_its_sockets() {
    let rig = Rig::new(quick(), 1).await;
    let mut events = rig.subscribe(SHARD, oldest()).await.unwrap();
    drop(rig.sim);
    events.fails_with("transport").await;
    assert!(rig.client.list_streams().send().await.is_err());
}
