//! What the release left in a cluster is still understood.

#[path = "../server/release/fixtures.rs"]
mod fixtures;

use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use serde_json::{Value, json};
use time::{Duration, OffsetDateTime};

use self::fixtures::{assert_prints_keys, exposes, keeps, load, path};
use crate::support::*;

#[test]
fn the_chart_renders_the_released_values() {
    for values in ["values.yaml", "0.2.0/values.yaml"] {
        let mut helm = tool("helm");
        helm.args(["template", "poolgate", "-f", &path(values)]).arg(repo("manifests/chart"));
        let rendered = Ran::of(&mut helm).ok();
        holds(&rendered, "kind: Deployment").and(holds(&rendered, "--cert-secret=poolgate-tls")).unwrap();
    }
}

/// Creates an object with its status, and fails if the API server drops any of it.
fn restore(site: &Cluster, released: &Value) -> Value {
    let mut live = site.create(released).unwrap();
    if !released["status"].is_null() {
        live = site.patch(released, "/status", json!({"status": released["status"]})).unwrap();
    }
    assert_eq!(keeps(&live, released), Ok(()), "{}", url(released));
    live
}

struct Pair {
    certificate: String,
    key: String,
}

fn params(name: &str, hosts: &[&str], days: i64) -> CertificateParams {
    let hosts: Vec<String> = hosts.iter().copied().map(String::from).collect();
    let mut params = CertificateParams::new(hosts).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = OffsetDateTime::now_utc() - Duration::hours(1);
    params.not_after = OffsetDateTime::now_utc() + Duration::days(days);
    params
}

fn authority(name: &str) -> Pair {
    let mut params = params(name, &[], 700);
    let key = KeyPair::generate().unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
    Pair { certificate: params.self_signed(&key).unwrap().pem(), key: key.serialize_pem() }
}

fn issue(signer: &Pair) -> Pair {
    let hosts = ["localhost", "127.0.0.1", "::1", "poolgate.poolgate-system.svc"];
    let mut params = params("poolgate", &hosts, 80);
    let key = KeyPair::generate().unwrap();
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    let issuer = Issuer::from_ca_cert_pem(&signer.certificate, KeyPair::from_pem(&signer.key).unwrap()).unwrap();
    Pair { certificate: params.signed_by(&key, &issuer).unwrap().pem(), key: key.serialize_pem() }
}

/// The Secret during a rotation, when it has the most keys. `other` is the second CA of its bundle.
fn secret(signer: &Pair, other: &Pair, more: Value) -> Value {
    let leaf = issue(signer);
    let data = json!({
        "tls.crt": STANDARD.encode(&leaf.certificate),
        "tls.key": STANDARD.encode(&leaf.key),
        "ca.crt": STANDARD.encode(format!("{}{}", signer.certificate, other.certificate)),
        "signer.crt": STANDARD.encode(&signer.certificate),
        "signer.key": STANDARD.encode(&signer.key),
    });
    let since = OffsetDateTime::now_utc().unix_timestamp().to_string();
    let metadata = json!({
        "labels": {"app.kubernetes.io/name": "poolgate"},
        "annotations": {"poolgate.dev/rotation-step-since": since},
    });
    let fields = json!({"metadata": metadata, "type": "kubernetes.io/tls", "data": with(data, more)});
    with(object("v1", "Secret", HOME, "poolgate-tls"), fields)
}

#[track_caller]
fn assert_served_and_unchanged(site: &Install, secret: &Value) {
    let signer = String::from_utf8(STANDARD.decode(text(&secret["data"]["signer.crt"])).unwrap()).unwrap();
    let address = format!("https://{}/", site.replicas[0].address());
    eventually(|| Http::trusting(&signer, None).get(&address));
    for phase in ["Mutating", "Validating"] {
        eventually(|| {
            let live = site.get(&Install::configuration(phase)).unwrap_or_default();
            equal(&live["webhooks"][0]["clientConfig"]["caBundle"], &secret["data"]["ca.crt"])
        });
    }
    let version = &secret["metadata"]["resourceVersion"];
    throughout(2, || equal(&site.get(secret).unwrap()["metadata"]["resourceVersion"], version));
}

/// The release's hash of a revision: FNV-1a of the pool's uid and the revision's data.
fn revision_hash(uid: &str, data: &str) -> String {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:010x}", uid.bytes().chain(data.bytes()).fold(0xcbf2_9ce4_8422_2325, step) >> 24)
}

/// Creates the released managed pool. Returns it and its children as the release would have stored them there.
fn create_managed_pool(site: &Cluster, namespace: &str) -> Value {
    let mut released = load("stored/managed-pool.json");
    for part in ["pool", "revision", "claim", "pod"] {
        released[part]["metadata"]["namespace"] = namespace.into();
    }
    let old_uid = text(&released["pool"]["metadata"]["uid"]);
    let data = text(&released["hashed"]);
    let old_hash = revision_hash(old_uid, data);
    assert_eq!(released["revision"]["metadata"]["name"], format!("agents-{old_hash}"));

    // The API server chooses the uid, and so the hash.
    let live = site.create(&with(released["pool"].clone(), json!({"metadata": {"uid": null}}))).unwrap();
    keeps(&live["spec"], &released["pool"]["spec"]).unwrap();
    let uid = text(&live["metadata"]["uid"]);
    let moved = released.to_string().replace(old_uid, uid).replace(&old_hash, &revision_hash(uid, data));
    serde_json::from_str(&moved).unwrap()
}

fn await_updated(site: &Cluster, stored: &Value, replicas: u64) {
    let name = &stored["revision"]["metadata"]["name"];
    let expected =
        json!({"replicas": replicas, "updatedReplicas": replicas, "currentRevision": name, "updateRevision": name});
    eventually(|| keeps(&site.get(&stored["pool"]).unwrap()["status"], &expected));
    assert_eq!(site.list(&stored["revision"]).len(), 1);
}

#[test]
fn an_upgrade_keeps_the_certificates_and_rolls_no_pod() {
    let values = json!({"extraArgs": [], "controllers": {"pools": {"enabled": true}}});
    let site = Install::helm(Cluster::reuse(&[]), values);
    let old = authority("poolgate CA 00000001");
    let new = authority("poolgate CA 00000002");
    let next =
        json!({"next-signer.crt": STANDARD.encode(&new.certificate), "next-signer.key": STANDARD.encode(&new.key)});
    let before_switch = site.create(&secret(&old, &new, next)).unwrap();

    site.namespace("upgraded", json!({}));
    let stored = create_managed_pool(&site, "upgraded");
    let status = &stored["pool"]["status"];
    keeps(&site.patch(&stored["pool"], "/status", json!({"status": status})).unwrap()["status"], status).unwrap();
    let children = ["revision", "claim", "pod"].map(|part| restore(&site, &stored[part]));

    let site = site.with_replicas(1);
    assert_served_and_unchanged(&site, &before_switch);

    // The second pod shows that the controller has looked at the first.
    eventually(|| site.scale(&stored["pool"], 2));
    await_updated(&site, &stored, 2);
    assert_eq!(site.list(&stored["pod"]).len(), 2);
    for child in &children {
        let live = site.get(child).unwrap();
        keeps(&live, &with(child.clone(), json!({"metadata": {"resourceVersion": null, "managedFields": null}})))
            .unwrap();
        assert_eq!(live["metadata"]["deletionTimestamp"], Value::Null);
    }

    site.namespace("fresh", json!({}));
    let fresh = create_managed_pool(&site, "fresh");
    await_updated(&site, &fresh, 1);
    keeps(&site.get(&fresh["revision"]).unwrap(), &fresh["revision"]).unwrap();
    let made = site.list(&fresh["pod"]).remove(0);
    let instance = |pod: &Value| text(&pod["metadata"]["labels"]["poolgate.dev/instance"]).to_owned();
    let fresh: Value =
        serde_json::from_str(&fresh.to_string().replace(&instance(&fresh["pod"]), &instance(&made))).unwrap();
    keeps(&made["metadata"], &with(fresh["pod"]["metadata"].clone(), json!({"name": null}))).unwrap();
    keeps(&site.get(&fresh["claim"]).unwrap(), &fresh["claim"]).unwrap();

    let after_switch = secret(&new, &old, json!({"previous-signer.crt": STANDARD.encode(&old.certificate)}));
    assert_served_and_unchanged(&site, &site.request("PUT", &url(&after_switch), &after_switch).unwrap());
}

/// The stored condition says Ready already, so only that of a new generation shows anything.
fn assert_gets_ready(site: &Cluster, resource: &Value, change: Value) {
    let changed = site.patch(resource, "", json!({"spec": change})).unwrap();
    assert_eq!(changed["metadata"]["generation"], 2);
    let ready = json!([{"type": "Ready", "status": "True", "observedGeneration": 2}]);
    eventually(|| keeps(&site.get(resource).unwrap()["status"]["conditions"], &ready));
}

#[test]
fn the_stored_resources_are_honoured_and_the_controllers_report_as_they_did() {
    let controllers = json!({
        "pools": {"enabled": true},
        "managedResources": {"enabled": true},
        "nodes": {"enabled": true, "provider": "/usr/bin/true", "monitorPeriod": "300ms"},
        "fleet": {"enabled": true},
    });
    let values = json!({"extraArgs": ["--reservation-ttl=1h"], "controllers": controllers});
    let site = Install::helm(Cluster::start(&[]), values);
    for surrounding in items(&load("stored/surroundings.json")) {
        site.create(surrounding).unwrap();
    }
    let [_, validating, mutating, copier] = ["library", "admission", "cluster-admission", "managed-resource"]
        .map(|name| restore(&site, &load(&format!("stored/{name}.json"))));
    let mut quota = load("stored/quota.json");
    // A reservation as old as the fixture would have expired.
    quota["status"]["reservations"][0]["time"] = copier["metadata"]["creationTimestamp"].clone();
    restore(&site, &quota);

    let site = site.with_replicas(1);
    // Of 10 replicas, 4 are used and 5 are reserved.
    let two = with(pool("team", "two", 2, json!({})), json!({"metadata": {"labels": {"tier": "sandbox"}}}));
    eventually(|| site.dry_run(&two).err().unwrap_or_default().is("InsufficientResources", "1 of 2 replicas fit"));

    let judged = |name: &str| {
        let labelled =
            with(object("v1", "ConfigMap", "team", name), json!({"metadata": {"labels": {"role": "judged"}}}));
        site.dry_run(&labelled)
    };
    eventually(|| judged("reserved").err().unwrap_or_default().is("Forbidden", "that name is reserved"));
    eventually(|| keeps(&judged("other").unwrap_or_default(), &json!({"data": {"stamped": "true"}})));
    assert_eq!(judged("spared").unwrap()["data"], Value::Null);
    let copy = object("v1", "ConfigMap", "team", "copy");
    eventually(|| keeps(&site.get(&copy).unwrap_or_default(), &json!({"data": {"greeting": "hello"}})));
    assert_gets_ready(&site, &validating, json!({"timeoutSeconds": 24}));
    assert_gets_ready(&site, &mutating, json!({"timeoutSeconds": 24}));
    assert_gets_ready(&site, &copier, json!({"cacheSyncTimeout": "2m"}));
    let counted =
        with(quota["status"].clone(), json!({"countedVersion": null, "summary": null, "observedGeneration": 2}));
    eventually(|| keeps(&site.get(&quota).unwrap()["status"], &counted));
    let mut migrated = site.get(&quota).unwrap();
    assert_eq!(migrated["spec"], with(quota["spec"].clone(), json!({"workloads": ["scitix"]})));
    let status = migrated["status"].take();
    // The summary says more today: what is reserved.
    text(&quota["status"]["summary"]).split(", ").try_for_each(|limit| holds(text(&status["summary"]), limit)).unwrap();

    assert_fleet_errors_keep_their_keys(&site);
    assert_controllers_keep_their_metrics(&site, &copier);
}

fn assert_fleet_errors_keep_their_keys(site: &Cluster) {
    let member =
        json!({"metadata": {"labels": {"poolgate.dev/cluster": "broken"}}, "stringData": {"value": "users: 1"}});
    site.create(&with(object("v1", "Secret", HOME, "broken"), member)).unwrap();
    let kubeconfig = format!("--kubeconfig={}", site.kubeconfig());
    assert_prints_keys(&["probe", "pools.yaml", "--all-clusters", &kubeconfig], 1, "outputs/probe-all-clusters.json");
    assert_prints_keys(&["scan", "--all-clusters", &kubeconfig], 2, "outputs/scan-all-clusters.json");
}

/// A metric with labels is shown only once it has a series. The last needs the API server to stop.
fn assert_controllers_keep_their_metrics(site: &Install, copier: &Value) {
    site.create(&managed(pool("default", "p", 1, json!({})), json!({}))).unwrap();
    site.patch(copier, "", json!({"spec": {"template": "error 'oops'"}})).unwrap();
    let lost =
        json!({"spec": {"providerID": "test://n"}, "status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    site.create(&with(node("n", json!({})), lost)).unwrap();
    eventually(|| exposes(&site.replicas[0], "metrics-in-a-cluster.txt"));

    site.script("stop-apiserver");
    eventually(|| exposes(&site.replicas[0], "metrics-in-an-outage.txt"));
}

#[test]
fn the_quotas_view_and_surcharge_of_0_2_0_keep_their_meaning() {
    let stored = |name: &str| load(&format!("0.2.0/stored/{name}.json"));
    let exempt = json!([{"names": ["a"], "expires": "2999-01-01"}]);
    let plugins = json!([{"name": "preflight", "exemptions": exempt}, {"name": "quota"}]);
    let values = json!({"extraArgs": ["--reservation-ttl=1h"], "config": {"plugins": plugins}});
    let site = Install::helm(Cluster::reuse(&[]), values);
    site.namespace("team", stored("namespace")["metadata"]["labels"].take());
    let web = restore(&site, &stored("deployment"));
    let view = site.create(&stored("view")).unwrap();
    keeps(&view, &stored("view")).unwrap();
    let mut quota = stored("quota");
    quota["status"]["reservations"][0]["time"] = web["metadata"]["creationTimestamp"].clone();
    restore(&site, &quota);
    restore(&site, &stored("quota-without-workloads"));

    // Of 10 CPUs, the Deployment and its surcharge take 3, and 3 are reserved. The other quota counts only pools.
    let site = site.with_replicas(1);
    let full = "InsufficientResources";
    eventually(|| site.refusal(&deployment("team", "more", 5, cpu("1"))).is(full, "4 of 5 replicas fit"));
    site.refusal(&pool("team", "p", 2, cpu("1"))).is(full, "1 of 2 replicas fit. SandboxQuota pools-only").unwrap();
    site.patch(&quota, "", json!({"spec": {"hard": {"pools": 6}}})).unwrap();
    let amounts = json!({"summary": null, "summaryHere": null, "hard": {"pools": "6"}});
    eventually(|| keeps(&site.get(&view).unwrap()["status"], &with(view["status"].clone(), amounts.clone())));
    eventually(|| exposes(&site.replicas[0], "0.2.0/metrics-in-a-cluster.txt"));
}
