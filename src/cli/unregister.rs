//! `poolgate unregister`: the emergency shutoff, for when poolgate blocks a cluster.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use kube::{Client, api::DeleteParams};

use super::{
    exit::SUCCESS,
    flags,
    flags::Connection,
    output::{emit, note},
};
use crate::{
    cluster,
    cluster::{NAME, lease},
    registration::{PHASES, kind},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Lift the pause, so that the leader registers again
    #[arg(long)]
    undo: bool,
    /// poolgate's own namespace, where its Lease is
    #[arg(short, long, value_name = "NS", env = "POOLGATE_NAMESPACE", default_value = flags::HOME, value_parser = flags::namespace)]
    namespace: String,
    #[command(flatten)]
    connection: Connection,
}

impl Args {
    pub async fn run(self) -> Result<u8> {
        let client = self.connection.client().await?;
        let namespace = &self.namespace;
        let paused = lease::set_paused(&client, namespace, !self.undo).await.map_err(|error| cluster::describe(&error));
        match (self.undo, paused) {
            (true, Ok(true)) => return emit("resumed: the leader registers again within seconds\n").map(|()| SUCCESS),
            (true, Ok(false)) => {
                bail!("there is no Lease {NAME} in {namespace}; name poolgate's namespace with --namespace")
            }
            (true, Err(error)) => bail!("cannot write the Lease in {namespace}: {error}"),
            (false, Ok(true)) => emit(&format!("paused the reconciler, on the Lease {namespace}/{NAME}\n"))?,
            (false, Ok(false)) => {
                note(&format!("warning: there was no Lease {NAME} in {namespace}; is that poolgate's namespace?"))
            }
            // In an emergency the removal matters more than the pause.
            (false, Err(error)) => note(&format!("warning: cannot pause the reconciler: {error}")),
        }

        // A write that began before the pause may land after the first removal.
        remove(&client).await?;
        for _ in 0..3 {
            tokio::time::sleep(Duration::from_millis(700)).await;
            if !remove(&client).await? {
                emit(
                    "both webhook configurations are gone, and nothing is being judged. To resume: poolgate unregister --undo\n",
                )?;
                return Ok(SUCCESS);
            }
        }
        bail!(
            "the webhook configurations keep coming back; name the namespace of the running replicas with --namespace"
        )
    }
}

/// Returns whether there was anything to remove.
async fn remove(client: &Client) -> Result<bool> {
    let mut found = false;
    for kind in PHASES.map(kind) {
        let api = cluster::api(client, &kind.resource(), "");
        let deleted = cluster::found(cluster::delete(client, &api, NAME, &DeleteParams::default()).await);
        found |= deleted.map_err(|error| anyhow!("cannot remove the {kind}: {}", cluster::describe(&error)))?.is_some();
    }
    Ok(found)
}
