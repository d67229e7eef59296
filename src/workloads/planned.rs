//! A pod that a workload would make, and where in the workload its fields were written.

use std::collections::HashMap;

use serde_json::json;

use super::additions::{add_claim_volumes, overlay, positions_by_name};
use crate::{
    framework::Violation,
    json::{Json, JsonBuf, Object, Path, Segment},
    objects::{Intermediate, Kind, Pod, PodSet, Pool, Sources},
};

#[derive(Clone)]
pub(crate) struct PlannedPod {
    pub pod: Pod,
    pub origin: Origin,
}

#[derive(Clone)]
pub(crate) struct Origin {
    /// Where the workload has its template.
    pub template: Path,
    /// How many such pods one replica has. `None` for another form of a pod that is counted already.
    pub count: Option<u32>,
    pub sources: Sources,
    /// The containers that the controller adds, of which we know some fields and not the image.
    pub assumed: &'static [&'static str],
    /// Whether it is even in doubt that it adds them.
    pub is_guess: bool,
    /// The keys of the labels that the controller adds.
    pub labels: Vec<&'static str>,
    /// Whether the same pod was judged when its template was written.
    pub is_tried: bool,
    /// What the controller makes for a workload, which then makes the pod.
    pub intermediate: Option<fn(&Pool) -> Intermediate>,
}

impl Origin {
    /// Whether it is the same form of the same set as `old`, with no more pods.
    pub fn takes_place_of(&self, old: &Self) -> bool {
        self.template == old.template && self.count.is_some() == old.count.is_some() && self.count <= old.count
    }
}

impl PlannedPod {
    /// The template as it is, with the object as its owner. `None` if it has no template.
    pub(super) fn of(pool: &Pool, namespace: &str) -> Option<Self> {
        Self::of_set(pool, namespace, &PodSet { template: pool.layout().template.clone(), pods: 1 })
    }

    pub(super) fn of_set(pool: &Pool, namespace: &str, set: &PodSet) -> Option<Self> {
        Self::of_template(pool, namespace, set, pool.at(&set.template))
    }

    /// For a set whose controller has a template of its own to fall back on.
    pub(super) fn of_template(pool: &Pool, namespace: &str, set: &PodSet, template: Json<'_>) -> Option<Self> {
        if !template.is_object() {
            return None;
        }
        let mut metadata = vec![
            ("generateName", format!("{}-", pool.own_name()).as_str().into()),
            ("namespace", namespace.into()),
            ("ownerReferences", JsonBuf::from(&json!([pool.owner_reference()]))),
        ];
        for field in ["labels", "annotations", "finalizers"] {
            let given = template.get("metadata").get(field);
            if !given.is_null() {
                metadata.push((field, given.to_buf()));
            }
        }
        let pod = JsonBuf::object([
            ("apiVersion", "v1".into()),
            ("kind", "Pod".into()),
            ("metadata", JsonBuf::object(metadata)),
            ("spec", template.get("spec").to_buf()),
        ]);
        let mut sources = Sources::default();
        sources.add(Path::default(), set.template.clone());
        Some(Self {
            pod: Object::of(pod).into(),
            origin: Origin {
                template: set.template.clone(),
                count: Some(set.pods),
                sources,
                assumed: &[],
                is_guess: false,
                labels: Vec::new(),
                is_tried: false,
                intermediate: None,
            },
        })
    }

    /// Rewrites paths in `judged` as paths in the workload. Hooks add and remove containers and volumes,
    /// so those are found again by name.
    pub fn trace(&self, violations: &mut [Violation], judged: &Object) {
        let planned = self.pod.spec_view();
        let lists = ["initContainers", "containers", "ephemeralContainers", "volumes"];
        let positions = HashMap::from(lists.map(|list| (list, positions_by_name(planned.get(list)))));
        for Violation { path, message, .. } in violations {
            if let [Segment::Key(_), Segment::Key(list), Segment::Index(index), ..] = path.0.as_mut_slice()
                && let Some(name) = judged.view().get("spec").get(list).item(*index).get("name").as_str()
                && planned.get(list).item(*index).get("name") != name
            {
                match positions.get(list.as_ref()).and_then(|positions| positions.get(name)) {
                    Some(position) => *index = *position,
                    None => {
                        message.push_str(" (poolgate's config adds this; it is not in the template)");
                        path.0[2] = Segment::Key(format!("name={name}").into());
                    }
                }
            }
            self.origin.sources.trace(path, message);
        }
    }

    pub(super) fn label(&mut self, key: &'static str, value: &str) {
        self.pod.set(Path::from("metadata.labels").key(key), value);
        self.origin.labels.push(key);
    }

    /// For a pod that the object makes through another.
    pub(super) fn owned_by(&mut self, kind: Kind, name: &str) {
        let owner =
            json!({"apiVersion": kind.api_version, "kind": kind.name, "name": name, "uid": "", "controller": true});
        self.pod.set("metadata.ownerReferences", json!([owner]));
        self.pod.set("metadata.generateName", format!("{name}-"));
    }

    /// Lays the object's own `labels` or `annotations` over those of the template.
    pub(super) fn inherit(&mut self, pool: &Pool, field: &'static str) {
        let map = Path::from("metadata").key(field);
        overlay(&mut self.pod, &mut self.origin.sources, &map, pool.at(&map), &map);
    }

    pub(super) fn add_claim_volumes(&mut self, pool: &Pool) {
        let claims = pool.spec_view().get("volumeClaimTemplates");
        for (volume, claim) in add_claim_volumes(&mut self.pod, &"spec.volumes".into(), claims, pool.own_name()) {
            self.origin.sources.add(volume, Path::from("spec.volumeClaimTemplates").index(claim));
        }
    }
}
