//! A Java properties file, whose keys are taken out one by one.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;

use java_properties::{LineContent, PropertiesIter};

use crate::config::file::{MAX_FILE, read_bytes, read_text_from};
use crate::outcome::Outcome;
use crate::text;

pub(super) struct Entry {
    /// As it was typed.
    pub key: String,
    pub value: String,
    line: usize,
}

pub(super) struct Properties<'a> {
    path: &'a Path,
    /// By the key in lower case.
    entries: BTreeMap<String, Entry>,
    /// The line of each key that has been taken.
    lines: BTreeMap<String, usize>,
    /// Every key that was looked for.
    pub known: Vec<String>,
}

impl<'a> Properties<'a> {
    pub fn read(path: &'a Path) -> Outcome<Self> {
        let bytes = without_comments(&read_bytes(std::fs::File::open(path), path, MAX_FILE)?);
        let text = read_text_from(Ok(&bytes[..]), path, MAX_FILE)?;
        let mut entries = BTreeMap::new();
        for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
            let line =
                line.map_err(|error| format!("{path:?}: {}", text::printable(&error.to_string())))?;
            let number = line.line_number();
            if let LineContent::KVPair(key, value) = line.consume_content() {
                let value = value.trim().into();
                entries.insert(key.to_lowercase(), Entry { key, value, line: number });
            }
        }
        Ok(Self { path, entries, lines: BTreeMap::new(), known: Vec::new() })
    }

    /// What to say about a key, with its place.
    pub fn about(&self, key: &str, what: impl Display) -> String {
        let lower = key.to_lowercase();
        let line = self.lines.get(&lower).or(self.entries.get(&lower).map(|it| &it.line));
        let line = line.map(|line| format!(", line {line}")).unwrap_or_default();
        text::printable(&format!("{:?}{line}: {key}: {what}", self.path))
    }

    /// A key's value, even if that is empty.
    pub fn take_text(&mut self, key: &str) -> Option<String> {
        self.known.push(key.into());
        let Entry { value, line, .. } = self.entries.remove(&key.to_lowercase())?;
        self.lines.insert(key.to_lowercase(), line);
        Some(value)
    }

    /// An empty value counts as none.
    pub fn take<T: FromStr<Err: Display>>(&mut self, key: &str) -> Outcome<Option<T>> {
        let value = self.take_text(key).filter(|value| !value.is_empty());
        Ok(value.map(|it| it.parse()).transpose().map_err(|why| self.about(key, why))?)
    }

    /// The value of two keys that set the same thing. KCL would take either, by chance.
    pub fn either<T>(&mut self, one: &str, other: &str) -> Outcome<Option<T>>
    where
        T: FromStr<Err: Display> + PartialEq,
    {
        match (self.take(one)?, self.take(other)?) {
            (Some(a), Some(b)) if a != b => {
                Err(self.about(other, format_args!("it differs from {one}; keep one")).into())
            }
            (a, b) => Ok(a.or(b)),
        }
    }

    pub fn require(&mut self, key: &str) -> Outcome<String> {
        self.take(key)?.ok_or_else(|| {
            let typed = text::nearest(key, self.entries.values().map(|it| &it.key));
            let typed = typed.map(|it| format!("; is {it} a slip for it?")).unwrap_or_default();
            self.about(key, format_args!("it must be set{typed}")).into()
        })
    }

    /// The entries that nothing has taken.
    pub fn rest(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }
}

/// Empties the comment lines. Java passes over any bytes and backslashes there, and the parser
/// does not.
fn without_comments(bytes: &[u8]) -> Vec<u8> {
    let (mut kept, mut continues) = (Vec::new(), false);
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    for line in bytes.split_inclusive(|&byte| byte == b'\n' || byte == b'\r') {
        let (text, end) = line.split_at(line.iter().take_while(|it| !b"\r\n".contains(it)).count());
        let is_comment = !continues && matches!(text.trim_ascii_start(), [b'#' | b'!', ..]);
        if !(line == b"\n" && kept.ends_with(b"\r")) {
            continues =
                !is_comment && text.iter().rev().take_while(|&&it| it == b'\\').count() % 2 == 1;
        }
        kept.extend(if is_comment { end } else { line });
    }
    kept
}
