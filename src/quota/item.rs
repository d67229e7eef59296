//! What a quota needs to know of a workload that is no SandboxPool.

use std::{borrow::Cow, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    objects::{Kind, Layout, Pool, Role, Surge, group_of, is_dns_name, name_hash, selector::Selector},
    resources::{PodCost, ResourceList},
};

/// The key of a quota that each pod adds one to.
pub(super) const REPLICAS: &str = "replicas";
pub(super) const POOLS: &str = "pools";

/// Such as `team-a/Deployment.apps/web`. Two objects can have it, but only one after the other.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, Serialize)]
pub(crate) struct Id(Arc<str>);

impl Id {
    pub fn new(namespace: &str, kind: Kind, name: &str) -> Self {
        Self::of_parts(namespace, kind.name, kind.group(), name)
    }

    fn of_parts(namespace: &str, kind: &str, group: &str, name: &str) -> Self {
        Self(format!("{namespace}/{kind}.{group}/{name}").into())
    }

    pub fn namespace(&self) -> &str {
        self.part(0)
    }

    /// As [`kind_key`] gives it.
    pub fn kind_key(&self) -> &str {
        self.part(1)
    }

    pub fn kind_name(&self) -> &str {
        self.kind_key().split('.').next().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.part(2)
    }

    fn part(&self, index: usize) -> &str {
        self.0.splitn(3, '/').nth(index).unwrap_or_default()
    }
}

/// Such as `Deployment.apps`, for every version of it.
pub(super) fn kind_key(kind: Kind) -> String {
    format!("{}.{}", kind.name, kind.group())
}

/// What one version of an object asks for. A reservation holds one too.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Demand {
    pub replicas: u32,
    /// The price of a replica, as [`rates`] gives it. A template that it refers to may raise it.
    pub each: ResourceList,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_pool: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    /// The name of the kind whose objects it pays for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owns: Option<Cow<'static, str>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<Id>,
    #[serde(skip_serializing_if = "Surge::is_none")]
    pub surge: Surge,
    /// A hash of the template, which is the same for a Deployment and its newest ReplicaSet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<Box<str>>,
}

/// What an object says of its controller. Anyone can write that.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Owner {
    pub id: Id,
    pub uid: Box<str>,
}

#[derive(Clone, Debug)]
pub(crate) struct Item {
    pub id: Id,
    pub layout: Arc<Layout>,
    pub uid: Box<str>,
    pub version: u64,
    /// A line of `key=value` for each, which takes a third of the memory of a map.
    pub labels: Box<str>,
    pub demand: Demand,
    pub expires_at: Option<Timestamp>,
    /// If not, its price may be too low.
    pub is_exact: bool,
    /// Whether it is a claim that has had its child.
    pub is_bound: bool,
}

impl Item {
    pub fn of(pool: &Pool, namespace: &str, price: &PodCost) -> Self {
        let layout = pool.layout();
        let references = (layout.references)(pool.view()).into_iter().filter(|(_, name)| is_dns_name(name));
        let mut demand = Demand {
            replicas: pool.replicas(),
            each: rates(price),
            is_pool: layout.is_pool,
            owns: layout.role.child().map(|child| child.name.into()),
            references: references.map(|(kind, name)| Id::new(namespace, kind, name)).collect(),
            ..Demand::default()
        };
        match layout.role {
            Role::Child => {
                demand.owner = owner(pool, namespace);
                // Or else each old revision would be a pool while its Deployment is being deleted.
                demand.is_pool &= demand.replicas > 0;
            }
            Role::Owner { surge, .. } => demand.surge = surge(pool.view()),
            _ => {}
        }
        // The template of a custom resource lacks the defaults that its ReplicaSet gets, so they never match.
        if layout.is_pool && layout.kind.group() == "apps" {
            demand.revision = Some(revision(pool).into());
        }
        // Its controller makes nothing more, and what it has made counts by itself.
        if demand.owns.is_some() && !pool.meta("deletionTimestamp").is_empty() {
            demand = Demand { each: demand.each, references: demand.references, ..Demand::default() };
        }
        let labels = pool.metadata().get("labels").entries();
        Self {
            id: Id::new(namespace, layout.kind, pool.meta("name")),
            layout: layout.clone(),
            uid: pool.meta("uid").into(),
            version: pool.meta("resourceVersion").parse().unwrap_or(0),
            labels: labels.map(|(key, value)| format!("{key}={}\n", value.text())).collect(),
            demand,
            expires_at: layout.count.expires_at(pool.view()),
            is_exact: true,
            is_bound: false,
        }
    }

    /// What it asks for once it is stored. A DaemonSet or a CronJob counts only by what it has made.
    pub fn replicas_at(&self, now: Timestamp) -> u32 {
        let has_expired = self.expires_at.is_some_and(|time| time <= now);
        if has_expired || self.is_bound || matches!(self.layout.role, Role::Daemon | Role::Schedule { .. }) {
            return 0;
        }
        self.demand.replicas
    }

    pub fn matches(&self, selector: &Selector) -> bool {
        selector.matches_by(|key| self.labels.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('=')))
    }

    /// Whether it could cost some quota more than `old` does.
    pub fn may_cost_more_than(&self, old: &Self) -> bool {
        let is_dearer = self.demand.each.iter().any(|(key, amount)| amount > old.demand.each.amount(key));
        is_dearer
            || self.demand.replicas > old.demand.replicas
            || self.demand.owner != old.demand.owner
            || self.demand.references != old.demand.references
            || self.labels != old.labels
    }
}

/// What one pod adds under each key of a quota, with the keys as [`rate_key`] gives them.
pub(super) fn rates(price: &PodCost) -> ResourceList {
    let requests = price.requests.iter().map(|(name, amount)| (format!("requests.{name}"), amount.storable()));
    let limits = price.limits.iter().map(|(name, amount)| (format!("limits.{name}"), amount.storable()));
    requests.chain(limits).chain([(REPLICAS.to_owned(), 1.into())]).collect()
}

pub(super) fn rate_key(key: &str) -> &str {
    match key {
        "cpu" => "requests.cpu",
        "memory" => "requests.memory",
        "ephemeral-storage" => "requests.ephemeral-storage",
        key => key,
    }
}

fn owner(pool: &Pool, namespace: &str) -> Option<Owner> {
    // No real owner has a longer one, and a forged one must not fill the ledger.
    const LONGEST: usize = 253;
    let reference = pool.controller()?;
    let fields = ["apiVersion", "kind", "name", "uid"].map(|field| reference.get(field).text());
    if fields.iter().any(|field| field.len() > LONGEST) {
        return None;
    }
    let [api_version, kind, name, uid] = fields;
    Some(Owner { id: Id::of_parts(namespace, kind, group_of(api_version), name), uid: uid.into() })
}

fn revision(pool: &Pool) -> String {
    let template = pool.template_view();
    let metadata = template.get("metadata");
    let labels: Vec<_> = metadata.get("labels").entries().filter(|(key, _)| *key != "pod-template-hash").collect();
    let parts = (labels, metadata.get("annotations"), template.get("spec"));
    name_hash(&serde_json::to_string(&parts).unwrap_or_default())
}
