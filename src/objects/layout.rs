//! What paths can say of a kind of workload: where its template is, how many pods it asks for, and through what.

use std::sync::{Arc, LazyLock};

use k8s_openapi::jiff::Timestamp;

use super::{
    kind::Kind,
    pod_set::{Rules, SetLayout, SetPlace},
    role::Role,
    selector::Selector,
};
use crate::json::{Json, Path};

#[derive(Debug)]
pub(crate) struct Layout {
    pub family: &'static str,
    pub kind: Kind,
    /// For a kind with several, the field that leads to the first.
    pub template: Path,
    /// Empty for a kind whose replica is one pod from `template`.
    pub sets: Vec<SetLayout>,
    pub rules: Option<Box<dyn Rules>>,
    pub count: Count,
    /// Whether another workload may own it, and book its pods.
    pub is_ownable: bool,
    pub membership: Membership,
    pub role: Role,
    /// The kinds and names of the objects that it may take its template from.
    pub references: fn(Json<'_>) -> Vec<(Kind, &str)>,
    /// The labels of the orphans that its controller adopts.
    pub adopts: fn(Json<'_>) -> Option<Selector>,
    /// Of so many replicas, how many a rollout keeps available.
    pub min_available: fn(Json<'_>, u32) -> u32,
    /// Whether a quota counts it under `pools`.
    pub is_pool: bool,
    /// Whether a quota of the family `kubernetes` counts it too, as it does the pods of kinds that no family knows.
    pub counts_as_kubernetes: bool,
    /// Whether every plugin's pool hooks take it. If not, only those do that are for any workload.
    pub is_for_every_plugin: bool,
    /// Whether plugins may edit its template. In most kinds, a GitOps tool would see that as drift.
    pub takes_template_edits: bool,
}

#[derive(Debug)]
pub(crate) struct Count {
    pub path: Option<Path>,
    /// For an object that gives none, or a kind that has no `path`.
    pub default: u32,
    /// What the rest of the object allows, such as 0 while it is suspended.
    pub most: fn(Json<'_>) -> u32,
    /// For an object that is suspended, what it will ask for.
    pub when_resumed: fn(Json<'_>) -> Option<u32>,
    /// A field that has to stay equal to the count, if an update changes both.
    pub twin: Option<Path>,
    /// Where it gives the least that its count may be.
    pub floor: Option<Path>,
    /// Where it gives a time after which it has no pods.
    pub expiry: Option<Path>,
}

/// How a pod shows which object it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Membership {
    PoolLabel,
    WarmPoolLabel,
    /// The object is its controller, or that of its ReplicaSet.
    Owner,
}

/// The family of SandboxPools.
pub(crate) const SCITIX: &str = "scitix";

/// The family of Kubernetes' own kinds, and of the pods that no workload owns.
pub(crate) const KUBERNETES: &str = "kubernetes";

/// That of a `Pool` which a plugin's author makes from JSON.
pub(crate) static SANDBOX_POOL: LazyLock<Arc<Layout>> = LazyLock::new(|| {
    let count = Count { default: 0, ..Count::at("spec.replicas") };
    Arc::new(Layout {
        membership: Membership::PoolLabel,
        is_for_every_plugin: true,
        takes_template_edits: true,
        ..Layout::new(SCITIX, Kind::POOL, "spec.template", count)
    })
});

impl Layout {
    pub fn new(family: &'static str, kind: Kind, template: impl Into<Path>, count: Count) -> Self {
        Self {
            family,
            kind,
            template: template.into(),
            sets: Vec::new(),
            rules: None,
            is_ownable: false,
            is_pool: count.path.is_some(),
            count,
            membership: Membership::Owner,
            role: Role::Pods,
            references: |_| Vec::new(),
            adopts: |object| Some(Selector::widest(object.get("spec").get("selector"))),
            min_available: |_, _| 0,
            counts_as_kubernetes: false,
            is_for_every_plugin: false,
            takes_template_edits: false,
        }
    }

    /// Where `object` has its templates. This evaluates no expression.
    pub fn places(&self, object: Json<'_>) -> Vec<SetPlace> {
        if self.sets.is_empty() {
            return vec![SetPlace { layout: 0, entry: Path::default(), template: self.template.clone() }];
        }
        SetLayout::places(&self.sets, object)
    }

    pub fn may_have_owner(&self) -> bool {
        self.is_ownable || matches!(self.role, Role::Child)
    }
}

impl Count {
    pub fn fixed(count: u32) -> Self {
        Self {
            path: None,
            default: count,
            most: |_| u32::MAX,
            when_resumed: |_| None,
            twin: None,
            floor: None,
            expiry: None,
        }
    }

    pub fn at(path: impl Into<Path>) -> Self {
        Self { path: Some(path.into()), ..Self::fixed(1) }
    }

    pub fn of(&self, object: Json<'_>) -> u32 {
        if self.expires_at(object).is_some_and(|time| time <= Timestamp::now()) {
            return 0;
        }
        let given = self.path.as_ref().map_or(Json::NULL, |path| object.at(path));
        let asked = if given.is_null() { self.default } else { given.as_count() };
        asked.min((self.most)(object))
    }

    pub fn expires_at(&self, object: Json<'_>) -> Option<Timestamp> {
        object.at(self.expiry.as_ref()?).as_str()?.parse().ok()
    }
}
