//! Runs the manual's own lines.

use std::{fs, process::Command};

use super::repo;

/// The blocks of shell under this heading. A page's title stands for all of it.
pub fn commands(page: &str, heading: &str) -> Vec<String> {
    let page = fs::read_to_string(repo(page)).unwrap();
    let next = format!("\n{} ", heading.split(' ').next().unwrap());
    let section = page.split_once(heading).unwrap().1.split(&next).next().unwrap();
    section.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap().to_owned()).collect()
}

pub fn shell(script: &str) -> Command {
    let mut shell = Command::new("bash");
    shell.args(["-eo", "pipefail", "-c", &format!("PATH=$KUBEBUILDER_ASSETS:$PATH\n{script}")]).current_dir(repo(""));
    shell
}
