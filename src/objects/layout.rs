//! What paths can say of a kind of workload: where its template is, and how many pods it asks for.

use std::sync::{Arc, LazyLock};

use super::kind::Kind;
use crate::json::{Json, Path};

#[derive(Debug)]
pub(crate) struct Layout {
    pub kind: Kind,
    pub template: Path,
    pub count: Count,
    pub membership: Membership,
}

#[derive(Debug)]
pub(crate) struct Count {
    pub path: Option<Path>,
    /// For an object that gives none, or a kind that has no `path`.
    pub default: u32,
    /// What the rest of the object allows, such as 0 while it is suspended.
    pub most: fn(Json<'_>) -> u32,
}

/// How a pod shows which object it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Membership {
    PoolLabel,
    WarmPoolLabel,
    /// The object is its controller, or that of its ReplicaSet.
    Owner,
}

/// That of a `Pool` which a plugin's author makes from JSON.
pub(crate) static SANDBOX_POOL: LazyLock<Arc<Layout>> = LazyLock::new(|| {
    let count = Count { default: 0, ..Count::at("spec.replicas") };
    Arc::new(Layout { membership: Membership::PoolLabel, ..Layout::new(Kind::POOL, "spec.template", count) })
});

impl Layout {
    pub fn new(kind: Kind, template: impl Into<Path>, count: Count) -> Self {
        Self { kind, template: template.into(), count, membership: Membership::Owner }
    }
}

impl Count {
    pub fn fixed(count: u32) -> Self {
        Self { path: None, default: count, most: |_| u32::MAX }
    }

    pub fn at(path: impl Into<Path>) -> Self {
        Self { path: Some(path.into()), ..Self::fixed(1) }
    }

    pub fn of(&self, object: Json<'_>) -> u32 {
        let given = self.path.as_ref().map_or(Json::NULL, |path| object.at(path));
        let asked = if given.is_null() { self.default } else { given.as_count() };
        asked.min((self.most)(object))
    }
}
