//! The `fanlog` command.

/// Records lie in long buffers that one thread allocates and another frees. Under that, jemalloc
/// takes the least CPU and keeps resident memory flattest; `docs/benchmarks.md` gives the reasons.
#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> std::process::ExitCode {
    fanlog::cli::main()
}
