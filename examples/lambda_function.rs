//! A Lambda function on AWS's Rust runtime client. Nothing in it is particular to fanlog.
//!
//! ```toml
//! [processor.jobs]
//! lambda = ["target/debug/examples/lambda_function"]
//! ```
//!
//! Each record is a job, which is added to the file `done`. To show what fanlog does about failures,
//! the job `poison` is an error, `hang` never ends, and `crash` ends the process.

use std::io::Write;

use aws_lambda_events::kinesis::KinesisEvent;
use lambda_runtime::{Error, LambdaEvent, service_fn};

async fn handle(event: LambdaEvent<KinesisEvent>) -> Result<(), Error> {
    let mut done = Vec::new();
    for record in event.payload.records {
        match &record.kinesis.data[..] {
            b"poison" => return Err("cannot stomach it".into()),
            b"hang" => std::future::pending().await,
            b"crash" => std::process::exit(3),
            job => done.extend(job.iter().chain(b"\n")),
        }
    }
    Ok(std::fs::File::options().append(true).create(true).open("done")?.write_all(&done)?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    lambda_runtime::run(service_fn(handle)).await
}
