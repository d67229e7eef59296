//! `images`: where images may come from, and how they are pinned.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    framework::{Context, Error, Hook, Hooks, Plugin, Violation},
    json::{Path, quote},
    objects::{
        Pod, Pool,
        image::{Pattern, Reference},
    },
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Images {
    /// Absent allows any image, and an empty list none.
    #[serde(deserialize_with = "crate::json::not_null")]
    #[schemars(required)]
    allow: Option<Vec<Pattern>>,
    /// Whether each image must name a digest.
    require_digest: bool,
    /// Whether the tag latest, or no tag, is refused.
    forbid_latest: bool,
}

impl Images {
    fn check(&self, pod: &Pod) -> Result<(), Error> {
        let mut violations = Vec::new();
        for container in pod.containers() {
            self.check_image(container.image(), || container.path().key("image"), &mut violations);
        }
        for (index, volume) in
            pod.spec_view().get("volumes").items().enumerate().filter(|(_, volume)| !volume.get("image").is_null())
        {
            let path = || Path::from("spec.volumes").index(index).join("image.reference");
            self.check_image(volume.get("image").get("reference").text(), path, &mut violations);
        }
        Error::violations(violations)
    }

    fn check_image(&self, written: &str, path: impl Fn() -> Path, violations: &mut Vec<Violation>) {
        let mut report =
            |check, fault: &str| violations.push(Violation::new(check, path(), format!("{} {fault}", quote(written))));
        let image = match Reference::parse(written) {
            Ok(image) => image,
            Err(error) => return report("reference", &error.to_string()),
        };
        if let Some(allow) = self.allow.as_ref().filter(|allow| !allow.iter().any(|pattern| pattern.matches(&image))) {
            let shown: Vec<_> = allow.iter().take(8).map(ToString::to_string).collect();
            let more = if allow.len() > shown.len() { ", ..." } else { "" };
            report("allow", &format!("is not allowed; use an image from [{}{more}]", shown.join(", ")));
        }
        if image.digest.is_none() {
            if self.require_digest {
                report("digest", "has no digest; add @sha256:...");
            }
            if self.forbid_latest && image.tag.is_none_or(|tag| tag == "latest") {
                report("latest", "follows the tag latest; name a version or a digest");
            }
        }
    }
}

#[async_trait]
impl Plugin for Images {
    fn name(&self) -> &'static str {
        "images"
    }

    fn hooks(&self) -> Hooks {
        Hooks::validate(&[Hook::CreatePod, Hook::UpdatePod])
    }

    fn checks(&self) -> Vec<&'static str> {
        vec!["reference", "allow", "digest", "latest"]
    }

    async fn pre_create_pod(&self, _: &mut Context<'_>, pod: &mut Pod, _: Option<&Pool>) -> Result<(), Error> {
        self.check(pod)
    }

    async fn pre_update_pod(&self, _: &mut Context<'_>, pod: &mut Pod, _: &Pod, _: Option<&Pool>) -> Result<(), Error> {
        self.check(pod)
    }
}
