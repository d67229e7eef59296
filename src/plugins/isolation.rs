//! `isolation`: a sandboxed runtime class, and no service account token.

use std::collections::HashSet;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    framework::{Args, BuildError, Context, Error, Hook, Hooks, Phase, Plugin, Violation},
    json::{Json, Path, quote},
    objects::{Container, Pod, Pool, is_dns_name},
};

const RUNTIME_CLASS: &str = "runtime-class";
const TOKEN: &str = "service-account-token";
/// How the API server names the token volume that it adds before any webhook is called.
const AUTOMATIC: &str = "kube-api-access-";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Isolation {
    /// The first is the default. Empty allows any.
    runtime_classes: Vec<String>,
    /// Whether pods may have a ServiceAccount token.
    service_account_token: bool,
}

impl Isolation {
    pub fn new(args: &Args) -> Result<Self, BuildError> {
        let isolation: Self = args.parse()?;
        match isolation.runtime_classes.iter().position(|class| !is_dns_name(class)) {
            Some(index) => {
                Err(BuildError::new(Path::from("runtimeClasses").index(index), "is not the name of a RuntimeClass"))
            }
            None => Ok(isolation),
        }
    }
}

/// The volumes that hold a token, with their indices.
fn token_volumes(pod: &Pod) -> impl Iterator<Item = (usize, &str)> {
    let has_token = |volume: Json<'_>| {
        volume.get("projected").get("sources").items().any(|source| !source.get("serviceAccountToken").is_null())
    };
    pod.spec_view()
        .get("volumes")
        .items()
        .enumerate()
        .filter(move |(_, volume)| has_token(*volume))
        .map(|(index, volume)| (index, volume.get("name").text()))
}

fn mounts_of<'a>(container: Container<'a>, volumes: &'a HashSet<&str>) -> impl Iterator<Item = Path> {
    let mounts = container.view().get("volumeMounts").items().enumerate();
    mounts
        .filter(|(_, mount)| volumes.contains(mount.get("name").text()))
        .map(move |(index, _)| container.path().key("volumeMounts").index(index))
}

/// Switching the token off is not enough, because its volume is there already.
fn remove_automatic_token(pod: &mut Pod) {
    let automatic = || token_volumes(pod).filter(|(_, name)| name.starts_with(AUTOMATIC));
    let names = automatic().map(|(_, name)| name).collect();
    let mut paths: Vec<_> = automatic().map(|(index, _)| Path::from("spec.volumes").index(index)).collect();
    if !paths.is_empty() {
        paths.extend(pod.containers().flat_map(|container| mounts_of(container, &names)));
    }
    // Backwards, so that a removal moves no item that is still to go.
    for path in paths.into_iter().rev() {
        pod.remove(path);
    }
    pod.set("spec.automountServiceAccountToken", false);
}

#[async_trait]
impl Plugin for Isolation {
    fn name(&self) -> &'static str {
        "isolation"
    }

    fn hooks(&self) -> Hooks {
        Hooks::mutate(&[Hook::CreatePod]) | Hooks::validate(&[Hook::CreatePod, Hook::UpdatePod])
    }

    fn checks(&self) -> Vec<&'static str> {
        vec![RUNTIME_CLASS, TOKEN]
    }

    async fn pre_create_pod(&self, cx: &mut Context<'_>, pod: &mut Pod, _: Option<&Pool>) -> Result<(), Error> {
        let mut violations = Vec::new();
        if cx.phase() == Phase::Validate {
            violations.extend(self.foreign_class(pod));
            let projected =
                token_volumes(pod).filter(|(_, name)| !self.service_account_token && !name.starts_with(AUTOMATIC));
            violations.extend(projected.map(|(index, _)| projected_token(index)));
        }
        if let (None, Some(default)) = (pod.runtime_class(), self.runtime_classes.first()) {
            pod.set("spec.runtimeClassName", default.as_str());
        }
        if !self.service_account_token {
            if pod.spec_view().get("automountServiceAccountToken") == true && cx.phase() == Phase::Mutate {
                cx.warn("automountServiceAccountToken is turned off: sandbox pods get no token");
            }
            remove_automatic_token(pod);
        }
        Error::violations(violations)
    }

    /// What an old pod has is excused. A debug container that mounts its token is not.
    async fn pre_update_pod(
        &self,
        _: &mut Context<'_>,
        pod: &mut Pod,
        old: &Pod,
        _: Option<&Pool>,
    ) -> Result<(), Error> {
        let mut violations = Vec::from_iter(self.foreign_class(pod));
        if !self.runtime_classes.is_empty() && pod.runtime_class().is_none() {
            violations.push(Violation::new(RUNTIME_CLASS, "spec.runtimeClassName", self.class_rule()));
        }
        if !self.service_account_token {
            violations.extend(token_volumes(pod).map(|(index, _)| projected_token(index)));
            let names = token_volumes(pod).map(|(_, name)| name).collect();
            let mounts = pod.added_containers(old).flat_map(|container| mounts_of(container, &names));
            violations.extend(mounts.map(|path| Violation::new(TOKEN, path, "must not mount a service account token")));
        }
        Error::violations(violations)
    }
}

impl Isolation {
    fn foreign_class(&self, pod: &Pod) -> Option<Violation> {
        let class = pod.runtime_class()?;
        if self.runtime_classes.is_empty() || self.runtime_classes.iter().any(|allowed| allowed == class) {
            return None;
        }
        let message = format!("{}, not {}", self.class_rule(), quote(class));
        Some(Violation::new(RUNTIME_CLASS, "spec.runtimeClassName", message))
    }

    fn class_rule(&self) -> String {
        format!("must be {}", self.runtime_classes.join(" or "))
    }
}

fn projected_token(volume: usize) -> Violation {
    Violation::new(
        TOKEN,
        Path::from("spec.volumes").index(volume).key("projected"),
        "must not have a serviceAccountToken source",
    )
}
