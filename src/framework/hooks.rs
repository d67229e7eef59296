//! The hooks, and the phases that they run in.

/// One of the two passes that the API server makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// `/mutate`: edits become the patch.
    Mutate,
    /// `/validate`: the object is as it will be stored. An edit made now is a denial, because it
    /// shows that the object lacks something that the plugin insists on.
    Validate,
}

/// One of the hooks of [`Plugin`](crate::Plugin).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Hook {
    /// [`Plugin::pre_create_pod`](crate::Plugin::pre_create_pod)
    CreatePod,
    /// [`Plugin::pre_update_pod`](crate::Plugin::pre_update_pod)
    UpdatePod,
    /// [`Plugin::pre_create_pool`](crate::Plugin::pre_create_pool)
    CreatePool,
    /// [`Plugin::pre_update_pool`](crate::Plugin::pre_update_pool)
    UpdatePool,
    /// [`Plugin::pre_delete_pool`](crate::Plugin::pre_delete_pool)
    DeletePool,
    /// For poolgate's own use.
    #[doc(hidden)]
    WriteObject,
}

/// The hooks that a plugin takes part in, by phase. The webhook rules derive from these.
///
/// ```
/// use poolgate::{Hook, Hooks};
///
/// // Make an edit, and refuse a pod from which a later webhook has removed it.
/// let hooks = Hooks::mutate(&[Hook::CreatePod]) | Hooks::validate(&[Hook::CreatePod]);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hooks(u32);

/// The bits above those of the hooks.
const ANY_WORKLOAD: u32 = 1 << 31;
const ESTIMATE: u32 = 1 << 30;
const LIMIT: u32 = 1 << 29;
const PLANNED_PODS: u32 = 1 << 28;
const PRICE: u32 = 1 << 27;

impl Hooks {
    /// These hooks, in the mutating phase.
    pub fn mutate(hooks: &[Hook]) -> Self {
        Self::during(Phase::Mutate, hooks)
    }

    /// These hooks, in the validating phase.
    pub fn validate(hooks: &[Hook]) -> Self {
        Self::during(Phase::Validate, hooks)
    }

    /// Declares that the plugin takes a [`Pool`](crate::Pool) of any kind: a Deployment, a SandboxWarmPool, one
    /// that the config names. Without this, it is given only SandboxPools.
    ///
    /// Read such a pool through `kind`, `template` and `replicas`. An edit of its template does not land.
    #[must_use]
    pub fn for_any_workload(self) -> Self {
        Self(self.0 | ANY_WORKLOAD)
    }

    /// For any workload, but only to warn, unless it is a SandboxPool or the entry's `match` names its family.
    pub(crate) fn estimating(self) -> Self {
        Self(self.0 | ANY_WORKLOAD | ESTIMATE)
    }

    /// For any workload, even one that must be stored whatever the other plugins say.
    pub(crate) fn limiting(self) -> Self {
        Self(self.0 | ANY_WORKLOAD | LIMIT)
    }

    /// `pre_create_pod` in the validating phase, for the pod that a workload would make and for no real one.
    pub(crate) fn planned_pods() -> Self {
        Self(PLANNED_PODS)
    }

    /// The pod that it returns sets the price. When it is enforced, the workload records that.
    pub(crate) fn pricing(self) -> Self {
        Self(self.0 | PRICE)
    }

    pub(crate) fn takes_planned_pods(self) -> bool {
        self.0 & PLANNED_PODS != 0
    }

    pub(crate) fn sets_price(self) -> bool {
        self.0 & PRICE != 0
    }

    pub(crate) fn is_limit(self) -> bool {
        self.0 & LIMIT != 0
    }

    pub(crate) fn takes_any_workload(self) -> bool {
        self.0 & ANY_WORKLOAD != 0
    }

    pub(crate) fn is_estimate(self) -> bool {
        self.0 & ESTIMATE != 0
    }

    pub(crate) fn has(self, phase: Phase, hook: Hook) -> bool {
        self.0 & Self::during(phase, &[hook]).0 != 0
    }

    fn during(phase: Phase, hooks: &[Hook]) -> Self {
        Self(hooks.iter().fold(0, |bits, &hook| bits | 1 << (2 * hook as u32 + phase as u32)))
    }
}

impl std::ops::BitOr for Hooks {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
