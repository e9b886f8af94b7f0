//! One entry of a field's list: a value, or an operator.

use std::borrow::Cow;
use std::net::IpAddr;
use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::ops::RangeBounds;

use ipnet::IpNet;
use serde_json::Value;

use super::caseless::{Caseless, Part};
use super::number::Number;
use crate::text;

const OPERATORS: [&str; 8] = [
    "prefix",
    "suffix",
    "equals-ignore-case",
    "wildcard",
    "anything-but",
    "numeric",
    "exists",
    "cidr",
];

/// A value that is neither an object nor an array.
#[derive(Debug, PartialEq)]
pub(super) enum Leaf<'a> {
    Null,
    Bool(bool),
    Number(Number),
    Text(Cow<'a, str>),
}

#[derive(Debug)]
pub(super) enum Rule {
    Equals(Leaf<'static>),
    /// These parts in order, with anything between them.
    Like(Vec<String>),
    Caseless(Caseless),
    AnythingBut(Vec<Rule>),
    Within((Bound<Number>, Bound<Number>)),
    Exists(bool),
    Network(IpNet),
}

impl Rule {
    pub fn parse(rule: &Value) -> Result<Self, String> {
        let leaf = match rule {
            Value::Null => Leaf::Null,
            Value::Bool(it) => Leaf::Bool(*it),
            Value::Number(number) if Number::of_pattern(number).is_inexact() => {
                return Err("a number this large must be an integer of at most 64 bits".into());
            }
            Value::Number(number) => Leaf::Number(Number::of_pattern(number)),
            Value::String(it) => Leaf::Text(it.clone().into()),
            _ => return only_field(rule).and_then(|(name, operand)| Self::operator(name, operand)),
        };
        Ok(Self::Equals(leaf))
    }

    fn operator(name: &str, operand: &Value) -> Result<Self, String> {
        let takes = |what: &str| format!("{name} takes {what}");
        match name {
            "prefix" | "suffix" | "equals-ignore-case" | "wildcard" => Self::like(name, operand),
            "anything-but" => Self::excluded(operand).map(Self::AnythingBut),
            "numeric" => range(operand).map(Self::Within).ok_or_else(|| {
                takes(r#"comparisons that some number meets, such as [">", 0, "<=", 5]"#)
            }),
            "exists" => operand.as_bool().map(Self::Exists).ok_or_else(|| takes("true or false")),
            "cidr" => (operand.as_str().and_then(|it| it.parse().ok()).map(Self::Network))
                .ok_or_else(|| takes(r#"a network, such as "10.0.0.0/24""#)),
            _ => Err(format!("there is no operator {name:?}{}", text::suggestion(name, OPERATORS))),
        }
    }

    fn like(name: &str, operand: &Value) -> Result<Self, String> {
        let (operand, ignores_case) = match (name, only_field(operand)) {
            ("prefix" | "suffix", Ok(("equals-ignore-case", operand))) => (operand, true),
            _ => (operand, name == "equals-ignore-case"),
        };
        let text = operand.as_str().ok_or_else(|| format!("{name} takes a string"))?;
        Ok(match (name, ignores_case) {
            ("prefix", false) => Self::Like(vec![text.into(), String::new()]),
            ("suffix", false) => Self::Like(vec![String::new(), text.into()]),
            (_, false) => Self::Like(between_stars(text)?),
            ("prefix", true) => Self::Caseless(Caseless::new(text, Part::Start)),
            ("suffix", true) => Self::Caseless(Caseless::new(text, Part::End)),
            (_, true) => Self::Caseless(Caseless::new(text, Part::Whole)),
        })
    }

    fn excluded(operand: &Value) -> Result<Vec<Self>, String> {
        fn one_or_more(value: &Value) -> &[Value] {
            value
                .as_array()
                .filter(|it| !it.is_empty())
                .map_or(std::slice::from_ref(value), |it| it)
        }
        let values = one_or_more(operand);
        match only_field(operand) {
            Ok((name, operand)) if OPERATORS[..4].contains(&name) => {
                one_or_more(operand).iter().map(|it| Self::like(name, it)).collect()
            }
            _ if values.iter().all(|it| !it.is_object() && !it.is_array()) => {
                values.iter().map(Self::parse).collect()
            }
            _ => Err("anything-but takes a value, a list of values, or a prefix, suffix, \
                      equals-ignore-case or wildcard"
                .into()),
        }
    }

    /// `None` stands for a field that is missing, or is an object.
    pub fn holds(&self, leaf: Option<&Leaf<'_>>) -> bool {
        match (self, leaf) {
            (Self::Exists(exists), _) => *exists == leaf.is_some(),
            (Self::Equals(wanted), Some(leaf)) => wanted == leaf,
            (Self::AnythingBut(rules), Some(_)) => !rules.iter().any(|rule| rule.holds(leaf)),
            (Self::Within(range), Some(Leaf::Number(number))) => range.contains(number),
            (Self::Like(parts), Some(Leaf::Text(text))) => is_like(parts, text),
            (Self::Caseless(wanted), Some(Leaf::Text(text))) => wanted.matches(text),
            (Self::Network(network), Some(Leaf::Text(text))) => {
                text.parse::<IpAddr>().is_ok_and(|address| network.contains(&address))
            }
            _ => false,
        }
    }
}

fn only_field(object: &Value) -> Result<(&str, &Value), String> {
    let field = object.as_object().filter(|it| it.len() == 1).and_then(|it| it.iter().next());
    let field = field.map(|(name, value)| (name.as_str(), value));
    field.ok_or_else(|| "each entry of a list is a value, or an object with one operator".into())
}

fn between_stars(wildcard: &str) -> Result<Vec<String>, String> {
    let (mut parts, mut part, mut characters) = (Vec::new(), String::new(), wildcard.chars());
    while let Some(character) = characters.next() {
        match character {
            '*' if part.is_empty() && !parts.is_empty() => {
                return Err("a wildcard cannot have two stars in a row".into());
            }
            '*' => parts.push(std::mem::take(&mut part)),
            '\\' => part.push(
                (characters.next().filter(|it| ['*', '\\'].contains(it)))
                    .ok_or("in a wildcard, a backslash comes only before a star or another")?,
            ),
            _ => part.push(character),
        }
    }
    parts.push(part);
    Ok(parts)
}

fn is_like(parts: &[String], text: &str) -> bool {
    let [first, middle @ .., last] = parts else { return parts == [text] };
    let inner = text.strip_prefix(first).and_then(|it| it.strip_suffix(last));
    inner
        .and_then(|it| middle.iter().try_fold(it, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

fn range(operand: &Value) -> Option<(Bound<Number>, Bound<Number>)> {
    let (mut low, mut high) = (Unbounded, Unbounded);
    for comparison in operand.as_array().filter(|it| !it.is_empty())?.chunks(2) {
        let number = Number::of_pattern(comparison.get(1)?.as_number()?);
        match (comparison[0].as_str()?, low, high) {
            ("=", Unbounded, Unbounded) => (low, high) = (Included(number), Included(number)),
            (">", Unbounded, _) => low = Excluded(number),
            (">=", Unbounded, _) => low = Included(number),
            ("<", _, Unbounded) => high = Excluded(number),
            ("<=", _, Unbounded) => high = Included(number),
            _ => return None,
        }
    }
    let is_empty = match (low, high) {
        (Included(low), Included(high)) => low > high,
        (Included(low) | Excluded(low), Included(high) | Excluded(high)) => low >= high,
        _ => false,
    };
    (!is_empty).then_some((low, high))
}
