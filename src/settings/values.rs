//! Sizes, durations, paths and choices as people type them, in flags, variables and files alike.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use serde::Serialize;
use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, IntoDeserializer};

use crate::text;

/// A number of bytes, such as `2GiB` or `500 MB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size = text.trim().parse::<bytesize::ByteSize>();
        size.map(|size| Self(size.as_u64()))
            .or(Err("expected a size such as 512MiB or 2 GB".into()))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [
            ("GiB", 1 << 30),
            ("MiB", 1 << 20),
            ("GB", 1_000_000_000),
            ("MB", 1_000_000),
            ("KiB", 1 << 10),
        ];
        let (unit, size) =
            units.into_iter().find(|(_, size)| self.0.is_multiple_of(*size)).unwrap_or(("B", 1));
        write!(f, "{}{unit}", self.0 / size)
    }
}

/// A length of time, such as `90s` or `1h 30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TimeSpan(pub Duration);

impl FromStr for TimeSpan {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The parser takes a capital M for months, which is rarely what is meant.
        if text.split(|it: char| !it.is_alphabetic()).any(|unit| unit == "M") {
            return Err("M could be minutes or months; write m or months".into());
        }
        let text = text.to_lowercase();
        let expected = "expected a duration with its unit, such as 90s or 1h 30m";
        humantime::parse_duration(text.trim()).map(Self).or(Err(expected.into()))
    }
}

impl fmt::Display for TimeSpan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        crate::text::duration(self.0).fmt(f)
    }
}

/// An address to listen on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Address(pub SocketAddr);

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let address = match text.trim().split_once(':') {
            Some((host, port)) if host.eq_ignore_ascii_case("localhost") => {
                port.parse().ok().map(|port| SocketAddr::new(Ipv4Addr::LOCALHOST.into(), port))
            }
            _ => text.trim().parse().ok(),
        };
        address
            .map(Self)
            .ok_or("expected an address and a port, such as localhost:7070 or 0.0.0.0:7070")
    }
}

/// A path that no shell has seen, so that a leading `~` is still there.
#[derive(Clone, Debug, serde::Deserialize)]
#[serde(transparent)]
pub(crate) struct UserPath(pub PathBuf);

impl UserPath {
    /// A relative path is taken from `base`.
    pub fn within(&self, base: &Path) -> Result<PathBuf, String> {
        let (Self(typed), literal) = (self, base.join(&self.0));
        let Ok(rest) = typed.strip_prefix("~") else { return Ok(literal) };
        let home = std::env::home_dir().filter(|home| home.is_absolute());
        let path = home
            .ok_or(format!("{typed:?} needs a home directory, and HOME is not set"))?
            .join(rest);
        match literal.exists() {
            true => Err(format!(
                "{typed:?} means {path:?}, but there is also {literal:?}; move that one there"
            )),
            false => Ok(path),
        }
    }
}

/// The parser of a flag that takes a path, which can also come as a variable or after `=`.
pub(crate) fn path() -> impl clap::builder::TypedValueParser<Value = PathBuf> {
    use clap::builder::{PathBufValueParser, TypedValueParser};
    PathBufValueParser::new().try_map(|path| {
        let is_variable = |part: &std::ffi::OsStr| is_unexpanded(&part.to_string_lossy());
        match path.iter().any(is_variable) && !path.exists() {
            true => Err("it has a variable that nothing has expanded; give the path itself".into()),
            false => UserPath(path).within(Path::new("")),
        }
    })
}

/// One of an enum's variants, in either case and with `-` or `_`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Choice<T>(pub T);

impl<T: Serialize> fmt::Display for Choice<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.serialize(f)
    }
}

impl<T: DeserializeOwned> FromStr for Choice<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let choice = T::deserialize(keyword(text).into_deserializer());
        choice
            .map(Self)
            .map_err(|error: de::value::Error| text::printable(&reword(&error.to_string())))
    }
}

pub(crate) fn keyword(text: &str) -> String {
    text.trim().to_ascii_lowercase().replace(['_', ' '], "-")
}

/// Puts serde's complaint in a user's words, with the nearest key or choice to an unknown one.
/// Serde offers the names that it expects nowhere but in that text.
pub(crate) fn reword(message: &str) -> String {
    for (theirs, ours) in [("unknown field `", "key"), ("unknown variant `", "choice")] {
        let parts = message.strip_prefix(theirs).and_then(|it| it.rsplit_once("`, expected "));
        let Some((typed, expected)) = parts else { continue };
        let names = Vec::from_iter(expected.split('`').skip(1).step_by(2));
        return unknown(ours, typed, &names);
    }
    // A value in the wrong place can be a secret, and status shows why a reload was refused.
    let wrong = message.strip_prefix("invalid type: ").and_then(|it| it.rsplit_once(", expected "));
    let message = wrong.map_or(message.into(), |(found, expected)| {
        let kind = found.split(['"', '`']).next().unwrap_or_default().trim();
        format!("invalid type: {kind}, expected {expected}")
    });
    ["expected u32", "expected usize"].into_iter().fold(message, |message, theirs| {
        message.replace(theirs, "expected a whole number, without quotes")
    })
}

/// Says that `typed` is no key or choice, and which of `known` may be meant.
pub(crate) fn unknown(what: &str, typed: &str, known: &[&str]) -> String {
    match text::nearest(typed, known) {
        Some(meant) => format!("unknown {what} {typed:?}; did you mean {meant}?"),
        None => format!("unknown {what} {typed:?}; use one of {}", known.join(", ")),
    }
}

pub(crate) fn is_variable(name: &str) -> bool {
    name.starts_with(|it: char| !it.is_ascii_digit()) && name.chars().all(is_name_character)
}

pub(crate) fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// Whether all of `text` is `$NAME` or `${NAME}`, as when a file of variables is read without a shell.
pub(crate) fn is_unexpanded(text: &str) -> bool {
    text.trim().strip_prefix('$').is_some_and(|name| is_variable(name.trim_matches(['{', '}'])))
}

/// Reads a value in a file by the rules for the same value in a flag.
pub(crate) fn parse_as_flag<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: fmt::Display>,
{
    let text = match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text,
        toml::Value::Datetime(time) => time.to_string(),
        other => other.to_string(),
    };
    text.parse().map_err(de::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_spans_are_read_as_people_type_them() {
        assert_eq!("2 GB".parse(), Ok(Size(2_000_000_000)));
        assert_eq!("2GiB".parse(), Ok(Size(2 << 30)));
        assert_eq!("1h 30m".parse(), Ok(TimeSpan(Duration::from_secs(5400))));
        assert!("90".parse::<TimeSpan>().unwrap_err().contains("unit"));
        assert_eq!("90s".parse(), Ok(TimeSpan(Duration::from_secs(90))));
        assert_eq!(" 1 Hour 30 MIN".parse(), Ok(TimeSpan(Duration::from_secs(5400))));
        assert_eq!("1.5 gib".parse(), Ok(Size(3 << 29)));
        assert!("15M".parse::<TimeSpan>().unwrap_err().contains("minutes or months"));
        assert!("1,5 GB".parse::<Size>().is_err());
        assert!("-1GiB".parse::<Size>().is_err());
    }
}
