//! The Kubernetes objects that poolgate reads, and the ones it defines.

pub(crate) mod admission;
pub(crate) mod crds;
pub(crate) mod duration;
pub(crate) mod image;
mod kind;
pub(crate) mod limits;
pub(crate) mod managed;
mod name;
mod node;
mod pod;
mod pod_summary;
pub(crate) mod policy;
mod pool;
pub(crate) mod quota;
pub(crate) mod rollout;
pub(crate) mod selector;
pub(crate) mod shape;
mod stored;
pub(crate) mod typed;

pub use kind::Kind;
pub(crate) use kind::is_cluster_scoped;
pub(crate) use name::{is_dns_label, is_dns_name, is_path_segment};
pub(crate) use node::{NodeSummary, SHUTDOWN_TAINT, Taint};
pub use pod::{Container, ContainerKind, Pod};
pub use pod_summary::PodSummary;
pub use pool::Pool;
pub(crate) use pool::{FIT_ANNOTATION, PHASE_LABEL, POOL_LABEL};
pub(crate) use rollout::Share;
pub(crate) use stored::{Key, Stored};

/// The group and version of poolgate's own kinds.
pub(crate) const API_VERSION: &str = "poolgate.dev/v1alpha1";

/// On a namespace, `"true"` brings all of its pods into scope.
pub(crate) const ENFORCE_LABEL: &str = "poolgate.dev/enforce";
/// The API server puts this on every namespace, and no one can change it.
pub(crate) const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";

/// The namespaces that no webhook of ours sees, so that a cluster and poolgate can always start.
pub(crate) fn excluded_namespaces(home: &str) -> Vec<&str> {
    let mut names = vec!["kube-system", home];
    names.dedup();
    names
}
