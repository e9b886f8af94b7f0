//! A JSON reader that borrows its input. A general parser checks each payload's base64 as UTF-8
//! and copies any string with an escape; this one only looks for the closing quote.

use super::Decoded;

const CUT: &str = "the JSON is cut short";
const MALFORMED: &str = "the JSON is malformed";

pub(super) struct Reader<'a> {
    rest: &'a [u8],
}

/// A string's bytes between its quotes.
#[derive(Clone, Copy, Default)]
pub(super) struct Quoted<'a> {
    raw: &'a [u8],
    escaped: bool,
}

impl<'a> Reader<'a> {
    pub fn new(json: &'a [u8]) -> Self {
        Self { rest: json }
    }

    /// The next byte that is not white space.
    #[inline]
    fn peek(&mut self) -> Decoded<u8> {
        loop {
            match self.rest {
                [b' ' | b'\t' | b'\n' | b'\r', rest @ ..] => self.rest = rest,
                [byte, ..] => return Ok(*byte),
                [] => return Err(CUT),
            }
        }
    }

    #[inline]
    fn eat(&mut self, byte: u8) -> Decoded<bool> {
        let found = self.peek()? == byte;
        self.rest = &self.rest[usize::from(found)..];
        Ok(found)
    }

    #[inline]
    fn expect(&mut self, byte: u8) -> Decoded<()> {
        self.eat(byte)?.then_some(()).ok_or(MALFORMED)
    }

    pub fn finish(mut self) -> Decoded<()> {
        if self.peek().is_ok() { Err(MALFORMED) } else { Ok(()) }
    }

    /// Reads the items between `open` and `close`, which commas separate.
    #[inline]
    fn items(
        &mut self,
        [open, close]: [u8; 2],
        mut item: impl FnMut(&mut Self) -> Decoded<()>,
    ) -> Decoded<()> {
        self.expect(open)?;
        if self.eat(close)? {
            return Ok(());
        }
        loop {
            item(self)?;
            if !self.eat(b',')? {
                return self.expect(close);
            }
        }
    }

    pub fn array(&mut self, element: impl FnMut(&mut Self) -> Decoded<()>) -> Decoded<()> {
        self.items(*b"[]", element)
    }

    /// Calls `member` to read each member's value. One that is null counts as absent.
    #[inline]
    pub fn object(
        &mut self,
        mut member: impl FnMut(&mut Self, &[u8]) -> Decoded<()>,
    ) -> Decoded<()> {
        let mut scratch = Vec::new();
        self.items(*b"{}", |reader| {
            let name = reader.string()?;
            reader.expect(b':')?;
            if reader.peek()? == b'n' {
                reader.rest = reader.rest.strip_prefix(b"null").ok_or(MALFORMED)?;
                return Ok(());
            }
            member(reader, name.bytes(&mut scratch)?)
        })
    }

    #[inline]
    pub fn string(&mut self) -> Decoded<Quoted<'a>> {
        self.expect(b'"')?;
        let (mut end, mut escaped) = (0, false);
        loop {
            end += memchr::memchr2(b'"', b'\\', self.rest.get(end..).ok_or(CUT)?).ok_or(CUT)?;
            if self.rest[end] == b'"' {
                let raw = &self.rest[..end];
                self.rest = &self.rest[end + 1..];
                return Ok(Quoted { raw, escaped });
            }
            (end, escaped) = (end + 2, true);
        }
    }

    pub fn text(&mut self) -> Decoded<String> {
        self.string()?.text(&mut Vec::new()).map(str::to_owned)
    }

    /// A number, `true`, `false` or `null`.
    fn word(&mut self) -> Decoded<&'a [u8]> {
        self.peek()?;
        let in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
        let len = self.rest.iter().take_while(in_word).count();
        self.rest.split_off(..len).filter(|word| !word.is_empty()).ok_or(MALFORMED)
    }

    pub fn number(&mut self) -> Decoded<f64> {
        let number = str::from_utf8(self.word()?).ok().and_then(|word| word.parse().ok());
        number.filter(|number: &f64| number.is_finite()).ok_or("a number is malformed")
    }

    /// Passes over a value, however deeply it nests.
    pub fn skip(&mut self) -> Decoded<()> {
        let mut depth = 0usize;
        loop {
            match self.peek()? {
                b'"' => drop(self.string()?),
                byte @ (b'{' | b'[') => depth += usize::from(self.eat(byte)?),
                byte @ (b'}' | b']') if depth > 0 => depth -= usize::from(self.eat(byte)?),
                byte @ (b',' | b':') if depth > 0 => self.expect(byte)?,
                _ => drop(self.word()?),
            }
            if depth == 0 {
                return Ok(());
            }
        }
    }
}

impl<'a> Quoted<'a> {
    /// The string's bytes, in `scratch` if it has escapes.
    #[inline]
    pub fn bytes<'s>(self, scratch: &'s mut Vec<u8>) -> Decoded<&'s [u8]>
    where
        'a: 's,
    {
        if !self.escaped {
            return Ok(self.raw);
        }
        unescape(self.raw, scratch).ok_or("a string has a malformed escape")?;
        Ok(scratch)
    }

    pub fn text<'s>(self, scratch: &'s mut Vec<u8>) -> Decoded<&'s str>
    where
        'a: 's,
    {
        str::from_utf8(self.bytes(scratch)?).or(Err("a string is not UTF-8"))
    }
}

fn unescape(mut raw: &[u8], out: &mut Vec<u8>) -> Option<()> {
    out.clear();
    out.reserve(raw.len());
    while let Some(at) = memchr::memchr(b'\\', raw) {
        out.extend_from_slice(raw.split_off(..at)?);
        let character = match raw.split_off(..2)?[1] {
            byte @ (b'"' | b'\\' | b'/') => byte.into(),
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            b'u' => unescape_unicode(&mut raw)?,
            _ => return None,
        };
        out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
    }
    out.extend_from_slice(raw);
    Some(())
}

/// Reads what follows `\u`. Half a surrogate pair becomes U+FFFD: a key cut in the middle of an
/// emoji must not stop its shard.
fn unescape_unicode(raw: &mut &[u8]) -> Option<char> {
    fn unit(hex: &[u8]) -> Option<u16> {
        let digit = |unit: u16, &byte: &u8| Some(unit << 4 | char::from(byte).to_digit(16)? as u16);
        hex.get(..4)?.iter().try_fold(0, digit)
    }
    let first = unit(raw.split_off(..4)?)?;
    let second = raw.strip_prefix(b"\\u").and_then(unit);
    match char::decode_utf16([first].into_iter().chain(second)).next()? {
        Ok(character) => {
            *raw = &raw[6 * (character.len_utf16() - 1)..];
            Some(character)
        }
        Err(_) => Some(char::REPLACEMENT_CHARACTER),
    }
}
