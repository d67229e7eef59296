//! Views of the Kubernetes objects that poolgate reads, and the rules for their fields.

pub(crate) mod api_defaults;
mod classes;
pub(crate) mod duration;
pub(crate) mod image;
mod intermediate;
mod kind;
mod labels;
mod layout;
pub(crate) mod limits;
pub(crate) mod managed_fields;
mod name;
mod node;
mod outline;
mod pod;
mod pod_set;
mod pod_summary;
mod pool;
mod role;
pub(crate) mod selector;
pub(crate) mod shape;
mod sources;
mod stored;
pub(crate) mod typed;

pub(crate) use classes::Classes;
pub(crate) use intermediate::Intermediate;
pub use kind::Kind;
pub(crate) use kind::{API_VERSION, group_of, is_cluster_scoped};
pub(crate) use labels::{
    ENFORCE_LABEL, Enforcement, NAMESPACE_LABEL, PHASE_LABEL, POOL_LABEL, SURCHARGE_ANNOTATION, USER_ANNOTATION,
    WARM_POOL_LABEL, excluded_namespaces, name_hash,
};
pub(crate) use layout::{Count, KUBERNETES, Layout, Membership, SANDBOX_POOL, SCITIX};
pub(crate) use name::{is_dns_label, is_dns_name, is_label_key, is_label_value, is_path_segment};
pub(crate) use node::{NodeSummary, SHUTDOWN_TAINT, Taint};
pub(crate) use outline::Outline;
pub use pod::{Container, ContainerKind, Pod};
pub use pod_set::PodSet;
pub(crate) use pod_set::{Evaluation, MAX_POD_SETS, Rules, SetLayout, SetPlace};
pub(crate) use pod_summary::Owner;
pub use pod_summary::PodSummary;
pub use pool::Pool;
pub(crate) use role::Role;
pub(crate) use sources::{Elsewhere, Sources};
pub(crate) use stored::{Key, Stored};
