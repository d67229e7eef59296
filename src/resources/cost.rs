//! What a pod costs, by the rules that ResourceQuota and the scheduler share.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use serde::Deserialize;

use super::{
    claims::{ClaimSource, PodResourceClaim, PodVolume},
    list::ResourceList,
    nodes::{Affinity, NodeFilter},
    quantity::Quantity,
};
use crate::json::Json;

/// The parts of a pod's spec that decide its cost, and the node that bears it.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodResources {
    containers: Option<Vec<Container>>,
    init_containers: Option<Vec<Container>>,
    resources: Option<PodCost>,
    overhead: ResourceList,
    pub node_name: Option<Box<str>>,
    node_selector: Option<BTreeMap<String, String>>,
    affinity: Option<Affinity>,
    volumes: Option<Vec<PodVolume>>,
    resource_claims: Option<Vec<PodResourceClaim>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    resources: Option<PodCost>,
    restart_policy: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ContainerStatus {
    name: String,
    resources: Option<PodCost>,
    allocated_resources: ResourceList,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub(crate) struct PodCost {
    pub requests: ResourceList,
    pub limits: ResourceList,
    /// `None` if it may run anywhere.
    #[serde(skip)]
    pub nodes: Option<Arc<NodeFilter>>,
    /// What they cost depends on the cluster's classes and templates.
    #[serde(skip)]
    pub claims: Box<[ClaimSource]>,
}

impl PodResources {
    /// With the init containers.
    pub fn count_containers(&self) -> usize {
        self.containers.iter().chain(&self.init_containers).map(Vec::len).sum()
    }

    /// For a template, which has no schema. A field that cannot be read does not make the others free.
    pub fn of(spec: Json<'_>) -> Self {
        let resources = |owner: Json<'_>| {
            let [requests, limits] =
                ["requests", "limits"].map(|list| ResourceList::of(owner.get("resources").get(list)));
            Some(PodCost::new(requests, limits))
        };
        let container = |json: Json<'_>| Container {
            name: String::new(),
            resources: resources(json),
            restart_policy: json.get("restartPolicy").as_str().map(String::from),
        };
        Self {
            containers: Some(spec.get("containers").items().map(container).collect()),
            init_containers: Some(spec.get("initContainers").items().map(container).collect()),
            resources: resources(spec),
            overhead: ResourceList::of(spec.get("overhead")),
            node_name: None,
            node_selector: Deserialize::deserialize(spec.get("nodeSelector")).ok().flatten(),
            affinity: Deserialize::deserialize(spec.get("affinity")).ok().flatten(),
            volumes: Some(readable_items(spec.get("volumes"))),
            resource_claims: Some(readable_items(spec.get("resourceClaims"))),
        }
    }

    /// While a container is being resized, it holds the larger of what it has and what it asks for.
    pub fn raise_to_status(&mut self, statuses: &[ContainerStatus], is_infeasible: bool) {
        let containers = self.containers.iter_mut().chain(&mut self.init_containers).flatten();
        let statuses: HashMap<_, _> = statuses.iter().map(|status| (status.name.as_str(), status)).collect();
        for container in containers {
            let Some(status) = statuses.get(container.name.as_str()) else { continue };
            let Some(actual) = &status.resources else { continue };
            let resources = container.resources.get_or_insert_default();
            // The kubelet will never grant it.
            if is_infeasible {
                *resources = PodCost::default();
            }
            resources.raise_to(actual);
            resources.requests.raise_to(&status.allocated_resources);
        }
    }

    /// What the containers come to, without pod-level resources and overhead.
    pub fn of_containers(&self) -> PodCost {
        let requested = |own: &PodCost| {
            let mut requests = own.requests.clone();
            requests.fill(&own.limits);
            requests
        };
        PodCost::new(self.total(requested), self.total(|own| own.limits.clone()))
    }

    pub fn cost(&self) -> PodCost {
        let PodCost { mut requests, mut limits, .. } = self.of_containers();
        if let Some(pod) = &self.resources {
            let own = requests.clone();
            // A cluster that lacks pod-level resources drops them, so they must never lower a request.
            for (name, limit) in pod_level(&pod.limits).iter() {
                limits.set(name, limit);
                // Huge pages cannot be overcommitted, so their request is always the limit.
                if requests.get(name).is_none() || (name.starts_with("hugepages-") && limit > requests.amount(name)) {
                    requests.set(name, limit);
                }
            }
            for (name, request) in pod_level(&pod.requests).iter() {
                requests.set(name, request.max(own.amount(name)));
                // From Kubernetes 1.37, the pod gets a limit of at least its request.
                if let Some(limit) = limits.get(name) {
                    limits.set(name, limit.max(request));
                }
            }
        }

        requests.add(&self.overhead);
        // Overhead does not give a limit to a pod that has none.
        for (name, overhead) in self.overhead.iter() {
            if let Some(limit) = limits.get(name).filter(|limit| !limit.is_zero()) {
                limits.set(name, limit + overhead);
            }
        }
        let nodes = NodeFilter::new(self.node_selector.as_ref(), self.affinity.as_ref()).map(Arc::new);
        let claims = ClaimSource::all(
            self.volumes.as_deref().unwrap_or_default(),
            self.resource_claims.as_deref().unwrap_or_default(),
        );
        PodCost { requests, limits, nodes, claims }
    }

    /// The larger of what runs together in the end, and each init container with the sidecars that
    /// started before it.
    fn total(&self, pick: impl Fn(&PodCost) -> ResourceList) -> ResourceList {
        let amounts =
            |container: &Container| container.resources.as_ref().map(|own| pick(own).ceil_milli()).unwrap_or_default();
        let mut running = BTreeMap::<String, Quantity>::new();
        let mut peak = BTreeMap::<String, Quantity>::new();
        let init =
            self.init_containers.iter().flatten().map(|own| (own, own.restart_policy.as_deref() == Some("Always")));
        let app = self.containers.iter().flatten().map(|own| (own, true));
        for (container, keeps_running) in init.chain(app) {
            for (name, amount) in amounts(container).iter() {
                let together = amount + running.get(name).copied().unwrap_or_default();
                if keeps_running {
                    running.insert(name.to_owned(), together);
                }
                let most = peak.entry(name.to_owned()).or_default();
                *most = together.max(*most);
            }
        }
        peak.into_iter().collect()
    }
}

fn readable_items<'a, T: Deserialize<'a>>(list: Json<'a>) -> Vec<T> {
    list.items().filter_map(|item| T::deserialize(item).ok()).collect()
}

/// Kubernetes takes no other resource at the level of the pod.
fn pod_level(list: &ResourceList) -> ResourceList {
    list.clone()
        .ceil_milli()
        .iter()
        .filter(|(name, _)| matches!(*name, "cpu" | "memory") || name.starts_with("hugepages-"))
        .collect()
}

impl PodCost {
    pub fn new(requests: ResourceList, limits: ResourceList) -> Self {
        Self { requests, limits, ..Self::default() }
    }

    pub fn times(&self, count: u32) -> Self {
        Self::new(self.requests.times(count), self.limits.times(count))
    }

    /// Adds only the amounts.
    pub fn add(&mut self, other: &Self) {
        self.requests.add(&other.requests);
        self.limits.add(&other.limits);
    }

    /// What it has more of than `other`.
    pub fn above(mut self, other: &Self) -> Self {
        self.requests.subtract(&other.requests);
        self.limits.subtract(&other.limits);
        Self::new(self.requests.nonzero(), self.limits.nonzero())
    }

    pub fn raise_to(&mut self, other: &Self) {
        self.requests.raise_to(&other.requests);
        self.limits.raise_to(&other.limits);
    }

    /// Whether `count` such pods take more of anything than `other_count` of `other`.
    pub fn exceeds(&self, count: u32, other: &Self, other_count: u32) -> bool {
        let more = |ours: &ResourceList, theirs: &ResourceList| {
            ours.iter().any(|(name, amount)| amount * count > theirs.amount(name) * other_count)
        };
        count > other_count || more(&self.requests, &other.requests) || more(&self.limits, &other.limits)
    }

    /// The amount that a quota's key stands for: `requests.NAME`, `limits.NAME`, or a bare request.
    pub fn by_quota_key(&self, key: &str) -> Option<Quantity> {
        match key.strip_prefix("limits.") {
            Some(name) => self.limits.get(name),
            None => self.requests.get(key.strip_prefix("requests.").unwrap_or(key)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn cpu(spec: Value) -> String {
        PodResources::deserialize(spec).unwrap().cost().requests.amount("cpu").to_string()
    }

    fn asking(cpu: &str) -> Value {
        json!({"resources": {"requests": {"cpu": cpu}}})
    }

    #[test]
    fn an_init_container_runs_beside_only_the_sidecars_before_it() {
        let mut sidecar = asking("100m");
        sidecar["restartPolicy"] = "Always".into();
        let containers = [asking("100m")];
        assert_eq!(cpu(json!({"initContainers": [sidecar, asking("200m")], "containers": containers})), "300m");
        assert_eq!(cpu(json!({"initContainers": [asking("200m"), sidecar], "containers": containers})), "200m");
    }

    #[test]
    fn a_missing_request_is_its_limit() {
        assert_eq!(cpu(json!({"containers": [{"resources": {"limits": {"cpu": 2}}}]})), "2");
    }

    #[test]
    fn pod_level_resources_override_and_overhead_adds() {
        let spec =
            json!({"containers": [asking("1")], "resources": {"requests": {"cpu": 3}}, "overhead": {"cpu": "250m"}});
        assert_eq!(cpu(spec), "3250m");
    }

    #[test]
    fn pod_level_resources_never_lower_a_request() {
        let own = json!({"resources": {"limits": {"cpu": 8, "a/gpu": 8}}});
        let spec =
            json!({"containers": [own], "resources": {"requests": {"cpu": "1m", "a/gpu": 0}, "limits": {"a/gpu": 0}}});
        let PodCost { requests, limits, .. } = PodResources::deserialize(spec).unwrap().cost();
        assert_eq!([requests.amount("cpu"), requests.amount("a/gpu"), limits.amount("a/gpu")], [8.into(); 3]);
    }
}
