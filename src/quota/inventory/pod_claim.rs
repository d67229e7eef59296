//! What a quota needs to know of one PersistentVolumeClaim or ResourceClaim.

use std::sync::Arc;

use serde::Deserialize;

use crate::{
    json::Object,
    objects::{Kind, Owner, USER_ANNOTATION, selector::PackedLabels},
    resources::{CLASS_ANNOTATION, PodCost, ResourceList, Volume, price_of_devices},
};

/// The scheduler puts this on the claim that it makes for a pod's extended resources.
const EXTENDED_ANNOTATION: &str = "resource.kubernetes.io/extended-resource-claim";
/// Every claim from a template has this, and may have any other annotation.
const TEMPLATE_ANNOTATION: &str = "resource.kubernetes.io/pod-claim-name";

#[derive(Debug, PartialEq)]
pub(crate) struct PodClaim {
    pub uid: Box<str>,
    pub labels: PackedLabels,
    pub user: Option<Arc<str>>,
    /// Its controller.
    pub owner: Option<Owner>,
    /// Only its `requests` are set, by the keys of a ResourceQuota.
    pub price: Arc<PodCost>,
    pub is_volume: bool,
    pub is_terminating: bool,
    /// Whether it stands for what its pod's containers ask for, and are charged for.
    pub is_for_extended_resources: bool,
}

impl PodClaim {
    pub const KINDS: [Kind; 2] = [Kind::VOLUME_CLAIM, Kind::DEVICE_CLAIM];
    /// Those that decide what it is charged, and to whom.
    pub const ANNOTATIONS: [&str; 4] = [USER_ANNOTATION, CLASS_ANNOTATION, EXTENDED_ANNOTATION, TEMPLATE_ANNOTATION];

    /// `default_class` is for a volume claim from a file, which no API server has given one.
    pub fn of(kind: Kind, claim: &Object, default_class: Option<&str>) -> Self {
        let is_volume = kind == Kind::VOLUME_CLAIM;
        let requests = match is_volume {
            true => Volume::of(claim.view()).price(default_class.filter(|_| claim.meta("uid").is_empty())),
            false => price_of_devices(claim.view().get("spec")),
        };
        Self {
            uid: claim.meta("uid").into(),
            labels: claim.metadata().get("labels").entries().map(|(key, value)| (key, value.text())).collect(),
            user: claim.annotation(USER_ANNOTATION).map(Arc::from),
            owner: claim.controller().and_then(|owner| Owner::deserialize(owner).ok()),
            price: PodCost::new(requests, ResourceList::default()).into(),
            is_volume,
            is_terminating: !claim.meta("deletionTimestamp").is_empty(),
            is_for_extended_resources: !is_volume
                && claim.annotation(EXTENDED_ANNOTATION) == Some("true")
                && claim.annotation(TEMPLATE_ANNOTATION).is_none(),
        }
    }
}
