//! The names and amounts in a pod spec that the API server would find invalid.
//!
//! A field that is absent is no fault here, since a controller or a webhook may fill it in.

use std::collections::HashSet;

use crate::{
    framework::Violation,
    json::{Json, Path, quote},
    objects::is_dns_label,
    resources::{Quantity, can_overcommit},
};

pub(super) const NO_OVERCOMMIT: &str = "must equal its limit, as this resource cannot be overcommitted";

/// `at` is the path of `spec`.
pub(crate) fn invalid_values(spec: Json<'_>, at: &Path) -> Vec<Violation> {
    let mut violations = Vec::new();
    check_names(spec, at, &["initContainers", "containers", "ephemeralContainers"], &mut violations);
    check_names(spec, at, &["volumes"], &mut violations);
    check_resources(spec.get("resources"), at, &mut violations);
    for list in ["initContainers", "containers"] {
        for (index, container) in spec.get(list).items().enumerate() {
            check_resources(container.get("resources"), &at.clone().key(list).index(index), &mut violations);
        }
    }
    violations
}

/// The items of `lists` share one set of names.
fn check_names(spec: Json<'_>, at: &Path, lists: &[&'static str], violations: &mut Vec<Violation>) {
    let mut seen = HashSet::new();
    for &list in lists {
        for (index, item) in spec.get(list).items().enumerate() {
            let fault = match item.get("name").text() {
                name if name.trim().is_empty() => continue,
                name if !is_dns_label(name) => {
                    format!("{} must be up to 63 lower-case letters, digits and inner hyphens", quote(item.get("name")))
                }
                name if !seen.insert(name) => format!("{name:?} is a duplicate; each name may be used once"),
                _ => continue,
            };
            violations.push(Violation::new("template", at.clone().key(list).index(index).key("name"), fault));
        }
    }
}

fn check_resources(resources: Json<'_>, owner: &Path, violations: &mut Vec<Violation>) {
    for (name, request) in resources.get("requests").entries() {
        let amounts = (Quantity::from_json(request), Quantity::from_json(resources.get("limits").get(name)));
        let fault = match amounts {
            (Ok(request), Ok(limit)) if request > limit => {
                format!("{request} must not be more than its limit, {limit}")
            }
            (Ok(request), Ok(limit)) if request < limit && !can_overcommit(name) => NO_OVERCOMMIT.to_owned(),
            _ => continue,
        };
        violations.push(Violation::new(
            "resources",
            owner.clone().join("resources.requests").key(name.to_owned()),
            fault,
        ));
    }
}
