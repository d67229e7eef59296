//! Makes CAs, and the serving certificates that they sign.

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use time::OffsetDateTime;
use x509_parser::prelude::{FromDer, X509Certificate};

use super::error::PkiError;

/// Allows for an API server whose clock is behind ours.
const BACKDATE: i64 = 3600;

/// A certificate, or a chain, and its key, in PEM.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Pair {
    pub certificate: String,
    pub key: String,
}

impl Pair {
    pub fn authority(name: &str, now: i64, expires: i64) -> Result<Self, PkiError> {
        // Two CAs share a bundle during a rotation, and some clients try only the first of a name.
        let mut params = params(Vec::new(), &format!("{name} {:08x}", fastrand::u32(..)), now, expires)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let key = KeyPair::generate()?;
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    /// A serving certificate signed by this CA. It does not outlive the CA.
    pub fn issue(&self, hosts: &[String], now: i64, expires: i64) -> Result<Self, PkiError> {
        let expires = expires.min(self.expires().ok_or(PkiError::Certificate)?);
        let mut params = params(hosts.to_vec(), "poolgate", now, expires)?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)?;
        let key = KeyPair::generate()?;
        Ok(Self { certificate: params.signed_by(&key, &issuer)?.pem(), key: key.serialize_pem() })
    }

    pub fn expires(&self) -> Option<i64> {
        self.inspect(|certificate| certificate.validity().not_after.timestamp())
    }

    /// The name of the CA that signed the certificate. For a CA, that is its own name.
    pub fn issuer(&self) -> Option<String> {
        self.inspect(|certificate| certificate.issuer().to_string())
    }

    fn inspect<T>(&self, read: impl FnOnce(&X509Certificate<'_>) -> T) -> Option<T> {
        let chain = certificates(&self.certificate).ok()?;
        X509Certificate::from_der(chain.first()?).ok().map(|(_, certificate)| read(&certificate))
    }
}

impl std::fmt::Debug for Pair {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pair").field("issuer", &self.issuer()).field("expires", &self.expires()).finish_non_exhaustive()
    }
}

fn params(hosts: Vec<String>, name: &str, now: i64, expires: i64) -> Result<CertificateParams, PkiError> {
    let time = |seconds| OffsetDateTime::from_unix_timestamp(seconds).map_err(|_| rcgen::Error::Time);
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = time(now - BACKDATE)?;
    params.not_after = time(expires)?;
    Ok(params)
}

pub(crate) fn now() -> i64 {
    time::OffsetDateTime::now_utc().unix_timestamp()
}

pub(super) fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, PkiError> {
    let chain = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    chain.ok().filter(|chain| !chain.is_empty()).ok_or(PkiError::Certificate)
}
