//! Measures fanlog beside its peers. `docs/benchmarks.md` gives the method and the figures.
//!
//! The simulator and each peer are this same program in processes of their own. Peers take turns
//! within a run, and every figure is also given as a ratio to a baseline from the same round.

mod child;
mod clock;
mod payload;
mod peers;
mod report;
mod scenarios;
mod server;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use scenarios::{Bench, Scenario};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Measures fanlog beside its peers, on a simulated Kinesis
#[derive(Debug, Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Args {
    /// The scenarios to run [default: all]
    scenarios: Vec<Scenario>,
    /// How many times each peer takes its turn
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// One tiny round, which shows that the suite works and measures nothing
    #[arg(long)]
    smoke: bool,
    /// Where to put the logs: a directory on the disk to be measured
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// Also write every sample to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Debug, clap::Subcommand)]
enum Role {
    #[command(hide = true)]
    Server,
    #[command(hide = true)]
    Peer,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let result = match args.role {
        Some(Role::Server) => server::serve(),
        Some(Role::Peer) => peers::serve(),
        None => run(args),
    };
    result.map_or_else(
        |error| {
            eprintln!("fanlog-bench: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(args: Args) -> Outcome {
    if cfg!(debug_assertions) && !args.smoke {
        return Err("this is a debug build; run it with --release, or pass --smoke".into());
    }
    let dir = tempfile::Builder::new().prefix("fanlog-bench-").tempdir_in(&args.dir);
    let dir = dir.map_err(|error| format!("cannot make a directory in {:?}: {error}", args.dir))?;
    let rounds = if args.smoke { 1 } else { args.rounds };
    let bench = Bench { dir: dir.path().into(), rounds, smoke: args.smoke };
    let all = <Scenario as clap::ValueEnum>::value_variants();
    let scenarios = if args.scenarios.is_empty() { all } else { &args.scenarios };

    let machine = report::Machine::describe(&bench.dir);
    println!("{machine}\n");
    let mut tables = Vec::new();
    for scenario in scenarios {
        let table = scenario.run(&bench)?;
        println!("{table}");
        tables.push(table);
    }
    if let Some(path) = args.json {
        let json = serde_json::json!({ "machine": machine, "scenarios": tables });
        std::fs::write(&path, format!("{json:#}\n"))
            .map_err(|error| format!("cannot write {path:?}: {error}"))?;
    }
    Ok(())
}
