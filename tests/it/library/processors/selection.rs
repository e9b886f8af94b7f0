//! Filters and log events on a backlog that is read from the disk, across failures and restarts.

use std::io::Write;
use std::sync::Arc;

use fanlog::Decode;
use fanlog::processor::{Call, Failure};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::library::rig::{FIRST, Rig, soon, status_when};

fn envelope(numbers: std::ops::Range<u64>) -> Vec<u8> {
    let events =
        numbers.map(|n| json!({"timestamp": n, "message": ".".repeat(2000), "rest": n % 3}));
    let json = json!({"messageType": "DATA_MESSAGE", "logGroup": "g", "logStream": "s",
        "logEvents": Vec::from_iter(events)});
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(json.to_string().as_bytes()).unwrap();
    gzip.finish().unwrap()
}

#[tokio::test]
async fn each_event_that_matches_is_handled_once_and_in_order_wherever_the_processor_stops() {
    let (rig, mut random) = (Rig::new(1).await, fastrand::Rng::with_seed(crate::seed::first()));
    let mut count = 0;
    for _ in 0..20 {
        let len = [0, 1, 2, 40, 700][random.usize(..5)];
        rig.stream.put_to(FIRST, Some("key"), envelope(count..count + len)).unwrap();
        count += len;
    }
    let wanted = Vec::from_iter((0..count).filter(|n| n % 3 != 1));
    let handled = Arc::new(Mutex::new(Vec::new()));
    while handled.lock().len() < wanted.len() {
        let consumer = soon(rig.builder().start()).await.unwrap();
        let filter = r#"{"data":{"rest":[0,2]}}"#.parse().unwrap();
        let processor = consumer.processor("p").cursor(|it| it.filter(filter));
        let processor =
            processor.decode(Decode::CloudwatchLogs).max_batch_records(random.usize(1..200));
        let (noted, stop_at) = (handled.clone(), handled.lock().len() + random.usize(1..900));
        let handler = move |call: Call| {
            let mut noted = noted.lock();
            let room = stop_at - noted.len();
            let numbers = call.records().take(room).map(|record| {
                serde_json::from_slice::<Value>(record.data()).unwrap()["timestamp"]
                    .as_u64()
                    .unwrap()
            });
            noted.extend(numbers);
            std::future::ready(if room < call.len() {
                Err(Failure::at(room, "enough"))
            } else {
                Ok(())
            })
        };
        let running = tokio::spawn(processor.open().await.unwrap().run(handler));
        status_when(&consumer, |it| {
            it.processors.first().is_some_and(|it| it.failures > 0)
                || (it.log.records == 20 && it.cursors[0].lag_records == 0)
        })
        .await;
        consumer.shutdown().await.unwrap();
        soon(running).await.unwrap().unwrap();
    }
    assert_eq!(*handled.lock(), wanted);
}
