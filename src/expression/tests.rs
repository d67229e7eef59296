//! What no API server can confirm: the limits, and what is unknown. The cluster tests compare all else with one.

use serde_json::json;

use super::*;

fn evaluate(source: &str) -> Result<Scalar, Failure> {
    let object = json!({"text": "a".repeat(1 << 20), "list": Vec::from_iter(0..20_000), "secret": {"key": "hunter2"}});
    let inputs = Inputs::default().with("object", &object).with_unknown("authorizer", "no cluster");
    let expression = Expression::compile(source, &["object", "authorizer"]).unwrap();
    Scope::over(&[&inputs], |scope| scope.evaluate(&expression))
}

fn unknown(source: &str) -> String {
    match evaluate(source) {
        Err(Failure::Unknown(why)) => why,
        other => panic!("{source}: {other:?}"),
    }
}

#[test]
fn what_is_unknown_decides_nothing_unless_the_rest_does() {
    let asks = "authorizer.group('').resource('pods').check('create').allowed()";
    assert_eq!(unknown(asks), "no cluster");
    assert_eq!(unknown(&format!("{asks} && object.absent")), "no cluster");
    assert_eq!(unknown(&format!("[1, 2].all(n, n == 1 ? {asks} : object.absent)")), "no cluster");
    assert_eq!(evaluate(&format!("{asks} || true")), Ok(Scalar::Bool(true)));
    assert_eq!(evaluate(&format!("{asks} && false")), Ok(Scalar::Bool(false)));
    assert_eq!(unknown("math.abs(1) == 1"), "it calls math.abs, which poolgate does not have");
    assert!(unknown(r"'a'.matches('\\pL') || object.absent").contains("cannot read the regular expression"));
}

#[test]
fn no_expression_runs_or_grows_without_bound() {
    let doubled = |step: &str| format!("['ab']{}.size() > 0", format!(".map(x, {step})").repeat(40));
    for (source, limit) in [
        (doubled("x + x"), "64 MiB"),
        (doubled("[x, x]"), "64 MiB"),
        (doubled("{1: x, 2: x}"), "64 MiB"),
        (doubled("strings.quote(x)"), "64 MiB"),
        ("object.list.map(n, object.text).size() > 0".into(), "64 MiB"),
        ("object.list.transformMap(i, n, object.text).size() > 0".into(), "64 MiB"),
        ("object.list.all(a, object.list.all(b, true))".into(), "loops over 50000 times"),
        ("object.text.replace('', object.text) == ''".into(), "arguments of replace"),
        ("object.list.map(n, '').join(object.text) == ''".into(), "arguments of join"),
        ("sets.equivalent(object.list, object.list)".into(), "arguments of sets.equivalent"),
        ("object.list.distinct() == []".into(), "arguments of distinct"),
        ("object.text.matches('(a{999}){999}')".into(), "regular expression"),
    ] {
        assert!(unknown(&source).contains(limit), "{source}: {}", unknown(&source));
    }
    assert!(evaluate("lists.range(1000000000).size() > 0").is_err());
    assert!(evaluate("'%.999999999f'.format([1.0]) == ''").is_err());
}

#[test]
fn an_expression_that_is_too_deep_or_has_a_slip_is_refused_with_the_cause() {
    let fault = |source: &str| Expression::compile(source, &["object", "variables.a"]).unwrap_err();
    for deep in [
        format!("{}1{}", "(".repeat(20_000), ")".repeat(20_000)),
        format!("{}1{}", "[".repeat(20_000), "]".repeat(20_000)),
        format!("1{}", "+1".repeat(20_000)),
        format!("object{}", ".a".repeat(20_000)),
        format!("object{}", ".f()".repeat(20_000)),
        format!("{}1", "true ? 1 : ".repeat(8_000)),
        " ".repeat(100_001),
    ] {
        assert!(fault(&deep).starts_with("is "));
    }
    assert_eq!(fault("objec.spec"), "has an undeclared reference to 'objec.spec'");
    assert_eq!(fault("variables.b"), "has an undeclared reference to 'variables.b'");
    assert!(fault("object.a ==").starts_with("is not CEL, at 1:12"));
}

#[test]
fn an_error_does_not_quote_the_object() {
    for source in ["object.secret + 1", "object.secret < 1", "{object.secret: 1}", "object.list[object.secret]"] {
        assert_eq!(evaluate(source), Err(Failure::Error("no such overload".into())), "{source}");
    }
}

#[test]
fn the_deepest_expression_that_is_taken_fits_on_a_small_stack() {
    let nested = |open: &str, close: &str| format!("{}1{} == 1", open.repeat(40), close.repeat(40));
    let chained = |link: &str| format!("optional.of(1){}.hasValue()", link.repeat(80));
    for source in
        [nested("[", "][0]"), nested("[1].map(x, ", ")[0]"), nested("int(", ")"), chained(".or(optional.none())")]
    {
        let small = std::thread::Builder::new().stack_size(512 << 10);
        assert_eq!(small.spawn(move || evaluate(&source)).unwrap().join().unwrap(), Ok(Scalar::Bool(true)));
    }
}
