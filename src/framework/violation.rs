//! A fault in one field, and the rule that an update answers only for the faults it brings.

use std::{collections::HashMap, fmt};

use crate::{
    json,
    json::{Edit, Object, Path, Segment},
    objects::{Pod, limits::Excess},
};

/// The check of a violation that stands for an edit made in the validating phase.
pub(super) const MISSING_EDIT: &str = "missing-edit";

/// A field that breaks a rule.
#[derive(Clone, Debug)]
pub struct Violation {
    pub(super) check: &'static str,
    pub(super) path: Path,
    pub(super) message: String,
}

impl Violation {
    /// `check` is the name that exemptions use. `message` follows the path, and says what to change.
    ///
    /// Point `path` at the offending value itself, in the object as the hook was given it: two
    /// violations are the same when their check, container, field and value are.
    pub fn new(check: &'static str, path: impl Into<Path>, message: impl Into<String>) -> Self {
        Self { check, path: path.into(), message: message.into() }
    }

    pub(super) fn too_large((path, limit): Excess) -> Self {
        Self::new("size", path, limit)
    }

    pub(super) fn missing(edit: Edit) -> Self {
        let message = match &edit.after {
            Some(value) => format!("must be {}; /mutate would have set it", json::quote(value.view())),
            None => "must be removed; /mutate would have removed it".to_owned(),
        };
        Self::new(MISSING_EDIT, edit.path, message)
    }

    /// Leaves out list indices, so that moving a container or a volume makes nothing new.
    fn identity(&self, object: &Object, pod: Option<&Pod>) -> Identity {
        let container = pod.and_then(|pod| pod.container_at(&self.path));
        Identity {
            check: self.check,
            // A container whose image changes is judged afresh.
            container: container.map(|container| (container.name().to_owned(), container.image().to_owned())),
            field: self.path.0.iter().filter(|segment| matches!(segment, Segment::Key(_))).cloned().collect(),
            value: serde_json::to_string(&object.at(&self.path)).unwrap_or_default(),
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Identity {
    check: &'static str,
    container: Option<(String, String)>,
    field: Vec<Segment>,
    value: String,
}

/// The violations that an object had before an update.
#[derive(Default)]
pub(super) struct Inherited(HashMap<Identity, usize>);

impl Inherited {
    pub fn new(violations: &[Violation], old: &Object, pod: Option<&Pod>) -> Self {
        let mut counts = HashMap::new();
        for violation in violations {
            *counts.entry(violation.identity(old, pod)).or_default() += 1;
        }
        Self(counts)
    }

    /// Each old violation excuses one new one, so a copy of an old fault is still new.
    pub fn excuse(mut self, violations: &mut Vec<Violation>, new: &Object, pod: Option<&Pod>) {
        violations.retain(|violation| match self.0.get_mut(&violation.identity(new, pod)) {
            Some(left @ 1..) => {
                *left -= 1;
                false
            }
            _ => true,
        });
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { check, path, message } = self;
        if path.is_root() { write!(f, "{message} [{check}]") } else { write!(f, "{path}: {message} [{check}]") }
    }
}
