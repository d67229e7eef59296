//! The benchmarks. Each prints its figures as ratios from one run, beside the raw numbers.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a benchmark whose answers are wrong must stop")]

mod cluster;
mod document;
mod load;
mod opa;
mod ordinary;
mod policies;
mod preflight;
mod quota;
mod sample;
mod scaling;
mod stress;
#[path = "../../tests/support/mod.rs"]
mod support;

const PARTS: [(&str, fn()); 14] = [
    ("opa", opa::compare),
    ("document", document::weigh),
    ("scaling", scaling::tenfold),
    ("policies", policies::tenfold),
    ("soak", stress::soak),
    ("latency", cluster::latency),
    ("ledger", quota::ledger),
    ("users", quota::users),
    ("quotas", quota::many_quotas),
    ("claims", quota::claims),
    ("preflight", preflight::burst),
    ("pool", cluster::pool_growth),
    ("memory", cluster::memory),
    // Last, since a slow machine can miss its bound on time, and that ends the run.
    ("abuse", stress::abuse),
];

fn main() {
    if std::env::args().any(|arg| arg == ordinary::FLAG) {
        return ordinary::run();
    }
    // `cargo test --all-targets` runs this too, without the flag and without the tools.
    if !std::env::args().any(|arg| arg == "--bench") {
        return;
    }
    let wanted: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    assert!(
        wanted.iter().all(|name| PARTS.iter().any(|(part, _)| part == name)),
        "the parts are {:?}",
        PARTS.map(|(name, _)| name)
    );
    for (name, run) in PARTS.into_iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|own| own == name)) {
        println!("\n== {name}");
        run();
    }
}
