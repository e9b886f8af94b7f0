//! The `fanlog` command.

/// glibc's heaps fragment under long buffers that one thread allocates and another frees, so
/// resident memory creeps; the settings that stop that cost a page fault for each page used.
/// `docs/benchmarks.md` compares the allocators.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> std::process::ExitCode {
    fanlog::cli::main()
}
