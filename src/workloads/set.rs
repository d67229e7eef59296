//! The workloads that a chain judges.

use super::{scitix, workload::Workload};
use crate::objects::{Pod, Pool};

pub(crate) struct Workloads {
    /// The kind of a pool that does not say what it is.
    fallback: Workload,
}

impl Default for Workloads {
    fn default() -> Self {
        Self { fallback: scitix::sandbox_pool() }
    }
}

impl Workloads {
    pub fn iter(&self) -> impl Iterator<Item = &Workload> {
        std::iter::once(&self.fallback)
    }

    pub fn fallback(&self) -> &Workload {
        &self.fallback
    }

    pub fn of(&self, pool: &Pool) -> &Workload {
        self.iter().find(|workload| workload.kind() == pool.kind()).unwrap_or(&self.fallback)
    }

    /// A review typed by hand may leave the group out.
    pub fn by_resource(&self, group: &str, plural: &str) -> Option<&Workload> {
        self.in_group(group).find(|workload| workload.kind().plural == plural)
    }

    pub fn by_kind(&self, group: &str, kind: &str) -> Option<&Workload> {
        self.in_group(group).find(|workload| workload.kind().name == kind)
    }

    /// The kind and the name of the pool that a pod says it belongs to.
    pub fn pool_of<'p>(&self, pod: &'p Pod) -> Option<(&Workload, &'p str)> {
        self.iter().find_map(|workload| Some((workload, pod.label(workload.pool_label?)?)))
    }

    fn in_group<'s>(&'s self, group: &str) -> impl Iterator<Item = &'s Workload> {
        self.iter().filter(move |workload| group.is_empty() || workload.kind().group() == group)
    }
}
