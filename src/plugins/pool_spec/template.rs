//! Whether a pool's template, which has no schema, would make a pod that the API server takes.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::PodTemplateSpec;

use crate::{
    framework::Violation,
    json::{Json, Path, quote},
    objects::{is_dns_label, typed},
    resources::{Quantity, can_overcommit},
};

pub(super) fn check(template: Json<'_>, violations: &mut Vec<Violation>) {
    if template.is_null() {
        return;
    }
    let at = || Path::from("spec.template.spec");
    let spec = template.get("spec");
    if let Err((path, fault)) = typed::check::<PodTemplateSpec>(template) {
        violations.push(Violation::new("template", Path::from("spec.template").join(path), fault));
    }
    if spec.get("containers").is_empty() {
        violations.push(Violation::new("template", at().key("containers"), "must list at least one container"));
    }
    if !spec.get("ephemeralContainers").is_empty() {
        violations.push(Violation::new(
            "template",
            at().key("ephemeralContainers"),
            "must be empty: no pod can be created with them",
        ));
    }
    check_names(spec, &["initContainers", "containers", "ephemeralContainers"], violations);
    check_names(spec, &["volumes"], violations);
    check_resources(spec.get("resources"), &at(), violations);
    for list in ["initContainers", "containers"] {
        for (index, container) in spec.get(list).items().enumerate() {
            let at = at().key(list).index(index);
            check_resources(container.get("resources"), &at, violations);
            if container.get("image").text().trim().is_empty() {
                violations.push(Violation::new("template", at.key("image"), "is required"));
            }
        }
    }
}

/// The items of `lists` share one set of names.
fn check_names(spec: Json<'_>, lists: &[&'static str], violations: &mut Vec<Violation>) {
    let mut seen = HashSet::new();
    for &list in lists {
        for (index, item) in spec.get(list).items().enumerate() {
            let fault = match item.get("name").text() {
                "" => "is required".to_owned(),
                name if !is_dns_label(name) => {
                    format!("{} must be up to 63 lower-case letters, digits and inner hyphens", quote(item.get("name")))
                }
                name if !seen.insert(name) => format!("{name:?} is a duplicate; each name may be used once"),
                _ => continue,
            };
            violations.push(Violation::new(
                "template",
                Path::from("spec.template.spec").key(list).index(index).key("name"),
                fault,
            ));
        }
    }
}

fn check_resources(resources: Json<'_>, owner: &Path, violations: &mut Vec<Violation>) {
    for (name, request) in resources.get("requests").entries() {
        let Ok(request) = Quantity::from_json(request) else { continue };
        let fault = match Quantity::from_json(resources.get("limits").get(name)).ok() {
            Some(limit) if request > limit => format!("{request} must not be more than its limit, {limit}"),
            limit if limit != Some(request) && !can_overcommit(name) => {
                "must equal its limit, as this resource cannot be overcommitted".to_owned()
            }
            _ => continue,
        };
        violations.push(Violation::new(
            "resources",
            owner.clone().join("resources.requests").key(name.to_owned()),
            fault,
        ));
    }
}
