//! The curl line that `poolgate serve` prints for a first try.

use std::{io::Write, net::SocketAddr};

use super::settings::Settings;

const REVIEW: &str = r#"{"request":{"uid":"1","operation":"CREATE","object":{"apiVersion":"v1","kind":"Pod","metadata":{"name":"demo"},"spec":{"containers":[{"name":"main","image":"busybox:1.37"}]}}}}"#;

pub(super) fn print(settings: &Settings, mut address: SocketAddr) {
    if address.ip().is_unspecified() {
        address.set_ip([127, 0, 0, 1].into());
    }
    let ca = ["ca.crt", "tls.crt"].map(|name| settings.cert_dir.join(name)).into_iter().find(|file| file.exists());
    let Some(ca) = ca.and_then(|ca| std::path::absolute(ca).ok()) else { return };
    let quoted = ca.display().to_string().replace('\'', r"'\''");
    let _ = writeln!(
        std::io::stdout(),
        "poolgate is ready. Try:\n\n  curl -s --cacert '{quoted}' https://{address}/mutate -d '{REVIEW}'\n"
    );
}
