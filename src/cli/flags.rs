//! Flags and value parsers that several commands share.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use hyper::Uri;
use kube::Client;

use crate::{
    cluster,
    cluster::Source,
    controllers::webhooks::entries::{Address, Target},
    objects::{duration, is_dns_label},
    replay,
    review::User,
};

pub(super) const HOME: &str = "poolgate-system";

/// What a command judges by.
#[derive(clap::Args)]
pub(super) struct Policy {
    /// The plugin chain. Without it, a cluster is judged by its own poolgate's [default: the built-in one]
    #[arg(long, value_name = "FILE", env = "POOLGATE_CONFIG")]
    pub config: Option<PathBuf>,
    /// Files or folders of YAML that stand in for a cluster; repeatable
    #[arg(long, value_name = "PATH")]
    pub objects: Vec<PathBuf>,
    /// The namespace of objects that name none
    #[arg(short, long, value_name = "NS", value_parser = namespace)]
    pub namespace: Option<String>,
    /// poolgate's own namespace, home of the lib/ libraries
    #[arg(long, value_name = "NS", default_value = HOME, env = "POOLGATE_NAMESPACE", value_parser = namespace)]
    pub poolgate_namespace: String,
}

/// Who is taken to send the objects.
#[derive(clap::Args)]
pub(super) struct Requester {
    /// The user whom exemptions and admissions see. It gives no right in a cluster
    #[arg(long = "as", value_name = "USER")]
    user: Option<String>,
    /// A group of that user; repeatable
    #[arg(long = "as-group", value_name = "GROUP")]
    groups: Vec<String>,
}

impl Requester {
    pub fn is_given(&self) -> bool {
        self.user.is_some() || !self.groups.is_empty()
    }

    pub fn user(&self) -> User {
        replay::requester(self.user.as_deref(), &self.groups)
    }
}

/// Finds a cluster as kubectl does.
#[derive(clap::Args)]
pub(super) struct Connection {
    /// The kubeconfig [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context to use [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Connection {
    pub async fn config(&self) -> Result<kube::Config> {
        Ok(Source::Kubeconfig { file: self.kubeconfig.clone(), context: self.context.clone() }.config().await?)
    }

    /// For when `flag` was given, which takes the cluster's place.
    pub fn refuse_beside(&self, flag: &str) -> Result<()> {
        let is_unused = self.kubeconfig.is_none() && self.context.is_none();
        ensure!(is_unused, "{flag} stands in for a cluster, so it cannot go with --kubeconfig or --context");
        Ok(())
    }

    pub async fn client(&self) -> Result<Client> {
        Ok(cluster::client(self.config().await?)?)
    }
}

/// Where the API server finds poolgate.
#[derive(clap::Args)]
#[command(next_help_heading = "Registration")]
pub(super) struct Registration {
    /// Register at this base URL, and keep the webhook configurations in sync
    #[arg(long, value_name = "URL", env = "POOLGATE_WEBHOOK_URL", value_parser = url, conflicts_with = "webhook_service")]
    webhook_url: Option<Address>,
    /// Register at this Service in poolgate's namespace instead [default port: 443]
    #[arg(long, value_name = "NAME[:PORT]", env = "POOLGATE_WEBHOOK_SERVICE", value_parser = service)]
    webhook_service: Option<Address>,
    /// Leave caBundle to cert-manager, which injects it from this Certificate
    #[arg(long, value_name = "NS/NAME", env = "POOLGATE_WEBHOOK_CA_FROM")]
    pub webhook_ca_from: Option<String>,
}

impl Registration {
    pub fn target(&self, home: &str, fallback: Option<Address>) -> Option<Target> {
        let address = self.webhook_url.clone().or(self.webhook_service.clone()).or(fallback)?;
        Some(Target { address, home: home.to_owned(), ca_from: self.webhook_ca_from.clone() })
    }
}

fn url(text: &str) -> Result<Address, String> {
    let uri: Uri = text.parse().map_err(|error| format!("{error}"))?;
    let host = match (uri.scheme_str(), uri.host()) {
        (Some("https"), Some(host)) if !text.contains(['?', '#', '@']) => host,
        _ => return Err("must be https://HOST[:PORT][/PATH], with no user, query or fragment".into()),
    };
    Ok(Address::Url { base: text.trim_end_matches('/').to_owned(), host: host.trim_matches(['[', ']']).to_owned() })
}

fn service(text: &str) -> Result<Address, String> {
    let (name, port) = text.split_once(':').unwrap_or((text, "443"));
    let port = port.parse().ok().filter(|&port| port != 0 && is_dns_label(name));
    Ok(Address::Service {
        name: name.to_owned(),
        port: port.ok_or("must be a Service's name, with an optional :PORT")?,
    })
}

pub(super) fn namespace(text: &str) -> Result<String, String> {
    is_dns_label(text)
        .then(|| text.to_owned())
        .ok_or_else(|| "must be up to 63 lower-case letters, digits and inner hyphens".into())
}

/// A Go duration of at least `MILLIS`.
pub(super) fn at_least<const MILLIS: u64>(text: &str) -> Result<Duration, String> {
    let value = duration::parse(text).map_err(|error| format!("it {error}"))?;
    let least = Duration::from_millis(MILLIS);
    if value < least { Err(format!("must be at least {least:?}")) } else { Ok(value) }
}
