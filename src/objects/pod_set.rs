//! The groups of like pods that a workload makes, such as a head and its workers. Most kinds have one.

use std::fmt::Debug;

use crate::json::{Json, Path};

/// Each is judged and dry-run, and a request has only seconds.
pub(crate) const MAX_POD_SETS: usize = 100;

/// So many pods from one template.
#[derive(Clone, Debug, PartialEq)]
pub struct PodSet {
    pub(crate) template: Path,
    pub(crate) pods: u32,
}

impl PodSet {
    /// Where its template is, such as `spec.workerGroupSpecs[1].template`. Read it with [`Object::get`](crate::Object::get).
    pub fn path(&self) -> &Path {
        &self.template
    }

    /// How many pods it has for each of the workload's [replicas](crate::Pool::replicas).
    pub fn pods_per_replica(&self) -> u32 {
        self.pods
    }
}

/// Where a kind keeps one template, or a list or a map of them.
#[derive(Debug)]
pub(crate) struct SetLayout {
    pub each: Option<Path>,
    /// From each entry, if there are entries.
    pub template: Path,
}

/// Where one object has one template.
pub(crate) struct SetPlace {
    /// Which of the kind's [`SetLayout`]s it comes from.
    pub layout: usize,
    /// The root, unless it is in a list or a map.
    pub entry: Path,
    pub template: Path,
}

/// What only expressions can say of a kind.
pub(crate) trait Rules: Debug + Send + Sync {
    fn evaluate(&self, object: Json<'_>, places: Vec<SetPlace>) -> Evaluation;
}

#[derive(Debug, Default)]
pub(crate) struct Evaluation {
    pub is_inactive: bool,
    /// Why it is not known whether it is inactive.
    pub warning: Option<String>,
    pub sets: Vec<PodSet>,
    /// Where a count could not be worked out, and why. Such a set is taken to have one pod.
    pub faults: Vec<(Path, String)>,
}

impl SetLayout {
    /// It stops one past [`MAX_POD_SETS`].
    pub fn places(layouts: &[Self], object: Json<'_>) -> Vec<SetPlace> {
        let places = layouts.iter().enumerate().flat_map(|(layout, own)| {
            let place =
                move |entry: Path| SetPlace { layout, template: entry.clone().join(own.template.clone()), entry };
            own.entries(object).into_iter().map(place)
        });
        places.take(MAX_POD_SETS + 1).collect()
    }

    fn entries(&self, object: Json<'_>) -> Vec<Path> {
        let Some(each) = &self.each else { return vec![Path::default()] };
        let items = (0..object.at(each).items().len()).map(|index| each.clone().index(index));
        let entries = object.at(each).entries().map(|(key, _)| each.clone().key(key.to_owned()));
        items.chain(entries).take(MAX_POD_SETS + 1).collect()
    }
}
