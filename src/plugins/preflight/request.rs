//! The pod that is sent, and what makes two of them the same.

use ring::digest;

use crate::{
    framework::{Handle, Planned},
    json::{Object, Path, clip},
    objects::{Kind, Pod, SURCHARGE_ANNOTATION},
};

pub(super) type Key = [u8; digest::SHA256_OUTPUT_LEN];

/// The operator copies a pool's annotations to its pods. These two say nothing that the template does not.
const DERIVED: [&str; 2] = ["kubectl.kubernetes.io/last-applied-configuration", SURCHARGE_ANNOTATION];
/// A workload has none until it is stored, and the API server takes no owner without one.
const UNKNOWN_UID: &str = "00000000-0000-0000-0000-000000000000";
/// As the API server's own, which has no vowels.
const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const MAX_PREFIX: usize = 58;

pub(super) struct Request<'a> {
    pub namespace: &'a str,
    pod: &'a Pod,
    planned: Planned<'a>,
}

impl<'a> Request<'a> {
    pub fn new(namespace: &'a str, pod: &'a Pod, planned: Planned<'a>) -> Self {
        Self { namespace, pod, planned }
    }

    pub fn workload_name(&self) -> &'a str {
        self.planned.pool.own_name()
    }

    /// The same for equal templates of workloads with different names, unless `name` is given. An edit of the
    /// namespace or of its LimitRanges changes it.
    pub fn key(&self, handle: &Handle, name: Option<&str>) -> Key {
        let cache = handle.cache();
        let mut policies = cache.list(Kind::LIMIT_RANGE, Some(self.namespace));
        policies.extend(cache.get(Kind::NAMESPACE, "", self.namespace));
        let versions: Vec<_> = policies.iter().map(|policy| policy.version()).collect();

        let metadata = self.pod.metadata();
        let is_written = |key: &str| !self.planned.controller_labels.contains(&key);
        let labels: Vec<_> = metadata.get("labels").entries().filter(|(key, _)| is_written(key)).collect();
        let annotations: Vec<_> =
            metadata.get("annotations").entries().filter(|(key, _)| !DERIVED.contains(key)).collect();
        let kind = self.planned.pool.kind().name;
        let finalizers = metadata.get("finalizers");
        let parts = (self.namespace, name, versions, kind, labels, annotations, finalizers, self.pod.spec_view());

        let mut key = Key::default();
        key.copy_from_slice(digest::digest(&digest::SHA256, &serde_json::to_vec(&parts).unwrap_or_default()).as_ref());
        key
    }

    pub fn pod(&self) -> Pod {
        let mut pod = Pod::from(Object::of(self.pod.view().to_buf()));
        let owner = Path::from("metadata.ownerReferences").index(0);
        if pod.at(&owner).is_object() {
            if pod.at(&owner).get("uid").text().is_empty() {
                pod.set(owner.clone().key("uid"), UNKNOWN_UID);
            }
            // Some clusters ask for a right on the owner to set this.
            pod.set(owner.key("blockOwnerDeletion"), false);
        }
        pod
    }
}

/// Names the pod as the API server would, so that the name can be left out of what a policy says.
pub(super) fn generate_name(pod: &mut Pod) {
    let suffix = (0..5).filter_map(|_| fastrand::choice(ALPHABET)).map(|&letter| char::from(letter));
    let name: String = clip(pod.meta("generateName"), MAX_PREFIX).chars().chain(suffix).collect();
    pod.set("metadata.name", name);
}
