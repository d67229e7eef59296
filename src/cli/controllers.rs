//! The flags of the optional controllers, and what an embedder can plug into them.

use std::{os::unix::fs::PermissionsExt, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use clap::builder::BoolishValueParser;

use super::flags::at_least;
use crate::{
    app::Optional,
    cluster::fleet::MemberSource,
    controllers::nodes::{NodeProvider, NodeSettings, Program},
};

/// Replacements for the built-in parts of the optional controllers. See [`run_with`](crate::run_with).
#[derive(Default)]
pub struct Extensions {
    node_provider: Option<Arc<dyn NodeProvider>>,
    pub(super) member_source: Option<Arc<dyn MemberSource>>,
}

impl Extensions {
    /// The provider of the `nodes` controller, unless `--node-provider` names a program.
    #[must_use]
    pub fn node_provider(self, provider: impl NodeProvider) -> Self {
        Self { node_provider: Some(Arc::new(provider)), ..self }
    }

    /// The source of the fleet's members, in place of the labelled Secrets.
    #[must_use]
    pub fn member_source(self, source: impl MemberSource) -> Self {
        Self { member_source: Some(Arc::new(source)), ..self }
    }
}

impl std::fmt::Debug for Extensions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Extensions").finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Controller {
    ManagedResources,
    Pools,
    Nodes,
    Fleet,
    Reports,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Optional controllers")]
pub(super) struct Controllers {
    /// The controllers to run, separated by commas [default: none]
    #[arg(long, value_name = "LIST", env = "POOLGATE_CONTROLLERS", value_delimiter = ',')]
    controllers: Vec<Controller>,
    /// Run as `PROGRAM NODE PROVIDER_ID`, and prints running, shutdown or gone
    #[arg(long, value_name = "PROGRAM", env = "POOLGATE_NODE_PROVIDER")]
    node_provider: Option<PathBuf>,
    /// How often to ask about each node that is not Ready
    #[arg(long, value_name = "DURATION", env = "POOLGATE_NODE_MONITOR_PERIOD", default_value = "5s", value_parser = at_least::<100>)]
    node_monitor_period: Duration,
    /// How long the provider may take over one node
    #[arg(long, value_name = "DURATION", env = "POOLGATE_NODE_PROVIDER_TIMEOUT", default_value = "10s", value_parser = at_least::<100>)]
    node_provider_timeout: Duration,
    /// The most nodes to delete in one period
    #[arg(long, value_name = "N", env = "POOLGATE_NODE_MAX_DELETIONS", default_value_t = 3)]
    node_max_deletions: u32,
    /// Only log what the nodes controller would do
    #[arg(long, env = "POOLGATE_NODE_DRY_RUN", value_parser = BoolishValueParser::new())]
    node_dry_run: bool,
}

impl Controllers {
    pub fn any(&self) -> bool {
        !self.controllers.is_empty()
    }

    pub fn optional(self, extensions: Extensions) -> Result<Optional> {
        let is_on = |controller| self.controllers.contains(&controller);
        let provider = match (is_on(Controller::Nodes), self.node_provider.clone()) {
            (true, Some(program)) => Some(Arc::new(Program(executable(program)?)) as _),
            (true, None) => Some(
                extensions
                    .node_provider
                    .context("--controllers nodes needs --node-provider PROGRAM, to ask your cloud about a node")?,
            ),
            (false, Some(_)) => bail!("--node-provider does nothing without --controllers nodes"),
            (false, None) => None,
        };
        Ok(Optional {
            pools: is_on(Controller::Pools),
            managed_resources: is_on(Controller::ManagedResources),
            reports: is_on(Controller::Reports),
            fleet: is_on(Controller::Fleet),
            member_source: extensions.member_source,
            nodes: provider.map(|provider| NodeSettings {
                provider,
                period: self.node_monitor_period,
                timeout: self.node_provider_timeout,
                max_deletions: self.node_max_deletions,
                dry_run: self.node_dry_run,
            }),
        })
    }
}

/// Found now, as a shell would find it, so that a typo stops the start and not each question.
fn executable(program: PathBuf) -> Result<PathBuf> {
    let is_bare_name = program.components().count() == 1;
    let path = if is_bare_name { std::env::var_os("PATH").unwrap_or_default() } else { Default::default() };
    let mut candidates = std::env::split_paths(&path).map(|folder| folder.join(&program));
    let found = candidates
        .find(|file| file.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0));
    Ok(std::path::absolute(
        found.with_context(|| format!("--node-provider {}: there is no such executable file", program.display()))?,
    )?)
}
