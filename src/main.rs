//! The `fanlog` command.

fn main() -> std::process::ExitCode {
    fanlog::cli::main()
}
