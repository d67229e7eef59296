//! Configs and certificates that change under a running server.

use std::{fs, os::unix::fs::symlink, process::Command};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

use crate::support::*;

#[test]
fn a_new_config_takes_over_and_a_bad_one_leaves_the_old_in_force() {
    let server = Server::with("plugins: []", "");
    let is_allowed = || server.review("/validate", &creation(&pod("a", "p", privileged())))["allowed"] == true;
    assert!(is_allowed());
    fs::write(server.file("config.yaml"), "plugins: [{name: pod-security}]").unwrap();
    eventually(|| equal(is_allowed(), false));

    fs::write(server.file("config.yaml"), "plugins:\n- name: pod-securty").unwrap();
    eventually(|| holds(server.log(), "line 2: plugins[0].name: unknown plugin"));
    assert_eq!(server.metric("poolgate_config_reloads_total{result=\"error\""), 1.0);
    assert_eq!(server.metric("poolgate_config_valid"), 0.0);
    assert!(!is_allowed());
}

struct Issued {
    root: String,
    chain: String,
    key: String,
}

/// A certificate for loopback, under an intermediate, under a root.
fn issue(name: &str) -> Issued {
    let authority = |name: String| {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        params
    };
    let key = || KeyPair::generate().unwrap();
    let root = CertifiedIssuer::self_signed(authority(name.into()), key()).unwrap();
    let middle = CertifiedIssuer::signed_by(authority(format!("{name} middle")), key(), &root).unwrap();
    let key = key();
    let leaf = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &middle).unwrap();
    Issued { root: root.pem(), chain: leaf.pem() + &middle.pem(), key: key.serialize_pem() }
}

fn connects(server: &Server, client: &Http) -> bool {
    client
        .send(
            "POST",
            &format!("https://{}/validate", server.address()),
            &[],
            creation(&json!({})).to_string().as_bytes(),
        )
        .is_ok()
}

#[test]
fn certificates_follow_the_kubelets_symlink_swap_and_a_bad_pair_is_not_served() {
    let folder = tempfile::tempdir().unwrap();
    let first = issue("first");
    let second = issue("second");
    let certs = folder.path().join("certs");
    let publish = |version: &str, chain: &str, key: &str| {
        fs::create_dir_all(certs.join(version)).unwrap();
        fs::write(certs.join(version).join("tls.crt"), chain).unwrap();
        fs::write(certs.join(version).join("tls.key"), key).unwrap();
        symlink(version, certs.join("..new")).unwrap();
        fs::rename(certs.join("..new"), certs.join("..data")).unwrap();
    };
    publish("..1", &first.chain, &first.key);
    ["tls.crt", "tls.key"].iter().for_each(|name| symlink(format!("..data/{name}"), certs.join(name)).unwrap());
    let server = Server::spawn_in(folder, Command::new(BINARY).arg("serve")).ready();
    let serves = |issued: &Issued| connects(&server, &Http::trusting(&issued.root, None));
    assert!(serves(&first) && !serves(&second));

    publish("..2", &second.chain, &first.key);
    eventually(|| equal(server.metric("poolgate_certificate_reload_errors_total"), 1.0));
    assert!(serves(&first));
    publish("..3", &second.chain, &second.key);
    eventually(|| equal(serves(&second), true));
}

#[test]
fn with_a_client_ca_only_its_clients_are_served() {
    let client = |name: &str| {
        let mut params = CertificateParams::default();
        let key = KeyPair::generate().unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        Issued {
            root: ca.pem(),
            chain: CertificateParams::default().signed_by(&key, &ca).unwrap().pem(),
            key: key.serialize_pem(),
        }
    };
    let folder = tempfile::tempdir().unwrap();
    let known = client("known");
    let stranger = client("stranger");
    fs::write(folder.path().join("clients.crt"), &known.root).unwrap();
    let server = Server::spawn_in(folder, Command::new(BINARY).args(["serve", "--client-ca=clients.crt"])).ready();
    let ca = fs::read_to_string(server.file("certs/ca.crt")).unwrap();
    let accepts = |client: Option<&Issued>| {
        connects(&server, &Http::trusting(&ca, client.map(|own| (own.chain.as_str(), own.key.as_str()))))
    };
    assert_eq!([accepts(Some(&known)), accepts(Some(&stranger)), accepts(None)], [true, false, false]);

    fs::write(server.file("clients.crt"), "not a certificate").unwrap();
    eventually(|| equal(server.metric("poolgate_certificate_reload_errors_total"), 1.0));
    assert_eq!([accepts(Some(&known)), accepts(None)], [true, false]);
    fs::write(server.file("clients.crt"), &stranger.root).unwrap();
    eventually(|| equal([accepts(Some(&known)), accepts(Some(&stranger)), accepts(None)], [false, true, false]));
}
