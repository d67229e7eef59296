//! `pod-security`: the Pod Security Standards of Kubernetes 1.34 to 1.37, one check to a file.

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
use pod_view::{Findings, Level, PodView, Security, Version};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    framework::{Context, Error, Hook, Hooks, Plugin},
    objects::{Pod, Pool},
};

type Check = fn(&PodView<'_>, &mut Findings);

/// Each check with its name and the level from which it applies.
const CHECKS: &[(&str, Level, Check)] = &[
    ("privileged", Level::Baseline, privileged::check),
    ("host-namespaces", Level::Baseline, host_namespaces::check),
    ("host-path", Level::Baseline, host_path::check),
    ("host-ports", Level::Baseline, host_ports::check),
    ("host-probes", Level::Baseline, host_probes::check),
    ("host-process", Level::Baseline, host_process::check),
    ("capabilities", Level::Baseline, capabilities::check),
    ("apparmor", Level::Baseline, app_armor::check),
    ("selinux", Level::Baseline, se_linux::check),
    ("proc-mount", Level::Baseline, proc_mount::check),
    ("seccomp", Level::Baseline, seccomp::check),
    ("sysctls", Level::Baseline, sysctls::check),
    ("volume-types", Level::Restricted, volume_types::check),
    ("privilege-escalation", Level::Restricted, privilege_escalation::check),
    ("run-as-non-root", Level::Restricted, run_as_non_root::check),
    ("run-as-user", Level::Restricted, run_as_user::check),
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
        let spec = pod.spec_view();
        let containers = pod
            .containers()
            .map(|own| (own, Security { json: own.view().get("securityContext"), owner: Some(own) }))
            .collect();
        let subject = PodView {
            pod,
            level: self.level,
            version: self.version,
            spec,
            shared: Security { json: spec.get("securityContext"), owner: None },
            containers,
        };
        let mut findings = Findings { check: "", violations: Vec::new() };
        for (name, _, check) in CHECKS.iter().filter(|(_, level, _)| *level <= self.level) {
            findings.check = name;
            check(&subject, &mut findings);
        }
        Error::violations(findings.violations)
    }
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
