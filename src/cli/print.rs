//! `poolgate print`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use kube::CustomResourceExt;
use serde_json::json;

use super::{
    exit::SUCCESS,
    flags,
    flags::Registration,
    output::{emit, emit_json, emit_yaml},
};
use crate::{
    cluster::NAME,
    config,
    config::Config,
    controllers::webhooks::entries::{Address, Trust},
    crds,
    framework::{Handle, Registry},
    manifest::to_yaml,
    pki::Directory,
    quota::{NamespaceTerms, SandboxQuota, view_crd},
    registration::PHASES,
    workloads::CATALOGUE,
};

#[derive(clap::Subcommand)]
pub(super) enum What {
    /// The CRDs of poolgate's own kinds. The SandboxPool CRD is not among them
    Crds,
    /// The two webhook configurations of a plugin chain, without secret paths, by default for the Service poolgate
    Webhooks {
        /// The plugin chain [default: the built-in one]
        #[arg(long, value_name = "FILE", env = "POOLGATE_CONFIG")]
        config: Option<PathBuf>,
        /// poolgate's own namespace
        #[arg(short, long, value_name = "NS", env = "POOLGATE_NAMESPACE", default_value = flags::HOME, value_parser = flags::namespace)]
        namespace: String,
        /// Take caBundle from the certificates in this folder [default: no caBundle]
        #[arg(long, value_name = "DIR", env = "POOLGATE_CERT_DIR")]
        cert_dir: Option<PathBuf>,
        #[command(flatten)]
        registration: Registration,
    },
    /// A config, checked, with its modes and failure policy written out
    Config {
        /// The plugin chain [default: the built-in one]
        #[arg(long, value_name = "FILE", env = "POOLGATE_CONFIG")]
        config: Option<PathBuf>,
    },
    /// A JSON Schema of the config, with each built-in plugin's arguments
    Schema,
    /// The built-in kinds of workload, with the catalogue in the config's own format
    Workloads,
}

impl What {
    pub fn run(self, registry: &Registry) -> Result<u8> {
        match self {
            Self::Crds => {
                emit_yaml([SandboxQuota::crd(), view_crd()].into_iter().chain(crds::jsonnet()).map(|crd| json!(crd)))?
            }
            Self::Config { config } => {
                let config = Config::load(config.as_deref())?;
                emit(&to_yaml(&config.effective(&config.build(registry, &Handle::default())?)))?;
            }
            Self::Schema => emit_json(&config::schema(registry))?,
            Self::Workloads => emit(CATALOGUE)?,
            Self::Webhooks { config, namespace, cert_dir, registration } => {
                let manager = Config::load(config.as_deref())?.build(registry, &Handle::default())?;
                let ca = cert_dir
                    .map(|folder| Directory(folder).read())
                    .transpose()
                    .context("--cert-dir")?
                    .map(|(_, ca)| ca);
                let target = registration.target(&namespace, Some(Address::Service { name: NAME.into(), port: 443 }));
                let trust = Trust { ca: ca.as_deref(), ..Trust::default() };
                emit_yaml(target.iter().flat_map(|target| {
                    PHASES.map(|phase| target.configuration(phase, &manager, &NamespaceTerms::default(), &trust))
                }))?;
            }
        }
        Ok(SUCCESS)
    }
}
