//! The pages in docs/tasks, followed line by line as an admin would.
//!
//! A `sh` block must succeed. In a `console` block, each command must print the lines below it, in that order, where
//! `...` stands for any text.

use std::{fs, path::Path};

use super::*;

const LAST: &str = "outage.md";

struct Reader<'a> {
    site: &'a Cluster,
    folder: tempfile::TempDir,
}

#[test]
fn each_task_page_does_what_it_says() {
    let site = three_replicas(json!({"extraArgs": []}));
    let names = fs::read_dir(repo("docs/tasks")).unwrap().map(|page| page.unwrap().file_name().into_string().unwrap());
    let follow = |name: &str| Reader { site: &site, folder: tempfile::tempdir().unwrap() }.follow(name);
    in_parallel(3, names.filter(|name| name != LAST), |name| follow(&name));
    // It switches poolgate off.
    follow(LAST);
}

impl Reader<'_> {
    fn follow(&self, name: &str) {
        let page = fs::read_to_string(repo("docs/tasks").join(name)).unwrap();
        let mut steps = 0;
        for block in page.split("```").skip(1).step_by(2) {
            match block.split_once('\n').unwrap() {
                ("sh", script) => drop(self.run(script).ok()),
                ("console", lines) => format!("\n{lines}").split("\n$ ").skip(1).for_each(|step| self.try_step(step)),
                _ => continue,
            }
            steps += 1;
        }
        assert!(steps >= 3, "{name}");
    }

    /// A reader is slower than the cluster, so a write waits until its dry run gives the answer. It is then sent once.
    fn try_step(&self, step: &str) {
        let (command, expected) = step.split_once('\n').unwrap_or((step, ""));
        if expected.trim().is_empty() {
            self.run(command).ok();
            return;
        }
        let prints = |command: &str| {
            let printed = self.run(&format!("exec 2>&1\n{command}")).out.replace(" (server dry run)", "");
            has_lines(&printed, expected).then_some(()).ok_or(format!("{command}\n{printed}"))
        };
        if command.starts_with("poolgate ") || [" get ", " events "].iter().any(|verb| command.contains(verb)) {
            return eventually(|| prints(command));
        }
        eventually(|| prints(&format!("{command} --dry-run=server")));
        prints(command).unwrap();
    }

    fn run(&self, script: &str) -> Ran {
        let binaries = Path::new(BINARY).parent().unwrap().display();
        let mut bash = shell(&format!("PATH={binaries}:$PATH\n{script}"));
        Ran::of(
            bash.current_dir(&self.folder).env("KUBECONFIG", self.site.kubeconfig()).env("HOME", self.folder.path()),
        )
    }
}

fn has_lines(printed: &str, expected: &str) -> bool {
    let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut printed = printed.lines().map(squeeze);
    let mut expected = expected.lines().filter(|line| *line != "...").map(squeeze);
    expected.all(|pattern| printed.any(|line| is_like(&line, &pattern)))
}

fn is_like(line: &str, pattern: &str) -> bool {
    let Some((start, more)) = pattern.split_once("...") else { return line == pattern };
    line.strip_prefix(start)
        .is_some_and(|rest| (0..=rest.len()).filter_map(|skipped| rest.get(skipped..)).any(|end| is_like(end, more)))
}
