//! What the controllers of agent-sandbox and of scitix's SandboxEnv write, one pass at a time.

mod claims;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::*;

pub const SANDBOXES: &str = "agents.x-k8s.io/v1beta1";
pub const EXTENSIONS: &str = "extensions.agents.x-k8s.io/v1beta1";
pub const WARM: &str = "agents.x-k8s.io/warm-pool-sandbox";
pub const CLAIM: &str = "agents.x-k8s.io/claim-uid";
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// One pass. Any write that fails also fails the test.
#[track_caller]
pub fn reconcile(cluster: &Cluster) {
    let failures = try_reconcile(cluster);
    assert!(failures.is_empty(), "{failures:?}");
}

/// One pass. Returns the writes that a real controller would try again.
pub fn try_reconcile(cluster: &Cluster) -> Vec<Refusal> {
    let mut pass = Pass { cluster, failures: Vec::new() };
    let pools = pass.all(EXTENSIONS, "SandboxWarmPool");
    for claim in pass.all(EXTENSIONS, "SandboxClaim") {
        pass.bind(&claim, &pools);
    }
    for pool in &pools {
        pass.fill_warm_pool(pool);
    }
    for sandbox in pass.all(SANDBOXES, "Sandbox") {
        pass.sync_pod(&sandbox);
    }
    for env in pass.all(NAVIX, "SandboxEnv") {
        pass.render(env);
    }
    pass.failures
}

pub fn hash(name: &str) -> String {
    format!(
        "{:08x}",
        name.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(16_777_619))
    )
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn is_owned_by(object: &Value, owner: &Value) -> bool {
    object["metadata"]["ownerReferences"][0]["uid"] == owner["metadata"]["uid"]
}

fn is_past(time: &Value) -> bool {
    text(time).parse().is_ok_and(|time: Timestamp| time <= Timestamp::now())
}

struct Pass<'a> {
    cluster: &'a Cluster,
    failures: Vec<Refusal>,
}

impl Pass<'_> {
    fn all(&self, api_version: &str, kind: &str) -> Vec<Value> {
        let typed = |own| with(own, json!({"apiVersion": api_version, "kind": kind}));
        self.cluster.list(&object(api_version, kind, TEAM, "")).into_iter().map(typed).collect()
    }

    fn owned(&self, api_version: &str, kind: &str, owner: &Value) -> Vec<Value> {
        self.all(api_version, kind).into_iter().filter(|own| is_owned_by(own, owner)).collect()
    }

    fn write(&mut self, result: Result<Value, Refusal>) -> Option<Value> {
        result.map_err(|refusal| self.failures.push(refusal)).ok()
    }

    fn delete(&mut self, object: &Value) {
        self.write(self.cluster.delete(object));
    }

    fn template_of(&self, pool: &Value) -> Option<Value> {
        let name = text(&pool["spec"]["sandboxTemplateRef"]["name"]);
        self.cluster.get(&object(EXTENSIONS, "SandboxTemplate", TEAM, name)).ok()
    }

    fn create_sandbox(&mut self, template: &Value, owner: &Value, metadata: Value) {
        let dns = json!({"nameservers": ["8.8.8.8", "1.1.1.1"]});
        let mut pod =
            with(json!({"spec": {"automountServiceAccountToken": false}}), template["spec"]["podTemplate"].clone());
        if pod["spec"]["dnsPolicy"].is_null() {
            pod["spec"]["dnsPolicy"] = "None".into();
            pod["spec"]["dnsConfig"] = dns;
        }
        if owner["kind"] == "SandboxWarmPool" {
            pod = with(json!({"metadata": {"annotations": {SAFE_TO_EVICT: "true"}}}), pod);
        }
        let spec = json!({
            "podTemplate": pod,
            "volumeClaimTemplates": template["spec"]["volumeClaimTemplates"],
        });
        let labels = json!({"agents.x-k8s.io/sandbox-template-ref-hash": hash(name(template))});
        let metadata = with(json!({"namespace": TEAM, "labels": labels, "ownerReferences": owned_by(owner)}), metadata);
        let sandbox = json!({"apiVersion": SANDBOXES, "kind": "Sandbox", "metadata": metadata, "spec": spec});
        self.write(self.cluster.create(&sandbox));
    }

    /// Adopts a warm Sandbox, or else starts a cold one.
    fn bind(&mut self, claim: &Value, pools: &[Value]) {
        let Some(pool) = pools.iter().find(|pool| claim["spec"]["warmPoolRef"]["name"] == name(pool)) else { return };
        let sandboxes = self.all(SANDBOXES, "Sandbox");
        let own = sandboxes.iter().find(|sandbox| is_owned_by(sandbox, claim));
        if is_past(&claim["spec"]["lifecycle"]["shutdownTime"]) {
            own.inspect(|sandbox| self.delete(sandbox));
            return self.give_up(claim, "ClaimExpired");
        }
        let Some(template) = self.template_of(pool).filter(|_| own.is_none()) else { return };
        let Some(template) = claims::apply(claim, template) else { return self.give_up(claim, "ReconcilerError") };
        let uid = &claim["metadata"]["uid"];
        let may_adopt = claim["spec"]["env"].is_null() && claim["spec"]["volumeClaimTemplates"].is_null();
        if let Some(warm) = sandboxes.iter().find(|sandbox| may_adopt && is_owned_by(sandbox, pool)) {
            let metadata = json!({"ownerReferences": owned_by(claim), "labels": {WARM: null, CLAIM: uid}});
            let mut pod_metadata =
                with(json!({"labels": {CLAIM: uid}}), template["spec"]["podTemplate"]["metadata"].clone());
            pod_metadata["annotations"][SAFE_TO_EVICT] = Value::Null;
            let adoption = json!({"metadata": metadata, "spec": {"podTemplate": {"metadata": pod_metadata}}});
            self.write(self.cluster.patch(warm, "", adoption));
        } else {
            self.create_sandbox(&template, claim, json!({"name": name(claim), "labels": {CLAIM: uid}}));
        }
    }

    fn give_up(&mut self, claim: &Value, reason: &str) {
        let generation = &claim["metadata"]["generation"];
        let conditions =
            json!([{"type": "Ready", "status": "False", "reason": reason, "observedGeneration": generation}]);
        if claim["status"]["conditions"] != conditions {
            self.write(self.cluster.patch(claim, "/status", json!({"status": {"conditions": conditions}})));
        }
    }

    /// As with `updateStrategy.type: Recreate`.
    fn fill_warm_pool(&mut self, pool: &Value) {
        let Some(template) = self.template_of(pool) else { return };
        let containers = |object: &Value| object["spec"]["podTemplate"]["spec"]["containers"].clone();
        let mut missing = pool["spec"]["replicas"].as_u64().unwrap();
        for sandbox in self.owned(SANDBOXES, "Sandbox", pool) {
            if missing > 0 && containers(&sandbox) == containers(&template) {
                missing -= 1;
            } else {
                self.delete(&sandbox);
            }
        }
        for _ in 0..missing {
            let metadata = json!({"generateName": format!("{}-", name(pool)), "labels": {WARM: hash(name(pool))}});
            self.create_sandbox(&template, pool, metadata);
        }
    }

    fn sync_pod(&mut self, sandbox: &Value) {
        let spec = &sandbox["spec"];
        let mut pod = workload("v1", "Pod", name(sandbox), spec["podTemplate"]["spec"].clone());
        let live = self.cluster.get(&pod).ok();
        if is_past(&spec["shutdownTime"]) || spec["operatingMode"] == "Suspended" {
            return live.iter().for_each(|pod| self.delete(pod));
        }
        let own = json!({"agents.x-k8s.io/sandbox-name-hash": hash(name(sandbox))});
        let own = with(sandbox["metadata"]["labels"].clone(), own);
        let mut labels = with(spec["podTemplate"]["metadata"]["labels"].clone(), own);
        if live.is_some() {
            // A null takes the label away.
            labels[WARM] = labels[WARM].clone();
            self.write(self.cluster.patch(&pod, "", json!({"metadata": {"labels": labels}})));
            return;
        }
        let volume = |claim: &Value| json!({"name": name(claim), "persistentVolumeClaim": {"claimName": name(claim)}});
        pod["spec"]["volumes"] = items(&spec["volumeClaimTemplates"]).iter().map(volume).collect();
        let annotations = &spec["podTemplate"]["metadata"]["annotations"];
        let metadata = json!({"labels": labels, "annotations": annotations, "ownerReferences": owned_by(sandbox)});
        let pod = with(pod, json!({"metadata": metadata}));
        self.write(self.cluster.create(&pod));
    }

    /// Renders each member into its Env, copies it into a pool, and makes that pool's pods.
    fn render(&mut self, mut env: Value) {
        let template = object(NAVIX, "SandboxTemplate", "", text(&env["spec"]["templateRef"]["name"]));
        let Ok(template) = self.cluster.get(&template) else { return };
        for member in env["spec"]["clusters"][0]["members"].as_array_mut().unwrap() {
            let mut spec = with(template["spec"].clone(), json!({"replicas": member["spec"]["replicas"]}));
            spec["template"]["spec"]["containers"][0]["resources"] = member["config"]["inlineResources"].clone();
            member["spec"] = spec;
        }
        if self.write(self.cluster.request("PUT", &url(&env), &env)).is_none() {
            return;
        }
        for member in items(&env["spec"]["clusters"][0]["members"]) {
            let pool = workload(NAVIX, "SandboxPool", text(&member["name"]), member["spec"].clone());
            let pool = with(pool, json!({"metadata": {"ownerReferences": owned_by(&env)}}));
            let written = match self.cluster.get(&pool) {
                Ok(_) => self.cluster.patch(&pool, "", pool.clone()),
                Err(_) => self.cluster.create(&pool),
            };
            self.write(written).inspect(|pool| self.fill_pool(pool));
        }
    }

    fn fill_pool(&mut self, pool: &Value) {
        let replicas = pool["spec"]["replicas"].as_u64().unwrap() as usize;
        let pods = self.owned("v1", "Pod", pool);
        pods.iter().skip(replicas).for_each(|pod| self.delete(pod));
        let template = &pool["spec"]["template"];
        for _ in pods.len()..replicas {
            let labels = with(template["metadata"]["labels"].clone(), json!({POOL_LABEL: name(pool)}));
            let metadata = json!({"generateName": name(pool), "labels": labels, "ownerReferences": owned_by(pool)});
            let pod = with(workload("v1", "Pod", "", template["spec"].clone()), json!({"metadata": metadata}));
            self.write(self.cluster.create(&pod));
        }
    }
}
