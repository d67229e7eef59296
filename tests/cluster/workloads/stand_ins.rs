//! What the controllers of agent-sandbox and of scitix's SandboxEnv write, one pass at a time.
//!
//! Any write that is refused fails the test.

use serde_json::{Value, json};

use super::*;

pub const SANDBOXES: &str = "agents.x-k8s.io/v1beta1";
pub const EXTENSIONS: &str = "extensions.agents.x-k8s.io/v1beta1";
pub const WARM: &str = "agents.x-k8s.io/warm-pool-sandbox";
pub const CLAIM: &str = "agents.x-k8s.io/claim-uid";

fn hash(name: &str) -> String {
    format!(
        "{:08x}",
        name.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(16_777_619))
    )
}

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn owned_by(owner: &Value) -> Value {
    let uid = &owner["metadata"]["uid"];
    json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name(owner), "uid": uid, "controller": true}])
}

fn is_owned_by(object: &Value, owner: &Value) -> bool {
    object["metadata"]["ownerReferences"][0]["uid"] == owner["metadata"]["uid"]
}

fn all(cluster: &Cluster, api_version: &str, kind: &str) -> Vec<Value> {
    cluster.list(&object(api_version, kind, TEAM, ""))
}

fn create_sandbox(cluster: &Cluster, pool: &Value, owner: &Value, metadata: Value) {
    let template_name = text(&pool["spec"]["sandboxTemplateRef"]["name"]);
    let Ok(template) = cluster.get(&object(EXTENSIONS, "SandboxTemplate", TEAM, template_name)) else { return };
    let defaults = json!({"spec": {"automountServiceAccountToken": false, "dnsPolicy": "None", "dnsConfig": {"nameservers": ["8.8.8.8", "1.1.1.1"]}}});
    let spec = json!({
        "podTemplate": with(defaults, template["spec"]["podTemplate"].clone()),
        "volumeClaimTemplates": template["spec"]["volumeClaimTemplates"],
    });
    let labels = json!({"agents.x-k8s.io/sandbox-template-ref-hash": hash(template_name)});
    let metadata = with(json!({"namespace": TEAM, "labels": labels, "ownerReferences": owned_by(owner)}), metadata);
    cluster.create(&json!({"apiVersion": SANDBOXES, "kind": "Sandbox", "metadata": metadata, "spec": spec})).unwrap();
}

/// Binds claims, fills warm pools, and gives each Sandbox its pod.
pub fn reconcile_agent_sandbox(cluster: &Cluster) {
    let pools = all(cluster, EXTENSIONS, "SandboxWarmPool");
    for claim in all(cluster, EXTENSIONS, "SandboxClaim") {
        let sandboxes = all(cluster, SANDBOXES, "Sandbox");
        let pool = pools.iter().find(|pool| claim["spec"]["warmPoolRef"]["name"] == name(pool));
        let Some(pool) = pool.filter(|_| !sandboxes.iter().any(|sandbox| is_owned_by(sandbox, &claim))) else {
            continue;
        };
        let uid = &claim["metadata"]["uid"];
        match sandboxes.iter().find(|sandbox| is_owned_by(sandbox, pool)) {
            Some(warm) => {
                let metadata = json!({"ownerReferences": owned_by(&claim), "labels": {WARM: null, CLAIM: uid}});
                let pod_metadata =
                    with(json!({"labels": {CLAIM: uid}}), claim["spec"]["additionalPodMetadata"].clone());
                let adoption = json!({"metadata": metadata, "spec": {"podTemplate": {"metadata": pod_metadata}}});
                cluster.patch(warm, "", adoption).unwrap();
            }
            None => create_sandbox(cluster, pool, &claim, json!({"name": name(&claim), "labels": {CLAIM: uid}})),
        }
    }
    for pool in &pools {
        let have = all(cluster, SANDBOXES, "Sandbox").iter().filter(|sandbox| is_owned_by(sandbox, pool)).count();
        for _ in have as u64..pool["spec"]["replicas"].as_u64().unwrap() {
            let metadata = json!({"generateName": format!("{}-", name(pool)), "labels": {WARM: hash(name(pool))}});
            create_sandbox(cluster, pool, pool, metadata);
        }
    }
    for sandbox in all(cluster, SANDBOXES, "Sandbox") {
        sync_pod(cluster, &sandbox);
    }
}

fn sync_pod(cluster: &Cluster, sandbox: &Value) {
    let template = &sandbox["spec"]["podTemplate"];
    let own =
        with(sandbox["metadata"]["labels"].clone(), json!({"agents.x-k8s.io/sandbox-name-hash": hash(name(sandbox))}));
    let mut labels = with(template["metadata"]["labels"].clone(), own);
    let mut pod = workload("v1", "Pod", name(sandbox), template["spec"].clone());
    if cluster.get(&pod).is_ok() {
        labels[WARM] = labels[WARM].clone();
        cluster.patch(&pod, "", json!({"metadata": {"labels": labels}})).unwrap();
        return;
    }
    let volume = |claim: &Value| json!({"name": name(claim), "persistentVolumeClaim": {"claimName": name(claim)}});
    pod["spec"]["volumes"] = items(&sandbox["spec"]["volumeClaimTemplates"]).iter().map(volume).collect();
    cluster.create(&with(pod, json!({"metadata": {"labels": labels, "ownerReferences": owned_by(sandbox)}}))).unwrap();
}

/// Renders each member into its Env, copies it into a pool, and makes that pool's pods.
pub fn reconcile_scitix(cluster: &Cluster) {
    for mut env in all(cluster, NAVIX, "SandboxEnv") {
        let Ok(template) =
            cluster.get(&object(NAVIX, "SandboxTemplate", "", text(&env["spec"]["templateRef"]["name"])))
        else {
            continue;
        };
        for member in env["spec"]["clusters"][0]["members"].as_array_mut().unwrap() {
            let mut spec = with(template["spec"].clone(), json!({"replicas": member["spec"]["replicas"]}));
            spec["template"]["spec"]["containers"][0]["resources"] = member["config"]["inlineResources"].clone();
            member["spec"] = spec;
        }
        cluster.patch(&env, "", json!({"spec": {"clusters": env["spec"]["clusters"]}})).unwrap();
        for member in items(&env["spec"]["clusters"][0]["members"]) {
            let pool = workload(NAVIX, "SandboxPool", text(&member["name"]), member["spec"].clone());
            let pool = with(pool, json!({"metadata": {"ownerReferences": owned_by(&env)}}));
            let written =
                if cluster.get(&pool).is_ok() { cluster.patch(&pool, "", pool.clone()) } else { cluster.create(&pool) };
            fill_pool(cluster, &written.unwrap());
        }
    }
}

fn fill_pool(cluster: &Cluster, pool: &Value) {
    let have = all(cluster, "v1", "Pod").iter().filter(|pod| is_owned_by(pod, pool)).count();
    for index in have as u64..pool["spec"]["replicas"].as_u64().unwrap() {
        let template = &pool["spec"]["template"];
        let pod = workload("v1", "Pod", &format!("{}-{index}", name(pool)), template["spec"].clone());
        let labels = with(template["metadata"]["labels"].clone(), json!({POOL_LABEL: name(pool)}));
        cluster.create(&with(pod, json!({"metadata": {"labels": labels, "ownerReferences": owned_by(pool)}}))).unwrap();
    }
}
