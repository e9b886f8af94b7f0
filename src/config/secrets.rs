//! `${NAME}` in the configuration, and keeping one processor's variables from another's children.

use std::collections::BTreeSet;

/// Every program expects these, whichever setting names them.
const COMMON: [&str; 9] = [
    "PATH",
    "HOME",
    "USER",
    "HOSTNAME",
    "LANG",
    "TZ",
    "TMPDIR",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
];

const LITERAL: &str = "write $${ for a plain ${";
/// A shorter value is no secret, and would be found all over a message.
const MIN_SECRET: usize = 6;

fn value_of(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|it: char| !it.is_ascii_digit())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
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
pub(crate) struct Named(BTreeSet<String>);

impl Named {
    /// Puts each `${NAME}` variable's value in its place, or else the default in `${NAME:-default}`.
    /// `$${` stands for `${`. An error never holds a value.
    ///
    /// A program's argument can be a script, whose other uses of `${` are left to its shell.
    pub fn expand(&mut self, mut template: &str, is_argument: bool) -> Result<String, String> {
        let mut expanded = String::new();
        while let Some((before, rest)) = template.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                expanded.extend([before, "${"]);
                template = rest;
                continue;
            }
            let (inside, after) =
                rest.split_once('}').ok_or(format!("has a ${{ without its }}; {LITERAL}"))?;
            let (name, default) =
                inside.split_once(":-").map_or((inside, None), |(name, it)| (name, Some(it)));
            if is_argument && !is_variable(name) {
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
        Ok(expanded + template)
    }

    pub fn add(&mut self, other: &Self) {
        self.0.extend(other.0.iter().cloned());
    }

    /// Those that a child with `own` settings must not get, with the API's token.
    pub fn hidden_from(&self, own: &Self) -> Vec<String> {
        let others = self.0.iter().map(String::as_str).chain(["FANLOG_TOKEN"]);
        others
            .filter(|name| !own.0.contains(*name) && !COMMON.contains(name))
            .map(Into::into)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_has_a_default_and_an_escape_and_its_value_stays_out_of_messages() {
        let (path, expand) =
            (std::env::var("PATH").unwrap(), |it| Named::default().expand(it, false));
        assert_eq!(
            expand("a${PATH:-b}${NOT_SET:-c}${NOT_SET:-}$${PATH}$"),
            Ok(format!("a{path}c${{PATH}}$"))
        );
        assert!(
            ["${NOT_SET}", "${PATH", "${}", "${A=b}"].into_iter().all(|it| expand(it).is_err())
        );
        let script = "echo ${1} ${line#*id} ${#all} ${x%${PATH}}";
        assert_eq!(Named::default().expand(script, true), Ok(script.replace("${PATH}", &path)));
        assert_eq!(conceal(&format!("bad {path}!"), "a = '${PATH:-x}'"), "bad ${PATH}!");
    }
}
