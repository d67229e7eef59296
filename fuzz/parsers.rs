//! Fuzzes one of the parsers that poolgate has of its own. `PARSER` says which; see `fuzz/run`.
//!
//! They are private to the crate, so their files are compiled here again.
#![no_main]
#![allow(dead_code, unused_imports, reason = "only the parsers of these modules are used")]

#[path = "../src"]
mod source {
    pub mod json;
    pub mod manifest {
        pub mod document;
        pub mod entry;
        pub mod error;
        mod scalar;
        pub mod stream;
        pub mod text;
        pub mod yaml;
    }
    pub mod resources;
    pub mod review;
    pub mod objects {
        pub mod duration;
        pub mod image;
        mod name;
        pub(crate) use name::is_dns_name;
    }
    pub mod jsonnet {
        pub mod import_path;
    }
}

use std::sync::LazyLock;

use serde_json::Value;
use source::{
    json,
    jsonnet::import_path::{File, resolve},
    manifest::{
        entry::{Entry, Origin, entries},
        stream::documents,
        text::decode,
        yaml::to_yaml,
    },
    objects::{self, duration, image},
    resources::{self, Quantity},
    review::{Response, Review},
};

static PARSER: LazyLock<fn(&str)> = LazyLock::new(|| match std::env::var("PARSER").as_deref() {
    Ok("review") => review,
    Ok("document") => document,
    Ok("quantity") => quantity,
    Ok("duration") => duration,
    Ok("image") => image,
    Ok("import") => import,
    Ok("manifest") => manifest,
    _ => panic!("set PARSER to review, document, quantity, duration, image, import or manifest"),
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| PARSER(&String::from_utf8_lossy(bytes)));

/// Whatever has a uid gets an answer that is JSON and carries that uid, and an object that is parsed in
/// one pass is the object that two would give.
fn review(text: &str) {
    let direct = Review::parse_whole(text);
    let review = Review::parse(text);
    assert_eq!(direct.is_ok(), review.is_ok());
    let (Ok(direct), Ok(review)) = (direct, review) else { return };
    let review = review.with_parsed_objects();
    let object = review.request.ok().and_then(|request| request.object);
    if let Some(Ok(pod)) = direct.request.ok().and_then(|request| request.object) {
        assert_eq!(pod.view(), object.as_ref().unwrap().as_ref().unwrap().view());
    }
    let warnings = object.and_then(Result::err).map(|error| error.to_string()).into_iter().collect();
    let answer = Response { warnings, ..Response::default() }.to_json(&review.envelope);
    assert_eq!(serde_json::from_slice::<Value>(&answer).unwrap()["response"]["uid"], review.envelope.uid);
}

/// A flat document holds what `Value` does, and its edits make a patch that gives the same result. The
/// first line is the document, and each later one an edit: a pointer, a space, and a value.
fn document(text: &str) {
    let mut lines = text.lines();
    let first = lines.next().unwrap_or_default();
    let (Ok(document), Ok(mut value)) = (json::parse(first), serde_json::from_str::<Value>(first)) else { return };
    value.get_mut("metadata").and_then(Value::as_object_mut).map(|metadata| metadata.remove("managedFields"));
    assert_eq!(Value::from(document.view()), value);

    let mut object = json::Object::of(document);
    for (pointer, new) in lines.filter_map(|line| line.split_once(' ')) {
        let path = pointer.split('/').fold(json::Path::default(), |path, step| match step.parse() {
            Ok(index) => path.index(index),
            Err(_) => path.key(step.to_owned()),
        });
        match serde_json::from_str::<Value>(new) {
            Ok(Value::Array(items)) => object.insert(path, items.len(), items),
            Ok(new) => object.set(path, new),
            Err(_) => object.remove(path),
        };
    }
    let mut patched = value.clone();
    json_patch::patch(&mut patched, &Vec::from_iter(object.edits().iter().map(json::Edit::operation))).unwrap();
    assert_eq!(&patched, object.json());
    object.undo(0);
    assert_eq!((&Value::from(object.view()), object.json()), (&value, &value));
}

/// What is stored reads back, and is never less than what was asked for.
fn quantity(text: &str) {
    let Ok(quantity) = text.parse::<Quantity>() else { return };
    for amount in [quantity, quantity.ceil_milli(), quantity * u32::MAX] {
        assert_eq!(amount.storable().to_string().parse(), Ok(amount.storable()));
    }
    assert!(quantity.storable() >= quantity);
}

fn duration(text: &str) {
    if let Ok(parsed) = duration::parse(text) {
        assert_eq!(duration::parse(&format!("{}ns", parsed.as_nanos())), Ok(parsed));
    }
}

/// A normal name is its own normal form, and a pattern reads back as one that means the same.
fn image(text: &str) {
    let Ok(image) = image::Reference::parse(text) else { return drop(text.parse::<image::Pattern>()) };
    assert_eq!(image::Reference::parse(&image.name).map(|again| again.name).as_ref(), Ok(&image.name));
    if let Ok(pattern) = text.parse::<image::Pattern>() {
        assert_eq!(pattern.to_string().parse::<image::Pattern>().unwrap().matches(&image), pattern.matches(&image));
    }
}

/// A shared library never reaches a namespace's own.
fn import(text: &str) {
    for importer in ["", "a/k", "lib/k", "lib/a/k"] {
        let full = resolve(importer, text);
        if let Some(file) = File::parse(&full) {
            assert!(
                objects::is_dns_name(file.library)
                    && !file.key.contains('/')
                    && (file.is_shared || importer != "lib/a/k")
            );
        }
    }
}

/// What is read is written as YAML that reads back the same, and a document after it is read whatever came before.
fn manifest(text: &str) {
    let file = format!("{text}\n---\napiVersion: v1\nkind: Last\n");
    let entries = entries("f", file.as_bytes(), Origin::Found);
    let is_text = decode(file.as_bytes()).is_ok();
    let has_directive = text.contains('%');
    if is_text && !has_directive {
        assert!(matches!(entries.last(), Some(Entry::Object(last)) if last.value["kind"] == "Last"), "{entries:?}");
    }
    for entry in entries {
        if let Entry::Object(document) | Entry::Other(document) = entry
            && document.value.is_object()
        {
            let written = to_yaml(&document.value);
            assert_eq!(documents("f", written.as_bytes()).unwrap()[0].value, document.value, "{written}");
        }
    }
}
