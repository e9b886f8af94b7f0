//! moto as DynamoDB, which never outlives its test.

#![allow(clippy::unwrap_used)]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use serde_json::{Value, json};

/// The process that forks each test's DynamoDB, and its port. It ends when this one does.
static MOTO: LazyLock<(Child, u16)> = LazyLock::new(|| {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let python = root.join("target/test-tools/bin/python");
    assert!(python.exists(), "{python:?} is missing; run the tests with scripts/test");
    let mut command = Command::new(python);
    command.arg(root.join("tests/peers/dynamo.py")).env_clear();
    command.env("AWS_EC2_METADATA_DISABLED", "true");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let port = first_line(child.stdout.take().unwrap()).parse().unwrap();
    (child, port)
});

fn first_line(from: impl Read) -> String {
    BufReader::new(from).lines().next().unwrap().unwrap()
}

pub struct Dynamo {
    /// Closing this ends it.
    _lifeline: TcpStream,
    /// Two ways in to the same tables.
    pub main: Port,
    pub side: Port,
}

#[derive(Clone, Copy)]
pub struct Port(u16);

impl Dynamo {
    pub fn start() -> Self {
        let lifeline = TcpStream::connect(("127.0.0.1", MOTO.1)).unwrap();
        let line = first_line(&lifeline);
        let ports: Vec<_> = line.split(' ').map(|port| Port(port.parse().unwrap())).collect();
        Self { _lifeline: lifeline, main: ports[0], side: ports[1] }
    }

    /// Calls an operation, which must succeed.
    pub fn call(&self, operation: &str, input: &Value) -> Value {
        let headers = format!(
            "X-Amz-Target: DynamoDB_20120810.{operation}\r\n\
             Content-Type: application/x-amz-json-1.0\r\n\
             Authorization: AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/dynamodb/\
             aws4_request, SignedHeaders=host, Signature=0\r\n"
        );
        serde_json::from_str(&self.main.send("POST /", &headers, &input.to_string())).unwrap()
    }

    /// Creates a table with one key, as KCL's has.
    pub fn create_table(&self, name: &str, key: &str) {
        let table = json!({
            "TableName": name,
            "KeySchema": [{"AttributeName": key, "KeyType": "HASH"}],
            "AttributeDefinitions": [{"AttributeName": key, "AttributeType": "S"}],
            "BillingMode": "PAY_PER_REQUEST",
        });
        self.call("CreateTable", &table);
    }

    /// The sequence numbers of a cursor's checkpoints in a lease table of ours.
    pub fn checkpoints(&self, table: &str, cursor: &str) -> Vec<String> {
        let number = |item: &Value| {
            let data: Value = serde_json::from_str(item["data"]["S"].as_str()?).unwrap();
            let checkpoint = &data["checkpoints"][cursor];
            let is_after = checkpoint["type"] == "AFTER_SEQUENCE_NUMBER";
            Some(checkpoint["sequence_number"].as_str().filter(|_| is_after)?.to_owned())
        };
        self.items(table).iter().filter_map(number).collect()
    }

    /// Makes each checkpoint so much older.
    pub fn age_checkpoints(&self, table: &str, by: std::time::Duration) {
        for mut item in self.items(table).into_iter().filter(|it| it["name"]["S"] == "lease") {
            let mut data: Value =
                serde_json::from_str(item["data"]["S"].as_str().unwrap()).unwrap();
            for checkpoint in data["checkpoints"].as_object_mut().unwrap().values_mut() {
                let time = humantime::parse_rfc3339(checkpoint["time"].as_str().unwrap()).unwrap();
                checkpoint["time"] = humantime::format_rfc3339_millis(time - by).to_string().into();
            }
            item["data"]["S"] = data.to_string().into();
            self.call("PutItem", &json!({"TableName": table, "Item": item}));
        }
    }

    pub fn items(&self, table: &str) -> Vec<Value> {
        self.call("Scan", &json!({"TableName": table}))["Items"].as_array().unwrap().clone()
    }
}

impl Port {
    pub fn url(self) -> String {
        format!("http://127.0.0.1:{}", self.0)
    }

    /// See `tests/peers/dynamo.py`.
    pub fn fault(self, fault: &str) {
        self.send("PUT /fault", "", fault);
    }

    /// The units that each operation has taken under the fault `partition`, and the calls that were
    /// `throttled`.
    pub fn usage(self) -> Value {
        serde_json::from_str(&self.send("GET /usage", "", "")).unwrap()
    }

    fn send(self, target: &str, headers: &str, body: &str) -> String {
        let mut socket = TcpStream::connect(("127.0.0.1", self.0)).unwrap();
        let len = body.len();
        let head = format!("{target} HTTP/1.0\r\nHost: 127.0.0.1\r\nContent-Length: {len}\r\n");
        socket.write_all(format!("{head}{headers}\r\n{body}").as_bytes()).unwrap();
        let mut reply = String::new();
        socket.read_to_string(&mut reply).unwrap();
        assert_eq!(reply.split(' ').nth(1), Some("200"), "{reply}");
        reply.split_once("\r\n\r\n").unwrap().1.into()
    }
}
