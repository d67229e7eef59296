//! What a pod's volumes and devices cost, under the keys that ResourceQuota has for them.

use serde::Deserialize;
use serde_json::Value;

use super::{list::ResourceList, quantity::Quantity};
use crate::json::{Json, JsonBuf};

pub(crate) const DEVICES: &str = ".deviceclass.resource.k8s.io/devices";
const STORAGE_CLASS: &str = ".storageclass.storage.k8s.io/";
const STORAGE: &str = "requests.storage";
const VOLUME_CLAIMS: &str = "persistentvolumeclaims";
/// It goes before `spec.storageClassName`.
pub(crate) const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";
/// The most that one claim can be given, which is the price of asking for all.
const ALL_DEVICES: u32 = 32;

/// A claim that is made for each pod, or that a pod names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ClaimSource {
    Ephemeral(Volume),
    /// The name of a ResourceClaimTemplate.
    Template(Box<str>),
    /// The name of a ResourceClaim, which is charged by itself.
    Shared(Box<str>),
}

/// A PersistentVolumeClaim, or a template for one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Value")]
pub(crate) struct Volume {
    pub name: Box<str>,
    /// `None` asks for the default.
    class: Option<Box<str>>,
    size: Quantity,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct PodVolume {
    ephemeral: Option<Ephemeral>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Ephemeral {
    volume_claim_template: Option<Volume>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodResourceClaim {
    resource_claim_name: Option<Box<str>>,
    resource_claim_template_name: Option<Box<str>>,
}

impl From<Value> for Volume {
    fn from(claim: Value) -> Self {
        Self::of(JsonBuf::from(&claim).view())
    }
}

pub(crate) fn is_volume_key(key: &str) -> bool {
    matches!(key, STORAGE | VOLUME_CLAIMS) || key.contains(STORAGE_CLASS)
}

impl ClaimSource {
    pub fn volume(&self) -> Option<&Volume> {
        if let Self::Ephemeral(volume) = self { Some(volume) } else { None }
    }

    pub fn template(&self) -> Option<&str> {
        if let Self::Template(name) = self { Some(name) } else { None }
    }

    pub(super) fn all(volumes: &[PodVolume], devices: &[PodResourceClaim]) -> Box<[Self]> {
        let volumes = volumes.iter().filter_map(|own| own.ephemeral.as_ref()?.volume_claim_template.clone());
        let devices = devices.iter().filter_map(|own| {
            let template = own.resource_claim_template_name.clone().map(Self::Template);
            template.or_else(|| own.resource_claim_name.clone().map(Self::Shared))
        });
        volumes.map(Self::Ephemeral).chain(devices).collect()
    }
}

impl Volume {
    /// An expansion that was taken back may have been made all the same, so the larger size counts.
    pub fn of(claim: Json<'_>) -> Self {
        let (metadata, spec) = (claim.get("metadata"), claim.get("spec"));
        let class =
            metadata.get("annotations").get(CLASS_ANNOTATION).as_str().or(spec.get("storageClassName").as_str());
        let sizes = [spec.get("resources").get("requests"), claim.get("status").get("allocatedResources")];
        let size = sizes.into_iter().filter_map(|list| Quantity::at_least(list.get("storage")).ok()).max();
        Self { name: metadata.get("name").text().into(), class: class.map(Box::from), size: size.unwrap_or_default() }
    }

    pub fn wants_default_class(&self) -> bool {
        self.class.is_none()
    }

    pub fn price(&self, default_class: Option<&str>) -> ResourceList {
        let totals = [(VOLUME_CLAIMS, Quantity::from(1)), (STORAGE, self.size.ceil_whole())];
        let class = self.class.as_deref().or(default_class).filter(|class| !class.is_empty());
        let of_class =
            class.into_iter().flat_map(|class| totals.map(|(key, own)| (format!("{class}{STORAGE_CLASS}{key}"), own)));
        totals.map(|(key, amount)| (key.to_owned(), amount)).into_iter().chain(of_class).collect()
    }
}

/// Of the `spec` of a ResourceClaim. A request with alternatives costs the most that any of them asks of each class.
pub(crate) fn price_of_devices(spec: Json<'_>) -> ResourceList {
    let mut price = ResourceList::default();
    for request in spec.get("devices").get("requests").items() {
        let mut most = ResourceList::default();
        for wish in request.get("firstAvailable").items().chain([request.get("exactly")]) {
            let Some(class) = wish.get("deviceClassName").as_str() else { continue };
            let count = match Quantity::at_least(wish.get("count")) {
                _ if wish.get("allocationMode") == "All" => ALL_DEVICES.into(),
                count => count.unwrap_or_default().max(1.into()),
            };
            most.raise_to(&[(format!("{class}{DEVICES}"), count)].into_iter().collect());
        }
        price.add(&most);
    }
    price
}
