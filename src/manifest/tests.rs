use serde_json::{Value, json};

use super::{
    document::flatten,
    entry::{Origin, entries},
    *,
};

fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<Value>, String> {
    let documents = documents("f", bytes.as_ref()).map_err(|error| error.to_string())?;
    Ok(documents.into_iter().map(|document| document.value).collect())
}

#[test]
fn scalars_are_read_as_kubectl_reads_them() {
    for (text, expected) in [
        ("yes", json!(true)),
        ("Off", json!(false)),
        ("'yes'", json!("yes")),
        ("!!str 1", json!("1")),
        ("0644", json!(420)),
        ("08", json!(8)),
        ("0x1F", json!(31)),
        ("1_000", json!(1000)),
        ("1e3", json!(1000)),
        ("0.5", json!(0.5)),
        ("9007199254740993", json!(9_007_199_254_740_993_u64)),
        ("1:30", json!("1:30")),
        ("2026-01-01", json!("2026-01-01")),
        ("-inf", json!("-inf")),
        ("500m", json!("500m")),
        ("~", json!(null)),
        ("", json!(null)),
    ] {
        assert_eq!(read(format!("a: {text}")), Ok(vec![json!({"a": expected})]), "{text}");
    }
}

#[test]
fn what_is_written_as_yaml_reads_back_unchanged() {
    let value =
        json!({"on": ["yes", "n", "0644", "1e3", "1_000", "0b1", "", "~", "a: b", "two\nlines\n", {}, [], 1.5]});
    assert_eq!(read(to_yaml(&value)), Ok(vec![value]));
}

#[test]
fn files_as_people_save_them_give_the_same_value() {
    let clean = "a: é\nb: |\n  x\n  y\n";
    let windows = clean.replace('\n', "\r\n");
    let utf16 =
        |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{windows}").encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    for variant in [
        format!("\u{feff}{clean}").into_bytes(),
        windows.clone().into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        format!("# note\n---\n---\n{clean}---\n# nothing\n").into_bytes(),
        b"{\n\t\"a\": \"\\u00e9\",\n\t\"b\": \"x\\ny\\n\"\n}".to_vec(),
    ] {
        assert_eq!(read(&variant), read(clean), "{}", String::from_utf8_lossy(&variant));
    }
}

#[test]
fn utf16_with_no_byte_order_mark_and_utf32_are_refused_with_the_cause() {
    let utf16 = |bytes: fn(u16) -> [u8; 2]| "a: 1\n".encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let utf32 = "\u{feff}a: 1\n".chars().flat_map(|c| u32::from(c).to_le_bytes()).collect();
    let cut_short = vec![0xff, 0xfe, b'a'];
    for bytes in [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), utf32, cut_short] {
        let expected = "f: line 1: the text is not UTF-8, nor UTF-16 with a byte order mark; save it as UTF-8";
        assert_eq!(read(bytes).unwrap_err(), expected);
    }
}

#[test]
fn anchors_and_merge_keys_are_followed() {
    let value = &read("p: &p {a: 1, b: 1}\nq: &q {b: 2, c: 2}\nr: {<<: [*p, *q], a: 3}").unwrap()[0];
    assert_eq!(value["r"], json!({"a": 3, "b": 1, "c": 2}));
}

#[test]
fn what_is_ambiguous_or_unbounded_names_the_line_and_the_cause() {
    let bomb: String = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    for (text, expected) in [
        ("a: 1\na: 2".to_owned(), "f: line 2: the key \"a\" is given twice"),
        ("{\"a\": 1,\n\"a\": 2}".to_owned(), "f: line 2: the key \"a\" is given twice"),
        ("p: &p {a: 1}\nq:\n  a: 2\n  <<: *p".to_owned(), "f: line 4: << also sets \"a\""),
        ("a: 1\nb: .inf".to_owned(), "f: line 2: .inf is a number"),
        ("a: {{ x }}".to_owned(), "f: line 1: a key must be text"),
        ("a: &a [*a]".to_owned(), "f: line 1: an alias refers"),
        (format!("a0: &a0 x\n{bomb}"), "aliases expand to more than"),
        ("- ".repeat(200), "nested more than 100 levels"),
    ] {
        let error = read(&text).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    assert!(read(b"a: 1\nb: caf\xe9").unwrap_err().starts_with("f: line 2: the text is not UTF-8"));
    assert!(read("[".repeat(50_000)).is_err());
}

#[test]
fn items_of_a_list_keep_their_lines() {
    let mut items = Vec::new();
    let text = "kind: List\nitems:\n- kind: A\n- kind: B\n  spec:\n    x: 1\n";
    flatten(documents("f", text.as_bytes()).unwrap().remove(0), &mut items);
    assert_eq!(items[1].value["kind"], "B");
    assert_eq!(items[1].line(&"spec.x.absent".into()), Some(6));
}

/// A line for each entry.
fn outline(text: &str, origin: Origin) -> Vec<String> {
    let describe = |entry| match entry {
        Entry::Object(document) => {
            let line = document.line(&"kind".into()).unwrap_or(0);
            format!("{} {} {}, line {line}", document.number, document.value["apiVersion"], document.value["kind"])
        }
        Entry::Empty => "empty".to_owned(),
        Entry::Other(_) | Entry::Skipped(_) => "skipped".to_owned(),
        Entry::Unusable(error) => format!("unusable, line {}", error.line.unwrap()),
    };
    entries("f", text.as_bytes(), origin).into_iter().map(|entry| describe(entry).replace('"', "")).collect()
}

#[test]
fn a_bad_document_costs_only_itself() {
    let text = "apiVersion: v1\nkind: A\n---\nkind: 'open\n--- # next\n# nothing\n---\napiVersion: v1\nkind: B\n";
    for text in [text.to_owned(), text.replace('\n', "\r\n")] {
        assert_eq!(outline(&text, Origin::Named), ["1 v1 A, line 2", "unusable, line 4", "empty", "3 v1 B, line 9"]);
    }
}

#[test]
fn only_a_marker_ends_a_document() {
    let text = "%YAML 1.1\n---\na: |\n  ---\n---b: 1\n...\n%YAML 1.1\n# note\n--- {c: 1}";
    assert_eq!(read(text), Ok(vec![json!({"a": "---\n", "---b": 1}), json!({"c": 1})]));
}

#[test]
fn files_that_were_joined_keep_their_byte_order_marks() {
    let joined = "\u{feff}a: 1\n---\n\u{feff}b: 1\n---\r\n\u{feff}---\nc: 1\n";
    assert_eq!(read(joined), Ok(vec![json!({"a": 1}), json!({"b": 1}), json!({"c": 1})]));
}

#[test]
fn the_limit_on_aliases_is_for_a_whole_file() {
    let bomb: String = (1..14).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    let document = format!("---\na0: &a0 x\n{bomb}");
    assert!(read(&document).is_ok());
    assert!(read(document.repeat(100)).unwrap_err().contains("aliases expand to more than"));
}

#[test]
fn a_manifest_keeps_the_last_value_of_a_repeated_key() {
    for text in ["a: 1\na: 2", "{\"a\": 1,\n\"a\": 2}"] {
        let [Entry::Object(document)] = &entries("f", text.as_bytes(), Origin::Named)[..] else { panic!("{text}") };
        assert_eq!((&document.value, document.line(&"a".into())), (&json!({"a": 2}), Some(2)));
        assert_eq!(document.repeats[0].to_string(), "f: line 2: the key \"a\" is given twice");
    }
}

#[test]
fn the_items_of_a_typed_list_get_its_type() {
    let text = "apiVersion: apps/v1\nkind: DeploymentList\nitems:\n- metadata: {name: a}\n";
    assert_eq!(outline(text, Origin::Named), ["1 apps/v1 Deployment, line 4"]);
}

#[test]
fn a_folder_may_hold_other_yaml_but_no_broken_manifest() {
    for (text, expected) in [
        ("replicas: 2\nkind: Deployment", "skipped"),
        ("apiVersion: v2\nname: chart", "skipped"),
        ("apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization", "skipped"),
        ("- hosts: all", "skipped"),
        ("Value: !Ref bucket", "skipped"),
        ("kind: Pod\nmetadata: {name: a}", "1 null Pod, line 1"),
        ("kind: Pod\n spec: {", "unusable, line 2"),
    ] {
        assert_eq!(outline(text, Origin::Found), [expected], "{text}");
    }
}
