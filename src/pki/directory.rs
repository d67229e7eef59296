//! `tls.crt`, `tls.key` and `ca.crt` in a folder.

use std::{
    fs,
    fs::{File, OpenOptions},
    io,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use super::{
    error::PkiError,
    issue::{Pair, now},
    serving::{Identity, Serving},
};
use crate::{metrics::METRICS, poll};

const DEVELOPMENT_CA: &str = "poolgate development CA";
const DEVELOPMENT_LIFETIME: i64 = 365 * 24 * 3600;

/// The pair, and the CA bundle.
type Files = (Pair, String);

pub(crate) struct Directory(pub PathBuf);

impl Directory {
    /// Loads the files, first making development ones if there are none. It replaces only files of
    /// its own making, when they have expired or lack one of `hosts`.
    pub fn open(&self, hosts: &[String]) -> Result<(Identity, Files), PkiError> {
        let made = !self.0.exists();
        fs::create_dir_all(&self.0).map_err(at(&self.0))?;
        // Servers that start together in one folder must not each write half of a pair.
        let _lock = File::open(&self.0).and_then(|folder| folder.lock().map(|()| folder));
        let is_needed = match self.read() {
            Ok((pair, ca)) if pair.issuer().is_some_and(|issuer| issuer.contains(DEVELOPMENT_CA)) => {
                match Identity::new(&pair, &ca, now()) {
                    Ok(identity) => !hosts.iter().all(|host| identity.covers(host)),
                    Err(error) => matches!(error, PkiError::Expired),
                }
            }
            Ok(_) => false,
            Err(_) => ["tls.crt", "tls.key", "ca.crt"].iter().all(|name| !self.0.join(name).exists()),
        };
        if is_needed {
            let ca = Pair::authority(DEVELOPMENT_CA, now(), now() + DEVELOPMENT_LIFETIME)?;
            let leaf = ca.issue(hosts, now(), i64::MAX)?;
            self.write("tls.key", &leaf.key, 0o600)?;
            self.write("tls.crt", &leaf.certificate, 0o644)?;
            self.write("ca.crt", &ca.certificate, 0o644)?;
            if made {
                self.write(".gitignore", "*\n", 0o644)?;
            }
            tracing::info!(folder = ?self.0, ?hosts, "made development certificates");
        }
        let files = self.read()?;
        Ok((Identity::new(&files.0, &files.1, now())?, files))
    }

    /// Serves each new pair that the folder holds. A bad one leaves the last good one serving.
    pub async fn follow(self, serving: Serving, loaded: Files) {
        let mut tried = Ok(loaded);
        loop {
            tried = poll::changed(&tried, || self.read().map_err(|error| error.to_string())).await;
            match tried
                .clone()
                .and_then(|(pair, ca)| Identity::new(&pair, &ca, now()).map_err(|error| error.to_string()))
            {
                Ok(identity) => serving.set(identity),
                Err(error) => {
                    METRICS.certificate_errors.inc();
                    tracing::error!(folder = ?self.0, error, "the new certificate is refused; the last good one still serves");
                }
            }
        }
    }

    /// With no `ca.crt`, the chain itself is what clients must trust.
    pub fn read(&self) -> Result<Files, PkiError> {
        let read = |name| fs::read_to_string(self.0.join(name)).map_err(at(&self.0.join(name)));
        let pair = Pair { certificate: read("tls.crt")?, key: read("tls.key")? };
        let ca = if self.0.join("ca.crt").exists() { read("ca.crt")? } else { String::new() };
        let ca = if ca.trim().is_empty() { pair.certificate.clone() } else { ca };
        // The bundle is published, so a key that shares a file with the certificates must stay behind.
        let blocks = ca
            .split_inclusive("-----END CERTIFICATE-----")
            .filter_map(|block| block.find("-----BEGIN CERTIFICATE-----").map(|start| &block[start..]));
        Ok((pair, blocks.flat_map(|block| [block, "\n"]).collect()))
    }

    fn write(&self, name: &str, text: &str, mode: u32) -> Result<(), PkiError> {
        let path = self.0.join(name);
        let draft = self.0.join(format!(".{name}.{}", std::process::id()));
        let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&draft);
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .and_then(|()| fs::rename(&draft, &path))
            .map_err(at(&path))
    }
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> PkiError + use<> {
    let path = path.display().to_string();
    move |error| PkiError::File { path, error }
}
