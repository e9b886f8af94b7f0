//! A plain HTTP client for the API's tests, and the checks of its description and its example.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use super::isolation::shell_handler;
use super::{Home, PATIENCE, Process, World, source, tool, until};

pub const TOKEN: &str = "a-token-for-these-tests";
pub const SHARDS: [&str; 2] = ["shardId-000000000000", "shardId-000000000001"];
pub const ANONYMOUS: &str = "Host: localhost\r\nContent-Type: application/json\r\n";
pub const USUAL: &str = "Host: localhost\r\nContent-Type: application/json\r\n\
    Authorization: Bearer a-token-for-these-tests\r\n";

/// The address of a running `fanlog`. Each request opens a connection of its own.
pub struct Api(pub String);

impl Api {
    pub fn start(home: &Home) -> (Process, Self) {
        home.file("token", format!("{TOKEN}\n"));
        Self::start_with(home, "--token-file token")
    }

    pub fn start_with(home: &Home, flags: &str) -> (Process, Self) {
        let run = home.run(&format!("--listen 127.0.0.1:0 {flags}"));
        let log = run.stderr();
        let address = log.split_once("address=").unwrap().1.split_whitespace().next().unwrap();
        (run, Self(address.into()))
    }

    pub fn connect(&self) -> Connection {
        let stream = TcpStream::connect(&self.0).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Connection(BufReader::new(stream))
    }

    pub fn ask(&self, line: &str, headers: &str, body: &str) -> Answer {
        self.connect().send(line, &format!("{headers}Connection: close\r\n"), body).answer()
    }

    pub fn post(&self, path: &str, body: Value) -> Answer {
        self.ask(&format!("POST /v1/{path}"), USUAL, &body.to_string())
    }

    /// Waits for a batch from the cursor `a`.
    #[track_caller]
    pub fn fetch(&self, mut body: Value) -> Answer {
        body["wait_ms"] = json!(60_000);
        self.post("cursors/a/fetch", body).is(200)
    }

    pub fn settle(&self, batch: &Answer, how: &str, body: Value) -> Answer {
        self.post(&batch.path(how), body)
    }
}

pub struct Connection(pub BufReader<TcpStream>);

impl Connection {
    pub fn write(&mut self, text: &str) -> &mut Self {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
        self
    }

    pub fn send(&mut self, line: &str, headers: &str, body: &str) -> &mut Self {
        let len = body.len();
        self.write(&format!("{line} HTTP/1.1\r\n{headers}Content-Length: {len}\r\n\r\n{body}"))
    }

    pub fn post(&mut self, path: &str, body: Value) -> &mut Self {
        self.send(&format!("POST /v1/{path}"), USUAL, &body.to_string())
    }

    /// Of a streamed reply, this reads only the head.
    pub fn answer(&mut self) -> Answer {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(self.0.read_line(&mut head).unwrap(), 0, "closed after {head:?}");
        }
        let len = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; len.map_or(0, |len| len.parse().unwrap())];
        self.0.read_exact(&mut body).unwrap();
        let body = serde_json::from_slice(&body).unwrap_or_default();
        Answer { status: head[9..12].parse().unwrap(), head, body }
    }

    /// All that comes until the server closes the connection.
    pub fn rest(&mut self) -> String {
        std::io::read_to_string(&mut self.0).unwrap()
    }
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: Value,
}

impl Answer {
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{self:?}");
        self
    }

    /// It is an error in the usual form. Gives its message.
    #[track_caller]
    pub fn refused(self, status: u16, kind: &str) -> String {
        assert_eq!((self.status, &self.body["kind"]), (status, &json!(kind)), "{self:?}");
        assert!(self.head.contains("content-type: application/json"), "{self:?}");
        self.body["message"].as_str().unwrap().into()
    }

    pub fn path(&self, how: &str) -> String {
        format!("batches/{}/{how}", self.body["batch_id"].as_str().unwrap())
    }

    pub fn data(&self) -> Vec<String> {
        let records = self.body["records"].as_array().unwrap().iter();
        records.map(|record| record["data"].as_str().unwrap().into()).collect()
    }
}

pub fn gzip(data: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(data.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn python(home: &Home, script: &str, api: &Api, words: &[&str]) -> Process {
    let mut command = home.command(tool("bin/python"));
    Process::start(command.arg(source(script)).arg(format!("http://{}", api.0)).args(words))
}

#[test]
fn the_openapi_file_describes_every_route_and_real_requests_and_replies() {
    let mut world = World::new(1);
    world.home.env.insert("FANLOG_TOKEN", TOKEN.into());
    world.stream.put("key", gzip("packed")).unwrap();
    world.stream.put_to(SHARDS[0], None, "plain").unwrap();
    let run = world.run("");
    world.await_records(2);
    world.lose_a_record(run);
    world.stream.put("key", "after").unwrap();

    let [p, q] = ["p", "q"].map(|name| shell_handler(name, "exit 1") + "max_attempts = 1\n");
    world.file("fanlog.toml", format!("{p}on_exhausted = 'dead-letter'\n{q}"));
    world.home.env.insert("FANLOG_CONFIG", "fanlog.toml".into());
    let (_run, api) = Api::start_with(&world, "");
    world.await_records(3);
    until("dead letters", || world.status()["processors"][0]["dead_letters"] == 2);
    until("a stop", || world.status()["processors"][1]["stalls"][0]["kind"] == "stopped");
    python(&world, "tests/peers/check_openapi.py", &api, &[]).finish().ok();
}

#[test]
fn the_python_example_gets_every_record_in_order_across_a_split() {
    let mut world = World::new(2);
    world.home.env.insert("FANLOG_TOKEN", TOKEN.into());
    world.put(300);
    let (_run, api) = Api::start_with(&world, "");
    let example = python(&world, "examples/pull.py", &api, &["a"]);
    example.await_lines(300);
    world.stream.split(SHARDS[0]).unwrap();
    world.put(300);
    example.await_lines(600);
    until("all to be acknowledged", || world.status()["cursors"][0]["lag_records"] == 0);
    world.check(&example.kill().stdout.lines().map(Into::into).collect::<Vec<_>>());
}
