//! Feeds any bytes to the event decoder and the aggregate decoder, under right checksums.
//!
//! The decoders are private to fanlog, so their files are compiled in here, with stand-ins for the
//! two types that they only fill in.

#![no_main]
#![expect(dead_code, reason = "only part of each file is under test")]

use std::hint::black_box;

use kinesis::{Event, Message, aggregate};
use md5::{Digest, Md5};

#[path = "../../src/kinesis"]
mod kinesis {
    pub mod aggregate;
    mod decode;
    #[expect(unexpected_cfgs, reason = "it names a feature of fanlog's")]
    mod stand_in;

    pub(crate) use decode::Event;
    use fanlog_storage::{HashRange, SequenceNumber, ShardId};

    #[derive(Debug)]
    pub struct Listed {
        pub id: ShardId,
        pub parents: Vec<ShardId>,
        pub hash_range: HashRange,
        pub ending: Option<SequenceNumber>,
    }

    pub struct Message;

    impl Message {
        /// Frames the headers and the payload in `body`, and decodes that.
        pub fn decode(headers_len: u8, body: &[u8]) {
            let len = (decode::PRELUDE_LEN + body.len() + 4) as u32;
            let mut frame = [len, headers_len.into()].map(u32::to_be_bytes).concat();
            frame.extend(crc32fast::hash(&frame).to_be_bytes());
            frame.extend(body);
            frame.extend(crc32fast::hash(&frame).to_be_bytes());
            let _ = (decode::frame_len(body), decode::Message::decode(&frame));
        }
    }
}

mod budget {
    #[derive(Debug, Default)]
    pub struct Reservation;

    impl Reservation {
        pub fn shrink(&mut self, _: usize) {}
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some((&headers_len, body)) = bytes.split_first() {
        Message::decode(headers_len, body);
    }
    if let Ok(page) = Event::decode(bytes) {
        assert!(page.records.bytes().len() <= bytes.len());
        assert_eq!(page.records.iter().count(), page.records.len());
    }
    let data = [&[0xf3, 0x89, 0x9a, 0xc2], bytes, &Md5::digest(bytes)].concat();
    let count = aggregate::expand(&data).inspect(|inner| _ = black_box(inner.hash())).count();
    assert!(count > 0 || aggregate::form_of(&data) != aggregate::Form::Aggregate);
});
