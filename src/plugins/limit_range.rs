//! `limit-range`: refuses a workload whose pod the namespace's LimitRanges would refuse.
//!
//! The rules are those of the API server's LimitRanger. The engine has given the pod their defaults already.

use async_trait::async_trait;
use serde::Deserialize;

use crate::{
    framework::{Context, Error, Handle, Hook, Hooks, Plugin, Violation},
    json::Json,
    objects::{Container, ContainerKind, Kind, Pod, Pool},
    resources::{PodCost, PodResources, Quantity, ResourceList, can_overcommit},
};

pub(crate) struct LimitRange {
    /// In a cluster, the API server holds a real pod to them itself.
    takes_real_pods: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Range {
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    limits: Option<Vec<Item>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Item {
    r#type: String,
    min: ResourceList,
    max: ResourceList,
    default: ResourceList,
    max_limit_request_ratio: ResourceList,
}

/// One amount that breaks one rule.
struct Fault<'a> {
    check: &'static str,
    list: &'static str,
    resource: &'a str,
    message: String,
}

impl LimitRange {
    pub fn new(handle: &Handle) -> Self {
        Self { takes_real_pods: handle.cache().is_offline() }
    }
}

impl Item {
    fn faults(&self, cost: &PodCost) -> Vec<Fault<'_>> {
        let mut faults = Vec::new();
        let mut report = |check, list, resource, message| faults.push(Fault { check, list, resource, message });
        for (resource, min) in self.min.iter() {
            let min = min.ceil_milli();
            match (cost.requests.get(resource), cost.limits.get(resource)) {
                (None, _) => report("min", "requests", resource, format!("must be set to at least {min}")),
                (Some(request), _) if request < min => {
                    report("min", "requests", resource, format!("must be at least {min}, not {request}"));
                }
                (_, Some(limit)) if limit < min => {
                    report("min", "limits", resource, format!("must be at least {min}, not {limit}"));
                }
                _ => {}
            }
        }
        for (resource, max) in self.max.iter() {
            let max = max.ceil_milli();
            match (cost.requests.get(resource), cost.limits.get(resource)) {
                (_, None) => report("max", "limits", resource, format!("must be set to at most {max}")),
                (_, Some(limit)) if limit > max => {
                    report("max", "limits", resource, format!("must be at most {max}, not {limit}"));
                }
                (Some(request), _) if request > max => {
                    report("max", "requests", resource, format!("must be at most {max}, not {request}"));
                }
                _ => {}
            }
        }
        for (resource, ratio) in self.max_limit_request_ratio.iter() {
            let request = cost.requests.amount(resource);
            let limit = cost.limits.amount(resource);
            let times = ratio.thousandths() / 1000.0;
            let unset = || format!("must be more than 0, as the limit may be at most {times} times the request");
            if request.is_zero() {
                report("ratio", "requests", resource, unset());
            } else if limit.is_zero() {
                report("ratio", "limits", resource, unset());
            } else if is_above_ratio(limit, request, ratio) {
                let message = format!("must be at most {times} times the request of {request}, not {limit}");
                report("ratio", "limits", resource, message);
            }
        }
        faults
    }

    /// A default limit is given whatever the request is, and then the pod is invalid.
    fn faults_of_defaults(&self, cost: &PodCost) -> Vec<Fault<'_>> {
        let defaults = self.default.iter().chain(self.max.iter().filter(|(name, _)| self.default.get(name).is_none()));
        let mut faults = Vec::new();
        for (resource, default) in defaults {
            let limit = default.ceil_milli();
            let request = cost.requests.amount(resource);
            let is_above_max = self.max.get(resource).is_some_and(|max| request > max.ceil_milli());
            let is_invalid = request > limit || (request != limit && !can_overcommit(resource));
            if cost.limits.get(resource) == Some(limit) && is_invalid && !is_above_max {
                let message = format!("{request} needs a limit of its own, as the default one is {limit}");
                faults.push(Fault { check: "default", list: "requests", resource, message });
            }
        }
        faults
    }
}

/// In floating point, as the API server does it. So 1100m is more than 1.1 times 1 for both.
fn is_above_ratio(limit: Quantity, request: Quantity, ratio: Quantity) -> bool {
    limit.thousandths() / request.thousandths() * 1000.0 > ratio.thousandths()
}

fn cost_of(resources: Json<'_>) -> PodCost {
    let [requests, limits] = ["requests", "limits"].map(|list| ResourceList::of(resources.get(list)).ceil_milli());
    PodCost::new(requests, limits)
}

/// Without overhead, and with pod-level CPU and memory in the place of the containers' total.
fn cost_of_pod(pod: &Pod) -> PodCost {
    let mut total = PodResources::of(pod.spec_view()).of_containers();
    let own = cost_of(pod.spec_view().get("resources"));
    for (total, own) in [(&mut total.requests, &own.requests), (&mut total.limits, &own.limits)] {
        for (name, amount) in own.iter().filter(|(name, _)| matches!(*name, "cpu" | "memory")) {
            total.set(name, amount);
        }
    }
    total
}

fn check_container(item: &Item, title: &str, container: Container<'_>) -> Vec<Violation> {
    let cost = cost_of(container.view().get("resources"));
    let violation = |Fault { check, list, resource, message }: Fault<'_>| {
        let path = container.path().key("resources").key(list).key(resource.to_owned());
        Violation::new(check, path, format!("{message}, by {title}"))
    };
    item.faults(&cost).into_iter().chain(item.faults_of_defaults(&cost)).map(violation).collect()
}

fn check_pod(item: &Item, title: &str, pod: &Pod) -> Vec<Violation> {
    let violation = |Fault { check, list, resource, message }: Fault<'_>| {
        Violation::of_whole(check, format!("the pod's total of {list}.{resource} {message}, by {title}"))
    };
    item.faults(&cost_of_pod(pod)).into_iter().map(violation).collect()
}

#[async_trait]
impl Plugin for LimitRange {
    fn name(&self) -> &'static str {
        "limit-range"
    }

    fn hooks(&self) -> Hooks {
        if self.takes_real_pods { Hooks::validate(&[Hook::CreatePod]) } else { Hooks::planned_pods() }
    }

    fn checks(&self) -> Vec<&'static str> {
        vec!["min", "max", "ratio", "default"]
    }

    async fn pre_create_pod(&self, cx: &mut Context<'_>, pod: &mut Pod, _: Option<&Pool>) -> Result<(), Error> {
        // A tenant may write any number of ranges, and each can fault each container.
        const ENOUGH: usize = 1000;
        let mut violations = Vec::new();
        for stored in cx.handle().cache().list(Kind::LIMIT_RANGE, Some(cx.namespace())) {
            let title = format!("LimitRange {}", stored.name());
            let range = stored
                .decode::<Range>()
                .map_err(|fault| Error::internal(format!("{title} cannot be read: {fault}")))?;
            for item in range.spec.limits.iter().flatten() {
                if item.r#type == "Pod" {
                    violations.extend(check_pod(item, &title, pod));
                } else if item.r#type == "Container" {
                    for container in pod.containers().filter(|own| own.kind() != ContainerKind::Ephemeral) {
                        if violations.len() < ENOUGH {
                            violations.extend(check_container(item, &title, container));
                        }
                    }
                }
            }
        }
        Error::violations(violations)
    }
}
