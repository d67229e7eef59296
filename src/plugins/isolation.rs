//! `isolation`: a sandboxed runtime class, and no service account token.

mod token;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use self::token::TokenRule;
use crate::{
    framework::{Args, BuildError, Context, Error, Hook, Hooks, Phase, Plugin, Violation},
    json::{Path, quote},
    objects::{Pod, Pool, is_dns_name},
    workloads,
};

const RUNTIME_CLASS: &str = "runtime-class";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Isolation {
    /// The first is the default. Empty allows any.
    runtime_classes: Vec<String>,
    /// Whether all pods may have a ServiceAccount token.
    service_account_token: bool,
    /// Whether a pod that is no sandbox may project tokens, and keeps its own if it names a ServiceAccount or asks for it.
    apps_keep_token: bool,
    /// Any pod may project a token for one of these audiences.
    audiences: Vec<String>,
}

impl Isolation {
    pub fn new(args: &Args) -> Result<Self, BuildError> {
        let isolation: Self = args.parse()?;
        if let Some(index) = isolation.runtime_classes.iter().position(|class| !is_dns_name(class)) {
            return Err(BuildError::new(
                Path::from("runtimeClasses").index(index),
                "is not the name of a RuntimeClass",
            ));
        }
        if let Some(index) = isolation.audiences.iter().position(String::is_empty) {
            let fault = "must not be empty, which would allow a token for the API server";
            return Err(BuildError::new(Path::from("audiences").index(index), fault));
        }
        Ok(isolation)
    }

    /// `versions` are the pod, and on an update the old one too.
    fn token_rule(&self, versions: &[&Pod]) -> TokenRule<'_> {
        if self.service_account_token {
            TokenRule::Allowed
        } else if self.apps_keep_token && !versions.iter().any(|pod| workloads::is_sandbox(pod)) {
            TokenRule::OnRequest
        } else {
            TokenRule::Forbidden { audiences: &self.audiences }
        }
    }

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

#[async_trait]
impl Plugin for Isolation {
    fn name(&self) -> &'static str {
        "isolation"
    }

    fn hooks(&self) -> Hooks {
        Hooks::mutate(&[Hook::CreatePod]) | Hooks::validate(&[Hook::CreatePod, Hook::UpdatePod])
    }

    fn checks(&self) -> Vec<&'static str> {
        vec![RUNTIME_CLASS, token::CHECK]
    }

    async fn pre_create_pod(&self, cx: &mut Context<'_>, pod: &mut Pod, _: Option<&Pool>) -> Result<(), Error> {
        let rule = self.token_rule(&[pod]);
        let mut violations = Vec::new();
        if cx.phase() == Phase::Validate {
            violations.extend(self.foreign_class(pod));
            violations.extend(rule.check_creation(pod));
        } else if let Some(warning) = rule.warning(pod, cx.namespace()) {
            cx.warn(warning);
        }
        if let (None, Some(default)) = (pod.runtime_class(), self.runtime_classes.first()) {
            pod.set("spec.runtimeClassName", default.as_str());
        }
        rule.apply(pod);
        Error::violations(violations)
    }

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
        violations.extend(self.token_rule(&[pod, old]).check_update(pod, old));
        Error::violations(violations)
    }
}
