//! What `probe`, `scan` and `usage` look at: files, a cluster, or a whole fleet.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::future::join_all;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{Api, Client, api::PostParams};
use tokio::time::timeout;

use super::{
    controllers::Extensions,
    exit::complain,
    flags::{Connection, Policy},
    output,
    output::safe,
    server_config,
    server_config::Source,
};
use crate::{
    app::{chain, offline},
    cluster,
    cluster::{
        Live,
        fleet::{Fleet, Health, Secrets},
    },
    config::Config,
    engine::Manager,
    framework::{Handle, Registry},
    objects::Kind,
    quota,
    quota::PodClaim,
    store::{Cache, Reach},
};

/// The flags that say where to look, and what to judge by.
#[derive(clap::Args)]
pub(super) struct TargetArgs {
    #[command(flatten)]
    pub policy: Policy,
    #[command(flatten)]
    connection: Connection,
    /// Look in every member of the fleet
    #[arg(long)]
    all_clusters: bool,
}

/// A chain over a cluster as it is now, or over files.
pub(super) struct Target {
    /// The cluster's name in the fleet, under `--all-clusters`.
    pub cluster: Option<String>,
    pub manager: Manager,
    pub client: Option<Client>,
    /// That of `-n`, or else of the kubeconfig.
    pub namespace: String,
    /// poolgate's own namespace.
    home: String,
    config_source: Source,
}

/// A line about each member of the fleet that could not be read. The rest are judged all the same.
#[derive(Default, serde::Serialize)]
pub(super) struct Failures(Vec<String>);

impl TargetArgs {
    /// The files if there are any, and otherwise the cluster. The rest of its fleet comes after it.
    pub async fn open(&self, registry: &Registry, extensions: &Extensions) -> Result<(Vec<Target>, Failures)> {
        let policy = &self.policy;
        let mut failures = Failures::default();
        let given = policy.config.as_deref().map(|file| Config::load(Some(file))).transpose()?;
        if !policy.objects.is_empty() {
            let config = given.map_or_else(|| Config::load(None), Ok)?;
            self.connection.refuse_beside("--objects")?;
            ensure!(!self.all_clusters, "--all-clusters needs a cluster, so it cannot go with --objects");
            let namespace = policy.namespace.clone().unwrap_or("default".into());
            let handle = offline::handle(&offline::read(&policy.objects)?, &namespace)?;
            let manager = chain::start(&config, registry, &handle).await?;
            return Ok((
                vec![Target {
                    cluster: None,
                    manager,
                    client: None,
                    namespace,
                    home: policy.poolgate_namespace.clone(),
                    config_source: Source::Flag,
                }],
                failures,
            ));
        }
        let client = self.connection.client().await.context("no --objects were given, so a cluster is needed")?;
        let mut targets = vec![Target::of_cluster(client.clone(), policy, given.as_ref(), registry).await?];
        if self.all_clusters {
            targets[0].cluster = Some(Fleet::LOCAL.into());
            let fleet = self.fleet(client, extensions).await?;
            let mut members = fleet.members();
            members.remove(Fleet::LOCAL);
            let opening = members
                .iter()
                .map(|(name, health)| Target::of_member(&fleet, name, health, policy, given.as_ref(), registry));
            for (name, opened) in members.keys().zip(join_all(opening).await) {
                targets.extend(failures.note(Some(name), opened)?);
            }
        }
        for target in &targets {
            target.config_source.describe().inspect(|source| output::note(&safe(&(target.prefix() + source))));
        }
        Ok((targets, failures))
    }

    async fn fleet(&self, client: Client, extensions: &Extensions) -> Result<Fleet> {
        if let Some(source) = extensions.member_source.clone() {
            return Ok(Fleet::start(client, source).await);
        }
        let members = Secrets::new(client.clone(), &self.policy.poolgate_namespace).once().await;
        let members =
            members.map_err(|error| anyhow!("cannot list the fleet's Secrets: {}", cluster::describe(&error)))?;
        Ok(Fleet::start(client, members).await)
    }
}

impl Failures {
    /// Passes an error on, unless it is that of another member than the local cluster.
    pub fn note<T>(&mut self, cluster: Option<&str>, result: Result<T>) -> Result<Option<T>> {
        match (result, cluster.filter(|name| *name != Fleet::LOCAL)) {
            (Err(error), Some(name)) => {
                complain(self.0.push_mut(format!("cluster {name}: {error:#}")));
                Ok(None)
            }
            (result, _) => result.map(Some),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Target {
    /// With no config `given`, that of the cluster's own poolgate is used.
    async fn of_cluster(client: Client, policy: &Policy, given: Option<&Config>, registry: &Registry) -> Result<Self> {
        let own;
        let (config, config_source) = match given {
            Some(config) => (config, Source::Flag),
            None => {
                own = server_config::read(&client, &policy.poolgate_namespace, registry).await?;
                (&own.0, own.1)
            }
        };
        let handle = Handle::new(Arc::new(Cache::default()), Some(Box::new(Live::new(client.clone()))));
        let manager = chain::start(config, registry, &handle).await?;
        let namespace = policy.namespace.clone().unwrap_or(client.default_namespace().into());
        cluster::load(&client, handle.cache(), &namespace).await.map_err(anyhow::Error::msg)?;
        if handle.cache().reach(Kind::QUOTA) == Reach::Nothing {
            quota::load_views(&client, handle.cache(), &namespace).await.map_err(anyhow::Error::msg)?;
        }
        Ok(Self {
            cluster: None,
            manager,
            client: Some(client),
            namespace,
            home: policy.poolgate_namespace.clone(),
            config_source,
        })
    }

    async fn of_member(
        fleet: &Fleet,
        name: &str,
        health: &Health,
        policy: &Policy,
        given: Option<&Config>,
        registry: &Registry,
    ) -> Result<Self> {
        if let Health::Refused(why) = health {
            bail!("its kubeconfig is refused: {why}");
        }
        let client = fleet.client(name).context("it has left the fleet")?;
        timeout(Duration::from_secs(5), client.list_core_api_versions())
            .await
            .context("it does not answer")?
            .map_err(|error| anyhow!(cluster::describe(&error)))?;
        Ok(Self { cluster: Some(name.into()), ..Self::of_cluster(client, policy, given, registry).await? })
    }

    /// The client to ask for verdicts, if the chain here may not be the server's.
    pub fn server(&self) -> Option<&Client> {
        self.client.as_ref().filter(|_| matches!(self.config_source, Source::Unknown(_)))
    }

    /// Reads all that the quotas count, as files already have been. Returns a line for each kind that is missing.
    pub async fn count_quotas(&self) -> Result<Vec<String>> {
        let cache = self.manager.handle().cache();
        let Some(client) = self.client.as_ref().filter(|_| cache.len(Kind::QUOTA) > 0) else { return Ok(Vec::new()) };
        let mut unread = quota::load_inventory(client, &self.manager, &self.namespace, &self.home)
            .await
            .map_err(anyhow::Error::msg)?;
        unread
            .extend([Kind::POD].into_iter().chain(PodClaim::KINDS).filter(|kind| cache.reach(*kind) == Reach::Nothing));
        let names: Vec<_> = unread.iter().map(|kind| kind.plural).collect();
        let line = format!("{}you may not list {}, so those are not counted", self.prefix(), names.join(", "));
        Ok(Vec::from_iter((!names.is_empty()).then_some(line)))
    }

    /// The user whom the cluster takes us for, if there is a cluster.
    pub async fn username(&self) -> Result<Option<String>> {
        let Some(client) = &self.client else { return Ok(None) };
        let review = Api::all(client.clone()).create(&PostParams::default(), &SelfSubjectReview::default()).await;
        let review: SelfSubjectReview =
            review.map_err(|error| anyhow!("cannot tell who you are: {}", cluster::describe(&error)))?;
        Ok(review.status.and_then(|status| status.user_info?.username))
    }

    /// What goes before a line about this cluster.
    pub fn prefix(&self) -> String {
        self.cluster.as_ref().map(|name| format!("cluster {name}: ")).unwrap_or_default()
    }

    /// Fails if what its limits depend on has been read only for another namespace.
    pub fn require_reach(&self, namespace: &str) -> Result<()> {
        let cache = self.manager.handle().cache();
        let kinds = [Kind::QUOTA, Kind::RESOURCE_QUOTA, Kind::LIMIT_RANGE, Kind::POD];
        let is_partial = kinds.into_iter().any(|kind| cache.reach(kind) != Reach::Cluster);
        ensure!(
            !is_partial || namespace == self.namespace,
            "you may read only some namespaces, so name this one: -n {}",
            safe(namespace)
        );
        Ok(())
    }

    /// A line for each kind that a verdict may depend on, and that is missing.
    pub fn unread(&self) -> Vec<String> {
        let cache = self.manager.handle().cache();
        let kinds = [Kind::QUOTA, Kind::RESOURCE_QUOTA, Kind::LIMIT_RANGE, Kind::RUNTIME_CLASS];
        let unread = kinds.into_iter().filter(|kind| cache.reach(*kind) == Reach::Nothing);
        unread
            .map(|kind| format!("{}you may not list {}, so nothing is judged by them", self.prefix(), kind.plural))
            .collect()
    }
}
