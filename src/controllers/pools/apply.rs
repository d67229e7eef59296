//! Carries out the steps of a plan.
//!
//! Every write to a pod names the version that the plan saw. So a pod that a tenant claims in the
//! meantime is left alone, and the next pass thinks again.

use k8s_openapi::jiff::Timestamp;
use kube::{
    Api, Client,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    children::{CLAIM, Written},
    plan::{NewPod, Step},
    pod,
    pod::{GATE, INSTANCE_LABEL, LIFECYCLE_LABEL, PodState, REVISION_LABEL, SURGE_LABEL, Swap, UPDATING},
    revision::Revision,
    view::Claim,
};
use crate::{
    cluster,
    json::{Path, items, text},
    objects::{Kind, POOL_LABEL, Pool, Stored},
    workloads::{
        scitix,
        scitix::rollout::{Rollout, UpdateType},
    },
};

pub(super) struct Applier<'a> {
    pub client: &'a Client,
    pub pool: &'a Pool,
    pub rollout: &'a Rollout,
    pub claims: &'a [Claim],
    pub history: &'a [Revision],
    pub current: &'a Revision,
    pub update: &'a Revision,
    pub written: &'a Mutex<Writes>,
}

#[derive(Default)]
pub(super) struct Writes {
    pub pods: Written,
    pub claims: Written,
}

/// The metadata that makes an object a child of `pool`.
pub(super) fn child_metadata(pool: &Pool, name: &str) -> Value {
    json!({"name": name, "labels": {POOL_LABEL: pool.meta("name")}, "ownerReferences": [pool.owner_reference()]})
}

impl Applier<'_> {
    pub async fn apply(&self, step: &Step<'_>) -> kube::Result<()> {
        match step {
            Step::Create(new) => self.create(new).await,
            Step::DeleteClaim(claim) => self.delete(CLAIM, &claim.name, DeleteParams::default()).await,
            Step::Delete { pod, with_claims } => {
                self.delete(Kind::POD, &pod.name, cluster::only(&pod.uid, Some(pod.version.clone()))).await?;
                for claim in
                    self.claims.iter().filter(|claim| *with_claims && claim.instance == pod.label(INSTANCE_LABEL))
                {
                    self.delete(CLAIM, &claim.name, DeleteParams::default()).await?;
                }
                Ok(())
            }
            Step::Mark(pod, state) => {
                self.patch(pod, &pod.version, json!({"metadata": {"labels": {LIFECYCLE_LABEL: state}}})).await.map(drop)
            }
            Step::UpdateInPlace(pod) => self.update_in_place(pod).await,
            Step::Open(pod) => {
                let mut version = pod.version.clone();
                if pod.swapped.is_some() {
                    version = self.patch(pod, &version, json!({"metadata": {"annotations": {UPDATING: null}}})).await?;
                }
                self.set_gate(pod, version, true).await.map(drop)
            }
        }
    }

    fn api(&self, kind: Kind) -> Api<Stored> {
        cluster::api(self.client, &kind.resource(), self.pool.meta("namespace"))
    }

    /// Returns the version that was written.
    fn note(&self, kind: Kind, result: kube::Result<Stored>) -> kube::Result<String> {
        let Writes { pods, claims } = &mut *self.written.lock();
        if kind == CLAIM { claims } else { pods }.note(&result);
        result.map(|stored| stored.version().to_string())
    }

    async fn delete(&self, kind: Kind, name: &str, params: DeleteParams) -> kube::Result<()> {
        self.note(kind, cluster::delete(self.client, &self.api(kind), name, &params).await).map(drop)
    }

    async fn patch(&self, pod: &PodState, version: &str, mut patch: Value) -> kube::Result<String> {
        patch["metadata"]["resourceVersion"] = version.into();
        self.note(
            Kind::POD,
            self.api(Kind::POD).patch(&pod.name, &PatchParams::default(), &Patch::Strategic(patch)).await,
        )
    }

    async fn set_gate(&self, pod: &PodState, version: String, is_open: bool) -> kube::Result<String> {
        if !pod.has_gate {
            return Ok(version);
        }
        let condition = json!({"type": GATE, "status": if is_open { "True" } else { "False" }, "lastTransitionTime": format!("{:.0}", Timestamp::now())});
        let patch =
            Patch::Strategic(json!({"metadata": {"resourceVersion": version}, "status": {"conditions": [condition]}}));
        self.note(Kind::POD, self.api(Kind::POD).patch_status(&pod.name, &PatchParams::default(), &patch).await)
    }

    async fn create(&self, new: &NewPod) -> kube::Result<()> {
        let revision = if new.is_updated { self.update } else { self.current };
        let instance = new.instance.clone().unwrap_or_else(|| format!("{:010x}", fastrand::u64(..1 << 40)));
        let mut pool = self.pool.clone();
        pool.set("spec.template", revision.template());
        let mut pod = scitix::pod(&pool, self.pool.meta("namespace")).unwrap_or_else(|| json!({}).into());
        let label = |key| Path::from("metadata.labels").key(key);
        pod.set(label(REVISION_LABEL), revision.hash());
        pod.set(label(INSTANCE_LABEL), instance.as_str());
        pod.set(label(SURGE_LABEL), json!(new.is_surge.then_some("true")));
        if self.rollout.update_strategy.r#type != UpdateType::ReCreate {
            pod.push("spec.readinessGates", json!({"conditionType": GATE}));
        }

        for template in &self.rollout.volume_claim_templates {
            let volume = text(&template["metadata"]["name"]);
            let name = format!("{volume}-{}-{instance}", self.pool.meta("name"));
            let mount = json!({"name": volume, "persistentVolumeClaim": {"claimName": name}});
            match items(&pod.spec()["volumes"]).iter().position(|own| own["name"] == volume) {
                Some(index) => pod.set(Path::from("spec.volumes").index(index), mount),
                None => pod.push("spec.volumes", mount),
            };
            if self.claims.iter().all(|claim| claim.name != name) {
                let own = json!({"labels": template["metadata"]["labels"], "annotations": template["metadata"]["annotations"]});
                let mut claim = json!({"apiVersion": CLAIM.api_version, "kind": CLAIM.name, "metadata": own, "spec": template["spec"]});
                json_patch::merge(&mut claim["metadata"], &child_metadata(self.pool, &name));
                claim["metadata"]["labels"][INSTANCE_LABEL] = instance.as_str().into();
                self.note(CLAIM, self.post(CLAIM, &claim).await)?;
            }
        }
        self.note(Kind::POD, self.post(Kind::POD, pod.json()).await).map(drop)
    }

    async fn post(&self, kind: Kind, object: &Value) -> kube::Result<Stored> {
        self.api(kind)
            .create(&PostParams::default(), &Stored::from_value(object).map_err(kube::Error::SerdeError)?)
            .await
    }

    /// Containers are named in the patch, so those that a webhook injected stay as they are.
    async fn update_in_place(&self, pod: &PodState) -> kube::Result<()> {
        let old = self.history.iter().find(|revision| revision.hash() == pod.label(REVISION_LABEL));
        let Some(change) = old.and_then(|old| self.update.in_place_from(old)) else { return Ok(()) };
        let mut patch = json!({"metadata": change.metadata});
        // The pool's own labels win over the template's, as they do on a new pod.
        patch["metadata"]["labels"]
            .as_object_mut()
            .into_iter()
            .for_each(|labels| labels.retain(|key, _| self.pool.label(key).is_none()));
        patch["metadata"]["labels"][REVISION_LABEL] = self.update.hash().into();
        patch["metadata"]["labels"][LIFECYCLE_LABEL] = Value::Null;
        if change.images.is_empty() {
            return self.patch(pod, &pod.version, patch).await.map(drop);
        }

        let live =
            self.api(Kind::POD).get(&pod.name).await?.object().map(|live| live.json().clone()).unwrap_or_default();
        let mut swaps = pod::swaps(&live).unwrap_or_default();
        let mut spec = crate::json::Object::new(json!({}));
        for (list, name, image) in change.images {
            spec.push(list, json!({"name": name, "image": image}));
            let old_container_id = text(&pod::container_status(&live, &name)["containerID"]).to_owned();
            swaps.insert(name, Swap { image, old_container_id });
        }
        patch["spec"] = spec.json().clone();
        patch["metadata"]["annotations"][UPDATING] = json!(swaps).to_string().into();

        // If admission refuses the image, the pod should not have gone unready for nothing.
        self.api(Kind::POD).patch(&pod.name, &PatchParams::default().dry_run(), &Patch::Strategic(&patch)).await?;
        let version = self.set_gate(pod, pod.version.clone(), false).await?;
        self.patch(pod, &version, patch).await.map(drop)
    }
}
