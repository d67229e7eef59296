//! Quantities, and what a pod costs in them. All arithmetic is exact.

mod claims;
mod cost;
mod list;
mod nodes;
mod quantity;

pub(crate) use claims::{CLASS_ANNOTATION, ClaimSource, DEVICES, Volume, is_volume_key, price_of_devices};
pub(crate) use cost::{ContainerStatus, PodCost, PodResources};
pub(crate) use list::ResourceList;
pub(crate) use nodes::NodeFilter;
pub(crate) use quantity::{Quantity, canonical};

/// Whether a request may be less than its limit. For huge pages and devices it may not.
pub(crate) fn can_overcommit(resource: &str) -> bool {
    (!resource.contains('/') || resource.contains("kubernetes.io/")) && !resource.starts_with("hugepages-")
}
