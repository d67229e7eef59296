use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::testing::seeded;

fn patch(object: &Object) -> Vec<json_patch::PatchOperation> {
    object.edits().iter().map(Edit::operation).collect()
}

fn label(key: &'static str) -> Path {
    Path::from("metadata.annotations").key(key)
}

#[test]
fn a_parent_is_created_only_when_absent_or_null() {
    let whole = "/metadata/annotations";
    for (metadata, op, path) in [
        (json!({}), "add", whole),
        (json!({"annotations": null}), "replace", whole),
        (json!({"annotations": {}}), "add", "/metadata/annotations/a"),
        (json!({"annotations": {"b": "1"}}), "add", "/metadata/annotations/a"),
    ] {
        let mut object = Object::new(json!({"metadata": metadata}));
        object.set(label("a"), "x");
        let patch = json!(patch(&object));
        assert_eq!((&patch[0]["op"], &patch[0]["path"]), (&json!(op), &json!(path)));
        assert_eq!(object.edits().len(), 1);
    }
}

#[test]
fn a_parent_of_another_type_is_never_replaced() {
    let mut object = Object::new(json!({"containers": [{"name": "a"}], "name": "a"}));
    assert!(!object.fill("containers.0.image", "x") && !object.set("name.first", "x"));
    assert!(object.edits().is_empty());
}

#[test]
fn keys_are_escaped_in_pointers() {
    for (key, escaped) in [("example.com/a", "example.com~1a"), ("a~b", "a~0b"), ("~1", "~01")] {
        assert_eq!(label(key).pointer(), format!("/metadata/annotations/{escaped}"));
    }
}

#[test]
fn a_quote_is_cut_on_a_whole_character() {
    assert_eq!(quote("a\nb"), r#""a\nb""#);
    assert_eq!(quote("é".repeat(1000)), format!("\"{}...", "é".repeat(99)));
}

/// JSON text, with escapes, repeated keys, large integers, and objects wide enough for a binary search.
fn texts() -> impl Strategy<Value = String> {
    let scalars = vec![
        "null",
        "true",
        "false",
        "0",
        "-0",
        "1",
        "1.0",
        "-7",
        "1e3",
        "0.1",
        "9007199254740993",
        "18446744073709551615",
        "18446744073709551616",
        "-9223372036854775808",
        r#""""#,
        r#""a""#,
        r#""\u003c\n\"\\""#,
        r#""é\ud83d\ude00""#,
    ];
    let key = prop_oneof![4 => "[a~/]", 1 => Just(r"\u0061".to_owned()), 1 => "[b-z]{0,2}"];
    prop::sample::select(scalars).prop_map(String::from).prop_recursive(3, 40, 4, move |inner| {
        let fields = |count| prop::collection::vec((key.clone(), inner.clone()), count);
        let object = |fields: Vec<(String, String)>| {
            let fields: Vec<_> = fields.iter().map(|(key, value)| format!("\"{key}\":{value}")).collect();
            format!("{{{}}}", fields.join(","))
        };
        prop_oneof![
            4 => prop::collection::vec(inner.clone(), 0..4).prop_map(|items| format!("[{}]", items.join(","))),
            8 => fields(0..5).prop_map(object),
            1 => prop::collection::vec(("[a-z]", "[0-9]"), 20..40).prop_map(object),
        ]
    })
}

fn paths() -> impl Strategy<Value = Path> {
    let segment = prop_oneof![
        3 => "[a~/]".prop_map(|key| Segment::Key(key.into())),
        1 => (0..3_usize).prop_map(Segment::Index),
    ];
    prop::collection::vec(segment, 0..4).prop_map(Path)
}

fn assert_reads_agree(json: Json<'_>, value: &Value) {
    assert_eq!((json.as_str(), json.as_bool()), (value.as_str(), value.as_bool()));
    assert_eq!((json.as_i64(), json.as_u64()), (value.as_i64(), value.as_u64()));
    assert_eq!(
        (json.is_null(), json.is_list(), json.is_object()),
        (value.is_null(), value.is_array(), value.is_object())
    );
    assert_eq!(serde_json::to_string(&json).unwrap(), value.to_string());
    assert_eq!(&<Value as ::serde::Deserialize>::deserialize(json).unwrap(), value);
    assert_eq!(json, JsonBuf::from(value).view());
    assert!(json.get("absent").is_null() && json.item(json.len()).is_null());
    assert_eq!(json.len(), items(value).len() + entries(value).count());
    for (key, field) in entries(value) {
        assert_reads_agree(json.get(key), field);
    }
    for (index, item) in items(value).iter().enumerate() {
        assert_reads_agree(json.item(index), item);
    }
}

/// What `set` means, said with `Value` alone.
fn set(parent: &mut Value, path: &[Segment], value: Value) -> Option<()> {
    let Some((first, rest)) = path.split_first() else {
        *parent = value;
        return Some(());
    };
    match first {
        Segment::Key(key) if parent.is_object() || parent.is_null() => set(&mut parent[key.as_ref()], rest, value),
        Segment::Key(_) => None,
        Segment::Index(index) => set(parent.get_mut(index)?, rest, value),
    }
}

proptest! {
    #![proptest_config(seeded(1000))]
    #[test]
    fn a_parsed_document_reads_as_value_does(text in texts(), other in texts()) {
        let value: Value = serde_json::from_str(&text).unwrap();
        let document = parse(&text).unwrap();
        assert_reads_agree(document.view(), &value);
        let are_equal = value == serde_json::from_str::<Value>(&other).unwrap();
        prop_assert_eq!(document.view() == parse(&other).unwrap().view(), are_equal);
    }

    #[test]
    fn any_edits_make_a_patch_that_applies_and_can_be_undone(
        start in texts(),
        steps in prop::collection::vec((0..5, paths(), texts()), 0..8),
    ) {
        let text = format!(r#"{{"a":{start}}}"#);
        let start: Value = serde_json::from_str(&text).unwrap();
        let mut object = Object::of(parse(&text).unwrap());
        let untouched = object.clone();
        for (kind, path, value) in steps {
            let value: Value = serde_json::from_str(&value).unwrap();
            let edits = object.edits().len();
            let mut expected = Value::from(object.view());
            let is_set = !path.is_root() && object.at(&path) != JsonBuf::from(&value).view()
                && set(&mut expected, &path.0, value.clone()).is_some();
            let changed = match kind {
                0 => object.set(path, value),
                1 => object.fill(path, value),
                2 => object.insert(path, 1, value),
                3 => object.remove(path),
                // From here on there is a tree to keep in step.
                _ => object.json().is_null(),
            };
            prop_assert_eq!(object.edits().len() - edits, usize::from(changed));
            if kind == 0 {
                prop_assert_eq!(changed, is_set);
                prop_assert!(!changed || Value::from(object.view()) == expected);
            }
        }
        let mut patched = start.clone();
        json_patch::patch(&mut patched, &patch(&object)).unwrap();
        assert_reads_agree(object.view(), &patched);
        prop_assert_eq!(&patched, object.json());
        prop_assert_eq!(&start, untouched.json());
        object.undo(0);
        assert_reads_agree(object.view(), &start);
        prop_assert_eq!(&start, object.json());
    }
}
