//! `pod-security`: the Pod Security Standards of Kubernetes up to 1.37, one check to a file.

mod app_armor;
mod capabilities;
mod host_namespaces;
mod host_path;
mod host_ports;
mod host_probes;
mod host_process;
mod pod_view;
mod privilege_escalation;
mod privileged;
mod proc_mount;
mod run_as_non_root;
mod run_as_user;
mod se_linux;
mod seccomp;
mod sysctls;
mod volume_types;

use async_trait::async_trait;
pub(crate) use pod_view::Level;
use pod_view::{Findings, PodView, Security, Version};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    framework::{Context, Error, Hook, Hooks, Plugin, Violation},
    objects::{Pod, Pool},
};

type Check = fn(&PodView<'_>, &mut Findings);

/// Each check with its name, and the level and the release from which it applies.
const CHECKS: &[(&str, Level, u32, Check)] = &[
    ("privileged", Level::Baseline, 0, privileged::check),
    ("host-namespaces", Level::Baseline, 0, host_namespaces::check),
    ("host-path", Level::Baseline, 0, host_path::check),
    ("host-ports", Level::Baseline, 0, host_ports::check),
    ("host-probes", Level::Baseline, 34, host_probes::check),
    ("host-process", Level::Baseline, 0, host_process::check),
    ("capabilities", Level::Baseline, 0, capabilities::check),
    ("apparmor", Level::Baseline, 0, app_armor::check),
    ("selinux", Level::Baseline, 0, se_linux::check),
    ("proc-mount", Level::Baseline, 0, proc_mount::check),
    ("seccomp", Level::Baseline, 0, seccomp::check),
    ("sysctls", Level::Baseline, 0, sysctls::check),
    ("volume-types", Level::Restricted, 0, volume_types::check),
    ("privilege-escalation", Level::Restricted, 0, privilege_escalation::check),
    ("run-as-non-root", Level::Restricted, 0, run_as_non_root::check),
    ("run-as-user", Level::Restricted, 23, run_as_user::check),
];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PodSecurity {
    /// The Pod Security Standard that pods are held to.
    level: Level,
    /// The release of Kubernetes whose standards apply.
    version: Version,
}

impl PodSecurity {
    fn check(&self, pod: &Pod) -> Result<(), Error> {
        Error::violations(violations(pod, self.level, self.version.minor()))
    }
}

/// Under the standard of Kubernetes 1.`minor`.
pub(crate) fn violations(pod: &Pod, level: Level, minor: u32) -> Vec<Violation> {
    let spec = pod.spec_view();
    let containers =
        pod.containers().map(|own| (own, Security { json: own.view().get("securityContext"), owner: Some(own) }));
    let shared = Security { json: spec.get("securityContext"), owner: None };
    let subject = PodView { pod, level, minor, spec, shared, containers: containers.collect() };
    let mut findings = Findings { check: "", violations: Vec::new() };
    for (name, .., check) in CHECKS.iter().filter(|(_, least, since, _)| *least <= level && *since <= minor) {
        findings.check = name;
        check(&subject, &mut findings);
    }
    findings.violations
}

#[async_trait]
impl Plugin for PodSecurity {
    fn name(&self) -> &'static str {
        "pod-security"
    }

    fn hooks(&self) -> Hooks {
        Hooks::validate(&[Hook::CreatePod, Hook::UpdatePod])
    }

    fn checks(&self) -> Vec<&'static str> {
        CHECKS.iter().map(|(name, ..)| *name).collect()
    }

    async fn pre_create_pod(&self, _: &mut Context<'_>, pod: &mut Pod, _: Option<&Pool>) -> Result<(), Error> {
        self.check(pod)
    }

    async fn pre_update_pod(&self, _: &mut Context<'_>, pod: &mut Pod, _: &Pod, _: Option<&Pool>) -> Result<(), Error> {
        self.check(pod)
    }
}
