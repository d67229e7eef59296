//! An error about a file that may hold a secret gives its line, and not its text.

use base64::{Engine, engine::general_purpose::STANDARD};

use crate::{commands::on_file, support::*};

const SECRET: &str = "hunter2";

/// No command gets as far as its server.
fn kubeconfig(user: &str) -> String {
    let head = "current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1', insecure-skip-tls-verify: true}}]
users:
- name: u
  user:";
    format!("{head}\n    {user}\n")
}

#[track_caller]
fn assert_says_without_secret(ran: Ran, said: &str) {
    let as_bytes = format!("{:?}", SECRET.as_bytes());
    let printed = format!("{}{}", ran.out, ran.err);
    assert!(!printed.contains(SECRET) && !printed.contains(as_bytes.trim_matches(['[', ']'])), "{printed}");
    holds(ran.failed(2), said).unwrap();
}

#[test]
fn a_broken_kubeconfig_gives_away_no_credential() {
    let plugin = |script: &str| {
        let env = format!("[{{name: KEY, value: {SECRET}}}]");
        format!(
            "exec: {{apiVersion: client.authentication.k8s.io/v1, command: sh, args: [-c, '{script}'], env: {env}}}"
        )
    };
    let key = STANDARD.encode(format!("-----BEGIN KEY----- {SECRET}\n"));
    for (user, said) in [
        (format!("token: {SECRET}\n   as: [\n"), "at line 8"),
        (format!("token: {SECRET}\n    as-groups: {SECRET}"), "at line 8"),
        (plugin("echo \"{token: $KEY\""), "did not print an ExecCredential"),
        (plugin("echo $KEY; exit 3"), "failed with exit status: 3"),
        (format!("client-key-data: {key}\n    client-certificate-data: {key}"), "not valid PEM"),
    ] {
        for command in ["scan", "unregister", "serve"] {
            assert_says_without_secret(on_file(kubeconfig(&user), &format!("{command} --kubeconfig {{}}")), said);
        }
    }
}

#[test]
fn a_broken_secret_gives_away_no_value() {
    for start in ["!", "!!", "*", "@", "%", "\"", "[", "a: "] {
        let secret = format!("apiVersion: v1\nkind: Secret\nstringData:\n  password: {start}{SECRET}\n");
        assert_says_without_secret(on_file(secret, "check {}"), "line ");
    }
}
