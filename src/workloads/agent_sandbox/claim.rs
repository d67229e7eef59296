//! A SandboxClaim adopts a warm Sandbox, or else starts one from the template, with additions of its own.

use async_trait::async_trait;
use serde_json::json;

use super::{
    claim_additions::{ADDED_METADATA, Additions, check_metadata},
    kinds::{TEMPLATES, WARM_POOLS, own_version_first},
    template,
    template::{POD_TEMPLATE, TEMPLATE_LABEL, VOLUMES},
};
use crate::{
    framework::Violation,
    json::{Json, Object, Path},
    objects::{Intermediate, Kind, Pool, name_hash},
    workloads::{
        kind::{Controller, Findings, same_fields},
        planned::PlannedPod,
        reader::{Reader, Unresolved, title},
    },
};

pub(super) const UID_LABEL: &str = "agents.x-k8s.io/claim-uid";
const POOL_REFERENCE: &str = "spec.warmPoolRef.name";
/// A v1alpha1 claim that names no pool is stored as naming this one, with its template's name for an ending.
const SHADOW_POOL: &str = "shadow-pool-";

pub(super) struct Claim;

#[async_trait]
impl Controller for Claim {
    fn pods(&self, claim: &Pool, namespace: &str) -> Vec<PlannedPod> {
        let Some(mut planned) = template::sandbox_pod(claim, namespace) else { return Vec::new() };
        planned.origin.is_tried = !adds_anything(claim);
        planned.origin.intermediate = Some(sandbox_of_claim);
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

    async fn resolve(&self, reader: Reader<'_>, claim: &Pool, findings: &mut Findings) -> Result<Pool, Unresolved> {
        check_metadata(claim, findings);
        let (field, name) = template_name(reader, claim, findings).await?;
        let found = reader.follow(&field, &own_version_first(TEMPLATES, claim), &name).await?;
        let (mut object, mut sources) = template::adopt(claim, &found, field)?;
        let faults = &mut findings.faults;
        Additions { claim, template: &found, object: &mut object, sources: &mut sources, faults }.add();
        object.set(Path::from(POD_TEMPLATE).join("metadata.labels").key(TEMPLATE_LABEL), name_hash(&name));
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

fn sandbox_of_claim(claim: &Pool) -> Intermediate {
    let template = claim.template_view().get("metadata").get("labels").get(TEMPLATE_LABEL);
    template::sandbox(claim, json!({UID_LABEL: claim.meta("uid"), TEMPLATE_LABEL: template}))
}

/// For a claim that has been resolved, and so has its template's volumes among its own.
fn adds_anything(claim: &Pool) -> bool {
    let volumes = Path::from(VOLUMES);
    let is_own = |index| {
        let mut written_at = volumes.clone().index(index);
        claim.sources().trace(&mut written_at, &mut String::new());
        written_at.starts_with(&volumes)
    };
    claim.at(&ADDED_METADATA.into()).entries().any(|(_, map)| map.entries().len() > 0)
        || !claim.spec_view().get("env").is_empty()
        || (0..claim.at(&volumes).len()).any(is_own)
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
    } else if let Some(pool) = named_pool(claim) {
        references.insert(0, (WARM_POOLS[0], pool));
    }
    references
}

/// It came with agent-sandbox 0.5. Files do not tell what the cluster runs.
async fn may_serve_v1beta1(reader: Reader<'_>, template: &str) -> bool {
    reader.handle.backend().is_none() || matches!(reader.get(TEMPLATES[0], template).await, Ok(Some(_)))
}

/// Of a v1alpha1 claim.
fn named_pool(claim: Json<'_>) -> Option<&str> {
    Some(claim.get("spec").get("warmpool").text()).filter(|pool| !matches!(*pool, "" | "default" | "none"))
}

/// The claim's field that leads to its template, and the template's name.
async fn template_name(
    reader: Reader<'_>,
    claim: &Pool,
    findings: &mut Findings,
) -> Result<(Path, String), Unresolved> {
    let reference = Path::from(template::REFERENCE);
    let named_template = claim.at(&reference).as_str();
    let (field, pool) = match (named_template, named_pool(claim.view())) {
        (None, _) => (Path::from(POOL_REFERENCE), claim.at(&POOL_REFERENCE.into()).text().to_owned()),
        (Some(template), None) => (reference.clone(), format!("{SHADOW_POOL}{template}")),
        (Some(_), Some(pool)) => ("spec.warmpool".into(), pool.to_owned()),
    };
    let found = reader.follow(&field, &own_version_first(WARM_POOLS, claim), &pool).await;
    let is_missing = matches!(found, Err(Unresolved::Missing { .. }));
    let shadowed = pool.strip_prefix(SHADOW_POOL).filter(|_| is_missing);
    if let Some(template) = named_template.or(shadowed).filter(|_| is_missing)
        && may_serve_v1beta1(reader, template).await
    {
        let pool = title(WARM_POOLS[0], &pool);
        findings
            .warnings
            .push(format!("{field}: since agent-sandbox 0.5, the claim waits for {pool}, which does not exist"));
    }
    // The controller goes by the pool, whatever template the claim names.
    match (found, named_template, shadowed) {
        (Ok(pool), ..) => Ok((field, pool.at(&reference).text().to_owned())),
        (Err(_), Some(template), _) => Ok((reference, template.to_owned())),
        (Err(_), None, Some(template)) => Ok((field, template.to_owned())),
        (Err(unresolved), None, None) => Err(unresolved),
    }
}
