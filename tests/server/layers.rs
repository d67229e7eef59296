//! Which file may import which.

use std::collections::{BTreeMap, BTreeSet};

use poolgate::{Registry, RegistryError};
use proc_macro2::{TokenStream, TokenTree};

use crate::project::sources;

/// A module may import only those before it.
const ORDER: &str = "metrics poll scheduling json resources manifest review objects expression crds pki store framework workloads \
    engine plugins policies jsonnet cluster registration quota replay server controllers config app apply cli";

/// The paths in `tokens`, with `a::{b, c}` as `a::b` and `a::c`.
fn paths(tokens: TokenStream, prefix: &[String], found: &mut Vec<Vec<String>>) {
    let mut path = Vec::new();
    let mut colons = 0;
    for token in tokens {
        match token {
            TokenTree::Punct(punct) if punct.as_char() == ':' => {
                colons += 1;
                continue;
            }
            TokenTree::Ident(name) if colons == 2 => path.push(name.to_string()),
            TokenTree::Group(group) if colons == 2 => paths(group.stream(), &std::mem::take(&mut path), found),
            other => {
                found.push(std::mem::take(&mut path));
                match other {
                    TokenTree::Ident(name) => path = [prefix, &[name.to_string()]].concat(),
                    TokenTree::Group(group) => paths(group.stream(), &[], found),
                    _ => {}
                }
            }
        }
        colons = 0;
    }
    found.push(path);
}

/// For each file, as `a/b`, the other files that it names.
fn imports() -> BTreeMap<String, BTreeSet<String>> {
    let sources = sources();
    let is_file = |module: &[String]| sources.contains_key(&format!("{}.rs", module.join("/")));
    let mut imports = BTreeMap::new();
    for (file, code) in sources.iter().filter(|(file, _)| !["lib.rs", "main.rs"].contains(&file.as_str())) {
        let file = file.trim_end_matches(".rs");
        let mut found = Vec::new();
        paths(code.parse().unwrap(), &[], &mut found);
        let mut named = BTreeSet::new();
        for path in found.into_iter().filter(|path| path.len() > 1) {
            let mut module: Vec<_> = file.split('/').map(String::from).collect();
            for segment in path {
                match segment.as_str() {
                    "crate" => module.clear(),
                    "super" => drop(module.pop()),
                    "self" => {}
                    _ if is_file(&[&module[..], std::slice::from_ref(&segment)].concat()) => module.push(segment),
                    _ => break,
                }
            }
            named.insert(module.join("/"));
        }
        named.remove(file);
        imports.insert(file.to_owned(), named);
    }
    imports
}

#[test]
fn imports_point_down_the_layers() {
    let rank = |file: &str| {
        let module = file.split('/').next().unwrap();
        ORDER.split_whitespace().position(|known| known == module).unwrap_or_else(|| panic!("{file:?} has no layer"))
    };
    let imports = imports();
    for (file, named) in &imports {
        for import in named {
            assert!(rank(import) <= rank(file), "{file} imports {import}");
        }
    }
    assert!(imports["cli/test"].contains("cli/test/case"));
    assert!(imports["engine/answer"].contains("engine/chain") && imports["engine/answer"].contains("framework"));
}

#[test]
fn no_files_import_each_other() {
    let mut left = imports();
    loop {
        let before = left.clone();
        let is_imported = |file: &String| before.values().any(|named| named.contains(file));
        left.retain(|file, named| is_imported(file) && named.iter().any(|import| before.contains_key(import)));
        if left.len() == before.len() {
            break;
        }
    }
    assert!(left.is_empty(), "these files are on a cycle: {:?}", left.keys());
}

#[test]
fn plugins_reach_the_cluster_only_through_the_handle() {
    for (file, code) in sources().iter().filter(|(file, _)| file.starts_with("plugins")) {
        assert!(!code.contains("kube::") && !code.contains("hyper::"), "{file}");
    }
}

#[test]
fn the_engine_names_no_workload_and_no_plugin() {
    let kinds = "sandbox scitix kruise cloneset deployment replicaset statefulset daemonset job navix kind::pool";
    let Err(RegistryError::Unknown { known, .. }) = Registry::builtin().get("").map(drop) else { panic!() };
    let plugins = known.iter().map(|name| format!("\"{name}\""));
    let modules = ["quota", "plugins::"].into_iter().chain(kinds.split(' ')).map(String::from);
    let words: Vec<_> = plugins.chain(modules).collect();
    let sources = sources();
    let engine: Vec<_> = sources.iter().filter(|(file, _)| file.starts_with("engine")).collect();
    assert!(engine.len() > 10 && words.contains(&"\"pod-security\"".to_owned()));
    for (file, code) in engine {
        let code = code.to_lowercase();
        for word in &words {
            assert!(!code.contains(word), "{file} names {word}");
        }
    }
}
