//! The `[cursor.NAME]` and `[token.NAME]` tables of the configuration, for clients that pull.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use fanlog_storage::CursorName;

use super::file::read_text;
use super::streams;
use super::values::{self, AnyText};
use crate::secret::Secret;
use crate::server::Access;
use crate::settings::settings;
use crate::settings::values::{Choice, UserPath};
use crate::{SeekTo, WhenFull};

settings! {
    /// A cursor that is to exist before the first record, as it was typed.
    pub(super) struct CursorTable {
        streams: Vec<String>;
        from: AnyText;
        from_shard: AnyText;
        when_full: Choice<WhenFull>;
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Declared {
    pub name: CursorName,
    /// The streams that it is for, if streams have tables.
    pub streams: Vec<String>,
    pub from: SeekTo,
    pub when_full: Option<WhenFull>,
}

/// Where a new cursor starts, from the keys `from` and `from_shard`.
pub(crate) fn start(
    from: Option<&AnyText>,
    shard: Option<&AnyText>,
) -> Result<Option<SeekTo>, String> {
    let shard = shard.map(|shard| values::shard(&shard.0)).transpose()?;
    let from = from.map(|from| from.0.as_str()).or(shard.as_ref().map(|_| ""));
    from.map(|from| values::target(from, shard.as_ref(), "from_shard").map(Into::into)).transpose()
}

/// The streams of a cursor or a processor, from the keys `streams` and `from_shard`.
pub(super) fn streams_of_cursor(
    typed: Option<Vec<String>>,
    from_shard: Option<&AnyText>,
    known: &[String],
) -> Result<Vec<String>, String> {
    match streams::chosen(typed, known)? {
        streams if streams.len() > 1 && from_shard.is_some() => {
            Err("from_shard cannot be used with several streams, which all have such a shard"
                .into())
        }
        streams => Ok(streams),
    }
}

impl CursorTable {
    /// `known` are the streams that have tables.
    pub fn check(self, name: CursorName, known: &[String]) -> Result<Declared, String> {
        let streams = streams_of_cursor(self.streams, self.from_shard.as_ref(), known)?;
        let from = start(self.from.as_ref(), self.from_shard.as_ref())?;
        let when_full = self.when_full.map(|choice| choice.0);
        Ok(Declared { name, streams, from: from.unwrap_or(SeekTo::Oldest), when_full })
    }
}

settings! {
    pub(super) struct TokenTable {
        file: UserPath;
        value: Secret;
        streams: Vec<String>;
        cursors: Vec<CursorName>;
        read_stream: bool;
        seek: bool;
        admin: bool;
    }
}

impl TokenTable {
    /// `dir` is the directory of the file that the table is in, and `known` are the streams that have
    /// tables. Gives the token too.
    pub fn add_to(
        self,
        access: Access,
        name: &str,
        (dir, known): (&Path, &[String]),
        warnings: &mut Vec<String>,
    ) -> Result<(Access, Secret), String> {
        let (is_admin, names) = (self.admin.unwrap_or_default(), self.cursors.unwrap_or_default());
        let (token, source) = match (self.file, self.value) {
            (Some(file), None) => {
                let path = file.within(dir)?;
                if is_admin {
                    warnings.extend(check_admins_file(&path)?);
                }
                let text = read_text(&path).map_err(|error| error.to_string())?;
                (Secret::from(text), format!("{path:?}: "))
            }
            (None, Some(value)) => (value, String::new()),
            _ => return Err("set either file or value".into()),
        };
        let (text, cursors) = (token.expose().trim(), names.iter().map(CursorName::as_str));
        let added = match (is_admin, names.is_empty(), self.read_stream.unwrap_or_default()) {
            (true, true, _) => access.admin_token(name, text),
            (false, _, true) => access.stream_token(name, text, cursors),
            (false, false, false) => access.cursor_token(name, text, cursors),
            _ => return Err("set either admin = true, or cursors or read_stream = true".into()),
        };
        let access = added.map_err(|error| format!("{source}{error}"))?;
        let access = match (is_admin, self.streams) {
            (true, Some(_)) => return Err("an admin's token is for all streams".into()),
            (true, None) => access,
            (false, None) if known.is_empty() => access,
            (false, typed) => access.for_streams(streams::chosen(typed, known)?),
        };
        match self.seek {
            Some(true) if names.is_empty() && !is_admin => {
                Err("seek has no meaning without cursors".into())
            }
            Some(true) => Ok((access.allow_seeks(), token)),
            _ => Ok((access, token)),
        }
    }
}

/// Fails if other users can write an admin's token file, and gives a warning if they can read it.
pub(super) fn check_admins_file(path: &Path) -> Result<Option<String>, String> {
    // Reading it tells of a file that is missing.
    let Some(file) = path.metadata().ok().filter(Metadata::is_file) else { return Ok(None) };
    // Many systems give each user a group, and let that write the user's files.
    let is_our_group = file.gid() == rustix::process::getegid().as_raw();
    let others = file.mode() & if is_our_group { 0o007 } else { 0o027 };
    let about =
        |deed| format!("other users can {deed} the admin's token in {path:?}; use chmod 600");
    match others & 0o022 {
        0 => Ok((others & 0o004 != 0).then(|| about("read"))),
        _ => Err(about("replace")),
    }
}
