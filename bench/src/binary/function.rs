//! A Lambda function's process, with the least runtime client that works.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use super::webhook::Event;
use crate::load::Load;
use crate::outcome::Outcome;

/// It exits at a record that is not whole, which its processor counts as a failure. Any child can
/// get any shard's next call, so order is not checked.
pub fn serve(load: &str) -> Outcome {
    let load: Load = serde_json::from_str(load)?;
    let socket = TcpStream::connect(std::env::var("AWS_LAMBDA_RUNTIME_API")?)?;
    socket.set_nodelay(true)?;
    let mut api = BufReader::new(socket);
    loop {
        let (id, event) = ask(&mut api, "GET", "next", "")?;
        for text in serde_json::from_slice::<Event<'_>>(&event)?.data() {
            let data = base64_simd::STANDARD.decode_to_vec(text).or(Err("data is not base64"))?;
            load.identify(&data).ok_or("a record is not as it was sent")?;
        }
        ask(&mut api, "POST", &format!("{id}/response"), "null")?;
    }
}

/// Gives the reply's request id and its body.
fn ask(
    api: &mut BufReader<TcpStream>,
    method: &str,
    route: &str,
    body: &str,
) -> Outcome<(String, Vec<u8>)> {
    let request = format!(
        "{method} /2018-06-01/runtime/invocation/{route} HTTP/1.1\r\nHost: localhost\r\n\
         Content-Length: {}\r\n\r\n{body}",
        body.len()
    );
    api.get_mut().write_all(request.as_bytes())?;
    let (mut id, mut len) = (String::new(), None);
    for line in api.lines() {
        match line?.split_once(' ') {
            Some(("Lambda-Runtime-Aws-Request-Id:", value)) => id = value.into(),
            Some(("Content-Length:", value)) => len = Some(value.parse()?),
            Some(_) => {}
            None => break,
        }
    }
    let mut reply = vec![0; len.ok_or("the Runtime API has closed")?];
    api.read_exact(&mut reply)?;
    Ok((id, reply))
}
