//! Measures fanlog beside its peers. `docs/benchmarks.md` gives the method.
//!
//! The simulator and each peer run in processes of their own, most of them this same program in
//! another role. Peers take turns within a run, and ratios compare turns of the same round.

mod aggregate;
mod binary;
mod child;
mod clock;
mod external;
mod figures;
mod load;
mod memory;
mod outcome;
mod peers;
mod report;
mod scenarios;
mod server;
mod tally;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use outcome::Outcome;
use report::{Folder, Machine, Report, markdown};
use scenarios::{Bench, Scenario};

/// Measures fanlog beside its peers, on a simulated Kinesis
#[derive(Debug, Parser)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
struct Args {
    /// The scenarios to run [default: all]
    scenarios: Vec<Scenario>,
    /// How many times each peer takes its turn [default: 5, or 1 with --smoke]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=1000))]
    rounds: Option<u32>,
    /// Tiny loads, which show that the suite works and measure nothing
    #[arg(long)]
    smoke: bool,
    /// Where to put the logs: a directory on the disk to be measured
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// Where to write JSON, Markdown and plots. Other scenarios' results in it are kept
    #[arg(long, value_name = "DIR", default_value = "target/bench")]
    out: PathBuf,
    /// The binary to measure [default: the one beside this program]
    #[arg(long, value_name = "PROGRAM")]
    fanlog: Option<PathBuf>,
    /// Run only this peer, and save nothing. A name that is wrong lists the scenario's peers
    #[arg(long, value_name = "NAME", requires = "scenarios", conflicts_with = "out")]
    peer: Option<String>,
    /// A command to run that peer's process under, such as `perf record -g -o perf.data`. It must
    /// leave standard output to the peer
    #[arg(last = true, requires = "peer")]
    wrapper: Vec<String>,
    #[command(flatten)]
    installed: external::Installed,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Debug, clap::Subcommand)]
enum Role {
    #[command(hide = true)]
    Server,
    #[command(hide = true)]
    Peer,
    #[command(hide = true)]
    KclHandler { load: String },
    #[command(hide = true)]
    Function { load: String },
}

fn main() -> ExitCode {
    let args = Args::parse();
    let result = match args.role {
        Some(Role::Server) => server::serve(),
        Some(Role::Peer) => peers::serve(),
        Some(Role::KclHandler { load }) => binary::kcl_handler::serve(&load),
        Some(Role::Function { load }) => binary::function::serve(&load),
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

fn beside_this_program() -> std::io::Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name("fanlog"))
}

fn run(args: Args) -> Outcome {
    let Args { scenarios: named, rounds, smoke, dir, out, peer, wrapper, installed, .. } = args;
    let fanlog = args.fanlog.map_or_else(beside_this_program, std::path::absolute)?;
    if cfg!(debug_assertions) && !smoke {
        return Err("this is a debug build; run it with --release, or pass --smoke".into());
    }
    let scratch = tempfile::Builder::new().prefix("fanlog-bench-").tempdir_in(&dir);
    let scratch =
        scratch.map_err(|error| format!("cannot make a directory in {dir:?}: {error}"))?;
    let folder = peer.is_none().then(|| Folder::open(&out, smoke)).transpose()?;
    let (dir, rounds) = (scratch.path().into(), rounds.unwrap_or(if smoke { 1 } else { 5 }));
    let bench = Bench { dir, rounds, smoke, fanlog, only: peer, wrapper, installed };
    let machine = Machine::describe(&bench.dir);
    eprintln!("{machine}");

    let all = Scenario::value_variants().iter();
    let scenarios: Vec<_> = all.filter(|it| named.is_empty() || named.contains(it)).collect();
    let (mut reports, mut stdout) = (Vec::new(), std::io::stdout());
    for (number, &&scenario) in (1..).zip(&scenarios) {
        eprintln!("[{number}/{}] {scenario}", scenarios.len());
        let cores = clock::Cores::now();
        let table = scenario.run(&bench).map_err(|error| error.to_string());
        let mut report = Report::new(scenario, machine.clone(), smoke, table);
        report.stolen = cores.and_then(clock::Cores::stolen_since);
        // At once, so that nothing that happens later can lose it.
        if let Some(folder) = &folder {
            folder.save(&report)?;
        }
        writeln!(stdout, "{}", markdown::section(&report))?;
        reports.push(report);
    }
    if folder.is_some() {
        write!(stdout, "{}", markdown::targets(&reports))?;
        eprintln!("The results are in {}", out.join("README.md").display());
    }
    let failures: Vec<_> = reports.iter().flat_map(Report::failures).collect();
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\n").into()) }
}
