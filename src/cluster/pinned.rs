//! TLS for an API server whose self-signed certificate is itself the kubeconfig's CA.
//!
//! Small clusters are often set up so, and kubectl accepts it. webpki refuses any CA as a server's
//! own certificate. Here a server may present those very bytes, and must still prove that it has the key.

use std::sync::Arc;

use kube::{Config, client::ConfigExt};
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use x509_parser::prelude::{FromDer, X509Certificate};

/// The kubeconfig's one CA, if it is valid now and names the server.
fn certificate(config: &Config) -> Option<CertificateDer<'static>> {
    let [root] = config.root_cert.as_deref()? else { return None };
    let (_, parsed) = X509Certificate::from_der(root).ok()?;
    let host = config.tls_server_name.as_deref().or(config.cluster_url.host())?.trim_matches(['[', ']']);
    let root = CertificateDer::from(root.clone());
    verify_server_name(&ParsedCertificate::try_from(&root).ok()?, &ServerName::try_from(host).ok()?).ok()?;
    (parsed.is_ca() && parsed.validity().is_valid()).then_some(root)
}

/// `None` for a server whose CA is an ordinary one.
pub(super) fn tls(config: &Config) -> kube::Result<Option<ClientConfig>> {
    let Some(pinned) = certificate(config) else { return Ok(None) };
    let mut tls = config.rustls_client_config()?;
    let algorithms = tls.crypto_provider().signature_verification_algorithms;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates([pinned.clone()]);
    tls.dangerous().set_certificate_verifier(Arc::new(Pinned { pinned, roots, algorithms }));
    Ok(Some(tls))
}

#[derive(Debug)]
struct Pinned {
    pinned: CertificateDer<'static>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if *presented != self.pinned {
            let presented = ParsedCertificate::try_from(presented)?;
            verify_server_cert_signed_by_trust_anchor(&presented, &self.roots, chain, now, self.algorithms.all)?;
            verify_server_name(&presented, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
