//! What the price of a claim depends on: the default StorageClass, ResourceClaimTemplates, and DeviceClasses.
//!
//! A DeviceClass may name an extended resource. Its devices then count under both names, however they are asked for.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    kind::Kind,
    stored::{Key, Stored},
};
use crate::resources::{ClaimSource, DEVICES, PodCost, Quantity, ResourceList, is_volume_key, price_of_devices};

const DEFAULT_ANNOTATIONS: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
/// With a class's name after it, the extended resource that every DeviceClass has.
const IMPLICIT: &str = "deviceclass.resource.kubernetes.io/";

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Classes {
    /// The StorageClasses that say they are the default, each with its creation time.
    defaults: BTreeMap<String, String>,
    /// By DeviceClass.
    extended_resources: BTreeMap<String, String>,
    templates: BTreeMap<Key, ResourceList>,
}

impl Classes {
    pub const KINDS: [Kind; 3] = [Kind::STORAGE_CLASS, Kind::DEVICE_CLASS, Kind::DEVICE_TEMPLATE];

    /// Takes in an object of one of [`Self::KINDS`], or its deletion. Returns whether a price may have changed.
    pub fn set(&mut self, kind: Kind, stored: &Stored, exists: bool) -> bool {
        let object = stored.unparsed();
        let spec = object.view().get("spec");
        match kind {
            Kind::STORAGE_CLASS => {
                let is_default = exists && DEFAULT_ANNOTATIONS.iter().any(|key| object.annotation(key) == Some("true"));
                set(
                    &mut self.defaults,
                    stored.name().into(),
                    is_default.then(|| object.meta("creationTimestamp").into()),
                )
            }
            Kind::DEVICE_CLASS => {
                let resource = spec.get("extendedResourceName").as_str().filter(|_| exists);
                set(&mut self.extended_resources, stored.name().into(), resource.map(String::from))
            }
            _ => set(&mut self.templates, stored.key(), exists.then(|| price_of_devices(spec.get("spec")))),
        }
    }

    /// Of several, the API server takes the newest.
    pub fn default_storage_class(&self) -> Option<&str> {
        self.defaults.iter().rev().max_by_key(|(_, created)| *created).map(|(name, _)| name.as_str())
    }

    pub fn has_template(&self, namespace: &str, name: &str) -> bool {
        self.templates.contains_key(&(namespace.into(), name.into()))
    }

    /// Of the claim that will be made from `source`.
    pub fn price(&self, namespace: &str, source: &ClaimSource) -> ResourceList {
        match source {
            ClaimSource::Ephemeral(volume) => volume.price(self.default_storage_class()),
            ClaimSource::Template(name) => {
                self.templates.get(&(namespace.into(), name.to_string())).cloned().unwrap_or_default()
            }
            ClaimSource::Shared(_) => ResourceList::default(),
        }
    }

    /// What a claim of this price adds to a quota's key.
    pub fn claim_under(&self, price: &ResourceList, key: &str) -> Quantity {
        if is_volume_key(key) {
            return price.amount(key);
        }
        self.device_classes(key).map(|class| price.amount(&format!("{class}{DEVICES}"))).sum()
    }

    /// What a pod's containers add to it.
    pub fn pod_under(&self, price: &PodCost, key: &str) -> Quantity {
        let mut resources = BTreeSet::new();
        for class in self.device_classes(key) {
            resources.insert(format!("{IMPLICIT}{class}"));
            resources.extend(self.extended_resources.get(class).cloned());
        }
        if resources.is_empty() {
            return price.by_quota_key(key).unwrap_or_default();
        }
        resources.iter().map(|resource| price.requests.amount(resource)).sum()
    }

    /// Those whose devices count under a key.
    fn device_classes<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        let resource = key.strip_prefix("requests.").or(key.strip_prefix("limits.")).unwrap_or_default();
        let naming = self.extended_resources.iter().filter(move |(_, name)| *name == resource);
        key.strip_suffix(DEVICES)
            .or(resource.strip_prefix(IMPLICIT))
            .into_iter()
            .chain(naming.map(|(class, _)| &**class))
    }
}

/// Returns whether that is news.
fn set<K: Ord, V: Clone + PartialEq>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> bool {
    let before = match value.clone() {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
    before != value
}
