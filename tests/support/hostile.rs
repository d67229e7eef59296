//! A seeded generator of pods and pools that are wide, deep or padded, up to each limit and past it, and a
//! cluster in which every built-in plugin has work to do.

use serde_json::{Value, json};

use super::{IMAGE, POOL_LABEL, documents, node, object, own, pool, with};

pub const NAMESPACES: usize = 8;

pub fn config() -> String {
    let resources = json!({"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"cpu": 1, "memory": "1Gi"}});
    let profile = json!({"seccompProfile": {"type": "RuntimeDefault"}, "runAsNonRoot": true});
    let security = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}, "appArmorProfile": {"type": "RuntimeDefault"}});
    let plugins = json!([
        {"name": "defaults", "args": {"pod": {"spec": {"securityContext": profile}}, "container": {"resources": resources, "securityContext": security}}},
        {"name": "sidecar", "args": {
            "initContainers": [{"name": "proxy", "image": IMAGE, "restartPolicy": "Always"}],
            "volumes": [{"name": "shared", "emptyDir": {}}],
            "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
            "env": [{"name": "PROXY", "value": "localhost"}],
        }},
        {"name": "isolation", "args": {"runtimeClasses": ["gvisor"]}},
        {"name": "pool-spec"},
        {"name": "images", "mode": "warn", "args": {"allow": ["registry.example/"], "forbidLatest": true}},
        {"name": "pod-security", "mode": "warn", "args": {"level": "restricted"}, "exemptions": [{"images": ["other.example/"]}]},
        {"name": "quota"},
        {"name": "resource-quota"},
        {"name": "capacity"},
    ]);
    json!({"plugins": plugins}).to_string()
}

/// Nodes, a quota, and in each namespace a ResourceQuota, a LimitRange and a pool named `stored`.
pub fn cluster(nodes: usize, stored_env: usize) -> String {
    let taints = json!({"metadata": {"labels": {"zone": "a"}}, "spec": {"taints": [{"key": "sandbox", "effect": "NoSchedule"}]}});
    let nodes = (0..nodes).map(|index| node(&format!("n{index}"), json!({"cpu": 64, "memory": "256Gi", "pods": 110})));
    let mut objects: Vec<_> = nodes.map(|node| with(node, taints.clone())).collect();
    objects.push(own("SandboxQuota", "", "q", json!({"hard": {"requests.cpu": "1M"}})));
    let class = json!({"handler": "runsc", "scheduling": {"tolerations": [{"key": "sandbox", "operator": "Exists"}]}});
    objects.push(with(object("node.k8s.io/v1", "RuntimeClass", "", "gvisor"), class));
    for namespace in (0..NAMESPACES).map(|index| format!("t{index}")) {
        let limits = json!([{"type": "Container", "default": {"ephemeral-storage": 0}}]);
        objects.push(with(object("v1", "LimitRange", &namespace, "l"), json!({"spec": {"limits": limits}})));
        objects.push(with(object("v1", "ResourceQuota", &namespace, "r"), json!({"spec": {"hard": {"cpu": "1M"}}})));
        objects.push(pool(&namespace, "stored", 0, json!({"env": vec![json!({"name": "E"}); stored_env]})));
    }
    documents(&objects)
}

/// One way to be large.
pub struct Shape {
    pub name: &'static str,
    /// The largest size that is within the limits.
    pub limit: usize,
    /// A pod's `spec` of a given size. It may go on with more of the pod's fields.
    pub spec: fn(usize) -> String,
}

fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(",")
}

fn same(count: usize, item: &str) -> String {
    vec![item; count].join(",")
}

/// `fields` go in the one container, and `rest` in the spec.
fn spec(fields: &str, rest: &str) -> String {
    let comma = |text: &str| if text.is_empty() { "" } else { "," };
    format!(r#"{{"containers":[{{"name":"a","image":"{IMAGE}"{}{fields}}}]{}{rest}}}"#, comma(fields), comma(rest))
}

fn affinity(terms: &str) -> String {
    let required = format!(r#""requiredDuringSchedulingIgnoredDuringExecution":{{"nodeSelectorTerms":[{terms}]}}"#);
    spec("", &format!(r#""affinity":{{"nodeAffinity":{{{required}}}}}"#))
}

fn containers(count: usize, fields: &str) -> String {
    format!(r#""containers":[{}]"#, list(count, |i| format!(r#"{{"name":"c{i}","image":"{IMAGE}"{fields}}}"#)))
}

#[rustfmt::skip]
pub const SHAPES: [Shape; 24] = [
    Shape { name: "empty containers", limit: 1000, spec: |n| format!(r#"{{"containers":[{}]}}"#, same(n, "{}")) },
    Shape { name: "containers and volumes", limit: 1000, spec: |n| {
        format!(r#"{{{},"volumes":[{}]}}"#, containers(n, ""), list(n, |i| format!(r#"{{"name":"v{i}"}}"#)))
    } },
    Shape { name: "containers with limits", limit: 1000, spec: |n| {
        let limits = list(16, |i| format!(r#""example.com/r{i}":1"#));
        format!("{{{}}}", containers(n, &format!(r#","resources":{{"limits":{{{limits}}}}}"#)))
    } },
    Shape { name: "fields of volumes", limit: 1000, spec: |n| {
        spec("", &format!(r#""volumes":[{}]"#, list(n, |i| format!(r#"{{"name":"v{i}",{}}}"#, list(15, |k| format!(r#""k{k}":1"#))))))
    } },
    Shape { name: "token mounts", limit: 1000, spec: |n| {
        let token = r#""volumes":[{"name":"kube-api-access-a","projected":{"sources":[{"serviceAccountToken":{}}]}}]"#;
        format!("{{{},{token}}}", containers(19, &format!(r#","volumeMounts":[{}]"#, same(n, r#"{"name":"kube-api-access-a"}"#))))
    } },
    Shape { name: "env", limit: 19_990, spec: |n| spec(&format!(r#""env":[{}]"#, list(n, |i| format!(r#"{{"name":"E{i}"}}"#))), "") },
    Shape { name: "env that the sidecar replaces", limit: 19_990, spec: |n| spec(&format!(r#""env":[{}]"#, same(n, r#"{"name":"PROXY"}"#)), "") },
    Shape { name: "mistyped env", limit: 19_990, spec: |n| spec(&format!(r#""env":[{}]"#, same(n, "1")), "") },
    Shape { name: "host ports", limit: 19_990, spec: |n| spec(&format!(r#""ports":[{}]"#, same(n, r#"{"containerPort":1}"#)), r#""hostNetwork":true"#) },
    Shape { name: "capabilities", limit: 19_990, spec: |n| spec(&format!(r#""securityContext":{{"capabilities":{{"add":[{}]}}}}"#, same(n, r#""X""#)), "") },
    Shape { name: "projected sources", limit: 19_990, spec: |n| spec("", &format!(r#""volumes":[{{"name":"v","projected":{{"sources":[{}]}}}}]"#, same(n, "{}"))) },
    Shape { name: "tolerations", limit: 19_990, spec: |n| spec("", &format!(r#""tolerations":[{}]"#, list(n, |i| format!(r#"{{"key":"k{i}"}}"#)))) },
    Shape { name: "node selector", limit: 19_990, spec: |n| spec("", &format!(r#""nodeSelector":{{{}}}"#, list(n, |i| format!(r#""k{i}":"""#)))) },
    Shape { name: "annotations", limit: 19_990, spec: |n| {
        let annotations = list(n, |i| format!(r#""container.apparmor.security.beta.kubernetes.io/c{i}":"x""#));
        format!(r#"{},"metadata":{{"annotations":{{{annotations}}}}}"#, spec("", ""))
    } },
    Shape { name: "affinity terms", limit: 500, spec: |n| affinity(&same(n, r#"{"matchExpressions":[{"key":"zone","operator":"In","values":["b"]}]}"#)) },
    Shape { name: "affinity values", limit: 199_900, spec: |n| {
        affinity(&format!(r#"{{"matchExpressions":[{{"key":"zone","operator":"In","values":[{}]}}]}}"#, list(n, |i| format!(r#""z{i}""#))))
    } },
    Shape { name: "resource names", limit: 64, spec: |n| spec(&format!(r#""resources":{{"limits":{{{}}}}}"#, list(n, |i| format!(r#""{}/{i}":1"#, "r".repeat(1000)))), "") },
    Shape { name: "args", limit: 199_900, spec: |n| spec(&format!(r#""args":[{}]"#, same(n, r#""""#)), "") },
    Shape { name: "small objects", limit: 19_990, spec: |n| spec("", &format!(r#""x":[{}]"#, same(n, r#"{"a":{"a":{"a":{"a":{"a":{"a":{"a":{"a":{"a":0}}}}}}}}}"#))) },
    Shape { name: "fields of the spec", limit: 19_990, spec: |n| spec("", &list(n, |i| format!(r#""k{i}":0"#))) },
    Shape { name: "depth", limit: 97, spec: |n| spec("", &format!(r#""x":{}{}"#, "[".repeat(n), "]".repeat(n))) },
    Shape { name: "a long name", limit: 1024, spec: |n| spec("", &format!(r#""runtimeClassName":"{}""#, "g".repeat(n))) },
    Shape { name: "a long argument", limit: PADDING, spec: |n| spec(&format!(r#""args":["\n{}"]"#, "x".repeat(n.min(PADDING))), "") },
    Shape { name: "escapes", limit: PADDING / 6, spec: |n| spec(&format!(r#""args":["{}"]"#, r"\u003c".repeat(n.min(PADDING / 6))), "") },
];

/// A body may have 32 MiB.
const PADDING: usize = 31 << 20;

pub struct Case {
    pub title: String,
    pub path: &'static str,
    pub body: String,
    /// It is past a limit by far, so that it must be refused.
    pub is_too_large: bool,
}

/// Each shape comes in turn, and the rest is by the seed. `most` caps the size of a body.
pub fn case(seed: usize, most: usize) -> Case {
    let mut rng = fastrand::Rng::with_seed(seed as u64);
    let shape = &SHAPES[seed % SHAPES.len()];
    let limit = shape.limit;
    let mut size =
        [limit / 50 + 1, limit / 5, limit / 2, limit - 2, limit - 2, limit, limit * 2, limit * 25, limit * 199]
            [rng.usize(..9)];
    let is_pool = rng.u8(..4) > 0;
    let is_update = rng.bool();
    let path = if rng.u8(..3) == 0 { "/mutate" } else { "/validate" };
    let namespace = format!("t{}", rng.usize(..NAMESPACES));

    // Numbers in names grow longer, so this leaves room for two more digits.
    let each =
        ((shape.spec)(2000).len() - (shape.spec)(1000).len()).div_ceil(1000) + if limit < PADDING / 6 { 2 } else { 0 };
    size = size.min(most / each / if is_update { 2 } else { 1 });
    let object = |replicas: u32, label: &str| {
        let metadata = format!(r#""metadata":{{"name":"p","labels":{{"{POOL_LABEL}":"stored","a":"{label}"}}}}"#);
        let spec = (shape.spec)(size);
        if is_pool {
            format!(
                r#"{{{metadata},"spec":{{"replicas":{replicas},"idleImage":"{IMAGE}x","template":{{"spec":{spec}}}}}}}"#
            )
        } else {
            format!(r#"{{{metadata},"spec":{spec}}}"#)
        }
    };
    let resource =
        if is_pool { r#"{"group":"agents.navix.sh","resource":"sandboxpools"}"# } else { r#"{"resource":"pods"}"# };
    let (operation, old) = if is_update { ("UPDATE", object(1_000_000, "old")) } else { ("CREATE", "null".into()) };
    let new = object([1, 1_000_000][rng.usize(..2)], "new");
    let request = format!(
        r#""uid":"{seed}","operation":"{operation}","resource":{resource},"namespace":"{namespace}","dryRun":true"#
    );
    Case {
        title: format!(
            "seed {seed}: {operation} of a {} at {path}, {} of {size}",
            if is_pool { "pool" } else { "pod" },
            shape.name
        ),
        path,
        body: format!(r#"{{"request":{{{request},"object":{new},"oldObject":{old}}}}}"#),
        is_too_large: size >= limit * 2 && limit < PADDING / 6,
    }
}
