//! `poolgate serve`: its flags, and the rules for which go together.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use clap::builder::BoolishValueParser;
use tracing::level_filters::LevelFilter;

use super::{
    controllers::{Controllers, Extensions},
    exit::{SUCCESS, UNUSABLE},
    flags,
    flags::{Registration, at_least},
};
use crate::{
    app,
    app::{Leadership, Settings, logging, logging::Format},
    cluster::Source,
    framework::Registry,
};

const JSONNET_WORKERS: u16 = 4;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The address for HTTPS. The unspecified IPv6 address takes IPv4 too
    #[arg(long, value_name = "ADDR", env = "POOLGATE_LISTEN", default_value = "127.0.0.1:8443")]
    listen: SocketAddr,
    /// The address for /healthz, /readyz and /metrics, in plain HTTP
    #[arg(long, value_name = "ADDR", env = "POOLGATE_OPS_LISTEN", default_value = "127.0.0.1:8081")]
    ops_listen: SocketAddr,
    /// The plugin chain, reloaded when it changes [default: the built-in one]
    #[arg(long, value_name = "FILE", env = "POOLGATE_CONFIG")]
    config: Option<PathBuf>,
    /// How many Jsonnet admissions run at once. One namespace gets at most half
    #[arg(long, value_name = "N", env = "POOLGATE_JSONNET_WORKERS", default_value_t = JSONNET_WORKERS, value_parser = clap::value_parser!(u16).range(2..=256))]
    jsonnet_workers: u16,
    /// How long to serve on, unready, after SIGTERM [default: 5s with --in-cluster, otherwise 0s]
    #[arg(long, value_name = "DURATION", env = "POOLGATE_SHUTDOWN_DELAY", value_parser = at_least::<0>)]
    shutdown_delay: Option<Duration>,
    /// The form of log lines, which go to standard error
    #[arg(long, value_name = "FORMAT", env = "POOLGATE_LOG_FORMAT", default_value = "text")]
    log_format: Format,
    /// One of off, error, warn, info and debug. At info, every review gets a line
    #[arg(long, value_name = "LEVEL", env = "POOLGATE_LOG_LEVEL", default_value = "info")]
    log_level: LevelFilter,
    #[command(flatten)]
    certificates: Certificates,
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten)]
    registration: Registration,
    /// The owner of the webhook configurations: they go when it goes
    #[arg(long, value_name = "CLUSTERROLE", env = "POOLGATE_WEBHOOK_OWNER")]
    webhook_owner: Option<String>,
    /// How often the secret in the registered paths changes
    #[arg(long, value_name = "DURATION", env = "POOLGATE_WEBHOOK_PATH_LIFETIME", default_value = "5m", value_parser = at_least::<1000>)]
    webhook_path_lifetime: Duration,
    #[command(flatten)]
    controllers: Controllers,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Certificates")]
struct Certificates {
    /// Holds tls.crt, tls.key and ca.crt, which are made if absent and reloaded when they change
    #[arg(long, value_name = "DIR", env = "POOLGATE_CERT_DIR", default_value = "certs")]
    cert_dir: PathBuf,
    /// Instead, manage certificates in this Secret, shared by all replicas
    #[arg(long, value_name = "NAME", env = "POOLGATE_CERT_SECRET")]
    cert_secret: Option<String>,
    /// The lifetime of a CA in the Secret. It is replaced half-way through
    #[arg(long, value_name = "DURATION", env = "POOLGATE_CA_LIFETIME", default_value = "17520h", value_parser = at_least::<10_000>)]
    ca_lifetime: Duration,
    /// The lifetime of a serving certificate in the Secret. It is renewed half-way through
    #[arg(long, value_name = "DURATION", env = "POOLGATE_CERT_LIFETIME", default_value = "2160h", value_parser = at_least::<4000>)]
    cert_lifetime: Duration,
    /// Require a client certificate signed by a CA in this file, which is reloaded when it changes
    #[arg(long, value_name = "FILE", env = "POOLGATE_CLIENT_CA")]
    client_ca: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
struct Cluster {
    /// Connect to the cluster of this kubeconfig. $KUBECONFIG and ~/.kube/config are never read
    #[arg(long, value_name = "FILE", env = "POOLGATE_KUBECONFIG")]
    kubeconfig: Option<PathBuf>,
    /// Connect with the pod's ServiceAccount
    #[arg(long, env = "POOLGATE_IN_CLUSTER", value_parser = BoolishValueParser::new())]
    in_cluster: bool,
    /// With no cluster: files or folders of YAML that stand in for it; repeatable
    #[arg(long, value_name = "PATH", env = "POOLGATE_OBJECTS")]
    objects: Vec<PathBuf>,
    /// The home of the Lease, the Secret and the lib/ libraries
    #[arg(short, long, value_name = "NS", env = "POOLGATE_NAMESPACE", default_value = flags::HOME, value_parser = flags::namespace)]
    namespace: String,
    /// How long after a leader's death another replica takes over
    #[arg(long, value_name = "DURATION", env = "POOLGATE_LEASE_DURATION", default_value = "15s", value_parser = at_least::<1000>)]
    lease_duration: Duration,
    /// When an unused quota reservation expires. Keep it at least the API server's --request-timeout
    #[arg(long, value_name = "DURATION", env = "POOLGATE_RESERVATION_TTL", default_value = "60s", value_parser = at_least::<1000>)]
    reservation_ttl: Duration,
}

impl Args {
    pub fn run(self, registry: Registry, extensions: Extensions) -> Result<u8> {
        let format = self.log_format;
        let _logs = logging::init(self.log_format, self.log_level);
        match app::serve(self.settings(extensions)?, registry) {
            Err(error) if format == Format::Json => {
                tracing::error!(error = format!("{error:#}"), "cannot start");
                Ok(UNUSABLE)
            }
            result => result.map(|()| SUCCESS),
        }
    }

    fn settings(self, extensions: Extensions) -> Result<Settings> {
        let Self { certificates, cluster, .. } = self;
        let target = self.registration.target(&cluster.namespace, None);
        let source = match (cluster.kubeconfig, cluster.in_cluster) {
            (Some(_), true) => bail!("give --kubeconfig or --in-cluster, not both"),
            (None, true) => Some(Source::InCluster),
            (file, false) => file.map(|file| Source::Kubeconfig { file: Some(file), context: None }),
        };
        let needs_cluster = [
            ("--webhook-url or --webhook-service", target.is_some()),
            ("--cert-secret", certificates.cert_secret.is_some()),
            ("--controllers", self.controllers.any()),
        ];
        if let Some((flag, _)) = needs_cluster.iter().find(|(_, given)| *given && source.is_none()) {
            bail!("{flag} needs a cluster: add --kubeconfig FILE or --in-cluster");
        }
        if target.is_none() && (self.webhook_owner.is_some() || self.registration.webhook_ca_from.is_some()) {
            bail!("--webhook-owner and --webhook-ca-from need --webhook-url or --webhook-service");
        }
        if source.is_some() && !cluster.objects.is_empty() {
            bail!("--objects stands in for a cluster, so it cannot go with --kubeconfig or --in-cluster");
        }
        if certificates.cert_secret.is_some() && target.as_ref().is_some_and(|target| target.ca_from.is_some()) {
            bail!("--webhook-ca-from leaves the CA to cert-manager, so it goes with --cert-dir, not --cert-secret");
        }
        Ok(Settings {
            listen: self.listen,
            ops_listen: self.ops_listen,
            config: self.config,
            welcome: self.log_format == Format::Text
                && target.is_none()
                && certificates.cert_secret.is_none()
                && certificates.client_ca.is_none(),
            cert_dir: certificates.cert_dir,
            cert_secret: certificates.cert_secret,
            ca_lifetime: certificates.ca_lifetime,
            cert_lifetime: certificates.cert_lifetime,
            client_ca: certificates.client_ca,
            cluster: source,
            objects: cluster.objects,
            namespace: cluster.namespace,
            target: target.map(Arc::new),
            jsonnet_workers: self.jsonnet_workers.into(),
            shutdown_delay: self.shutdown_delay.unwrap_or(Duration::from_secs(if cluster.in_cluster { 5 } else { 0 })),
            leadership: Leadership {
                lease_duration: cluster.lease_duration,
                webhook_owner: self.webhook_owner,
                path_lifetime: self.webhook_path_lifetime,
                reservation_ttl: cluster.reservation_ttl,
                optional: self.controllers.optional(extensions)?,
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::JSONNET_WORKERS;
    use crate::{controllers::managed, jsonnet::worker, testing::yaml};

    /// Under cgroup v2, the whole container is killed at its limit.
    #[test]
    fn every_worker_at_its_limit_leaves_the_server_a_third_of_the_charts_memory() {
        let values = yaml(include_str!("../../manifests/chart/values.yaml"));
        let limit = values["resources"]["limits"]["memory"].as_str().unwrap();
        let limit = limit.strip_suffix("Mi").unwrap().parse::<u64>().unwrap() << 20;
        let workers = u64::from(JSONNET_WORKERS) + managed::WORKERS as u64;
        assert!(workers * worker::MEMORY <= limit / 3 * 2);
    }
}
