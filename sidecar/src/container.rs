//! Sizes the gateway from the limits of the container that it runs in.

use std::num::NonZero;
use std::sync::LazyLock;

use rustix::process::{Resource, getrlimit, setrlimit};

/// A sidecar serves one app, however many cores its node has.
const MOST_THREADS: usize = 4;
const CACHE_WITH_NO_LIMIT: usize = 64 << 20;
/// Control groups v1 write "no limit" as a number near `i64::MAX`.
const NO_LIMIT: usize = usize::MAX / 4;

static MEMORY_LIMIT: LazyLock<Option<usize>> = LazyLock::new(|| {
    ["memory.max", "memory/memory.limit_in_bytes"]
        .iter()
        .find_map(|file| std::fs::read_to_string(format!("/sys/fs/cgroup/{file}")).ok())
        .and_then(|text| text.trim().parse().ok())
        .filter(|&bytes| bytes < NO_LIMIT)
});

/// The standard library already honours the CPU quota and affinity.
pub fn threads() -> usize {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    cores.min(MOST_THREADS)
}

/// The default size of the exact tier's memory. A semantic tier needs room beside it.
pub fn memory_cache(has_semantic_tier: bool) -> usize {
    let share = if has_semantic_tier { 8 } else { 4 };
    MEMORY_LIMIT.map_or(CACHE_WITH_NO_LIMIT, |limit| limit / share)
}

/// Each open stream takes two descriptors, and a shell's soft limit is often 1,024.
pub fn raise_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // Where this is refused, the soft limit simply stays.
    let _ = setrlimit(Resource::Nofile, limit);
}
