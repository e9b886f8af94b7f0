//! The `[cursor.NAME]` and `[token.NAME]` tables of the configuration, for clients that pull.

use std::path::Path;

use fanlog_storage::CursorName;
use serde::Deserialize;

use super::file::read_text;
use super::values::{self, Choice, UserPath, typed};
use crate::server::Access;
use crate::{SeekTo, WhenFull};

/// A cursor that is to exist before the first record, as it was typed.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CursorTable {
    #[serde(deserialize_with = "typed")]
    from: Option<String>,
    #[serde(deserialize_with = "typed")]
    from_shard: Option<String>,
    #[serde(deserialize_with = "typed")]
    when_full: Option<Choice<WhenFull>>,
}

#[derive(Debug)]
pub(crate) struct Declared {
    pub name: CursorName,
    pub from: SeekTo,
    pub when_full: Option<WhenFull>,
}

/// Where a new cursor starts, from the keys `from` and `from_shard`.
pub(crate) fn start(from: Option<&str>, shard: Option<&str>) -> Result<Option<SeekTo>, String> {
    let shard = shard.map(values::shard).transpose()?;
    let from = from.or(shard.as_ref().map(|_| ""));
    from.map(|from| values::target(from, shard.as_ref(), "from_shard").map(Into::into)).transpose()
}

impl CursorTable {
    pub fn check(self, name: CursorName) -> Result<Declared, String> {
        let from = start(self.from.as_deref(), self.from_shard.as_deref())?;
        let when_full = self.when_full.map(|choice| choice.0);
        Ok(Declared { name, from: from.unwrap_or(SeekTo::Oldest), when_full })
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TokenTable {
    file: Option<UserPath>,
    value: Option<String>,
    cursors: Vec<CursorName>,
    admin: bool,
}

impl std::fmt::Debug for TokenTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TokenTable").field("cursors", &self.cursors).finish_non_exhaustive()
    }
}

impl TokenTable {
    /// `dir` is the directory of the file that the table is in. Gives the token too.
    pub fn add_to(
        self,
        access: Access,
        name: &str,
        dir: &Path,
    ) -> Result<(Access, String), String> {
        let (token, source) = match (self.file, self.value) {
            (Some(file), None) => {
                let path = file.within(dir)?;
                (read_text(&path).map_err(|error| error.to_string())?, format!("{path:?}: "))
            }
            (None, Some(value)) => (value, String::new()),
            _ => return Err("set either file or value".into()),
        };
        let added = match (self.admin, self.cursors.is_empty()) {
            (true, true) => access.admin_token(name, token.trim()),
            (false, false) => {
                access.cursor_token(name, token.trim(), self.cursors.iter().map(CursorName::as_str))
            }
            _ => return Err("set either cursors or admin = true".into()),
        };
        Ok((added.map_err(|error| format!("{source}{error}"))?, token))
    }
}
