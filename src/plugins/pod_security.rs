//! `pod-security`: the Pod Security Standards of Kubernetes 1.34, one check to a file.

mod app_armor;
mod capabilities;
mod host_namespaces;
mod host_path;
mod host_ports;
mod host_probes;
mod host_process;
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
use serde::Deserialize;

use crate::{
    framework::{Context, Error, Hook, Hooks, Plugin, Violation},
    json::{Json, Path},
    objects::{Container, Pod, Pool},
};

#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    #[default]
    Baseline,
    Restricted,
}

type Check = fn(&Subject<'_>, &mut Report);

/// Each check with its name and the level from which it applies.
const CHECKS: [(&str, Level, Check); 16] = [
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

/// A pod, walked once for all the checks.
struct Subject<'a> {
    pod: &'a Pod,
    level: Level,
    spec: Json<'a>,
    shared: Security<'a>,
    containers: Vec<(Container<'a>, Security<'a>)>,
}

/// The `securityContext` of the pod, or of one container.
#[derive(Clone, Copy)]
struct Security<'a> {
    json: Json<'a>,
    owner: Option<Container<'a>>,
}

impl Security<'_> {
    fn path(&self, field: &'static str) -> Path {
        self.owner.map_or_else(|| "spec".into(), |container| container.path()).key("securityContext").join(field)
    }
}

impl<'a> Subject<'a> {
    fn of_containers(&self) -> impl Iterator<Item = Security<'a>> {
        self.containers.iter().map(|(_, security)| *security)
    }

    fn of_pod_and_containers(&self) -> impl Iterator<Item = Security<'a>> {
        std::iter::once(self.shared).chain(self.of_containers())
    }

    /// Whether the restricted rules for fields that only Linux has apply.
    fn is_restricted_linux(&self) -> bool {
        self.level == Level::Restricted && self.spec.get("os").get("name") != "windows"
    }
}

struct Report {
    check: &'static str,
    violations: Vec<Violation>,
}

impl Report {
    fn add(&mut self, path: Path, message: impl Into<String>) {
        self.violations.push(Violation::new(self.check, path, message));
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct PodSecurity {
    level: Level,
}

impl PodSecurity {
    fn check(&self, pod: &Pod) -> Result<(), Error> {
        let spec = pod.spec_view();
        let containers = pod
            .containers()
            .map(|own| (own, Security { json: own.view().get("securityContext"), owner: Some(own) }))
            .collect();
        let subject = Subject {
            pod,
            level: self.level,
            spec,
            shared: Security { json: spec.get("securityContext"), owner: None },
            containers,
        };
        let mut report = Report { check: "", violations: Vec::new() };
        for (name, _, check) in CHECKS.into_iter().filter(|(_, level, _)| *level <= self.level) {
            report.check = name;
            check(&subject, &mut report);
        }
        Error::violations(report.violations)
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
