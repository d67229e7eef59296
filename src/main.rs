//! The `poolgate` binary.

// A review makes many small allocations, which mimalloc makes cheaper than the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    poolgate::run(poolgate::Registry::builtin())
}
