//! Reading the small files that users write.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use parking_lot::Mutex;
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::secrets::{EnvRefs, Text, conceal};
use crate::outcome::Outcome;
use crate::settings::values::{reword, unknown};
use crate::settings::{Slot, Table};
use crate::text;

pub(crate) const MAX_FILE: u64 = 1 << 20;

pub(super) type Tree<'a> = Spanned<DeTable<'a>>;

pub(super) fn retain(tree: &mut Tree<'_>, keeps: impl Fn(&str) -> bool) {
    let table = tree.get_mut();
    *table = std::mem::take(table).into_iter().filter(|(key, _)| keeps(key.get_ref())).collect();
}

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
        format!("{:?}, line {line}: {}", self.path, text::printable(&conceal(message, &self.text)))
    }

    fn explain(&self, error: &toml::de::Error) -> String {
        self.explain_at(error.span().map_or(0, |it| it.start), error)
    }

    fn explain_at(&self, offset: usize, error: &toml::de::Error) -> String {
        let start = self.text.get(..offset).and_then(|it| it.rfind('\n')).map_or(0, |at| at + 1);
        let line = self.text.get(start..).and_then(|it| it.lines().next()).unwrap_or_default();
        // Text that is copied from a page or a document has these, and they are hard to see.
        let hint = match line.contains(['\u{a0}', '\u{201c}', '\u{201d}', '\u{2018}', '\u{2019}']) {
            true => "; this line has a no-break space or a curly quote, so type it again",
            false => "",
        };
        self.at(offset, &(reword(error.message()) + hint))
    }

    pub fn tree(&self) -> Result<Tree<'_>, String> {
        DeTable::parse(&self.text).map_err(|error| self.explain(&error))
    }

    /// The tree with only `key`, as far as that can be made out.
    pub fn salvage(&self, key: &str) -> Tree<'_> {
        let (mut tree, _) = DeTable::parse_recoverable(&self.text);
        retain(&mut tree, |name| name == key);
        tree
    }

    /// The tree with only `key`, if that can be made out, whatever is wrong with the rest.
    pub fn tree_of(&self, key: &str) -> Result<Tree<'_>, String> {
        let (mut tree, errors) = DeTable::parse_recoverable(&self.text);
        retain(&mut tree, |name| name.replace('-', "_") == key);
        let is_sound = |error: &toml::de::Error| {
            let (span, mut values) = (error.span().unwrap_or_default(), tree.get_ref().iter());
            values.next().is_some_and(|(name, value)| {
                span.end < name.span().start || span.start > value.span().end + 1
            })
        };
        errors
            .iter()
            .find(|it| !is_sound(it))
            .map(|it| self.explain(it))
            .map_or(Ok(()), Err)
            .map(|()| tree)
    }

    /// Puts the variables into each text within `value`, whose key is `key`.
    pub fn expand(
        &self,
        key: &str,
        value: &mut Spanned<DeValue<'_>>,
        kind: Text,
        env_refs: &mut EnvRefs,
    ) -> Result<(), String> {
        let offset = value.span().start;
        match value.get_mut() {
            DeValue::String(text) => {
                *text = env_refs
                    .expand(text, kind)
                    .map_err(|why| self.at(offset, &format!("{key} {why}")))?
                    .into()
            }
            DeValue::Array(items) => {
                items.iter_mut().try_for_each(|it| self.expand(key, it, kind, env_refs))?
            }
            DeValue::Table(table) => table
                .iter_mut()
                .try_for_each(|(key, it)| self.expand(key.get_ref(), it, kind, env_refs))?,
            _ => {}
        }
        Ok(())
    }

    /// Reads `value` into each of the `slots` that its key has. `known` are the keys that have any.
    pub fn read_value(
        &self,
        (key, value): (&Spanned<DeString<'_>>, &Spanned<DeValue<'_>>),
        slots: Vec<&mut dyn Slot>,
        known: &[&str],
    ) -> Result<(), String> {
        if slots.is_empty() {
            return Err(self.at(key.span().start, &unknown("key", key.get_ref(), known)));
        }
        for slot in slots {
            if slot.is_set() {
                let why = format!("{} is given twice, with - and with _", key.get_ref());
                return Err(self.at(key.span().start, &why));
            }
            slot.read(value.clone().into(), self.base()).map_err(|error| {
                self.explain_at(error.span().unwrap_or(value.span()).start, &error)
            })?;
        }
        Ok(())
    }

    pub fn read_table<T: Table + Default>(&self, typed: &DeTable<'_>) -> Result<T, String> {
        let mut table = T::default();
        let known = table.keys();
        for entry in typed {
            self.read_value(entry, Vec::from_iter(table.slot(entry.0.get_ref())), &known)?;
        }
        Ok(table)
    }

    /// The `[kind.NAME]` tables in order of their names, each with its name and where that is.
    pub fn tables<'t, 'i, Name: FromStr<Err: Display> + Ord>(
        &self,
        tree: &'t Tree<'i>,
        kind: &str,
    ) -> Result<BTreeMap<Name, (usize, &'t DeTable<'i>)>, String> {
        let as_table = |value: &'t Spanned<DeValue<'i>>| {
            let why = || {
                format!(
                    "invalid type: {}, expected a table such as [{kind}.NAME]",
                    value.get_ref().type_str()
                )
            };
            value.get_ref().as_table().ok_or_else(|| self.at(value.span().start, &why()))
        };
        let tables = tree.get_ref().get(kind).map(as_table).transpose()?;
        let named = tables.into_iter().flatten().map(|(name, table)| {
            let offset = name.span().start;
            let name = name
                .get_ref()
                .parse()
                .map_err(|why: Name::Err| self.at(offset, &why.to_string()))?;
            Ok((name, (offset, as_table(table)?)))
        });
        named.collect()
    }
}

/// A small text file, without any byte-order mark.
pub(crate) fn read_text(path: &Path) -> Outcome<String> {
    /// A pipe can be read only once, so a reload gets what it had.
    static PIPES: Mutex<BTreeMap<PathBuf, String>> = Mutex::new(BTreeMap::new());
    let is_pipe = path.metadata().is_ok_and(|it| !it.is_file());
    if let Some(text) = PIPES.lock().get(path).filter(|_| is_pipe) {
        return Ok(text.clone());
    }
    let text = read_text_from(std::fs::File::open(path), path, MAX_FILE)?;
    if is_pipe {
        PIPES.lock().insert(path.into(), text.clone());
    }
    Ok(text)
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
