//! The command line, a file to a command. It parses arguments and prints.
//!
//! Data goes to stdout and all else to stderr. A command that fails prints one message and exits
//! with 1; wrong usage exits with 2.

mod check;
mod completions;
mod confirm;
mod consume;
mod consumers;
mod cursor;
mod data_dir;
mod dead_letters;
mod demo;
mod deregister;
mod flags;
mod gaps;
#[cfg(test)]
mod help_tests;
mod lines;
mod location;
mod logging;
mod output;
mod read;
mod reload;
mod replay;
mod run;
mod runtime;
mod shards;
mod sim;
mod status;
mod top;
mod variables;
mod verify;
mod which;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use data_dir::DataDir;
use location::Location;
use tokio::signal::unix::{SignalKind, signal};

use crate::handler::child::{reaper, tmp};
use crate::outcome::{CommandError, Outcome};

/// Reads an Amazon Kinesis stream into a log on local disk, which any number of cursors share
#[derive(Debug, Parser)]
#[command(name = "fanlog", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Show the whole product on a simulated stream, with no account or set-up
    #[command(after_help = "Examples:
  fanlog demo")]
    Demo,
    /// Read a stream into the log, until SIGTERM
    Run(Box<run::Args>),
    /// Have a running `fanlog run` read its configuration and its tokens again
    Reload(reload::Args),
    /// Give a cursor's records to a command or to stdout, as JSON lines, and acknowledge them
    Consume(consume::Args),
    /// Print the log's records as JSON lines, moving no cursor
    Read(read::Args),
    /// Show lag and health
    Status(Box<status::Args>),
    /// Show lag and health live, with charts
    Top(top::Args),
    /// Show the shards' lineage as a tree
    Shards(shards::Args),
    /// Manage cursors
    #[command(subcommand)]
    Cursor(cursor::Command),
    /// Give a range of records to a processor again, and leave its cursor where it is
    Replay(replay::Args),
    /// Manage the records that a processor has given up on
    #[command(subcommand)]
    DeadLetters(dead_letters::Command),
    /// Show and accept stretches of records that are gone
    #[command(subcommand)]
    Gaps(gaps::Command),
    /// Check every byte of a stopped log, and repair damage
    Verify(verify::Args),
    /// Test a configuration and its permissions, or print the IAM policy that it needs
    Check(Box<check::Args>),
    /// List the stream's registered consumers, and count the free slots
    Consumers(consumers::Args),
    /// Remove our registered consumer from Kinesis, so that it costs no more
    Deregister(deregister::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Serve a simulated Kinesis on loopback
    Sim(Box<sim::Args>),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    // These two run for each child, so they start no thread and build no other command's parser.
    let words = || std::env::args_os().skip(1);
    match words().next().as_ref().and_then(|word| word.to_str()) {
        Some(reaper::COMMAND) => return reaper::main(Parser::parse_from(words())),
        Some(tmp::COMMAND) => return tmp::main(Parser::parse_from(words())),
        _ => {}
    }
    let mut parser = variables::tidy(Cli::command());
    variables::warn_of_slips(&Cli::command());
    let parsed = Cli::from_arg_matches(&parser.get_matches_mut());
    let command = parsed.unwrap_or_else(|error| error.format(&mut parser).exit()).command;
    // `run` starts its own, once it has read its settings, and the demo tells of failures itself.
    if !matches!(command, Command::Run(_) | Command::Demo) {
        logging::start_for_command();
    }
    let result = runtime::start().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(dispatch(command));
        // A write to a pipe that nobody reads must not keep the process alive.
        runtime.shutdown_background();
        result
    });
    let code = match result {
        Ok(()) | Err(CommandError::ReaderLeft) => ExitCode::SUCCESS,
        Err(error) => {
            logging::last_words(&error);
            if matches!(error, CommandError::Usage(_)) {
                ExitCode::from(2)
            } else {
                ExitCode::FAILURE
            }
        }
    };
    logging::finish();
    code
}

async fn dispatch(command: Command) -> Outcome {
    match command {
        Command::Demo => demo::run(stop_signal()?).await,
        Command::Run(args) => run::run(*args, stop_signal()?).await,
        Command::Consume(args) => consume::run(args, stop_signal()?).await,
        Command::Reload(args) => reload::run(args).await,
        Command::Replay(args) => replay::run(args, stop_signal()?).await,
        Command::Read(args) => read::run(args).await,
        Command::Status(args) => status::run(*args).await,
        Command::Top(args) => top::run(args, stop_signal()?).await,
        Command::Shards(args) => shards::run(args).await,
        Command::Cursor(command) => cursor::run(command).await,
        Command::DeadLetters(command) => dead_letters::run(command).await,
        Command::Gaps(command) => gaps::run(command).await,
        Command::Verify(args) => verify::run(args).await,
        Command::Check(args) => check::run(*args).await,
        Command::Consumers(args) => consumers::run(args).await,
        Command::Deregister(args) => deregister::run(args).await,
        Command::Completions(args) => completions::run(args, Cli::command()).await,
        Command::Sim(args) => sim::run(*args, stop_signal()?).await,
    }
}

/// Resolves at the first SIGTERM or SIGINT from now on.
fn stop_signal() -> Outcome<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
