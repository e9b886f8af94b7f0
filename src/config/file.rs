//! Reading the small files that users write.

use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;

use super::values::reword;
use crate::outcome::Outcome;
use crate::text;

pub(crate) const MAX_FILE: u64 = 1 << 20;

/// A TOML file.
pub(super) struct File<'a> {
    pub path: &'a Path,
    text: String,
}

impl<'a> File<'a> {
    pub fn read(path: &'a Path) -> Outcome<Self> {
        Ok(Self { path, text: read_text(path)? })
    }

    /// Where a relative path in the file is taken from.
    pub fn base(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    pub fn at(&self, offset: usize, message: &str) -> String {
        let line = self.text.get(..offset).unwrap_or_default().matches('\n').count() + 1;
        format!("{:?}, line {line}: {}", self.path, text::printable(message))
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, String> {
        toml::from_str(&self.text).map_err(|error| {
            let offset = error.span().map_or(0, |it| it.start);
            let start =
                self.text.get(..offset).and_then(|it| it.rfind('\n')).map_or(0, |at| at + 1);
            let line = self.text.get(start..).and_then(|it| it.lines().next()).unwrap_or_default();
            // Text that is copied from a page or a document has these, and they are hard to see.
            let hint =
                match line.contains(['\u{a0}', '\u{201c}', '\u{201d}', '\u{2018}', '\u{2019}']) {
                    true => "; this line has a no-break space or a curly quote, so type it again",
                    false => "",
                };
            self.at(offset, &(reword(error.message()) + hint))
        })
    }
}

/// A small text file, without any byte-order mark.
pub(crate) fn read_text(path: &Path) -> Outcome<String> {
    read_text_from(std::fs::File::open(path), path, MAX_FILE)
}

/// As [`read_text`], of at most `longest` bytes from `source`, which errors call `path`.
pub(crate) fn read_text_from(
    source: std::io::Result<impl Read>,
    path: &Path,
    longest: u64,
) -> Outcome<String> {
    match String::from_utf8(read_bytes(source, path, longest)?) {
        Ok(text) if !text.contains('\0') => Ok(text.trim_start_matches('\u{feff}').into()),
        _ => Err(format!("{path:?} is not UTF-8 text; save it as UTF-8").into()),
    }
}

pub(crate) fn read_bytes(
    source: std::io::Result<impl Read>,
    path: &Path,
    longest: u64,
) -> Outcome<Vec<u8>> {
    let mut bytes = Vec::new();
    source
        .and_then(|source| source.take(longest + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {path:?}: {error}"))?;
    if bytes.len() as u64 > longest {
        return Err(format!(
            "{path:?} is longer than {} MiB, the limit for such a file",
            longest >> 20
        )
        .into());
    }
    Ok(bytes)
}
