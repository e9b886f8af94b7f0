//! `FANLOG_*` variables as deployments set them: empty, from a file with CRLF, or mistyped.

use clap::{Arg, Command};

use super::output;
use crate::text;

const PREFIX: &str = "FANLOG_";
/// These stand for no flag.
const OTHERS: [&str; 5] = ["ATTEMPT", "LOG", "STREAM_ARN", "STREAM_NAME", "TOKEN"];

/// Makes an empty variable count as unset, and drops the line ending from any that has one.
/// Help shows no variable's value, since any can be a secret.
pub(super) fn tidy(command: Command) -> Command {
    let tidy_arg = |arg: Arg| {
        let value = arg.get_env().and_then(|name| std::env::var(name).ok());
        let Some(value) = value else { return arg };
        let arg = arg.hide_env_values(true);
        match value.trim_end_matches(['\r', '\n']) {
            "" => arg.env(None),
            whole if whole == value => arg,
            line => {
                let arg = arg.env(None).required(false).hide_default_value(true);
                arg.default_value(&*line.to_owned().leak())
            }
        }
    };
    command.mut_args(tidy_arg).mut_subcommands(tidy)
}

/// Warns of each variable that is almost one of ours. The rest may be anyone's: Kubernetes sets
/// `FANLOG_PORT` for a service of that name.
pub(super) fn warn_of_slips(command: &Command) {
    let mut known = OTHERS.to_vec();
    collect(command, &mut known);
    for (name, _) in std::env::vars_os() {
        let name = name.to_string_lossy();
        let Some((prefix, rest)) = name.split_at_checked(PREFIX.len()) else { continue };
        if prefix.eq_ignore_ascii_case(PREFIX)
            && !(prefix == PREFIX && known.contains(&rest))
            && let Some(meant) = text::nearest(rest, &known)
        {
            let name = text::printable(&name);
            output::warn(format_args!("{name} is ignored; did you mean {PREFIX}{meant}?"));
        }
    }
}

fn collect<'a>(command: &'a Command, known: &mut Vec<&'a str>) {
    let names = command.get_arguments().filter_map(|arg| arg.get_env()?.to_str());
    known.extend(names.filter_map(|name| name.strip_prefix(PREFIX)));
    command.get_subcommands().for_each(|command| collect(command, known));
}
