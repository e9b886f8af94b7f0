//! A reader of one stream, and what it has had.

use super::super::Service;
use crate::cli::http::TOKEN;
use crate::cli::soak::Ledger;
use crate::cli::{Process, source, tool, until};

/// Each prints the start of a record's data on a line.
const KINDS: [(&str, &str); 5] = [
    ("poller", r#"exec "$PYTHON" "$BOTO3" poll"#),
    ("subscriber", r#"exec "$PYTHON" "$BOTO3" fan-out"#),
    (
        "consume",
        r#"exec "$PROGRAM" consume --stream "$STREAM" --cursor consume \
            --exec 'grep -o "\"data\":\"[^.\"]*" | cut -c9-'"#,
    ),
    (
        "pull",
        r#"exec "$PYTHON" -Bc 'import fanlog, os
client = fanlog.Client(os.environ["FANLOG_URL"], stream=os.environ["STREAM"])
for batch in client.cursor("pull", lease=5):
    with batch:
        for record in batch:
            print(record.data.decode().rstrip("."), flush=True)'"#,
    ),
    ("function", r#"touch "from-$STREAM"; exec tail -f -n +1 "from-$STREAM""#),
];

pub struct Reader {
    kind: &'static str,
    stream: String,
    process: Process,
    /// How much of its output is in the ledger.
    noted: usize,
    ledger: Ledger,
}

impl Reader {
    pub fn of_each_kind(service: &Service, stream: &str) -> Vec<Self> {
        let start = |(kind, script): (&'static str, &str)| {
            let mut command = service.world.command("sh");
            command.args(["-c", script]).env("PROGRAM", &service.world.program);
            command.env("PYTHON", tool("bin/python")).env("PYTHONPATH", source("python"));
            command.env("BOTO3", source("tests/peers/kinesis_client.py")).env("STREAM", stream);
            command.env("AWS_ENDPOINT_URL_KINESIS", service.endpoint_url());
            command.env("FANLOG_URL", format!("http://{}", service.api.address));
            let process = Process::start(command.env("FANLOG_TOKEN", TOKEN));
            Self { kind, stream: stream.into(), process, noted: 0, ledger: Ledger::default() }
        };
        KINDS.map(start).into()
    }

    /// Waits until it has had `count` records, which must all be its stream's.
    pub fn await_records(&mut self, count: u64) {
        let name = format!("the {} of {}", self.kind, self.stream);
        until(&name, || {
            assert!(!self.process.has_exited(), "{name} has ended");
            let output = self.process.stdout();
            let lines = output[self.noted..].split_inclusive('\n');
            for line in lines.filter(|it| it.ends_with('\n')) {
                assert!(line.starts_with(&self.stream), "{name} got {line}");
                self.ledger.note(line.trim_end());
                self.noted += line.len();
            }
            self.ledger.handled(&name) == count
        });
    }

    /// Gives its kind and its repeats. Whoever keeps its own position must have had none.
    pub fn finish(self) -> (&'static str, u64) {
        if matches!(self.kind, "poller" | "subscriber") {
            assert_eq!(self.ledger.repeats, 0, "the {} of {}", self.kind, self.stream);
        }
        (self.kind, self.ledger.repeats)
    }
}
