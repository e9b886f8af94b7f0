//! Encodes `application/vnd.amazon.eventstream` messages.

use crate::sim::SimError;

const PRELUDE: usize = 12;
const STRING_HEADER: u8 = 7;
const JSON: (&str, &str) = (":content-type", "application/x-amz-json-1.1");

/// `write` appends the payload, of about `size_hint` bytes, straight to the frame.
pub(super) fn event(kind: &str, size_hint: usize, write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    message(&[(":message-type", "event"), (":event-type", kind), JSON], size_hint, write)
}

pub(super) fn empty_event(kind: &str) -> Vec<u8> {
    event(kind, 2, |out| out.extend_from_slice(b"{}"))
}

pub(super) fn exception(error: &SimError) -> Vec<u8> {
    let headers = [(":message-type", "exception"), (":exception-type", error.name()), JSON];
    message(&headers, 0, |out| out.extend(error.to_json()))
}

pub(super) fn error(code: &str, text: &str) -> Vec<u8> {
    let headers = [(":message-type", "error"), (":error-code", code), (":error-message", text)];
    message(&headers, 0, |_| {})
}

fn message(
    headers: &[(&str, &str)],
    size_hint: usize,
    write: impl FnOnce(&mut Vec<u8>),
) -> Vec<u8> {
    let mut frame = Vec::with_capacity(size_hint + 128);
    frame.resize(PRELUDE, 0);
    for (name, value) in headers {
        let value = &value[..value.floor_char_boundary(i16::MAX as usize)];
        frame.push(name.len() as u8);
        frame.extend_from_slice(name.as_bytes());
        frame.push(STRING_HEADER);
        frame.extend_from_slice(&(value.len() as u16).to_be_bytes());
        frame.extend_from_slice(value.as_bytes());
    }
    let headers_len = (frame.len() - PRELUDE) as u32;
    write(&mut frame);

    let total_len = frame.len() as u32 + 4;
    frame[..4].copy_from_slice(&total_len.to_be_bytes());
    frame[4..8].copy_from_slice(&headers_len.to_be_bytes());
    let prelude_crc = crc32fast::hash(&frame[..8]);
    frame[8..PRELUDE].copy_from_slice(&prelude_crc.to_be_bytes());
    let crc = crc32fast::hash(&frame);
    frame.extend_from_slice(&crc.to_be_bytes());
    frame
}
