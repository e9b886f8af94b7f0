//! A table of settings, and all that can be done with one whatever its keys are.

use std::fmt::Display;

use clap::{Arg, ArgMatches, Command};

use super::value::Slot;

/// The key that is wrong, and a sentence about it that starts with the key's name.
pub(crate) type Mistake = (&'static str, String);

pub(crate) fn mistake(key: &'static str, why: impl Display) -> Mistake {
    (key, format!("{key} {why}"))
}

#[derive(Debug)]
pub(crate) struct Declaration {
    pub key: &'static str,
    /// The lines of its doc comment.
    pub help: &'static [&'static str],
    /// What `--help` calls its value.
    pub value_name: &'static str,
    /// What holds while it is unset, if that is one value.
    pub default: fn() -> Option<String>,
    /// Whether a reload puts a new value in force. All of a processor's do, and need not say so.
    pub reloads: bool,
}

pub(crate) type Field<'a> = (&'static Declaration, &'a dyn Slot);
pub(crate) type FieldMut<'a> = (&'static Declaration, &'a mut dyn Slot);

/// A struct whose fields are settings, each of which can be unset.
pub(crate) trait Table {
    fn fields(&self) -> Vec<Field<'_>>;

    fn fields_mut(&mut self) -> Vec<FieldMut<'_>>;

    /// Fails for the first value that is out of its range.
    fn check_ranges(&self) -> Result<(), Mistake>;

    fn keys(&self) -> Vec<&'static str> {
        self.fields().into_iter().map(|(declared, _)| declared.key).collect()
    }

    fn is_set(&self, key: &str) -> bool {
        self.fields().into_iter().any(|(declared, slot)| declared.key == key && slot.is_set())
    }

    fn slot(&mut self, key: &str) -> Option<&mut dyn Slot> {
        let mut fields = self.fields_mut().into_iter();
        fields.find(|(declared, _)| declared.key == key).map(|(_, slot)| slot)
    }

    /// Takes what is unset here from `other`.
    fn fill(&mut self, other: &Self)
    where
        Self: Sized,
    {
        for ((_, slot), (_, fallback)) in self.fields_mut().into_iter().zip(other.fields()) {
            slot.fill(fallback);
        }
    }

    /// Gives `command` a flag and a variable for each key that is `wanted`.
    fn add_flags(&self, command: Command, wanted: &dyn Fn(&str) -> bool) -> Command {
        let fields = self.fields().into_iter().filter(|(declared, _)| wanted(declared.key));
        command.args(fields.map(|(declared, slot)| slot.finish_flag(declared.flag())))
    }

    fn read_flags(&mut self, matches: &ArgMatches, wanted: &dyn Fn(&str) -> bool) {
        let fields = self.fields_mut().into_iter().filter(|(declared, _)| wanted(declared.key));
        fields.for_each(|(declared, slot)| slot.read_flag(matches, declared.key));
    }
}

impl Declaration {
    fn flag(&self) -> Arg {
        let help = self.help.concat();
        let default = (self.default)().filter(|default| default != "false");
        let default = default.map(|it| format!(" [default: {it}]")).unwrap_or_default();
        Arg::new(self.key)
            .long(self.key.replace('_', "-"))
            .env(format!("FANLOG_{}", self.key.to_uppercase()))
            .value_name(self.value_name)
            .help(format!("{}{default}", help.trim()))
    }
}

/// Declares a struct that is a [`Table`]. Each field is an `Option` of its type.
///
/// ```text
/// settings! {
///     pub struct Example {
///         /// The help, for a table that has flags
///         field as "its_key": Type, "VALUE_NAME", default VALUE, within RANGE => "why", reloads true;
///     }
///     with other: OtherTable;
/// }
/// ```
///
/// Only the field and its type are needed. `default` is what help and `fanlog check` show, and is
/// not applied: take it from the code that applies it, as in `default library().bisect`. A field of
/// a secret type is hidden wherever settings are shown. `with` takes in another table's keys.
macro_rules! settings {
    (
        $(#[$meta:meta])*
        $visibility:vis struct $name:ident {$(
            $(#[doc = $help:literal])*
            $field:ident $(as $key:literal)?: $type:ty
            $(, $value_name:literal)?
            $(, default $default:expr)?
            $(, within $range:expr => $why:literal)?
            $(, reloads $reloads:literal)?;
        )*}
        $(with $inner:ident: $table:ty;)*
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default)]
        $visibility struct $name {
            $($(#[doc = $help])* pub $field: Option<$type>,)*
            $(pub $inner: $table,)*
        }

        const _: () = {
            use $crate::settings::{Declaration, Field, FieldMut, Mistake, Slot, Table};

            static DECLARED: &[Declaration] = &[$(Declaration {
                key: [$($key,)? stringify!($field)][0],
                help: &[$($help),*],
                value_name: [$($value_name,)? "VALUE"][0],
                default: || None::<$type>$(.or(Some($default)))?.shown(),
                reloads: [$($reloads,)? false][0],
            }),*];

            impl Table for $name {
                fn fields(&self) -> Vec<Field<'_>> {
                    let own = DECLARED.iter().zip([$(&self.$field as &dyn Slot),*]);
                    own$(.chain(self.$inner.fields()))*.collect()
                }

                fn fields_mut(&mut self) -> Vec<FieldMut<'_>> {
                    let own = DECLARED.iter().zip([$(&mut self.$field as &mut dyn Slot),*]);
                    own$(.chain(self.$inner.fields_mut()))*.collect()
                }

                fn check_ranges(&self) -> Result<(), Mistake> {
                    $($(if self.$field.as_ref().is_some_and(|value| !$range.contains(value)) {
                        return Err($crate::settings::mistake(stringify!($field), $why));
                    })?)*
                    $(self.$inner.check_ranges()?;)*
                    Ok(())
                }
            }
        };
    };
}

pub(crate) use settings;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::values::Size;

    settings! {
        struct Inner {
            /// How many
            count: usize, "N", default 16, within 1..=100 => "must be from 1 to 100";
        }
    }

    settings! {
        struct Outer {
            /// How large, in
            /// bytes
            size as "max_size": Size, "SIZE";
            is_on: bool, default false, reloads true;
        }
        with inner: Inner;
    }

    fn command() -> Command {
        Outer::default().add_flags(Command::new("test"), &|_| true)
    }

    fn of_flags(flags: &str) -> Outer {
        let mut settings = Outer::default();
        settings.read_flags(&command().get_matches_from(flags.split(' ')), &|_| true);
        settings
    }

    #[test]
    fn one_declaration_gives_a_flag_a_variable_and_help_with_the_default() {
        let help = command().term_width(200).render_help().to_string();
        assert!(
            help.contains("--max-size <SIZE>") && help.contains("How large, in bytes"),
            "{help}"
        );
        assert!(help.contains("How many [default: 16] [env: FANLOG_COUNT="), "{help}");
    }

    #[test]
    fn a_layer_fills_only_what_is_unset() {
        let mut settings = of_flags("test --max-size 1KiB --is-on");
        settings.fill(&of_flags("test --max-size 2KiB --count 3"));
        assert_eq!(settings.size, Some(Size(1024)));
        assert_eq!((settings.is_on, settings.inner.count), (Some(true), Some(3)));
    }

    #[test]
    fn a_value_out_of_its_range_is_named() {
        let mistake = of_flags("test --count 101").check_ranges().unwrap_err();
        assert_eq!(mistake, ("count", "count must be from 1 to 100".into()));
    }
}
