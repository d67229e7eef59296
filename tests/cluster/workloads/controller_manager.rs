//! Against the pods that Kubernetes' own controllers make.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::*;

const KINDS: [&str; 3] = ["Deployment", "StatefulSet", "Job"];

/// Only keys of the first release. Some entries match labels that only a controller adds.
fn plugins() -> Value {
    let having = |key| json!({"labelSelector": {"matchExpressions": [{"key": key, "operator": "Exists"}]}});
    let hardened = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    json!([
        {"name": "defaults", "args": {
            "pod": {"spec": {"securityContext": {"seccompProfile": {"type": "RuntimeDefault"}}}},
            "container": {"securityContext": hardened},
        }},
        {"name": "isolation"},
        {"name": "pool-spec"},
        {"name": "pod-security", "exemptions": [{"checks": ["privileged"], "images": ["registry.example/trusted/"]}, {"groups": ["system:masters"]}]},
        {"name": "pod-security", "args": {"level": "restricted"}, "match": having("statefulset.kubernetes.io/pod-name")},
        {"name": "images", "args": {"forbidLatest": true}, "match": having("pod-template-hash")},
        {"name": "images", "args": {"allow": ["registry.example/"]}, "match": having("batch.kubernetes.io/job-name")},
        {"name": "quota"},
        {"name": "resource-quota"},
        {"name": "capacity"},
    ])
}

fn generated(seed: usize) -> Value {
    let mut rng = fastrand::Rng::with_seed(seed as u64);
    let name = format!("w{seed}");
    let mut pick = |options: &[Value]| if rng.u8(..3) == 0 { rng.choice(options).unwrap().clone() } else { json!({}) };
    let images = ["registry.example/trusted/a:1", "registry.example/a", "other.example/a:1"]
        .map(|image| json!({"image": image}));
    let security = [
        json!({"privileged": true, "allowPrivilegeEscalation": true}),
        json!({"capabilities": {"add": ["NET_BIND_SERVICE"]}}),
        json!({"capabilities": {"add": ["SYS_ADMIN"]}}),
        json!({"runAsUser": 0}),
        json!({"seccompProfile": {"type": "Unconfined"}}),
    ];
    let token = json!({"sources": [{"serviceAccountToken": {"path": "t"}}]});
    let specs = [
        json!({"hostPID": true}),
        json!({"automountServiceAccountToken": true}),
        json!({"volumes": [{"name": "data", "hostPath": {"path": "/"}}]}),
        json!({"volumes": [{"name": "data", "nfs": {"server": "a", "path": "/"}}]}),
        json!({"volumes": [{"name": "token", "projected": token}]}),
        json!({"initContainers": [{"name": "init", "image": "other.example/init"}]}),
    ];
    let container = with(pick(&images), json!({"securityContext": pick(&security)}));
    let spec = with(json!({"securityContext": {"runAsNonRoot": !seed.is_multiple_of(5)}}), pick(&specs));
    let pod = with(template(&name, container), json!({"spec": spec}));
    match KINDS[seed % KINDS.len()] {
        "Job" => workload("batch/v1", "Job", &name, job_spec(pod)),
        "StatefulSet" if seed.is_multiple_of(2) => {
            let storage = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
            let claims = json!([{"metadata": {"name": "data"}, "spec": storage}]);
            with(app("StatefulSet", &name, pod), json!({"spec": {"volumeClaimTemplates": claims}}))
        }
        kind => app(kind, &name, pod),
    }
}

fn start() -> Install {
    let values = json!({"extraArgs": [], "config": {"plugins": plugins()}});
    let site = Install::helm(Cluster::reuse(&["--controllers"]), values).with_replicas(1);
    site.namespace(TEAM, json!({}));
    site
}

/// The names of the workloads whose controller has had a pod refused by poolgate.
fn refused(cluster: &Cluster) -> HashSet<String> {
    let events = cluster.list(&object("v1", "Event", TEAM, ""));
    let denials = events.iter().filter(|event| text(&event["message"]).contains("poolgate.dev\" denied"));
    denials.filter_map(|event| text(&event["involvedObject"]["name"]).split('-').next().map(String::from)).collect()
}

#[test]
fn the_verdict_on_a_workload_is_that_on_its_real_pods() {
    let site = start();
    let workloads: Vec<_> = (0..amount(40, 240)).map(generated).collect();
    // Each is stored with no replicas before the policy, so that the controllers try even the bad ones.
    let count = |object: &Value, count| json!({"spec": {if object["kind"] == "Job" { "parallelism" } else { "replicas" }: count}});
    for object in &workloads {
        site.create(&with(object.clone(), count(object, 0))).unwrap();
    }
    enforce(&site);
    // A dry run of a namesake's creation passes every webhook, and then finds the name taken.
    let is_admitted = |object: &Value| match site.dry_run(object).unwrap_err() {
        refusal if refusal.reason == "AlreadyExists" => true,
        refusal => refusal.is("InvalidSpec", "kubernetes.workloads.poolgate.dev").map(|()| false).unwrap(),
    };
    let verdicts: Vec<_> = workloads.iter().map(is_admitted).collect();
    let admitted = verdicts.iter().filter(|verdict| **verdict).count();
    assert!((workloads.len() / 4..workloads.len() * 3 / 4).contains(&admitted), "{admitted}");

    // From here on only the pods are judged.
    let config = json!({"workloads": [{"name": "kubernetes", "scope": "none"}], "plugins": plugins()});
    std::fs::rename(site.file(config), site.path("config.yaml")).unwrap();
    eventually(|| site.dry_run(&app("Deployment", "canary", template("canary", privileged()))));
    for object in &workloads {
        site.patch(object, "", count(object, 1)).unwrap();
    }
    let name = |object: &Value| text(&object["metadata"]["name"]).to_owned();
    let made = within(2 * PATIENCE, || {
        let pods = site.list(&object("v1", "Pod", TEAM, ""));
        let made: HashSet<_> = pods.iter().map(|pod| text(&pod["metadata"]["labels"]["app"]).to_owned()).collect();
        let refused = refused(&site);
        let waiting: Vec<_> =
            workloads.iter().map(name).filter(|name| !made.contains(name) && !refused.contains(name)).collect();
        if waiting.is_empty() { Ok(made) } else { Err(waiting) }
    });
    for (object, verdict) in workloads.iter().zip(verdicts) {
        assert_eq!(made.contains(&name(object)), verdict, "{object}");
    }
}

#[test]
fn workloads_from_before_the_policy_never_get_stuck() {
    let site = start();
    let bad = |name| template(name, privileged());
    let deployment = with(app("Deployment", "web", bad("web")), json!({"spec": {"replicas": 3}}));
    let daemon_set = app("DaemonSet", "agent", bad("agent"));
    let job = workload("batch/v1", "Job", "once", job_spec(bad("once")));
    for object in [&deployment, &daemon_set, &job] {
        site.create(object).unwrap();
    }
    let revisions = || site.list(&object("apps/v1", "ControllerRevision", TEAM, "")).len();
    eventually(|| equal([pods_of(&site, "web").len(), pods_of(&site, "once").len(), revisions()], [3, 1, 1]));
    enforce(&site);

    // As an autoscaler does it.
    site.scale(&deployment, 2).unwrap();
    eventually(|| equal(pods_of(&site, "web").len(), 2));
    site.scale(&deployment, 4).unwrap_err().is("InvalidSpec", FAULT).unwrap();

    // A restart keeps the old fault, and its ReplicaSet is written by the controller.
    let replica_sets = || site.list(&object("apps/v1", "ReplicaSet", TEAM, "")).len();
    site.kubectl(&format!("rollout restart deployment/web -n {TEAM}")).ok();
    eventually(|| equal(replica_sets(), 2));

    for (object, target) in [(&deployment, "deployment/web"), (&daemon_set, "daemonset/agent")] {
        let fixed = json!({"spec": {"template": {"spec": pod_spec(json!({}))}}});
        let generation = site.patch(object, "", fixed).unwrap()["metadata"]["generation"].take();
        eventually(|| equal(&site.get(object).unwrap()["status"]["observedGeneration"], &generation));
        let undone = site.kubectl(&format!("rollout undo {target} -n {TEAM}"));
        holds(&undone.err, "admitted as it is a rollback").unwrap();
        undone.ok();
    }

    site.patch(&job, "", json!({"metadata": {"finalizers": ["example.com/hold"]}})).unwrap();
    site.kubectl(&format!("delete job/once deployment/web -n {TEAM} --cascade=foreground --wait=false")).ok();
    eventually(|| equal(pods_of(&site, "once").len() + pods_of(&site, "web").len(), 0));
    site.patch(&job, "", json!({"metadata": {"finalizers": null}})).unwrap();
    eventually(|| site.is_gone(&job).and(site.is_gone(&deployment)));
}
