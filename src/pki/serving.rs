//! The certificate that the server presents, and its TLS settings.

use std::sync::Arc;

use rustls::{
    RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{PrivateKeyDer, ServerName, pem::PemObject},
    server::{ClientHello, ParsedCertificate, ResolvesServerCert, WebPkiClientVerifier},
    sign::CertifiedKey,
};
use tokio::sync::watch;

use super::{
    error::PkiError,
    issue::{Pair, certificates},
};
use crate::metrics::METRICS;

/// A certificate chain with its key, checked, and the CAs that clients are to trust.
#[derive(Debug)]
pub(crate) struct Identity {
    key: Arc<CertifiedKey>,
    pub ca_bundle: String,
    /// In seconds since the epoch, as all times in this module are.
    pub expires: i64,
}

impl Identity {
    pub fn new(pair: &Pair, ca_bundle: &str, now: i64) -> Result<Self, PkiError> {
        let key = PrivateKeyDer::from_pem_slice(pair.key.as_bytes()).map_err(|_| PkiError::Key)?;
        let key = CertifiedKey::from_der(certificates(&pair.certificate)?, key, &provider()).map_err(PkiError::Pair)?;
        certificates(ca_bundle)?;
        let expires = pair.expires().ok_or(PkiError::Certificate)?;
        if expires <= now {
            return Err(PkiError::Expired);
        }
        Ok(Self { key: Arc::new(key), ca_bundle: ca_bundle.to_owned(), expires })
    }

    pub fn covers(&self, host: &str) -> bool {
        let leaf = self.key.end_entity_cert().ok().and_then(|leaf| ParsedCertificate::try_from(leaf).ok());
        leaf.zip(ServerName::try_from(host).ok())
            .is_some_and(|(leaf, name)| rustls::client::verify_server_name(&leaf, &name).is_ok())
    }
}

/// The identity in use. Each handshake takes the latest.
#[derive(Clone, Debug, Default)]
pub(crate) struct Serving(watch::Sender<Option<Arc<Identity>>>);

impl Serving {
    pub fn set(&self, identity: Identity) {
        METRICS.certificate_expiry.set(identity.expires);
        tracing::info!(expires = identity.expires, "certificate loaded");
        self.0.send_replace(Some(Arc::new(identity)));
    }

    pub fn subscribe(&self) -> watch::Receiver<Option<Arc<Identity>>> {
        self.0.subscribe()
    }

    /// `client_ca` is PEM. With one, a client must present a certificate that it signed.
    pub fn tls(&self, client_ca: Option<&str>) -> Result<Arc<ServerConfig>, PkiError> {
        let failed = |error: &dyn std::error::Error| PkiError::Tls(error.to_string());
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| failed(&error))?;
        let builder = match client_ca {
            None => builder.with_no_client_auth(),
            Some(pem) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates(pem)?);
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build();
                builder.with_client_cert_verifier(verifier.map_err(|error| failed(&error))?)
            }
        };
        let mut config = builder.with_cert_resolver(Arc::new(self.clone()));
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Arc::new(config))
    }
}

impl ResolvesServerCert for Serving {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.borrow().as_ref().map(|identity| identity.key.clone())
    }
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with no more than a C compiler")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
