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

/// Which of a command's flags were on the command line, and so not in variables.
#[derive(Clone, Debug)]
pub(super) struct Typed(pub BTreeSet<String>);

impl Typed {
    pub fn has(&self, id: &str) -> bool {
        self.0.contains(id)
    }

    /// Those of the settings that were typed.
    pub fn of(&self, given: &Settings) -> Settings {
        let mut typed = Settings::default();
        let pairs = typed.fields_mut().into_iter().zip(given.fields());
        for ((_, slot), (_, value)) in pairs.filter(|((declared, _), _)| self.has(declared.key)) {
            slot.fill(value);
        }
        typed
    }
}

impl FromArgMatches for Typed {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let is_typed = |id: &&str| matches.value_source(id) == Some(ValueSource::CommandLine);
        Ok(Self(matches.ids().map(|id| id.as_str()).filter(is_typed).map(Into::into).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|typed| *self = typed)
    }
}

impl clap::Args for Typed {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}

#[derive(Clone, Debug)]
pub(super) struct Flags<K> {
    pub settings: Settings,
    pub typed: Typed,
    keys: PhantomData<K>,
}

impl<K: Keys> FromArgMatches for Flags<K> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut settings = Settings::default();
        settings.read_flags(matches, &K::has);
        Ok(Self { settings, typed: Typed::from_arg_matches(matches)?, keys: PhantomData })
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
