//! poolgate with one more plugin, which does what a pod's annotations or its own arguments tell it to.

use std::{path::Path, process::ExitCode, time::Duration};

use poolgate::{Context, Error, Handle, Hook, Hooks, Kind, Plugin, Pod, Pool, Registry, async_trait};
use serde::Deserialize;

const ALPHA: Kind = Kind::new("example.com/v1alpha1", "Widget", "widgets");
const BETA: Kind = Kind::new("example.com/v1beta1", "Widget", "widgets");

#[derive(Default, Deserialize)]
#[serde(default)]
struct Puppet {
    /// Never answer, for any pod.
    hang: bool,
    /// Take this many milliseconds.
    wait: u64,
    /// Watch one version of Widgets. It is the other that is read.
    watch: bool,
    refuse_updates: bool,
}

#[async_trait]
impl Plugin for Puppet {
    fn name(&self) -> &'static str {
        "puppet"
    }

    fn hooks(&self) -> Hooks {
        let updates = if self.refuse_updates { &[Hook::UpdatePod, Hook::UpdatePool][..] } else { &[] };
        Hooks::mutate(&[Hook::CreatePod]) | Hooks::validate(updates).for_any_workload()
    }

    async fn pre_update_pod(&self, _: &mut Context<'_>, _: &mut Pod, _: &Pod, _: Option<&Pool>) -> Result<(), Error> {
        Err(Error::invalid_spec("told to refuse updates"))
    }

    async fn pre_update_pool(&self, _: &mut Context<'_>, _: &mut Pool, _: &Pool) -> Result<(), Error> {
        Err(Error::invalid_spec("told to refuse updates"))
    }

    async fn pre_create_pod(&self, cx: &mut Context<'_>, pod: &mut Pod, _: Option<&Pool>) -> Result<(), Error> {
        tracing::info!("the puppet was called");
        if self.hang || pod.annotation("hang").is_some() {
            tracing::info!("the puppet hangs");
            std::future::pending::<()>().await;
        }
        tokio::time::sleep(Duration::from_millis(self.wait)).await;
        if pod.annotation("fail-while").is_some_and(|file| Path::new(file).exists()) {
            return Err(Error::internal("told to fail"));
        }
        while pod.annotation("block-while").is_some_and(|file| Path::new(file).exists()) {
            tracing::info!("the puppet is blocking its thread");
            std::thread::sleep(Duration::from_millis(100));
        }
        if let Some(name) = pod.annotation("widget") {
            let widget = cx.handle().get(BETA, cx.namespace(), name).await?;
            cx.warn(format!("got {}", widget.map(|widget| widget.json()["apiVersion"].clone()).unwrap_or_default()));
        }
        Ok(())
    }

    async fn start(&self, handle: &Handle) -> Result<(), Error> {
        if self.watch {
            handle.watch(ALPHA);
        }
        Ok(())
    }
}

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let mut registry = Registry::builtin();
    registry.register("puppet", |_, args| args.parse::<Puppet>())?;
    Ok(poolgate::run(registry))
}
