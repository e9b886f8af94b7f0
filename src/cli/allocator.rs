//! Keeping the process's resident memory close to what it really holds.

/// Once a long buffer has been freed, glibc serves later ones from each thread's heap, which then
/// fragments and is rarely given back. So long buffers get mappings of their own. With records of
/// 10 MiB that halves the peak of `fanlog-bench memory`, and in the soak it keeps resident memory
/// flat where a threshold of 1 MiB lets it climb to twice as much. A threshold that the environment
/// sets stays.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code, reason = "glibc has no other way to be told once the process has started")]
pub(super) fn tune() {
    use std::ffi::c_int;

    // SAFETY: this is glibc's signature. The function takes no pointers, checks both numbers, and
    // locks the allocator, so no call can be unsound.
    unsafe extern "C" {
        safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
    }
    const M_TRIM_THRESHOLD: c_int = -1;
    const M_MMAP_THRESHOLD: c_int = -3;
    let settings = [
        ("MALLOC_MMAP_THRESHOLD_", M_MMAP_THRESHOLD, 64 << 10),
        ("MALLOC_TRIM_THRESHOLD_", M_TRIM_THRESHOLD, 8 << 20),
    ];
    for (variable, parameter, bytes) in settings {
        if std::env::var_os(variable).is_none() {
            mallopt(parameter, bytes);
        }
    }
}

#[cfg(not(target_env = "gnu"))]
pub(super) fn tune() {}
