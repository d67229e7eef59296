//! The repository's own rules: the design's crates, and docs that match the code.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use crate::support::*;

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// The code of each file in `src`, without its comments and tests.
pub fn sources() -> BTreeMap<String, String> {
    let mut sources = BTreeMap::new();
    for file in files(&repo("src")) {
        let name = file.strip_prefix(repo("src")).unwrap().to_string_lossy().into_owned();
        let is_test = name.split('/').any(|part| matches!(part, "tests" | "tests.rs" | "testing.rs"));
        if is_test || !name.ends_with(".rs") {
            continue;
        }
        let source = fs::read_to_string(&file).unwrap();
        let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
        sources.insert(name, code.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("//")).collect());
    }
    sources
}

fn pages() -> Vec<PathBuf> {
    [files(&repo("docs")), vec![repo("README.md"), repo("CONTRIBUTING.md"), repo("CHANGELOG.md")]].concat()
}

#[test]
fn the_flags_that_the_docs_name_exist() {
    let commands = ["serve", "check", "test", "probe", "scan", "usage", "render", "unregister"];
    let help: String = commands.iter().map(|command| poolgate(&[command, "--help"]).ok()).collect();
    let text: String = pages().iter().map(|page| fs::read_to_string(page).unwrap()).collect();
    let flags: Vec<_> = text.split("`--").skip(1).filter_map(|rest| rest.split(['`', ' ']).next()).collect();
    assert!(flags.len() > 20);
    // That one is the API server's.
    for flag in flags.into_iter().filter(|flag| *flag != "request-timeout") {
        holds(&help, &format!("--{flag} ")).or(holds(&help, &format!("--{flag}\n"))).unwrap();
    }
}

#[test]
fn the_docs_name_every_metric_and_every_key_of_the_config() {
    let read = |pages: &[&str]| pages.iter().map(|page| fs::read_to_string(repo(page)).unwrap()).collect::<String>();
    let source: String = read(&["src/metrics.rs"]).split_whitespace().collect();
    let names: Vec<_> = source.split("(r,\"").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    let fields = source.split("structMetrics{").nth(1).unwrap().split('}').next().unwrap();
    assert_eq!(names.len(), fields.matches("pub").count());
    for name in names {
        holds(read(&["docs/metrics.md"]), &format!("poolgate_{name}")).unwrap();
    }

    // The error for an unknown key lists the known ones.
    let docs = read(&["docs/config.md", "docs/plugins.md"]);
    let plugins = ["defaults", "sidecar", "isolation", "pool-spec", "images", "pod-security", "lifetime"]
        .map(|name| format!("{{name: {name}, args: {{x: 1}}}}"));
    for entry in plugins.iter().map(String::as_str).chain(["{x: 1}", "{match: {x: 1}}", "{exemptions: [{x: 1}]}"]) {
        let error = crate::commands::on_file(format!("plugins: [{entry}]"), "print config --config {}").failed(2);
        let keys: Vec<_> = error.split_once("expected").unwrap().1.split('`').skip(1).step_by(2).collect();
        assert!(!keys.is_empty() && keys.iter().all(|key| docs.contains(key)), "{keys:?}");
    }
}

#[test]
fn the_docs_commands_print_what_they_say() {
    // The task pages need a cluster, and have a test of their own.
    let pages = pages().into_iter().filter(|page| !page.starts_with(repo("docs/tasks")));
    let pages: String = pages.map(|page| fs::read_to_string(page).unwrap()).collect();
    let blocks = pages.split("```console\n$ poolgate ").skip(1).filter_map(|block| block.split("```").next());
    let steps: Vec<_> = blocks.filter_map(|block| block.split_once('\n')).collect();
    assert!(steps.len() >= 2);
    for (line, expected) in steps {
        assert_eq!(poolgate(&line.split(' ').collect::<Vec<_>>()).out, expected, "{line}");
    }
}

#[test]
fn links_in_the_docs_lead_to_files_and_headings() {
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(file.exists(), "{}: {link}", page.display());
            if !anchor.is_empty() {
                let target =
                    fs::read_to_string(file).unwrap().to_lowercase().replace(['\'', ','], "").replace(' ', "-");
                assert!(target.contains(&format!("#-{anchor}\n")), "{}: {link}", page.display());
            }
        }
    }
}

#[test]
fn the_crates_and_folders_of_the_design_are_there() {
    let source: String = sources().into_values().collect();
    for name in ["axum", "rustls", "tokio_rustls", "kube", "k8s_openapi", "serde_json", "json_patch", "tracing"] {
        assert!(source.contains(&format!("{name}::")), "{name} is not used");
    }
    for entry in ["Cargo.toml", "src", "certs", "manifests", "tests"] {
        assert!(repo(entry).exists(), "{entry}");
    }
}
