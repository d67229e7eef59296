//! The chart's alerts and dashboard, with Prometheus itself.

use std::{
    collections::BTreeSet,
    fs,
    net::{TcpListener, TcpStream},
    path::Path,
    process::{Child, Command, Stdio},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::support::*;

/// An alert, a series that makes it fire within half an hour, the values for that, and values that do not.
const ALERTS: [(&str, &str, &str, &str); 15] = [
    ("Down", "up{", "0x30", "1x30"),
    ("NotReady", "poolgate_ready{", "0x30", "1x30"),
    ("Unregistered", "poolgate_webhooks_registered{", "0x30", "1x28 0x1"),
    ("CertificateRejected", "poolgate_certificate_rejections_total{", "0+1x30", "0x25 1x4"),
    ("InternalErrors", r#"poolgate_requests_total{endpoint="validate",result="error","#, "0+20x30", "0+1x30"),
    ("RejectingRequests", r#"poolgate_requests_total{result="rejected","#, "0+1x30", "5x30"),
    ("Slow", r#"poolgate_request_duration_seconds_bucket{le="1.0","#, "0+900x30", "0+999x30"),
    ("CertificateExpiring", "poolgate_certificate_expiry_timestamp_seconds{", "200000x30", "300000x30"),
    ("CertificateReloadFailing", "poolgate_certificate_reload_errors_total{", "0+1x30", "1x30"),
    ("ConfigInvalid", "poolgate_config_valid{", "0x30", "1x30"),
    ("NoLeader", "poolgate_leader{", "0x30", "0x26 1x3"),
    ("ReconcileErrors", "poolgate_reconcile_errors_total{", "0+1x30", "0 1x29"),
    ("WatchErrors", "poolgate_watch_errors_total{", "0+1x30", "0 1x29"),
    ("QuotaNearlyFull", "poolgate_quota_used{", "90x30", "89x30"),
    ("ExemptionExpiring", "poolgate_exemption_expiry_timestamp_seconds{", "1200000x30", "1300000x15 60x15"),
];
/// What those are set against.
const BACKGROUND: [(&str, &str); 4] = [
    (r#"poolgate_requests_total{endpoint="validate",result="allowed","#, "0+1000x30"),
    (r#"poolgate_request_duration_seconds_bucket{le="10.0","#, "0+1000x30"),
    (r#"poolgate_request_duration_seconds_bucket{le="+Inf","#, "0+1000x30"),
    ("poolgate_quota_limit{", "100x30"),
];

fn program(name: &str) -> Command {
    let folder = Ran::of(Command::new(repo("scripts/tools")).arg(name)).ok();
    Command::new(Path::new(folder.trim()).join(name))
}

fn rendered(template: &str, switch: &str) -> Value {
    let mut helm = tool("helm");
    helm.args(["template", "-n", HOME, "--set", &format!("{switch}.enabled=true"), "-s", template]);
    serde_saphyr::from_str(&Ran::of(helm.arg(repo("manifests/chart"))).ok()).unwrap()
}

#[test]
fn each_alert_fires_for_its_fault_and_not_short_of_it() {
    let rules = rendered("templates/prometheusrule.yaml", "prometheusRule")["spec"].take();
    let alerts: BTreeSet<_> =
        items(&rules["groups"][0]["rules"]).iter().map(|rule| text(&rule["alert"]).to_owned()).collect();
    assert_eq!(alerts, ALERTS.iter().map(|(name, ..)| format!("Poolgate{name}")).collect());

    let input = |(series, values): (&str, &str)| json!({"series": format!("{series}job=\"poolgate\",namespace=\"{HOME}\"}}"), "values": values});
    let mut tests = Vec::new();
    for (name, series, bad, good) in ALERTS {
        for (values, samples) in [(bad, json!([{"labels": "{}", "value": 1}])), (good, json!([]))] {
            let inputs: Vec<_> = BACKGROUND.into_iter().chain([(series, values)]).map(input).collect();
            let expr = format!("count(ALERTS{{alertname=\"Poolgate{name}\",alertstate=\"firing\"}})");
            let expectation = json!({"expr": expr, "eval_time": "30m", "exp_samples": samples});
            tests.push(json!({"interval": "1m", "input_series": inputs, "promql_expr_test": [expectation]}));
        }
    }
    test_rules(&rules, &tests);
}

fn test_rules(rules: &Value, tests: &[Value]) {
    let tests = json!({"rule_files": ["rules.yaml"], "tests": tests});
    let folder = Folder::of(&[("rules.yaml", &rules.to_string()), ("tests.yaml", &tests.to_string())]);
    Ran::of(program("promtool").args(["test", "rules"]).arg(folder.path("tests.yaml"))).ok();
}

#[test]
fn resource_hours_add_up_over_any_period_and_a_change_of_leader_counts_nothing_twice() {
    let rules = rendered("templates/prometheusrule.yaml", "prometheusRule")["spec"].take();
    let labels = r#"quota="q",resource="requests.cpu",tenant_namespace="a""#;
    let test = |sum: &str| {
        let series = |pod| {
            format!(r#"poolgate_quota_namespace_{sum}{{job="poolgate",namespace="{HOME}",pod="{pod}",{labels}}}"#)
        };
        // 30 CPUs for an hour, and then 60 for half an hour. The first leader's last sample lingers for five minutes.
        let inputs = [("first", "30x29"), ("second", "_x30 30x29 60x29 stale")];
        let expr = format!("sum_over_time(tenant_namespace:poolgate_quota_{sum}:resource_hours[1d])");
        let hours = json!([{"labels": format!("{{{labels}}}"), "value": 60}]);
        json!({
            "interval": "1m",
            "input_series": inputs.map(|(pod, values)| json!({"series": series(pod), "values": values})),
            "promql_expr_test": [{"expr": expr, "eval_time": "3h", "exp_samples": hours}],
        })
    };
    test_rules(&rules, &["used", "running"].map(test));
}

#[test]
fn a_wrong_ca_bundle_is_counted_and_a_port_scan_is_not() {
    let site = Install::start(json!({}));
    let rejections = || site.replicas[0].metric("poolgate_certificate_rejections_total");
    drop(TcpStream::connect(site.replicas[0].address()).unwrap());
    eventually(|| site.replicas[0].try_metric("poolgate_connections_refused_total{cause=\"handshake-failed\""));
    assert_eq!(rejections(), 0.0);

    // The leader would repair its own configuration.
    let mut webhooks = site.get(&Install::configuration("Validating")).unwrap()["webhooks"].take();
    for webhook in webhooks.as_array_mut().unwrap() {
        webhook["clientConfig"]["caBundle"] =
            STANDARD.encode(rcgen::generate_simple_self_signed([]).unwrap().cert.pem()).into();
    }
    let copy = json!({"metadata": {"name": "copy"}, "webhooks": webhooks});
    site.create(&with(Install::configuration("Validating"), copy)).unwrap();
    eventually(|| {
        site.dry_run(&pool("default", "p", 1, json!({}))).err().unwrap_or_default().is("InternalError", "x509")?;
        equal(rejections() > 2.0, true)
    });
}

struct Prometheus(Child);

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn every_query_of_the_dashboard_returns_data() {
    let plugins = json!([
        {"name": "images", "mode": "warn", "args": {"requireDigest": true}},
        {"name": "pod-security", "exemptions": [{"names": ["a"], "expires": "2999-01-01"}]},
        {"name": "quota"},
    ]);
    let site = Install::start(json!({"config": {"plugins": plugins}}));
    site.create(&own("SandboxQuota", "", "q", json!({"hard": {"replicas": 10}}))).unwrap();
    site.enforced_namespace("team", json!({}));
    eventually(|| site.create(&pod("team", "p", json!({}))));

    let job = json!({"job_name": "poolgate", "static_configs": [{"targets": [site.replicas[0].ops_address()]}]});
    let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]});
    let folder = Folder::of(&[("prometheus.yml", &config.to_string())]);
    let mut prometheus = program("prometheus");
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    prometheus.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        &format!("--web.listen-address={address}"),
    ]);
    let _prometheus = Prometheus(prometheus.current_dir(folder.path("")).stderr(Stdio::null()).spawn().unwrap());

    let config_map = rendered("templates/dashboard.yaml", "grafanaDashboard");
    assert_eq!(
        config_map["data"]["poolgate.json"],
        fs::read_to_string(repo("manifests/chart/dashboard.json")).unwrap()
    );
    let dashboard: Value = serde_json::from_str(text(&config_map["data"]["poolgate.json"])).unwrap();
    let targets: Vec<_> = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"])).collect();
    assert!(targets.len() >= 12);
    for target in targets {
        let query = text(&target["expr"]).replace("$__rate_interval", "1m");
        let url = format!("http://{address}/api/v1/query?query={}", utf8_percent_encode(&query, NON_ALPHANUMERIC));
        eventually(|| {
            site.dry_run(&pool("default", "p", 1, privileged())).unwrap_err().is("InvalidSpec", "privileged")?;
            let body = Http::unverified().get(&url).map_err(|error| error.to_string())?.body;
            let answer: Value = serde_json::from_str(&body).unwrap_or_default();
            let is_number = |sample: &Value| text(&sample["value"][1]).parse().is_ok_and(f64::is_finite);
            if items(&answer["data"]["result"]).iter().any(is_number) {
                Ok(())
            } else {
                Err(format!("{query}: {body}"))
            }
        });
    }
}
