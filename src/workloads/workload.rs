//! One kind of workload. What paths can say of it is data, and the rest is its [`Controller`].

use std::sync::Arc;

use super::planned::PlannedPod;
use crate::{
    json::{Json, JsonBuf, Object, Path},
    objects::{Kind, Layout, Pool, limits, limits::Excess, shape, shape::Shape},
};

pub(crate) struct Workload {
    pub layout: Arc<Layout>,
    /// The label by which a pod names its pool, and which it may never lose.
    pub pool_label: Option<&'static str>,
    /// The fields outside the template that name an image for the pods.
    pub images: Vec<Path>,
    pub controller: Box<dyn Controller>,
}

/// What the controller of a kind does with its template.
pub(crate) trait Controller: Send + Sync {
    /// The pod that is priced, and then any other form that it takes in its life.
    fn pods(&self, pool: &Pool, namespace: &str) -> Vec<PlannedPod>;

    /// Whether both pools make the same pods.
    fn same_pods(&self, pool: &Pool, other: &Pool) -> bool;
}

impl Workload {
    pub fn kind(&self) -> Kind {
        self.layout.kind
    }

    pub fn pool(&self, object: Object) -> Pool {
        Pool::new(object, self.layout.clone())
    }

    pub fn pods(&self, pool: &Pool, namespace: &str) -> Vec<PlannedPod> {
        self.controller.pods(pool, namespace)
    }

    pub fn same_pods(&self, pool: &Pool, other: &Pool) -> bool {
        self.controller.same_pods(pool, other)
    }

    /// Whether an update adds no replica and changes no pod: a finalizer, an annotation, a scale-down.
    pub fn is_routine(&self, pool: &Pool, old: &Pool) -> bool {
        pool.replicas() <= old.replicas() && self.same_pods(pool, old)
    }

    pub fn check_limits(&self, object: Json<'_>) -> Result<(), Excess> {
        limits::check_template(object, &self.layout.template)?;
        for path in &self.images {
            limits::check_name(object.at(path), || path.clone())?;
        }
        limits::check(object)
    }

    /// Every mistyped field that a plugin may read, and what is wrong with it.
    pub fn check_types(&self, object: Json<'_>) -> Vec<(Path, String)> {
        let mut faults = shape::METADATA.check_at(object, &"metadata".into());
        for path in &self.images {
            faults.extend(Shape::Text.check_at(object, path));
        }
        faults.extend(Shape::Count.check_at(object, &self.layout.replicas));
        faults.extend(shape::POD.check_at(object, &self.layout.template));
        faults.dedup();
        faults
    }

    /// Whether judging it is too much work for a thread that serves other requests.
    pub fn is_costly(&self, object: &JsonBuf) -> bool {
        limits::is_costly(object, object.view().at(&self.layout.template))
    }
}
