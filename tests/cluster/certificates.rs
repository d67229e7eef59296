//! The shared Secret, and keys in every format.

use std::{fs, process::Command};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::support::*;

pub fn secret(site: &Cluster) -> Value {
    site.get(&object("v1", "Secret", HOME, "poolgate-tls")).unwrap_or_default()
}

fn all_serve_from_the_secret(site: &Install) -> Result<(), String> {
    let ca =
        STANDARD.decode(text(&secret(site)["data"]["signer.crt"])).ok().filter(|pem| !pem.is_empty()).ok_or("no CA")?;
    let client = Http::trusting(&String::from_utf8(ca).unwrap(), None);
    site.replicas.iter().try_for_each(|server| {
        client.get(&format!("https://{}/", server.address())).map(drop).map_err(|error| error.to_string())
    })
}

#[test]
fn three_replicas_that_start_together_share_one_ca_and_keep_it_through_damage() {
    let site = Install::helm(Cluster::reuse(&[]), json!({})).with_replicas(3);
    all_serve_from_the_secret(&site).unwrap();
    let original = secret(&site);
    let is_whole = || {
        site.dry_run(&pool("default", "p", 1, json!({}))).unwrap();
        let data = secret(&site)["data"].take();
        equal(&data["signer.crt"], &original["data"]["signer.crt"])
            .and(equal(data["tls.key"] == data["signer.key"], false))
    };
    site.patch(&original, "", json!({"data": {"tls.key": original["data"]["signer.key"]}})).unwrap();
    eventually(is_whole);
    site.delete(&original).unwrap();
    eventually(is_whole);
    all_serve_from_the_secret(&site).unwrap();
}

#[test]
fn a_ca_that_expired_while_nothing_ran_is_replaced_at_start() {
    let mut site = Install::helm(Cluster::reuse(&[]), json!({"certificates": {"caLifetime": "10s"}}));
    site.add_replicas(1);
    let expires = site.replicas[0].metric("poolgate_certificate_expiry_timestamp_seconds");
    site.kill(0);
    let expired = secret(&site)["data"]["signer.crt"].take();
    eventually(|| equal(std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() > expires + 1.0, true));
    site.set_flag("--ca-lifetime", "1h");
    let site = site.with_replicas(1);
    assert_ne!(secret(&site)["data"]["signer.crt"], expired);
    all_serve_from_the_secret(&site).unwrap();
}

#[test]
fn keys_load_in_pkcs1_pkcs8_and_sec1() {
    for (make, label) in [
        ("genrsa -traditional -out certs/tls.key 2048", "RSA PRIVATE KEY"),
        ("genpkey -algorithm RSA -out certs/tls.key", "BEGIN PRIVATE KEY"),
        ("ecparam -name prime256v1 -genkey -out certs/tls.key", "EC PRIVATE KEY"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("certs")).unwrap();
        let sign = "req -x509 -key certs/tls.key -out certs/tls.crt -subj /CN=a -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
        for line in [make, sign] {
            Ran::of(Command::new("openssl").args(line.split(' ')).current_dir(folder.path())).ok();
        }
        let server = Server::spawn_in(folder, Command::new(BINARY).arg("serve"));
        let read = |name| fs::read_to_string(server.file(name)).unwrap();
        holds(read("certs/tls.key"), label).unwrap();
        assert_eq!(
            Http::trusting(&read("certs/tls.crt"), None).get(&format!("https://{}/", server.address())).unwrap().code,
            404
        );
    }
}
