//! Finds a cluster, as kubectl does.

use std::path::PathBuf;

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use super::{error::describe, proxy};

#[derive(Debug)]
pub(crate) enum Source {
    /// The pod's ServiceAccount.
    InCluster,
    /// This file, or with none, whatever kubectl would use.
    Kubeconfig { file: Option<PathBuf>, context: Option<String> },
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectError {
    #[error("--in-cluster works only in a pod with a service account token: {0}")]
    InCluster(String),
    #[error("cannot use the kubeconfig: {0}")]
    Kubeconfig(String),
    #[error("cannot make a client for the cluster: {0}")]
    Client(String),
}

impl Source {
    pub async fn config(&self) -> Result<Config, ConnectError> {
        let Self::Kubeconfig { file, context } = self else {
            return Config::incluster().map_err(|error| ConnectError::InCluster(describe(&error)));
        };
        let failed = |error| ConnectError::Kubeconfig(describe(&error));
        let kubeconfig = match file.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
            Ok(kubeconfig) => kubeconfig,
            Err(error) if file.is_none() && context.is_none() => return Config::incluster().map_err(|_| failed(error)),
            Err(error) => return Err(failed(error)),
        };
        from_kubeconfig(kubeconfig, context.clone()).await.map_err(failed)
    }
}

pub(super) async fn from_kubeconfig(
    kubeconfig: Kubeconfig,
    context: Option<String>,
) -> Result<Config, KubeconfigError> {
    let has_own_proxy = own_proxy(&kubeconfig, context.as_deref()).is_some();
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &options).await?;
    if !has_own_proxy && proxy::is_bypassed(&config.cluster_url) {
        config.proxy_url = None;
    }
    Ok(config)
}

fn own_proxy<'a>(kubeconfig: &'a Kubeconfig, context: Option<&str>) -> Option<&'a str> {
    let name = context.or(kubeconfig.current_context.as_deref())?;
    let context = kubeconfig.contexts.iter().find(|context| context.name == name)?.context.as_ref()?;
    let cluster = kubeconfig.clusters.iter().find(|cluster| cluster.name == context.cluster)?.cluster.as_ref()?;
    cluster.proxy_url.as_deref().filter(|url| !url.is_empty())
}
