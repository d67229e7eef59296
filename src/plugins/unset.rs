//! The rule that both quota plugins take from ResourceQuota: where CPU or memory is limited, every
//! container must say how much it takes.

use std::collections::HashMap;

use crate::{
    framework::Violation,
    json::{Json, Path},
    objects::{ContainerKind, Pod},
};

pub(crate) const CHECK: &str = "unset-resource";

/// `pod` has every default applied. `template` is what its author wrote of it, at `path`.
pub(crate) fn violations<'a>(
    limit: &str,
    keys: impl Iterator<Item = &'a str>,
    pod: &Pod,
    (template, path): (Json<'_>, &Path),
    kinds: &[ContainerKind],
) -> Vec<Violation> {
    let mut violations = Vec::new();
    let pod_level = pod.spec_view().get("resources");
    let has_pod_level = pod_level.get("requests").entries().chain(pod_level.get("limits").entries()).next().is_some();
    let template = template.get("spec");
    let listed = |kind: &ContainerKind| {
        template.get(kind.field()).items().enumerate().map(|(index, own)| (own.get("name").text(), index))
    };
    let positions: HashMap<_, _> = kinds.iter().flat_map(listed).collect();
    for key in keys {
        let (list, name) = match key.split_once('.').unwrap_or(("requests", key)) {
            ("requests", "cpu") => ("requests", "cpu"),
            ("requests", "memory") => ("requests", "memory"),
            ("limits", "cpu") => ("limits", "cpu"),
            ("limits", "memory") => ("limits", "memory"),
            _ => continue,
        };
        // ResourceQuota asks nothing of a pod with any pod-level resources; a hard limit must.
        if !pod_level.get(list).get(name).is_null() || (has_pod_level && kinds.contains(&ContainerKind::Init)) {
            continue;
        }
        for container in pod
            .containers()
            .filter(|own| kinds.contains(&own.kind()) && own.view().get("resources").get(list).get(name).is_null())
        {
            let field = container.kind().field();
            let at = path.clone().key("spec").key(field);
            let at = match positions.get(container.name()) {
                Some(&index) => at.index(index),
                None => at.key(format!("name={}", container.name())),
            };
            violations.push(Violation::new(
                CHECK,
                at.key("resources").key(list).key(name),
                format!("must be set, because {limit} limits {key}"),
            ));
        }
    }
    violations
}
