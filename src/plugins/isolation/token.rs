//! Which ServiceAccount tokens a pod may have: the one that the API server mounts, and those that it projects itself.

use std::collections::HashSet;

use crate::{
    framework::Violation,
    json::{Json, Path},
    objects::{Container, Pod},
};

pub(super) const CHECK: &str = "service-account-token";
/// How the API server names the token volume that it adds before any webhook is called.
const AUTOMATIC: &str = "kube-api-access-";

#[derive(Clone, Copy)]
pub(super) enum TokenRule<'a> {
    Allowed,
    /// A pod loses only the automatic token of the ServiceAccount `default`, and only if it did not ask for it.
    OnRequest,
    /// But for projected tokens that have one of these audiences.
    Forbidden {
        audiences: &'a [String],
    },
}

impl TokenRule<'_> {
    /// Takes away the automatic token, unless the pod may keep it.
    pub fn apply(self, pod: &mut Pod) {
        match self {
            Self::Allowed => {}
            Self::OnRequest if names_account(pod) || !automount(pod).is_null() => {}
            Self::OnRequest => remove_automatic_token(pod, &[]),
            Self::Forbidden { audiences } => remove_automatic_token(pod, audiences),
        }
    }

    /// For a pod that loses a token which its author seems to want.
    pub fn warning(self, pod: &Pod, namespace: &str) -> Option<String> {
        let wants_token = automount(pod) == true || (automount(pod).is_null() && names_account(pod));
        (wants_token && matches!(self, Self::Forbidden { .. })).then(|| {
            format!(
                "automountServiceAccountToken is turned off, so the pod gets no token. To keep the token, give \
                 isolation an exemption in poolgate's config, such as {{namespaces: [{namespace}]}}"
            )
        })
    }

    /// The automatic token is left out, since [`Self::apply`] removes it.
    pub fn check_creation(self, pod: &Pod) -> Vec<Violation> {
        let Self::Forbidden { audiences } = self else { return Vec::new() };
        let projected = token_volumes(pod, audiences).filter(|(_, name)| !name.starts_with(AUTOMATIC));
        projected.map(|(index, _)| projected_token(index, audiences)).collect()
    }

    /// The engine excuses the volumes that the old pod had. A debug container that mounts one is a new fault.
    pub fn check_update(self, pod: &Pod, old: &Pod) -> Vec<Violation> {
        let Self::Forbidden { audiences } = self else { return Vec::new() };
        let names = token_volumes(pod, audiences).map(|(_, name)| name).collect();
        let mounts = pod.added_containers(old).flat_map(|container| mounts_of(container, &names));
        let mounts = mounts.map(|path| Violation::new(CHECK, path, "must not mount a service account token"));
        token_volumes(pod, audiences).map(|(index, _)| projected_token(index, audiences)).chain(mounts).collect()
    }
}

fn automount(pod: &Pod) -> Json<'_> {
    pod.spec_view().get("automountServiceAccountToken")
}

/// A template may still use the field's old name.
fn names_account(pod: &Pod) -> bool {
    let names = ["serviceAccountName", "serviceAccount"].map(|field| pod.spec_view().get(field).text());
    names.into_iter().find(|name| !name.is_empty()).is_some_and(|name| name != "default")
}

/// The index and the name of each volume that holds a token for another audience than these.
fn token_volumes<'a>(pod: &'a Pod, audiences: &[String]) -> impl Iterator<Item = (usize, &'a str)> {
    let is_forbidden = |source: Json<'_>| {
        let token = source.get("serviceAccountToken");
        !token.is_null() && !audiences.iter().any(|allowed| token.get("audience") == allowed.as_str())
    };
    let volumes = pod.spec_view().get("volumes").items().enumerate();
    volumes
        .filter(move |(_, volume)| volume.get("projected").get("sources").items().any(is_forbidden))
        .map(|(index, volume)| (index, volume.get("name").text()))
}

fn mounts_of<'a>(container: Container<'a>, volumes: &'a HashSet<&str>) -> impl Iterator<Item = Path> {
    let mounts = container.view().get("volumeMounts").items().enumerate();
    mounts
        .filter(|(_, mount)| volumes.contains(mount.get("name").text()))
        .map(move |(index, _)| container.path().key("volumeMounts").index(index))
}

/// Switching the token off is not enough, because its volume is there already.
fn remove_automatic_token(pod: &mut Pod, audiences: &[String]) {
    let automatic = || token_volumes(pod, audiences).filter(|(_, name)| name.starts_with(AUTOMATIC));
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

fn projected_token(volume: usize, audiences: &[String]) -> Violation {
    let mut message = "must not have a serviceAccountToken source".to_owned();
    if !audiences.is_empty() {
        message += &format!(", unless its audience is {}", audiences.join(" or "));
    }
    Violation::new(CHECK, Path::from("spec.volumes").index(volume).key("projected"), message)
}
