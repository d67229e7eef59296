//! The workloads that a chain judges.

use std::sync::{Arc, LazyLock};

use super::{
    agent_sandbox, catalogue,
    entry::WorkloadEntry,
    family::{Family, Scope},
    kind::WorkloadKind,
    reader::Reader,
    scitix,
};
use crate::{
    framework::Violation,
    json::Path,
    objects::{Kind, Pod, Pool, group_of},
};

/// The groups of the catalogue's sandboxes.
const SANDBOX_GROUPS: [&str; 2] = ["agents.kruise.io", "sandbox.opensandbox.io"];

pub(crate) struct Workloads {
    /// With those that are switched off.
    families: Vec<Arc<Family>>,
    /// The kind of a pool that does not say what it is.
    fallback: WorkloadKind,
}

/// Whether the pod is of a family of sandboxes, even if a config has switched that family off.
pub(crate) fn is_sandbox(pod: &Pod) -> bool {
    static SANDBOXES: LazyLock<[Family; 2]> = LazyLock::new(|| [scitix::family(), agent_sandbox::family()]);
    SANDBOXES.iter().any(|family| family.has_pod(pod))
        || pod.controller().is_some_and(|owner| SANDBOX_GROUPS.contains(&group_of(owner.get("apiVersion").text())))
}

impl Default for Workloads {
    fn default() -> Self {
        Self::of_families(catalogue::built_in())
    }
}

impl Workloads {
    /// The built-in families, as `entries` change and extend them. An error has its path in that list.
    pub fn configure(entries: &[WorkloadEntry]) -> Result<Self, (Path, String)> {
        catalogue::configured(entries).map(Self::of_families)
    }

    fn of_families(families: Vec<Family>) -> Self {
        Self { families: families.into_iter().map(Arc::new).collect(), fallback: scitix::sandbox_pool() }
    }

    /// Those that are switched on.
    pub fn families(&self) -> impl Iterator<Item = &Family> {
        self.families.iter().map(Arc::as_ref).filter(|family| family.scope != Scope::None)
    }

    pub fn named(&self, name: &str) -> Result<Arc<Family>, String> {
        self.families.iter().find(|family| family.name == name).cloned().ok_or_else(|| {
            let names: Vec<_> = self.families.iter().map(|family| family.name).collect();
            format!("unknown workload {name:?}; there are: {}", names.join(", "))
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = &WorkloadKind> {
        self.families().flat_map(|family| &family.workloads).map(Arc::as_ref)
    }

    pub fn fallback(&self) -> &WorkloadKind {
        &self.fallback
    }

    pub fn of(&self, pool: &Pool) -> &WorkloadKind {
        self.iter().find(|workload| workload.kind() == pool.kind()).unwrap_or(&self.fallback)
    }

    pub fn by_resource(&self, group: &str, version: &str, plural: &str) -> Option<&WorkloadKind> {
        self.closest(group, version, |workload| workload.kind().plural == plural)
    }

    pub fn by_kind(&self, group: &str, version: &str, kind: &str) -> Option<&WorkloadKind> {
        self.closest(group, version, |workload| workload.kind().name == kind)
    }

    /// By the `apiVersion` and the `kind` of an object, or of a reference to one.
    pub fn by_type(&self, api_version: &str, kind: &str) -> Option<&WorkloadKind> {
        let version = api_version.rsplit('/').next().unwrap_or_default();
        self.by_kind(group_of(api_version), version, kind)
    }

    /// The kind and the name of the pool that a pod says it belongs to.
    pub fn pool_of<'p>(&self, pod: &'p Pod) -> Option<(&WorkloadKind, &'p str)> {
        self.iter().find_map(|workload| Some((workload, pod.label(workload.pool_label?)?)))
    }

    /// Why an object must be stored even though new pods of it would be refused. Those are still judged.
    pub async fn excuse(
        &self,
        reader: Reader<'_>,
        pool: &Pool,
        old: Option<&Pool>,
        faults: &[Violation],
    ) -> Option<&'static str> {
        if pool.kind() == Kind::POOL {
            return None;
        }
        if self.has_judged_owner(reader, pool).await {
            return Some("its owner is what is judged");
        }
        self.of(pool).controller.excuse(reader, pool, old, faults).await
    }

    /// Anyone can write an owner reference, so the owner must be there.
    async fn has_judged_owner(&self, reader: Reader<'_>, pool: &Pool) -> bool {
        let Some(owner) = pool.controller() else { return false };
        let Some(workload) = self.by_type(owner.get("apiVersion").text(), owner.get("kind").text()) else {
            return false;
        };
        match reader.get(workload.kind(), owner.get("name").text()).await {
            Ok(stored) => stored.is_some_and(|stored| owner.get("uid") == stored.uid()),
            // A right that we lack must not stop its controller.
            Err(_) => true,
        }
    }

    /// A review typed by hand may leave the group out. A version that we do not know reads as the preferred one.
    fn closest(&self, group: &str, version: &str, is_named: impl Fn(&WorkloadKind) -> bool) -> Option<&WorkloadKind> {
        let named = self.iter().filter(|workload| is_named(workload));
        named
            .filter(|workload| group.is_empty() || workload.kind().group() == group)
            .min_by_key(|workload| (workload.kind().group() != group, workload.kind().version() != version))
    }
}
