//! One kind of workload. What paths can say of it is data, and the rest is its [`Controller`].

use std::sync::Arc;

use async_trait::async_trait;

use super::{
    members::Members,
    planned::PlannedPod,
    reader::{Reader, Unresolved},
};
use crate::{
    framework::{Accounts, Violation},
    json::{Json, JsonBuf, Object, Path},
    objects::{Kind, Layout, MAX_POD_SETS, Pool, Role, limits, limits::Excess, shape, shape::Shape},
};

pub(crate) struct WorkloadKind {
    pub layout: Arc<Layout>,
    pub has_scale: bool,
    pub is_namespaced: bool,
    /// Whether the review of another kind reads objects of this one.
    pub is_referable: bool,
    /// The label by which a pod names its pool, and which it may never lose.
    pub pool_label: Option<&'static str>,
    /// The fields outside the template that name an image for the pods.
    pub images: Vec<Path>,
    /// Who creates its pods. With `None` they are judged as if its author did.
    pub creator: Option<&'static Accounts>,
    pub controller: Box<dyn Controller>,
}

/// What its controller will make of an object, whatever the policy.
#[derive(Default)]
pub(crate) struct Findings {
    /// For each of these, it never makes a pod.
    pub faults: Vec<Violation>,
    pub warnings: Vec<String>,
}

/// What the controller of a kind does with an object.
#[async_trait]
pub(crate) trait Controller: Send + Sync {
    /// A pod of each set, and any other form that it takes in its life.
    fn pods(&self, pool: &Pool, namespace: &str) -> Vec<PlannedPod>;

    /// Whether both make the same pods.
    fn same_pods(&self, pool: &Pool, other: &Pool) -> bool {
        pool.template_view() == other.template_view()
    }

    /// Whether its pods get the object's own annotations.
    fn copies_annotations(&self, _pool: &Pool) -> bool {
        false
    }

    /// What is wrong with the object under any policy.
    fn faults(&self, _pool: &Pool) -> Vec<Violation> {
        Vec::new()
    }

    /// What will be in its pods, and cannot be known now.
    fn warnings(&self, pool: &Pool) -> Vec<String> {
        Vec::from_iter(pool.template_view().is_null().then(|| no_template(&pool.layout().template)))
    }

    /// Whether [`Self::resolve`] or [`Self::members`] reads other objects.
    fn has_references(&self) -> bool {
        false
    }

    /// The object, with the template that it refers to in the place of its own.
    async fn resolve(&self, _reader: Reader<'_>, pool: &Pool, _: &mut Findings) -> Result<Pool, Unresolved> {
        Ok(pool.clone())
    }

    /// The pools that are written for it.
    async fn members(&self, _reader: Reader<'_>, _pool: &Pool, _old: Option<&Pool>) -> Members {
        Members::default()
    }

    /// Why the object must be stored even though new pods of it would be refused, for these faults.
    async fn excuse(
        &self,
        _reader: Reader<'_>,
        _pool: &Pool,
        _old: Option<&Pool>,
        _faults: &[Violation],
    ) -> Option<&'static str> {
        None
    }
}

impl WorkloadKind {
    /// A namespaced kind, with a `/scale` if it has a count.
    pub fn new(layout: impl Into<Arc<Layout>>, controller: impl Controller + 'static) -> Self {
        let layout = layout.into();
        Self {
            has_scale: layout.count.path.is_some(),
            is_namespaced: true,
            is_referable: false,
            layout,
            pool_label: None,
            images: Vec::new(),
            creator: Some(&Accounts::ANY_SERVICE_ACCOUNT),
            controller: Box::new(controller),
        }
    }

    pub fn kind(&self) -> Kind {
        self.layout.kind
    }

    pub fn pool(&self, object: Object) -> Pool {
        Pool::new(object, self.layout.clone())
    }

    pub fn pods(&self, pool: &Pool, namespace: &str) -> Vec<PlannedPod> {
        self.controller.pods(pool, namespace)
    }

    /// Whether both make the same pods, for the same quotas to count. Those go by labels and by owner.
    pub fn same_pods(&self, pool: &Pool, other: &Pool) -> bool {
        let has_same_owner = !self.layout.may_have_owner() || pool.controller() == other.controller();
        let has_same_labels = matches!(self.layout.role, Role::Blueprint) || pool.labels() == other.labels();
        has_same_owner && has_same_labels && self.controller.same_pods(pool, other)
    }

    /// Whether an update adds no replica and changes no pod: a finalizer, an annotation, a scale-down.
    pub fn is_routine(&self, pool: &Pool, old: &Pool) -> bool {
        pool.replicas() <= old.replicas() && self.same_pods(pool, old)
    }

    pub fn check_limits(&self, object: Json<'_>) -> Result<(), Excess> {
        let places = self.layout.places(object);
        if let Some(excess) = places.get(MAX_POD_SETS) {
            return Err((excess.entry.clone(), format!("a workload may have up to {MAX_POD_SETS} pod sets")));
        }
        places.iter().try_for_each(|place| limits::check_template(object, &place.template))?;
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
        if let Some(path) = &self.layout.count.path {
            faults.extend(Shape::Count.check_at(object, path));
        }
        for place in self.layout.places(object) {
            faults.extend(shape::POD.check_at(object, &place.template));
        }
        faults.dedup();
        faults
    }

    /// Whether judging it is too much work for a thread that serves other requests.
    pub fn is_costly(&self, object: &JsonBuf) -> bool {
        let places = self.layout.places(object.view());
        limits::is_costly(object, places.iter().map(|place| object.view().at(&place.template)))
    }
}

/// Whether these fields of the two specs are equal.
pub(super) fn same_fields(pool: &Pool, other: &Pool, fields: &[&str]) -> bool {
    fields.iter().all(|field| pool.spec_view().get(field) == other.spec_view().get(field))
}

pub(super) fn no_template(path: &Path) -> String {
    format!("{path} is not set, so the pods are neither judged nor priced until they are created")
}
