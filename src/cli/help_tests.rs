//! The examples in every command's help.

use clap::{Command, CommandFactory, Parser};

use super::Cli;

/// The examples of `command` and of all below it, each with its continued lines joined.
fn examples(command: &Command) -> Vec<String> {
    let helps = [command.get_after_help(), command.get_after_long_help()];
    let help: Vec<_> = helps.into_iter().flatten().map(ToString::to_string).collect();
    let help = help.join("\n").replace("\\\n", " ");
    let own = help.lines().filter(|line| line.starts_with("  ") && line.contains("fanlog "));
    own.map(Into::into).chain(command.get_subcommands().flat_map(examples)).collect()
}

/// The words of each command in a line, as a shell would split them.
fn commands(line: &str) -> Vec<Vec<String>> {
    let (mut commands, mut words) = (Vec::new(), Vec::new());
    let (mut word, mut quote) = (None::<String>, None);
    for character in line.chars().chain([';']) {
        match (quote, character) {
            (None, '\'' | '"') => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            (None, ' ') => words.extend(word.take()),
            (None, '|' | '>' | '<' | ';' | '&' | '#' | '(' | ')') => {
                words.extend(word.take());
                commands.push(std::mem::take(&mut words));
            }
            _ => word.get_or_insert_default().push(character),
        }
    }
    commands
}

#[test]
fn every_example_parses() {
    Cli::command().debug_assert();
    for example in examples(&Cli::command()) {
        let mut ours = commands(&example);
        ours.retain(|words| words.first().is_some_and(|first| first == "fanlog"));
        assert!(!ours.is_empty(), "{example}");
        for words in ours {
            let error = Cli::try_parse_from(words).err().filter(clap::Error::use_stderr);
            assert_eq!(error.map(|error| error.to_string()), None, "{example}");
        }
    }
}

#[test]
fn every_command_has_an_example() {
    let all = Cli::command();
    let bare = all.get_subcommands().filter(|it| !it.is_hide_set() && examples(it).is_empty());
    assert_eq!(bare.map(Command::get_name).collect::<Vec<_>>(), [""; 0]);
}
