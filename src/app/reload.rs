//! The plugin chain in force, and its replacement when the config file changes.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use tokio::{sync::watch, time::timeout};

use super::chain;
use crate::{
    config::Config,
    controllers::fleet::ChainBuilder,
    engine::Manager,
    framework::{Handle, Registry},
    metrics::METRICS,
    poll, quota,
};

/// How long a new chain may take to start and to fill its caches. The old one serves meanwhile.
const START: Duration = Duration::from_secs(120);

pub(super) struct Reloader {
    file: Option<PathBuf>,
    registry: Arc<Registry>,
    /// The file as it was last tried, or why it could not be read.
    tried: Result<Vec<u8>, String>,
    manager: watch::Sender<Arc<Manager>>,
    chain_builder: watch::Sender<ChainBuilder>,
}

impl Reloader {
    pub async fn load(file: Option<PathBuf>, registry: Registry, handle: Handle) -> Result<Self> {
        let bytes = Config::read(file.as_deref())?;
        let config = Config::parse(file.as_deref(), &bytes)?;
        let registry = Arc::new(registry);
        let manager = build(&config, &registry, &handle).await?;
        let chain_builder = watch::Sender::new(chain_builder(config, registry.clone()));
        METRICS.config_valid.set(1);
        for result in ["ok", "error"] {
            drop(METRICS.config_reloads.get_or_create(&[("result", result)]));
        }
        Ok(Self { file, registry, tried: Ok(bytes), manager: watch::Sender::new(Arc::new(manager)), chain_builder })
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Manager>> {
        self.manager.subscribe()
    }

    pub fn sender(&self) -> watch::Sender<Arc<Manager>> {
        self.manager.clone()
    }

    pub fn chain_builders(&self) -> watch::Receiver<ChainBuilder> {
        self.chain_builder.subscribe()
    }

    /// Never returns.
    pub async fn follow(mut self) {
        // A pipe, such as `--config <(...)`, can be read only once.
        if !self.file.as_ref().is_some_and(|file| file.is_file()) {
            return std::future::pending().await;
        }
        loop {
            let read = || Config::read(self.file.as_deref()).map_err(|error| error.to_string());
            self.tried = poll::changed(&self.tried, read).await;
            let result = self.replace().await;
            // What a refused chain could not have listed must not hold up the next one.
            self.manager.borrow().handle().cache().forget_pending();
            METRICS.config_valid.set(result.is_ok().into());
            METRICS.config_reloads.get_or_create(&[("result", if result.is_ok() { "ok" } else { "error" })]).inc();
            match result {
                Ok(()) => tracing::info!(plugins = ?*self.manager.borrow(), "config reloaded"),
                Err(error) => tracing::error!(
                    error = format!("{error:#}"),
                    "the new config is refused; the old one stays in force"
                ),
            }
        }
    }

    async fn replace(&self) -> Result<()> {
        let config =
            Config::parse(self.file.as_deref(), self.tried.as_ref().map_err(|error| anyhow::anyhow!("{error}"))?)?;
        let handle = self.manager.borrow().handle().clone();
        let ready = async {
            let manager = build(&config, &self.registry, &handle).await?;
            handle.cache().synced().await;
            anyhow::Ok(manager)
        };
        let Ok(manager) = timeout(START, ready).await else {
            bail!("its plugins were not ready in time; not listed: {:?}", handle.cache().pending())
        };
        self.manager.send_replace(Arc::new(manager?));
        self.chain_builder.send_replace(chain_builder(config, self.registry.clone()));
        Ok(())
    }
}

fn chain_builder(config: Config, registry: Arc<Registry>) -> ChainBuilder {
    let config = Arc::new(config);
    Arc::new(move |handle| {
        let config = config.clone();
        let registry = registry.clone();
        Box::pin(async move { chain::start(&config, &registry, &handle).await.map_err(|error| format!("{error:#}")) })
    })
}

async fn build(config: &Config, registry: &Registry, handle: &Handle) -> Result<Manager> {
    let manager = chain::start(config, registry, handle).await?;
    if quota::is_soft(&manager) {
        tracing::warn!(
            "SandboxQuotas are not a hard limit: that takes failurePolicy Fail, and the quota plugin in mode enforce"
        );
    }
    Ok(manager)
}
