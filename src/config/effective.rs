//! The settings in effect, as they may be shown, with where each came from. Two listings say what a
//! reload changes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use serde::Serialize;

use crate::host::reload::Changed;
use crate::secret::{HIDDEN, SecretUrl};
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Origin {
    Flag,
    Variable,
    File,
    /// Or KCL's own default.
    KclProperties,
    Default,
}

/// The table that a key is in.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Section {
    Top,
    Processor(String),
    Cursor(String),
    Token(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key(pub Section, pub String);

impl Key {
    pub fn top(name: &str) -> Self {
        Self(Section::Top, name.into())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::printable(&match self {
            Self(Section::Top, key) => key.clone(),
            Self(Section::Processor(name), key) => format!("processor.{name}.{key}"),
            Self(Section::Cursor(name), key) => format!("cursor.{name}.{key}"),
            Self(Section::Token(name), key) => format!("token.{name}.{key}"),
        }))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub shown: String,
    pub origin: Origin,
    /// A hash of all that the setting stands for, secrets included.
    exact: u64,
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

#[derive(Clone, Debug, Default)]
pub(crate) struct EffectiveConfig(BTreeMap<Key, Entry>);

/// A value as it may be shown. A file's are as typed, so that a variable is only named.
fn shown(key: &str, value: &str) -> String {
    let name =
        value.trim_start_matches("Bearer ").strip_prefix("${").and_then(|it| it.strip_suffix('}'));
    let is_a_variable =
        name.is_some_and(|name| name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_'));
    match key.split('.').next().unwrap_or(key) {
        _ if is_a_variable => value.into(),
        "headers" | "dead_letter_headers" | "env" | "value" | "external_id" => HIDDEN.into(),
        "webhook" | "dead_letter_url" => SecretUrl::from(value.to_owned()).to_string(),
        _ => value.into(),
    }
}

impl EffectiveConfig {
    /// The first value for a key wins.
    pub(super) fn add(&mut self, key: Key, value: &str, origin: Origin) {
        let shown = text::printable(&shown(&key.1, value));
        self.0.entry(key).or_insert(Entry { shown, origin, exact: hash(value) });
    }

    /// Has the setting change whenever `more` does, such as the content of the file that it names.
    pub(super) fn tie(&mut self, key: &Key, more: impl Hash) {
        self.0.get_mut(key).into_iter().for_each(|entry| entry.exact = hash((entry.exact, &more)));
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Key, &Entry)> {
        self.0.iter()
    }

    pub fn get(&self, key: &Key) -> Option<&Entry> {
        self.0.get(key)
    }

    pub fn differences<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a Key> {
        let exact = |effective: &'a Self, key| effective.get(key).map(|it| &it.exact);
        // Where a new directory starts can be a span ago, and is nothing to a running one.
        let keys = self.0.keys().chain(other.0.keys()).filter(|key| **key != Key::top("from"));
        keys.filter(|key| exact(self, key) != exact(other, key)).collect()
    }

    pub fn describe_change(&self, new: &Self, key: &Key) -> Changed {
        let shown = |effective: &Self| effective.get(key).map(|it| it.shown.clone());
        Changed { setting: key.to_string(), before: shown(self), after: shown(new) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_and_a_variable_is_only_named() {
        for (key, value, expected) in [
            ("headers.Authorization", "Bearer ${TOKEN}", "Bearer ${TOKEN}"),
            ("headers.Authorization", "Bearer s3cret", HIDDEN),
            ("env.URL", "s3cret@${HOST}", HIDDEN),
            ("env.KEY", "${KEY:-s3cret}", HIDDEN),
            ("webhook", "https://me:s3cret@hooks.test:8/s3cret?a=s3cret", "https://hooks.test:8/…"),
            ("webhook", "${BASE}/s3cret", "${BASE}/…"),
            ("max_attempts", "5", "5"),
        ] {
            assert_eq!(shown(key, value), expected);
        }
    }
}
