//! The types that a setting can have: how each is read from a flag and from the file, and shown.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgMatches};
use fanlog_storage::CursorName;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toml::de::{Error, ValueDeserializer};

use super::values::{self, Address, Choice, Size, TimeSpan, UserPath, parse_as_flag};
use crate::Filter;
use crate::secret::{Secret, SecretUrl};

pub(crate) trait Value: Any + Clone + Debug + Send + Sync {
    /// `dir` is where the file is.
    fn read(value: ValueDeserializer<'_>, dir: &Path) -> Result<Self, Error>;

    /// Gives a flag its parser. A type that only the file has needs none.
    fn finish_flag(flag: Arg) -> Arg {
        flag
    }

    /// As it may be shown. A type that only the file has is listed as it was typed.
    fn shown(&self) -> Option<String> {
        None
    }

    /// What showing it hides.
    fn secret(&self) -> Option<&str> {
        None
    }

    /// What may be shown of a value of this type, given as it was typed in the file.
    fn redact(typed: &str) -> String {
        typed.into()
    }

    /// Whether it says no more than leaving it out does.
    fn is_blank(&self) -> bool {
        false
    }
}

/// A setting's field, without its type.
pub(crate) trait Slot: Any {
    fn is_set(&self) -> bool;

    fn shown(&self) -> Option<String>;

    fn secret(&self) -> Option<&str>;

    fn redact(&self, typed: &str) -> String;

    fn read(&mut self, value: ValueDeserializer<'_>, dir: &Path) -> Result<(), Error>;

    fn finish_flag(&self, flag: Arg) -> Arg;

    fn read_flag(&mut self, matches: &ArgMatches, key: &str);

    /// Takes the value of `fallback`, a slot of the same setting, unless it has one.
    fn fill(&mut self, fallback: &dyn Slot);
}

impl<V: Value> Slot for Option<V> {
    fn is_set(&self) -> bool {
        self.as_ref().is_some_and(|value| !value.is_blank())
    }

    fn shown(&self) -> Option<String> {
        self.as_ref()?.shown()
    }

    fn secret(&self) -> Option<&str> {
        self.as_ref()?.secret()
    }

    fn redact(&self, typed: &str) -> String {
        V::redact(typed)
    }

    fn read(&mut self, value: ValueDeserializer<'_>, dir: &Path) -> Result<(), Error> {
        V::read(value, dir).map(|value| *self = Some(value))
    }

    fn finish_flag(&self, flag: Arg) -> Arg {
        V::finish_flag(flag)
    }

    fn read_flag(&mut self, matches: &ArgMatches, key: &str) {
        *self = matches.get_one(key).cloned();
    }

    fn fill(&mut self, fallback: &dyn Slot) {
        if let (None, Some(fallback)) = (&self, (fallback as &dyn Any).downcast_ref::<Self>()) {
            self.clone_from(fallback);
        }
    }
}

/// Makes a [`Value`] of each type, which the file has to give as a value of that type in TOML.
/// Further methods of the trait can follow a type, in braces.
macro_rules! as_toml {
    ($($type:ty $({ $($more:tt)* })?),*) => {$(
        impl Value for $type {
            fn read(value: ValueDeserializer<'_>, _: &Path) -> Result<Self, Error> {
                Self::deserialize(value)
            }

            fn finish_flag(flag: Arg) -> Arg {
                flag.value_parser(<$type>::from_str)
            }

            fn shown(&self) -> Option<String> {
                Some(self.to_string())
            }

            $($($more)*)?
        }
    )*};
}

as_toml!(String, usize, u32);

/// Makes a [`Value`] of each type, which the file gives as a flag does, with or without quotes.
macro_rules! as_text {
    ($($type:ty),*) => {$(
        impl $crate::settings::Value for $type {
            fn read(
                value: toml::de::ValueDeserializer<'_>,
                _: &std::path::Path,
            ) -> Result<Self, toml::de::Error> {
                $crate::settings::values::parse_as_flag(value)
            }

            fn finish_flag(flag: clap::Arg) -> clap::Arg {
                flag.value_parser(<$type as std::str::FromStr>::from_str)
            }

            fn shown(&self) -> Option<String> {
                Some(self.to_string())
            }
        }
    )*};
}

pub(crate) use as_text;

as_text!(Size, TimeSpan, Address);

/// Makes a [`Value`] of each type of secret.
macro_rules! as_secret {
    ($($type:ty),*) => {
        as_toml!($($type {
            fn secret(&self) -> Option<&str> {
                Some(self.expose())
            }

            fn redact(typed: &str) -> String {
                Self::from(typed.to_owned()).to_string()
            }
        }),*);
    };
}

as_secret!(Secret, SecretUrl);

impl<T: Any + Clone + Debug + Send + Sync + Serialize + DeserializeOwned> Value for Choice<T> {
    fn read(value: ValueDeserializer<'_>, _: &Path) -> Result<Self, Error> {
        parse_as_flag(value)
    }

    fn finish_flag(flag: Arg) -> Arg {
        flag.value_parser(Self::from_str)
    }

    fn shown(&self) -> Option<String> {
        Some(self.to_string())
    }
}

impl Value for bool {
    fn read(value: ValueDeserializer<'_>, _: &Path) -> Result<Self, Error> {
        Self::deserialize(value)
    }

    fn finish_flag(flag: Arg) -> Arg {
        let flag = flag.value_name("BOOL").require_equals(true).num_args(0..=1);
        flag.default_missing_value("true").value_parser(BoolishValueParser::new())
    }

    fn shown(&self) -> Option<String> {
        Some(self.to_string())
    }
}

impl Value for PathBuf {
    fn read(value: ValueDeserializer<'_>, dir: &Path) -> Result<Self, Error> {
        UserPath::deserialize(value)?.within(dir).map_err(serde::de::Error::custom)
    }

    fn finish_flag(flag: Arg) -> Arg {
        flag.value_parser(values::path())
    }

    fn shown(&self) -> Option<String> {
        Some(self.display().to_string())
    }
}

impl Value for BTreeMap<String, Secret> {
    fn read(value: ValueDeserializer<'_>, _: &Path) -> Result<Self, Error> {
        Self::deserialize(value)
    }

    fn redact(typed: &str) -> String {
        Secret::redact(typed)
    }

    fn is_blank(&self) -> bool {
        self.is_empty()
    }
}

/// Makes a [`Value`] of each type, which only the file has.
macro_rules! only_in_file {
    ($($type:ty),*) => {$(
        impl Value for $type {
            fn read(value: ValueDeserializer<'_>, _: &Path) -> Result<Self, Error> {
                Self::deserialize(value)
            }
        }
    )*};
}

only_in_file!(UserPath, Vec<Filter>, Vec<CursorName>, Vec<String>);
