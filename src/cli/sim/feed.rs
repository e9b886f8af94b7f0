//! Records for a simulated stream: made up, or from stdin.

use std::io::{BufRead, Read};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::outcome::Outcome;
use crate::sim::SimStream;

const CUSTOMERS: u64 = 20;
const REFUND_EVERY: u64 = 25;
/// Just over the largest record that a stream can take.
const MAX_LINE: u64 = (10 << 20) + 3;

/// The key and the data of the made-up record with this number, from 1.
fn made_up(number: u64) -> (String, Value) {
    let customer = format!("user-{}", number * 7 % CUSTOMERS);
    let data = match number % REFUND_EVERY {
        0 => json!({ "type": "refund", "id": number, "customer": customer }),
        _ => {
            json!({ "type": "order", "id": number, "customer": customer, "total": number * 37 % 200 + 1 })
        }
    };
    (customer, data)
}

/// Puts this many records a second into each stream, for ever.
pub(super) async fn traffic(streams: &[SimStream], per_second: u32) -> Outcome {
    let (started, mut put) = (Instant::now(), 0);
    loop {
        let due = (started.elapsed().as_secs_f64() * f64::from(per_second)) as u64 + 1;
        // A second's worth at most, so that a signal is noticed after the machine has slept.
        let due = due.min(put + u64::from(per_second));
        while put < due {
            put += 1;
            let (key, data) = made_up(put);
            streams.iter().try_for_each(|it| it.put(&key, data.to_string()).map(drop))?;
        }
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

/// Puts each line that is not empty as a record, until the input ends.
pub(super) fn lines(
    mut input: impl BufRead,
    stream: &SimStream,
    key_field: Option<&str>,
) -> Outcome {
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        if input.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let data =
            line.strip_suffix(b"\n").map_or(&line[..], |it| it.strip_suffix(b"\r").unwrap_or(it));
        let data = data.strip_prefix("\u{feff}".as_bytes()).filter(|_| number == 1).unwrap_or(data);
        if !data.is_empty() {
            let key = key_field.map_or(Ok("stdin".into()), |field| key_in(data, field));
            let put = key.and_then(|key| {
                stream.put(&key, data.to_vec()).map_err(|it| it.message().to_owned())
            });
            put.map_err(|why| format!("line {number} of stdin: {why}"))?;
        }
    }
    Ok(())
}

fn key_in(data: &[u8], field: &str) -> Result<String, String> {
    let record: Value =
        serde_json::from_slice(data).map_err(|error| format!("it is not JSON: {error}"))?;
    match &record[field] {
        Value::String(key) => Ok(key.clone()),
        Value::Number(key) => Ok(key.to_string()),
        _ => Err(format!("it has no text or number in the field {field:?}")),
    }
}
