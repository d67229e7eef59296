//! poolgate's own kinds, and the CustomResourceDefinitions that are generated from their types.

pub(crate) mod admission;
pub(crate) mod managed;
pub(crate) mod policy;

use admission::{Admission, JsonnetLibrary};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use managed::ManagedResource;

use crate::objects::Kind;

/// SandboxQuota has its own module.
pub(crate) fn jsonnet() -> Vec<CustomResourceDefinition> {
    vec![Admission::crd(), cluster_admission(), JsonnetLibrary::crd(), ManagedResource::crd()]
}

fn cluster_admission() -> CustomResourceDefinition {
    let mut crd = Admission::crd();
    let kind = Kind::CLUSTER_ADMISSION;
    crd.metadata.name = Some(format!("{}.{}", kind.plural, kind.group()));
    crd.spec.scope = "Cluster".into();
    let names = &mut crd.spec.names;
    names.kind = kind.name.into();
    names.plural = kind.plural.into();
    names.singular = Some(kind.name.to_lowercase());
    for schema in
        crd.spec.versions.iter_mut().filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut())
    {
        schema.title = Some(kind.name.into());
        schema.description = Some("A Jsonnet policy for the whole cluster.".into());
    }
    crd
}
