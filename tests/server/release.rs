//! All that the release offers with no cluster is still offered.

mod fixtures;
mod library;
#[allow(dead_code, reason = "its `main` is only compiled")]
#[rustfmt::skip]
#[path = "../fixtures/release/0.2.0/plugin.rs"]
mod plugin;

use std::{collections::BTreeSet, fs, net::TcpStream, process::Command, time::Duration};

use serde_json::{Value, json};
use ureq::{Agent, tls::TlsConfig};

use self::fixtures::{assert_none_lost, assert_prints_keys, exposes, keeps, path, read, walk};
use crate::support::*;

/// The folder of each release's fixtures.
const RELEASES: [&str; 2] = [".", "0.2.0"];

fn yaml(source: &str) -> Value {
    serde_saphyr::from_str(source).unwrap()
}

/// What the help of `command` and of its subcommands offers, in the words of `commands.txt`.
fn offers(command: &str) -> Vec<String> {
    let help = Ran::of(Command::new(BINARY).args(command.split(' ').skip(1)).arg("-h").env_clear()).ok();
    let is_wrapped = |line: &str| line.starts_with("       ");
    let unwrapped: String =
        help.lines().flat_map(|line| [if is_wrapped(line) { " " } else { "\n" }, line.trim()]).collect();

    let mut found = vec![command.to_owned()];
    for entry in unwrapped.lines().filter(|line| line.starts_with(['-', '<', '['])) {
        found.extend(entry_offers(command, entry));
    }
    let listed = unwrapped.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    for name in listed.filter_map(|line| line.split(' ').next()).filter(|name| *name != "help") {
        found.extend(offers(&format!("{command} {name}")));
    }
    found
}

fn entry_offers(command: &str, entry: &str) -> Vec<String> {
    let words: Vec<_> = entry.split_whitespace().collect();
    let short = words[0].strip_suffix(',');
    let long = usize::from(short.is_some());
    let is_flag = entry.starts_with('-');
    let name = format!("{command} {}", if is_flag { words[long] } else { "ARGUMENT" });
    let form = match words.get(long + 1) {
        _ if !is_flag => "",
        Some(next) if next.starts_with('<') => " VALUE",
        _ => " (switch)",
    };

    let mut found = vec![format!("{name}{form}")];
    found.extend(short.map(|short| format!("{name} short: {short}")));
    for (key, value) in entry.split('[').skip(1).filter_map(|rest| rest.split_once(']')?.0.split_once(": ")) {
        if key == "possible values" {
            found.extend(value.split(", ").map(|value| format!("{name} value: {value}")));
        } else {
            found.push(format!("{name} {key}: {}", value.trim_end_matches('=')));
        }
    }
    found
}

#[test]
fn every_command_and_flag_keeps_its_name_variable_and_default() {
    let now: BTreeSet<_> = offers("poolgate").into_iter().collect();
    for release in RELEASES {
        assert_none_lost(&now, &read(&format!("{release}/commands.txt")).lines().map(String::from).collect());
    }
}

#[test]
fn the_configs_load_and_print_what_they_printed() {
    let of_each = RELEASES.map(|release| ["built-in", "example", "every-key"].map(|name| (release, name)));
    for (release, name) in of_each.into_iter().flatten().chain([("0.2.0", "workloads")]) {
        let printed = format!("{release}/configs/{name}.printed.yaml");
        for file in [&format!("{release}/configs/{name}.yaml"), &printed] {
            let now = poolgate(&["print", "config", "--config", &path(file)]).ok();
            assert_eq!(keeps(&yaml(&now), &yaml(&read(&printed))), Ok(()), "{file}");
        }
    }
}

#[test]
fn the_built_in_chain_keeps_its_plugins_and_their_settings() {
    let now = poolgate(&["print", "config"]).ok();
    for release in RELEASES {
        keeps(&yaml(&now), &yaml(&read(&format!("{release}/configs/built-in.printed.yaml")))).unwrap();
    }
}

#[test]
fn check_probe_and_scan_keep_their_json_keys() {
    for release in RELEASES {
        let [check, probe, scan] = ["check", "probe", "scan"].map(|name| format!("{release}/outputs/{name}.json"));
        assert_prints_keys(&["check", "--objects=objects.yaml", "pools.yaml", "mixed.yaml"], 2, &check);
        assert_prints_keys(&["probe", "--objects=objects.yaml", "pools.yaml"], 1, &probe);
        assert_prints_keys(&["scan", "--objects=objects.yaml", "--objects=pools.yaml"], 1, &scan);
    }
}

#[test]
fn the_test_files_still_pass() {
    holds(poolgate(&["test", &path("0.2.0/tests")]).ok(), "5 passed, 0 failed, 0 unusable").unwrap();
}

#[test]
fn the_chart_keeps_every_key_of_its_values() {
    let keys = |source: &str| -> BTreeSet<String> { walk("", &yaml(source)).into_iter().map(|(at, _)| at).collect() };
    let now = fs::read_to_string(repo("manifests/chart/values.yaml")).unwrap();
    for release in RELEASES {
        assert_none_lost(&keys(&now), &keys(&read(&format!("{release}/values.yaml"))));
    }
}

fn serve() -> Server {
    let endless = "local fib(n) = if n < 2 then n else fib(n - 1) + fib(n - 2); fib(100)";
    let objects = [
        own("SandboxQuota", "", "q", json!({"hard": {"replicas": 2}})),
        admission("", "allow", false, "a.allowed()"),
        admission("t", "allow", false, "a.allowed()"),
        admission("t", "deny", false, "a.denied('no')"),
        admission("t", "fail", false, "error 'oops'"),
        with(admission("t", "endless", false, endless), json!({"spec": {"timeoutSeconds": 1}})),
    ];
    Server::with("plugins: [{name: pod-security}, {name: quota}]", &documents(&objects))
}

fn config_map() -> Value {
    creation(&object("v1", "ConfigMap", "t", "c"))
}

/// The status code and the Allow header of the answer to a request with no body.
fn knock(method: &str, url: &str) -> (u16, String) {
    let config = Agent::config_builder()
        .proxy(None)
        .http_status_as_error(false)
        .timeout_global(Some(Duration::from_secs(PATIENCE)))
        .tls_config(TlsConfig::builder().disable_verification(true).build());
    let agent: Agent = config.build().into();
    let response = match method {
        "GET" => agent.get(url).call(),
        "HEAD" => agent.head(url).call(),
        _ => agent.post(url).send_empty(),
    };
    let response = response.unwrap();
    let allow = response.headers().get("allow").map(|allow| allow.to_str().unwrap().to_owned());
    (response.status().as_u16(), allow.unwrap_or_default())
}

#[test]
fn the_review_routes_keep_their_status_codes() {
    let server = serve();
    let ask = |method: &str, route: &str| knock(method, &format!("https://{}{route}", server.address()));
    for route in ["/mutate", "/validate", "/dynamic/t/allow", "/dynamic-cluster/allow"] {
        let reply = server.post(route, config_map().to_string());
        assert_eq!((reply.code, &reply.json()["response"]["allowed"]), (200, &json!(true)), "{route}");
        assert_eq!(ask("POST", route).0, 400, "{route}");
        assert_eq!(ask("GET", route), (405, "POST".to_owned()), "{route}");
    }
    for route in [
        "/",
        "/mutate/",
        "/validate/a",
        "/dynamic",
        "/dynamic/a",
        "/dynamic/a/",
        "/dynamic//b",
        "/dynamic/a/b/",
        "/dynamic/a/b/c",
        "/dynamic-cluster",
        "/dynamic-cluster/",
        "/dynamic-cluster/a/b",
        "/metrics",
    ] {
        assert_eq!((ask("POST", route).0, ask("GET", route).0), (404, 404), "{route}");
    }
}

#[test]
fn the_ops_routes_keep_their_status_codes() {
    let server = Server::start(&[]);
    let ask = |method: &str, route: &str| knock(method, &format!("http://{}{route}", server.ops_address()));
    eventually(|| equal(ask("GET", "/readyz").0, 200));
    for route in ["/healthz", "/readyz", "/metrics"] {
        assert_eq!((ask("GET", route).0, ask("HEAD", route).0), (200, 200), "{route}");
        let (code, allow) = ask("POST", route);
        assert_eq!(code, 405, "{route}");
        holds(&allow, "GET").and(holds(&allow, "HEAD")).unwrap();
    }
    for route in ["/", "/healthz/", "/metrics/a", "/mutate"] {
        assert_eq!(ask("GET", route).0, 404, "{route}");
    }
}

#[test]
fn the_four_denials_keep_their_reasons_and_codes() {
    let server = serve();
    for (route, review, reason, code) in [
        ("/validate", creation(&pool("t", "p", 1, privileged())), "InvalidSpec", 400),
        ("/validate", creation(&pool("t", "p", 3, json!({}))), "InsufficientResources", 403),
        ("/dynamic/t/deny", config_map(), "Forbidden", 403),
        ("/dynamic/t/fail", config_map(), "InternalError", 500),
    ] {
        let released = json!({"allowed": false, "status": {"status": "Failure", "reason": reason, "code": code}});
        keeps(&server.review(route, &review), &released).unwrap();
    }
}

#[test]
fn the_metrics_keep_their_names_types_and_labels() {
    // A metric with labels is shown only once it has a series.
    let server = serve();
    server.review("/validate", &creation(&pool("t", "p", 1, privileged())));
    drop(TcpStream::connect(server.address()).unwrap());
    eventually(|| {
        server.review("/dynamic/t/endless", &config_map());
        exposes(&server, "metrics.txt").and(exposes(&server, "0.2.0/metrics.txt"))
    });
}
