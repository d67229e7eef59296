//! Passes on to the pod what webhooks have made of the template of the object that would make it.

use std::collections::HashMap;

use serde_json::Value;

use crate::json::{Json, Object, Path, items, text};

/// The lists to which we and the controller add items, so that an index in the template is none in the pod.
const BY_NAME: [&str; 3] = ["initContainers", "containers", "volumes"];

/// Makes in `pod` the edits that turned the template `sent` into `returned`.
pub(super) fn edits(sent: Json<'_>, returned: Json<'_>, pod: &mut Object) {
    for path in ["metadata.labels", "metadata.annotations", "spec"].map(Path::from) {
        if sent.at(&path) != returned.at(&path) {
            let mut target = Value::from(pod.at(&path));
            carry(&sent.at(&path).into(), &returned.at(&path).into(), &mut target, false);
            pod.set(path, target);
        }
    }
}

fn carry(sent: &Value, returned: &Value, target: &mut Value, is_by_name: bool) {
    match (returned, target) {
        _ if sent == returned => {}
        (Value::Object(_) | Value::Null, Value::Object(own)) => {
            own.retain(|key, _| sent[key].is_null() || !returned[key].is_null());
            for (key, new) in returned.as_object().into_iter().flatten().filter(|(key, new)| sent[key] != **new) {
                carry(&sent[key], new, own.entry(key).or_insert(Value::Null), BY_NAME.contains(&key.as_str()));
            }
        }
        (Value::Array(new), Value::Array(own)) if is_by_name => {
            let [before, mut after] = [sent, returned].map(by_name);
            own.retain_mut(|item| {
                let name = text(&item["name"]);
                let (old, new) = (before.get(name), after.remove(name));
                if let Some(new) = new {
                    carry(old.unwrap_or(&&Value::Null), new, item, false);
                }
                old.is_none() || new.is_some()
            });
            let is_added = |name: &str| after.contains_key(name) && !before.contains_key(name);
            own.extend(new.iter().filter(|item| is_added(text(&item["name"]))).cloned());
        }
        (_, target) => returned.clone_into(target),
    }
}

fn by_name(list: &Value) -> HashMap<&str, &Value> {
    items(list).iter().map(|item| (text(&item["name"]), item)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{json::JsonBuf, testing::yaml};

    #[test]
    fn a_webhooks_edits_reach_the_pod_beside_our_own() {
        let [sent, returned] = [
            "spec: {hostPID: true, containers: [{name: a, image: a}, {name: gone}]}",
            "{metadata: {labels: {mesh: a}}, spec: {runtimeClassName: r, containers: [{name: a, image: b}, {name: new}]}}",
        ]
        .map(|text| JsonBuf::from(&yaml(text)));
        let ours = "{name: ours}, {name: a, image: a, tty: true}, {name: gone}";
        let mut pod = Object::new(yaml(&format!(
            "{{metadata: {{labels: {{hash: h}}}}, spec: {{hostPID: true, containers: [{ours}]}}}}"
        )));
        edits(sent.view(), returned.view(), &mut pod);
        let containers = "[{name: ours}, {name: a, image: b, tty: true}, {name: new}]";
        let expected = format!(
            "{{metadata: {{labels: {{hash: h, mesh: a}}}}, spec: {{runtimeClassName: r, containers: {containers}}}}}"
        );
        assert_eq!(*pod.json(), yaml(&expected));
    }
}
