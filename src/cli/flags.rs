//! The flags and variables that stand for settings.

use std::collections::BTreeSet;
use std::marker::PhantomData;

use clap::parser::ValueSource;
use clap::{ArgMatches, Command, FromArgMatches};

use crate::config::Settings;
use crate::settings::Table;

/// Which settings a command takes.
pub(super) trait Keys {
    fn has(key: &str) -> bool;
}

#[derive(Clone, Debug)]
pub(super) struct All;

impl Keys for All {
    fn has(_: &str) -> bool {
        true
    }
}

/// Where Kinesis and DynamoDB are, and with whose credentials each is called.
#[derive(Clone, Debug)]
pub(super) struct Aws;

impl Keys for Aws {
    fn has(key: &str) -> bool {
        let key = key.strip_prefix("lease_").unwrap_or(key);
        ["region", "endpoint_url", "profile", "role_arn", "external_id"].contains(&key)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Flags<K> {
    pub settings: Settings,
    /// Which of them were on the command line, and so not in variables.
    pub typed: BTreeSet<String>,
    keys: PhantomData<K>,
}

impl<K: Keys> FromArgMatches for Flags<K> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut settings = Settings::default();
        settings.read_flags(matches, &K::has);
        let is_typed =
            |key: &&str| K::has(key) && matches.value_source(key) == Some(ValueSource::CommandLine);
        let typed = settings.keys().into_iter().filter(is_typed).map(Into::into).collect();
        Ok(Self { settings, typed, keys: PhantomData })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

impl<K: Keys> clap::Args for Flags<K> {
    fn augment_args(command: Command) -> Command {
        Settings::default().add_flags(command, &K::has)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
