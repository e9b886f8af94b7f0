//! Reading a pattern's fields and `$or`s, and saying where it is wrong.

use std::collections::HashSet;

use serde_json::Value;

use super::rule::Rule;
use crate::text;

/// EventBridge's limit on the ways through a pattern's `$or`s.
const MAX_ALTERNATIVES: usize = 1000;
const MAX_PATH: usize = 32;

pub(super) const DATA: &str = "data";
pub(super) const KEY: &str = "partitionKey";

/// All of its conditions must hold.
pub(super) type Alternative = Vec<std::sync::Arc<Condition>>;

/// The field at `path` must meet one of the rules.
#[derive(Debug)]
pub(super) struct Condition {
    pub path: Vec<String>,
    pub rules: Vec<Rule>,
}

pub(super) fn parse(pattern: &Value) -> Result<Vec<Alternative>, String> {
    let alternatives = fields(pattern, &[])?;
    alternatives.iter().try_for_each(check_once_each)?;
    Ok(alternatives)
}

/// Of two conditions on one field, AWS's engine keeps only the later. Requiring both would pass over
/// records that Lambda delivers, and keeping one would be a guess at what was meant.
fn check_once_each(alternative: &Alternative) -> Result<(), String> {
    let mut paths = HashSet::new();
    match alternative.iter().find(|condition| !paths.insert(&condition.path)) {
        None => Ok(()),
        Some(again) => {
            let why = "it has two conditions on this field, as one beside an $or and one inside \
                       it, and AWS would apply only the later; keep one";
            Err(wrong(&again.path, why))
        }
    }
}

fn wrong(path: &[String], why: impl std::fmt::Display) -> String {
    match path {
        [] => format!("the filter is not valid: {why}"),
        _ => format!("the filter is not valid at {}: {why}", path.join(".")),
    }
}

fn fields(object: &Value, path: &[String]) -> Result<Vec<Alternative>, String> {
    let object = object.as_object().filter(|it| !it.is_empty());
    let object = object.ok_or_else(|| wrong(path, "expected an object with at least one field"))?;
    let mut all = vec![Alternative::new()];
    for (name, value) in object {
        let any = match (name.as_str(), value) {
            ("$or", Value::Array(choices)) if !choices.is_empty() => {
                let choices = choices.iter().map(|choice| fields(choice, path));
                choices.collect::<Result<Vec<_>, _>>()?.concat()
            }
            ("$or", _) => return Err(wrong(path, "$or takes a list of objects")),
            _ => {
                let inner = path.iter().cloned().chain(name.split('.').map(Into::into));
                field(value, inner.collect())?
            }
        };
        if all.len() * any.len() > MAX_ALTERNATIVES {
            let why = format_args!("its $ors make more than {MAX_ALTERNATIVES} combinations");
            return Err(wrong(path, why));
        }
        let with_each =
            |one: &Alternative| Vec::from_iter(any.iter().map(|it| [&one[..], it].concat()));
        all = all.iter().flat_map(with_each).collect();
    }
    Ok(all)
}

fn field(value: &Value, path: Vec<String>) -> Result<Vec<Alternative>, String> {
    let why = match (path[0].as_str(), value) {
        _ if path.len() > MAX_PATH => format!("it is more than {MAX_PATH} fields deep"),
        ("Pattern" | "Filters", _) => "give only the pattern, without what is around it".into(),
        (name, _) if ![DATA, KEY].contains(&name) => format!(
            "a pattern has only {DATA}, with the record's own fields inside it, and {KEY}{}",
            text::suggestion(name, [DATA, KEY])
        ),
        (KEY, _) if path.len() > 1 => format!("{KEY} has no fields"),
        (_, Value::Object(_)) => return fields(value, &path),
        (DATA, _) if path.len() == 1 => "expected an object with the record's fields".into(),
        (_, Value::Array(rules)) if rules.is_empty() => "an empty list matches nothing".into(),
        (_, Value::Array(rules)) => {
            let rules = rules.iter().map(|rule| Rule::parse(rule).map_err(|why| wrong(&path, why)));
            let rules = rules.collect::<Result<_, _>>()?;
            return Ok(vec![vec![Condition { path, rules }.into()]]);
        }
        _ => format!("expected a list, such as [{value}]"),
    };
    Err(wrong(&path, why))
}
