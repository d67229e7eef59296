//! A whole poolgate server with one more plugin. Try:
//!
//!     cargo run --example custom_plugin -- check --config examples/custom_plugin.yaml examples/pools/agents.yaml

use poolgate::{Context, Error, Hook, Hooks, Path, Plugin, Pod, Pool, Registry, Violation, async_trait};

/// Every pod must say who pays for it.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct RequireLabel {
    label: String,
}

#[async_trait]
impl Plugin for RequireLabel {
    fn name(&self) -> &'static str {
        "require-label"
    }

    fn hooks(&self) -> Hooks {
        Hooks::validate(&[Hook::CreatePod, Hook::UpdatePod])
    }

    fn checks(&self) -> Vec<&'static str> {
        vec!["label"]
    }

    async fn pre_create_pod(&self, _: &mut Context<'_>, pod: &mut Pod, _: Option<&Pool>) -> Result<(), Error> {
        let path = Path::from("metadata.labels").key(self.label.clone());
        Error::violations(pod.label(&self.label).is_none().then(|| Violation::new("label", path, "is required")))
    }

    async fn pre_update_pod(
        &self,
        cx: &mut Context<'_>,
        pod: &mut Pod,
        _: &Pod,
        pool: Option<&Pool>,
    ) -> Result<(), Error> {
        self.pre_create_pod(cx, pod, pool).await
    }
}

fn main() -> Result<std::process::ExitCode, poolgate::RegistryError> {
    let mut registry = Registry::builtin();
    registry.register("require-label", |_, args| args.parse::<RequireLabel>())?;
    Ok(poolgate::run(registry))
}
