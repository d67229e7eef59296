//! The config that a cluster's poolgate runs with, for the commands that judge as it would.

use std::path::Path;

use anyhow::{Result, anyhow};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};

use crate::{
    cluster,
    cluster::NAME,
    config,
    config::Config,
    framework::{Handle, Registry},
};

/// Where the config of a command has come from.
pub(super) enum Source {
    Flag,
    /// With its namespace and name.
    ConfigMap(String),
    /// The chart makes a ConfigMap only for a config of the user's own.
    NoConfigMap(String),
    /// Why the server's cannot be used. The built-in one stands in, and only the server knows its verdicts.
    Unknown(String),
}

/// `home` is poolgate's own namespace.
pub(super) async fn read(client: &Client, home: &str, registry: &Registry) -> Result<(Config, Source)> {
    let name = format!("ConfigMap {home}/{NAME}");
    let source = match Api::<ConfigMap>::namespaced(client.clone(), home).get_opt(NAME).await {
        Ok(Some(map)) => {
            let text = map.data.unwrap_or_default().remove(config::KEY).unwrap_or_default();
            let config = Config::parse(Some(Path::new(&name)), text.as_bytes());
            // The server may be a binary with plugins of its own.
            match config.and_then(|config| config.build(registry, &Handle::default()).map(|_| config)) {
                Ok(config) => return Ok((config, Source::ConfigMap(name))),
                Err(error) => Source::Unknown(error.to_string()),
            }
        }
        Ok(None) => Source::NoConfigMap(name),
        Err(error) if cluster::code(&error) == Some(403) => Source::Unknown(format!("you may not read the {name}")),
        Err(error) => return Err(anyhow!("cannot read the {name}: {}", cluster::describe(&error))),
    };
    Ok((Config::load(None)?, source))
}

impl Source {
    /// Nothing for what the user has said already.
    pub fn describe(&self) -> Option<String> {
        Some(match self {
            Self::Flag => return None,
            Self::ConfigMap(name) => format!("using the config in the {name}"),
            Self::NoConfigMap(name) => format!("using the built-in config, since there is no {name}"),
            Self::Unknown(why) => format!("asking the server with dry runs, since its config is not known: {why}"),
        })
    }
}
