//! The `poolgate` binary.

use std::process::ExitCode;

// A review makes many small allocations, which mimalloc makes cheaper than the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    poolgate::run(poolgate::Registry::builtin())
}
