//! The self-managed certificate Secret that all replicas share.
//!
//! Every replica serves what the Secret holds. Only the leader rotates it, but any replica that has
//! nothing to serve may write it, so start-up waits for no election. Writes are compare-and-swap.

mod rotation;

use std::{collections::BTreeMap, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, Client, ResourceExt, api::PostParams};
pub(crate) use rotation::Policy;
use rotation::{Material, Step};
use serde_json::Value;
use tokio::sync::watch;

use crate::{
    cluster,
    cluster::{Backoff, NAME, ReconcileError, Watched},
    json::{items, text},
    metrics::METRICS,
    objects::Kind,
    pki,
    pki::{Pair, Serving},
    registration::{PHASES, kind},
};

/// When the current step of a rotation began, in seconds since the epoch.
const SINCE: &str = "poolgate.dev/rotation-step-since";
const TICK: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(crate) struct CertificateController {
    pub client: Client,
    pub namespace: String,
    pub name: String,
    pub policy: Policy,
    pub serving: Serving,
    pub is_leader: watch::Receiver<bool>,
}

impl CertificateController {
    pub async fn run(self) {
        let mut watched = Watched::one(&self.client, Kind::SECRET, &self.namespace, &self.name);
        let mut backoff = Backoff::new("certificates");
        let mut served = None;
        let mut refused = None;
        loop {
            let secret = watched.current().await.first().and_then(|stored| stored.parse::<Secret>().ok());
            let material = secret.as_ref().map(read).unwrap_or_default();
            if secret.is_some() && served.as_ref() != Some(&material) && refused.as_ref() != Some(&material) {
                match material.identity(pki::now()) {
                    Ok(identity) => {
                        self.serving.set(identity);
                        served = Some(material.clone());
                    }
                    Err(error) => {
                        METRICS.certificate_errors.inc();
                        tracing::warn!(secret = self.name, %error, "the Secret holds no usable certificate");
                        refused = Some(material.clone());
                    }
                }
            }

            let fallback = served.as_ref().filter(|served| served.identity(pki::now()).is_ok());
            if (*self.is_leader.borrow() || fallback.is_none())
                && let Some(step) = material.next_step(&self.policy, pki::now())
            {
                backoff.run(self.take(step, secret, material, fallback)).await;
            }
            backoff.wait(Duration::ZERO, Some(TICK), watched.objects.changed()).await;
        }
    }

    async fn take(
        &self,
        step: Step,
        secret: Option<Secret>,
        material: Material,
        fallback: Option<&Material>,
    ) -> Result<(), ReconcileError> {
        let next = match (step, fallback) {
            // The API server still trusts the CA of a Secret that was deleted or corrupted.
            (Step::Start, Some(last_good)) if *last_good != material => last_good.clone(),
            (Step::NoteTrusted, _) if !self.is_published(&material.next.certificate).await? => return Ok(()),
            _ => material.after(step, &self.policy, pki::now()).map_err(ReconcileError::other)?,
        };
        let api = Api::<Secret>::namespaced(self.client.clone(), &self.namespace);
        let params = PostParams::default();
        match secret {
            Some(secret) => api.replace(&self.name, &params, &write(secret, &next)).await?,
            None => {
                let mut secret = Secret { type_: Some("kubernetes.io/tls".into()), ..Secret::default() };
                secret.metadata.name = Some(self.name.clone());
                secret.labels_mut().insert("app.kubernetes.io/name".into(), NAME.into());
                api.create(&params, &write(secret, &next)).await?
            }
        };
        tracing::info!(secret = self.name, ?step, "certificate Secret written");
        Ok(())
    }

    /// Whether every webhook of ours trusts `ca`.
    async fn is_published(&self, ca: &str) -> Result<bool, ReconcileError> {
        for phase in PHASES {
            let Some(live) = cluster::api(&self.client, &kind(phase).resource(), "").get_opt(NAME).await? else {
                continue;
            };
            let live: Value = live.parse().map_err(ReconcileError::Other)?;
            let trusts = |entry: &Value| {
                STANDARD
                    .decode(text(&entry["clientConfig"]["caBundle"]))
                    .is_ok_and(|pem| String::from_utf8_lossy(&pem).contains(ca))
            };
            if !items(&live["webhooks"]).iter().all(trusts) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn read(secret: &Secret) -> Material {
    let field = |key: &str| {
        secret
            .data
            .as_ref()
            .and_then(|data| data.get(key))
            .map(|bytes| String::from_utf8_lossy(&bytes.0).into_owned())
            .unwrap_or_default()
    };
    let pair = |name| Pair { certificate: field(&format!("{name}.crt")), key: field(&format!("{name}.key")) };
    Material {
        leaf: pair("tls"),
        signer: pair("signer"),
        next: pair("next-signer"),
        previous: field("previous-signer.crt"),
        since: secret.annotations().get(SINCE).and_then(|since| since.parse().ok()),
    }
}

fn write(mut secret: Secret, material: &Material) -> Secret {
    let Material { leaf, signer, next, previous, since } = material;
    let fields = [
        ("tls.crt", &leaf.certificate),
        ("tls.key", &leaf.key),
        ("ca.crt", &material.bundle()),
        ("signer.crt", &signer.certificate),
        ("signer.key", &signer.key),
        ("next-signer.crt", &next.certificate),
        ("next-signer.key", &next.key),
        ("previous-signer.crt", previous),
    ];
    let filled = fields.into_iter().filter(|(_, pem)| !pem.is_empty());
    secret.data = Some(
        filled.map(|(key, pem)| (key.to_owned(), ByteString(pem.clone().into_bytes()))).collect::<BTreeMap<_, _>>(),
    );
    match since {
        Some(since) => secret.annotations_mut().insert(SINCE.into(), since.to_string()),
        None => secret.annotations_mut().remove(SINCE),
    };
    secret
}
