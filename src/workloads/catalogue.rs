//! The built-in families, and what a config makes of them.

use std::sync::{Arc, LazyLock};

use anyhow::Context;

use super::{
    agent_sandbox, described,
    described::{Fault, require},
    entry::WorkloadEntry,
    family::{Family, Scope},
    kind::WorkloadKind,
    kruise, kubernetes, scitix,
};
use crate::{
    json::Path,
    manifest,
    objects::{Kind, SCITIX, is_dns_label},
};

/// The kinds that need no code, in the config's own format.
pub(crate) const CATALOGUE: &str = include_str!("catalogue.yaml");

pub(super) fn built_in() -> Vec<Family> {
    static FAMILIES: LazyLock<Vec<Family>> = LazyLock::new(|| {
        let mut families = vec![scitix::family(), agent_sandbox::family(), kubernetes::family(), kruise::family()];
        // The tests fail on any fault in it, and name that fault.
        for entry in entries().unwrap_or_default() {
            add(&mut families, &entry, true).unwrap_or_default();
        }
        families
    });
    FAMILIES.clone()
}

pub(super) fn entries() -> anyhow::Result<Vec<WorkloadEntry>> {
    let document = manifest::documents("the catalogue", CATALOGUE.as_bytes())?.pop().context("it is empty")?;
    Ok(serde_json::from_value(document.value["workloads"].clone())?)
}

/// An error has its path in `entries`.
pub(super) fn configured(entries: &[WorkloadEntry]) -> Result<Vec<Family>, Fault> {
    let mut families = built_in();
    for (index, entry) in entries.iter().enumerate() {
        let at = |(field, fault): Fault| (Path::default().index(index).join(field), fault);
        apply(&mut families, entry, &entries[..index]).map_err(at)?;
    }
    for (index, entry) in entries.iter().enumerate() {
        let at = |(field, fault): Fault| (Path::default().index(index).join(field), fault);
        take_from_others(&mut families, entry, entries).map_err(at)?;
    }
    Ok(families)
}

fn apply(families: &mut Vec<Family>, entry: &WorkloadEntry, earlier: &[WorkloadEntry]) -> Result<(), Fault> {
    require("name", is_dns_label(&entry.name), "must be a DNS label, such as rollouts")?;
    let namesakes: Vec<_> = earlier.iter().filter(|other| other.name == entry.name).collect();
    let is_other_kind = |other: &&WorkloadEntry| {
        other.describes_kind()
            && entry.describes_kind()
            && (&other.api_version, &other.kind) != (&entry.api_version, &entry.kind)
    };
    require("name", namesakes.iter().all(is_other_kind), &format!("{:?} is listed twice", entry.name))?;
    match families.iter_mut().find(|family| family.name == entry.name) {
        Some(known) if !entry.describes_kind() => known.scope = entry.scope.unwrap_or(known.scope),
        Some(known) if namesakes.is_empty() => {
            require("name", known.name != SCITIX, "this one takes only a scope")?;
            *known = Family {
                scope: Scope::Enforced,
                pod_label: None,
                is_from_catalogue: false,
                workloads: Vec::new(),
                ..*known
            };
            add(families, entry, false)?;
        }
        _ => add(families, entry, false)?,
    }
    Ok(())
}

/// Adds the kind that `entry` describes to its family, beside its other versions.
fn add(families: &mut Vec<Family>, entry: &WorkloadEntry, is_from_catalogue: bool) -> Result<(), Fault> {
    let kind = Arc::new(described::kind(entry, is_from_catalogue)?);
    let name = described::intern(&entry.name);
    let family = match families.iter().position(|family| family.name == name) {
        Some(known) => &mut families[known],
        None => families.push_mut(Family { is_from_catalogue, ..Family::new(name, Vec::new()) }),
    };
    family.scope = entry.scope.unwrap_or(family.scope);
    // Its pods can be told by a label only if those of all its kinds have the same.
    let label = described::label("podLabel", &entry.pod_label)?;
    family.pod_label = label.filter(|_| family.workloads.is_empty() || family.pod_label == label);
    let last_version = family.workloads.iter().rposition(|other| is_same_kind(other, kind.kind()));
    family.workloads.insert(last_version.map_or(family.workloads.len(), |at| at + 1), kind);
    Ok(())
}

/// A kind that the config describes leaves the built-in family that had it.
fn take_from_others(families: &mut [Family], entry: &WorkloadEntry, entries: &[WorkloadEntry]) -> Result<(), Fault> {
    let is_on = |family: &Family| family.scope != Scope::None;
    let own = families
        .iter()
        .filter(|family| family.name == entry.name && is_on(family))
        .flat_map(|family| &family.workloads);
    let Some(kind) = own.map(|own| own.kind()).find(|kind| {
        Some(kind.name) == entry.kind.as_deref() && Some(kind.api_version) == entry.api_version.as_deref()
    }) else {
        return Ok(());
    };
    for other in families.iter_mut().filter(|other| other.name != entry.name && is_on(other)) {
        let is_configured = entries.iter().any(|own| own.name == other.name && own.describes_kind());
        let can_yield = !is_configured && other.name != SCITIX;
        let fault = format!("is one of {} already; give that scope none", other.name);
        require("kind", can_yield || !other.has_kind(kind.group(), kind.name), &fault)?;
        other.workloads.retain(|own| !is_same_kind(own, kind));
    }
    Ok(())
}

fn is_same_kind(workload: &WorkloadKind, kind: Kind) -> bool {
    workload.kind().name == kind.name && workload.kind().group() == kind.group()
}
