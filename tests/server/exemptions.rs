//! How narrow an exemption or a `match` can be, and what `scan` says of them.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{
    check::{ADMITTED, assert_verdicts},
    support::*,
};

const REFUSED: &str = "pod-security: ";

fn run(command: &str, entry: Value, objects: &[Value]) -> Ran {
    let config = json!({"plugins": [with(json!({"name": "pod-security"}), entry)]});
    let folder = Folder::of(&[("config.yaml", &config.to_string()), ("files.yaml", &stream(objects))]);
    folder.run(&format!("{command} files.yaml --config config.yaml"))
}

fn check(exemption: Value, objects: &[Value]) -> Ran {
    run("check -o json", json!({"exemptions": [exemption]}), objects)
}

fn adding(capabilities: &[&str]) -> Value {
    json!({"securityContext": {"capabilities": {"add": capabilities}}})
}

fn in_days(days: i64) -> String {
    (Timestamp::now() + SignedDuration::from_hours(24 * days)).strftime("%F").to_string()
}

fn owned_pod(name: &str, api_version: &str, kind: &str, owner: &str) -> Value {
    let owner = json!({"apiVersion": api_version, "kind": kind, "name": owner, "uid": "u", "controller": true});
    let metadata = json!({"labels": {POOL_LABEL: null, "pod-template-hash": "5d4f"}, "ownerReferences": [owner]});
    with(pod("a", name, privileged()), json!({"metadata": metadata}))
}

#[test]
fn containers_and_values_allow_one_thing_in_one_place() {
    let in_container = |pod_name, name: &str, added| pod("a", pod_name, with(adding(added), json!({"name": name})));
    let pods = [
        in_container("a", "egress-init", &["NET_ADMIN"]),
        in_container("b", "egress-init", &["NET_ADMIN", "SYS_ADMIN"]),
        in_container("c", "main", &["NET_ADMIN"]),
        with(in_container("d", "egress-init", &[]), json!({"spec": {"hostPID": true}})),
    ];
    let ran = check(json!({"containers": ["egress-*"], "values": ["NET_ADMIN"]}), &pods);
    assert_verdicts(&ran, &[ADMITTED, "add[1]: must not add \"SYS_ADMIN\"", "NET_ADMIN", "hostPID"]);
    assert_eq!(items(&ran.json()["results"][1]["violations"]).len(), 1);
}

#[test]
fn a_value_may_be_a_port_a_path_or_a_sysctl() {
    let pod = |name, port, path, sysctl| {
        let volumes = json!([{"name": "v", "hostPath": {"path": path}}]);
        let spec = json!({"volumes": volumes, "securityContext": {"sysctls": [{"name": sysctl, "value": "1"}]}});
        with(pod("a", name, json!({"ports": [{"containerPort": 80, "hostPort": port}]})), json!({"spec": spec}))
    };
    let pods = [pod("a", 8080, "/var/log", "kernel.msgmax"), pod("b", 22, "/var/log/pods", "kernel.sem")];
    let ran = check(json!({"values": [8080, "/var/log", "kernel.msgmax"]}), &pods);
    assert_verdicts(&ran, &[ADMITTED, REFUSED]);
    assert_eq!(items(&ran.json()["results"][1]["violations"]).len(), 3);

    let template = |spec| json!({"spec": {"template": {"spec": spec}}});
    let on_host =
        with(pool("a", "p", 1, json!({"ports": [{"containerPort": 8080}]})), template(json!({"hostNetwork": true})));
    assert_verdicts(&check(json!({"values": [8080, true]}), &[on_host]), &[ADMITTED]);
    let nfs = json!({"volumes": [{"name": "v", "nfs": {"server": "a.example", "path": "/var/log"}}]});
    let entry = json!({"args": {"level": "restricted"}, "exemptions": [{"values": ["/var/log"]}]});
    assert_verdicts(
        &run("check -o json", entry, &[with(pool("a", "p", 1, json!({})), template(nfs))]),
        &["[volume-types]"],
    );
}

#[test]
fn a_name_covers_the_workload_and_all_that_stems_from_it() {
    const EXTENSIONS: &str = "extensions.agents.x-k8s.io/v1beta1";
    let of = |api_version, kind, name, spec: Value| with(object(api_version, kind, "a", name), json!({"spec": spec}));
    let template = json!({"spec": with(pod_spec(privileged()), json!({"restartPolicy": "Never"}))});
    let cron = json!({"apiVersion": "batch/v1", "kind": "CronJob", "name": "builders", "uid": "u", "controller": true});
    let exempt = [
        pool("a", "builders", 1, privileged()),
        with(pod("a", "of-pool", privileged()), json!({"metadata": {"labels": {POOL_LABEL: "builders"}}})),
        owned_pod("of-deployment", "apps/v1", "ReplicaSet", "builders-5d4f"),
        with(
            of("batch/v1", "Job", "run-1", json!({"template": template})),
            json!({"metadata": {"ownerReferences": [cron]}}),
        ),
        owned_pod("of-cron-job", "batch/v1", "Job", "run-1"),
        with(
            of("apps/v1", "Deployment", "web", json!({"template": template})),
            json!({"metadata": {"ownerReferences": [cron]}}),
        ),
        owned_pod("of-owned-deployment", "apps/v1", "ReplicaSet", "web-5d4f"),
        of(EXTENSIONS, "SandboxTemplate", "builders", json!({"podTemplate": template})),
        of(EXTENSIONS, "SandboxWarmPool", "warm", json!({"replicas": 1, "sandboxTemplateRef": {"name": "builders"}})),
        of(EXTENSIONS, "SandboxClaim", "claim", json!({"warmPoolRef": {"name": "warm"}})),
    ];
    let others = [pool("a", "others", 1, privileged()), owned_pod("builders", "apps/v1", "ReplicaSet", "others-5d4f")];
    for exemption in [json!({"names": ["builders"], "checks": ["privileged"]}), json!({"names": ["builders"]})] {
        let ran = check(exemption.clone(), &exempt);
        assert_verdicts(&ran, &[ADMITTED; 10]);
        assert!(!ran.out.contains("privileged"), "{}", ran.out);
        assert_verdicts(&check(exemption, &others), &[REFUSED; 2]);
    }
}

#[test]
fn an_exemption_warns_in_its_last_two_weeks_and_is_named_in_a_denial_after_them() {
    let objects = [pool("a", "p", 1, privileged()), pod("a", "p", privileged())];
    for condition in [json!({"checks": ["privileged"]}), json!({"namespaces": ["a"]})] {
        let until = |days| with(condition.clone(), json!({"expires": in_days(days), "reason": "old builder"}));
        let said =
            |verb, days| format!("the exemption plugins[0].exemptions[0] (old builder) {verb} on {}", in_days(days));
        let warnings =
            |ran: Ran| items(&ran.json()["results"]).iter().map(|own| own["warnings"].clone()).collect::<Value>();

        assert_eq!(warnings(check(until(16), &objects)), json!([[], []]));
        let warning = format!("{REFUSED}{}", said("expires", 13));
        assert_eq!(warnings(check(until(13), &objects)), json!([[warning], [warning]]));
        assert_verdicts(&check(until(0), &objects), &[said("expired", 0).as_str(); 2]);

        let renewed = run("check -o json", json!({"exemptions": [until(3), until(90)]}), &objects);
        assert_eq!(warnings(renewed), json!([[], []]));
    }
    let unrelated = check(json!({"checks": ["capabilities"], "expires": "2020-01-01T12:00:00+02:00"}), &objects);
    assert!(unrelated.code == Some(1) && !unrelated.out.contains("expired"), "{}", unrelated.out);
}

#[test]
fn a_shortage_names_the_expired_exemption_too() {
    let entry = json!({"name": "quota", "exemptions": [{"names": ["p"], "expires": "2020-01-01"}]});
    let objects = [own("SandboxQuota", "", "q", json!({"hard": {"replicas": 1}})), pool("a", "p", 2, json!({}))];
    assert_verdicts(&run("check -o json", entry, &objects), &["plugins[0].exemptions[0] expired on 2020-01-01"]);
}

#[test]
fn a_match_selects_namespaces_by_their_labels() {
    let namespace =
        |name, tier| with(object("v1", "Namespace", "", name), json!({"metadata": {"labels": {"tier": tier}}}));
    let objects = [
        pool("a", "p", 1, privileged()),
        pod("a", "p", privileged()),
        pool("b", "p", 1, privileged()),
        pod("b", "p", privileged()),
        namespace("a", "untrusted"),
        namespace("b", "trusted"),
    ];
    let entry = json!({"match": {"namespaceSelector": {"matchLabels": {"tier": "untrusted"}}}});
    assert_verdicts(&run("check -o json", entry, &objects), &[REFUSED, REFUSED, ADMITTED, ADMITTED]);
}

#[test]
fn the_manuals_recipe_lets_the_gateway_add_one_capability_in_one_container() {
    let page = std::fs::read_to_string(repo("docs/plugins.md")).unwrap();
    let recipe = page.split("### The operator's gateway").nth(1).unwrap().split("```").nth(1).unwrap();
    let entries: Value = serde_saphyr::from_str(recipe.trim_start_matches("yaml")).unwrap();
    let exemption = &entries[0]["exemptions"][0];
    let init = |name: &str, container: &str, added| {
        pod("a", name, with(adding(added), json!({"name": container, "image": exemption["images"][0]})))
    };
    let objects = [
        with(pool("a", "p", 1, json!({})), json!({"spec": {"gateway": {"enabled": true}}})),
        init("a", "egress-init", &["NET_ADMIN"]),
        init("b", "egress-init", &["SYS_ADMIN"]),
        init("c", "main", &["NET_ADMIN"]),
    ];
    let as_operator = format!("check -o json --as {}", text(&exemption["users"][0]));
    assert_verdicts(&run(&as_operator, entries[0].clone(), &objects), &[ADMITTED, ADMITTED, REFUSED, REFUSED]);
    assert_verdicts(&run("check -o json", entries[0].clone(), &objects), &[ADMITTED, REFUSED, REFUSED, REFUSED]);

    for (change, said) in [(json!({"values": ["NET_RAW"]}), "NET_ADMIN"), (json!({"expires": "2020-01-01"}), "expired")]
    {
        assert_verdicts(&check(with(exemption.clone(), change), &objects[..1]), &[said]);
    }
}

#[test]
fn pool_spec_has_ceilings_for_the_timeouts() {
    let entry = json!({"name": "pool-spec", "args": {"maxIdleTimeout": "2h", "maxStartupTimeout": "5m"}});
    let pool = |name, idle: Value, startup| {
        with(
            pool("a", name, 1, json!({})),
            json!({"spec": {"defaultIdleTimeout": idle, "defaultStartupTimeout": startup}}),
        )
    };
    let pools = [
        pool("a", json!("120m"), "5m"),
        pool("b", json!("2h1s"), "5m"),
        pool("c", json!("0"), "5m"),
        pool("d", Value::Null, "5m"),
        pool("e", json!("1h"), "6m"),
    ];
    let idle = "spec.defaultIdleTimeout: must be set, above zero and at most 2h [timeout]";
    assert_verdicts(&run("check -o json", entry, &pools), &[ADMITTED, idle, idle, idle, "at most 5m"]);
}

#[test]
fn scan_ends_with_who_would_break_and_with_the_exemptions_that_could_go() {
    let exemptions = json!([
        {"names": ["exempt"], "checks": ["privileged"]},
        {"names": ["gone"], "reason": "a migration"},
        {"namespaces": ["a"], "expires": "2020-01-01"},
        {"users": ["ann"]},
    ]);
    let objects = [
        pool("a", "exempt", 1, privileged()),
        pool("a", "one", 1, privileged()),
        pool("a", "two", 1, privileged()),
        pool("b", "three", 1, adding(&["NET_ADMIN", "SYS_ADMIN"])),
    ];
    let ending = "3 would be refused, of 4 pools and 0 pods

NAMESPACE   PLUGIN         CHECK          MODE      OBJECTS
a           pod-security   privileged     enforce   2
b           pod-security   capabilities   enforce   1

EXEMPTION                  PLUGIN         STATE                  REASON
plugins[0].exemptions[1]   pod-security   unused                 a migration
plugins[0].exemptions[3]   pod-security   unknown without --as
plugins[0].exemptions[2]   pod-security   expired
";
    let said = run("scan --objects", json!({"exemptions": exemptions}), &objects).out;
    assert!(said.ends_with(ending), "{said}");
    let output = run("scan -o json --objects", json!({"exemptions": exemptions}), &objects).json();
    assert_eq!((&output["summary"][0]["objects"], &output["exemptions"][2]["state"]), (&json!(2), &json!("expired")));
}

#[test]
fn an_exemption_for_an_image_or_a_container_does_not_cover_an_image_volume() {
    let mounting = |image: &str| {
        let spec = json!({"volumes": [{"name": "v", "image": {"reference": image}}]});
        let template = json!({"spec": {"template": {"spec": spec}}});
        [with(pod("a", "p", json!({})), json!({"spec": spec})), with(deployment("a", "d", 1, json!({})), template)]
    };
    for (exemption, covers_its_own) in [(json!({"images": [IMAGE]}), true), (json!({"containers": ["main"]}), false)] {
        let config = json!({"plugins": [{"name": "images", "args": {"allow": []}, "exemptions": [exemption]}]});
        let server = Server::with(&config.to_string(), "");
        let status = |object: &Value| server.review("/validate", &creation(object))["status"].take();
        assert_eq!(status(&pod("a", "p", json!({}))), Value::Null);
        for object in mounting("evil.example/tools:1") {
            let status = status(&object);
            equal(text(&status["reason"]), "InvalidSpec").unwrap();
            holds(text(&status["message"]), "volumes[0].image.reference").unwrap();
        }
        assert_eq!(mounting(IMAGE).map(|object| status(&object).is_null()), [covers_its_own; 2]);
    }
}
