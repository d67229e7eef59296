//! `check` against the API server's own ValidatingAdmissionPolicy admission. No server of ours takes part.

mod defaults;
mod generated;
mod library;

use serde_json::{Value, json};

use crate::support::*;

const ADMISSION: &str = "admissionregistration.k8s.io/v1";

/// A policy with its binding and its params, and the objects that it is tried on. Each has the label `case`.
struct Case {
    settings: Vec<Value>,
    objects: Vec<Value>,
}

/// The first denial, and all warnings.
#[derive(Debug, PartialEq)]
struct Verdict {
    denial: Option<String>,
    warnings: Vec<String>,
}

/// They match only the objects of the case `name`, whatever else `policy` and `binding` add to their specs.
fn bound_policy(name: &str, policy: Value, binding: Value) -> Vec<Value> {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]});
    let constraints = json!({"resourceRules": [rule], "objectSelector": {"matchLabels": {"case": name}}});
    let policy = with(json!({"matchConstraints": constraints}), policy);
    let binding = with(json!({"policyName": name, "validationActions": ["Deny"]}), binding);
    vec![
        with(object(ADMISSION, "ValidatingAdmissionPolicy", "", name), json!({"spec": policy})),
        with(object(ADMISSION, "ValidatingAdmissionPolicyBinding", "", name), json!({"spec": binding})),
    ]
}

fn config_map(case: &str, namespace: &str, index: usize, data: Value) -> Value {
    let map = object("v1", "ConfigMap", namespace, &format!("{case}-{index}"));
    with(map, json!({"metadata": {"labels": {"case": case}}, "data": data}))
}

/// `stored` are in the cluster already. The settings of the cases must be too.
fn compare(cluster: &Cluster, stored: &[Value], cases: &[Case]) -> Vec<Verdict> {
    cluster.await_policies();
    let objects: Vec<_> = cases.iter().flat_map(|case| case.objects.iter().map(move |own| (case, own))).collect();
    let theirs = in_parallel(2, &objects, |(_, object)| eventually(|| applied(cluster, object)));
    let settings: Vec<_> = cases.iter().flat_map(|case| case.settings.clone()).collect();
    let files = [objects.iter().map(|(_, own)| (*own).clone()).collect(), settings].concat();
    let ours = checked(stored, &files);

    let pairs = objects.iter().zip(ours.iter().zip(&theirs)).filter(|(_, (ours, theirs))| ours != theirs);
    let difference = |((case, object), (ours, theirs)): (&(&Case, &Value), _)| {
        format!("{}\n{object}\n  ours   {ours:?}\n  theirs {theirs:?}\n", stream(&case.settings).replace("---\n", ""))
    };
    let differences: Vec<_> = pairs.map(difference).collect();
    assert!(differences.is_empty(), "{} of {} differ:\n{}", differences.len(), objects.len(), differences.concat());
    theirs
}

fn applied(cluster: &Cluster, object: &Value) -> Result<Verdict, String> {
    let reply = cluster.send("POST", &format!("{}?dryRun=All", collection(object)), object);
    let message = text(&reply.json()["message"]).to_owned();
    let denial = message.split_once(" is forbidden: ").map(|(_, own)| own.to_owned());
    if reply.code != 201 && denial.as_ref().is_none_or(|denial| denial.contains("not yet synced")) {
        return Err(message);
    }
    let unquoted = |line: &String| serde_json::from_str(line.trim_start_matches("299 - ")).unwrap();
    let mut warnings: Vec<String> = reply.warnings.iter().map(unquoted).collect();
    warnings.sort();
    Ok(Verdict { denial, warnings })
}

fn checked(stored: &[Value], files: &[Value]) -> Vec<Verdict> {
    let folder =
        Folder::of(&[("config.yaml", "plugins: []"), ("stored.yaml", &stream(stored)), ("files.yaml", &stream(files))]);
    let line =
        "check -o json --config config.yaml --objects stored.yaml --as admin --as-group system:masters files.yaml";
    let output = folder.run(line).json();
    assert_eq!(output["errors"], json!([]));
    let verdict = |result: &Value| {
        let said = |mode| items(&result["violations"]).iter().filter(move |own| own["mode"] == mode);
        let mut warnings: Vec<_> = said("warn").map(|own| text(&own["message"]).to_owned()).collect();
        warnings.sort();
        warnings.dedup();
        let denial = said("enforce").next().map(|own| text(&own["message"]).to_owned());
        assert_eq!(result["allowed"], denial.is_none());
        assert!(text(&result["message"]).contains(denial.as_deref().unwrap_or_default()));
        Verdict { denial, warnings }
    };
    items(&output["results"]).iter().map(verdict).collect()
}
