//! The plugin chain as a whole.

use std::fmt;

use super::{
    context::Call,
    error::Error,
    handle::Handle,
    plugin::{Hooks, Plugin},
    scope::{Exemption, Match},
    violation::{MISSING_EDIT, Violation},
};
use crate::{
    crds::policy::{FailurePolicy, Mode},
    objects::{Kind, Pod},
};

/// A plugin with the settings of its config entry.
pub(crate) struct Entry {
    pub name: &'static str,
    pub hooks: Hooks,
    pub injects: Vec<String>,
    pub plugin: Box<dyn Plugin>,
    pub mode: Mode,
    pub scope: Match,
    pub exemptions: Vec<Exemption>,
}

impl Entry {
    pub fn new(plugin: Box<dyn Plugin>) -> Self {
        Self {
            name: plugin.name(),
            hooks: plugin.hooks(),
            injects: plugin.injected_containers(),
            plugin,
            mode: Mode::Enforce,
            scope: Match::default(),
            exemptions: Vec::new(),
        }
    }

    /// The names that an exemption may use.
    pub fn checks(&self) -> Vec<&'static str> {
        [self.plugin.checks(), vec![MISSING_EDIT]].concat()
    }

    /// Drops the violations that are exempt.
    pub(super) fn excuse(&self, violations: &mut Vec<Violation>, call: &Call, pod: Option<&Pod>) {
        for exemption in &self.exemptions {
            exemption.excuse(violations, call, pod);
        }
    }
}

/// Runs plugins in order. Each sees the edits of those before it, and the first error stops the
/// chain. With no plugins, everything is admitted.
///
/// The server builds one from its config. Build one yourself to test a plugin:
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use poolgate::{Handle, Manager, Phase, Registry};
/// use serde_json::json;
///
/// let handle = Handle::default();
/// let images = Registry::builtin().build("images", &handle, &json!({"forbidLatest": true}).into())?;
/// let manager = Manager::new(handle, [images]);
/// manager.start().await?;
///
/// let pod = json!({"kind": "Pod", "spec": {"containers": [{"name": "a", "image": "nginx"}]}});
/// let review = json!({"request": {"uid": "1", "operation": "CREATE", "object": pod}});
/// let answer = manager.review(Phase::Validate, &review).await?;
/// assert_eq!(answer["response"]["status"]["reason"], "InvalidSpec");
/// # Ok(())
/// # }
/// ```
pub struct Manager {
    pub(super) entries: Vec<Entry>,
    pub(super) handle: Handle,
    pub(crate) failure_policy: FailurePolicy,
    /// All that any plugin takes part in.
    pub(crate) hooks: Hooks,
}

/// A plugin's [`Plugin::start`] failed.
#[derive(Debug, thiserror::Error)]
#[error("plugin {plugin} did not start")]
pub struct StartError {
    plugin: &'static str,
    source: Error,
}

impl Manager {
    /// A chain that enforces each of `plugins` everywhere.
    pub fn new(handle: Handle, plugins: impl IntoIterator<Item = Box<dyn Plugin>>) -> Self {
        Self::with_entries(handle, plugins.into_iter().map(Entry::new).collect(), FailurePolicy::Fail)
    }

    pub(crate) fn with_entries(handle: Handle, entries: Vec<Entry>, failure_policy: FailurePolicy) -> Self {
        let hooks = entries.iter().fold(Hooks::default(), |all, entry| all | entry.hooks);
        Self { entries, handle, failure_policy, hooks }
    }

    /// Starts the plugins in order, and stops at the first that fails.
    pub async fn start(&self) -> Result<(), StartError> {
        for kind in [Kind::POOL, Kind::LIMIT_RANGE, Kind::RUNTIME_CLASS] {
            self.handle.watch(kind);
        }
        for entry in &self.entries {
            entry.plugin.start(&self.handle).await.map_err(|source| StartError { plugin: entry.name, source })?;
        }
        Ok(())
    }

    pub(crate) fn handle(&self) -> &Handle {
        &self.handle
    }

    /// The name and the mode of each entry, in order.
    pub(crate) fn modes(&self) -> impl Iterator<Item = (&'static str, Mode)> {
        self.entries.iter().map(|entry| (entry.name, entry.mode))
    }

    /// Whether admitting a pool may write to a quota's ledger.
    pub(crate) fn reserves(&self) -> bool {
        self.modes().any(|entry| entry == ("quota", Mode::Enforce))
    }
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.modes()).finish()
    }
}
