//! Going through JSON without checking it, and past what is not wanted 64 bytes at a time.
//!
//! Skipping with the parser costs more than sending the record to a webhook would. What this makes
//! of text that is not JSON means nothing, but it always comes to an end, and never panics.

use std::borrow::Cow;
use std::fmt;

use serde::Deserializer as _;
use wide::u8x16;

use super::number::Number;
use super::rule::Leaf;

/// What is still to be read. Each method gives `None` where that cannot be JSON.
pub(super) struct Skim<'a>(pub &'a [u8]);

impl<'a> Skim<'a> {
    /// The first byte of what comes next.
    pub fn peek(&mut self) -> Option<u8> {
        self.0 = self.0.trim_ascii_start();
        self.0.first().copied()
    }

    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    /// Inside an object or an array, says whether it has another entry. It is called at its opening
    /// bracket, and after each entry.
    pub fn has_more(&mut self) -> Option<bool> {
        let mark = self.peek()?;
        self.take(1)?;
        if mark | 0x20 == b'{' && self.peek()? | 0x20 == b'}' {
            return self.take(1).map(|_| false);
        }
        Some(mark | 0x20 != b'}')
    }

    /// A field's name, with the colon after it.
    pub fn name(&mut self) -> Option<Cow<'a, [u8]>> {
        self.peek()?;
        let name = self.string()?;
        self.peek()?;
        self.take(1).map(|_| name)
    }

    /// A string with its quotes, and whether it has any escape.
    fn quoted(&mut self) -> Option<(&'a [u8], bool)> {
        let (mut end, mut has_escapes) = (1, false);
        loop {
            end += memchr::memchr2(b'"', b'\\', self.0.get(end..)?)?;
            if self.0[end] == b'"' {
                return Some((self.take(end + 1)?, has_escapes));
            }
            (end, has_escapes) = (end + 2, true);
        }
    }

    fn string(&mut self) -> Option<Cow<'a, [u8]>> {
        match self.quoted()? {
            (quoted, false) => Some(quoted[1..quoted.len() - 1].into()),
            (quoted, true) => {
                let unescaped =
                    serde_json::Deserializer::from_slice(quoted).deserialize_bytes(Bytes);
                unescaped.ok().map(Cow::Owned)
            }
        }
    }

    /// A number, `true`, `false` or `null`.
    fn word(&mut self) -> Option<&'a [u8]> {
        self.take(self.0.iter().position(|byte| b",]} \t\r\n".contains(byte))?)
    }

    pub fn leaf(&mut self) -> Option<Leaf<'a>> {
        if self.peek()? == b'"' {
            return Some(Leaf::Text(match self.string()? {
                Cow::Borrowed(text) => String::from_utf8_lossy(text),
                Cow::Owned(text) => String::from_utf8_lossy(&text).into_owned().into(),
            }));
        }
        Some(match self.word()? {
            b"null" => Leaf::Null,
            b"true" => Leaf::Bool(true),
            b"false" => Leaf::Bool(false),
            number => Leaf::Number(Number::of_record(str::from_utf8(number).ok()?)?),
        })
    }

    pub fn skip(&mut self) -> Option<()> {
        match self.peek()? {
            b'"' => self.quoted().map(drop),
            b'{' | b'[' => self.take(nested_len(self.0)?).map(drop),
            _ => self.word().map(drop),
        }
    }
}

/// The length of the object or array that `json` starts with. Each mask has a bit for each byte of
/// a block.
fn nested_len(json: &[u8]) -> Option<usize> {
    let (blocks, rest) = json.as_chunks::<64>();
    let mut last = [0; 64];
    last[..rest.len()].copy_from_slice(rest);
    // What the last block leaves: an escape of the next byte, and all ones if a string is open.
    let (mut depth, mut escape, mut in_string) = (0_usize, 0, 0);
    for (number, block) in blocks.iter().chain([&last]).enumerate() {
        let mut escaped = std::mem::take(&mut escape);
        let mut backslashes = mask(block, 0, b'\\') & !escaped;
        while backslashes != 0 {
            let first = 1 << backslashes.trailing_zeros();
            (escaped, escape) = (escaped | first << 1, first >> 63);
            backslashes &= !(first | first << 1);
        }
        // A byte is in a string if the quotes up to it are odd in number.
        let quotes = mask(block, 0, b'"') & !escaped;
        let strings =
            [1, 2, 4, 8, 16, 32].into_iter().fold(quotes, |it, by| it ^ it << by) ^ in_string;
        in_string = (strings >> 63).wrapping_neg();
        // One bit tells a square bracket from a curly one.
        let (opening, closing) = (mask(block, 0x20, b'{'), mask(block, 0x20, b'}'));
        let mut brackets = (opening | closing) & !strings;
        while brackets != 0 {
            let at = brackets.trailing_zeros();
            depth = if opening >> at & 1 == 1 { depth + 1 } else { depth.checked_sub(1)? };
            if depth == 0 {
                return Some(number * 64 + at as usize + 1);
            }
            brackets &= brackets - 1;
        }
    }
    None
}

/// The bytes that equal `wanted` once the bits of `ignored` are set in them.
#[inline]
fn mask(block: &[u8; 64], ignored: u8, wanted: u8) -> u64 {
    block.as_chunks().0.iter().rev().fold(0, |mask, &part| {
        let equal = (u8x16::from_array(part) | u8x16::splat(ignored)).simd_eq(u8x16::splat(wanted));
        mask << 16 | u64::from(equal.to_bitmask())
    })
}

/// Takes a string as bytes. As text it would be refused for half a surrogate pair, which a producer
/// leaves when it cuts a message short.
struct Bytes;

impl serde::de::Visitor<'_> for Bytes {
    type Value = Vec<u8>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, text: &[u8]) -> Result<Vec<u8>, E> {
        Ok(text.into())
    }
}
