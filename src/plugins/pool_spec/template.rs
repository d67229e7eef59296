//! Whether a pool's template, which has no schema, would make a pod that the API server takes.

use k8s_openapi::api::core::v1::PodTemplateSpec;

use super::values::{NO_OVERCOMMIT, invalid_values};
use crate::{
    framework::Violation,
    json::{Json, Path},
    objects::typed,
    resources::can_overcommit,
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
    violations.extend(invalid_values(spec, &at()));
    require_limits(spec, at(), violations);
    for list in ["initContainers", "containers", "volumes"] {
        let required: &[_] = if list == "volumes" { &["name"] } else { &["name", "image"] };
        for (index, item) in spec.get(list).items().enumerate() {
            let at = || at().key(list).index(index);
            for field in required.iter().filter(|field| item.get(field).text().trim().is_empty()) {
                violations.push(Violation::new("template", at().key(*field), "is required"));
            }
            require_limits(item, at(), violations);
        }
    }
}

fn require_limits(owner: Json<'_>, at: Path, violations: &mut Vec<Violation>) {
    let resources = owner.get("resources");
    for (name, request) in resources.get("requests").entries() {
        if !can_overcommit(name) && !request.is_null() && resources.get("limits").get(name).is_null() {
            let path = at.clone().join("resources.requests").key(name.to_owned());
            violations.push(Violation::new("resources", path, NO_OVERCOMMIT));
        }
    }
}
