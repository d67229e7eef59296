//! `/mutate` and `/validate` over HTTPS.

use std::{
    fs,
    io::{ErrorKind, Read},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
    time::Duration,
};

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn with_no_flags_it_makes_certificates_and_answers_a_review_typed_by_hand() {
    let server = Server::start(&[]);
    assert_eq!(fs::metadata(server.file("certs/tls.key")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!((server.ops("/healthz").code, server.ops("/readyz").code), (200, 200));

    let printed =
        eventually(|| server.log().lines().find(|line| line.contains("curl")).map(String::from).ok_or("no curl line"));
    let response = server.review("/mutate", &serde_json::from_str(printed.rsplit('\'').nth(1).unwrap()).unwrap());
    assert_eq!(response["patchType"], "JSONPatch");
    holds(patch_of(&response).to_string(), "RuntimeDefault").unwrap();

    let response = server.review("/validate", &creation(&pool("a", "p", 1, privileged())));
    assert_eq!((&response["status"]["code"], &response["status"]["reason"]), (&json!(400), &json!("InvalidSpec")));
    holds(
        text(&response["status"]["message"]),
        "pod-security: spec.template.spec.containers[0].securityContext.privileged",
    )
    .unwrap();
    assert_eq!(response["auditAnnotations"]["denied-by"], "pod-security");
    eventually(|| holds(server.log(), r#"verdict="denied" reason="InvalidSpec" plugin="pod-security""#));
    assert!(!server.log().contains(IMAGE));
}

#[test]
fn every_captured_review_gets_a_valid_answer_in_its_own_version() {
    let server = Server::start(&["--config", &repo("examples/config.yaml").to_string_lossy()]);
    let files = fs::read_dir(repo("tests/fixtures/reviews")).unwrap().map(|entry| entry.unwrap().path());
    let reviews: Vec<Value> = files.filter_map(|file| serde_json::from_slice(&fs::read(file).unwrap()).ok()).collect();
    assert_eq!(reviews.len(), 48);
    for (mut review, version) in
        reviews.iter().flat_map(|review| ["v1", "v1beta1"].map(|version| (review.clone(), version)))
    {
        review["apiVersion"] = format!("admission.k8s.io/{version}").into();
        let answer = server.post("/mutate?timeout=10s", review.to_string()).json();
        assert_eq!(
            (&answer["apiVersion"], &answer["response"]["uid"]),
            (&review["apiVersion"], &review["request"]["uid"])
        );
        assert_eq!(answer["response"]["allowed"], true, "{answer}");
        assert_eq!(answer["response"]["patch"].is_null(), answer["response"]["patchType"].is_null());
        assert!(answer["response"]["patch"].is_null() || review["request"]["operation"] != "DELETE");

        let patch: json_patch::Patch = serde_json::from_value(patch_of(&answer["response"])).unwrap();
        json_patch::patch(&mut review["request"]["object"], &patch).unwrap();
        let verdict = server.review("/validate", &review);
        assert!(verdict["patch"].is_null());
        // Of them all, only the debug container breaks this config.
        if review["request"]["subResource"] == "ephemeralcontainers" {
            assert_eq!(verdict["status"]["reason"], "InvalidSpec");
            holds(text(&verdict["status"]["message"]), "ephemeralContainers[0].securityContext.capabilities").unwrap();
        } else {
            assert_eq!(verdict["allowed"], true, "{verdict}");
        }
    }
}

#[test]
fn a_body_that_is_no_review_gets_the_reason() {
    let server = Server::start(&[]);
    for (body, reason) in
        [(&b""[..], "EOF"), (b"{\"request\":", "EOF"), (b"{\"request\":{}}", "request.uid"), (b"\xc3\x28", "not UTF-8")]
    {
        let reply = server.post("/validate", body);
        assert_eq!(reply.code, 400);
        holds(reply.body, reason).unwrap();
    }
    let reply = server.post("/validate", vec![b' '; (32 << 20) + 1]);
    assert_eq!((reply.code, reply.body.trim()), (413, "the body is larger than 32 MiB"));
    assert_eq!(server.metric("poolgate_requests_total{endpoint=\"validate\",result=\"rejected\""), 5.0);
}

#[test]
fn a_review_saved_by_powershell_or_of_twenty_megabytes_is_judged() {
    let server = Server::start(&[]);
    let bad = pool("a", "p", 1, privileged());
    let utf16: Vec<_> = format!("\u{feff}{}\r\n", creation(&bad)).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let large = creation(&with(bad, json!({"metadata": {"annotations": {"a": "x".repeat(20 << 20)}}})));
    for body in [utf16, large.to_string().into_bytes()] {
        holds(server.post("/validate", body).body, "privileged: must not be true").unwrap();
    }
}

#[test]
fn an_object_nested_too_deep_is_refused_and_yet_can_be_removed() {
    let server = Server::start(&[]);
    let deep = |finalizers: &str, replicas| {
        let nest = format!("{}{}", "[".repeat(9000), "]".repeat(9000));
        format!(
            r#"{{"kind":"SandboxPool","metadata":{{"finalizers":[{finalizers}]}},"spec":{{"replicas":{replicas},"x":{nest}}}}}"#
        )
    };
    let ask = |operation, object: &str, old: &str| {
        let body =
            format!(r#"{{"request":{{"uid":"u","operation":"{operation}","object":{object},"oldObject":{old}}}}}"#);
        server.post("/validate", body).json()["response"].take()
    };
    let old = deep("\"a/b\"", 2);
    holds(text(&ask("CREATE", &old, "null")["status"]["message"]), "spec.x[0]").unwrap();
    assert_eq!(ask("UPDATE", &deep("", 3), &old)["status"]["reason"], "InvalidSpec");
    assert_eq!(ask("UPDATE", &deep("", 1), &old)["allowed"], true);
    assert_eq!(ask("DELETE", "null", &old)["allowed"], true);
}

#[test]
fn stalled_connections_are_closed_and_hold_no_one_up() {
    let server = Server::start(&[]);
    let _stalled: Vec<_> = (0..200).map(|_| TcpStream::connect(server.address()).unwrap()).collect();
    assert_eq!(server.review("/validate", &creation(&pool("a", "p", 1, json!({}))))["allowed"], true);
    eventually(|| equal(server.try_metric("poolgate_connections_refused_total{cause=\"handshake-timeout\"")?, 200.0));
}

#[test]
fn a_client_that_is_slow_to_begin_its_handshake_is_waited_for() {
    let server = Server::start(&[]);
    let mut stream = TcpStream::connect(server.address()).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(6))).unwrap();
    assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn the_number_of_series_does_not_follow_the_workload() {
    let server = Server::start(&[]);
    let series = |namespaces: std::ops::Range<u32>| {
        for namespace in namespaces {
            server.review(
                "/validate",
                &creation(&pool(&format!("n{namespace}"), &format!("p{namespace}"), 1, privileged())),
            );
        }
        server.ops("/metrics").body.lines().count()
    };
    assert_eq!(series(0..1), series(1..200));
}

#[test]
fn on_sigterm_it_goes_unready_serves_on_and_then_ends() {
    let mut server = Server::start(&["--shutdown-delay=4s"]);
    assert_eq!(server.metric("poolgate_ready"), 1.0);
    server.terminate();
    eventually(|| equal(server.ops("/readyz").code, 503));
    assert_eq!(server.metric("poolgate_ready"), 0.0);
    assert_eq!(server.review("/validate", &creation(&pool("a", "p", 1, json!({}))))["allowed"], true);
    assert_eq!(server.exit_code(), Some(0));
}

#[test]
fn only_a_denial_is_logged_with_its_user() {
    let server = Server::start(&[]);
    for (user, fields) in [("alice", json!({})), ("bob\nforged", privileged())] {
        let sender = json!({"request": {"userInfo": {"username": user}}});
        server.review("/validate", &with(creation(&pool("a", "p", 1, fields)), sender));
    }
    eventually(|| holds(server.log(), r#"user="bob\nforged""#));
    assert!(!server.log().contains("alice"));
}

#[test]
fn a_review_is_logged_with_its_trace_and_counted_by_check_and_kind() {
    const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
    let server = Server::start(&[]);
    let review = creation(&pool("a", "p", 1, privileged())).to_string();
    for header in ["00-forged\" x=\"-b7ad6b7169203331-01".to_owned(), format!("00-{TRACE}-b7ad6b7169203331-01")] {
        let url = format!("https://{}/validate", server.address());
        Http::unverified().send("POST", &url, &[("traceparent", &header)], review.as_bytes()).unwrap();
    }
    eventually(|| holds(server.log(), &format!("trace_id={TRACE}")));
    assert_eq!(server.log().matches("trace_id").count(), 1);
    let series =
        r#"poolgate_check_denials_total{plugin="pod-security",check="privileged",kind="SandboxPool",mode="enforce"}"#;
    assert_eq!(server.metric(series), 2.0);
}
