//! The command line.

mod check;
mod controllers;
mod exit;
mod flags;
mod output;
mod print;
mod probe;
mod render;
mod scan;
mod serve;
mod server_config;
mod server_verdict;
mod target;
mod test;
mod unregister;
mod usage;
mod verdict;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
pub use controllers::Extensions;
use exit::{SUCCESS, UNUSABLE, complain};
use tracing::level_filters::LevelFilter;

use crate::{
    app::{logging, logging::Format},
    framework::Registry,
    jsonnet::worker,
};

/// An admission webhook server for pools of sandbox pods
#[derive(Parser)]
#[command(name = "poolgate", version, max_term_width = 110)]
#[command(
    after_help = "Start with `poolgate serve`, which needs no cluster and no files, or `poolgate check pool.yaml`."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the webhook server
    Serve(Box<serve::Args>),
    /// Judge manifests offline, as one `kubectl apply` would. Exits 0 if none is denied, 1 if some are, 2 on unusable input
    Check(check::Args),
    /// Run the cases of Test files. Exits 0 if all pass, 1 if one fails, 2 on unusable input
    Test(test::Args),
    /// Say how many replicas of a pool fit, and which limit binds. Exits 1 unless all are known to fit
    Probe(probe::Args),
    /// List the pools and pods in a cluster that a config would refuse. Writes nothing. Exits 1 if there are any
    Scan(scan::Args),
    /// List what uses each SandboxQuota, by namespace, workload and user
    Usage(usage::Args),
    /// Print what a ManagedResource would apply. Exits 1 if its template fails
    Render(render::Args),
    /// Print poolgate's CRDs, its webhook configurations, the effective config, or the config's schema
    #[command(subcommand)]
    Print(print::What),
    /// In an emergency: pause the reconciler, and remove the webhook configurations
    Unregister(unregister::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    #[command(name = worker::COMMAND, hide = true)]
    Worker,
}

/// Runs the `poolgate` command line with the plugins of `registry`.
///
/// Call it from a plain `main`, outside any async runtime, and write nothing to standard output
/// before it: Jsonnet workers are this same program, started again.
pub fn run(registry: Registry) -> ExitCode {
    run_with(registry, Extensions::default())
}

/// As [`run`], with a node provider or a source of fleet members of your own.
pub fn run_with(registry: Registry, extensions: Extensions) -> ExitCode {
    let result = match Cli::parse().command {
        Command::Worker => return worker::main(),
        Command::Serve(args) => args.run(registry, extensions),
        Command::Check(args) => once(args.run(&registry)),
        Command::Test(args) => once(args.run(&registry)),
        Command::Probe(args) => once(args.run(&registry, &extensions)),
        Command::Scan(args) => once(args.run(&registry, &extensions)),
        Command::Usage(args) => once(args.run(&registry, &extensions)),
        Command::Render(args) => once(args.run()),
        Command::Print(what) => what.run(&registry),
        Command::Unregister(args) => once(args.run()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "poolgate", &mut script);
            output::emit(&String::from_utf8_lossy(&script)).map(|()| SUCCESS)
        }
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        complain(&format!("{error:#}"));
        UNUSABLE
    }))
}

/// Runs a command that ends by itself.
fn once(command: impl Future<Output = Result<u8>>) -> Result<u8> {
    let _logs = logging::init(Format::Text, LevelFilter::WARN);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Cli::command().debug_assert();
    }
}
