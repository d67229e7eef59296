//! A client that has the rights of one ServiceAccount, and none of poolgate's.
//!
//! It is built on a connection that has no credentials at all. Each request gets a short-lived token,
//! which is renewed half-way through its life.

use std::{sync::Arc, time::Duration};

use hyper::{
    Request, StatusCode,
    header::{AUTHORIZATION, HeaderValue},
};
use kube::{Client, api::PostParams, client::Body};
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::Instant};

use super::{error::describe, requests::api};
use crate::objects::{Kind, is_dns_name};

const ACCOUNT: Kind = Kind::new("v1", "ServiceAccount", "serviceaccounts");
/// The shortest that the API server issues.
const LIFETIME: Duration = Duration::from_secs(600);

pub(crate) struct Account {
    issuer: Client,
    namespace: String,
    name: String,
    /// The header, and when to renew it.
    token: Mutex<Option<(HeaderValue, Instant)>>,
}

impl Account {
    /// `issuer` has the right to ask for tokens.
    pub fn new(issuer: &Client, namespace: &str, name: &str) -> Arc<Self> {
        Arc::new(Self {
            issuer: issuer.clone(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            token: Mutex::default(),
        })
    }

    pub fn client(self: &Arc<Self>, anonymous: &Client) -> Client {
        let account = self.clone();
        let anonymous = anonymous.clone();
        let service = tower::service_fn(move |mut request: Request<Body>| {
            let account = account.clone();
            let anonymous = anonymous.clone();
            async move {
                request.headers_mut().insert(AUTHORIZATION, account.token().await?);
                let response = anonymous.send(request).await?;
                // The account has been deleted, and perhaps made again.
                if response.status() == StatusCode::UNAUTHORIZED {
                    account.token.lock().await.take();
                }
                Ok::<_, tower::BoxError>(response)
            }
        });
        Client::new(service, &self.namespace)
    }

    pub async fn token(&self) -> Result<HeaderValue, String> {
        let mut token = self.token.lock().await;
        if let Some((header, _)) = token.as_ref().filter(|(_, renew)| Instant::now() < *renew) {
            return Ok(header.clone());
        }
        let failed = |why: &str| format!("cannot get a token for the ServiceAccount {:?}: {why}", self.name);
        if !is_dns_name(&self.name) {
            return Err(failed("that is not a valid name"));
        }
        let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {"expirationSeconds": LIFETIME.as_secs()}});
        let accounts = api(&self.issuer, &ACCOUNT.resource(), &self.namespace);
        let params = PostParams::default();
        let answer: Value = accounts
            .create_subresource("token", &self.name, &params, &request)
            .await
            .map_err(|error| failed(&describe(&error)))?;
        let header =
            answer["status"]["token"].as_str().and_then(|token| HeaderValue::try_from(format!("Bearer {token}")).ok());
        let mut header = header.ok_or_else(|| failed("the answer holds none"))?;
        header.set_sensitive(true);
        *token = Some((header.clone(), Instant::now() + LIFETIME / 2));
        Ok(header)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use hyper::Response;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_token_is_reused_and_then_renewed_before_it_expires() {
        let issued = Arc::new(AtomicU32::new(0));
        let issuer = tower::service_fn(move |_: Request<Body>| {
            let answer = json!({"status": {"token": issued.fetch_add(1, Ordering::Relaxed).to_string()}});
            std::future::ready(Ok::<_, tower::BoxError>(Response::new(Body::from(answer.to_string().into_bytes()))))
        });
        let account = Account::new(&Client::new(issuer, "ns"), "ns", "default");
        for (seconds, expected) in [(0, "Bearer 0"), (299, "Bearer 0"), (2, "Bearer 1")] {
            tokio::time::advance(Duration::from_secs(seconds)).await;
            assert_eq!(account.token().await.unwrap(), expected);
        }
    }
}
