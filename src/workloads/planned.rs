//! A pod that a workload would make, and where in the workload its fields were written.

use std::collections::HashMap;

use crate::{
    framework::Violation,
    json::{Json, JsonBuf, Object, Path, Segment},
    objects::Pod,
};

pub(crate) struct PlannedPod {
    pub pod: Pod,
    pub origin: Origin,
}

#[derive(Clone)]
pub(crate) struct Origin {
    template_path: Path,
    template: JsonBuf,
    /// Fields of the pod that do not come from the template, and where they do come from.
    overrides: Vec<(Path, Path)>,
}

impl Origin {
    pub fn new(template_path: Path, template: Json<'_>) -> Self {
        Self { template_path, template: template.to_buf(), overrides: Vec::new() }
    }

    pub fn with_override(mut self, in_pod: Path, written_at: Path) -> Self {
        self.overrides.push((in_pod, written_at));
        self
    }

    /// Where a field of the pod was written.
    pub fn path_of(&self, path: Path) -> Path {
        match self.overrides.iter().find(|(in_pod, _)| *in_pod == path) {
            Some((_, written_at)) => written_at.clone(),
            None => self.template_path.clone().join(path),
        }
    }

    /// Rewrites paths in `pod` as paths in the workload. Hooks add and remove containers and volumes,
    /// so those are found again by name.
    pub fn remap_paths(&self, violations: &mut [Violation], pod: &Object) {
        let template = self.template.view().get("spec");
        let mut positions = HashMap::new();
        for list in ["initContainers", "containers", "ephemeralContainers", "volumes"] {
            for (index, item) in template.get(list).items().enumerate().rev() {
                positions.insert((list, item.get("name").text()), index);
            }
        }
        for Violation { path, message, .. } in violations {
            if let [Segment::Key(_), Segment::Key(list), Segment::Index(index), ..] = path.0.as_mut_slice()
                && let Some(name) = pod.view().get("spec").get(list).item(*index).get("name").as_str()
                && template.get(list).item(*index).get("name") != name
            {
                match positions.get(&(list.as_ref(), name)) {
                    Some(position) => *index = *position,
                    None => {
                        message.push_str(" (poolgate's config adds this; it is not in the template)");
                        path.0[2] = Segment::Key(format!("name={name}").into());
                    }
                }
            }
            *path = self.path_of(std::mem::take(path));
        }
    }
}
