//! A KCL handler's process, which checks its shard's records and checkpoints after every call.

use std::io::Write;

use serde::Deserialize;

use crate::outcome::Outcome;
use crate::tally::Tally;

#[derive(Deserialize)]
struct Message<'a> {
    action: &'a str,
    #[serde(default, borrow)]
    records: Vec<Record<'a>>,
    error: Option<&'a str>,
}

#[derive(Deserialize)]
struct Record<'a> {
    data: &'a str,
}

/// It exits at anything that is wrong, which its processor counts as a failure.
pub fn serve(load: &str) -> Outcome {
    let (mut tally, mut stdout) = (Tally::new(serde_json::from_str(load)?), std::io::stdout());
    for line in std::io::stdin().lines() {
        let line = line?;
        let Message { action, records, error } = serde_json::from_str(&line)?;
        tally.note_base64(records.iter().map(|record| record.data))?;
        let done = match (action, error) {
            (_, Some(error)) => return Err(format!("a checkpoint failed with {error}").into()),
            ("processRecords", _) => {
                writeln!(stdout, r#"{{"action":"checkpoint"}}"#)?;
                continue;
            }
            ("checkpoint", _) => "processRecords",
            _ => action,
        };
        writeln!(stdout, r#"{{"action":"status","responseFor":"{done}"}}"#)?;
    }
    Ok(())
}
