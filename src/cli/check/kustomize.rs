//! `check -k`: has kubectl render a kustomization.

use std::{
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use crate::{
    json::clip,
    manifest,
    manifest::{Entry, kustomization},
};

pub(super) fn render(folder: &Path) -> Result<Vec<Entry>> {
    let shown = folder.display();
    let source = kustomization::file_in(folder).with_context(|| format!("{shown}: it has no kustomization.yaml"))?;
    // From `.`, a folder's name can be neither a flag nor a URL.
    let mut kubectl = Command::new("kubectl");
    let output = kubectl.arg("kustomize").arg(Path::new(".").join(folder)).stdin(Stdio::null()).output();
    let output = output.context("-k needs kubectl on the PATH, and cannot run it")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{shown}: kubectl kustomize has failed: {}", clip(complaint.trim(), 4096));
    let entries = manifest::rendered_entries(&source, &output.stdout);
    ensure!(!entries.is_empty(), "{shown}: there is nothing to check");
    Ok(entries)
}
