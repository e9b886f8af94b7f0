//! Records' data alone, for `read --raw`.

use std::io::Write;

use serde::Deserialize;

/// What follows each record.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Delimiter {
    #[default]
    Newline,
    Nul,
    None,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Raw {
    /// The exact bytes, for a pipe or a file.
    Exact(Delimiter),
    /// A line for each record, with all that a terminal would obey or garble spelled out.
    Escaped,
}

impl Raw {
    pub fn write(self, data: &[u8], out: &mut Vec<u8>) -> std::io::Result<()> {
        match self {
            Self::Exact(Delimiter::Newline) => out.extend([data, b"\n"].into_iter().flatten()),
            Self::Exact(Delimiter::Nul) => out.extend([data, b"\0"].into_iter().flatten()),
            Self::Exact(Delimiter::None) => out.extend(data),
            Self::Escaped => {
                for chunk in data.utf8_chunks() {
                    for character in chunk.valid().chars() {
                        match crate::text::needs_escape(character) {
                            true => write!(out, "{}", character.escape_default())?,
                            false => write!(out, "{character}")?,
                        }
                    }
                    out.extend(chunk.invalid().escape_ascii());
                }
                out.push(b'\n');
            }
        }
        Ok(())
    }
}
