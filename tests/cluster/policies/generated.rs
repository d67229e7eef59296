//! Seeded policies, with all that surrounds an expression: selectors, params, conditions, variables and actions.

use fastrand::Rng;

use super::*;

const NAMESPACES: [&str; 3] = ["gold", "silver", "bare"];

/// Each may be true or false, and some may fail.
fn predicate(rng: &mut Rng, has_params: bool) -> String {
    let plain = json!([
        "int(object.data.count) <= 5",
        "object.data.owner == 'a'",
        "object.metadata.labels.tier != 'web'",
        "has(object.data.owner)",
        "quantity(object.data.size).isLessThan(quantity('1Gi'))",
        "object.metadata.name.matches('-[01]$')",
        "request.namespace != 'silver' && request.operation == 'CREATE' && request.kind.kind == 'ConfigMap'",
        "request.userInfo.username == 'admin' && 'system:masters' in request.userInfo.groups",
        "request.resource.resource == request.requestResource.resource && !has(request.subResource)",
        "oldObject == null && size(object.data) > 2",
        "namespaceObject.metadata.labels.level == 'gold'",
        "namespaceObject.metadata.?annotations.?note.hasValue()",
        "namespaceObject != null && namespaceObject.status.phase == 'Active'",
    ]);
    let of_params = json!([
        "int(object.data.count) <= int(params.data.most)",
        "params == null || params.metadata.name != 'large'",
        "params.metadata.namespace == request.namespace",
    ]);
    let all = if has_params && rng.bool() { of_params } else { plain };
    text(&pick(rng, all)).to_owned()
}

fn validation(rng: &mut Rng, has_params: bool) -> Value {
    let expression = match rng.u8(..5) {
        0 => "variables.second".to_owned(),
        1 => format!("!has(object.data.owner) || {}", predicate(rng, has_params)),
        _ => predicate(rng, has_params),
    };
    let message_expression = json!([
        null,
        "'the count is ' + object.data.count",
        "'the count is ' + object.data.count",
        "'owned by ' + object.data.owner",
        "' '",
        "'two\\nlines'",
        "variables.first ? 'first' : 'not first'",
    ]);
    with(
        json!({"expression": expression}),
        json!({
            "message": pick(rng, json!([null, "no good", " padded "])),
            "messageExpression": pick(rng, message_expression),
            "reason": pick(rng, json!([null, "Forbidden", "Invalid", "RequestEntityTooLarge"])),
        }),
    )
}

fn match_resources(rng: &mut Rng, name: &str) -> Value {
    let rule = |more| {
        with(json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["configmaps"]}), more)
    };
    let is =
        |key, operator, values| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
    pick(
        rng,
        json!([
            {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {},
            {"namespaceSelector": {"matchLabels": {"level": "gold"}}},
            {"namespaceSelector": is("level", "NotIn", json!(["silver"]))},
            {"namespaceSelector": is("kubernetes.io/metadata.name", "In", json!(["bare", "silver"]))},
            {"objectSelector": is("tier", "Exists", json!([]))},
            {"resourceRules": [rule(json!({"scope": "Cluster"})), rule(json!({"operations": ["UPDATE"]}))]},
            {"resourceRules": [rule(json!({"resources": ["*"], "scope": "Namespaced"}))]},
            {"resourceRules": [rule(json!({"resources": ["configmaps/*"], "resourceNames": [format!("{name}-0")]}))]},
            {"excludeResourceRules": [rule(json!({"resourceNames": [format!("{name}-1")]}))]},
        ]),
    )
}

fn case(seed: u64) -> Case {
    let rng = &mut Rng::with_seed(seed);
    let name = format!("c{seed}");
    let has_params = rng.u8(..5) < 2;
    let named = |name: &str, expression| json!({"name": name, "expression": expression});
    let conditions = (0..rng.usize(..5) / 2).map(|index| named(&format!("m{index}"), predicate(rng, has_params)));
    let conditions: Vec<_> = conditions.collect();
    let second = format!("variables.first == ({})", predicate(rng, has_params));
    let annotation = json!([{"key": "owner", "valueExpression": "'of ' + object.data.owner"}]);
    let policy = json!({
        "failurePolicy": pick(rng, json!([null, "Fail", "Ignore"])),
        "paramKind": has_params.then(|| json!({"apiVersion": "v1", "kind": "ConfigMap"})),
        "matchConstraints": match_resources(rng, &name),
        "matchConditions": conditions,
        "variables": [named("first", predicate(rng, has_params)), named("second", second)],
        "validations": Vec::from_iter((0..rng.usize(1..4)).map(|_| validation(rng, has_params))),
        "auditAnnotations": (rng.u8(..8) == 0).then_some(annotation),
    });
    let any_limit = json!({"matchExpressions": [{"key": "limit", "operator": "Exists"}]});
    // With several params, the API server's first denial is any of them, so such a binding only warns.
    let reference = pick(
        rng,
        json!([
            null, {"name": "small"}, {"name": "large", "namespace": "gold"}, {"name": "absent"},
            {"selector": {"matchLabels": {"limit": "small"}}}, {"selector": any_limit, "namespace": "gold"},
        ]),
    );
    let actions = match reference["selector"] == any_limit {
        true => json!(["Warn"]),
        false => pick(rng, json!([["Deny"], ["Deny"], ["Deny", "Audit"], ["Warn"], ["Audit"]])),
    };
    let not_found = json!({"parameterNotFoundAction": pick(rng, json!(["Allow", "Deny"]))});
    let binding = json!({
        "validationActions": actions,
        "paramRef": (!reference.is_null()).then(|| with(reference, not_found)),
        "matchResources": match_resources(rng, &name),
    });
    let objects = (0..4).map(|index| {
        let data = json!({
            "count": pick(rng, json!(["1", "4", "9"])),
            "size": pick(rng, json!(["100Mi", "2Gi", "much"])),
            "owner": pick(rng, json!([null, "a", "b"])),
        });
        let labels = json!({"metadata": {"labels": {"tier": pick(rng, json!([null, "web", "db"]))}}});
        with(config_map(&name, rng.choice(NAMESPACES).unwrap(), index, data), labels)
    });
    Case { objects: objects.collect(), settings: bound_policy(&name, policy, binding) }
}

fn stored() -> Vec<Value> {
    let namespace = |name, metadata| with(object("v1", "Namespace", "", name), json!({"metadata": metadata}));
    let param = |namespace, name, most| {
        let fields = json!({"metadata": {"labels": {"limit": name}}, "data": {"most": most}});
        with(object("v1", "ConfigMap", namespace, name), fields)
    };
    vec![
        namespace("gold", json!({"labels": {"level": "gold"}, "annotations": {"note": "n"}})),
        namespace("silver", json!({"labels": {"level": "silver"}})),
        namespace("bare", json!({})),
        param("gold", "small", "2"),
        param("gold", "large", "8"),
        param("silver", "small", "4"),
    ]
}

#[test]
fn check_gives_the_api_servers_verdict_and_message() {
    // The API server never watches a `paramKind` again once its last policy has gone, so this cluster is not reused.
    let cluster = Cluster::start(&[]);
    let cases: Vec<_> = (0..amount(200, 1000)).map(case).collect();
    cluster.create_all(&stored());
    cases.iter().for_each(|case| cluster.create_all(&case.settings));

    let verdicts = compare(&cluster, &stored(), &cases);
    let said: Vec<_> = verdicts.iter().flat_map(|own| own.denial.iter().chain(&own.warnings)).collect();
    for part in [
        "denied request: failed expression: ",
        "denied request: no good",
        ": the count is ",
        "Validation failed for ",
        "resulted in error: no such key: ",
        "composited variable ",
        "no params found",
    ] {
        assert!(said.iter().filter(|message| message.contains(part)).count() >= 3, "{part}");
    }
    assert!(verdicts.iter().filter(|own| own.denial.is_none()).count() >= 100);
}
