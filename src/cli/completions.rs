//! `fanlog completions`: prints a shell's completion script.

use clap_complete::Shell;

use super::output;
use crate::outcome::Outcome;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  fanlog completions bash > ~/.local/share/bash-completion/completions/fanlog
  fanlog completions zsh > ~/.zfunc/_fanlog
  fanlog completions fish > ~/.config/fish/completions/fanlog.fish")]
pub(super) struct Args {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub(super) async fn run(args: Args, all: clap::Command) -> Outcome {
    // The scripts would offer hidden commands too.
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command = clap::Command::new("fanlog").version(env!("CARGO_PKG_VERSION"));
    command = command.subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "fanlog", &mut script);
    output::Stdout::new()?.write(script).await
}
