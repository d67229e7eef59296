//! The `poolgate` binary.

use std::{
    env,
    os::unix::process::CommandExt,
    process::{Command, ExitCode},
};

// A review makes many small allocations, which mimalloc makes cheaper than the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// In milliseconds. With mimalloc's own 1000, a burst of large reviews takes twice the memory that it uses.
const PURGE_DELAY: (&str, &str) = ("MIMALLOC_PURGE_DELAY", "10");

fn main() -> ExitCode {
    if env::args_os().any(|arg| arg == "serve") && env::var_os(PURGE_DELAY.0).is_none() {
        restart_with_purge_delay();
    }
    poolgate::run(poolgate::Registry::builtin())
}

/// mimalloc reads its settings before `main`, and has no safe way to change them. If this fails, we run without.
fn restart_with_purge_delay() {
    if let Ok(program) = env::current_exe() {
        let _ = Command::new(program).args(env::args_os().skip(1)).envs([PURGE_DELAY]).exec();
    }
}
