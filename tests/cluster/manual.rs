//! The README's own lines and the examples, run as written. These need curl, jq and cargo.

use std::{fs, os::unix::fs::symlink, process::Command};

use crate::support::*;

#[test]
fn the_readmes_curl_lines_print_what_it_says() {
    let readme = fs::read_to_string(repo("README.md")).unwrap();
    let folder = tempfile::tempdir().unwrap();
    holds(&readme, "cargo run -- serve --objects examples/cluster").unwrap();
    symlink(repo("examples"), folder.path().join("examples")).unwrap();
    let server = Server::spawn_in(folder, Command::new(BINARY).args(["serve", "--objects", "examples/cluster"]));
    let blocks = readme.split("```console\n").skip(1).filter_map(|block| block.split("```").next());
    let steps: Vec<_> =
        blocks.flat_map(|block| block.split("$ curl").skip(1)).filter_map(|step| step.split_once('\n')).collect();
    assert_eq!(steps.len(), 4);
    for (line, expected) in steps {
        let line = format!("curl{}", line.replace("127.0.0.1:8443", server.address()));
        let output = Ran::of(
            Command::new("bash")
                .args(["-o", "pipefail", "-c", &line])
                .env("no_proxy", "*")
                .current_dir(server.file("")),
        )
        .ok();
        assert_eq!(output.trim(), expected.trim(), "{line}");
    }

    let printed =
        eventually(|| server.log().lines().find(|line| line.contains("curl")).map(String::from).ok_or("no curl line"));
    holds(Ran::of(Command::new("sh").args(["-c", &printed]).env("no_proxy", "*")).ok(), "\"patchType\":\"JSONPatch\"")
        .unwrap();
}

#[test]
fn the_custom_plugin_example_refuses_a_pool_without_its_label() {
    let line = "run --quiet --locked --example custom_plugin -- check --config examples/custom_plugin.yaml examples/pools/agents.yaml";
    let ran = Ran::of(cargo().args(line.split(' ')));
    holds(&ran.out, "require-label: spec.template.metadata.labels[\"example.com/cost-center\"]: is required").unwrap();
    ran.failed(1);
}
