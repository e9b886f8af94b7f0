//! fanlog as a library, with its defaults and one cursor.

use std::path::PathBuf;

use fanlog::{Consumer, Visibility};

use crate::payload::Tally;
use crate::server::STREAM;
use crate::{Outcome, clock};

pub async fn read(mut tally: Tally, dir: PathBuf, visibility: Visibility) -> Outcome<Tally> {
    let consumer = Consumer::builder(STREAM, dir).start().await?;
    let mut cursor = consumer.cursor("bench").visibility(visibility).open().await?;
    while !tally.is_complete() {
        let batch = cursor.recv().await?.ok_or("the cursor ended")?;
        tally.note(batch.records().map(|record| record.data()), clock::now())?;
        batch.ack();
    }
    consumer.shutdown().await?;
    Ok(tally)
}
