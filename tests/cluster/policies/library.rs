//! Each function, on values that it takes and on values that it does not. A denial's message shows what it returned.

use super::*;

const TEXTS: &[&str] = &["", "a", "Hello, wörld ", "a-b-c", "abc123def45", "registry.example/a:1"];
const QUANTITIES: &[&str] = &[
    "0", "1", "500m", "1000m", "1.5", "-2", "1.5k", "1Gi", "1.5Gi", "100Ti", "1e3", "12e-1", "+3M", "0.1n", "abc", "",
];
const URLS: &[&str] = &[
    "https://example.com",
    "HTTPS://Example.com:443/a b/%2F?x=1&x=2&y=a+b#top",
    "https://user:secret@[::1]:80/p",
    "/only/a/path?x",
    "//example.com/a",
    "mailto:a@example.com",
    "example.com/a",
    "https://example.com:port/",
    "https://exa mple.com/",
    "https://example.com/%zz",
    "https://example.com/é",
    "",
];
const ADDRESSES: &[&str] = &[
    "10.0.0.1",
    "127.0.0.1",
    "0.0.0.0",
    "::1",
    "2001:DB8::1",
    "fe80::1",
    "224.0.0.1",
    "010.0.0.1",
    "::ffff:1.2.3.4",
    "a",
];
const RANGES: &[&str] = &["10.0.0.0/8", "10.1.2.3/16", "192.168.0.0/24", "2001:db8::/32", "10.0.0.0/33", "10.0.0.0"];
const VERSIONS: &[&str] = &["1.2.3", "1.10.0-rc.1", "1.2.3+build", "v1.2.3", "v1", "01.02", "1.2-rc", "1.2.3.4", ""];
const NAMES: &[&str] = &[
    "a",
    "a-",
    "-a",
    "1a",
    "a.b",
    "A_b",
    "example.com/a",
    "a/b/c",
    "",
    "aGk=",
    "2024-02-29",
    "2023-02-29",
    "2024-01-02T03:04:05Z",
    "2024-01-02T03:04:05.5+01:00",
    "2024-01-02 03:04",
    "123e4567-e89b-12d3-a456-426614174000",
    "123E4567E89B12D3A456426614174000",
    "https://example.com/a",
];
const NUMBERS: &[&str] = &["3,1,2", "1,2,2", "7", "-1,9223372036854775807,5"];
const FORMATS: &str = "dns1123Label dns1123Subdomain dns1035Label dns1123LabelPrefix dns1123SubdomainPrefix \
    dns1035LabelPrefix qualifiedName labelValue uri uuid byte date datetime";

/// Each reads `v`, and has a value that `string` takes. `ints` is `v` as a list of numbers.
const EXPRESSIONS: &[(&[&str], &[&str])] = &[
    (
        TEXTS,
        &[
            "size(v)",
            "v.charAt(0)",
            "v.indexOf('b')",
            "v.lastIndexOf('-')",
            "v.lowerAscii() + v.upperAscii()",
            "v.replace('-', '_') + v.replace('-', '', 1)",
            "v.split('-').join('+')",
            "v.split('', 2).size()",
            "v.trim()",
            "v.substring(0, size(v) / 2)",
            "strings.quote(v)",
            "'%s has %d, %.2f'.format([dyn(v), dyn(size(v)), dyn(1.0)])",
            "v.startsWith('a') || v.endsWith('1') || v.contains(',')",
            "v.matches('^[a-z-]+$')",
            "matches(v, r'\\d{2}')",
            "v.find('[0-9]+')",
            "v.findAll('[a-z]+').join('|')",
            "v.findAll('[a-z]', 2).size()",
            "v < 'b'",
            "size(bytes(v))",
            "10 / size(v)",
            "10 % size(v)",
            "v.split('-')[2]",
            "{'a': 1}[v]",
            "v + object.absent",
            "v > object.metadata",
            "{'a': 'x'}[?v].orValue('none')",
            "optional.ofNonZeroValue(v).or(optional.of('zero')).value()",
            "optional.of(v).orValue(object.absent)",
            "object.?data.?v.optMap(x, x + '!').orValue('')",
            "[?object.?absent, ?object.data.?v].size()",
            "v.split('-').first().value() + v.split('-').last().value()",
            "optional.unwrap([object.?absent, object.data.?v]).size()",
            "has(oldObject.data)",
            "oldObject.?data.v.orValue(v)",
            "oldObject.data",
            "has(object.data.v.deeper)",
            "object.absent || v == 'a'",
            "type(v) == string",
            "sets.contains(v.split('-'), ['a', 'c'])",
            "sets.intersects(v.split(''), ['1', 'H'])",
            "sets.equivalent(v.split('-'), ['c', 'b', 'a', 'a'])",
            "v.split('-').exists_one(x, x == 'a')",
            "v.split('-').all(i, x, i < size(x) + 1)",
            "v.split('-').transformList(i, x, i > 0, x + string(i)).join()",
            "object.data.transformMap(k, x, size(x))['v']",
            "object.data.transformMapEntry(k, x, {x: k})[v]",
            "object.data.exists(k, x, k == 'v' && x == 'a')",
            "size(v) < 1.5 && size(v) >= 0u",
            "duration('90m').getHours() + size(v)",
            "timestamp('2024-02-29T23:00:00Z').getDayOfMonth('Europe/Berlin')",
        ],
    ),
    (
        &["a.b-c", "{{x}}", "${a}", "a[b", "a<b", "a]&~", "aa"],
        &[
            r"v.matches(r'^[\w-.]+$')",
            "v.find('{{.*}}')",
            r"v.find(r'\${.*}')",
            "v.matches('^[^[]+$')",
            r"v.find(r'\Qa.b\E-')",
            r"v.find(r'a\<b')",
            "v.findAll('[]&~]').size()",
            "v.find('a{2}|x}|{,1}')",
            "v.find('[[:alpha:]-]+')",
            "v.find('[+--a-c]+')",
        ],
    ),
    (
        NUMBERS,
        &[
            "ints.isSorted()",
            "ints.sum()",
            "ints.min()",
            "ints.max()",
            "ints.indexOf(2)",
            "ints.lastIndexOf(2)",
            "ints.filter(n, n > 100).max()",
            "ints.map(n, double(n) / 2.0).min()",
            "v.split(',').max()",
        ],
    ),
    (
        QUANTITIES,
        &[
            "isQuantity(v)",
            "sign(quantity(v))",
            "quantity(v).isInteger()",
            "quantity(v).asInteger()",
            "quantity(v).asApproximateFloat() > 1.4",
            "quantity(v).compareTo(quantity('1'))",
            "quantity(v) == quantity('1')",
            "quantity(v).isLessThan(quantity('1500m')) || quantity(v).isGreaterThan(quantity('1G'))",
            "quantity(v).add(2).sub(quantity('1')).compareTo(quantity('2'))",
            "quantity(v).sub(1).add(quantity('1k')).isInteger()",
        ],
    ),
    (
        URLS,
        &[
            "isURL(v)",
            "url(v).getScheme()",
            "url(v).getHost()",
            "url(v).getHostname() + ' ' + url(v).getPort()",
            "url(v).getEscapedPath()",
            "url(v).getQuery()[?'x'].orValue([]).join('|') + url(v).getQuery()[?'y'].orValue([]).join()",
        ],
    ),
    (
        ADDRESSES,
        &[
            "isIP(v) ? ip(v).family() : 0",
            "isIP(v) && ip.isCanonical(v)",
            "isIP(v) ? string(ip(v)) : ''",
            "isIP(v) && (ip(v).isLoopback() || ip(v).isUnspecified())",
            "isIP(v) && ip(v).isGlobalUnicast()",
            "isIP(v) && (ip(v).isLinkLocalUnicast() || ip(v).isLinkLocalMulticast())",
            "isIP(v) && cidr('10.0.0.0/8').containsIP(v)",
        ],
    ),
    (
        RANGES,
        &[
            "isCIDR(v) ? string(cidr(v).masked()) : ''",
            "isCIDR(v) ? cidr(v).prefixLength() : -1",
            "isCIDR(v) && cidr('10.0.0.0/8').containsCIDR(cidr(v))",
            "isCIDR(v) && cidr(v).containsIP(cidr(v).ip())",
        ],
    ),
    (
        VERSIONS,
        &[
            "isSemver(v)",
            "isSemver(v, true)",
            "isSemver(v, true) ? semver(v, true).compareTo(semver('1.2.3')) : 9",
            "isSemver(v) ? semver(v).major() * 100 + semver(v).minor() * 10 + semver(v).patch() : 0",
            "isSemver(v) && semver(v).isLessThan(semver('1.10.0')) && semver(v).isGreaterThan(semver('1.2.3-a'))",
        ],
    ),
    (NAMES, &["format.named(v).hasValue() || format.named('uuid').value().validate(v).hasValue()"]),
];

/// They came with 1.34, so a new policy may use them from 1.35.
const FROM_1_35: &[&str] = &[
    "ints.sort()[0]",
    "ints.sortBy(n, -n)[0]",
    "ints.reverse()[0]",
    "ints.distinct().size()",
    "ints.slice(0, 1)[0]",
    "[ints, ints].flatten().size()",
    "lists.range(size(ints)).sum()",
];

fn case(name: &str, expression: &str, values: &[&str]) -> Case {
    let bound = format!("[object.data.v].map(v, string(dyn({})))[0]", expression.replace("ints", "variables.ints"));
    let policy = json!({
        "variables": [{"name": "ints", "expression": "object.data.v.split(',').map(n, int(n))"}],
        "validations": [{"expression": format!("{bound} == 'never'"), "messageExpression": format!("'<' + {bound} + '>'")}],
    });
    let objects =
        values.iter().enumerate().map(|(index, value)| config_map(name, "default", index, json!({"v": value})));
    Case { settings: bound_policy(name, policy, json!({})), objects: objects.collect() }
}

#[test]
fn each_function_returns_what_the_api_servers_does() {
    let cluster = Cluster::reuse(&[]);
    let formats = FORMATS.split_whitespace().map(|name| (format!("format.{name}().validate(v).hasValue()"), NAMES));
    let listed = EXPRESSIONS.iter().flat_map(|(values, all)| all.iter().map(|own| ((*own).to_owned(), *values)));
    let minor: u32 = text(&cluster.request("GET", "/version", &Value::Null).unwrap()["minor"]).parse().unwrap();
    let newest = FROM_1_35.iter().filter(|_| minor >= 35).map(|own| ((*own).to_owned(), NUMBERS));
    let all = listed.chain(formats).chain(newest).enumerate();
    let cases: Vec<_> =
        all.map(|(index, (expression, values))| case(&format!("f{index}"), &expression, values)).collect();
    cases.iter().for_each(|case| cluster.create_all(&case.settings));

    let verdicts = compare(&cluster, &[object("v1", "Namespace", "", "default")], &cases);
    let has =
        |part| verdicts.iter().filter(|own| own.denial.as_ref().is_some_and(|denial| denial.contains(part))).count();
    assert!(has("denied request: <") > 800 && has("resulted in error") > 50);
}
