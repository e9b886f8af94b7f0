//! Lambda's filter patterns.
//!
//! 1. A pattern is a set of alternatives, one for each way through its `$or`s. An alternative holds
//!    if all its conditions do, for some choice of one element from each array in the record.
//! 2. Where AWS's sources disagree, the reading that passes over fewer records is taken.

mod caseless;
mod matcher;
mod number;
mod pattern;
mod rule;
mod skim;
#[cfg(test)]
mod tests;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

pub(super) use matcher::Matcher;
use pattern::Alternative;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use crate::{Error, Result, text};

/// Lambda's limits: of patterns, and of the characters in each.
const MAX_FILTERS: usize = 10;
const MAX_LEN: usize = 4096;

/// A pattern as Lambda's event filtering takes it, on a record's `data` and `partitionKey`; see
/// [`CursorBuilder::filter`](crate::CursorBuilder::filter).
///
/// ```
/// let large: fanlog::Filter = r#"{"data":{"total":[{"numeric":[">",100]}]}}"#.parse()?;
/// # Ok::<_, fanlog::Error>(())
/// ```
#[derive(Clone)]
pub struct Filter {
    pattern: Arc<Value>,
    alternatives: Arc<[Alternative]>,
}

impl Filter {
    fn new(pattern: Value) -> Result<Self> {
        let wrong = |why: String| Error::invalid(text::printable(&why));
        if pattern.to_string().chars().count() > MAX_LEN {
            return Err(wrong(format!("the filter is longer than {MAX_LEN} characters")));
        }
        let alternatives = pattern::parse(&pattern).map_err(wrong)?;
        Ok(Self { pattern: pattern.into(), alternatives: alternatives.into() })
    }

    /// Fails if they are too many for one reader.
    pub(crate) fn check_count(filters: &[Self]) -> Result<()> {
        match filters.len() {
            ..=MAX_FILTERS => Ok(()),
            count => Err(Error::invalid(format_args!(
                "filters has {count} patterns, and the most is {MAX_FILTERS}; join some with $or"
            ))),
        }
    }
}

impl FromStr for Filter {
    type Err = Error;

    fn from_str(json: &str) -> Result<Self> {
        Self::new(serde_json::from_str(json).map_err(|error| {
            Error::invalid(format_args!("the filter is not JSON: {error} of the pattern"))
        })?)
    }
}

impl PartialEq for Filter {
    fn eq(&self, other: &Self) -> bool {
        self.pattern == other.pattern
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Filter({})", self.pattern)
    }
}

impl Serialize for Filter {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.pattern.serialize(serializer)
    }
}

/// Takes the pattern itself, or a string that holds it.
impl<'de> Deserialize<'de> for Filter {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Pattern)
    }
}

/// An error that is raised within a visitor gets the line of the pattern itself.
struct Pattern;

impl<'de> de::Visitor<'de> for Pattern {
    type Value = Filter;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a filter pattern")
    }

    fn visit_str<E: de::Error>(self, json: &str) -> Result<Filter, E> {
        json.parse().map_err(E::custom)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, fields: A) -> Result<Filter, A::Error> {
        let pattern = Value::deserialize(de::value::MapAccessDeserializer::new(fields))?;
        Filter::new(pattern).map_err(de::Error::custom)
    }
}
