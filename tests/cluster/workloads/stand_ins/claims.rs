//! What agent-sandbox's controller makes of a claim's additions.

use serde_json::{Value, json};

use super::{SAFE_TO_EVICT, name};
use crate::support::*;

/// The template with the claim's additions, or `None` if the claim is never served.
pub fn apply(claim: &Value, mut template: Value) -> Option<Value> {
    let (asked, spec) = (&claim["spec"], &mut template["spec"]);
    for map in ["labels", "annotations"] {
        for (key, value) in asked["additionalPodMetadata"][map].as_object().into_iter().flatten() {
            let own = &mut spec["podTemplate"]["metadata"][map][key];
            let is_allowed = match map {
                "labels" => key.starts_with("sandbox.users.io/"),
                _ => !key.contains("kubernetes.io/") || key == SAFE_TO_EVICT,
            };
            *own = (is_allowed && (own.is_null() || own == value)).then(|| value.clone())?;
        }
    }
    let policy = spec["envVarsInjectionPolicy"].clone();
    for entry in items(&asked["env"]) {
        let container = container(&mut spec["podTemplate"]["spec"], text(&entry["containerName"]))?;
        if policy == "Allowed" && !container["envFrom"].is_null() {
            return None;
        }
        let variable = json!({"name": entry["name"], "value": entry["value"]});
        put(&mut container["env"], variable, &policy, |own| own["name"] == entry["name"])?;
    }
    let policy = spec["volumeClaimTemplatesPolicy"].clone();
    for volume in items(&asked["volumeClaimTemplates"]) {
        put(&mut spec["volumeClaimTemplates"], volume.clone(), &policy, |own| name(own) == name(volume))?;
    }
    Some(template)
}

fn container<'a>(spec: &'a mut Value, name: &str) -> Option<&'a mut Value> {
    if name.is_empty() {
        return Some(&mut spec["containers"][0]);
    }
    let lists = spec.as_object_mut()?.iter_mut().filter(|(field, _)| field.ends_with("ontainers"));
    lists.filter_map(|(_, list)| list.as_array_mut()).flatten().find(|own| own["name"] == name)
}

fn put(list: &mut Value, item: Value, policy: &Value, is_namesake: impl Fn(&Value) -> bool) -> Option<()> {
    let mut all = items(list).to_vec();
    match (all.iter().position(is_namesake), text(policy)) {
        (Some(position), "Overrides") => all[position] = item,
        (None, "Allowed" | "Overrides") => all.push(item),
        _ => return None,
    }
    *list = all.into();
    Some(())
}
