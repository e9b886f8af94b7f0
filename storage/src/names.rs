//! Names that are safe in a path, a URL, a label and a terminal.

/// Defines a checked, cheaply cloned string type, whose text is kept in a `$text`.
macro_rules! checked_text {
    ($(#[$meta:meta])* $name:ident($text:ty), $what:literal, $rule:literal, $valid:expr) => {
        $(#[$meta])*
        #[derive(Clone, serde::Serialize, serde::Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name($text);

        impl $name {
            /// The text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::InvalidName;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                if $valid(text.as_bytes()) {
                    Ok(Self(text.into()))
                } else {
                    Err($crate::InvalidName::new(text, $what, $rule))
                }
            }
        }

        impl TryFrom<String> for $name {
            type Error = $crate::InvalidName;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}
pub(crate) use checked_text;

checked_text!(
    /// A shard's id, such as `shardId-000000000003`.
    ///
    /// One of that length is kept inline, so the maps that each event is looked up in follow no
    /// pointer to compare it.
    #[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
    ShardId(smol_str::SmolStr),
    "shard id",
    "1 to 128 letters, digits, '_', '.' or '-'",
    |text: &[u8]| is_plain(text, 128)
);

checked_text!(
    /// A cursor's name.
    #[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
    CursorName(smol_str::SmolStr),
    "cursor name",
    "1 to 64 letters, digits, '_', '.' or '-', starting with a letter or a digit",
    |text: &[u8]| is_plain(text, 64) && text.first().is_some_and(u8::is_ascii_alphanumeric)
);

fn is_plain(text: &[u8], longest: usize) -> bool {
    (1..=longest).contains(&text.len())
        && text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(byte))
}

/// Text that is not a valid name or number.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a valid {what}: use {rule}")]
pub struct InvalidName {
    text: String,
    what: &'static str,
    rule: &'static str,
}

impl InvalidName {
    pub(crate) fn new(text: &str, what: &'static str, rule: &'static str) -> Self {
        Self { text: text.chars().take(160).collect(), what, rule }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_name_cannot_be_a_path_a_flag_or_an_escape_code() {
        for bad in ["", "..", "a/b", "-x", ".hidden", "a b", "é", "\u{1b}[2J", &"a".repeat(65)] {
            let error = bad.parse::<CursorName>().unwrap_err().to_string();
            assert!(error.contains("cursor name") && !error.contains('\u{1b}'), "{error}");
        }
        assert_eq!("Billing_v2.1-a".parse::<CursorName>().unwrap().as_str(), "Billing_v2.1-a");
    }
}
