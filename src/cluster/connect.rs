//! Finds a cluster, and makes a client for it.

use std::{path::PathBuf, time::Duration};

use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use rustls::crypto::CryptoProvider;

use super::{describe, pinned};
use crate::pki;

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
        let options = KubeConfigOptions { context: context.clone(), ..KubeConfigOptions::default() };
        Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(failed)
    }
}

/// The client's connections belong to the runtime that this is called on.
pub(crate) fn client(mut config: Config) -> Result<Client, ConnectError> {
    // kube takes the process-wide provider. If an embedder has installed one, that one stays.
    let _ = CryptoProvider::clone(&pki::provider()).install_default();
    config.connect_timeout = Some(Duration::from_secs(5));
    // Every caller has a deadline or a back-off of its own.
    config.default_retry = false;
    let client = match pinned::certificate(&config) {
        Some(certificate) => pinned::client(&config, certificate),
        None => Client::try_from(config),
    };
    client.map_err(|error| ConnectError::Client(describe(&error)))
}
