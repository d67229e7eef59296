//! `pod-security` against the API server's own PodSecurity admission, on generated pods.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::*;

/// How the API server words each of our checks.
const CHECKS: [(&str, &[&str]); 16] = [
    ("privileged", &["privileged ("]),
    ("host-namespaces", &["host namespaces ("]),
    ("host-path", &["hostPath volumes (", "\"hostPath\""]),
    ("host-ports", &["hostPort ("]),
    ("host-probes", &["probe or lifecycle host ("]),
    ("host-process", &["hostProcess ("]),
    ("capabilities", &["capabilities ("]),
    ("apparmor", &["forbidden AppArmor profile"]),
    ("selinux", &["seLinuxOptions ("]),
    ("proc-mount", &["procMount ("]),
    ("seccomp", &["seccompProfile ("]),
    ("sysctls", &["forbidden sysctls ("]),
    ("volume-types", &["\"nfs\"", "\"gitRepo\""]),
    ("privilege-escalation", &["allowPrivilegeEscalation != false"]),
    ("run-as-non-root", &["runAsNonRoot != true"]),
    ("run-as-user", &["runAsUser=0 ("]),
];

/// Changes to a security context, harmless and not, that fit both a pod and a container.
fn shared_changes() -> Value {
    json!([
        {"runAsNonRoot": false}, {"runAsNonRoot": true}, {"runAsNonRoot": null}, {"runAsUser": 0}, {"runAsUser": 1000},
        {"seccompProfile": {"type": "Unconfined"}}, {"seccompProfile": {"type": "RuntimeDefault"}}, {"seccompProfile": null},
        {"seccompProfile": {"type": "Localhost", "localhostProfile": "p"}},
        {"appArmorProfile": {"type": "Unconfined"}}, {"appArmorProfile": {"type": "Localhost", "localhostProfile": "p"}},
        {"seLinuxOptions": {"type": "spc_t"}}, {"seLinuxOptions": {"type": "container_engine_t", "level": "s0"}},
        {"seLinuxOptions": {"user": "u"}}, {"seLinuxOptions": {"role": "r"}}, {"windowsOptions": {"hostProcess": false}},
    ])
}

fn container(rng: &mut Rng, name: &str) -> Value {
    let mut container = json!({"name": name, "image": IMAGE, "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}});
    let own = json!([
        {"privileged": true, "allowPrivilegeEscalation": null}, {"privileged": false}, {"allowPrivilegeEscalation": true},
        {"capabilities": null}, {"capabilities": {"drop": ["all"]}}, {"capabilities": {"add": ["NET_ADMIN"]}}, {"capabilities": {"add": ["CHOWN"]}},
        {"capabilities": {"add": ["NET_BIND_SERVICE"]}}, {"capabilities": {"add": ["NET_RAW", "KILL"]}}, {"procMount": "Unmasked"}, {"procMount": "Default"},
    ]);
    let rest = json!([
        {"ports": [{"containerPort": 80}]}, {"ports": [{"containerPort": 81, "hostPort": 81}]},
        {"livenessProbe": {"httpGet": {"port": 80, "host": "example.com"}}}, {"readinessProbe": {"tcpSocket": {"port": 80, "host": "example.com"}}},
        {"startupProbe": {"httpGet": {"port": 80}}}, {"lifecycle": {"preStop": {"httpGet": {"port": 80, "host": "example.com"}}}},
    ]);
    for _ in 0..rng.usize(..5) / 2 {
        let change = match rng.u8(..5) {
            0 => pick(rng, rest.clone()),
            1 | 2 => json!({"securityContext": pick(rng, own.clone())}),
            _ => json!({"securityContext": pick(rng, shared_changes())}),
        };
        container = with(container, change);
    }
    container
}

fn generated(rng: &mut Rng) -> Value {
    let mut spec = json!({"containers": [container(rng, "a")], "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}}});
    if rng.u8(..3) == 0 {
        spec["initContainers"] = json!([with(container(rng, "i"), json!({"restartPolicy": "Always"}))]);
    }
    if spec.to_string().contains("Unmasked") {
        spec["hostUsers"] = false.into();
    }
    let volume = |kind: &str, source| json!({"volumes": [{"name": "v", kind: source}]});
    let sysctl = |name| json!({"securityContext": {"sysctls": [{"name": name, "value": "1"}]}});
    let windows = json!({"os": {"name": "windows"}, "initContainers": null, "containers": [{"name": "a", "image": IMAGE}], "securityContext": {"seccompProfile": null}});
    let own = json!([
        {"hostNetwork": true}, {"hostPID": true}, {"hostIPC": true}, {"hostUsers": false},
        volume("hostPath", json!({"path": "/"})), volume("nfs", json!({"server": "s", "path": "/"})), volume("gitRepo", json!({"repository": "r"})),
        volume("emptyDir", json!({})), volume("secret", json!({"secretName": "s"})), volume("csi", json!({"driver": "d"})),
        sysctl("kernel.msgmax"), sysctl("net.ipv4.tcp_rmem"), sysctl("net.core.somaxconn"), windows,
        with(windows.clone(), json!({"hostNetwork": true, "securityContext": {"windowsOptions": {"hostProcess": true}}})),
    ]);
    for _ in 0..rng.usize(..3) {
        spec = with(
            spec,
            if rng.bool() { pick(rng, own.clone()) } else { json!({"securityContext": pick(rng, shared_changes())}) },
        );
    }
    let mut pod = with(object("v1", "Pod", "", "p"), json!({"spec": spec}));
    if rng.u8(..12) == 0 {
        let profile = pick(rng, json!(["unconfined", "runtime/default", "localhost/p"]));
        pod["metadata"]["annotations"] = json!({"container.apparmor.security.beta.kubernetes.io/a": profile});
    }
    pod
}

#[test]
fn it_fails_the_same_checks_as_the_api_server_at_both_levels() {
    let entry = |level| json!({"name": "pod-security", "match": {"namespaces": [format!("our-{level}")]}, "args": {"level": level}});
    let site = Install::start(json!({"config": {"plugins": [entry("baseline"), entry("restricted")]}}));
    let mut rng = Rng::with_seed(7);
    let pods: Vec<_> = (0..amount(350, 700)).map(|_| generated(&mut rng)).collect();
    for (level, checks) in [("baseline", &CHECKS[..12]), ("restricted", &CHECKS[..])] {
        site.namespace(&format!("their-{level}"), json!({"pod-security.kubernetes.io/enforce": level}));
        site.namespace(&format!("our-{level}"), json!({"poolgate.dev/enforce": "true"}));
        let verdicts = in_parallel(3, &pods, |pod| {
            let ask = |side| {
                site.dry_run(&with(pod.clone(), json!({"metadata": {"namespace": format!("{side}-{level}")}})))
                    .err()
                    .unwrap_or_default()
            };
            let theirs = ask("their");
            let ours = ask("our");
            // Not a valid pod: it never reached our webhook.
            if ours.code == 422 {
                return None;
            }
            assert!(matches!((theirs.code, ours.code), (0, 0) | (403, 400)), "{pod}\n{theirs:?}\n{ours:?}");
            let expected: BTreeSet<_> = checks
                .iter()
                .filter(|(_, words)| words.iter().any(|word| theirs.message.contains(word)))
                .map(|(name, _)| *name)
                .collect();
            let found: BTreeSet<_> = CHECKS
                .iter()
                .map(|(name, _)| *name)
                .filter(|name| ours.message.contains(&format!(" [{name}]")))
                .collect();
            assert_eq!(found, expected, "{pod}\n{theirs:?}\n{ours:?}");
            Some(found)
        });
        let compared: Vec<_> = verdicts.into_iter().flatten().collect();
        assert!(
            compared.len() >= amount(250, 500)
                && compared.iter().filter(|failed| failed.is_empty()).count() >= amount(25, 50),
            "{}",
            compared.len()
        );
        assert_eq!(
            compared.into_iter().flatten().collect::<BTreeSet<_>>(),
            checks.iter().map(|(name, _)| *name).collect()
        );
    }
}

#[test]
fn check_reads_a_namespaces_labels_as_the_api_server_does_in_each_version() {
    let cluster = Cluster::reuse(&[]);
    let mut rng = Rng::with_seed(8);
    let mut namespaces = Vec::new();
    for level in ["baseline", "restricted"] {
        for version in ["v1.7", "v1.18", "v1.21", "v1.22", "v1.24", "v1.30", "v1.33", "latest"] {
            let labels = json!({"pod-security.kubernetes.io/enforce": level, "pod-security.kubernetes.io/enforce-version": version});
            let name = format!("{level}-{}", version.replace('.', "-"));
            cluster.namespace(&name, labels.clone());
            namespaces.push(with(object("v1", "Namespace", "", &name), json!({"metadata": {"labels": labels}})));
        }
    }
    let placed = |index: usize| {
        let namespace = &namespaces[index % namespaces.len()]["metadata"]["name"];
        with(generated(&mut rng), json!({"metadata": {"name": format!("p{index}"), "namespace": namespace}}))
    };
    let pods: Vec<_> = (0..amount(400, 2000)).map(placed).collect();
    let folder =
        Folder::of(&[("config.yaml", "plugins: []"), ("pods.yaml", &stream(&[pods.clone(), namespaces].concat()))]);
    let output = folder.run("check -o json --config config.yaml pods.yaml").json();

    let refusals = in_parallel(2, &pods, |pod| cluster.refusal(pod));
    let valid = refusals.iter().zip(items(&output["results"])).zip(&pods).filter(|((theirs, _), _)| theirs.code != 422);
    let mut admitted = 0;
    for ((theirs, ours), pod) in valid {
        let is_listed = |(name, _): &&(&str, _)| items(&ours["violations"]).iter().any(|own| own["check"] == *name);
        let is_said = |(_, words): &&(_, &[&str])| words.iter().any(|word| theirs.message.contains(word));
        assert!(CHECKS.iter().filter(is_listed).eq(CHECKS.iter().filter(is_said)), "{pod}\n{theirs:?}\n{ours}");
        assert_eq!(ours["allowed"], theirs.code == 0, "{pod}\n{theirs:?}\n{ours}");
        admitted += usize::from(theirs.code == 0);
    }
    assert!((50..pods.len() - 100).contains(&admitted), "{admitted}");
}
