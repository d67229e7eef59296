//! A SandboxClaim adopts a warm Sandbox, or else starts one from the template, with additions of its own.

use async_trait::async_trait;
use serde_json::json;

use super::{
    kinds::{TEMPLATES, WARM_POOLS, own_version_first},
    template,
    template::{POD_TEMPLATE, TEMPLATE_LABEL},
};
use crate::{
    framework::Violation,
    json::{Json, Object, Path},
    objects::{Kind, Pool, Sources, name_hash},
    workloads::{
        additions::{add_claim_volumes, append, overlay, positions_by_name},
        planned::PlannedPod,
        reader::{Reader, Unresolved},
        workload::{Controller, same_fields},
    },
};

pub(super) const UID_LABEL: &str = "agents.x-k8s.io/claim-uid";
const ADDED_METADATA: &str = "spec.additionalPodMetadata";
const POOL_REFERENCE: &str = "spec.warmPoolRef.name";
/// A v1alpha1 claim that names no pool is stored as naming this one, which need not exist.
const SHADOW_POOL: &str = "shadow-pool-";

pub(super) struct Claim;

#[async_trait]
impl Controller for Claim {
    fn pods(&self, claim: &Pool, namespace: &str) -> Vec<PlannedPod> {
        let Some(mut planned) = template::sandbox_pod(claim, namespace) else { return Vec::new() };
        planned.label(UID_LABEL, claim.meta("uid"));
        planned.label(TEMPLATE_LABEL, claim.template_view().get("metadata").get("labels").get(TEMPLATE_LABEL).text());
        vec![planned]
    }

    fn same_pods(&self, claim: &Pool, other: &Pool) -> bool {
        let fields = ["warmPoolRef", "sandboxTemplateRef", "additionalPodMetadata", "env", "volumeClaimTemplates"];
        same_fields(claim, other, &fields)
    }

    fn has_references(&self) -> bool {
        true
    }

    async fn resolve(&self, reader: Reader<'_>, claim: &Pool) -> Result<Pool, Unresolved> {
        let (field, name) = template_name(reader, claim).await?;
        let found = reader.follow(&field, &own_version_first(TEMPLATES, claim), &name).await?;
        let (mut object, mut sources) = template::adopt(claim, &found, field)?;
        add_metadata(&mut object, &mut sources, claim);
        object.set(Path::from(POD_TEMPLATE).join("metadata.labels").key(TEMPLATE_LABEL), name_hash(&name));
        let allows = |policy| matches!(found.view().get("spec").get(policy).text(), "Allowed" | "Overrides");
        if allows("envVarsInjectionPolicy") {
            add_env(&mut object, &mut sources, claim.spec_view().get("env"));
        }
        if allows("volumeClaimTemplatesPolicy") {
            let volumes = Path::from(POD_TEMPLATE).join("spec.volumes");
            let claims = claim.spec_view().get("volumeClaimTemplates");
            for (volume, index) in add_claim_volumes(&mut object, &volumes, claims, claim.own_name()) {
                sources.add(volume, Path::from("spec.volumeClaimTemplates").index(index));
            }
        }
        Ok(Pool::derived(object, claim.layout().clone(), sources))
    }

    /// A pool from before the policy may have pods running, and adopting one creates none. What the claim
    /// adds to a pod is new, and has no such excuse.
    async fn excuse(
        &self,
        reader: Reader<'_>,
        claim: &Pool,
        _: Option<&Pool>,
        faults: &[Violation],
    ) -> Option<&'static str> {
        let spec = claim.spec_view();
        let starts_cold = !spec.get("env").is_empty() || !spec.get("volumeClaimTemplates").is_empty();
        let adds_a_fault = faults.iter().any(|fault| fault.path.starts_with(&ADDED_METADATA.into()));
        if starts_cold || spec.get("warmpool") == "none" || adds_a_fault {
            return None;
        }
        let is_usable = |pool: &Object| match spec.get("sandboxTemplateRef").get("name").as_str() {
            Some(template) => pool.at(&template::REFERENCE.into()) == template,
            None => claim.at(&POOL_REFERENCE.into()) == pool.meta("name"),
        };
        let pools = reader.list(own_version_first(WARM_POOLS, claim)[0], "").await.ok()?;
        let mut usable = pools.iter().filter_map(|pool| pool.object().ok()).filter(is_usable);
        let has_stock = usable.any(|pool| pool.view().get("status").get("readyReplicas").as_count() > 0);
        has_stock.then_some("it can adopt a pod that is running already")
    }
}

/// A claim that its controller has found expired asks for nothing, unless its spec has changed since.
pub(super) fn limit(claim: Json<'_>) -> u32 {
    let has_expired = claim.get("status").get("conditions").items().any(|condition| {
        let generation = condition.get("observedGeneration");
        let is_current = if generation.is_null() {
            !claim.get("spec").get("lifecycle").get("ttlSecondsAfterFinished").is_null()
        } else {
            generation == claim.get("metadata").get("generation")
        };
        condition.get("reason") == "ClaimExpired" && is_current
    });
    u32::from(!has_expired)
}

/// Whatever [`template_name`] may read.
pub(super) fn references(claim: Json<'_>) -> Vec<(Kind, &str)> {
    let mut references = template::references(claim);
    if references.is_empty() {
        let pool = claim.at(&POOL_REFERENCE.into()).text();
        references.push((WARM_POOLS[0], pool));
        references.extend(pool.strip_prefix(SHADOW_POOL).map(|template| (TEMPLATES[0], template)));
    }
    references
}

/// The claim's field that leads to its template, and the template's name.
async fn template_name(reader: Reader<'_>, claim: &Pool) -> Result<(Path, String), Unresolved> {
    let reference = Path::from(template::REFERENCE);
    if let Some(name) = claim.at(&reference).as_str() {
        return Ok((reference, name.to_owned()));
    }
    let field = Path::from(POOL_REFERENCE);
    let pool = claim.at(&field).text();
    match (reader.follow(&field, &own_version_first(WARM_POOLS, claim), pool).await, pool.strip_prefix(SHADOW_POOL)) {
        (Ok(pool), _) => Ok((field, pool.at(&reference).text().to_owned())),
        (Err(Unresolved::Missing { .. }), Some(template)) => Ok((field, template.to_owned())),
        (Err(unresolved), _) => Err(unresolved),
    }
}

fn add_metadata(object: &mut Object, sources: &mut Sources, claim: &Pool) {
    for map in ["labels", "annotations"] {
        let written_at = Path::from(ADDED_METADATA).key(map);
        overlay(
            object,
            sources,
            &Path::from(POD_TEMPLATE).key("metadata").key(map),
            claim.at(&written_at),
            &written_at,
        );
    }
}

/// An entry goes to the container that it names, or else to the first.
fn add_env(object: &mut Object, sources: &mut Sources, entries: Json<'_>) {
    let containers = Path::from(POD_TEMPLATE).join("spec.containers");
    let given = object.at(&containers).to_buf();
    let positions = positions_by_name(given.view());
    for (index, entry) in entries.items().enumerate() {
        let position = positions.get(entry.get("containerName").text()).copied().unwrap_or(0);
        let variable = json!({"name": entry.get("name").text(), "value": entry.get("value").text()});
        let path = append(object, &containers.clone().index(position).key("env"), &variable);
        sources.add(path, Path::from("spec.env").index(index));
    }
}
