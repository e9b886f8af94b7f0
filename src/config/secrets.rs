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

/// The variables that some settings name.
#[derive(Clone, Debug, Default)]
pub(crate) struct Named(BTreeSet<String>);

impl Named {
    /// Puts each `${NAME}` variable's value in its place. An error never holds a value.
    pub fn expand(&mut self, mut template: &str) -> Result<String, String> {
        let mut expanded = String::new();
        while let Some((before, rest)) = template.split_once("${") {
            let (name, after) = rest.split_once('}').ok_or("has a ${ without its }")?;
            let value = std::env::var(name).ok().filter(|value| !value.is_empty());
            let value =
                value.ok_or_else(|| format!("needs the variable {name:?}, which is not set"))?;
            expanded.extend([before, value.trim()]);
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
