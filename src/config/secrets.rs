//! `${NAME}` in the configuration, and keeping one processor's variables from another's children.

use std::collections::BTreeSet;

use crate::settings::values::{is_name_character, is_variable};

use crate::handler::child::Program;
use crate::secret::SecretUrl;

/// Every program expects these, whichever setting names them.
const COMMON: [&str; 10] = [
    "PATH",
    "HOME",
    "USER",
    "HOSTNAME",
    "LANG",
    "TZ",
    "TMPDIR",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_ENDPOINT_URL",
];

/// The keys outside any table whose values are secrets. Each has a `FANLOG_*` variable too.
pub(super) const SECRET_KEYS: [&str; 5] =
    ["endpoint_url", "external_id", "lease_endpoint_url", "lease_external_id", "token"];

const LITERAL: &str = "write $${ for a plain ${";
/// A shorter value is no secret, and would be found all over a message.
const MIN_SECRET: usize = 6;

fn value_of(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

/// A URL's path can be a token, and is then no more common than any other secret.
fn is_common(name: &str) -> bool {
    let hides_a_part = |url: String| {
        let shown = SecretUrl::from(url.clone()).to_string();
        shown.trim_end_matches('/') != url.trim_end_matches('/')
    };
    COMMON.contains(&name)
        && !(name == "AWS_ENDPOINT_URL" && value_of(name).is_some_and(hides_a_part))
}

/// What a `$` without braces means in a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Text {
    /// Most likely a variable, so it is refused.
    Plain,
    /// A program's argument can be a script, whose `$` and other uses of `${` are its shell's.
    Argument,
    /// A filter has `$or`, and any text of the records'.
    Filter,
    /// A function can have the version `$LATEST`.
    Function,
}

impl Text {
    /// For a key of a processor's table.
    pub fn of(key: &str) -> Self {
        match key {
            "kcl" | "lambda" => Self::Argument,
            "filters" => Self::Filter,
            "function" => Self::Function,
            _ => Self::Plain,
        }
    }

    /// Fails for a `$NAME` in `literal`. Taken as it stands, that would become a token or a folder.
    fn check(self, literal: &str) -> Result<(), String> {
        let words = literal.split('$').skip(1);
        let mut names = words.filter_map(|rest| rest.split(|it| !is_name_character(it)).next());
        let is_slip = |name: &&str| match self {
            Self::Argument | Self::Filter => false,
            Self::Function if *name == "LATEST" => false,
            Self::Plain | Self::Function => is_variable(name),
        };
        let Some(name) = names.find(is_slip) else { return Ok(()) };
        // What follows a `$` can also be the rest of a password.
        let is_safe =
            value_of(name).is_some() || name.chars().all(|it| it.is_ascii_uppercase() || it == '_');
        let name = if is_safe { name } else { "NAME" };
        Err(format!("has ${name}; write ${{{name}}} for a variable, or ${{$}} for a plain $"))
    }
}

/// `message`, with the name in place of the value of each variable that `file` names.
pub(super) fn conceal(message: &str, file: &str) -> String {
    let names: BTreeSet<_> =
        file.split("${").skip(1).filter_map(|it| it.split([':', '}']).next()).collect();
    let values = names
        .into_iter()
        .filter_map(|name| Some((name, value_of(name).filter(|it| it.len() >= MIN_SECRET)?)));
    values.fold(message.into(), |message, (name, value)| {
        message.replace(&value, &format!("${{{name}}}"))
    })
}

/// The variables that some settings name.
#[derive(Clone, Debug, Default)]
pub(crate) struct EnvRefs(BTreeSet<String>);

impl EnvRefs {
    /// Puts each `${NAME}` variable's value in its place, or else the default in `${NAME:-default}`.
    /// `$${` stands for `${`, and `${$}` for `$`. An error never holds a value.
    pub(super) fn expand(&mut self, mut template: &str, kind: Text) -> Result<String, String> {
        let mut expanded = String::new();
        while let Some((before, rest)) = template.split_once("${") {
            kind.check(before)?;
            if let Some(after) = rest.strip_prefix("$}").filter(|_| kind != Text::Argument) {
                expanded.extend([before, "$"]);
                template = after;
                continue;
            }
            if let Some(before) = before.strip_suffix('$') {
                expanded.extend([before, "${"]);
                template = rest;
                continue;
            }
            let (inside, after) =
                rest.split_once('}').ok_or(format!("has a ${{ without its }}; {LITERAL}"))?;
            let (name, default) =
                inside.split_once(":-").map_or((inside, None), |(name, it)| (name, Some(it)));
            default.map_or(Ok(()), |default| kind.check(default))?;
            if kind == Text::Argument && !is_variable(name) {
                expanded.extend([before, "${"]);
                template = rest;
                continue;
            }
            let value = value_of(name).or(default.map(Into::into));
            let value = value.ok_or_else(|| {
                format!("needs the variable {name:?}, which is not set; {LITERAL}")
            })?;
            expanded.extend([before, &value]);
            self.0.insert(name.into());
            template = after;
        }
        kind.check(template)?;
        Ok(expanded + template)
    }

    pub fn add(&mut self, other: &Self) {
        self.0.extend(other.0.iter().cloned());
    }

    /// The variables that a child with `own` settings must not get.
    pub fn hidden_from(&self, own: &Self) -> Vec<String> {
        let ours = SECRET_KEYS.map(|key| format!("FANLOG_{}", key.to_uppercase()));
        let ours = ours.into_iter().filter(|name| !own.0.contains(name));
        self.named_only_by_others(own).map(Into::into).chain(ours).collect()
    }

    fn named_only_by_others<'a>(&'a self, own: &'a Self) -> impl Iterator<Item = &'a str> {
        self.0.difference(&own.0).map(String::as_str).filter(|name| !is_common(name))
    }

    /// Says which variables of the environment a processor's children lack, if they lack any.
    pub fn describe_hidden(&self, name: &str, own: &Self, program: &Program) -> Option<String> {
        let is_missed = |name: &&str| value_of(name).is_some() && !program.env.contains_key(*name);
        let names: Vec<_> = self.named_only_by_others(own).filter(is_missed).collect();
        let first = names.first()?;
        Some(format!(
            "processor {name} does not get {}, which only other settings name; to pass one on, add \
             env.{first} = \"${{{first}}}\" to its table",
            names.join(", ")
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_has_a_default_and_an_escape_and_its_value_stays_out_of_messages() {
        let (path, expand) =
            (std::env::var("PATH").unwrap(), |it| EnvRefs::default().expand(it, Text::Plain));
        assert_eq!(
            expand("a${PATH:-b}${NOT_SET:-c}${NOT_SET:-}$${PATH}$"),
            Ok(format!("a{path}c${{PATH}}$"))
        );
        assert!(
            ["${NOT_SET}", "${PATH", "${}", "${A=b}"].into_iter().all(|it| expand(it).is_err())
        );
        let script = "echo ${1} ${line#*id} ${#all} ${x%${PATH}}";
        assert_eq!(
            EnvRefs::default().expand(script, Text::Argument),
            Ok(script.replace("${PATH}", &path))
        );
        assert_eq!(conceal(&format!("bad {path}!"), "a = '${PATH:-x}'"), "bad ${PATH}!");
    }

    #[test]
    fn a_variable_without_braces_is_refused_and_a_password_is_not_quoted() {
        let expand = |text, kind| EnvRefs::default().expand(text, kind);
        for text in ["$BILLING_TOKEN", "a/$BILLING_TOKEN/${PATH}", "${NOT_SET:-$BILLING_TOKEN}"] {
            assert!(expand(text, Text::Plain).unwrap_err().contains("write ${BILLING_TOKEN}"));
        }
        assert!(!expand("pa$sw0rd", Text::Plain).unwrap_err().contains("sw0rd"));
        assert_eq!(expand("pa${$}sw0rd $5 $", Text::Plain), Ok("pa$sw0rd $5 $".into()));
        for (text, kind) in
            [("f:$LATEST", Text::Function), ("$or", Text::Filter), ("$X", Text::Argument)]
        {
            assert_eq!(expand(text, kind), Ok(text.into()));
        }
        assert!(expand("f:$STAGE", Text::Function).is_err());
    }
}
