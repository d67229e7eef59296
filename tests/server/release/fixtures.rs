//! Comparisons with `tests/fixtures/release`. Each allows additions, and no removal.

use std::{collections::BTreeSet, fs, process::Command};

use serde_json::Value;

use crate::support::*;

pub fn path(name: &str) -> String {
    repo("tests/fixtures/release").join(name).display().to_string()
}

pub fn read(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

pub fn load(name: &str) -> Value {
    serde_json::from_str(&read(name)).unwrap()
}

/// `now` has every field of `released`, and every item of its lists in the same order.
pub fn keeps(now: &Value, released: &Value) -> Result<(), String> {
    match released {
        Value::Object(fields) if now.is_object() => {
            fields.iter().try_for_each(|(key, field)| keeps(&now[key], field).map_err(|why| format!("{key}: {why}")))
        }
        Value::Array(list) if now.is_array() => {
            let mut rest = items(now).iter();
            let lost = list.iter().find(|item| !rest.any(|own| keeps(own, item).is_ok()));
            lost.map_or(Ok(()), |item| Err(format!("{item} is not in {now}")))
        }
        _ => equal(now, released),
    }
}

#[track_caller]
pub fn assert_none_lost(now: &BTreeSet<String>, released: &BTreeSet<String>) {
    assert!(!released.is_empty());
    let lost: Vec<_> = released.difference(now).collect();
    assert!(lost.is_empty(), "released, and now gone: {lost:#?}");
}

/// Every nested value, with a path such as `.results[].name`.
pub fn walk<'a>(at: &str, value: &'a Value) -> Vec<(String, &'a Value)> {
    let mut found = vec![(at.to_owned(), value)];
    for (key, field) in value.as_object().into_iter().flatten() {
        found.extend(walk(&format!("{at}.{key}"), field));
    }
    for item in items(value) {
        found.extend(walk(&format!("{at}[]"), item));
    }
    found
}

fn typed_keys(output: &Value) -> BTreeSet<String> {
    let kind = |value: &Value| match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "list",
        Value::Object(_) => "object",
    };
    walk("", output).into_iter().map(|(at, value)| format!("{at}: {}", kind(value))).collect()
}

/// Runs `poolgate` among the inputs, and compares its JSON keys and their types with those of `output`.
#[track_caller]
pub fn assert_prints_keys(args: &[&str], code: i32, output: &str) {
    let flags = ["-o", "json", "--config", "config.yaml"];
    let ran = Ran::of(Command::new(BINARY).args(args).args(flags).current_dir(path("inputs")));
    assert_eq!(ran.code, Some(code), "{ran:?}");
    let now: Value = serde_json::from_str(&ran.out).unwrap();
    assert_none_lost(&typed_keys(&now), &typed_keys(&load(output)));
}

/// Each line of `list` is a metric's name, its type and its labels.
pub fn exposes(server: &Server, list: &str) -> Result<(), String> {
    let page = server.ops("/metrics").body;
    let list = read(list);
    assert!(!list.is_empty());
    list.lines().try_for_each(|line| has_metric(&page, line))
}

fn has_metric(page: &str, line: &str) -> Result<(), String> {
    let words: Vec<_> = line.split(' ').collect();
    let name = words[0];
    let kind = words[1];
    let labels = &words[2..];
    holds(page, &format!("# TYPE {} {kind}\n", name.trim_end_matches("_total")))?;

    let series = if kind == "histogram" { format!("{name}_bucket") } else { name.to_owned() };
    let is_released = |sample: &str| {
        let has = |label: &&str| sample.contains(&format!("{{{label}=")) || sample.contains(&format!(",{label}="));
        sample.split(['{', ' ']).next() == Some(series.as_str()) && labels.iter().all(has)
    };
    if page.lines().any(is_released) { Ok(()) } else { Err(format!("no series of {line} is in: {page}")) }
}
