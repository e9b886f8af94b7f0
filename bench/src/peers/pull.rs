//! A pull client on one connection, which fetches packed batches and acknowledges each.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde::Deserialize;

use super::common;
use crate::clock;
use crate::outcome::Outcome;
use crate::tally::Tally;

/// The variable with the address of the API.
pub const ADDRESS: &str = "FANLOG_BENCH_API";

#[derive(Deserialize)]
struct Fields<'a> {
    batch_id: &'a str,
}

pub fn read(mut tally: Tally) -> Outcome<Tally> {
    let mut api = BufReader::new(TcpStream::connect(std::env::var(ADDRESS)?)?);
    api.get_ref().set_nodelay(true)?;
    if tally.load.live > 0 {
        // A fleet's workers take a moment to begin a cursor.
        post(&mut api, "cursors/bench/fetch", r#"{"packed":true,"wait_ms":2500}"#)?;
    }
    common::ready(tally.load)?;
    while !tally.is_complete() {
        let reply = post(&mut api, "cursors/bench/fetch", r#"{"packed":true}"#)?;
        let [fields, lengths, _, mut data] =
            reply.splitn(4, |&it| it == b'\n').collect::<Vec<_>>()[..]
        else {
            continue;
        };
        let lengths: Vec<usize> = serde_json::from_slice(lengths)?;
        tally.note(lengths.into_iter().filter_map(|len| data.split_off(..len)), clock::now())?;
        let Fields { batch_id } = serde_json::from_slice(fields)?;
        post(&mut api, &format!("batches/{batch_id}/ack"), "{}")?;
    }
    Ok(tally)
}

fn post(api: &mut BufReader<TcpStream>, route: &str, body: &str) -> Outcome<Vec<u8>> {
    let headers = "Host: localhost\r\nContent-Type: application/json";
    let request = format!(
        "POST /v1/{route} HTTP/1.1\r\n{headers}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    api.get_mut().write_all(request.as_bytes())?;
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if api.read_line(&mut head)? == 0 {
            return Err("fanlog has closed the connection".into());
        }
    }
    let len = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut reply = vec![0; len.map(str::parse).transpose()?.unwrap_or(0)];
    api.read_exact(&mut reply)?;
    match head.starts_with("HTTP/1.1 2") {
        true => Ok(reply),
        false => Err(format!("{route} was refused: {}", String::from_utf8_lossy(&reply)).into()),
    }
}
