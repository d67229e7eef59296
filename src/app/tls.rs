//! Keeps both sides of TLS current: our own certificate, and the CA that clients' must come from.

use std::{fs, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, anyhow};
use futures::future::BoxFuture;
use kube::Client;
use rustls::ServerConfig;
use tokio::sync::watch;

use super::settings::Settings;
use crate::{
    controllers::{
        certificates::{CertificateController, Policy},
        supervised,
    },
    metrics::METRICS,
    pki::{Directory, Serving},
    poll,
};

/// The work that gives `serving` its certificate, and each later one.
pub(super) fn keep_certificate(
    settings: &Settings,
    client: Option<&Client>,
    serving: &Serving,
    is_leader: watch::Receiver<bool>,
) -> Result<BoxFuture<'static, ()>> {
    let webhook_host = settings.target.as_ref().map(|target| target.host());
    let mut hosts = vec!["localhost".to_owned(), "127.0.0.1".to_owned(), "::1".to_owned()];
    let own_address = Some(settings.listen.ip()).filter(|ip| !ip.is_unspecified() && settings.cert_secret.is_none());
    hosts.extend(
        webhook_host
            .iter()
            .cloned()
            .chain(own_address.map(|ip| ip.to_string()))
            .filter(|host| !hosts.contains(host))
            .collect::<Vec<_>>(),
    );

    if let Some((name, client)) = settings.cert_secret.clone().zip(client.cloned()) {
        let policy = Policy { hosts, ca_lifetime: settings.ca_lifetime, leaf_lifetime: settings.cert_lifetime };
        let certificates = CertificateController {
            client,
            namespace: settings.namespace.clone(),
            name,
            policy,
            serving: serving.clone(),
            is_leader,
        };
        return Ok(supervised("certificates", certificates, CertificateController::run));
    }
    let directory = Directory(settings.cert_dir.clone());
    let (identity, files) =
        directory.open(&hosts).with_context(|| format!("--cert-dir {}", settings.cert_dir.display()))?;
    if let Some(host) = webhook_host.filter(|host| !identity.covers(host)) {
        return Err(anyhow!(
            "the certificate in {} is not for {host}, so every call from the API server would fail",
            settings.cert_dir.display()
        ));
    }
    serving.set(identity);
    Ok(Box::pin(directory.follow(serving.clone(), files)))
}

/// The TLS settings in force, and the work that replaces them when `client_ca` changes. All of them
/// are replaced, so that a client of a CA that was removed cannot resume its session.
pub(super) fn keep_settings(
    client_ca: Option<PathBuf>,
    serving: Serving,
) -> Result<(watch::Receiver<Arc<ServerConfig>>, BoxFuture<'static, ()>)> {
    let Some(file) = client_ca else { return Ok((watch::channel(serving.tls(None)?).1, Box::pin(async {}))) };
    let flag = format!("--client-ca {}", file.display());
    let read = move || fs::read_to_string(&file).map_err(|error| error.to_string());
    let build = move |pem: &Result<String, String>| -> Result<_> {
        Ok(serving.tls(Some(pem.as_ref().map_err(|error| anyhow!("{error}"))?))?)
    };
    let mut tried = read();
    let (sender, settings) = watch::channel(build(&tried).context(flag)?);
    let follow = async move {
        loop {
            tried = poll::changed(&tried, &read).await;
            match build(&tried) {
                Ok(settings) => {
                    sender.send_replace(settings);
                    tracing::info!("client CA loaded");
                }
                Err(error) => {
                    METRICS.certificate_errors.inc();
                    tracing::error!(%error, "the new client CA is refused; the last good one still counts");
                }
            }
        }
    };
    Ok((settings, Box::pin(follow)))
}
