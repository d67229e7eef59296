//! The labels that decide what is in scope, and which pool a pod belongs to.

use super::selector::Labels;
use crate::json::quote;

/// On a namespace, brings all of its workloads and pods into scope. [`Enforcement`] has its values.
pub(crate) const ENFORCE_LABEL: &str = "poolgate.dev/enforce";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Enforcement {
    Enforce,
    /// What the label brings into scope is refused only by a hard limit.
    Warn,
}

impl Enforcement {
    pub const ALL: [Self; 2] = [Self::Enforce, Self::Warn];

    /// `None` for a namespace that its labels do not bring into scope.
    pub fn of(labels: &Labels) -> Option<Self> {
        let given = labels.get(ENFORCE_LABEL)?;
        Self::ALL.into_iter().find(|known| known.value() == given)
    }

    pub fn value(self) -> &'static str {
        match self {
            Self::Enforce => "true",
            Self::Warn => "warn",
        }
    }

    /// What to say of a namespace whose label has a value that means nothing.
    pub fn warning(value: Option<&str>) -> Option<String> {
        let value = quote(value.filter(|value| Self::ALL.iter().all(|known| known.value() != *value))?);
        Some(format!("the label {ENFORCE_LABEL} is {value}, which has no effect; set it to true or warn, or remove it"))
    }
}

/// The API server puts this on every namespace, and no one can change it.
pub(crate) const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";

/// The namespaces that no webhook of ours sees, so that a cluster and poolgate can always start.
pub(crate) fn excluded_namespaces(home: &str) -> Vec<&str> {
    let mut names = vec!["kube-system", home];
    names.dedup();
    names
}

/// On a workload, what other webhooks add to the price of each of its pods.
pub(crate) const SURCHARGE_ANNOTATION: &str = "poolgate.dev/surcharge";

/// Under a quota with `perUser`, the user that an object is charged to.
pub(crate) const USER_ANNOTATION: &str = "poolgate.dev/user";

/// On a pod, the name of its pool.
pub(crate) const POOL_LABEL: &str = "agentbox.navix.sh/sandbox-pool";

/// On a pod: idle, starting, running, stopping or failed.
pub(crate) const PHASE_LABEL: &str = "agentbox.navix.sh/sandbox-phase";

/// On an agent-sandbox pod that no claim has adopted, the [`name_hash`] of its SandboxWarmPool.
pub(crate) const WARM_POOL_LABEL: &str = "agents.x-k8s.io/warm-pool-sandbox";

/// How agent-sandbox puts a name in a label: 32-bit FNV-1a, in eight hex digits.
pub(crate) fn name_hash(name: &str) -> String {
    let hash = name.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    format!("{hash:08x}")
}
