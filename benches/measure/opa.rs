//! poolgate against OPA, on the same two policies, and the default chain against no plugin at all.

use std::{net::TcpListener, process::Child};

use serde_json::{Value, json};

use crate::{
    load::{Target, costs, pinned, serve},
    sample,
    support::*,
};

const CONTAINERS: &str = "local pod = a.admissionRequest().object; \
    local containers = [{list: list, index: index, own: pod.spec[list][index]} \
      for list in ['initContainers', 'containers', 'ephemeralContainers'] if list in pod.spec for index in std.range(0, std.length(pod.spec[list]) - 1)];";
const MUTATE: &str = "a.patched('', \
    [a.jsonPatchOp('add', '/metadata/labels/example.com~1managed', 'true') for _ in [0] if !('example.com/managed' in pod.metadata.labels)] + \
    [a.jsonPatchOp('add', '/spec/' + c.list + '/' + c.index + '/securityContext/allowPrivilegeEscalation', false) for c in containers \
      if !('allowPrivilegeEscalation' in c.own.securityContext) && !std.get(c.own.securityContext, 'privileged', false)])";
const VALIDATE: &str = "local refused = [c.own.image for c in containers if !std.startsWith(c.own.image, 'registry.example/agents/')]; \
    if refused == [] then a.allowed() else a.denied(std.join(', ', refused))";

pub fn images() -> Value {
    json!({"name": "images", "args": {"allow": ["registry.example/agents/"]}})
}

pub fn jsonnet_validation(name: &str) -> Value {
    admission("default", name, false, &[CONTAINERS, VALIDATE].concat())
}

struct Opa(Child, String);

impl Opa {
    /// It logs only errors, which is in its favour.
    fn start(certificates: &Server) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let mut command = pinned(tool("opa").get_program());
        command.args(["run", "--server", "--skip-version-check", "--log-level=error", "--addr", &address]);
        command
            .arg("--tls-cert-file")
            .arg(certificates.file("certs/tls.crt"))
            .arg("--tls-private-key-file")
            .arg(certificates.file("certs/tls.key"));
        let opa = Self(
            command.arg(repo("benches/policy.rego")).stderr(std::process::Stdio::null()).spawn().unwrap(),
            address,
        );
        eventually(|| Http::unverified().get(&format!("https://{}/health", opa.1)));
        opa
    }

    fn target(&self, rule: &str, review: &Value) -> Target<'_> {
        Target {
            url: format!("https://{}/v0/data/bench/{rule}", self.1),
            body: sample::wire(review),
            pids: Box::new(|| vec![self.0.id()]),
        }
    }
}

impl Drop for Opa {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn compare() {
    let defaults = json!({"pod": {"metadata": {"labels": {"example.com/managed": "true"}}}, "container": {"securityContext": {"allowPrivilegeEscalation": false}}});
    let objects = [
        pool("default", "pool", 1, json!({})),
        admission("default", "mutate", true, &[CONTAINERS, MUTATE].concat()),
        jsonnet_validation("validate"),
    ];
    let native = serve(Some(json!([{"name": "defaults", "args": defaults}, images()])), &objects);
    let chain = serve(None, &objects);
    let jsonnet = serve(Some(json!([])), &objects);
    let opa = Opa::start(&native);
    let review = sample::ordinary();
    println!(
        "review: {} bytes; idle RSS with the default chain: {:.1} MiB",
        review.to_string().len(),
        chain.memory("VmRSS")
    );

    let trio = |rule: &str, review: &Value| {
        [
            opa.target(rule, review),
            Target::of(&native, &format!("/{rule}"), review),
            Target::of(&jsonnet, &format!("/dynamic/default/{rule}"), review),
        ]
    };
    let foreign: Value = serde_json::from_str(&review.to_string().replace(IMAGE, "evil.example/a:1")).unwrap();
    for (rule, review, is_allowed) in
        [("mutate", &review, true), ("validate", &review, true), ("validate", &foreign, false)]
    {
        let answers = trio(rule, review)
            .map(|target| target.ask())
            .map(|answer| (answer["allowed"].clone(), sample::patched(review.clone(), &answer)));
        assert!(
            answers.iter().all(|answer| *answer == answers[0]
                && answer.0 == is_allowed
                && (answer.1 != *review) == (rule == "mutate")),
            "{rule}: the answers differ"
        );
    }

    println!(
        "{:20} {:>8} {:>10} {:>8} {:>8} {:>8} {:>10}",
        "", "CPU µs", "reviews/s", "p50 µs", "p99 µs", "RSS MiB", "OPA / this"
    );
    for rule in ["mutate", "validate"] {
        let targets = trio(rule, &review);
        let measured = costs(&targets.each_ref(), 2);
        for ((name, target), (cpu, rate)) in ["OPA", "plugin", "Jsonnet"].iter().zip(&targets).zip(&measured) {
            let ((p50, p99), memory) = (target.latency(200), memory(&(target.pids)(), "VmRSS"));
            println!(
                "{:20} {cpu:8.1} {rate:10.0} {p50:8.0} {p99:8.0} {memory:8.1} {:10.1}",
                format!("{rule}, {name}"),
                measured[0].0 / cpu
            );
        }
    }

    let mutate = Target::of(&chain, "/mutate", &review);
    let validate = Target::of(&chain, "/validate", &sample::patched(review.clone(), &mutate.ask()));
    assert_eq!(validate.ask()["allowed"], true);
    let untaken = Target::of(
        &chain,
        "/validate",
        &with(
            review,
            json!({"request": {"resource": {"resource": "podtemplates"}, "requestResource": null, "kind": {"kind": "PodTemplate"}}}),
        ),
    );
    // What the kernel, TLS, HTTP and the log line cost, with no pod to read.
    let empty = Target::of(&chain, "/validate", &json!({"request": {"uid": "1", "operation": "CONNECT"}}));
    let measured = costs(&[&untaken, &mutate, &validate, &empty], 2);
    for (name, (cpu, _)) in
        ["no plugin takes it", "default chain, /mutate", "default chain, /validate", "an empty review"]
            .iter()
            .zip(&measured)
    {
        println!("{name:26} {cpu:6.1} µs, {:.2} times the first", cpu / measured[0].0);
    }
}
