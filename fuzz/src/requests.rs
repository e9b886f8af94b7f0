//! Feeds any bytes to the Kinesis endpoint's request parser, as JSON and as CBOR.
//!
//! The parser is private to fanlog, so its file is compiled in here.

#![no_main]
#![expect(dead_code, reason = "only part of the file is under test")]

#[path = "../../src/server/kinesis/request.rs"]
mod request;

use request::{Encoding, Request};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    for encoding in [Encoding::Json, Encoding::Cbor] {
        if let Ok(Ok(limit)) = Request::parse(body, encoding).map(|it| it.limit(100)) {
            assert!((1..=100).contains(&limit));
        }
    }
});
