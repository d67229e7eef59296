//! One cluster of a fleet: a client made from a kubeconfig that is only data, and its health.

use std::{sync::Arc, time::Duration};

use kube::{Client, config::Kubeconfig};
use serde_json::Value;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    cluster,
    cluster::{error::describe, task::Task},
    json::{entries, items},
    manifest,
};

pub(super) const LOCAL: &str = "local";

const PING: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(5);

/// Whether a member can be used.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Health {
    /// It has not been heard from yet.
    Connecting,
    /// Its API server answers.
    Up,
    /// Its API server does not answer, or refuses the credentials. It is tried again.
    Down(String),
    /// Its kubeconfig is not accepted, for this reason.
    Refused(String),
}

pub(crate) struct Member {
    pub(super) kubeconfig: String,
    pub client: Option<Client>,
    health: watch::Receiver<Health>,
    _ping: Option<Task>,
}

impl Member {
    pub(super) fn local(client: Client) -> Arc<Self> {
        Self::new(LOCAL, String::new(), Ok(client))
    }

    pub(super) async fn connect(name: &str, kubeconfig: String) -> Arc<Self> {
        let client = client(&kubeconfig)
            .await
            .inspect_err(|why| tracing::error!(cluster = name, why, "a member's kubeconfig is refused"));
        Self::new(name, kubeconfig, client)
    }

    fn new(name: &str, kubeconfig: String, client: Result<Client, String>) -> Arc<Self> {
        let (state, health) =
            watch::channel(client.as_ref().map_or_else(|why| Health::Refused(why.clone()), |_| Health::Connecting));
        let ping = client.clone().ok().map(|client| cluster::spawn(ping(name.to_owned(), client, state)));
        Arc::new(Self { kubeconfig, client: client.ok(), health, _ping: ping })
    }

    pub fn health(&self) -> Health {
        self.health.borrow().clone()
    }
}

/// A watch on a connection that died in silence looks just like a quiet cluster.
async fn ping(cluster: String, client: Client, state: watch::Sender<Health>) {
    loop {
        let health = match timeout(PING_TIMEOUT, client.list_core_api_versions()).await {
            Ok(Ok(_)) => Health::Up,
            Ok(Err(error)) => Health::Down(describe(&error)),
            Err(_) => Health::Down("it does not answer".into()),
        };
        if std::mem::discriminant(&state.send_replace(health.clone())) != std::mem::discriminant(&health) {
            tracing::info!(cluster, ?health, "a member's health has changed");
        }
        sleep(PING).await;
    }
}

/// Messages never quote the kubeconfig, which holds credentials.
async fn client(kubeconfig: &str) -> Result<Client, String> {
    let documents = manifest::documents("kubeconfig", kubeconfig.as_bytes())
        .map_err(|error| format!("it is not valid YAML, at line {}", error.line.unwrap_or(1)))?;
    let [document] = documents.as_slice() else { return Err("it must hold one document".into()) };
    let parsed: Kubeconfig =
        document.parse().map_err(|error| format!("it is not a kubeconfig, at line {}", error.line.unwrap_or(1)))?;
    // What is checked is what was understood, since serde accepts more than one spelling of a struct.
    check_is_data(&serde_json::to_value(&parsed).map_err(|_| "it is not a kubeconfig")?)?;
    let config = cluster::connect::from_kubeconfig(parsed, None).await.map_err(|error| describe(&error))?;
    cluster::client(config).map_err(|error| error.to_string())
}

fn check_is_data(kubeconfig: &Value) -> Result<(), String> {
    let sections = [("users", "user"), ("clusters", "cluster")].into_iter();
    let fields =
        sections.flat_map(|(list, key)| items(&kubeconfig[list]).iter().flat_map(move |entry| entries(&entry[key])));
    for (field, _) in fields.filter(|(_, value)| !value.is_null()) {
        match field.as_str() {
            "exec" | "auth-provider" => {
                return Err(format!("{field} would run a program as poolgate; use a token or a client certificate"));
            }
            "tokenFile" | "client-certificate" | "client-key" | "certificate-authority" => {
                return Err(format!("{field} would read one of poolgate's own files; put the data in the kubeconfig"));
            }
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_kubeconfig_that_is_more_than_data_is_refused_with_the_reason() {
        for (text, expected) in [
            ("users: [{name: u, user: {exec: {command: x}}}]", "exec would run a program"),
            ("users: [{name: u, user: {auth-provider: {name: gcp}}}]", "auth-provider would run a program"),
            ("users: [{name: u, user: {<<: {tokenFile: t}}}]", "tokenFile would read"),
            ("users: [{name: u, user: {client-key: k}}]", "client-key would read"),
            ("clusters: [{name: c, cluster: {certificate-authority: c}}]", "certificate-authority would read"),
            ("users: secret-token", "it is not a kubeconfig, at line 1"),
        ] {
            let error = client(text).await.err().unwrap();
            assert!(error.starts_with(expected) && !error.contains("secret-token"), "{error}");
        }
    }
}
