//! What `probe` and `scan` look at: files, a cluster, or a whole fleet.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use futures::future::join_all;
use kube::Client;
use tokio::time::timeout;

use super::{
    Extensions,
    flags::{Connection, Policy},
};
use crate::{
    app::offline,
    cluster::{
        self, Live,
        fleet::{Fleet, Health, Secrets},
    },
    config::Config,
    framework::{Cache, Handle, Manager, Registry},
};

/// A chain over a cluster as it is now, or over files.
pub(super) struct Scene {
    /// The cluster's name in the fleet, under `--all-clusters`.
    pub cluster: Option<String>,
    pub manager: Manager,
    pub client: Option<Client>,
}

impl Scene {
    /// Files if there are any, and otherwise the cluster.
    pub async fn open(policy: &Policy, connection: &Connection, registry: &Registry) -> Result<Self> {
        let config = Config::load(policy.config.as_deref())?;
        if policy.objects.is_empty() {
            let client = connection.client().await.context("no --objects were given, so a cluster is needed")?;
            return Self::of_cluster(client, &config, registry).await;
        }
        if connection.kubeconfig.is_some() || connection.context.is_some() {
            bail!("--objects stands in for a cluster, so it cannot go with --kubeconfig or --context");
        }
        let handle =
            offline::handle(&offline::read(&policy.objects)?, policy.namespace.as_deref().unwrap_or("default"))?;
        Ok(Self { cluster: None, manager: offline::manager(&config, registry, &handle).await?, client: None })
    }

    async fn of_cluster(client: Client, config: &Config, registry: &Registry) -> Result<Self> {
        let handle = Handle::new(Arc::new(Cache::default()), Some(Box::new(Live::new(client.clone()))));
        let manager = offline::manager(config, registry, &handle).await?;
        cluster::load(&client, handle.cache()).await.map_err(anyhow::Error::msg)?;
        Ok(Self { cluster: None, manager, client: Some(client) })
    }

    /// The other members of this cluster's fleet, and a line about each that could not be read.
    pub async fn others(
        &mut self,
        policy: &Policy,
        registry: &Registry,
        extensions: &Extensions,
    ) -> Result<(Vec<Self>, Vec<String>)> {
        let client = self.client.clone().context("--all-clusters needs a cluster, so it cannot go with --objects")?;
        let fleet = match extensions.member_source.clone() {
            Some(source) => Fleet::start(client, source).await,
            None => {
                let members = Secrets::new(client.clone(), &policy.poolgate_namespace).once().await;
                Fleet::start(
                    client,
                    members
                        .map_err(|error| anyhow!("cannot list the fleet's Secrets: {}", cluster::describe(&error)))?,
                )
                .await
            }
        };
        self.cluster = Some(Fleet::LOCAL.into());
        let config = Config::load(policy.config.as_deref())?;
        let open = async |name: &str, health: Health| {
            if let Health::Refused(why) = health {
                bail!("its kubeconfig is refused: {why}");
            }
            let client = fleet.client(name).context("it has left the fleet")?;
            timeout(Duration::from_secs(5), client.list_core_api_versions())
                .await
                .context("it does not answer")?
                .map_err(|error| anyhow!(cluster::describe(&error)))?;
            Ok(Self { cluster: Some(name.into()), ..Self::of_cluster(client, &config, registry).await? })
        };
        let mut members = fleet.members();
        members.remove(Fleet::LOCAL);
        let (mut scenes, mut failures) = (Vec::new(), Vec::new());
        for (name, result) in
            members.keys().zip(join_all(members.iter().map(|(name, health)| open(name, health.clone()))).await)
        {
            match result {
                Ok(scene) => scenes.push(scene),
                Err(error) => failures.push(format!("cluster {name}: {error:#}")),
            }
        }
        Ok((scenes, failures))
    }

    /// What goes before a line about this cluster.
    pub fn prefix(&self) -> String {
        self.cluster.as_ref().map(|name| format!("cluster {name}: ")).unwrap_or_default()
    }

    /// The flag, or else the kubeconfig's namespace.
    pub fn namespace<'a>(&'a self, policy: &'a Policy) -> &'a str {
        policy.namespace.as_deref().or(self.client.as_ref().map(Client::default_namespace)).unwrap_or("default")
    }
}
