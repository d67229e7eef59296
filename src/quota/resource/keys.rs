//! The keys that a quota can limit.

use std::sync::LazyLock;

use regex_lite::Regex;
use strsim::damerau_levenshtein;

use crate::{json::quote, resources::is_volume_key};

/// The key that each workload with a replica count adds one to. No pod does, so it has no ceiling.
pub(crate) const POOLS: &str = "pools";

/// What the pods on a node add up to. The CRD has the same patterns.
pub(super) const OF_PODS: &str = concat!(
    "pods|replicas|cpu|memory|ephemeral-storage",
    "|(requests|limits)[.](cpu|memory|ephemeral-storage|hugepages-.+|[^/]+/.+)",
    "|.+[.]deviceclass[.]resource[.]k8s[.]io/devices",
);
/// What has nothing to do with a node.
pub(super) const OF_OTHERS: &str =
    "pools|(.+[.]storageclass[.]storage[.]k8s[.]io/)?(requests[.]storage|persistentvolumeclaims)";

const COMMON: [&str; 13] = [
    "requests.nvidia.com/gpu",
    "limits.nvidia.com/gpu",
    "requests.cpu",
    "limits.cpu",
    "requests.memory",
    "limits.memory",
    "requests.storage",
    "requests.ephemeral-storage",
    "limits.ephemeral-storage",
    "persistentvolumeclaims",
    "pods",
    "pools",
    "replicas",
];

/// Whether each pod adds one to this key.
pub(crate) fn is_pod_count(key: &str) -> bool {
    matches!(key, "pods" | "replicas")
}

/// The key that a flavor's limit has in a status.
pub(super) fn of_flavor(flavor: &str, key: &str) -> String {
    format!("flavors/{flavor}/{key}")
}

/// The reverse of [`of_flavor`].
pub(super) fn split_flavor(key: &str) -> Option<(&str, &str)> {
    key.strip_prefix("flavors/")?.split_once('/')
}

/// What is wrong with a key that nothing counts.
pub(super) fn fault(key: &str) -> Option<String> {
    (!is_counted(key)).then(|| format!("nothing is counted under {}; the nearest key is {}", quote(key), nearest(key)))
}

pub(super) fn fault_in_flavor(key: &str) -> Option<String> {
    let has_no_node = || format!("{} belongs to no node, so a flavor cannot limit it", quote(key));
    fault(key).or_else(|| (key == POOLS || is_volume_key(key)).then(has_no_node))
}

/// An extended resource may stand for the devices of a class.
pub(super) fn may_count_devices(key: &str) -> bool {
    key.contains('/') && !is_volume_key(key)
}

fn is_counted(key: &str) -> bool {
    static KNOWN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(&format!("^({OF_PODS}|{OF_OTHERS})$")).ok());
    KNOWN.as_ref().is_some_and(|known| known.is_match(key))
}

/// The resource decides before the rest of the key does, so that `requests.gpu` is not taken for `requests.cpu`.
fn nearest(key: &str) -> String {
    let key: String = key.chars().take(320).collect();
    let class_before = |mark| key.split_once(mark).map(|(class, _)| class);
    let mut known = Vec::from(COMMON.map(String::from));
    known.extend(Some(format!("requests.{key}")).filter(|_| !key.starts_with("count/") && !key.contains("class")));
    known.extend(class_before(".device").map(|class| format!("{class}.deviceclass.resource.k8s.io/devices")));
    for name in ["requests.storage", "persistentvolumeclaims"] {
        known.extend(class_before(".storagec").map(|class| format!("{class}.storageclass.storage.k8s.io/{name}")));
    }
    let resource = |key: &str| key.rsplit(['.', '/']).next().unwrap_or_default().to_lowercase();
    let distance =
        |own: &String| (damerau_levenshtein(&resource(own), &resource(&key)), damerau_levenshtein(own, &key));
    known.into_iter().filter(|own| is_counted(own)).min_by_key(distance).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_nothing_counts_is_given_the_one_that_was_meant() {
        for (given, meant) in [
            ("requests.cpus", "requests.cpu"),
            ("limit.memory", "limits.memory"),
            ("requests.gpu", "requests.nvidia.com/gpu"),
            ("amd.com/gpu", "requests.amd.com/gpu"),
            ("hugepages-2Mi", "requests.hugepages-2Mi"),
            ("count/pods", "pods"),
            ("limits.storage", "requests.storage"),
            ("gold.storageclass.k8s.io/storage", "gold.storageclass.storage.k8s.io/requests.storage"),
            ("a.b.deviceclass.resource.k8s.io/device", "a.b.deviceclass.resource.k8s.io/devices"),
        ] {
            assert!(fault(given).unwrap().ends_with(&format!("is {meant}")), "{:?}", fault(given));
            assert_eq!(fault(meant), None);
        }
    }
}
