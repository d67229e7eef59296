//! `pool-spec`: the checks that the SandboxPool CRD does not make.

mod pod;
mod template;
mod values;

use std::time::Duration;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::PersistentVolumeClaimTemplate;
use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) use self::values::invalid_values;
use crate::{
    framework::{Context, Error, Hook, Hooks, Plugin, Violation},
    json::{Json, Object, Path, quote},
    objects::{Kind, Pod, Pool, duration, is_dns_label, typed},
    workloads::scitix::rollout::{Rollout, Share},
};

/// The pool's name becomes a label value on its pods.
const MAX_NAME: usize = 63;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct PoolSpec {
    /// The most replicas that one SandboxPool may have.
    max_replicas: Option<u32>,
    /// The longest `defaultStartupTimeout`, such as 10m.
    #[schemars(with = "Option<String>")]
    max_startup_timeout: Option<Ceiling>,
    /// The longest `defaultIdleTimeout`, such as 2h.
    #[schemars(with = "Option<String>")]
    max_idle_timeout: Option<Ceiling>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Ceiling {
    duration: Duration,
    written: String,
}

impl TryFrom<String> for Ceiling {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        let duration = duration::parse(&written).map_err(|error| format!("{written:?} {error}"))?;
        Ok(Self { duration, written })
    }
}

impl PoolSpec {
    fn check(&self, pool: &Pool, old: Option<&Pool>) -> Result<(), Error> {
        let spec = pool.spec_view();
        let mut violations = Vec::new();
        let mut report = |check, path: Path, message: String| violations.push(Violation::new(check, path, message));
        let field = |name| Path::from("spec").key(name);

        // A pool above the ceiling may come down to it in steps.
        let rises = old.is_none_or(|old| pool.replicas() > old.replicas());
        if let Some(ceiling) = self.max_replicas.filter(|&ceiling| rises && pool.replicas() > ceiling) {
            report("replicas", field("replicas"), format!("must be at most {ceiling}, not {}", pool.replicas()));
        }
        if spec.get("replicas").is_null() {
            report("replicas", field("replicas"), "is required".into());
        }
        if let Some(length) = pool.name().map(str::len).filter(|&length| length > MAX_NAME) {
            report(
                "name",
                "metadata.name".into(),
                format!("must have at most {MAX_NAME} characters, not {length}: it becomes a label value"),
            );
        }
        let timeouts =
            [("defaultStartupTimeout", &self.max_startup_timeout), ("defaultIdleTimeout", &self.max_idle_timeout)];
        for (name, ceiling) in timeouts {
            let given = spec.get(name);
            // To the operator, an absent timeout is none at all.
            let timeout = if given.is_null() { Ok(Duration::ZERO) } else { duration::parse(given.text()) };
            match (timeout, ceiling) {
                (Err(error), _) => report("duration", field(name), format!("{} {error}", quote(given))),
                (Ok(timeout), Some(ceiling)) if timeout.is_zero() || timeout > ceiling.duration => {
                    report("timeout", field(name), format!("must be set, above zero and at most {}", ceiling.written));
                }
                (Ok(_), _) => {}
            }
        }
        if let Some(value) =
            Some(spec.get("maxUnavailable")).filter(|value| !value.is_null() && Share::from_json(*value).is_none())
        {
            report("max-unavailable", field("maxUnavailable"), format!("{} {}", quote(value), Share::RULE));
        }
        let policy = spec.get("podCreationImagePolicy");
        if !policy.is_null() && !matches!(policy.as_str(), Some("" | "IdleImage" | "PoolDefaultImage")) {
            report(
                "image-policy",
                field("podCreationImagePolicy"),
                format!("must be IdleImage or PoolDefaultImage, not {}", quote(policy)),
            );
        }
        if let Err((path, fault)) = Rollout::of(pool) {
            report("rollout", path, fault);
        }
        check_claims(spec.get("volumeClaimTemplates"), &mut violations);
        template::check(spec.get("template"), &mut violations);
        Error::violations(violations)
    }
}

fn check_claims(claims: Json<'_>, violations: &mut Vec<Violation>) {
    let mut names = std::collections::HashSet::new();
    for (index, claim) in claims.items().enumerate() {
        let at = Path::from("spec.volumeClaimTemplates").index(index);
        let name = claim.get("metadata").get("name").text();
        if let Err((path, fault)) = typed::check::<PersistentVolumeClaimTemplate>(claim) {
            violations.push(Violation::new("rollout", at.join(path), fault));
        } else if !is_dns_label(name) || !names.insert(name) {
            violations.push(Violation::new(
                "rollout",
                at.join("metadata.name"),
                "must be a DNS label that no other claim has: it names the volume",
            ));
        }
    }
}

#[async_trait]
impl Plugin for PoolSpec {
    fn name(&self) -> &'static str {
        "pool-spec"
    }

    fn hooks(&self) -> Hooks {
        Hooks::validate(&[Hook::CreatePool, Hook::UpdatePool]) | Hooks::planned_pods()
    }

    fn checks(&self) -> Vec<&'static str> {
        vec![
            "replicas",
            "name",
            "duration",
            "timeout",
            "max-unavailable",
            "image-policy",
            "rollout",
            "template",
            "resources",
        ]
    }

    async fn pre_create_pod(&self, cx: &mut Context<'_>, pod: &mut Pod, _: Option<&Pool>) -> Result<(), Error> {
        let class = match pod.runtime_class() {
            Some(name) => cx.handle().get(Kind::RUNTIME_CLASS, "", name).await?,
            None => None,
        };
        Error::violations(pod::check(pod, class.as_ref().map(Object::view)))
    }

    async fn pre_create_pool(&self, _: &mut Context<'_>, pool: &mut Pool) -> Result<(), Error> {
        self.check(pool, None)
    }

    async fn pre_update_pool(&self, _: &mut Context<'_>, pool: &mut Pool, old: &Pool) -> Result<(), Error> {
        self.check(pool, Some(old))
    }
}
