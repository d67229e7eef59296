//! What `poolgate serve` was asked to do.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use super::leader::Leadership;
use crate::{cluster::Source, controllers::webhooks::entries::Target};

pub(crate) struct Settings {
    pub listen: SocketAddr,
    pub ops_listen: SocketAddr,
    pub config: Option<PathBuf>,
    pub cert_dir: PathBuf,
    pub cert_secret: Option<String>,
    pub ca_lifetime: Duration,
    pub cert_lifetime: Duration,
    pub client_ca: Option<PathBuf>,
    pub cluster: Option<Source>,
    pub objects: Vec<PathBuf>,
    pub namespace: String,
    pub target: Option<Arc<Target>>,
    pub jsonnet_workers: usize,
    pub shutdown_delay: Duration,
    pub leadership: Leadership,
    pub welcome: bool,
}
