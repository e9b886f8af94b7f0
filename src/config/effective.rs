//! The settings in effect, as they may be shown, with where each came from. Two listings say what a
//! reload changes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use serde::Serialize;

use crate::host::reload::Changed;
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
    Stream(String),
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
            Self(Section::Stream(name), key) => format!("streams.{name}.{key}"),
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

impl EffectiveConfig {
    /// `value` must hold no secret. The first value for a key wins.
    pub(super) fn add(&mut self, key: Key, value: &str, origin: Origin) {
        let shown = text::printable(value);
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
        let is_start =
            |key: &Key| matches!(key.0, Section::Top | Section::Stream(_)) && key.1 == "from";
        let keys = self.0.keys().chain(other.0.keys()).filter(|key| !is_start(key));
        keys.filter(|key| exact(self, key) != exact(other, key)).collect()
    }

    pub fn describe_change(&self, new: &Self, key: &Key) -> Changed {
        let shown = |effective: &Self| effective.get(key).map(|it| it.shown.clone());
        Changed { setting: key.to_string(), before: shown(self), after: shown(new) }
    }
}
