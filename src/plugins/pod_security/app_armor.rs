//! `securityContext.appArmorProfile.type` of the pod and of a container: absent, RuntimeDefault or
//! Localhost. The older annotation: empty, `runtime/default` or `localhost/NAME`.

use super::pod_view::{Findings, PodView};
use crate::json::Path;

const ANNOTATION: &str = "container.apparmor.security.beta.kubernetes.io/";

pub(super) fn check(subject: &PodView<'_>, findings: &mut Findings) {
    for security in subject.of_pod_and_containers() {
        let profile = security.json.get("appArmorProfile");
        if !profile.is_null() && !matches!(profile.get("type").text(), "RuntimeDefault" | "Localhost") {
            findings.add(security.path("appArmorProfile.type"), "must be RuntimeDefault or Localhost");
        }
    }
    for (key, value) in subject.pod.view().get("metadata").get("annotations").entries() {
        let value = value.text();
        if key.starts_with(ANNOTATION) && !matches!(value, "" | "runtime/default") && !value.starts_with("localhost/") {
            findings.add(
                Path::from("metadata.annotations").key(key.to_owned()),
                "must be runtime/default or localhost/NAME",
            );
        }
    }
}
