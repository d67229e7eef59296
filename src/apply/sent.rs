//! An object from a file, as it reaches those who judge it.

use serde_json::Value;

use super::{omitted::drop_unset, step::is, versions::is_built_in, wire};
use crate::{
    engine::Manager,
    json::text,
    objects::{Kind, Pod, api_defaults},
    replay::is_sound,
};

/// With what the plugins read. The rest is left out, so that it is in no patch or diff.
pub(super) fn for_plugins(manager: &Manager, mut object: Value) -> Value {
    if is(&object, Kind::POD) {
        let mut pod = Pod::from(object);
        if !is_sound(&pod) {
            return pod.json().clone();
        }
        manager.apply_api_defaults(&mut pod);
        object = pod.json().clone();
        wire::write_quantities(&mut object);
    } else if let Some(template) = built_in_template(manager, &mut object) {
        wire::write_quantities(template);
    }
    object
}

/// With all that a webhook would get, since an Admission may read any of it.
pub(super) fn for_admissions(manager: &Manager, mut object: Value) -> Value {
    if is_built_in(text(&object["apiVersion"])) {
        drop_unset(&mut object);
        wire::fill_replicas(&mut object);
    } else if let Some(metadata) = object.get_mut("metadata") {
        drop_unset(metadata);
    }
    let mut object = for_plugins(manager, object);
    if is(&object, Kind::POD) && is_sound(&Pod::from(object.clone())) {
        wire::fill_pod(&mut object);
    } else if is(&object, Kind::NAMESPACE) {
        wire::label_namespace(&mut object);
    } else if let Some(template) = built_in_template(manager, &mut object) {
        let mut pod = Pod::from(template.clone());
        if is_sound(&pod) {
            api_defaults::fill_template(&mut pod);
            *template = pod.json().clone();
        }
        wire::fill_template(template);
    }
    object
}

fn built_in_template<'a>(manager: &Manager, object: &'a mut Value) -> Option<&'a mut Value> {
    let workload = manager.chain.workloads.by_type(text(&object["apiVersion"]), text(&object["kind"]))?;
    object.pointer_mut(&workload.layout.template.pointer()).filter(|_| is_built_in(workload.kind().api_version))
}
