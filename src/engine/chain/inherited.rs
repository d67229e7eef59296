//! The rule that an update answers only for the faults that it brings.

use std::collections::HashMap;

use crate::{
    framework::Violation,
    json::{Object, Segment},
    objects::Pod,
};

#[derive(PartialEq, Eq, Hash)]
struct Identity {
    check: &'static str,
    container: Option<(String, String)>,
    field: Vec<Segment>,
    value: String,
}

impl Identity {
    /// Leaves out list indices, so that moving a container or a volume makes nothing new.
    fn of(violation: &Violation, object: &Object, pod: Option<&Pod>) -> Self {
        let value = if violation.is_of_whole {
            violation.message.clone()
        } else {
            serde_json::to_string(&object.at(&violation.path)).unwrap_or_default()
        };
        let container = pod.and_then(|pod| pod.container_at(&violation.path));
        Self {
            check: violation.check,
            // A container whose image changes is judged afresh.
            container: container.map(|container| (container.name().to_owned(), container.image().to_owned())),
            field: violation.path.0.iter().filter(|segment| matches!(segment, Segment::Key(_))).cloned().collect(),
            value,
        }
    }
}

/// The violations that an object had before an update.
#[derive(Default)]
pub(crate) struct Inherited(HashMap<Identity, usize>);

impl Inherited {
    pub fn new(violations: &[Violation], old: &Object, pod: Option<&Pod>) -> Self {
        let mut counts = HashMap::new();
        for violation in violations {
            *counts.entry(Identity::of(violation, old, pod)).or_default() += 1;
        }
        Self(counts)
    }

    /// Takes out, and returns, those that are excused. Each old violation excuses one new one, so a copy of an old
    /// fault is still new.
    pub fn excuse(mut self, violations: &mut Vec<Violation>, new: &Object, pod: Option<&Pod>) -> Vec<Violation> {
        let is_old = |violation: &mut Violation| match self.0.get_mut(&Identity::of(violation, new, pod)) {
            Some(left @ 1..) => {
                *left -= 1;
                true
            }
            _ => false,
        };
        violations.extract_if(.., is_old).collect()
    }
}
