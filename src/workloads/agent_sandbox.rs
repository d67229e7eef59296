//! kubernetes-sigs/agent-sandbox, in both of its versions.
//!
//! A SandboxWarmPool or a SandboxClaim owns a Sandbox, which is made from a SandboxTemplate and owns one pod.

mod claim;
mod claim_additions;
mod kinds;
mod template;

use async_trait::async_trait;
use serde_json::json;

use self::{
    claim::Claim,
    kinds::{CLAIMS, SANDBOXES, TEMPLATES, WARM_POOLS},
    template::{NAME_LABEL, POD_TEMPLATE, SAFE_TO_EVICT, TEMPLATE_LABEL},
};
use super::{
    family::Family,
    kind::{Controller, Findings, WorkloadKind, same_fields},
    planned::PlannedPod,
    reader::{Reader, Unresolved},
};
use crate::{
    json::{Json, Path},
    objects::{Count, Intermediate, Layout, Membership, Pool, Role, WARM_POOL_LABEL, name_hash, selector::Selector},
};

const FAMILY: &str = "agent-sandbox";
const CREATED_BY_LABEL: &str = "agents.x-k8s.io/created-by";

pub(super) fn family() -> Family {
    let [sandbox, first_sandbox] = SANDBOXES;
    let layout = |kind, role, count| Layout { role, is_pool: false, ..Layout::new(FAMILY, kind, POD_TEMPLATE, count) };
    let sandbox_of = |kind, count| {
        let count = Count { expiry: Some("spec.shutdownTime".into()), ..count };
        WorkloadKind::new(layout(kind, Role::Child, count), Sandbox)
    };
    let most = |sandbox: Json<'_>| u32::from(sandbox.get("spec").get("operatingMode") != "Suspended");
    let mut workloads = vec![
        sandbox_of(sandbox, Count { most, ..Count::fixed(1) }),
        sandbox_of(first_sandbox, Count::at("spec.replicas")),
    ];
    workloads.extend(TEMPLATES.map(|kind| {
        let layout = layout(kind, Role::Template, Count::fixed(0));
        WorkloadKind { is_referable: true, ..WorkloadKind::new(layout, Template) }
    }));
    workloads.extend(WARM_POOLS.map(|kind| {
        let role = Role::Owner { children: &SANDBOXES, label: None };
        let layout = Layout {
            membership: Membership::WarmPoolLabel,
            references: template::references,
            adopts: warm_sandboxes,
            is_pool: true,
            ..layout(kind, role, Count::at("spec.replicas"))
        };
        WorkloadKind { is_referable: true, ..WorkloadKind::new(layout, WarmPool) }
    }));
    workloads.extend(CLAIMS.map(|kind| {
        let count = Count { most: claim::limit, expiry: Some("spec.lifecycle.shutdownTime".into()), ..Count::fixed(1) };
        let layout =
            Layout { references: claim::references, ..layout(kind, Role::Claim { child: &SANDBOXES[0] }, count) };
        WorkloadKind::new(layout, Claim)
    }));
    Family { pod_label: Some(NAME_LABEL), ..Family::new(FAMILY, workloads) }
}

fn warm_sandboxes(pool: Json<'_>) -> Option<Selector> {
    let label = (WARM_POOL_LABEL.into(), name_hash(pool.get("metadata").get("name").text()));
    Some(Selector { match_labels: [label].into(), ..Selector::default() })
}

/// As a claim would start it.
fn sandbox_of_template(template: &Pool) -> Intermediate {
    let mut sandbox = template::sandbox(template, json!({TEMPLATE_LABEL: name_hash(template.own_name())}));
    template::add_defaults(&mut sandbox.object, &Path::from(POD_TEMPLATE).key("spec"), template.spec_view());
    sandbox.owner["kind"] = CLAIMS[0].name.into();
    sandbox
}

fn sandbox_of_warm_pool(pool: &Pool) -> Intermediate {
    let labels = json!({
        WARM_POOL_LABEL: name_hash(pool.own_name()),
        TEMPLATE_LABEL: name_hash(pool.at(&template::REFERENCE.into()).text()),
        CREATED_BY_LABEL: "controller",
    });
    template::sandbox(pool, labels)
}

struct Sandbox;

impl Controller for Sandbox {
    fn pods(&self, sandbox: &Pool, namespace: &str) -> Vec<PlannedPod> {
        let Some(mut planned) = template::sandbox_pod(sandbox, namespace) else { return Vec::new() };
        planned.pod.set("metadata.name", sandbox.name());
        for key in [WARM_POOL_LABEL, TEMPLATE_LABEL, claim::UID_LABEL] {
            if let Some(value) = sandbox.label(key) {
                planned.label(key, value);
            }
        }
        vec![planned]
    }

    fn same_pods(&self, sandbox: &Pool, other: &Pool) -> bool {
        same_fields(sandbox, other, &["podTemplate", "volumeClaimTemplates"])
    }
}

struct Template;

impl Controller for Template {
    fn pods(&self, template: &Pool, namespace: &str) -> Vec<PlannedPod> {
        let Some(mut planned) = template::sandbox_pod(template, namespace) else { return Vec::new() };
        planned.origin.intermediate = Some(sandbox_of_template);
        planned.label(TEMPLATE_LABEL, &name_hash(template.own_name()));
        template::add_defaults(&mut planned.pod, &"spec".into(), template.spec_view());
        vec![planned]
    }

    fn same_pods(&self, template: &Pool, other: &Pool) -> bool {
        same_fields(template, other, &["podTemplate", "volumeClaimTemplates"])
            && template::has_default_network_policy(template.spec_view())
                == template::has_default_network_policy(other.spec_view())
    }
}

struct WarmPool;

#[async_trait]
impl Controller for WarmPool {
    fn pods(&self, pool: &Pool, namespace: &str) -> Vec<PlannedPod> {
        let Some(mut planned) = template::sandbox_pod(pool, namespace) else { return Vec::new() };
        planned.origin.intermediate = Some(sandbox_of_warm_pool);
        planned.label(WARM_POOL_LABEL, &name_hash(pool.own_name()));
        planned.label(CREATED_BY_LABEL, "controller");
        planned.label(TEMPLATE_LABEL, &name_hash(pool.at(&template::REFERENCE.into()).text()));
        vec![planned]
    }

    fn same_pods(&self, pool: &Pool, other: &Pool) -> bool {
        same_fields(pool, other, &["sandboxTemplateRef"])
    }

    fn has_references(&self) -> bool {
        true
    }

    async fn resolve(&self, reader: Reader<'_>, pool: &Pool, _: &mut Findings) -> Result<Pool, Unresolved> {
        let field = Path::from(template::REFERENCE);
        let versions = kinds::own_version_first(TEMPLATES, pool);
        let found = reader.follow(&field, &versions, pool.at(&field).text()).await?;
        let (mut object, sources) = template::adopt(pool, &found, field)?;
        // The controller's default. A flag of it can turn this off.
        if pool.replicas() > 0 {
            object.fill(Path::from(POD_TEMPLATE).join("metadata.annotations").key(SAFE_TO_EVICT), "true");
        }
        Ok(Pool::derived(object, pool.layout().clone(), sources))
    }
}
