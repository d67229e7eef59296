//! Names a kind of object, to get, list or watch it.

use std::fmt;

use kube::core::ApiResource;

use crate::json::Object;

/// A kind of Kubernetes object.
///
/// ```
/// const CONFIG_MAPS: poolgate::Kind = poolgate::Kind::new("v1", "ConfigMap", "configmaps");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    pub(crate) api_version: &'static str,
    pub(crate) name: &'static str,
    pub(crate) plural: &'static str,
}

impl Kind {
    /// Pods. Watching them keeps a [`PodSummary`](super::PodSummary) of each, never the whole pod.
    pub const POD: Self = Self::new("v1", "Pod", "pods");
    /// SandboxPools.
    pub const POOL: Self = Self::new("agents.navix.sh/v1alpha1", "SandboxPool", "sandboxpools");
    /// Namespaces.
    pub const NAMESPACE: Self = Self::new("v1", "Namespace", "namespaces");

    pub(crate) const NODE: Self = Self::new("v1", "Node", "nodes");
    pub(crate) const SECRET: Self = Self::new("v1", "Secret", "secrets");
    pub(crate) const SERVICE_ACCOUNT: Self = Self::new("v1", "ServiceAccount", "serviceaccounts");
    pub(crate) const PRIORITY_CLASS: Self = Self::new("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses");
    pub(crate) const LIMIT_RANGE: Self = Self::new("v1", "LimitRange", "limitranges");
    pub(crate) const RESOURCE_QUOTA: Self = Self::new("v1", "ResourceQuota", "resourcequotas");
    pub(crate) const RUNTIME_CLASS: Self = Self::new("node.k8s.io/v1", "RuntimeClass", "runtimeclasses");
    pub(crate) const VOLUME_CLAIM: Self = Self::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
    pub(crate) const STORAGE_CLASS: Self = Self::new("storage.k8s.io/v1", "StorageClass", "storageclasses");
    pub(crate) const DEVICE_CLAIM: Self = Self::new(DRA, "ResourceClaim", "resourceclaims");
    pub(crate) const DEVICE_TEMPLATE: Self = Self::new(DRA, "ResourceClaimTemplate", "resourceclaimtemplates");
    pub(crate) const DEVICE_CLASS: Self = Self::new(DRA, "DeviceClass", "deviceclasses");
    pub(crate) const QUOTA: Self = Self::new(API_VERSION, "SandboxQuota", "sandboxquotas");
    pub(crate) const QUOTA_VIEW: Self = Self::new(API_VERSION, "SandboxQuotaView", "sandboxquotaviews");
    pub(crate) const ADMISSION: Self = Self::new(API_VERSION, "Admission", "admissions");
    pub(crate) const CLUSTER_ADMISSION: Self = Self::new(API_VERSION, "ClusterAdmission", "clusteradmissions");
    pub(crate) const LIBRARY: Self = Self::new(API_VERSION, "JsonnetLibrary", "jsonnetlibraries");

    pub(crate) const MANAGED: Self = Self::new(API_VERSION, "ManagedResource", "managedresources");

    /// The kind with this `apiVersion`, `kind`, and plural resource name.
    pub const fn new(api_version: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self { api_version, name, plural }
    }

    pub(crate) fn is(&self, api_version: &str, name: &str) -> bool {
        self.api_version == api_version && self.name == name
    }

    pub(crate) fn is_of(&self, object: &Object) -> bool {
        self.is(object.view().get("apiVersion").text(), object.view().get("kind").text())
    }

    /// Its API group, which is empty for the core kinds. Its name is what it displays as.
    pub fn group(&self) -> &'static str {
        group_of(self.api_version)
    }

    pub(crate) fn version(&self) -> &'static str {
        self.api_version.split_once('/').map_or(self.api_version, |(_, version)| version)
    }

    pub(crate) fn resource(&self) -> ApiResource {
        ApiResource {
            group: self.group().into(),
            version: self.version().into(),
            api_version: self.api_version.into(),
            kind: self.name.into(),
            plural: self.plural.into(),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

pub(crate) fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// For manifests in files, where there is no API server to ask.
pub(crate) fn is_cluster_scoped(api_version: &str, kind: &str) -> bool {
    const KINDS: &str = "APIService CertificateSigningRequest CSIDriver CSINode CustomResourceDefinition DeviceClass FlowSchema \
        IngressClass IPAddress MutatingWebhookConfiguration Namespace Node PersistentVolume PriorityClass PriorityLevelConfiguration \
        ResourceSlice RuntimeClass ServiceCIDR StorageClass ValidatingAdmissionPolicy \
        ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration VolumeAttachment VolumeAttributesClass";
    let group = group_of(api_version);
    let is_built_in = group.is_empty() || group.ends_with(".k8s.io");
    match kind {
        "SandboxQuota" => group == Kind::QUOTA.group(),
        "SandboxTemplate" => group == Kind::POOL.group(),
        "Cluster" => false,
        _ => kind.starts_with("Cluster") || (is_built_in && KINDS.split_whitespace().any(|known| known == kind)),
    }
}

/// The group and version of poolgate's own kinds.
pub(crate) const API_VERSION: &str = "poolgate.dev/v1alpha1";
const DRA: &str = "resource.k8s.io/v1";
