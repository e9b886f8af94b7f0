//! fanlog as a library, read through a cursor.

use std::path::PathBuf;

use fanlog::{Consumer, Visibility};

use crate::payload::Tally;
use crate::server::STREAM;
use crate::{Outcome, clock};

pub async fn read(tally: Tally, dir: PathBuf, visibility: Visibility) -> Outcome<Tally> {
    let consumer = Consumer::builder(STREAM, dir).start().await?;
    let tally = drain(&consumer, tally, visibility).await?;
    consumer.shutdown().await?;
    Ok(tally)
}

pub async fn read_squeezed(tally: Tally, dir: PathBuf) -> Outcome<Tally> {
    let builder = Consumer::builder(STREAM, dir).max_memory(super::LEAST_MEMORY << 20);
    let consumer = builder.max_disk(256 << 20).start().await?;
    let mut hoarder = consumer.cursor("hoarder").open().await?;
    let hoard = async {
        let mut batches = Vec::new();
        while let Some(batch) = hoarder.recv().await? {
            batches.push(batch);
        }
        Err("the cursor ended".into())
    };
    tokio::select! {
        tally = drain(&consumer, tally, Visibility::Synced) => tally,
        error = hoard => error,
    }
}

async fn drain(consumer: &Consumer, mut tally: Tally, visibility: Visibility) -> Outcome<Tally> {
    let mut cursor = consumer.cursor("bench").visibility(visibility).open().await?;
    while !tally.is_complete() {
        let batch = cursor.recv().await?.ok_or("the cursor ended")?;
        tally.note(batch.records().map(|record| record.data()), clock::now())?;
        batch.ack();
    }
    Ok(tally)
}
