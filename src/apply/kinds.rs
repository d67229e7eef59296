//! Tells a kind that nothing judges from one that is misspelt, which the cluster would refuse.

use strsim::damerau_levenshtein;

use crate::{
    json::clip,
    objects::{API_VERSION, group_of},
    workloads::Workloads,
};

/// The groups whose kinds are all known, as of Kubernetes 1.34, with those that are no workloads.
const CLOSED: [(&str, &str); 8] = [
    (
        "v1",
        "Binding ComponentStatus ConfigMap Endpoints Event LimitRange List Namespace Node PersistentVolume \
         PersistentVolumeClaim Pod PodTemplate ReplicationController ResourceQuota Secret Service ServiceAccount",
    ),
    ("apps/v1", "ControllerRevision"),
    ("batch/v1", ""),
    ("admission.k8s.io/v1", "AdmissionReview"),
    (
        "poolgate.dev/v1alpha1",
        "Admission ClusterAdmission Config JsonnetLibrary ManagedResource SandboxQuota SandboxQuotaView Test",
    ),
    ("agents.navix.sh/v1alpha1", ""),
    ("agents.x-k8s.io/v1beta1", ""),
    ("extensions.agents.x-k8s.io/v1beta1", ""),
];

/// Each with an apiVersion that has it.
pub(super) struct Kinds(Vec<(&'static str, &'static str)>);

impl Kinds {
    pub fn new(configured: &Workloads) -> Self {
        // A built-in kind that is switched off is still no slip.
        let built_in = Workloads::default();
        let workloads = built_in.iter().chain(configured.iter()).map(|workload| workload.kind());
        let others = CLOSED.iter().flat_map(|(version, kinds)| kinds.split_whitespace().map(|kind| (*version, kind)));
        Self(workloads.map(|kind| (kind.api_version, kind.name)).chain(others).collect())
    }

    /// Why no cluster would know this kind.
    pub fn fault(&self, api_version: &str, kind: &str) -> Option<String> {
        let group = group_of(api_version);
        let in_group = || self.0.iter().filter(|(version, _)| group_of(version) == group);
        if let Some((version, _)) = in_group().find(|(_, known)| *known == kind) {
            // Other projects add versions, which are read as the preferred one.
            let has_one_version = !group.contains('.') || group == group_of(API_VERSION);
            let is_wrong = has_one_version && *version != api_version;
            return is_wrong.then(|| format!("{kind} is a kind of {version}, and not of {}", clip(api_version, 100)));
        }
        let kind = clip(kind, 100);
        let distance = |known: &str| damerau_levenshtein(&known.to_lowercase(), &kind.to_lowercase());
        let nearest = in_group().map(|(_, known)| (distance(known), known)).min();
        let is_closed = CLOSED.iter().any(|(version, _)| group_of(version) == group);

        // In a cluster, only Kubernetes has groups with no dot. Tools such as Skaffold have them for their own files.
        let is_of_kubernetes = !group.contains('.') && !matches!(kind, "Config" | "Test");
        let elsewhere = self.0.iter().find(|(_, known)| *known == kind).filter(|_| is_closed || is_of_kubernetes);
        match (elsewhere, nearest) {
            (Some((version, _)), _) => Some(format!("{kind} is a kind of {version}, and not of {api_version}")),
            (None, Some((distance, nearest))) if is_closed || distance <= 1 => {
                Some(format!("{api_version} has no kind {kind:?}; the nearest is {nearest}"))
            }
            _ => None,
        }
    }
}
