//! The frames of an AWS event stream.

use super::json::Reader;
use super::{Decoded, Event};

/// The total length, the headers' length, and a checksum of those two.
pub(crate) const PRELUDE_LEN: usize = 12;
/// Above the 24 MiB of payload and 128 KiB of headers that servers keep to.
const MAX_FRAME: usize = 32 << 20;

/// What one frame says.
#[derive(Debug)]
pub(crate) enum Message {
    /// The `initial-response` that opens a subscription.
    Opening,
    Event(Box<Event>),
    /// An event of a type that this release does not know.
    Unknown,
    Exception {
        code: String,
        message: String,
    },
}

fn u32_at(bytes: &[u8], offset: usize) -> Decoded<u32> {
    let word = bytes.get(offset..).and_then(<[u8]>::first_chunk);
    word.map(|word| u32::from_be_bytes(*word)).ok_or("a frame is cut short")
}

/// The length of the frame that starts with `prelude`, once its checksum has vouched for it.
pub(crate) fn frame_len(prelude: &[u8]) -> Decoded<usize> {
    if u32_at(prelude, 8)? != crc32fast::hash(&prelude[..8]) {
        return Err("a frame's prelude has a wrong checksum");
    }
    let (len, headers_len) = (u32_at(prelude, 0)? as usize, u32_at(prelude, 4)? as usize);
    match len.checked_sub(PRELUDE_LEN + 4) {
        _ if len > MAX_FRAME => Err("a frame is longer than 32 MiB"),
        Some(room) if headers_len <= room => Ok(len),
        _ => Err("a frame is shorter than its parts"),
    }
}

impl Message {
    /// Decodes one whole frame.
    pub fn decode(frame: &[u8]) -> Decoded<Self> {
        if frame_len(frame)? != frame.len() {
            return Err("a frame is cut short");
        }
        let covered = &frame[..frame.len() - 4];
        if u32_at(frame, covered.len())? != crc32fast::hash(covered) {
            return Err("a frame has a wrong checksum");
        }
        let (headers, payload) = covered[PRELUDE_LEN..].split_at(u32_at(frame, 4)? as usize);
        let header = |name: &str| find_header(headers, name.as_bytes());
        let text = |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or_default()).into();
        match header(":message-type")? {
            Some(b"event") => Ok(match header(":event-type")? {
                Some(b"SubscribeToShardEvent") => Self::Event(Event::decode(payload)?.into()),
                Some(b"initial-response") => Self::Opening,
                Some(_) => Self::Unknown,
                None => return Err("an event has no type"),
            }),
            Some(b"exception") => Ok(Self::Exception {
                code: text(header(":exception-type")?),
                message: exception_message(payload).unwrap_or_default(),
            }),
            Some(b"error") => Ok(Self::Exception {
                code: text(header(":error-code")?),
                message: text(header(":error-message")?),
            }),
            _ => Err("a frame is neither an event nor an error"),
        }
    }
}

/// The value of the string header called `wanted`.
fn find_header<'a>(mut headers: &'a [u8], wanted: &[u8]) -> Decoded<Option<&'a [u8]>> {
    const STRING: u8 = 7;
    let mut take = |len: usize| headers.split_off(..len).ok_or("a header is cut short");
    while let Ok(&[name_len]) = take(1) {
        let name = take(name_len.into())?;
        let kind = take(1)?[0];
        let len = match kind {
            0 | 1 => 0,
            2 => 1,
            3 => 2,
            4 => 4,
            5 | 8 => 8,
            9 => 16,
            6 | STRING => take(2)?.iter().fold(0, |len, &byte| len << 8 | usize::from(byte)),
            _ => return Err("a header has an unknown type"),
        };
        let value = take(len)?;
        if kind == STRING && name == wanted {
            return Ok(Some(value));
        }
    }
    Ok(None)
}

fn exception_message(payload: &[u8]) -> Decoded<String> {
    let mut message = String::new();
    Reader::new(payload).object(|reader, name| match name {
        b"message" | b"Message" => reader.text().map(|text| message = text),
        _ => reader.skip(),
    })?;
    Ok(message)
}
