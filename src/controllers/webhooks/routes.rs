//! Which requests the API server is to send to the plugin chain. It sends none that no hook is for.

use std::sync::Arc;

use k8s_openapi::api::admissionregistration::v1::{MatchCondition, RuleWithOperations};

use super::routine;
use crate::{
    engine::{Chain, FIT_ANNOTATION},
    framework::{Hook, Hooks, Phase},
    objects::{
        ENFORCE_LABEL, Enforcement, Kind, POOL_LABEL, Role,
        selector::{Operator, Selector},
    },
    quota::{NamespaceTerms, PodClaim, Traffic},
    workloads::{Family, Scope, WorkloadKind},
};

/// What one webhook entry takes.
#[derive(Clone, Default)]
pub(super) struct Route {
    pub name: String,
    pub rules: Vec<RuleWithOperations>,
    pub namespaces: Selector,
    pub objects: Selector,
    pub conditions: Vec<MatchCondition>,
    /// An expression for those of its updates that are routine.
    routine: Option<String>,
    /// Whether a SandboxQuota may be charged for it.
    pub is_counted: bool,
    /// Whether its requests pass while no replica answers, whatever the config's failure policy.
    pub fails_open: bool,
    pub purpose: Purpose,
}

/// Why requests are sent.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Purpose {
    #[default]
    Chain,
    /// For a quota's sake alone.
    Quota,
    /// To be given a user.
    User,
}

/// `quota_terms` select the namespaces of quotas.
pub(super) fn all(phase: Phase, chain: &Chain, quota_terms: &NamespaceTerms) -> Vec<Route> {
    let mut of_workloads = Vec::from_iter(pools(phase, chain));
    // The API server compiles the conditions of each webhook, so the catalogue's families share one where they can.
    let (shared, apart): (Vec<_>, Vec<_>) =
        chain.workloads.families().partition(|family| family.is_from_catalogue && family.scope == Scope::Enforced);
    for family in apart {
        of_workloads.extend(other_kinds(phase, chain, family.name, &[family]));
    }
    if !shared.is_empty() {
        of_workloads.extend(other_kinds(phase, chain, "built-in.catalogue", &shared));
    }
    let mut routes = Vec::new();
    for (group, hook) in [(of_workloads, Hook::UpdatePool), (pods(phase, chain), Hook::UpdatePod)] {
        let is_hooked = chain.entries.iter().any(|entry| !entry.is_built_in && entry.hooks.has(phase, hook));
        routes.extend(group.into_iter().flat_map(|route| route.split_off_routine(is_hooked)));
    }
    routes.extend(pool_label(phase, chain));
    for (traffic, index, term) in quota_terms.iter() {
        let own = match traffic {
            Traffic::Pods => for_quota(phase, chain, index, term),
            Traffic::Volumes | Traffic::Devices if phase == Phase::Mutate => continue,
            Traffic::Users | Traffic::GlobalUsers if phase == Phase::Validate => continue,
            Traffic::Users => vec![users(chain, index, term)],
            Traffic::GlobalUsers => global_users(chain, term),
            Traffic::Volumes => vec![claims(Kind::VOLUME_CLAIM, index, term)],
            Traffic::Devices => vec![claims(Kind::DEVICE_CLAIM, index, term)],
        };
        routes.extend(own.into_iter().flat_map(|route| route.split_off_routine(false)));
    }
    routes.retain(|route| !route.rules.is_empty());
    // A workload is cut to what fits its user, so it must have one by then.
    routes.sort_by_key(|route| route.purpose != Purpose::User);
    if phase == Phase::Validate && !routes.is_empty() {
        routes.push(enforce_label());
    }
    if phase == Phase::Mutate && chain.hooks.has(phase, Hook::WriteObject) {
        routes.push(quota_keys());
    }
    routes
}

impl Route {
    /// Routine updates are sent only if a plugin that is not ours has a hook for them, and then fail open.
    fn split_off_routine(mut self, is_hooked: bool) -> Vec<Self> {
        let is_update = |rule: &RuleWithOperations| rule.operations.iter().flatten().any(|own| own == "UPDATE");
        let Some(routine) = self.routine.take().filter(|_| self.rules.iter().any(is_update)) else { return vec![self] };
        let mut open = self.clone();
        self.conditions.push(condition("not-routine", format!("!({routine})")));
        if !is_hooked {
            return vec![self];
        }
        open.name = format!("routine.{}", open.name);
        open.rules.retain(is_update);
        open.conditions.push(condition("routine", routine));
        open.fails_open = true;
        vec![self, open]
    }
}

fn condition(name: &str, expression: String) -> MatchCondition {
    MatchCondition { name: name.into(), expression }
}

fn scitix(chain: &Chain) -> Option<&Family> {
    chain.workloads.families().find(|family| family.pod_label == Some(POOL_LABEL))
}

/// Whether a template goes through any pod hook.
fn judges_templates(chain: &Chain) -> bool {
    chain.has_hook(Hook::CreatePod) || chain.hooks.takes_planned_pods()
}

fn labelled(operator: Operator, values: &[Enforcement]) -> Selector {
    Selector::default().and(ENFORCE_LABEL, operator, &values.iter().map(|own| own.value()).collect::<Vec<_>>())
}

fn namespaces(family: &Family) -> Selector {
    if family.scope == Scope::All { Selector::default() } else { labelled(Operator::In, &Enforcement::ALL) }
}

/// A namespace whose label has a value that means nothing, so that whoever sets it is told.
fn enforce_label() -> Route {
    Route {
        name: "enforce-label".into(),
        rules: ["CREATE", "UPDATE"]
            .map(|operation| rule(Kind::NAMESPACE, "Cluster", operation, &["namespaces"]))
            .into(),
        namespaces: labelled(Operator::NotIn, &Enforcement::ALL).and(ENFORCE_LABEL, Operator::Exists, &[]),
        fails_open: true,
        ..Route::default()
    }
}

/// An admin must be able to edit a quota while no replica answers.
fn quota_keys() -> Route {
    Route {
        name: "quota-keys".into(),
        rules: ["CREATE", "UPDATE"]
            .map(|operation| rule(Kind::QUOTA, "Cluster", operation, &[Kind::QUOTA.plural]))
            .into(),
        fails_open: true,
        ..Route::default()
    }
}

fn pools(phase: Phase, chain: &Chain) -> Option<Route> {
    let sees = |hook| match phase {
        // `fit` lowers replicas here, whichever phase finds the shortage.
        Phase::Mutate => chain.has_hook(hook) || chain.prices_by_dry_run(),
        Phase::Validate => chain.hooks.has(phase, hook) || judges_templates(chain),
    };
    let operations = [sees(Hook::CreatePool), sees(Hook::UpdatePool), chain.hooks.has(phase, Hook::DeletePool)];
    Some(Route {
        name: "pools".into(),
        rules: workload_rules(chain.workloads.fallback(), operations),
        namespaces: namespaces(scitix(chain)?),
        routine: Some(routine::of_workloads(&[chain.workloads.fallback()])),
        is_counted: true,
        ..Route::default()
    })
}

/// Even with no hook on updates, a pod must not drop its pool label and leave the scope.
fn guards_label(phase: Phase, chain: &Chain) -> bool {
    let judges_pods = chain.has_hook(Hook::CreatePod) || chain.has_hook(Hook::UpdatePod);
    phase == Phase::Validate && judges_pods && scitix(chain).is_some()
}

/// Every pod of a labelled namespace, and elsewhere those that a label ties to a family with the scope `all`.
fn pods(phase: Phase, chain: &Chain) -> Vec<Route> {
    let mut rules = Vec::new();
    if chain.hooks.has(phase, Hook::CreatePod) {
        rules.push(pod_rule("CREATE", &["pods"]));
    }
    if chain.hooks.has(phase, Hook::UpdatePod) {
        rules.push(pod_rule("UPDATE", &["pods", "pods/ephemeralcontainers", "pods/resize"]));
    } else if guards_label(phase, chain) {
        rules.push(pod_rule("UPDATE", &["pods"]));
    }

    let pods = Route { rules, routine: Some(routine::of_pods()), is_counted: true, ..Route::default() };
    let mut routes = Vec::new();
    // A pod with two of the labels is sent once.
    let mut not_sent_yet = Selector::default();
    for family in chain.workloads.families().filter(|family| family.scope == Scope::All) {
        let Some(label) = family.pod_label else { continue };
        routes.push(Route {
            name: if label == POOL_LABEL { "pool-pods".into() } else { format!("{}.pods", family.name) },
            namespaces: labelled(Operator::NotIn, &[Enforcement::Enforce]),
            objects: not_sent_yet.clone().and(label, Operator::Exists, &[]),
            ..pods.clone()
        });
        not_sent_yet = not_sent_yet.and(label, Operator::DoesNotExist, &[]);
    }
    routes.push(Route {
        name: "warned-pods".into(),
        namespaces: labelled(Operator::In, &[Enforcement::Warn]),
        objects: not_sent_yet,
        is_counted: false,
        fails_open: true,
        ..pods.clone()
    });
    let enforced = labelled(Operator::In, &[Enforcement::Enforce]);
    routes.push(Route { name: "namespace-pods".into(), namespaces: enforced, ..pods });
    routes
}

/// A write of the status can change labels too. The kubelet's own never wait for us.
fn pool_label(phase: Phase, chain: &Chain) -> Option<Route> {
    if !guards_label(phase, chain) {
        return None;
    }
    let label = |of| format!("{of}.metadata.?labels[?'{POOL_LABEL}']");
    let expression = format!("{} != {}", label("object"), label("oldObject"));
    Some(Route {
        name: "pool-label".into(),
        rules: vec![pod_rule("UPDATE", &["pods/status"])],
        namespaces: namespaces(scitix(chain)?),
        objects: Selector::default().and(POOL_LABEL, Operator::Exists, &[]),
        conditions: vec![condition("label-changes", expression)],
        ..Route::default()
    })
}

/// The kinds of some families that have one scope, but for SandboxPool.
fn other_kinds(phase: Phase, chain: &Chain, name: &str, families: &[&Family]) -> [Route; 2] {
    let family = families[0];
    let declared = chain.entries.iter().filter(|entry| entry.hooks.takes_any_workload());
    let hooks = declared.fold(Hooks::default(), |all, entry| all | entry.hooks);
    let mut operations = [Hook::CreatePool, Hook::UpdatePool, Hook::DeletePool].map(|hook| hooks.has(phase, hook));
    let all = families.iter().flat_map(|family| &family.workloads).map(Arc::as_ref);
    let mut workloads: Vec<_> = all.filter(|workload| workload.kind() != Kind::POOL).collect();
    let mut conditions = Vec::new();
    if phase == Phase::Validate {
        // The members of a SandboxEnv go through every pool hook.
        let has_members = family.pod_label == Some(POOL_LABEL)
            && (chain.has_hook(Hook::CreatePool) || chain.has_hook(Hook::UpdatePool));
        if has_members || judges_templates(chain) {
            operations[..2].fill(true);
        }
    } else if chain.prices_by_dry_run() {
        operations[..2].fill(true);
    } else if operations == [false; 3]
        && chain.entries.iter().any(|entry| families.iter().any(|own| entry.enforces(own)))
    {
        operations[..2].fill(true);
        workloads.retain(|workload| workload.layout.count.path.is_some());
        conditions.push(may_ask_to_fit());
    }

    let rules = |is_namespaced| {
        let workloads = workloads.iter().filter(|workload| workload.is_namespaced == is_namespaced);
        workloads.flat_map(|workload| workload_rules(workload, operations)).collect()
    };
    [
        Route {
            name: format!("{name}.workloads"),
            rules: rules(true),
            namespaces: namespaces(family),
            conditions,
            routine: Some(routine::of_workloads(&workloads)),
            is_counted: true,
            ..Route::default()
        },
        Route { name: format!("{name}.templates"), rules: rules(false), fails_open: true, ..Route::default() },
    ]
}

fn may_ask_to_fit() -> MatchCondition {
    let expression =
        format!("request.kind.kind == 'Scale' || object.metadata.?annotations[?'{FIT_ANNOTATION}'].hasValue()");
    condition("may-ask-to-fit", expression)
}

/// What no other route sends from the namespaces of `term`, or sends only to fail open.
fn for_quota(phase: Phase, chain: &Chain, index: usize, term: &Selector) -> Vec<Route> {
    let without = |labels: &[Enforcement]| {
        term.clone().and(ENFORCE_LABEL, Operator::NotIn, &labels.iter().map(|own| own.value()).collect::<Vec<_>>())
    };
    let route = Route { is_counted: true, purpose: Purpose::Quota, ..Route::default() };
    let families = chain.workloads.families().filter(|family| family.scope == Scope::Enforced);
    let is_booked =
        |workload: &&WorkloadKind| workload.is_namespaced && !matches!(workload.layout.role, Role::Blueprint);
    let mut kinds: Vec<_> = families.flat_map(|family| &family.workloads).map(Arc::as_ref).filter(is_booked).collect();
    kinds.retain(|workload| phase == Phase::Validate || workload.layout.count.path.is_some());
    let workloads = Route {
        name: format!("workloads.quota-{index}"),
        rules: kinds.iter().flat_map(|workload| workload_rules(workload, [true, true, false])).collect(),
        namespaces: without(&Enforcement::ALL),
        routine: Some(routine::of_workloads(&kinds)),
        ..route.clone()
    };
    if phase == Phase::Mutate {
        return vec![Route { conditions: vec![may_ask_to_fit()], ..workloads }];
    }
    let global = chain.workloads.families().filter(|family| family.scope == Scope::All);
    let unlabelled = |objects: Selector, label| objects.and(label, Operator::DoesNotExist, &[]);
    let pods = Route {
        name: format!("pods.quota-{index}"),
        rules: vec![pod_rule("CREATE", &["pods"]), pod_rule("UPDATE", &["pods", "pods/resize"])],
        namespaces: without(&[Enforcement::Enforce]),
        objects: global.filter_map(|family| family.pod_label).fold(Selector::default(), unlabelled),
        routine: Some(routine::of_pods()),
        ..route
    };
    vec![workloads, pods]
}

fn claims(kind: Kind, index: usize, term: &Selector) -> Route {
    Route {
        name: format!("{}.quota-{index}", kind.plural),
        rules: ["CREATE", "UPDATE"].map(|operation| rule(kind, "Namespaced", operation, &[kind.plural])).into(),
        namespaces: term.clone(),
        routine: Some(routine::of_claims(&PodClaim::ANNOTATIONS)),
        is_counted: true,
        purpose: Purpose::Quota,
        ..Route::default()
    }
}

fn users(chain: &Chain, index: usize, term: &Selector) -> Route {
    let families = chain.workloads.families().filter(|family| family.scope != Scope::None);
    let kinds = kinds_with_users(families).chain([Kind::POD]).chain(PodClaim::KINDS);
    to_be_given_users(format!("users.quota-{index}"), term, kinds)
}

fn global_users(chain: &Chain, term: &Selector) -> Vec<Route> {
    let global = || chain.workloads.families().filter(|family| family.scope == Scope::All);
    let pods = global().filter_map(|family| {
        let objects = Selector::default().and(family.pod_label?, Operator::Exists, &[]);
        Some(Route { objects, ..to_be_given_users(format!("{}.pod-users", family.name), term, [Kind::POD]) })
    });
    pods.chain([to_be_given_users("users".into(), term, kinds_with_users(global()))]).collect()
}

fn kinds_with_users<'a>(families: impl Iterator<Item = &'a Family>) -> impl Iterator<Item = Kind> {
    let workloads = families.flat_map(|family| &family.workloads);
    workloads.filter(|own| own.is_namespaced && !matches!(own.layout.role, Role::Template)).map(|own| own.kind())
}

fn to_be_given_users(name: String, term: &Selector, kinds: impl IntoIterator<Item = Kind>) -> Route {
    let rules = |kind: Kind| ["CREATE", "UPDATE"].map(|operation| rule(kind, "Namespaced", operation, &[kind.plural]));
    Route {
        name,
        rules: kinds.into_iter().flat_map(rules).collect(),
        namespaces: term.clone(),
        routine: Some(routine::of_users()),
        purpose: Purpose::User,
        ..Route::default()
    }
}

fn workload_rules(workload: &WorkloadKind, [create, update, delete]: [bool; 3]) -> Vec<RuleWithOperations> {
    let kind = workload.kind();
    let scale = format!("{}/scale", kind.plural);
    let updated = if workload.has_scale { vec![kind.plural, &scale] } else { vec![kind.plural] };
    let scope = if workload.is_namespaced { "Namespaced" } else { "Cluster" };
    let candidates =
        [(create, "CREATE", vec![kind.plural]), (update, "UPDATE", updated), (delete, "DELETE", vec![kind.plural])];
    let wanted = candidates.into_iter().filter(|(is_wanted, ..)| *is_wanted);
    wanted.map(|(_, operation, resources)| rule(kind, scope, operation, &resources)).collect()
}

fn pod_rule(operation: &str, resources: &[&str]) -> RuleWithOperations {
    rule(Kind::POD, "Namespaced", operation, resources)
}

fn rule(kind: Kind, scope: &str, operation: &str, resources: &[&str]) -> RuleWithOperations {
    RuleWithOperations {
        api_groups: Some(vec![kind.group().into()]),
        api_versions: Some(vec![kind.version().into()]),
        operations: Some(vec![operation.into()]),
        resources: Some(resources.iter().map(|&resource| resource.into()).collect()),
        scope: Some(scope.into()),
    }
}
