//! Rewrites what is said of one dry run as faults that hold for every pod of the workload.

use crate::{
    framework::Violation,
    json::{Json, Path, clip},
    objects::Kind,
};

pub(super) const CHECK: &str = "cluster";
const MAX_WORDS: usize = 2048;
const MAX_FAULTS: usize = 100;

/// Of the object that was sent.
pub(super) struct Words<'a> {
    pub kind: Kind,
    pub name: &'a str,
    pub is_name_generated: bool,
    /// Where it has what a pod template has. For a pod, that is the root.
    pub template: &'a Path,
}

impl Words<'_> {
    /// A name that was made up for the dry run becomes such as `<pod>`.
    pub fn of(&self, text: &str) -> String {
        let text = clip(text, MAX_WORDS);
        let some = || format!("<{}>", self.kind.name.to_lowercase());
        if self.is_name_generated { text.replace(self.name, &some()) } else { text.to_owned() }
    }

    pub fn fault(&self, text: &str) -> Violation {
        Violation::of_whole(CHECK, self.of(text))
    }

    pub fn warning(&self, text: &str) -> Option<Violation> {
        let field = text.strip_prefix("unknown field \"").and_then(|field| field.strip_suffix('"'));
        match field.and_then(|field| self.in_template(field)) {
            Some(path) => Some(Violation::new(CHECK, path, "is no field of a pod, and is ignored")),
            // What is said of any other object only repeats what is said of the workload or of its pod.
            None => (self.kind == Kind::POD).then(|| self.fault(text)),
        }
    }

    pub fn field_faults(&self, status: Json<'_>) -> Vec<Violation> {
        let fault = |cause: Json<'_>| {
            let (field, message) = (cause.get("field").text(), cause.get("message").text());
            match self.in_template(field) {
                _ if field.is_empty() => self.fault(message),
                Some(path) => Violation::new(CHECK, path, self.of(message)),
                None => self.fault(&format!("the {}'s {field}: {message}", self.kind.name.to_lowercase())),
            }
        };
        let causes = status.get("details").get("causes");
        if causes.is_empty() {
            return vec![self.fault(status.get("message").text())];
        }
        causes.items().take(MAX_FAULTS).map(fault).collect()
    }

    /// One for each failed check, so that an update which fixes some of them brings no new fault.
    pub fn pod_security_faults(&self, message: &str) -> Vec<Violation> {
        let Some((level, checks)) = clip(message, MAX_WORDS).split_once("\": ") else {
            return vec![self.fault(message)];
        };
        let fault = |check: &str| self.fault(&format!("{level}\": {}", check.trim_start_matches(", ")));
        checks.split_inclusive(')').map(fault).collect()
    }

    fn in_template(&self, field: &str) -> Option<Path> {
        let mut path = path_of(field);
        let is_name = matches!(field, "metadata.name" | "metadata.generateName");
        (path.starts_with(self.template) && !is_name).then(|| Path(path.0.split_off(self.template.0.len())))
    }
}

/// From such as `spec.containers[0].resources.limits[nvidia.com/gpu]`.
fn path_of(field: &str) -> Path {
    let mut path = Path::default();
    for part in clip(field, MAX_WORDS).split_inclusive(']') {
        let (keys, subscript) = part.split_once('[').unwrap_or((part, ""));
        for key in keys.split('.').filter(|key| !key.is_empty()) {
            path = path.key(key.to_owned());
        }
        if let Some(subscript) = subscript.strip_suffix(']') {
            path = match subscript.parse() {
                Ok(index) => path.index(index),
                Err(_) => path.key(subscript.to_owned()),
            };
        }
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_keeps_a_key_that_has_dots() {
        let path = path_of("spec.containers[1].resources.limits[nvidia.com/gpu]");
        assert_eq!(path.pointer(), "/spec/containers/1/resources/limits/nvidia.com~1gpu");
    }
}
