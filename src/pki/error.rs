//! What can be wrong with a certificate or a key.

#[derive(Debug, thiserror::Error)]
pub(crate) enum PkiError {
    #[error("{path}: {error}")]
    File { path: String, error: std::io::Error },
    #[error("no certificate in PEM form could be read")]
    Certificate,
    #[error("no private key could be read; it must be unencrypted PEM, in PKCS#1, PKCS#8 or SEC1")]
    Key,
    #[error("the key does not belong to the certificate, or is of a type that is not supported: {0}")]
    Pair(rustls::Error),
    #[error("the certificate has expired")]
    Expired,
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error("cannot set up TLS: {0}")]
    Tls(String),
}
